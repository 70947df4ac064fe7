"""What a server changes in the defaults of its own process."""

import ctypes
import gc
import platform
import resource
from contextlib import suppress

_M_ARENA_MAX = -8  # From glibc's malloc.h.
_OBJECTS_BETWEEN_COLLECTIONS = 4000
_OPEN_FILE_LIMITS = (1024 * 1024, 10_240)  # macOS may refuse more than the last, its OPEN_MAX.


def tune_process() -> None:
    """Call before any thread starts."""
    # glibc gives each thread a heap, which keeps what was freed there from every other thread.
    # Python's threads take turns anyway, so they gain little from having their own.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    # Python 3.11 collects after 700, which a few requests in flight reach with no garbage at all.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _raise_open_file_limit()


def _raise_open_file_limit() -> None:
    """Each connection is a file, and the usual soft limit is 1,024, or 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILE_LIMITS:
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= limit:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return
