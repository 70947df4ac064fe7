"""The sections of a Markdown body, and the names that they answer to."""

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
_ORNAMENTS = re.compile(r"\A[^\w!-~]++|(?<![^\w!-~])[^\w!-~]++\Z")
"""Emoji at either end. ASCII's signs matter: C# is not C++, nor is 1.1 11."""
_CLIP_MARK = "…"
_MAX_NAMED = 180
"""With its count, a name is then short enough for every result and error to show it whole."""
_MAX_PARSED = 4096
_MAX_DEPTH = 6
_MAX_CANDIDATES = 10
_MAX_QUOTED = 120


class Section(NamedTuple):
    """A heading and all that follows, up to the next of its level or higher. Whole lines."""

    level: int
    heading: str
    name: str
    """Names this section and no other."""
    anchors: tuple[str, ...]
    parent: "Section | None"
    start: int
    body_start: int
    end: int
    start_line: int
    end_line: int


_Test = Callable[[Section], bool]


def sections(body: bytes) -> list[Section]:
    headings = parser.headings(body)
    texts = [each.text for each in headings]
    offsets = [parser.body_start(body), *(each.start for each in headings)]
    starts = [_line_start(body, floor, offset) for floor, offset in pairwise(offsets)]

    ends = [(len(body), parser.count(body))] * len(headings)
    parents: list[int | None] = []
    unclosed: list[int] = []
    for place, heading in enumerate(headings):
        while unclosed and headings[unclosed[-1]].level >= heading.level:
            shares_a_line = not body.endswith(b"\n", 0, starts[place])
            ends[unclosed.pop()] = starts[place], heading.line - (not shares_a_line)
        parents.append(unclosed[-1] if unclosed else None)
        unclosed.append(place)

    found: list[Section] = []
    for heading, name, anchor, parent, start, (end, end_line) in zip(
        headings, names_of(texts), _anchors(texts), parents, starts, ends, strict=True
    ):
        body_start = next(_LINE_END.finditer(body, heading.end - 1)).end()
        found.append(
            Section(
                heading.level,
                heading.text,
                name,
                (heading.anchor, anchor) if heading.anchor else (anchor,),
                None if parent is None else found[parent],
                start,
                min(body_start, end),
                end,
                heading.line,
                end_line,
            )
        )
    return found


def names_of(headings: Sequence[str]) -> list[str]:
    """Each heading as it is or, where several are alike, counted: `Example (2)`."""
    texts = [each[:_MAX_NAMED] + _CLIP_MARK * (len(each) > _MAX_NAMED) for each in headings]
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


def slug(heading: str) -> str:
    """The anchor that GitHub gives the first heading with that text."""
    return _NOT_IN_ANCHORS.sub("", heading.lower()).replace(" ", "-")


def named(name: str, among: Sequence[Section]) -> list[Section]:
    """The sections that fit the name best: by heading, by a path of headings, or by anchor."""
    for fits in _readings(name.strip()):
        if found := list(filter(fits, among)):
            return found
    return []


def find(name: str, among: Sequence[Section], line: int | None = None) -> Section:
    """The one section with that name. If several have it, a line within one chooses it."""
    found = named(name, among)
    if not found:
        raise NotFound(f"there is no section {name[:_MAX_QUOTED]!r}{_nearest(name, among)}")
    if line is not None and (around := [s for s in found if s.start_line <= line <= s.end_line]):
        return around[-1]
    if len(found) > 1:
        raise Invalid(
            f"{len(found):,} sections are named {name[:_MAX_QUOTED]!r}: choose from {_list(found)}"
        )
    return found[0]


def _line_start(body: bytes, floor: int, offset: int) -> int:
    """To Markdown, a lone CR ends a line too."""
    return max(floor, body.rfind(b"\n", floor, offset) + 1, body.rfind(b"\r", floor, offset) + 1)


def _anchors(headings: Sequence[str]) -> Iterator[str]:
    taken: dict[str, int] = {}
    for base in map(slug, headings):
        anchor = base
        while anchor in taken:
            taken[base] += 1
            anchor = f"{base}-{taken[base]}"
        taken[anchor] = 0
        yield anchor


def _readings(name: str) -> Iterator[_Test]:
    """From the strictest to the loosest."""
    yield lambda section: name == section.name
    yield lambda section: name == section.heading
    if len(name) > _MAX_PARSED:
        return
    folded, anchor = _fold(name), unquote(name).removeprefix("#")
    yield lambda section: folded in (_fold(section.name), _fold(section.heading))
    if name.startswith("#"):
        yield lambda section: anchor == section.anchors[0]
        yield lambda section: anchor in section.anchors
    if with_level := _WITH_LEVEL.fullmatch(name):
        level, has_text = len(with_level[1]), _called(with_level[2])
        yield lambda section: section.level == level and has_text(section)
    if 1 < len(parts := name.split(" > " if " > " in name else ">")) <= _MAX_DEPTH:
        path = list(map(_called, parts))
        yield lambda section: _is_at(section, path, may_skip=False)
        yield lambda section: _is_at(section, path, may_skip=True)
    # Before the anchors: `my-notes` must not choose the first of two headings "My notes".
    yield _called(name)
    yield lambda section: anchor in section.anchors
    if not with_level and name.startswith("#"):
        yield _called(anchor)  # As Obsidian writes it: #My notes.
    if len(name) > _MAX_NAMED and name.endswith(_CLIP_MARK):
        yield lambda section: section.heading.startswith(name.removesuffix(_CLIP_MARK))


def _fold(text: str) -> str:
    return " ".join(text.casefold().split())


def _called(name: str) -> _Test:
    """The name may keep the heading's markup, leave out its ornaments, or be its slug."""
    as_source = parser.headings(f"# {' '.join(name.split())}".encode())
    spellings = {_fold(name), _fold(as_source[0].text)} - {""}

    def is_called(section: Section) -> bool:
        heading = _fold(section.heading)
        plain = _ORNAMENTS.sub("", heading)
        forms = (heading, _fold(section.name), plain, plain.rstrip(".:?!"))
        return not spellings.isdisjoint(forms) or name.strip() == slug(section.heading) != ""

    return is_called


def _is_at(section: Section, path: Sequence[_Test], *, may_skip: bool) -> bool:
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


def _nearest(name: str, among: Sequence[Section]) -> str:
    if not among:
        return ": the document has no headings"
    if len(among) <= _MAX_CANDIDATES:
        return f": there are {_list(among)}"
    headings = [_fold(each.heading[:_MAX_QUOTED]) for each in among]
    best = process.extract(
        _fold(name[-_MAX_QUOTED:]), headings, scorer=fuzz.WRatio, limit=_MAX_CANDIDATES // 2
    )
    return f": the nearest are {_list([among[place] for *_, place in best])}"


def _list(found: Sequence[Section]) -> str:
    def describe(section: Section) -> str:
        under = f", under {section.parent.heading[:_MAX_QUOTED]!r}" if section.parent else ""
        return f"{section.name!r} (line {section.start_line}{under})"

    more = len(found) - _MAX_CANDIDATES
    listed = ", ".join(map(describe, found[:_MAX_CANDIDATES]))
    return f"{listed} and {more:,} more in the outline" if more > 0 else listed
