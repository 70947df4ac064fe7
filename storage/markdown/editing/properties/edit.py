"""Setting and removing a property. Each result is parsed, and refused unless it is as intended."""

import re
import tomllib
import unicodedata
from codecs import BOM_UTF8
from contextlib import suppress

import orjson

from storage.documents import Meta
from storage.errors import Invalid
from storage.markdown import front_matter
from storage.markdown.editing.properties.logseq_syntax import LogseqSyntax
from storage.markdown.editing.properties.syntax import Place, Syntax
from storage.markdown.editing.properties.toml_json_syntax import JsonSyntax, TomlSyntax
from storage.markdown.editing.properties.values import PropertyValue, from_json
from storage.markdown.editing.properties.yaml_syntax import YamlSyntax
from storage.markdown.fields.reader import MAX_DEPTH, MAX_NAME_LENGTH
from storage.markdown.front_matter import Block, Format
from storage.markdown.lines import line_end_at

_SYNTAXES: dict[Format, type[Syntax]] = {
    Format.YAML: YamlSyntax,
    Format.TOML: TomlSyntax,
    Format.JSON: JsonSyntax,
    Format.LOGSEQ: LogseqSyntax,
}
_FIRST_LINE_END = re.compile(r"\A(?:\r\n|\r|\n)")
_MAX_REMOVALS = 8
"""From how many tables one name is removed. It is in several only if their keys are repeated."""
_NAMED_FIELDS = 3
_LIST_NAMES = ("tags", "aliases")


def set_property(body: bytes, name: str, value: PropertyValue, max_bytes: int) -> bytes:
    """Give a field a value. A text without front matter gets some, in YAML."""
    editor = _Editor(body, name, max_bytes)
    is_list = name in editor.before.lists or name.lower() in _LIST_NAMES
    if is_list and isinstance(value, str) and value.startswith('["'):
        with suppress(Invalid):  # Some clients can send a list only as its JSON.
            value = from_json(value)
    is_plain = name not in editor.before.lists and name not in editor.before.guessed
    if is_plain and editor.before.meta.get(name) == [value]:
        return body
    try:
        return editor.set(value, is_cautious=False)
    except _Unintended:
        return editor.set(value, is_cautious=True)


def remove_property(body: bytes, name: str, max_bytes: int) -> bytes:
    """Remove a field, with any fields nested in it. A text that lacks it stays as it is."""
    return _Editor(body, name, max_bytes).remove() if front_matter.locate(body) else body


def is_within(field: str, name: str) -> bool:
    """Whether a field is the named one, or is nested in it."""
    return field == name or field.startswith(f"{name}.")


class _Unintended(Invalid):
    """The edited front matter does not read as it should."""


