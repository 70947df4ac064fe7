"""The three-way merge of texts and of meta.

It is diff3, with some refinements for Markdown, where a line is a task, a property or a whole
paragraph. Changes to adjacent lines merge. So do changes to one line that are a few words apart.
Line ends, the byte order mark and the final newline merge apart from the text. And front matter
merges only if the result has the properties that a merge of the three versions' properties gives.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple, TypeVar

from rapidfuzz import fuzz, process

from storage.documents import Meta
from storage.errors import TooLarge
from storage.markdown import front_matter
from storage.markdown.diffs import Hunk, find_hunks, gaps_between, longest_ascending

_MIN_WORDS_APART = 3
"""Changes with fewer unchanged words between them conflict, as in "20 MB" and "10 GB"."""
_MAX_WORD_MERGE_BYTES = 64 * 1024
_MIN_SIMILARITY = 60
"""The percentage from which a new line counts as an edit of an old one."""
_MAX_PAIRING_COST = 100_000**2
"""The limit on comparing old lines with new ones, in the product of their sizes in bytes."""
_LINE_COST = 64
_MAX_SLIDE = 64
_MAX_FRONT_MATTER_BYTES = 1024 * 1024

_LINE = re.compile(rb"[^\n]*+\n")
_WORD = re.compile(rb"[ \t]*+(?:[\xe3-\xe9]..|[^\s\xe3-\xe9]++)|.", re.S)
"""A word with the spaces before it. Each Chinese or Japanese character counts as a word."""

_Item = TypeVar("_Item", bound=Hashable)
_Value = TypeVar("_Value")


class MergeConflict(NamedTuple):
    """Whole lines that the two sides changed in different ways.

    Each range has the numbers of the lines in that version, from 1. An empty one starts at the line
    before which the other versions have theirs.
    """

    base: bytes
    ours: bytes
    theirs: bytes
    base_lines: range
    our_lines: range
    their_lines: range


class _Layout(NamedTuple):
    """How a text is saved. `line_end` is None if the text has no line end."""

    has_bom: bool
    line_end: bytes | None
    has_final_newline: bool | None


class TextMerge(NamedTuple):
    """The result of a merge: the merged text, in pieces, with the conflicts between them."""

    pieces: Sequence[bytes | MergeConflict]
    has_final_newline: bool = True
    """If this is false, the line end of the last piece is not part of the text."""

    @property
    def conflicts(self) -> list[MergeConflict]:
        return [piece for piece in self.pieces if isinstance(piece, MergeConflict)]

    @property
    def text(self) -> bytes | None:
        """The merged text, or None if there are conflicts."""
        return None if self.conflicts else self.resolve(lambda conflict: b"")

    def resolve(self, choose: Callable[[MergeConflict], bytes]) -> bytes:
        """Return the merged text, with the lines that `choose` gives for each conflict."""
        text = b"".join(
            choose(piece) if isinstance(piece, MergeConflict) else piece for piece in self.pieces
        )
        if self.has_final_newline or not text.endswith(b"\n"):
            return text
        return text[:-1].removesuffix(b"\r")


class MetaMerge(NamedTuple):
    meta: Meta
    """The merged meta. A field in conflict has our values."""
    conflicts: list[str]
    """The names of the fields that the two sides changed in different ways."""


class _Region(NamedTuple):
    """The indexes that correspond in the three versions."""

    base: slice
    ours: slice
    theirs: slice


class _Change(NamedTuple):
    """A hunk of one side against the base. Changes sort by their place in the base."""

    hunk: Hunk
    side: int


def merge_text(
    base: bytes, ours: bytes, theirs: bytes, *, keeps_insertions: bool = False
) -> TextMerge:
    """Combine the changes that two texts made to their base, in time linear in their size.

    With `keeps_insertions`, different lines that both sides insert at one place, as two appends
    do, are no conflict: ours come first. New properties never are one.
    """
    if (whole := _pick(base, ours, theirs)) is not None:
        return TextMerge([whole])
    texts = (base, ours, theirs)
    # With mixed line ends, each line's end is part of the line.
    is_uniform = all(text.count(b"\r\n") in (0, text.count(b"\n")) for text in texts)
    layout = _merge_layouts(*map(_layout_of, texts))
    line_end = (is_uniform and layout.line_end) or b"\n"
    versions = [_split_lines(text, line_end if is_uniform else None) for text in texts]
    counts = list(map(_count_front_matter_lines, texts))
    fronts = [lines[:count] for lines, count in zip(versions, counts, strict=True)]
    contents = [lines[count:] for lines, count in zip(versions, counts, strict=True)]
    pieces: list[bytes | MergeConflict] = [BOM_UTF8] if layout.has_bom else []
    pieces += _merge_front_matter(fronts)
    pieces += _merge_lines(contents, counts, keeps_insertions=keeps_insertions)
    return TextMerge(pieces, layout.has_final_newline is not False)


def merge_meta(base: Meta, ours: Meta, theirs: Meta) -> MetaMerge:
    """Combine the changes to each field. Both sides may add values to a list, or remove some."""
    merged, conflicts = {}, []
    for name in {**ours, **theirs}:
        old, our, their = (meta.get(name, []) for meta in (base, ours, theirs))
        if (values := _pick(old, our, their)) is None:
            values = _merge_values(old, our, their)
        if values is None:
            values = our
            conflicts.append(name)
        if values:
            merged[name] = values
    return MetaMerge(merged, conflicts)


def _pick(base: _Value, ours: _Value, theirs: _Value) -> _Value | None:
    """Return the version that has every change, or None if neither has."""
    if theirs in (base, ours):
        return ours
    return theirs if ours == base else None


def _regions(
    base_length: int,
    hunks: Sequence[Sequence[Hunk]],
    are_entangled: Callable[[_Change, _Change], bool] = lambda earlier, later: False,
) -> Iterator[_Region]:
    """Divide the versions into unchanged regions and regions of changes that overlap.

    Insertions at one place overlap, and so do changes of different sides that are entangled.
    """
    changes = sorted(_Change(hunk, side) for side in (0, 1) for hunk in hunks[side])
    offsets = [0, 0]
    reached = (0, 0, 0)

    def region_up_to(end: int) -> _Region:
        nonlocal reached
        starts, reached = reached, (end, end + offsets[0], end + offsets[1])
        return _Region(*map(slice, starts, reached))

    end, latest = 0, dict[int, _Change]()
    for change in changes:
        hunk, other = change.hunk, latest.get(1 - change.side)
        overlaps = hunk.old_start < end or any(
            earlier.hunk.old_start == hunk.old_end for earlier in latest.values()
        )
        if not overlaps and not (other and are_entangled(other, change)):
            yield region_up_to(end)
            yield region_up_to(hunk.old_start)
            latest.clear()
        end, latest[change.side] = max(end, hunk.old_end), change
        offsets[change.side] = hunk.new_end - hunk.old_end
    yield region_up_to(end)
    yield region_up_to(base_length)


def _slide_up(hunks: Sequence[Hunk], old: Sequence[_Item], new: Sequence[_Item]) -> list[Hunk]:
    """Move each insertion and deletion to the first of the places where it has the same effect.

    Equal changes of the two sides then have equal hunks.
    """
    slid: list[Hunk] = []
    for hunk in hunks:
        for _ in range(_MAX_SLIDE):
            old_start, old_end, new_start, new_end = hunk
            if old_start < old_end and new_start < new_end:
                break
            if old_start > (slid[-1].old_end if slid else 0):
                last = old[old_end - 1] if old_start < old_end else new[new_end - 1]
                if last != old[old_start - 1]:
                    break
                hunk = hunk.shifted(-1, -1)
            elif slid and (slid[-1].old_start == old_end or slid[-1].new_start == new_end):
                hunk = slid.pop()._replace(old_end=old_end, new_end=new_end)
            else:
                break
        slid.append(hunk)
    return slid


# Front matter


def _count_front_matter_lines(text: bytes) -> int:
    block = front_matter.locate(text)
    return len(_split_lines(text[: block.end], None)) if block else 0


def _merge_front_matter(versions: Sequence[list[bytes]]) -> list[bytes | MergeConflict]:
    """Merge the lines of front matter. If that would garble a property, they conflict."""
    base, ours, theirs = texts = [b"".join(lines) for lines in versions]
    if (whole := _pick(base, ours, theirs)) is not None:
        return [whole] if whole else []
    fences = _only_fences(ours or theirs)
    filled = [lines or fences for lines in versions]
    pieces = list(_merge_lines(filled, (0, 0, 0), keeps_insertions=True))
    merged = TextMerge(pieces).text
    is_usable = all(versions) if merged is None else _has_merged_properties(merged, texts)
    if is_usable:
        return pieces
    rows = zip(*versions, strict=False)
    shared = [row[0] for row in takewhile(lambda row: len(set(row)) == 1, rows)]
    base, ours, theirs = (b"".join(lines[len(shared) :]) for lines in versions)
    numbers = (range(len(shared) + 1, len(lines) + 1) for lines in versions)
    return [*shared, MergeConflict(base, ours, theirs, *numbers)]


def _only_fences(text: bytes) -> list[bytes]:
    """Return the lines that front matter would have without any property."""
    block = front_matter.locate(text)
    return _LINE.findall(text[: block.fields_start] + text[block.fields_end :]) if block else []


def _has_merged_properties(merged: bytes, versions: Sequence[bytes]) -> bool:
    """Whether front matter is no less valid than its versions, and has each side's properties."""
    try:
        # Unfenced JSON is front matter only if some Markdown follows it.
        result, *parsed = (
            front_matter.read(text + b"text", _MAX_FRONT_MATTER_BYTES)
            for text in (merged, *versions)
        )
    except TooLarge:
        return False
    if result.warning and not any(version.warning for version in parsed):
        return False
    expected, conflicts = merge_meta(*(version.meta for version in parsed))
    # Both sides changed these values, and the merge of their words decides.
    reworded = {name for name in conflicts if all(name in version.meta for version in parsed)}
    return len(reworded) == len(conflicts) and all(
        sorted(result.meta.get(name, ())) == sorted(expected.get(name, ()))
        for name in {*result.meta, *expected} - reworded
    )


