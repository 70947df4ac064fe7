"""The outline of a Markdown body, and finding a section by heading, heading path or anchor."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import unquote

from rapidfuzz import fuzz, process

from storage.errors import Invalid, NotFound
from storage.markdown import parser

_LINE_END = re.compile(rb"\r\n?|\n|\Z")
_NOT_IN_ANCHORS = re.compile(r"[^\w\- ]")
_WITH_LEVEL = re.compile(r"(#{1,6})\s+(.*)", re.S)
_EDGE_EMOJI = re.compile(r"\A[^\w!-~]++|(?<![^\w!-~])[^\w!-~]++\Z")
"""Emoji at either end of a heading. ASCII punctuation is kept: C# is not C++, nor 1.1 11."""
_ELLIPSIS = "…"
_MAX_NAME_LENGTH = 180
"""The longest heading used as a name, so that results and errors can show any name in full."""
_MAX_PARSED_LENGTH = 4096
_MAX_DEPTH = 6
_MAX_CANDIDATES = 10
_MAX_QUOTED_LENGTH = 120

_Predicate = Callable[["Section"], bool]


class Section(NamedTuple):
    """A heading and the whole lines under it, up to the next heading of its level or higher."""

    level: int
    heading: str
    name: str
    """A name that is unique within the document."""
    anchors: tuple[str, ...]
    parent: "Section | None"
    start: int
    body_start: int
    end: int
    start_line: int
    end_line: int


def parse_sections(body: bytes) -> list[Section]:
    """Return the document's outline: every section, in order."""
    headings = parser.parse_headings(body)
    texts = [heading.text for heading in headings]
    offsets = [parser.body_start(body), *(heading.start for heading in headings)]
    starts = [_line_start(body, floor, offset) for floor, offset in pairwise(offsets)]

    ends = [(len(body), parser.count_lines(body))] * len(headings)
    parents: list[int | None] = []
    unclosed: list[int] = []
    for index, heading in enumerate(headings):
        while unclosed and headings[unclosed[-1]].level >= heading.level:
            shares_a_line = not body.endswith(b"\n", 0, starts[index])
            ends[unclosed.pop()] = starts[index], heading.line - (not shares_a_line)
        parents.append(unclosed[-1] if unclosed else None)
        unclosed.append(index)

    outline: list[Section] = []
    for heading, name, anchor, parent, start, (end, end_line) in zip(
        headings, unique_names(texts), _unique_anchors(texts), parents, starts, ends, strict=True
    ):
        body_start = next(_LINE_END.finditer(body, heading.end - 1)).end()
        outline.append(
            Section(
                heading.level,
                heading.text,
                name,
                (heading.anchor, anchor) if heading.anchor else (anchor,),
                None if parent is None else outline[parent],
                start,
                min(body_start, end),
                end,
                heading.line,
                end_line,
            )
        )
    return outline


def unique_names(headings: Sequence[str]) -> list[str]:
    """Return a unique name for each heading. Duplicates are numbered: `Example (2)`."""
    texts = [
        heading[:_MAX_NAME_LENGTH] + _ELLIPSIS * (len(heading) > _MAX_NAME_LENGTH)
        for heading in headings
    ]
    counts = Counter(texts)
    seen = Counter[str]()
    names = []
    for text in texts:
        name, needs_count = text, not text or counts[text] > 1
        while needs_count and name in counts:
            seen[text] += 1
            name = f"{text} ({seen[text]})".lstrip()
        names.append(name)
    return names


def slugify(heading: str) -> str:
    """Return the anchor that GitHub gives the first heading with that text."""
    return _NOT_IN_ANCHORS.sub("", heading.lower()).replace(" ", "-")


def _find_matches(name: str, outline: Sequence[Section]) -> list[Section]:
    """Return the sections that best match a heading, a path of headings or an anchor."""
    for predicate in _matchers(name.strip()):
        if matches := list(filter(predicate, outline)):
            return matches
    return []


def find(name: str, outline: Sequence[Section], line: int | None = None) -> Section:
    """Return the one section with that name. If several match, the one around `line` wins."""
    matches = _find_matches(name, outline)
    if not matches:
        raise NotFound(
            f"there is no section {name[:_MAX_QUOTED_LENGTH]!r}{_suggest_sections(name, outline)}"
        )
    if line is not None:
        for section in reversed(matches):
            if section.start_line <= line <= section.end_line:
                return section
    if len(matches) > 1:
        raise Invalid(
            f"{len(matches):,} sections are named {name[:_MAX_QUOTED_LENGTH]!r}: "
            f"choose from {_describe_sections(matches)}"
        )
    return matches[0]


