"""Tune the C allocator for loops that allocate and free a few MB again and again."""

import contextlib
import ctypes
import functools
import os
import sys

import numpy as np

_LARGE_BYTES = 16 << 20

# glibc's numbers for the parameters of `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@functools.cache
def retain_freed_memory() -> None:
    """Make glibc reuse freed buffers, where it would return their pages and fault them in again.

    glibc keeps freed memory up to twice the largest block that it has seen freed, so this shows it
    one, which is never touched. That saves a fifth of the time that JSON lines take to read. Other
    allocators are not affected.
    """
    np.empty(_LARGE_BYTES, np.uint8)


def tune_for_tokenising() -> None:
    """Make glibc and Arrow keep one batch's buffers for the next, which saves a tenth of a build.

    This lasts as long as the process, so call it only in one that tokenmill started. Arrow reads
    its setting when it is imported.
    """
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "10000")  # milliseconds
    _call_glibc("mallopt", _M_MMAP_THRESHOLD, 32 << 20)  # gigatoken reserves 4 bytes for each byte
    _call_glibc("mallopt", _M_TRIM_THRESHOLD, 128 << 20)


def return_freed_memory() -> None:
    """Ask glibc to hand the pages of freed memory back to the system."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(function: str, *arguments: int) -> None:
    """Call a function of the C library, if the system has it."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, AttributeError):
            getattr(ctypes.CDLL(None), function)(*arguments)
