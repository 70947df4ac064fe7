"""A document's sections, and finding one by heading, heading path, anchor or block ID."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple
from urllib.parse import unquote

from rapidfuzz import fuzz, process

from storage.errors import Invalid, NotFound
from storage.markdown.lines import count_lines
from storage.markdown.model import Block, BlockKind, DocumentModel, Heading
from storage.markdown.parse import parse_document
from storage.markdown.slugs import Generator, anchors_for, slugify

_BLOCK_ID = re.compile(r"#?(\^[A-Za-z0-9-]+)")
_WITH_LEVEL = re.compile(r"(#{1,6})\s+(.*)", re.S)
_EDGE_EMOJI = re.compile(r"\A(?:[^\w!-~]|:[\w+-]++:)++|(?<![^\w!-~])[^\w!-~]++\Z| :[\w+-]++:\Z")
"""Emoji, or `:their_codes:`, at either end of a heading. Other ASCII is kept: C# is not C++."""
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_ELLIPSIS = "…"
_MAX_NAME_LENGTH = 180
"""The longest heading used as a name, so that results and errors can show any name in full."""
_MAX_PARSED_LENGTH = 4096
_MAX_DEPTH = 6
_MAX_CANDIDATES = 10
_MAX_QUOTED_LENGTH = 120

_Predicate = Callable[["Section"], bool]


class Section(NamedTuple):
    """A heading and the whole lines under it, up to the next heading of its level or higher.

    A block that is selected by its ID is a section too, at level 0 and with no heading line.
    """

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


def list_sections(model: DocumentModel) -> list[Section]:
    """Return the document's outline: every section, in order."""
    body = model.body
    slugs = anchors_for(
        [heading._replace(anchor=None) for heading in model.headings], Generator.GITHUB
    )
    headings = [heading for heading in model.headings if not heading.is_nested]
    slugs = [
        slug for slug, heading in zip(slugs, model.headings, strict=True) if not heading.is_nested
    ]

    ends = [(len(body), count_lines(body))] * len(headings)
    parents: list[int | None] = []
    unclosed: list[int] = []
    bullet_ends = _bullet_ends(model, headings)
    for index, heading in enumerate(headings):
        while unclosed and headings[unclosed[-1]].level >= heading.level:
            shares_a_line = not body.endswith(b"\n", 0, heading.start)
            ends[unclosed.pop()] = heading.start, heading.line - (not shares_a_line)
        parents.append(unclosed[-1] if unclosed else None)
        if bullet_end := bullet_ends.get(heading.start):
            ends[index] = (
                bullet_end,
                heading.line + body.count(b"\n", heading.start, bullet_end - 1),
            )
        else:
            unclosed.append(index)

    names = unique_names([heading.text for heading in headings])
    outline: list[Section] = []
    for heading, name, slug, parent, (end, end_line) in zip(
        headings, names, slugs, parents, ends, strict=True
    ):
        outline.append(
            Section(
                heading.level,
                heading.text,
                name,
                (heading.anchor, slug) if heading.anchor else (slug,),
                None if parent is None else outline[parent],
                heading.start,
                min(heading.end, end),
                end,
                heading.line,
                end_line,
            )
        )
    return outline


def _bullet_ends(model: DocumentModel, headings: Sequence[Heading]) -> dict[int, int]:
    """Map each Logseq heading with child bullets to its next sibling, where its section ends.

    A heading without children stands over the bullets after it, as in any other Markdown.
    """
    body, ends = model.body, {}
    starts = {heading.start for heading in headings if body.startswith(b"- ", heading.start)}
    parent, has_children = None, False
    for block in model.blocks() if starts else ():
        if block.start in starts or body.startswith((b"- ", b"#"), block.start):
            if parent is not None and has_children:
                ends[parent] = block.start
            parent, has_children = block.start if block.start in starts else None, False
        has_children = has_children or block.depth > 1
    return {
        heading.start: ends[heading.start]
        for heading, following in zip_longest(headings, headings[1:])
        if heading.start in ends and (not following or ends[heading.start] <= following.start)
    }


def unique_names(headings: Sequence[str]) -> list[str]:
    """Return a unique name for each heading. Duplicates are numbered: `Example (2)`."""
    texts = [
        heading[:_MAX_NAME_LENGTH] + _ELLIPSIS * (len(heading) > _MAX_NAME_LENGTH)
        for heading in headings
    ]
    if all(texts) and len(set(texts)) == len(texts):
        return texts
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


def find_section(name: str, model: DocumentModel, line: int | None = None) -> Section:
    """Return the one section with that name. If several match, the one around `line` wins."""
    outline = list_sections(model)
    matches = (
        _find_matches(name, outline)
        or _find_blocks(name.strip(), model)
        or _find_by_other_anchor(name.strip(), model, outline)
    )
    if not matches and (reason := _explain_absence(name.strip(), model, outline)):
        raise NotFound(f"there is no section {name[:_MAX_QUOTED_LENGTH]!r}: {reason}")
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