# Lines


def _merge_lines(
    versions: Sequence[list[bytes]], lines_above: Sequence[int], *, keeps_insertions: bool
) -> Iterator[bytes | MergeConflict]:
    """Merge one part of the three versions, which starts after some lines of each."""
    base, *sides = versions

    def are_entangled(earlier: _Change, later: _Change) -> bool:
        return _insert_same_line(earlier, later, base, sides)

    for region in _regions(len(base), [_line_hunks(base, side) for side in sides], are_entangled):
        parts = [lines[at] for lines, at in zip(versions, region, strict=True)]
        old, our, their = map(b"".join, parts)
        if (merged := _pick(old, our, their)) is None:
            keeps_both = keeps_insertions and not old and not _share_a_line(*parts[1:])
            merged = our + their if keeps_both else _merge_words(old, our, their)
        if merged is None:
            numbers = (
                range(above + at.start + 1, above + at.stop + 1)
                for above, at in zip(lines_above, region, strict=True)
            )
            yield MergeConflict(old, our, their, *numbers)
        elif merged:
            yield merged


def _layout_of(text: bytes) -> _Layout:
    line_end = b"\r\n" if b"\r\n" in text else b"\n" if b"\n" in text else None
    has_final_newline = text.endswith(b"\n") if text.removeprefix(BOM_UTF8) else None
    return _Layout(text.startswith(BOM_UTF8), line_end, has_final_newline)


