"""Importing large parts of the program late, and without garbage collection."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Suspend garbage collection for a block of imports, and exempt what they create from it.

    Modules and classes live as long as the process, so those collections free almost nothing,
    and they take over a third of the time of an import.
    """
    was_enabled, module_count = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > module_count:
            gc.freeze()
        if was_enabled:
            gc.enable()
