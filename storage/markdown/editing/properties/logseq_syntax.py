"""Logseq's page properties: the spans of their lines, and the spelling of values."""

import re

from storage.errors import Invalid
from storage.markdown import front_matter
from storage.markdown.editing.properties.syntax import Member, Node, Place, Shape, Syntax
from storage.markdown.editing.properties.values import PropertyValue, as_text
from storage.markdown.fields.reader import Scalar

_PROPERTY = re.compile(
    r"(?<=[\r\n])(?:-?[ \t]++)?(?P<key>[^\s:]++)(?P<separator> ?::?)"
    r"(?:[ \t]*+(?P<value>[^ \t\r\n](?:[ \t]*+[^ \t\r\n])*+))?"
)
_NAME = re.compile(r"\w[\w./?-]*")
_REFERENCE = re.compile(r"#?\[\[([^\[\]]++)\]\]|#([^\s,#]++)")
_PLAIN_ITEM = re.compile(r'[^\s,\uff0c#\["]++(?: [^\s,\uff0c#\["]++)*+')


class LogseqSyntax(Syntax):
    """A string is written as it is, so that `[[page]]` and `a, b` mean what they do in Logseq."""

    @classmethod
    def values_of(cls, name: str, value: PropertyValue) -> list[str]:
        if isinstance(value, list):
            return [_page_of(text) for text in super().values_of(name, value)]
        return [scalar.value for scalar in _read(name, _spell(name, value, "")) if scalar.value]

    def _scan(self) -> Node:
        members = []
        for line in _PROPERTY.finditer(self.text):
            value = Node(
                Shape.SCALAR, line.start("value") if line["value"] else line.end(), line.end()
            )
            start, separator_end = line.start("key"), line.end("separator")
            members.append(Member(line["key"], start, value, separator_end, value.end))
        return Node(Shape.TABLE, 0, len(self.text), members)

    def _spell_field(self, table: Node, name: str, value: PropertyValue) -> str:
        if not _NAME.fullmatch(name):
            raise Invalid("a Logseq property's name has only letters, digits and . / ? _ -")
        return f"{name}:: {_spell(name, value, '')}".rstrip(" ")

    def _respell_field(self, place: Place, value: PropertyValue) -> str:
        source = _spell(place.name, value, self._source(place.member.value))
        return f"{place.name}:: {source}".rstrip(" ")


def _read(name: str, source: str) -> list[Scalar]:
    return list(front_matter.scalars(f"{name}:: {source}".encode()))


def _page_of(text: str) -> str:
    return reference[1] or reference[2] if (reference := _REFERENCE.fullmatch(text)) else text


def _spell(name: str, value: PropertyValue, old_source: str) -> str:
    if isinstance(value, list):
        source = _spell_list(name, list(filter(None, map(as_text, value))), old_source)
    else:
        source = "" if value is None else as_text(value)
        if source != source.strip() or source[:1] == source[-1:] == '"':
            source = f'"{source}"'
    if "\n" in source or "\r" in source:
        raise Invalid("a Logseq property has one line, and value has several")
    return source


def _spell_list(name: str, items: list[str], old_source: str) -> str:
    """Spell each item as it was, or else as the last one was, if that keeps it one item."""
    old_items = _read(name, old_source)
    marks = {scalar.value: scalar.quote for scalar in old_items}
    # Outside tags and aliases, only page references make a list.
    takes_plain_items = len(_read(name, "a, b")) > 1

    def spell(item: str) -> str:
        mark = marks.get(item, old_items[-1].quote if old_items else "")
        if _REFERENCE.fullmatch(item):
            return item
        if mark == "[[" or not takes_plain_items or not _PLAIN_ITEM.fullmatch(item):
            return f"[[{item}]]"
        return item if mark != "#" else f"#[[{item}]]" if " " in item else f"#{item}"

    sources = list(map(spell, items))
    has_commas = "," in old_source or len(old_items) < 2
    return (", " if has_commas or not all(map(_REFERENCE.fullmatch, sources)) else " ").join(
        sources
    )
