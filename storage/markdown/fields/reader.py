"""What the readers of front matter fields share. Each format has its own reader.

Each keeps a value's spelling and position, and reads on after a syntax error. Of the libraries for
these formats only libyaml reports positions, and none recovers from an error.
"""

import re
from abc import ABC, abstractmethod
from typing import NamedTuple

MAX_DEPTH = 32
MAX_NAME_LENGTH = 256

TOO_DEEP = f"nests deeper than {MAX_DEPTH} levels"
TAG_FIELDS = ("tags", "tag")


class Scalar(NamedTuple):
    """One value of a field. A list has one for each item."""

    name: str
    """The field's name, with dots between nested names."""
    value: str
    """The text with its escapes decoded. It is empty for a null."""
    start: int
    end: int
    """The span of the value as it is written, inside its quotes."""
    quote: str = ""
    """The opening quotes, `[[` or `#` in Logseq, or `|` or `>` for a YAML block scalar.

    The span of a block scalar includes its header line.
    """


class FieldReader(ABC):
    """Reads the text between the fences once. Its offsets count characters."""

    def __init__(self, text: str, max_alias_bytes: int) -> None:
        self.text = text
        self.problems: dict[int, str] = {}
        """What is wrong with the line at each offset, as the predicate of a sentence."""
        self.lists: set[str] = set()
        self.guessed: set[str] = set()
        self._scalars: list[Scalar] = []
        self._alias_bytes_left = max_alias_bytes

    def read(self) -> list[Scalar]:
        self._read_fields()
        return self._scalars

    @abstractmethod
    def _read_fields(self) -> None: ...

    def _add(self, name: str, value: str, start: int, end: int, quote: str = "") -> None:
        if len(name) > MAX_NAME_LENGTH:
            self.problems[start] = f"has a name longer than {MAX_NAME_LENGTH} characters"
        elif name:
            self._scalars.append(Scalar(name, value, start, end, quote))

    def _add_group(self, name: str, match: re.Match[str], group: str, quote: str = "") -> None:
        self._add(name, match[group], *match.span(group), quote)


def join_names(prefix: str, key: str) -> str:
    """Join nested names. A name that is too long is cut, but stays too long."""
    return (f"{prefix}.{key}" if prefix else key)[: MAX_NAME_LENGTH + 1]
