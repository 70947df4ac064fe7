"""TOML and JSON front matter: the spans of its fields, and the spelling of values.

The parsers of these formats report no positions, and so serve only to decode keys.
"""

import re
import tomllib
from abc import abstractmethod
from contextlib import suppress
from typing import ClassVar

import orjson

from storage.errors import Invalid
from storage.markdown.editing.properties.syntax import Member, Node, Place, Shape, Syntax
from storage.markdown.editing.properties.values import (
    PropertyValue,
    ScalarValue,
    as_text,
    double_quoted,
    is_date,
    with_type_of,
)
from storage.markdown.fields.reader import MAX_DEPTH

_COMMENT = r"(?:#|//)[^\r\n]*+"
_GAP = re.compile(rf"(?:\s|{_COMMENT})*+")
_QUOTED = r""""(?:[^"\\\r\n]|\\.)*+"|'[^'\r\n]*+'"""
_STRING = re.compile(rf"""(?s:\"{{3}}(?:[^\\]|\\.)*?\"{{3,5}}|'{{3}}.*?'{{3,5}})|{_QUOTED}""")
_BARE = re.compile(r"(?:[ \t]*+[^\s,\[\]{}#\"'/]++)++")
_KEY_PART = re.compile(rf"{_QUOTED}|[\w$@-]++")
_KEY = rf"(?P<key>(?:{_KEY_PART.pattern})(?:[ \t]*+\.[ \t]*+(?:{_KEY_PART.pattern}))*+)"
_FIELD = re.compile(rf"{_KEY}[ \t]*+[=:]")
_HEADER = re.compile(rf"\[(?P<is_list>\[)?[ \t]*+{_KEY}[ \t]*+\]\]?")
_LINE = re.compile(r"[ \t]*+((?:[ \t]*+[^ \t\r\n])*+)")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_MAX_INVALID_VALUES = 32
"""An invalid value may be scanned to the end of the text, so their number bounds the time."""


class _SyntaxError(Exception):
    pass


class _TomlOrJsonSyntax(Syntax):
    """What TOML and JSON share: strings, and lists and tables in brackets."""

    _REST_OF_LINE = re.compile(rf"[ \t]*+(?:{_COMMENT})?(?![^\r\n])")
    _SEPARATORS: ClassVar[tuple[str, str]]
    """What joins a key and its value, without spaces and with them."""

    @abstractmethod
    def _decode(self, string: str) -> str:
        """Decode a string with its quotes. Raises `ValueError` if it is invalid."""

    @abstractmethod
    def _spell_scalar(self, value: ScalarValue | None, old_source: str) -> str: ...

    def _skip(self, offset: int) -> int:
        return next(_GAP.finditer(self.text, offset)).end()

    def _decode_key(self, key: str) -> str:
        try:
            parts = _KEY_PART.findall(key)
            return ".".join(self._decode(part) if part[0] in "\"'" else part for part in parts)
        except ValueError:
            return key

    def _scan_value(self, start: int, depth: int) -> Node:
        if self.text.startswith(("[", "{"), start) and depth <= MAX_DEPTH:
            closing = "]" if self.text[start] == "[" else "}"
            return self._scan_members(start, start + 1, closing, depth + 1)
        if scalar := _STRING.match(self.text, start) or _BARE.match(self.text, start):
            return Node(Shape.SCALAR, *scalar.span())
        raise _SyntaxError

    def _scan_members(self, start: int, inner_start: int, closing: str, depth: int) -> Node:
        """Scan members that commas separate, up to `closing`, which is empty for the text's end."""
        text, members, reached = self.text, [], inner_start
        while text[(offset := self._skip(reached)) : offset + 1] != closing:
            key, separator_end = "", offset
            if closing != "]":
                if not (field := _FIELD.match(text, offset)):
                    raise _SyntaxError
                key, separator_end = self._decode_key(field["key"]), field.end()
            value = self._scan_value(self._skip(separator_end), depth)
            comma = self._skip(value.end)
            reached = comma + 1 if text.startswith(",", comma) else value.end
            members.append(Member(key, offset, value, separator_end, reached))
        shape = Shape.LIST if closing == "]" else Shape.TABLE
        return Node(shape, start, offset + len(closing), members, inner_start, has_commas=True)

    def _separator(self) -> str:
        """Return what joins a key and its value, with spaces unless the first field has none."""
        fields = (place.member for place in self.places() if not place.member.is_section)
        first = next(fields, None)
        return self._SEPARATORS[first is None or first.separator_end < first.value.start]

    def _spell_value(self, value: PropertyValue, old_source: str) -> str:
        if isinstance(value, list):
            return f"[{', '.join(self._spell_scalar(item, old_source) for item in value)}]"
        return self._spell_scalar(value, old_source)

    def _respell_field(self, place: Place, value: PropertyValue) -> str:
        old = place.member.value
        return self.text[place.member.start : old.start] + self._spell_value(
            value, self._source(old)
        )

    def _spell_item(self, items: Node, value: ScalarValue, like: Member) -> str:
        return self._spell_scalar(value, self._source(like.value))


