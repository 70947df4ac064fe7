"""YAML front matter: the spans of its fields, from libyaml's events, and the spelling of values."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import yaml

from storage import tags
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

_GAP = r"(?:\s|#[^\r\n]*+)*+"
_COMMA = re.compile(_GAP + ",")
_COLON = re.compile(r"\s*+:")
_DASH = re.compile(_GAP + "(-)")
_ANCHORS_AND_TAGS = re.compile(r"(?:\s*+[&!][^\s,\]}]*+)*+")
_ANCHOR = re.compile(r"(?<!\S)&\S++")
_COMMENT_AFTER_KEY = re.compile(r"(?:[ \t]++[&!|>]\S*+)*+([ \t]++#[^\r\n]*+)?")
_HASHTAGS = re.compile(r"[ \t]++(#[^\s#]++(?:[ \t]++#[^\s#]++)*+)")
_OUTER_KEY = re.compile(
    r"""(?<=[\r\n])(?P<key>"[^"\r\n]*+"|'[^'\r\n]*+'|[^\s"'#\[\]{}:-]"""
    r"(?:(?:[^:\r\n]|:(?=\S))*+(?=:)|[^:\r\n]*+))[ \t]*+:[ \t]*+"
)
_CONTENT_LINE = re.compile(r"(?<=[\r\n])[ \t]*+[^\s#][^\r\n]*+")

_PLAIN = re.compile(r"""(?:[^\s?:,\[\]{}#&*!|>'"%@`-]|-\w)(?:[^: ]|:(?=\S)| ++(?=[^#]))*+""")
_NOT_PLAIN_IN_FLOW = re.compile(r"[,\[\]{}:?]")
_NOT_A_STRING = re.compile(
    r"y|n|yes|no|on|off|true|false|null|~|=|<<|\.\.\..*|[-+]?\.(?:inf|nan)|[-+]?0[xob][\da-f_]++"
    r"|[-+]?(?:\d[\d_:]*+(?:\.[\d_]*+)?|\.[\d_]++)(?:e[-+]?\d++)?|\d{4}-\d\d?-\d\d?(?:[t ]\d.*)?",
    re.I,
)
"""What YAML 1.1 or 1.2 reads as another type. A valid date is meant to be one."""


class _Unsupported(Exception):
    """The YAML is not a mapping, nests too deeply, or has a key that is not text."""