def _merge_layouts(base: _Layout, ours: _Layout, theirs: _Layout) -> _Layout:
    return _Layout._make(
        their if our in (old, None) and their is not None else old if our is None else our
        for old, our, their in zip(base, ours, theirs, strict=True)
    )


def _split_lines(text: bytes, line_end: bytes | None) -> list[bytes]:
    """Return a text's lines, all ended, and with `line_end` if that is given."""
    text = text.removeprefix(BOM_UTF8)
    if line_end:
        text = text.replace(b"\r\n", b"\n").replace(b"\n", line_end)
    if text and not text.endswith(b"\n"):
        # A CR that ends the text is content, and must outlast the removal of this line end.
        text += b"\r\n" if text.endswith(b"\r") else line_end or b"\n"
    return _LINE.findall(text)


def _line_hunks(old: Sequence[bytes], new: Sequence[bytes]) -> list[Hunk]:
    """Return the smallest changes that stand alone: an edited line has a hunk of its own."""
    hunks: list[Hunk] = []
    cost_left = _MAX_PAIRING_COST
    for block in _join_across_blank_lines(find_hunks(old, new), old):
        old_lines = old[block.old_start : block.old_end]
        new_lines = new[block.new_start : block.new_end]
        if not old_lines or not new_lines or len(old_lines) == len(new_lines) == 1:
            hunks.append(block)
            continue
        pairs = []
        if (cost := _cost(old_lines) * _cost(new_lines)) <= cost_left:
            cost_left -= cost
            pairs = _pair_similar_lines(old_lines, new_lines)
        parts = [Hunk(left, left + 1, right, right + 1) for left, right in pairs]
        parts += gaps_between(pairs, Hunk(0, len(old_lines), 0, len(new_lines)))
        for old_start, old_end, new_start, new_end in sorted(parts):
            hunks += (
                hunk.shifted(block.old_start + old_start, block.new_start + new_start)
                for hunk in find_hunks(old_lines[old_start:old_end], new_lines[new_start:new_end])
            )
    return _slide_up(hunks, old, new)