def _find_matches(name: str, outline: Sequence[Section]) -> list[Section]:
    """Return the sections that best match a heading, a path of headings or an anchor."""
    for predicate in _matchers(name.strip()):
        if matches := list(filter(predicate, outline)):
            return matches
    return []


def _find_by_other_anchor(
    name: str, model: DocumentModel, outline: Sequence[Section]
) -> list[Section]:
    """Find a section by another generator's slug, or by an anchor in or just above its heading."""
    anchor = unquote(name).removeprefix("#")
    by_start = {section.start: section for section in outline}
    for explicit in model.anchors:
        if explicit.name == anchor:
            index = bisect_right(outline, explicit.offset, key=lambda section: section.body_start)
            if index < len(outline):
                between = model.visible_text(explicit.offset, outline[index].start)
                return [] if between.strip() else [outline[index]]
    if name.startswith("#") and anchor:
        for generator in Generator:
            slugs = anchors_for(model.headings, generator)
            if anchor in slugs and (
                section := by_start.get(model.headings[slugs.index(anchor)].start)
            ):
                return [section]
    return []


def _find_blocks(name: str, model: DocumentModel) -> list[Section]:
    """Find the block with an ID, as in `^intro`. If several have it, Obsidian takes the first."""
    block_id = _BLOCK_ID.fullmatch(unquote(name))
    wanted = block_id and block_id[1].lower()
    anchor = next((anchor for anchor in model.anchors if anchor.name.lower() == wanted), None)
    if anchor is None:
        return []
    body, blocks = model.body, list(model.blocks())
    first = last = bisect_right(blocks, anchor.offset, key=lambda block: block.start) - 1
    block = blocks[first]
    if (
        block.kind == BlockKind.LIST_ITEM
        and body[block.start : anchor.offset].strip(b" ")[-1:] != b"\n"
    ):
        while last + 1 < len(blocks) and _is_in_item(blocks[last + 1], block):
            last += 1
    else:
        # An ID that is a block by itself names the whole list, table or quote above it.
        if first and not body[block.start : anchor.offset].strip():
            first -= 1
        while first and _continues(blocks[first - 1], blocks[first], body):
            first -= 1
    start, end = blocks[first].start, blocks[last].end
    lines = body.count(b"\n", 0, start) + 1, count_lines(body[:end])
    return [Section(0, anchor.name, anchor.name, (anchor.name,), None, start, start, end, *lines)]


def _is_in_item(block: Block, item: Block) -> bool:
    is_sibling = block.depth == item.depth and block.kind == BlockKind.LIST_ITEM
    return block.depth >= item.depth and not is_sibling


def _continues(above: Block, block: Block, body: bytes) -> bool:
    """Whether two adjacent blocks are parts of one table, list or quote."""
    if block.kind == BlockKind.TABLE_ROW:
        return True
    is_quote = body.startswith(b">", block.start)
    if not (above.depth and block.depth) or is_quote != body.startswith(b">", above.start):
        return False
    return not is_quote or all(map(bytes.strip, body[above.end : block.start].splitlines()))


def _explain_absence(name: str, model: DocumentModel, outline: Sequence[Section]) -> str | None:
    """Say why what looks like a heading starts no section, if that is the case."""
    if model.plain_text_reason:
        return f"the text {model.plain_text_reason}, so it is read as plain text"
    spellings = (_fold(name.lstrip("#")), name.removeprefix("#"))
    for heading in model.headings:
        forms = (_fold(heading.text), heading.anchor or slugify(heading.text, Generator.GITHUB))
        if heading.is_nested and heading.text and not set(forms).isdisjoint(spellings):
            index = bisect_right(outline, heading.start, key=lambda section: section.start)
            within = f" in the section {outline[index - 1].name!r}" if index else ""
            return (
                f"the heading at line {heading.line} is inside a quote, callout, tab or other "
                f"block{within}, so it starts none"
            )
    return None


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
    return " ".join(
        unicodedata.normalize("NFC", text.casefold()).translate(_STRAIGHT_QUOTES).split()
    )


def _heading_matcher(name: str) -> _Predicate:
    """Match a heading by text. The name may keep its markup, omit its emoji, or be its slug."""
    as_source = parse_document(f"# {' '.join(name.split())}".encode(errors="replace")).title
    spellings = {_fold(name), _fold(as_source or "")} - {""}

    def is_match(section: Section) -> bool:
        heading = _fold(section.heading)
        plain = _EDGE_EMOJI.sub("", heading)
        forms = (heading, _fold(section.name), plain, plain.rstrip(".:?!"))
        slug = slugify(section.heading, Generator.GITHUB)
        return not spellings.isdisjoint(forms) or name.strip() == slug != ""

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
