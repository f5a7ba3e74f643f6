"""Has Triton and its front ends give back the memory of a burst of uploads.

Once glibc has freed one large buffer, it takes others of that size from its heaps, where anything small that lies above
them keeps them from going back to the kernel.
"""

import ctypes

from nemotron_client.protocol.uploads import BLOCK_BYTES

# Only what is as large as an upload's block is mapped by itself, so that chunks and short files cost no page faults.
# The models inherit this, and each sets its own as it loads.
TRITON_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(BLOCK_BYTES)}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_REUSED_BYTES = 2**22  # a pass's samples take 2.6 MB


def set_up_front_end_heaps() -> None:
    """`release_freed_memory` cannot reach the end of a thread's own heap, so there are few, with short ends."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MMAP_THRESHOLD, _REUSED_BYTES)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 * _REUSED_BYTES)


def release_freed_memory() -> None:
    ctypes.CDLL(None).malloc_trim(0)
