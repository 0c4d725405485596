"""The command collects cycles seldom, so what a large pass leaves would otherwise pile up in a loop."""

import ctypes
import gc


def give_back() -> None:
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps what threads have freed
        trim(0)
