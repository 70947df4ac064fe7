"""Obsidian's canvas files, which are JSON with Markdown in their cards."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*+\{\s*+"(?:nodes|edges)"\s*+:\s*+\[')
_STRING = rb'"((?:[^"\\]++|\\.)*+)"?'
_MEMBER = re.compile(rb"%b(?:\s*+:\s*+%b)?" % (_STRING, _STRING), re.S)


class Member(NamedTuple):
    """A member of a node or an edge whose value is a string, with the span inside its quotes."""

    name: bytes
    start: int
    end: int


def is_canvas(body: bytes) -> bool:
    return bool(_START.match(body))


def members(body: bytes) -> Iterator[Member]:
    """Yield the members whose values are strings, in order."""
    for match in _MEMBER.finditer(body):
        if match[2]:
            yield Member(match[1], *match.span(2))