def _line_start(body: bytes, floor: int, offset: int) -> int:
    """Return the start of the line at `offset`. In Markdown, a lone CR ends a line too."""
    return max(floor, body.rfind(b"\n", floor, offset) + 1, body.rfind(b"\r", floor, offset) + 1)


def _unique_anchors(headings: Sequence[str]) -> Iterator[str]:
    taken: dict[str, int] = {}
    for base in map(slugify, headings):
        anchor = base
        while anchor in taken:
            taken[base] += 1
            anchor = f"{base}-{taken[base]}"
        taken[anchor] = 0
        yield anchor


def _matchers(name: str) -> Iterator[_Predicate]:
    """Yield the ways to match a section against a name, from the strictest to the loosest."""
    yield lambda section: name == section.name
    yield lambda section: name == section.heading
    if len(name) > _MAX_PARSED_LENGTH:
        return
    folded, anchor = _fold(name), unquote(name).removeprefix("#")
    yield lambda section: folded in (_fold(section.name), _fold(section.heading))
    if name.startswith("#"):
        yield lambda section: anchor == section.anchors[0]
        yield lambda section: anchor in section.anchors
    if with_level := _WITH_LEVEL.fullmatch(name):
        level, has_text = len(with_level[1]), _heading_matcher(with_level[2])
        yield lambda section: section.level == level and has_text(section)
    if 1 < len(parts := name.split(" > " if " > " in name else ">")) <= _MAX_DEPTH:
        path = list(map(_heading_matcher, parts))
        yield lambda section: _matches_path(section, path, may_skip=False)
        yield lambda section: _matches_path(section, path, may_skip=True)
    # Before the anchors: `my-notes` must not choose the first of two headings "My notes".
    yield _heading_matcher(name)
    yield lambda section: anchor in section.anchors
    if not with_level and name.startswith("#"):
        yield _heading_matcher(anchor)  # As Obsidian writes it: #My notes.
    if len(name) > _MAX_NAME_LENGTH and name.endswith(_ELLIPSIS):
        yield lambda section: section.heading.startswith(name.removesuffix(_ELLIPSIS))


def _fold(text: str) -> str:
    return " ".join(text.casefold().split())


def _heading_matcher(name: str) -> _Predicate:
    """Match a heading by text. The name may keep its markup, omit its emoji, or be its slug."""
    as_source = parser.parse_headings(f"# {' '.join(name.split())}".encode())
    spellings = {_fold(name), _fold(as_source[0].text)} - {""}

    def is_match(section: Section) -> bool:
        heading = _fold(section.heading)
        plain = _EDGE_EMOJI.sub("", heading)
        forms = (heading, _fold(section.name), plain, plain.rstrip(".:?!"))
        return not spellings.isdisjoint(forms) or name.strip() == slugify(section.heading) != ""

    return is_match


def _matches_path(section: Section, path: Sequence[_Predicate], *, may_skip: bool) -> bool:
    *above, is_last = path
    if not is_last(section):
        return False
    parent = section.parent
    while above and parent:
        if above[-1](parent):
            above.pop()
        elif not may_skip:
            return False
        parent = parent.parent
    return not above


def _suggest_sections(name: str, outline: Sequence[Section]) -> str:
    """Return the end of a not-found message, which suggests the most similar sections."""
    if not outline:
        return ": the document has no headings"
    if len(outline) <= _MAX_CANDIDATES:
        return f": there are {_describe_sections(outline)}"
    headings = [_fold(section.heading[:_MAX_QUOTED_LENGTH]) for section in outline]
    best = process.extract(
        _fold(name[-_MAX_QUOTED_LENGTH:]), headings, scorer=fuzz.WRatio, limit=_MAX_CANDIDATES // 2
    )
    return f": the nearest are {_describe_sections([outline[index] for *_, index in best])}"


def _describe_sections(matches: Sequence[Section]) -> str:
    def describe(section: Section) -> str:
        under = f", under {section.parent.heading[:_MAX_QUOTED_LENGTH]!r}" if section.parent else ""
        return f"{section.name!r} (line {section.start_line}{under})"

    more = len(matches) - _MAX_CANDIDATES
    listed = ", ".join(map(describe, matches[:_MAX_CANDIDATES]))
    return f"{listed} and {more:,} more in the outline" if more > 0 else listed