class _Editor:
    """Edits one name in one text."""

    def __init__(self, body: bytes, name: str, max_bytes: int) -> None:
        if not name.strip() or not name.isprintable():
            raise Invalid("name must be one line of text")
        if len(name) > MAX_NAME_LENGTH or name.count(".") >= MAX_DEPTH:
            raise Invalid(f"a name has at most {MAX_NAME_LENGTH} characters and {MAX_DEPTH} levels")
        self.before = front_matter.read(body, max_bytes)
        line_end = line_end_at(body, 0)
        if not (block := front_matter.locate(body)):
            if self.before.warning:
                raise Invalid(f"{self.before.warning}, so correct that with replace")
            body, block = _with_front_matter(body, line_end)
        self._body, self._block, self._name, self._max_bytes = body, block, name, max_bytes
        self._line_end = line_end.decode()
        self._syntax_type = _SYNTAXES[block.format]
        self._fields = body[block.fields_start : block.fields_end].decode()

    def set(self, value: PropertyValue, *, is_cautious: bool) -> bytes:
        syntax, kept = self._without_fields(keeps_first=True, is_cautious=is_cautious)
        text = syntax.replace(kept, value) if kept else syntax.add(self._name, value)
        return self._verified(text, syntax.values_of(self._name, value))

    def remove(self) -> bytes:
        syntax, _ = self._without_fields(keeps_first=False)
        return self._verified(syntax.text, [])

    def _without_fields(
        self, *, keeps_first: bool, is_cautious: bool = False
    ) -> tuple[Syntax, Place | None]:
        """Remove every field with the name, or all but the one that can take a new value."""
        text, name = self._line_end + self._fields, self._name
        for removals in range(_MAX_REMOVALS):
            syntax = self._syntax_type(text, self._line_end, is_cautious=is_cautious)
            places = _outermost([place for place in syntax.places() if is_within(place.name, name)])
            if not places and not removals:
                _check_spelling(name, syntax)
            exact = (
                p for p in places if keeps_first and p.name == name and not p.member.is_section
            )
            kept = next(exact, None)
            if not (others := [place for place in places if place is not kept]):
                return syntax, kept
            text = syntax.remove([place for place in others if place.table is others[0].table])
        raise Invalid(f"the front matter repeats {name!r} too often: use replace")

    def _verified(self, text: str, values: list[str]) -> bytes:
        """Return the body with new fields, if they give the name its values and change no other."""
        body, block, name = self._body, self._block, self._name
        fields = _FIRST_LINE_END.sub("", text)
        opening, content = body[: block.fields_start], body[block.end :]
        edited = opening + fields.encode() + body[block.fields_end :]
        has_fences = bool(opening.removeprefix(BOM_UTF8).strip())
        if not has_fences and not fields.strip("{} \t\r\n"):
            edited = opening + content  # A bare `{}` is not front matter, and would be shown.
        new_block = front_matter.locate(edited)
        if (edited[new_block.end :] if new_block else edited.removeprefix(opening)) != content:
            raise _Unintended(
                f"changing {name!r} would change what is read as front matter: use replace"
            )

        after = front_matter.read(edited, self._max_bytes)
        old, new = (_without(meta, name) for meta in (self.before.meta, after.meta))
        if changed := [field for field in old | new if old.get(field) != new.get(field)]:
            named = ", ".join(map(repr, changed[:_NAMED_FIELDS]))
            raise _Unintended(
                f"changing {name!r} would also change {named}, as when an alias repeats its "
                "value: use replace"
            )
        if (
            after.meta != new | ({name: values} if values else {})
            or (after.warning and not self.before.warning)
            or (not _is_valid(fields, block.format) and _is_valid(self._fields, block.format))
        ):
            raise _Unintended(
                f"{name!r} cannot be changed alone in this front matter, as when it comes from a "
                "merge key or an invalid line: use replace"
            )
        return edited


def _with_front_matter(body: bytes, line_end: bytes) -> tuple[bytes, Block]:
    """Return the text with empty front matter, and its block."""
    start, fence = len(BOM_UTF8) * body.startswith(BOM_UTF8), b"---" + line_end
    inside = start + len(fence)
    block = Block(Format.YAML, inside, inside, inside + len(fence))
    return body[:start] + fence + fence + body[start:], block


def _outermost(places: list[Place]) -> list[Place]:
    outermost: list[Place] = []
    for place in places:
        if not outermost or place.member.start >= outermost[-1].member.value.end:
            outermost.append(place)
    return outermost


def _without(meta: Meta, name: str) -> Meta:
    return {field: values for field, values in meta.items() if not is_within(field, name)}


def _check_spelling(name: str, syntax: Syntax) -> None:
    """Refuse a name that differs only in case from a field's. Hugo and Obsidian ignore case."""

    def fold(text: str) -> str:
        return unicodedata.normalize("NFC", text.casefold())

    for place in syntax.places():
        if fold(place.name) == fold(name):
            raise Invalid(f"the front matter spells {name!r} as {place.name!r}: use that name")


def _is_valid(fields: str, format_: Format) -> bool:
    """Whether a strict parser accepts TOML or JSON, which our own readers do not tell."""
    try:
        if format_ is Format.TOML:
            tomllib.loads(fields)
        elif format_ is Format.JSON:
            orjson.loads(fields if fields.lstrip().startswith("{") else f"{{{fields}}}")
    except (ValueError, RecursionError):
        return False
    return True
