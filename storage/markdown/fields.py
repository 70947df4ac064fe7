"""Readers of the fields in front matter, one for each format.

Each keeps a value's spelling and position, and reads on after a syntax error. Of the libraries for
these formats only libyaml reports positions, and none recovers from an error.
"""

import re
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import orjson
import yaml

from storage.documents import Meta

MAX_DEPTH = 32
MAX_NAME_LENGTH = 256

_TOO_DEEP = f"nests deeper than {MAX_DEPTH} levels"
_TAG_FIELDS = ("tags", "tag")
_REST_OF_LINE = re.compile(r"[^\r\n]*")


class Scalar(NamedTuple):
    """One value of a field. A list has one for each item."""

    name: str
    """The field's name, with dots between nested names."""
    value: str
    """The text with its escapes decoded. It is empty for a null."""
    start: int
    end: int
    """The span of the value as it is written, inside its quotes."""
    quote: str = ""
    """The opening quotes, `[[` or `#` in Logseq, or `|` or `>` for a YAML block scalar.

    The span of a block scalar includes its header line.
    """


class FieldReader(ABC):
    """Reads the text between the fences once. Its offsets count characters."""

    def __init__(self, text: str, max_alias_bytes: int) -> None:
        self.text = text
        self.problems: dict[int, str] = {}
        """What is wrong with the line at each offset, as the predicate of a sentence."""
        self.lists: set[str] = set()
        self.guessed: set[str] = set()
        self._scalars: list[Scalar] = []
        self._alias_bytes_left = max_alias_bytes

    def read(self) -> list[Scalar]:
        self._read_fields()
        return self._scalars

    @abstractmethod
    def _read_fields(self) -> None: ...

    def _add(self, name: str, value: str, start: int, end: int, quote: str = "") -> None:
        if len(name) > MAX_NAME_LENGTH:
            self.problems[start] = f"has a name longer than {MAX_NAME_LENGTH} characters"
        elif name:
            self._scalars.append(Scalar(name, value, start, end, quote))

    def _add_group(self, name: str, match: re.Match[str], group: str, quote: str = "") -> None:
        self._add(name, match[group], *match.span(group), quote)


def _join(prefix: str, key: str) -> str:
    """Join nested names. A name that is too long is cut, but stays too long."""
    return (f"{prefix}.{key}" if prefix else key)[: MAX_NAME_LENGTH + 1]


# YAML