class TomlSyntax(_TomlOrJsonSyntax):
    _SEPARATORS = ("=", " = ")
    _invalid_count = 0

    def _scan(self) -> Node:
        members, offset = self._scan_fields(0)
        while header := _HEADER.match(self.text, offset):
            fields, offset = self._scan_fields(header.end())
            end = fields[-1].value.end if fields else header.end()
            shape = Shape.LIST if header["is_list"] else Shape.TABLE
            table = Node(shape, header.end(), end, fields, header.end())
            key = self._decode_key(header["key"])
            members.append(Member(key, header.start(), table, header.end(), end, is_section=True))
        return Node(Shape.TABLE, 0, len(self.text), members)

    def _scan_fields(self, offset: int) -> tuple[list[Member], int]:
        """Scan up to the next header. An invalid value is taken to end with its line."""
        text, members = self.text, []
        while (offset := self._skip(offset)) < len(text) and not _HEADER.match(text, offset):
            field = _FIELD.match(text, offset)
            line = next(_LINE.finditer(text, field.end() if field else offset))
            value = Node(Shape.SCALAR, *line.span(1))
            if field:
                value = self._scan_whole_value(value.start) or value
                key = self._decode_key(field["key"])
                members.append(Member(key, offset, value, field.end(), value.end))
            offset = value.end
        return members, offset

    def _scan_whole_value(self, start: int) -> Node | None:
        """Scan a value that must end its line. Return None if it is invalid."""
        with suppress(_SyntaxError):
            value = self._scan_value(start, depth=0)
            if self._REST_OF_LINE.match(self.text, value.end):
                return value
        self._invalid_count += 1
        if self._invalid_count > _MAX_INVALID_VALUES:
            raise Invalid("the front matter is not valid TOML: correct it with replace")
        return None

    def _decode(self, string: str) -> str:
        return str(tomllib.loads(f"value = {string}")["value"])

    def _spell_field(self, table: Node, name: str, value: PropertyValue) -> str:
        keys = self._split_name(Node(Shape.TABLE, 0, 0), name)
        key = ".".join(key if _BARE_KEY.fullmatch(key) else double_quoted(key) for key in keys)
        sources = (self._source(place.member.value) for place in self.places())
        quote = next((source[0] for source in sources if source.startswith(("'", '"'))), "")
        return key + self._separator() + self._spell_value(value, quote)

    def _spell_scalar(self, value: ScalarValue | None, old_source: str) -> str:
        if value is None:
            raise Invalid("TOML has no null: use remove_property, or an empty string")
        value = with_type_of(value, old_source)
        if not isinstance(value, str):
            return as_text(value)
        if self._is_cautious:
            return double_quoted(value)
        if is_date(old_source) and is_date(value):
            return value
        is_literal = old_source.startswith("'") and "'" not in value and value.isprintable()
        return f"'{value}'" if is_literal else double_quoted(value)


class JsonSyntax(_TomlOrJsonSyntax):
    _SEPARATORS = (":", ": ")

    def _scan(self) -> Node:
        try:
            if self.text.startswith("{", start := self._skip(0)):
                return self._scan_value(start, depth=0)
            return self._scan_members(0, 0, "", depth=0)  # Hexo leaves out the outer braces.
        except _SyntaxError:
            raise Invalid("the front matter is not valid JSON: correct it with replace") from None

    def _decode(self, string: str) -> str:
        return str(orjson.loads(string))

    def _spell_field(self, table: Node, name: str, value: PropertyValue) -> str:
        keys = [double_quoted(key) + self._separator() for key in self._split_name(table, name)]
        return "{".join(keys) + self._spell_value(value, "") + "}" * (len(keys) - 1)

    def _spell_scalar(self, value: ScalarValue | None, old_source: str) -> str:
        if value is None:
            return "null"
        value = with_type_of(value, old_source)
        return double_quoted(value) if isinstance(value, str) else as_text(value)
