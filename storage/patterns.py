"""Regular expressions that are compiled on first use, which keeps them out of a process's start."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, pattern: AnyStr, flags: int) -> None:
        self._compile: Callable[[], object] = partial(re.compile, pattern, flags)

    def __getattr__(self, name: str) -> Any:
        # The attribute is kept, so later calls go straight to the compiled pattern.
        value = vars(self)[name] = getattr(self._compile(), name)
        return value


def compile_lazily(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Like `re.compile`, for a pattern that is slow to compile. Use it only by its methods."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(pattern, flags))
