"""Editing a Markdown body by text or by section, and unified diffs between two bodies.

Each edit is one splice of a byte range, so every other byte is preserved.
"""

import difflib
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import islice
from typing import Literal, NamedTuple

from rapidfuzz import fuzz, process
from rapidfuzz.distance import Indel, Levenshtein, Postfix, Prefix

from storage.errors import Failure, Invalid, TooLarge
from storage.markdown import parser, sections
from storage.markdown.sections import Section

MAX_EDITS = 100
MAX_WORK_BYTES = 128 * 1024 * 1024
"""The limit on the number of edits times the text's size, since each edit rescans the text."""

_BLANK = b" \t\r\n"
_MAX_CANDIDATES = 10
_NEAREST_LINES = 3
_MAX_SOUGHT_LINES = 100
_MAX_COMPARED_LINES = 20_000
_MAX_QUOTED_BYTES = 160

_MAX_COMPARISONS = 20_000**2
_MAX_ALIGNED_LINES = 500_000
"""Beyond both limits, a diff replaces everything from its first difference to its last."""

_Opcode = tuple[Literal["replace", "delete", "insert", "equal"], int, int, int, int]


class EditAction(StrEnum):
    REPLACE = "replace"
    REPLACE_SECTION = "replace_section"
    DELETE_SECTION = "delete_section"
    APPEND = "append"
    PREPEND = "prepend"


class Edit(NamedTuple):
    """One edit. `_REQUIRED_FIELDS` lists the fields that each action needs."""

    action: EditAction
    section: str | None = None
    find: str | None = None
    text: str | None = None


class Splice(NamedTuple):
    """A byte range, and the text that replaces it."""

    start: int
    end: int
    text: bytes


_REQUIRED_FIELDS = {
    EditAction.REPLACE: ("find", "text"),
    EditAction.REPLACE_SECTION: ("section", "text"),
    EditAction.DELETE_SECTION: ("section",),
    EditAction.APPEND: ("text",),
    EditAction.PREPEND: ("text",),
}


