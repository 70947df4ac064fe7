"""The reader of Logseq's page properties, which are `name:: value` lines."""

import re

from storage.markdown.fields.reader import TAG_FIELDS, FieldReader

_PROPERTY = re.compile(
    r"(?:- |[ \t])*+(?P<key>[^\s:]++)(?P<separator> ?::?)(?P<gap>[ \t]*+)"
    r"(?P<value>(?:[ \t]*+[^ \t\r\n])*+)[^\r\n]*+"
)
_PAGE_REFERENCE = r"#?\[\[(?P<page>[^\[\]]++)\]\]|#(?P<tag>[^\s,#]++)"
_PAGE_REFERENCES = re.compile(rf"(?:(?:{_PAGE_REFERENCE})[\s,]*+)++")
_PROPERTY_ITEM = re.compile(
    rf"{_PAGE_REFERENCE}|(?P<plain>[^\s,\uff0c](?:[ \t]*+(?!\[\[|(?<=\s)#)[^\s,\uff0c])*+)"
)
_LIST_PROPERTIES = (*TAG_FIELDS, "alias", "aliases")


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
