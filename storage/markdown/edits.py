"""Editing a Markdown body by text or by section.

Each edit is one splice of a byte range, so every other byte is preserved.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import NamedTuple

from rapidfuzz import fuzz, process

from storage.concurrency import INLINE_BYTES, offload_if
from storage.errors import Invalid, NotFound, TooLarge
from storage.markdown import section_edits
from storage.markdown.lines import line_offset
from storage.markdown.model import DocumentModel
from storage.markdown.section_edits import Splice
from storage.markdown.sections import Section, find_section

MAX_EDITS = 100
MAX_WORK_BYTES = 128 * 1024 * 1024
"""The limit on the number of edits times the text's size, since each edit rescans the text."""

Parse = Callable[[bytes], Awaitable[DocumentModel]]

_MAX_CANDIDATES = 10
_NEAREST_LINES = 3
_MAX_SOUGHT_LINES = 100
_MAX_COMPARED_LINES = 20_000
_MAX_QUOTED_BYTES = 160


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


class EditedText(NamedTuple):
    body: bytes
    model: DocumentModel | None
    """The body's model, if the edits had to compute it."""


_REQUIRED_FIELDS = {
    EditAction.REPLACE: ("find", "text"),
    EditAction.REPLACE_SECTION: ("section", "text"),
    EditAction.DELETE_SECTION: ("section",),
    EditAction.APPEND: ("text",),
    EditAction.PREPEND: ("text",),
}


async def apply(text: EditedText, edits: Sequence[Edit], parse: Parse) -> EditedText:
    """Apply the edits in order, all or nothing. A `Failure` names the edit that failed."""
    if len(edits) > MAX_EDITS:
        raise TooLarge(f"there are {len(edits):,} edits, and the limit is {MAX_EDITS}")
    max_size = len(text.body) + sum(len(edit.text or "") for edit in edits)
    if len(edits) > (max_edits := max(MAX_WORK_BYTES // max(max_size, 1), 1)):
        raise TooLarge(f"a text this long takes {max_edits} edits at a time: send fewer")
    is_long = max_size * len(edits) > INLINE_BYTES
    for index, edit in enumerate(edits):
        try:
            text = await _apply_one(text, edit, parse, is_long)
        except (Invalid, NotFound) as failure:
            line_note = ", with lines as the edits before it would leave them" if index else ""
            raise Invalid(f"nothing was changed: in edits[{index}]{line_note}, {failure}") from None
    return text


async def _apply_one(text: EditedText, edit: Edit, parse: Parse, is_long: bool) -> EditedText:
    _check_fields(edit)
    body, new_text = text.body, _with_lf((edit.text or "").encode())
    if edit.action is EditAction.REPLACE:
        section = None
        if edit.section is not None:
            model = text.model or await parse(body)
            section = await offload_if(is_long, partial(find_section, edit.section, model))
        start, end = await offload_if(is_long, lambda: _find_unique(body, edit.find or "", section))
        new_text = new_text.replace(b"\n", _line_end_at(body, start))
        return EditedText(body[:start] + new_text + body[end:], None)

    old, added = text.model or await parse(body), await parse(new_text)
    splice = await offload_if(is_long, partial(_section_splice, old, edit, added))
    new_text = _with_lf(splice.text).replace(b"\n", _line_end_at(body, splice.start))
    if splice.text == _with_lf(body[splice.start : splice.end]):
        return EditedText(body, old)
    new = await parse(body[: splice.start] + new_text + body[splice.end :])
    await offload_if(is_long, partial(section_edits.check_later_sections, old, new, splice.end))
    return EditedText(new.body, new)


def _section_splice(model: DocumentModel, edit: Edit, added: DocumentModel) -> Splice:
    section = None if edit.section is None else find_section(edit.section, model)
    if edit.action is EditAction.APPEND:
        return section_edits.append(model, section, added)
    if edit.action is EditAction.PREPEND:
        return section_edits.prepend(model, section, added)
    assert section is not None
    if edit.action is EditAction.DELETE_SECTION:
        return section_edits.delete(model, section)
    return section_edits.replace(model, section, added)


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
    return line_offset(body, with_lf.count(b"\n", 0, offset) + 1) + column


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
