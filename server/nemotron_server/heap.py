"""Tells the C library which freed memory to keep, in Triton and in each kind of model.

By itself, once glibc has freed one large buffer it takes others of that size from its heaps, where anything small that
lies above them keeps them from going back to the kernel.
"""

import ctypes

from nemotron_client.protocol.uploads import BLOCK_BYTES

# Only what is as large as an upload's block is mapped by itself, so that chunks and short files cost no page faults.
# The models inherit this, and each sets its own as it loads.
TRITON_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(BLOCK_BYTES)}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_RECOGNIZER_BYTES = 32 * 2**20  # the most that glibc takes
_FRONT_END_BYTES = 4 * 2**20  # a pass's samples take 2.6 MB


def set_up_recognizer_heaps() -> None:
    """If a batch's audio went back to the kernel, faulting it in again would cost more than all the copies of it."""
    _reuse_buffers_up_to(_RECOGNIZER_BYTES)


def set_up_front_end_heaps() -> None:
    """`release_freed_memory` cannot reach the end of a thread's own heap, so there are few, with short ends."""
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    _reuse_buffers_up_to(_FRONT_END_BYTES)


def release_freed_memory() -> None:
    ctypes.CDLL(None).malloc_trim(0)


def _reuse_buffers_up_to(size: int) -> None:
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, size)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 * size)
