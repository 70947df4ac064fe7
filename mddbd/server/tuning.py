"""Process tuning for a server: malloc, garbage collection, the GIL and the open file limit."""

import ctypes
import gc
import platform
import resource
import sys
from contextlib import suppress

_M_ARENA_MAX = -8  # From glibc's malloc.h.
_OBJECTS_BETWEEN_COLLECTIONS = 4000
_GIL_SWITCH_SECONDS = 0.0005
_OPEN_FILE_LIMITS = (1024 * 1024, 10_240)  # macOS may refuse more than the last, its OPEN_MAX.


def tune_process() -> None:
    """Tune this process. Call it before any thread starts."""
    # glibc gives each thread an arena, and memory freed there is unavailable to other threads.
    # The GIL serializes Python's threads anyway, so separate arenas gain little.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    # Python 3.11 collects after 700 allocations, which a few requests reach with no garbage.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # While a thread computes, a request waits this long for the GIL after each of its system calls.
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    _raise_open_file_limit()


def _raise_open_file_limit() -> None:
    """Raise the soft limit, usually 1,024 (256 on macOS), since each connection needs a file."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILE_LIMITS:
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= limit:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return
