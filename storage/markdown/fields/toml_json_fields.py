"""The readers of TOML and JSON front matter, which share one recursive descent parser."""

import re
import tomllib
from abc import abstractmethod
from typing import ClassVar

import orjson

from storage.markdown.fields.reader import MAX_DEPTH, TOO_DEEP, FieldReader, join_names

_REST_OF_LINE = re.compile(r"[^\r\n]*")
_KEY_PART = r"""(?:"(?:[^"\\\r\n]|\\.){0,300}+"|'[^'\r\n]{0,300}+'|[\w$@-]{1,300}+)"""
_KEY = rf"(?P<key>{_KEY_PART}(?:[ \t]*+\.[ \t]*+{_KEY_PART}){{0,{MAX_DEPTH}}}+)"
_FIELD = re.compile(rf"{_KEY}[ \t]*+(?P<separator>=|:(?!//))[ \t]*+")
_TABLE = re.compile(rf"\[\[?[ \t]*+{_KEY}[ \t]*+(?P<closing>\]\]?)?")
_GAP = re.compile(r"(?:[\s,]++|(?:#|//)[^\r\n]*+)*+")
_LONG_STRING = re.compile(
    r'(?s)(?P<quote>""")(?P<text>(?:[^"\\]++|\\.|"(?!""(?!")))*+)"""'
    r"|(?P<literal_quote>''')(?P<literal>(?:[^']++|'(?!''(?!')))*+)'''"
)
_AFTER_STRING = r"""(?=[ \t]*+(?:[,\]}#\r\n]|//|\Z)|[ \t]++["'])"""
_STRING = re.compile(
    r"""(?P<quote>(")|')(?P<text>(?:(?(2)(?>\\[^\r\n]|[^\r\n])|[^\r\n]))*?)"""
    rf"(?:(?P<closing>(?P=quote)){_AFTER_STRING}|(?=[,\]]?(?:[\r\n]|\Z)))"
)
_BARE_ITEM = re.compile(r"(?:[ \t]*+(?:\{\{[^{}\r\n]*+\}\}|[^\s,\]}#])[^\s,\]{}]*+)*+")
_BARE_VALUE = re.compile(r"(?:[ \t]*+[^\s#]\S*+)*+")
_LITERAL = re.compile(r"true|false|null|[+-]?(?:inf|nan|\d[\w:.+-]*+(?: \d[\w:.+-]*+)?)")


class _TomlOrJsonReader(FieldReader):
    """Reads TOML or JSON, which write strings, lists and inline tables much alike."""

    _FORMAT: ClassVar[str]
    _SEPARATOR: ClassVar[str]
    _position = 0

    @abstractmethod
    def _unescape(self, string: str) -> str:
        """Decode a string with its quotes. Raises `ValueError` if it is invalid."""

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self._position):
            self._position = match.end()
        return match

    def _peek(self) -> str:
        """Skip white space, commas and comments, and return the next character, if any."""
        self._take(_GAP)
        return self.text[self._position : self._position + 1]

    def _report_invalid(self, offset: int) -> None:
        self.problems.setdefault(offset, f"is not valid {self._FORMAT}")

    def _read_name(self, prefix: str, key: str) -> str:
        for part in re.findall(_KEY_PART, key):
            prefix = join_names(prefix, self._decode(part) if part[0] in "\"'" else part)
        return prefix

    def _decode(self, string: str, quote_length: int = 1) -> str:
        if "\\" in string or quote_length > 1:
            try:
                return self._unescape(string)
            except ValueError:
                self._report_invalid(self._position - 1)
        return string[quote_length:-quote_length]

    def _read_field(self, prefix: str, depth: int) -> None:
        start = self._position
        if not (field := self._take(_FIELD)) or field["separator"] != self._SEPARATOR:
            self._report_invalid(start)
        if field:
            count = len(self.problems)
            self._read_value(name := self._read_name(prefix, field["key"]), depth)
            if len(self.problems) > count:
                self.guessed.add(name)
        else:
            self._take(_REST_OF_LINE)

    def _read_value(self, name: str, depth: int) -> None:
        start = self._position
        if depth > MAX_DEPTH:
            self.problems[start] = TOO_DEEP
            self._take(_REST_OF_LINE)
        elif self.text.startswith("[", start):
            self._read_list(name, depth + 1)
        elif self.text.startswith("{", start) and not self.text.startswith("{{", start):
            self._read_table(name, depth + 1)
        elif string := self._take(_LONG_STRING):
            self._add(name, self._decode(string[0], 3), start + 3, string.end() - 3, string[0][:3])
        elif string := self._take(_STRING):
            quote, text = string["quote"], string["text"]
            if not string["closing"] or (quote in text and "\\" not in text):
                self._report_invalid(start)
            self._add(name, self._decode(quote + text + quote), *string.span("text"), quote)
        elif bare := self._take(_BARE_ITEM if depth else _BARE_VALUE):
            if not _LITERAL.fullmatch(bare[0]):
                self._report_invalid(start)
            self._add(name, "" if bare[0] == "null" else bare[0], *bare.span())

    def _read_list(self, name: str, depth: int) -> None:
        self.lists.add(name)
        start = self._position
        self._position += 1
        while (next_character := self._peek()) != "]":
            item = self._position
            field = _FIELD.match(self.text, item)
            if next_character in "}" or (field and field["separator"] == self._SEPARATOR):
                return self._report_invalid(start)
            self._read_value(name, depth)
            self._position = max(self._position, item + 1)
        self._position += 1
        return None

    def _read_table(self, prefix: str, depth: int) -> None:
        start = self._position
        self._position += 1
        while (next_character := self._peek()) != "}":
            if not next_character or self._ends_table():
                return self._report_invalid(start)
            self._read_field(prefix, depth)
        self._position += 1
        return None

    def _ends_table(self) -> bool:
        """Tell whether the next field is outside an inline table that was not closed."""
        return False


class TomlReader(_TomlOrJsonReader):
    _FORMAT, _SEPARATOR = "TOML", "="

    def _read_fields(self) -> None:
        prefix = ""
        while self._peek():
            if table := self._take(_TABLE):
                prefix = self._read_name("", table["key"])
                if not table["closing"]:
                    self._report_invalid(table.start())
            else:
                self._read_field(prefix, depth=0)

    def _unescape(self, string: str) -> str:
        return str(tomllib.loads(f"value = {string}")["value"])

    def _ends_table(self) -> bool:
        return self.text[self._position - 1] in "\r\n"


class JsonReader(_TomlOrJsonReader):
    _FORMAT, _SEPARATOR = "JSON", ":"

    def _read_fields(self) -> None:
        while next_character := self._peek():
            if next_character == "{":
                self._read_table("", depth=1)
            else:  # Hexo leaves out the outer braces.
                self._read_field("", depth=1)

    def _read_value(self, name: str, depth: int) -> None:
        position = self._position  # A value may start on the line after its name.
        if self._peek() in "]}" or _FIELD.match(self.text, self._position):
            self._position = position
        super()._read_value(name, depth)

    def _unescape(self, string: str) -> str:
        return str(orjson.loads(string))
