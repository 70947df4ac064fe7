"""The reader of YAML front matter, which recovers the fields of invalid YAML line by line."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from storage.documents import Meta
from storage.markdown.fields.reader import (
    MAX_DEPTH,
    TAG_FIELDS,
    TOO_DEEP,
    FieldReader,
    Scalar,
    join_names,
)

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
_HASHTAGS = re.compile(r"[ \t]++(?P<tags>#[^\s#]++(?:[ \t]++#[^\s#]++)*+)(?=[ \t]*+[\r\n])")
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
            raise _YamlError(self._span(event)[0], TOO_DEEP)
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
            not quote
            and (start == end or name not in self.lists)
            and name.lower() in TAG_FIELDS
            and (hashtags := _HASHTAGS.match(self.text, end))
        ):
            # To YAML, the hashtags of `tags: #a #b` and `tags: a, #b` are a comment.
            start = start if start < end else hashtags.start("tags")
            self._add(name, self.text[start : hashtags.end()], start, hashtags.end())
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
                names.add(name := join_names(prefix, key.value))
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
            self._add(copy := join_names(name, nested) if nested else name, *scalar[1:])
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
                    parents.append((line.column, join_names(prefix, line.key)))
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
                if error.problem != TOO_DEEP:
                    self._read_evident_value(line, lines[after - 1].end, prefix)
            number = after

    def _read_evident_value(self, line: "_Line", end: int, prefix: str) -> None:
        """Read the value of an invalid line as a person would."""
        start, name = (
            line.end - len(line.value),
            join_names(prefix, line.key) if line.key else prefix,
        )
        field = _UNSPACED_FIELD.match(self.text, start, line.end)
        if field and not line.key and not line.is_item:
            start, name = field.start("value"), join_names(prefix, field["key"])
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
