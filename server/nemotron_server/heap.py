"""Has the C library keep freed memory for the next batch."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_KEPT_BYTES = 64 * 2**20
_LARGEST_REUSED_BYTES = 32 * 2**20  # the most that glibc takes


def reuse_freed_memory() -> None:
    """By default a batch's audio goes back to the kernel at its end, and faulting it in again costs more than all the
    copies of it."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
