"""Editing a Markdown body by text, by section or by property. Every other byte is preserved."""

import re
from collections.abc import Awaitable, Callable, Sequence
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from storage.concurrency import INLINE_BYTES, offload_if
from storage.errors import Invalid, NotFound, TooLarge
from storage.markdown import canvas
from storage.markdown.editing import section_edits, text_edits
from storage.markdown.editing.properties import values
from storage.markdown.editing.properties.edit import remove_property, set_property
from storage.markdown.editing.separators import Splice
from storage.markdown.lines import line_end_at, with_lf_ends
from storage.markdown.model import DocumentModel, Heading
from storage.markdown.parse import content_start
from storage.markdown.sections import find_section
from storage.options import StoreOptions

MAX_EDITS = 100
MAX_WORK_BYTES = 128 * 1024 * 1024
"""The limit on the number of edits times the text's size, since each edit rescans the text."""
_FRONT_MATTER_COST = 128
"""How many times as long a byte of front matter takes to edit as another byte."""

_SECTION_TO_CREATE = re.compile(r"(#{1,6} )?[^#^](?:(?! > ).)*")

Parse = Callable[[bytes], Awaitable[DocumentModel]]


class EditAction(StrEnum):
    REPLACE = "replace"
    REPLACE_SECTION = "replace_section"
    DELETE_SECTION = "delete_section"
    RENAME_SECTION = "rename_section"
    APPEND = "append"
    PREPEND = "prepend"
    SET_PROPERTY = "set_property"
    REMOVE_PROPERTY = "remove_property"


class Edit(NamedTuple):
    """One edit. `_FIELDS` lists the fields that each action takes."""

    action: EditAction
    section: str | None = None
    find: str | None = None
    text: str | None = None
    all: bool = False
    create: bool | None = None
    name: str | None = None
    value: object = None


class HeadingRename(NamedTuple):
    """All of a text's headings before and after a rename. Their indexes correspond."""

    old: Sequence[Heading]
    new: Sequence[Heading]


class EditedText(NamedTuple):
    body: bytes
    model: DocumentModel | None
    """The body's model, if the edits had to compute it."""
    renames: Sequence[HeadingRename] = ()
    """The renames among the edits, in order. The links to those headings are not yet rewritten."""
    replaced: int = 0
    """How many matches the edits with `all` have replaced."""


class _Fields(NamedTuple):
    required: Sequence[str]
    optional: Sequence[str] = ()


_FIELDS = {
    EditAction.REPLACE: _Fields(("find", "text"), ("section", "all")),
    EditAction.REPLACE_SECTION: _Fields(("section", "text")),
    EditAction.DELETE_SECTION: _Fields(("section",)),
    EditAction.RENAME_SECTION: _Fields(("section", "text")),
    EditAction.APPEND: _Fields(("text",), ("section", "create")),
    EditAction.PREPEND: _Fields(("text",), ("section",)),
    EditAction.SET_PROPERTY: _Fields(("name",), ("value", "text")),
    EditAction.REMOVE_PROPERTY: _Fields(("name",)),
}
PROPERTY_ACTIONS = (EditAction.SET_PROPERTY, EditAction.REMOVE_PROPERTY)


def needs_model(edit: Edit) -> bool:
    return bool(edit.section) or edit.action not in (EditAction.REPLACE, *PROPERTY_ACTIONS)


