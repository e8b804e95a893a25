"""Settings of the C library's memory allocator."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # parameter numbers of mallopt(3)
_MAX_RETAINED_BYTES, _MAX_HEAP_BLOCK_BYTES = 2**30, 2**25
_USER_VARIABLES = {"GLIBC_TUNABLES", "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"}


def retain_freed_memory() -> None:
    """Let glibc keep up to 1 GiB of freed heap, unless the environment configures its allocator.

    By default it returns each step's activations to the kernel, and the next step faults them in.
    """
    if platform.libc_ver()[0] == "glibc" and _USER_VARIABLES.isdisjoint(os.environ):
        mallopt = ctypes.CDLL(None).mallopt
        # Setting either disables the dynamic mmap threshold, so that is set to its maximum.
        mallopt(_M_MMAP_THRESHOLD, _MAX_HEAP_BLOCK_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _MAX_RETAINED_BYTES)