def apply(body: bytes, edits: Sequence[Edit]) -> bytes:
    """Apply the edits in order, all or nothing. A `Failure` names the edit that failed."""
    if len(edits) > MAX_EDITS:
        raise TooLarge(f"there are {len(edits):,} edits, and the limit is {MAX_EDITS}")
    max_size = len(body) + sum(len(edit.text or "") for edit in edits)
    if len(edits) > (max_edits := max(MAX_WORK_BYTES // max(max_size, 1), 1)):
        raise TooLarge(f"a text this long takes {max_edits} edits at a time: send fewer")
    for index, edit in enumerate(edits):
        try:
            start, end, text = _compute_splice(body, edit)
        except Failure as failure:
            line_note = ", with lines as the edits before it would leave them" if index else ""
            raise Invalid(f"nothing was changed: in edits[{index}]{line_note}, {failure}") from None
        body = body[:start] + text + body[end:]
    return body


def _compute_splice(body: bytes, edit: Edit) -> Splice:
    """Translate an edit into a splice, with the line ends that the body uses at that point."""
    _check_fields(edit)
    outline = [] if edit.section is None else sections.parse_sections(body)
    section = None if edit.section is None else sections.find(edit.section, outline)
    text = _with_lf((edit.text or "").encode())
    if edit.action is EditAction.REPLACE:
        splice = Splice(*_find_unique(body, edit.find or "", section), text)
    elif section is None:
        is_append = edit.action is EditAction.APPEND
        at = len(body) if is_append else parser.body_start(body)
        if not is_append:
            outline = sections.parse_sections(body)
        splice = _as_whole_lines(body, Splice(at, at, text), outline)
    else:
        splice = _as_whole_lines(body, _section_splice(body, edit.action, section, text), outline)
    return splice._replace(text=splice.text.replace(b"\n", _line_end_at(body, splice.start)))


def _check_fields(edit: Edit) -> None:
    needed = _REQUIRED_FIELDS[edit.action]
    for name in needed:
        if getattr(edit, name) is None:
            raise Invalid(f"{edit.action} needs {name}")
    for name in ("find", "text"):
        if getattr(edit, name) and name not in needed:
            raise Invalid(f"{edit.action} takes no {name}")
    if edit.action is EditAction.REPLACE and not edit.find:
        raise Invalid("find is empty: to add text, use append or prepend")


def _section_splice(body: bytes, action: EditAction, section: Section, text: bytes) -> Splice:
    """Return the splice for a section edit, preserving the blank lines around its content."""
    if action is EditAction.DELETE_SECTION:
        return Splice(section.start, section.end, b"")
    if action is EditAction.REPLACE_SECTION:
        text = _without_heading(text, _with_lf(body[section.start : section.body_start]))
    under = body[section.body_start : section.end]
    if not under.strip(_BLANK):
        is_spaced = bool(text and under)
        return Splice(section.body_start, section.body_start, b"\n" * is_spaced + text)
    first, last = _non_blank_span(under)
    start = section.body_start + (last if action is EditAction.APPEND else first)
    end = section.body_start + (first if action is EditAction.PREPEND else last)
    return Splice(start, end, text)


def _without_heading(text: bytes, heading: bytes) -> bytes:
    """Strip the section's heading from new text. Reads include it, so clients send it back."""
    lines = heading.removesuffix(b"\n").split(b"\n")
    start, _ = _non_blank_span(text)
    *first, under = (text[start:] + b"\n").split(b"\n", len(lines))
    if list(map(bytes.rstrip, first)) != list(map(bytes.rstrip, lines)):
        return text
    under = under[:-1]
    return under[slice(*_non_blank_span(under))] if under.strip(_BLANK) else b""


def _non_blank_span(text: bytes) -> tuple[int, int]:
    """Return the span of the text without its leading and trailing blank lines."""
    start = text.rfind(b"\n", 0, len(text) - len(text.lstrip(_BLANK))) + 1
    return start, text.find(b"\n", len(text.rstrip(_BLANK))) + 1 or len(text)


def _as_whole_lines(body: bytes, splice: Splice, outline: Sequence[Section]) -> Splice:
    """Add the line ends that keep the inserted text apart from the lines around it."""
    start, end, text = splice
    before = body[:start].removeprefix(parser.BYTE_ORDER_MARK)
    if text and before and not before.endswith((b"\n", b"\r")):
        text = b"\n" + text
    is_empty = body in (b"", parser.BYTE_ORDER_MARK)
    ends_unfinished = end == len(body) and not is_empty and not body.endswith(b"\n")
    if text and not text.endswith(b"\n") and not ends_unfinished:
        text += b"\n"
    # A setext (underlined) heading would absorb the line above it.
    is_underlined = any(
        section.start == end and b"\n" in body[end : section.body_start - 1] for section in outline
    )
    if is_underlined and _last_line(before + text) not in (
        b"",
        _last_line(before + body[start:end]),
    ):
        text += b"\n"
    return Splice(start, end, text)


def _last_line(text: bytes) -> bytes:
    return text[text.rfind(b"\n", 0, -1) + 1 :].rstrip(_BLANK)


def _line_end_at(body: bytes, offset: int) -> bytes:
    """Return the line end of the line at `offset`, or of the last line that has one."""
    at = body.find(b"\n", offset)
    at = body.rfind(b"\n") if at < 0 else at
    return b"\r\n" if at > 0 and body[at - 1 : at] == b"\r" else b"\n"


def _with_lf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n")


def _find_unique(body: bytes, find: str, section: Section | None) -> tuple[int, int]:
    """Return the span of the only match of `find`, treating CRLF and LF as equal."""
    text, wanted = _with_lf(body), _with_lf(find.encode())
    start, end = 0, len(text)
    if section:
        start, end = (len(_with_lf(body[:offset])) for offset in (section.start, section.end))
    found = list(islice(_occurrences(text, wanted, start, end), _MAX_CANDIDATES + 1))
    if len(found) == 1:
        return _original_offset(body, text, found[0]), _original_offset(
            body, text, found[0] + len(wanted)
        )

    where = f"the section {section.name!r}" if section else "the document"
    if found:
        times = f"more than {_MAX_CANDIDATES}" if len(found) > _MAX_CANDIDATES else len(found)
        locations = _quote_lines(text, found[:_MAX_CANDIDATES])
        raise Invalid(
            f"find occurs {times} times in {where}, at {locations}: "
            f"make it longer{'' if section else ', or name a section'}"
        )
    if elsewhere := list(islice(_occurrences(text, wanted, 0, len(text)), _MAX_CANDIDATES)):
        raise Invalid(f"find does not occur in {where}, but at {_quote_lines(text, elsewhere)}")
    nearest = _quote_lines(text, _nearest_lines(text, wanted, start, end))
    hint = f"the nearest is {nearest}" if nearest else "no line is like it, so read it again"
    raise Invalid(f"find does not occur in {where}: it must match exactly, and {hint}")


def _occurrences(text: bytes, wanted: bytes, start: int, end: int) -> Iterator[int]:
    """Yield every match's offset. Overlapping matches count, since either could be meant."""
    while (start := text.find(wanted, start, end)) >= 0:
        yield start
        start += 1


def _original_offset(body: bytes, with_lf: bytes, offset: int) -> int:
    """Map an offset in the LF-normalized text back to the original body."""
    column = offset - (with_lf.rfind(b"\n", 0, offset) + 1)
    return parser.line_offset(body, with_lf.count(b"\n", 0, offset) + 1) + column


def _nearest_lines(text: bytes, wanted: bytes, start: int, end: int) -> list[int]:
    """Fuzzy-match the first line of `wanted` that is missing, and return the closest offsets."""
    parts = [part.strip() for part in wanted.split(b"\n", _MAX_SOUGHT_LINES) if part.strip()]
    missing = next((part for part in parts if text.find(part, start, end) < 0), None)
    sought = (missing or b"".join(parts[:1]))[:_MAX_QUOTED_BYTES].lower()
    candidates = {}
    for line in text[start:end].split(b"\n", _MAX_COMPARED_LINES):
        if len(line.strip()) * 2 >= len(sought):
            candidates[start] = line[: 8 * _MAX_QUOTED_BYTES].lower()
        start += len(line) + 1
    best = process.extract(
        sought, candidates, scorer=fuzz.partial_ratio, limit=_NEAREST_LINES, score_cutoff=60
    )
    return [at + _fuzzy_match_start(sought, line) for line, _, at in best]


def _fuzzy_match_start(sought: bytes, line: bytes) -> int:
    alignment = fuzz.partial_ratio_alignment(sought, line)
    return alignment.dest_start if alignment else 0


def _quote_lines(text: bytes, offsets: Sequence[int]) -> str:
    def quote(offset: int) -> str:
        start = max(text.rfind(b"\n", 0, offset) + 1, offset - _MAX_QUOTED_BYTES // 4)
        line = text[start : start + _MAX_QUOTED_BYTES].partition(b"\n")[0].decode(errors="ignore")
        number = text.count(b"\n", 0, offset) + 1
        return f"line {number} ({line!r})"

    return ", ".join(map(quote, offsets))


class _Matcher(difflib.SequenceMatcher[bytes]):
    """A `SequenceMatcher` that aligns with rapidfuzz, since difflib's algorithm can take hours."""

    def __init__(self, old: Sequence[bytes], new: Sequence[bytes]) -> None:
        super().__init__(a=(), b=())
        self._old, self._new = old, new

    def get_opcodes(self) -> list[_Opcode]:
        numbers: dict[bytes, int] = {}
        old, new = (
            [numbers.setdefault(line, len(numbers)) for line in lines]
            for lines in (self._old, self._new)
        )
        head = Prefix.similarity(old, new)
        tail = Postfix.similarity(old[head:], new[head:])
        old_end, new_end = len(old) - tail, len(new) - tail
        if (old_end - head) * (new_end - head) <= _MAX_COMPARISONS:
            return Indel.opcodes(old, new).as_list()  # type: ignore[return-value]
        # For a few changes far apart, a banded alignment costs their number times the length.
        if (length := max(old_end, new_end) - head) <= _MAX_ALIGNED_LINES:
            max_distance = _MAX_COMPARISONS // length
            if (
                changes := Levenshtein.distance(old, new, score_cutoff=max_distance)
            ) <= max_distance:
                opcodes = Levenshtein.opcodes(old, new, score_hint=changes)
                return opcodes.as_list()  # type: ignore[return-value]
        return [
            ("equal", 0, head, 0, head),
            ("replace", head, old_end, head, new_end),
            ("equal", old_end, len(old), new_end, len(new)),
        ]


def unified_diff(before: bytes, after: bytes, context: int) -> str:
    """Return a unified diff with `context` lines and no header. It is empty for equal bodies."""
    old, new = _split_lines(before), _split_lines(after)
    hunks = _Matcher(old, new).get_grouped_opcodes(context)
    return b"".join(line for hunk in hunks for line in _format_hunk(hunk, old, new)).decode()


def _split_lines(body: bytes) -> list[bytes]:
    *ended, last = body.split(b"\n")
    unended = [last + b"\n\\ No newline at end of file"] if last else []
    return ended + unended


def _format_hunk(
    opcodes: Sequence[tuple[str, int, int, int, int]], old: Sequence[bytes], new: Sequence[bytes]
) -> Iterator[bytes]:
    (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = opcodes[0], opcodes[-1]
    yield b"@@ -%s +%s @@\n" % (
        _format_range(old_start, old_end),
        _format_range(new_start, new_end),
    )
    added: list[bytes] = []
    for tag, old_start, old_end, new_start, new_end in opcodes:
        if tag == "equal":
            yield from added
            added = []
        else:
            added += (b"+%s\n" % line for line in new[new_start:new_end])
        prefix = b" " if tag == "equal" else b"-"
        yield from (b"%s%s\n" % (prefix, line) for line in old[old_start:old_end])
    yield from added


def _format_range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)