async def apply(
    text: EditedText, edits: Sequence[Edit], parse: Parse, options: StoreOptions
) -> EditedText:
    """Apply the edits in order, all or nothing. A `Failure` names the edit that failed."""
    if len(edits) > MAX_EDITS:
        raise TooLarge(f"there are {len(edits):,} edits, and the limit is {MAX_EDITS}")
    added = sum(len(edit.text or "") + len(str(edit.value or "")) for edit in edits)
    for index, edit in enumerate(edits):
        cost = len(text.body) + added
        if edit.action in PROPERTY_ACTIONS:
            cost += _FRONT_MATTER_COST * (content_start(text.body) + added)
        if len(edits) > (max_edits := max(MAX_WORK_BYTES // max(cost, 1), 1)):
            raise TooLarge(f"a text this long takes {max_edits} edits at a time: send fewer")
        try:
            text = await _apply_one(text, edit, parse, options, cost * len(edits) > INLINE_BYTES)
        except (Invalid, NotFound) as failure:
            line_note = ", with lines as the edits before it would leave them" if index else ""
            raise Invalid(f"nothing was changed: in edits[{index}]{line_note}, {failure}") from None
    return text


async def _apply_one(
    text: EditedText, edit: Edit, parse: Parse, options: StoreOptions, is_long: bool
) -> EditedText:
    _check_fields(edit)
    if edit.action is not EditAction.REPLACE and canvas.is_canvas(text.body):
        raise Invalid(f"a canvas is JSON, which {edit.action} would make invalid: use replace")
    if edit.action in PROPERTY_ACTIONS:
        change = partial(_edit_property, text.body, edit, options.max_front_matter_bytes)
        return text._replace(body=await offload_if(is_long, change), model=None)
    if edit.create and edit.section:
        text = _with_first_heading(text, edit.section)
    if needs_model(edit) and text.model is None:
        text = text._replace(model=await parse(text.body))
    if edit.action is EditAction.REPLACE:
        return await offload_if(is_long, partial(_replace, text, edit, options.max_document_bytes))
    if edit.action is EditAction.RENAME_SECTION:
        return await _rename_section(text, edit, parse, is_long)
    return await _edit_section(text, edit, parse, is_long)


def _check_fields(edit: Edit) -> None:
    required, optional = _FIELDS[edit.action]
    for name in required:
        if getattr(edit, name) is None:
            raise Invalid(f"{edit.action} needs {name}")
    for name in Edit._fields[1:]:
        if getattr(edit, name) and name not in (*required, *optional):
            raise Invalid(f"{edit.action} takes no {name}")
    if edit.action is EditAction.REPLACE and not edit.find:
        raise Invalid("find is empty: to add text, use append or prepend")
    if edit.text and edit.value not in (None, ""):
        raise Invalid("give value, or its JSON as text, and not both")


def _edit_property(body: bytes, edit: Edit, max_bytes: int) -> bytes:
    if edit.action is EditAction.REMOVE_PROPERTY:
        return remove_property(body, edit.name or "", max_bytes)
    value = values.from_json(edit.text) if edit.text else values.check_value(edit.value)
    return set_property(body, edit.name or "", value, max_bytes)


def _replace(text: EditedText, edit: Edit, max_bytes: int) -> EditedText:
    section = find_section(edit.section, text.model) if edit.section and text.model else None
    body, count = text_edits.replace(
        text.body, edit.find or "", edit.text or "", section, is_all=edit.all, max_bytes=max_bytes
    )
    return text._replace(body=body, model=None, replaced=text.replaced + count * edit.all)


def _with_first_heading(text: EditedText, section: str) -> EditedText:
    """Give a text that has no content yet the heading that an edit names."""
    body, named = text.body, _SECTION_TO_CREATE.fullmatch(section.strip())
    if not named or body[content_start(body) :].strip():
        return text
    line_end = line_end_at(body, 0)
    heading = (named[0] if named[1] else f"## {named[0]}").encode()
    separator = line_end if body and not body.endswith(b"\n") else b""
    return text._replace(body=body + separator + heading + line_end, model=None)


async def _rename_section(text: EditedText, edit: Edit, parse: Parse, is_long: bool) -> EditedText:
    old = text.model
    assert old is not None
    section = await offload_if(is_long, partial(find_section, edit.section or "", old))
    start, end, name = section_edits.rename(old, section, (edit.text or "").encode())
    new = await parse(old.body[:start] + name + old.body[end:])
    section_edits.check_renamed(old, new)
    renames = (*text.renames, HeadingRename(old.headings, new.headings))
    return text._replace(body=new.body, model=new, renames=renames)


async def _edit_section(text: EditedText, edit: Edit, parse: Parse, is_long: bool) -> EditedText:
    body, old, added = text.body, text.model, await parse(with_lf_ends((edit.text or "").encode()))
    assert old is not None
    splice = await offload_if(is_long, partial(_section_splice, old, edit, added))
    if splice.text == with_lf_ends(body[splice.start : splice.end]):
        return text
    new_text = with_lf_ends(splice.text).replace(b"\n", line_end_at(body, splice.start))
    new = await parse(body[: splice.start] + new_text + body[splice.end :])
    await offload_if(is_long, partial(section_edits.check_rest_unchanged, old, new, splice, added))
    return text._replace(body=new.body, model=new)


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