def _join_across_blank_lines(hunks: Sequence[Hunk], old: Sequence[bytes]) -> list[Hunk]:
    """Join hunks that only blank lines separate, since any blank line matches any other."""
    joined: list[Hunk] = []
    for hunk in hunks:
        if joined and _are_blank(old, joined[-1].old_end, hunk.old_start):
            hunk = joined.pop()._replace(old_end=hunk.old_end, new_end=hunk.new_end)
        joined.append(hunk)
    return joined


def _are_blank(lines: Sequence[bytes], start: int, end: int) -> bool:
    return all(lines[index].isspace() for index in range(start, end))


def _cost(lines: Sequence[bytes]) -> int:
    return sum(map(len, lines)) + _LINE_COST * len(lines)


def _pair_similar_lines(old: Sequence[bytes], new: Sequence[bytes]) -> list[tuple[int, int]]:
    """Return the indexes of lines that are more like each other than like any other line."""
    scores = process.cdist(
        old, new, scorer=fuzz.ratio, processor=bytes.strip, score_cutoff=_MIN_SIMILARITY
    )
    scores[[line.isspace() for line in old]] = 0
    best_of_old, best_of_new = (scores == scores.max(axis, keepdims=True) for axis in (1, 0))
    is_pair = best_of_old & best_of_new & (scores > 0)
    is_pair &= (best_of_old.sum(1, keepdims=True) == 1) & (best_of_new.sum(0, keepdims=True) == 1)
    rows, columns = is_pair.nonzero()
    return longest_ascending(list(zip(rows.tolist(), columns.tolist(), strict=True)))


def _insert_same_line(
    earlier: _Change, later: _Change, base: Sequence[bytes], sides: Sequence[Sequence[bytes]]
) -> bool:
    """Whether one side inserts a line that a change of the other side next to it also adds."""
    if all(hunk.old_start < hunk.old_end for hunk, _ in (earlier, later)):
        return False
    if not _are_blank(base, earlier.hunk.old_end, later.hunk.old_start):
        return False
    first, second = (sides[side][hunk.new_start : hunk.new_end] for hunk, side in (earlier, later))
    return _share_a_line(first, second)


def _share_a_line(first: Sequence[bytes], second: Sequence[bytes]) -> bool:
    return not all(line.isspace() for line in set(first).intersection(second))


# Words and values


def _merge_words(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Merge lines that both sides changed, or return None if the changes are close together."""
    texts = (base, ours, theirs)
    if not all(texts) or max(map(len, texts)) > _MAX_WORD_MERGE_BYTES:
        return None
    versions = [_WORD.findall(text) for text in texts]

    def are_close(earlier: _Change, later: _Change) -> bool:
        return later.hunk.old_start - earlier.hunk.old_end < _MIN_WORDS_APART

    merged = []
    for old, our, their in _divide(versions, are_close):
        if (words := _pick(old, our, their)) is None:
            return None
        merged += words
    return b"".join(merged)


def _merge_values(base: list[str], ours: list[str], theirs: list[str]) -> list[str] | None:
    """Merge the values of a field that both sides changed, or return None for a conflict."""
    if not base:
        return None
    merged = []
    for old, our, their in _divide([base, ours, theirs]):
        if (values := _pick(old, our, their)) is None and old:
            return None
        merged += our + their if values is None else values
    has_repeats = any(len(set(values)) < len(values) for values in (ours, theirs))
    return merged if has_repeats else list(dict.fromkeys(merged))


def _divide(
    versions: Sequence[list[_Item]],
    are_entangled: Callable[[_Change, _Change], bool] = lambda earlier, later: False,
) -> Iterator[list[list[_Item]]]:
    """Yield the items that the base and the two sides have in each region."""
    base, *sides = versions
    hunks = [_slide_up(find_hunks(base, side), base, side) for side in sides]
    for region in _regions(len(base), hunks, are_entangled):
        yield [items[at] for items, at in zip(versions, region, strict=True)]