_INVALID_YAML = "is not valid YAML (check its quotes, brackets and indentation)"
_OPENERS = ("'", '"', "[", "{")
_NULLS = ("~", "null", "Null", "NULL")
_SIMPLE_LINE = re.compile(
    r"(?:(\w[\w.-]{0,99}+):|( *+)-)(?: ++(?:"
    r"""([\w/](?:[^ :]++|:(?=[^ ])| ++(?=[^ #]))*+)|"([^"\\]*+)"|'([^']*+)'"""
    r"|\[ *+(\w[\w ./-]*+(?:, *+\w[\w ./-]*+)*+)\]))? *+"
)
_YAML_LINE = re.compile(
    r"(?P<indent>[ \t]*+)(?P<dashes>(?:-(?:[ \t]++|(?![^\r\n])))*+)"
    r"""(?:(?P<key>"[^"\r\n]*+"|'[^'\r\n]*+'|[^\s"'#\[{<:](?:[^:\r\n]|:(?=\S))*+|<<)"""
    r"[ \t]*+:(?!\S)[ \t]*+)?(?P<value>(?:[ \t]*+[^ \t\r\n])*+)[ \t]*+(?:\r\n|\r|\n)"
)
_UNSPACED_FIELD = re.compile(r"(?P<key>[\w-]++)[ \t]*+[:=\uff1a](?!//)[ \t]*+(?P<value>.+)")
_NO_VALUE = re.compile(r"(?:[&!]\S*+\s*+)*+(?:#(?:\s.*)?)?")
_PROPERTIES = re.compile(r"(?:[&!]\S*+\s++)*+")
_HASHTAGS = re.compile(r"[ \t]++(?P<tags>#[^\s#]++(?:[ \t]++#[^\s#]++)*+)[ \t]*+[\r\n]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
_WIKILINK = re.compile(r"\[\[[^\[\]]++\]\]")
_WIKILINKS = re.compile(rf"(?:{_WIKILINK.pattern}[\s,]*+)++")
_LOOSE_LIST = re.compile(r"\[(?:[^\[\]]|\[\[[^\[\]]*+\]\])*+\]?")
_LOOSE_ITEM = re.compile(
    r"""(?P<quote>["'])(?P<quoted>[^\r\n]*?)(?:(?P=quote)|(?=\]?(?:[\r\n]|\Z)))"""
    r"|\s++|(?P<plain>(?:[ \t]*+(?:\[\[[^\[\]]*+\]\]|[^\s,\]]))++)"
)


def read_simple_yaml(text: str) -> tuple[Meta, set[str]] | None:
    """Read the commonest YAML, flat fields and lists, faster than libyaml's events can be read.

    Returns the meta and the names of its lists, or None if the text has any other syntax.
    """
    meta: Meta = {}
    lists, list_name, list_indent = set(), "", None
    for line in text.replace("\r\n", "\n").split("\n"):
        if not line:
            continue
        if not line.isprintable() or not (match := _SIMPLE_LINE.fullmatch(line)):
            return None
        name, indent, plain, double_quoted, single_quoted, items = match.groups()
        if name:
            list_name, list_indent = name if match.lastindex == 1 else "", None
        elif list_name and list_indent in (None, indent):
            name, list_indent = list_name, indent
            lists.add(name)
        else:
            return None
        if items:
            lists.add(name)
            for item in map(str.strip, items.split(",")):
                if item not in _NULLS:
                    meta.setdefault(name, []).append(item)
        elif plain not in _NULLS and (value := plain or double_quoted or single_quoted):
            meta.setdefault(name, []).append(value)
    return meta, lists


class _YamlError(Exception):
    """The YAML is invalid, or cannot be represented as meta."""

    def __init__(self, offset: int, problem: str = _INVALID_YAML) -> None:
        self.offset, self.problem = offset, problem


class _Anchored(NamedTuple):
    """The scalars of a node with an anchor, the name that they share, and their size as meta."""

    name: str
    scalars: list[Scalar]
    size: int


class YamlReader(FieldReader):
    """Reads YAML from libyaml's events, which keep `1.10` and `NO` as text."""

    def _read_fields(self) -> None:
        self._anchors: dict[str, _Anchored] = {}
        alias_bytes = self._alias_bytes_left
        if error := self._parse(0, len(self.text), ""):
            self._anchors, self._alias_bytes_left, self.problems = {}, alias_bytes, {}
            self._recover()
            self.problems = self.problems or {error.offset: error.problem}

    def _parse(self, start: int, end: int, name: str) -> _YamlError | None:
        """Read a span as one YAML node. If that fails, keep nothing of it and return the error."""
        self._base, count = start, len(self._scalars)
        self._events: Iterator[yaml.Event] = yaml.parse(self.text[start:end], yaml.CBaseLoader)
        try:
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    if not name and not isinstance(event, yaml.MappingStartEvent):
                        raise _YamlError(start)
                    self._read_node(event, name, depth=0)
        except (yaml.YAMLError, _YamlError) as error:
            del self._scalars[count:]
            if isinstance(error, _YamlError):
                return error
            mark = getattr(error, "problem_mark", None)
            return _YamlError(start + (mark.index if mark else 0))
        return None

    def _span(self, event: yaml.Event) -> tuple[int, int]:
        return self._base + event.start_mark.index, self._base + event.end_mark.index  # type: ignore[union-attr]

    def _read_node(self, event: yaml.Event, name: str, depth: int) -> None:
        if depth > MAX_DEPTH:  # Parsing time is quadratic in the depth.
            raise _YamlError(self._span(event)[0], _TOO_DEEP)
        count = len(self._scalars)
        if isinstance(event, yaml.ScalarEvent):
            self._read_scalar(event, name)
        elif isinstance(event, yaml.MappingStartEvent):
            self._read_mapping(name, depth)
        elif isinstance(event, yaml.AliasEvent):
            return self._expand_alias(event, name)
        else:
            self.lists.add(name)
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                self._read_node(item, name, depth + 1)
        if isinstance(event, yaml.NodeEvent) and event.anchor:
            scalars = self._scalars[count:]
            size = sum(len(scalar.name) + len(scalar.value) + len('"",') for scalar in scalars)
            self._anchors[event.anchor] = _Anchored(name, scalars, size)
        return None

    def _read_scalar(self, event: yaml.ScalarEvent, name: str) -> None:
        (start, end), quote = self._span(event), event.style or ""
        if (event.anchor or event.tag) and (properties := _PROPERTIES.match(self.text, start, end)):
            start = properties.end()
        if quote in ("'", '"'):
            self._add(name, event.value, start + 1, end - 1, quote)
        elif (
            start == end
            and name.lower() in _TAG_FIELDS
            and (hashtags := _HASHTAGS.match(self.text, end))
        ):
            self._add_group(name, hashtags, "tags")  # To YAML, `tags: #a #b` is a comment.
        else:
            is_null = event.implicit[0] and event.value in _NULLS
            self._add(name, "" if is_null else event.value, start, end, quote)

    def _read_mapping(self, prefix: str, depth: int) -> None:
        """Read a mapping. Its own keys override merged ones, and earlier merges later ones."""
        names, merges = set(), []
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise _YamlError(self._span(key)[0])
            value = next(self._events)
            if key.value != "<<" or key.style or isinstance(value, yaml.ScalarEvent):
                names.add(name := _join(prefix, key.value))
                self._read_node(value, name, depth + 1)
            elif isinstance(value, yaml.SequenceStartEvent):
                while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                    merges.append(self._read_merged(item, prefix, depth))
            else:
                merges.append(self._read_merged(value, prefix, depth))
        for merged in merges:
            keys = [_child_name(prefix, scalar.name) for scalar in merged]
            self._scalars += [
                scalar for scalar, child in zip(merged, keys, strict=True) if child not in names
            ]
            names.update(keys)

    def _read_merged(self, event: yaml.Event, prefix: str, depth: int) -> list[Scalar]:
        count = len(self._scalars)
        self._read_node(event, prefix, depth + 1)
        merged, self._scalars[count:] = self._scalars[count:], []
        return merged

    def _expand_alias(self, alias: yaml.AliasEvent, name: str) -> None:
        if not (anchored := self._anchors.get(alias.anchor or "")):
            raise _YamlError(self._span(alias)[0])
        if (size := anchored.size + len(name) * len(anchored.scalars)) > self._alias_bytes_left:
            if self._alias_bytes_left >= 0:
                self.problems[self._span(alias)[0]] = (
                    "has aliases that expand past the size limit (MDDB_MAX_FRONT_MATTER_BYTES)"
                )
            self._alias_bytes_left = -1
            return
        self._alias_bytes_left -= size
        for scalar in anchored.scalars:
            nested = scalar.name.removeprefix(anchored.name).removeprefix(".")
            self._add(copy := _join(name, nested) if nested else name, *scalar[1:])
            if scalar.name in self.lists:
                self.lists.add(copy)

    def _recover(self) -> None:
        """Read invalid YAML field by field, and take the nesting from the indentation."""
        lines = list(_split_lines(self.text))
        parents: list[tuple[int, str]] = []
        number = 0
        while number < len(lines):
            line = lines[number]
            # A list's dashes may stand in the column of its name.
            while parents and parents[-1][0] >= line.indent + line.is_item:
                parents.pop()
            prefix = parents[-1][1] if parents else ""
            opens_block = _NO_VALUE.fullmatch(line.value)
            after = number + 1 if opens_block and parents else _field_end(lines, number)
            end = lines[after].start if after < len(lines) else len(self.text)
            if line.is_item:
                self.lists.add(prefix)
            if line.has_tab:
                self.problems[line.start] = "is indented with a tab"
            if opens_block and line.key:
                if parents or self._parse(line.start, end, prefix):
                    parents.append((line.column, _join(prefix, line.key)))
                    after = number + 1
            elif opens_block:
                after = number + 1
            elif error := self._parse(line.content_start, end, prefix):
                rest = range(number + 1, after)
                after = next((later for later in rest if lines[later].is_field), after)
                # If the error is a later field's indentation, that field's line is the one to name.
                is_later = after < len(lines) and lines[after].start <= error.offset < end
                is_later = is_later and line.value[0] not in _OPENERS
                self.problems[error.offset if is_later else line.start] = error.problem
                if error.problem != _TOO_DEEP:
                    self._read_evident_value(line, lines[after - 1].end, prefix)
            number = after

    def _read_evident_value(self, line: "_Line", end: int, prefix: str) -> None:
        """Read the value of an invalid line as a person would."""
        start, name = line.end - len(line.value), _join(prefix, line.key) if line.key else prefix
        field = _UNSPACED_FIELD.match(self.text, start, line.end)
        if field and not line.key and not line.is_item:
            start, name = field.start("value"), _join(prefix, field["key"])
        self.guessed.add(name)
        value = self.text[start:end]
        if _CONTROL_CHARACTER.search(value):
            self.problems[line.start] = "holds a control character"
            return
        if _WIKILINKS.fullmatch(value):
            self.lists.add(name)
            for link in _WIKILINK.finditer(self.text, start, end):
                self._add(name, link[0], *link.span())
        elif _LOOSE_LIST.fullmatch(value):
            self.lists.add(name)
            for item in _LOOSE_ITEM.finditer(self.text, start + 1, end):
                if item["quote"] or item["plain"]:
                    group = "quoted" if item["quote"] else "plain"
                    self._add_group(name, item, group, item["quote"] or "")
        else:
            quote = value[0] if value[0] in "\"'" else ""
            if quote and len(value) > 1 and value.endswith(quote):
                start, end = start + 1, end - 1
            elif quote and value.count(quote) == 1:
                start += 1
            else:
                quote = ""
            folded = " ".join(map(str.strip, self.text[start:end].splitlines()))
            self._add(name, folded, start, end, quote)


class _Line(NamedTuple):
    """A line of YAML. `column` and `content_start` are those of the text after any dashes."""

    start: int
    content_start: int
    end: int
    indent: int
    column: int
    is_item: bool
    has_tab: bool
    key: str
    value: str

    @property
    def is_field(self) -> bool:
        return bool(self.key) and " " not in self.key


def _split_lines(text: str) -> Iterator[_Line]:
    for line in _YAML_LINE.finditer(text):
        if line["dashes"] or line["key"] or line["value"][:1] not in ("", "#"):
            indent = len(line["indent"].expandtabs(2))
            yield _Line(
                line.start(),
                line.end("dashes"),
                line.end("value"),
                indent,
                indent + len(line["dashes"]),
                bool(line["dashes"]),
                "\t" in line["indent"],
                (line["key"] or "").strip("\"' \t"),
                line["value"],
            )


def _field_end(lines: list[_Line], first: int) -> int:
    """Return the number of the first line that does not continue the value on line `first`."""
    head = lines[first]
    column = head.column if head.key else head.indent
    has_items = bool(head.key and _NO_VALUE.fullmatch(head.value))
    is_delimited = head.value.startswith(_OPENERS)
    for number in range(first + 1, len(lines)):
        line = lines[number]
        is_stray = not line.key and not line.is_item
        if (
            line.indent + (has_items and line.is_item) <= column
            and not (is_delimited and is_stray and lines[number - 1].value[-1:] not in "'\"]}")
            and line.value not in ("]", "}")
        ):
            return number
    return len(lines)


def _child_name(prefix: str, name: str) -> str:
    """Return the name of the field directly under `prefix` that `name` belongs to."""
    end = name.find(".", len(prefix) + 1)
    return name if end < 0 else name[:end]


# TOML and JSON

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


class _BracketReader(FieldReader):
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

    def _complain(self, offset: int) -> None:
        self.problems.setdefault(offset, f"is not valid {self._FORMAT}")

    def _read_name(self, prefix: str, key: str) -> str:
        for part in re.findall(_KEY_PART, key):
            prefix = _join(prefix, self._decode(part) if part[0] in "\"'" else part)
        return prefix

    def _decode(self, string: str, quote_length: int = 1) -> str:
        if "\\" in string or quote_length > 1:
            try:
                return self._unescape(string)
            except ValueError:
                self._complain(self._position - 1)
        return string[quote_length:-quote_length]

    def _read_field(self, prefix: str, depth: int) -> None:
        start = self._position
        if not (field := self._take(_FIELD)) or field["separator"] != self._SEPARATOR:
            self._complain(start)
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
            self.problems[start] = _TOO_DEEP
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
                self._complain(start)
            self._add(name, self._decode(quote + text + quote), *string.span("text"), quote)
        elif bare := self._take(_BARE_ITEM if depth else _BARE_VALUE):
            if not _LITERAL.fullmatch(bare[0]):
                self._complain(start)
            self._add(name, "" if bare[0] == "null" else bare[0], *bare.span())

    def _read_list(self, name: str, depth: int) -> None:
        self.lists.add(name)
        start = self._position
        self._position += 1
        while (next_character := self._peek()) != "]":
            item = self._position
            field = _FIELD.match(self.text, item)
            if next_character in "}" or (field and field["separator"] == self._SEPARATOR):
                return self._complain(start)
            self._read_value(name, depth)
            self._position = max(self._position, item + 1)
        self._position += 1
        return None

    def _read_table(self, prefix: str, depth: int) -> None:
        start = self._position
        self._position += 1
        while (next_character := self._peek()) != "}":
            if not next_character or self._ends_table():
                return self._complain(start)
            self._read_field(prefix, depth)
        self._position += 1
        return None

    def _ends_table(self) -> bool:
        """Tell whether the next field is outside an inline table that was not closed."""
        return False


class TomlReader(_BracketReader):
    _FORMAT, _SEPARATOR = "TOML", "="

    def _read_fields(self) -> None:
        prefix = ""
        while self._peek():
            if table := self._take(_TABLE):
                prefix = self._read_name("", table["key"])
                if not table["closing"]:
                    self._complain(table.start())
            else:
                self._read_field(prefix, depth=0)

    def _unescape(self, string: str) -> str:
        return str(tomllib.loads(f"value = {string}")["value"])

    def _ends_table(self) -> bool:
        return self.text[self._position - 1] in "\r\n"


class JsonReader(_BracketReader):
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


# Logseq

_PROPERTY = re.compile(
    r"(?:- |[ \t])*+(?P<key>[^\s:]++)(?P<separator> ?::?)(?P<gap>[ \t]*+)"
    r"(?P<value>(?:[ \t]*+[^ \t\r\n])*+)[^\r\n]*+"
)
_PAGE_REFERENCE = r"#?\[\[(?P<page>[^\[\]]++)\]\]|#(?P<tag>[^\s,#]++)"
_PAGE_REFERENCES = re.compile(rf"(?:(?:{_PAGE_REFERENCE})[\s,]*+)++")
_PROPERTY_ITEM = re.compile(
    rf"{_PAGE_REFERENCE}|(?P<plain>[^\s,\uff0c](?:[ \t]*+(?!\[\[|(?<=\s)#)[^\s,\uff0c])*+)"
)
_LIST_PROPERTIES = (*_TAG_FIELDS, "alias", "aliases")


class LogseqReader(FieldReader):
    """Reads page properties. Tags, aliases and a value of page references alone are lists."""

    def _read_fields(self) -> None:
        for line in _PROPERTY.finditer(self.text):
            name, value, (start, end) = line["key"], line["value"], line.span("value")
            if line["separator"] != "::" or (value and not line["gap"]):
                self.problems[line.start()] = "is not a `name:: value` property"
            if len(value) > 1 and value[0] == value[-1] == '"':
                self._add(name, value[1:-1], start + 1, end - 1, '"')
            elif name.lower() in _LIST_PROPERTIES or (
                "[[" in value and _PAGE_REFERENCES.fullmatch(value)
            ):
                self._read_items(name, start, end)
            else:
                self._add(name, value, start, end)

    def _read_items(self, name: str, start: int, end: int) -> None:
        self.lists.add(name)
        for item in _PROPERTY_ITEM.finditer(self.text, start, end):
            if group := item.lastgroup:
                self._add_group(name, item, group, {"page": "[[", "tag": "#"}.get(group, ""))
