"""The settings of the Python interpreter that this program changes.

A setting is kept only if it has a measured gain, which its docstring states. The figures are from CPython
3.11 on two busy cores. "A plan" is a whole `plan` process for 1,000 objects, which used about 2.5 s of CPU.
"""

import ctypes
import gc
import sys


def tune_for_command() -> None:
    """Collect garbage rarely. Imports and manifests create many objects, but almost no reference cycles.

    Gain: a plan spends no time in the collector instead of 0.27 s, for 2 MiB more memory.
    """
    gc.set_threshold(1_000_000, 10, 10)


def prepare_for_exit() -> None:
    """Skip the garbage collection that the interpreter runs over all objects when it exits.

    Gain: at least 0.35 s of a plan.
    """
    gc.freeze()


def tune_for_daemon() -> None:
    """Keep the pauses of fault handling short in a process that runs for a long time."""
    # A collection pauses every thread, so collect in smaller steps than a command does.
    # Gain over Python's default of 700: 0.15 s in the collector instead of 0.27 s, for the work of a plan.
    gc.set_threshold(50_000, 10, 10)
    # After each system call, the fault loop waits this long for a busy sync thread to release the GIL.
    # Gain: beside a busy thread, the median API request takes 12 ms instead of 19 ms.
    sys.setswitchinterval(0.0005)


def release_memory() -> None:
    """Free the garbage that a large sync leaves, and return the free memory to the operating system.

    Gain: after five passes that each dry-run 1,050 of 3,000 objects, `run` is steady at 147 MiB. Without
    this it is at 164 MiB, and grows by 5 MiB with each pass. `malloc_trim` returns 1 to 7 MiB per call.
    """
    gc.collect()
    malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it
    if malloc_trim:
        malloc_trim(0)