class YamlSyntax(Syntax):
    def _scan(self) -> Node:
        with suppress(yaml.YAMLError, _Unsupported):
            return self._scan_span(0, len(self.text))
        # An invalid field, such as `date: {{date}}`, must not keep the others from being edited.
        keys = [*_OUTER_KEY.finditer(self.text), None]
        members: list[Member] = []
        for key, following in pairwise(keys):
            assert key is not None
            end = following.start() if following else len(self.text)
            try:
                members += self._scan_span(key.start(), end).members
            except (yaml.YAMLError, _Unsupported):
                *_, last_line = _CONTENT_LINE.finditer(self.text, key.start(), end)
                value = Node(Shape.SCALAR, key.end(), last_line.end())
                separator_end = key.start() + len(key[0].rstrip())
                name = key["key"].strip().strip("\"'")
                members.append(Member(name, key.start(), value, separator_end, value.end))
        return Node(Shape.TABLE, 0, len(self.text), members)

    def _scan_span(self, start: int, end: int) -> Node:
        self._base = start
        self._events: Iterator[yaml.Event] = yaml.parse(self.text[start:end], yaml.CBaseLoader)
        root = Node(Shape.TABLE, start, end)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                root = self._scan_node(event, start, depth=0)
        if root.shape is not Shape.TABLE:
            raise _Unsupported
        return root

    def _span(self, event: yaml.Event) -> tuple[int, int]:
        return self._base + event.start_mark.index, self._base + event.end_mark.index  # type: ignore[union-attr]

    def _scan_node(self, event: yaml.Event, separator_end: int, depth: int) -> Node:
        text, (start, end) = self.text, self._span(event)
        if not isinstance(event, yaml.CollectionStartEvent):
            if start == end:
                return Node(Shape.SCALAR, separator_end, separator_end)
            return Node(Shape.SCALAR, start, start + len(text[start:end].rstrip(" \t\r\n")))
        if depth > MAX_DEPTH:
            raise _Unsupported
        is_flow, is_table = bool(event.flow_style), isinstance(event, yaml.MappingStartEvent)
        inner_start = reached = end if is_flow else self._after_anchors(separator_end)
        members = []
        while not isinstance(first := next(self._events), yaml.CollectionEndEvent):
            member_start, key_end = self._span(first)
            if is_table:
                if not isinstance(first, yaml.ScalarEvent) or not (
                    colon := _COLON.match(text, key_end)
                ):
                    raise _Unsupported
                key, before_value, first = first.value, colon.end(), next(self._events)
            elif is_flow:
                key, before_value = "", member_start
            elif dash := _DASH.match(text, reached):
                key, (member_start, before_value) = "", dash.span(1)
            else:
                raise _Unsupported
            value = self._scan_node(first, before_value, depth + 1)
            if key.lower() in (tags.TAGS, tags.TAG) and value.start == value.end:
                # To YAML, `tags: #a #b` has a comment, but its writer meant a value.
                hashtags = _HASHTAGS.match(text, value.end)
                value = Node(Shape.SCALAR, *hashtags.span(1)) if hashtags else value
            comma = _COMMA.match(text, value.end) if is_flow else None
            reached = comma.end() if comma else value.end
            members.append(Member(key, member_start, value, before_value, reached))
        end = self._span(first)[1] if is_flow else reached
        shape = Shape.TABLE if is_table else Shape.LIST
        return Node(shape, start, end, members, inner_start, is_flow)

    def _after_anchors(self, offset: int) -> int:
        return next(_ANCHORS_AND_TAGS.finditer(self.text, offset)).end()

    def _spell_field(self, table: Node, name: str, value: PropertyValue) -> str:
        key, *nested = self._split_name(table, name)
        indentation = self._indentation(table.members[-1].start) if table.members else ""
        source, closing = self._spell_key(key, table), ""
        for key in nested:
            if table.has_commas:
                source, closing = f"{source} {{{self._spell_key(key, table)}", closing + "}"
            else:
                indentation += "  "
                source += self._line_end + indentation + self._spell_key(key, table)
        first_line, rest = self._spell_value(value, table, indentation, "")
        return source + first_line + rest + closing

    def _respell_field(self, place: Place, value: PropertyValue) -> str:
        text, member = self.text, place.member
        old, content_start = (
            member.value,
            min(self._after_anchors(member.value.start), member.value.end),
        )
        old_source = text[content_start : old.end].lstrip(" \t")
        indentation = self._indentation(member.start)
        first_line, rest = self._spell_value(value, place.table, indentation, old_source)
        anchor = _ANCHOR.search(text, old.start, content_start)
        first_line = f" {anchor[0]}{first_line}" if anchor else first_line
        was_inline = old.has_commas or (old.shape is Shape.SCALAR and old_source[:1] not in "|>")
        if was_inline and first_line and not rest and old.start > member.separator_end:
            return text[member.start : old.start] + first_line[1:]
        comment = next(_COMMENT_AFTER_KEY.finditer(text, member.separator_end, old.end))[1]
        if not comment or old_source.startswith("#"):
            comment = ""
        return text[member.start : member.separator_end] + first_line + comment + rest

    def _spell_item(self, items: Node, value: ScalarValue, like: Member) -> str:
        source = self._spell_scalar(value, self._source(like.value), is_in_flow=items.has_commas)
        dash = self.text[like.start : like.value.start]
        return (
            source if items.has_commas else (dash if re.fullmatch("- +", dash) else "- ") + source
        )

    def _spell_key(self, key: str, table: Node) -> str:
        is_plain = _is_plain(key, is_in_flow=table.has_commas) and not is_date(key)
        is_quoted = bool(table.members) and all(self.text[m.start] == '"' for m in table.members)
        return f"{key if is_plain and not is_quoted else double_quoted(key)}:"

    def _spell_value(
        self, value: PropertyValue, table: Node, indentation: str, old_source: str
    ) -> tuple[str, str]:
        """Return what follows a key's colon on its line, and then any further lines."""
        may_be_block = not table.has_commas and not self._is_cautious
        if value is None:
            return (" null" if table.has_commas else ""), ""
        if isinstance(value, list):
            dash_indentation = self._dash_indentation()
            is_block = may_be_block and dash_indentation is not None and old_source[:1] != "["
            items = [self._spell_scalar(item, "", is_in_flow=not is_block) for item in value]
            if not (is_block and items):
                return f" [{', '.join(items)}]", ""
            return "", "".join(
                f"{self._line_end}{indentation}{dash_indentation}- {item}" for item in items
            )
        if isinstance(value, str) and may_be_block:
            lines = value.removesuffix("\n").split("\n")
            is_literal = len(lines) > 1 or old_source.startswith("|")
            is_clean = lines[0][:1].strip() and lines[-1].strip() and "".join(lines).isprintable()
            if is_clean and (is_literal or old_source.startswith(">")):
                header = ("|" if is_literal else ">") + ("" if value.endswith("\n") else "-")
                indented = (line and f"{indentation}  {line}" for line in lines)
                return f" {header}", "".join(self._line_end + line for line in indented)
        return f" {self._spell_scalar(value, old_source, is_in_flow=table.has_commas)}", ""

    def _spell_scalar(self, value: ScalarValue, old_source: str, *, is_in_flow: bool) -> str:
        value = with_type_of(value, old_source)
        if not isinstance(value, str):
            return as_text(value)
        if self._is_cautious or old_source.startswith('"') or not value.isprintable():
            return double_quoted(value)
        if old_source.startswith("'"):
            return "'{}'".format(value.replace("'", "''"))
        return value if _is_plain(value, is_in_flow=is_in_flow) else double_quoted(value)

    def _dash_indentation(self) -> str | None:
        """Return how far the first list is indented from its key, or None if it is in brackets."""
        for place in self.places():
            if (items := place.member.value).shape is Shape.LIST and items.members:
                if items.has_commas:
                    return None
                outer = self._indentation(place.member.start)
                return self._indentation(items.members[0].start).removeprefix(outer)
        return "  "


def _is_plain(text: str, *, is_in_flow: bool) -> bool:
    """Whether a string needs no quotes."""
    if not text.isprintable() or not _PLAIN.fullmatch(text):
        return False
    if is_in_flow and _NOT_PLAIN_IN_FLOW.search(text):
        return False
    return is_date(text) or not _NOT_A_STRING.fullmatch(text)
