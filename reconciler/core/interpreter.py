"""The settings of the Python interpreter that this program changes."""

import ctypes
import gc
import sys


def tune_for_command() -> None:
    gc.set_threshold(1_000_000, 10, 10)


def prepare_for_exit() -> None:
    gc.freeze()


def tune_for_daemon() -> None:
    """Switch threads more often, so that a busy sync thread does not delay fault handling."""
    gc.set_threshold(50_000, 10, 10)
    sys.setswitchinterval(0.0005)


def release_memory() -> None:
    """Return the memory that a large sync has freed to the operating system."""
    gc.collect()
    malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it
    if malloc_trim:
        malloc_trim(0)
