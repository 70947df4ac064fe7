"""What a server changes in the defaults of its own process."""

import ctypes
import gc
import platform

_M_ARENA_MAX = -8  # From glibc's malloc.h.
_OBJECTS_BETWEEN_COLLECTIONS = 4000


def tune_process() -> None:
    """Call before any thread starts."""
    # glibc gives each thread a heap, which keeps what was freed there from every other thread.
    # Python's threads take turns anyway, so they gain little from having their own.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    # Python 3.11 collects after 700, which a few requests in flight reach with no garbage at all.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
