"""The spans of the tables and lists in front matter, and the edits of their members."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from storage.errors import Invalid
from storage.markdown.diffs import find_hunks
from storage.markdown.editing.properties.values import PropertyValue, ScalarValue, as_text

_INDENTATION = re.compile(r"(?:\r\n|\r|\n)([ \t]*+)\Z")
_NULLS = ("", "~", "null")


class Shape(Enum):
    SCALAR = auto()
    """A single value, or invalid syntax that can only be replaced whole."""
    LIST = auto()
    TABLE = auto()


class Node(NamedTuple):
    """The span of a value, with its members if it has any."""

    shape: Shape
    start: int
    end: int
    members: Sequence["Member"] = ()
    inner_start: int = 0
    """The offset after the bracket, key or header that opens a table or a list."""
    has_commas: bool = False
    """Whether commas separate the members. Otherwise each starts a line."""


class Member(NamedTuple):
    key: str
    """The decoded key, with dots between its parts. It is empty for an item."""
    start: int
    value: Node
    separator_end: int
    """The offset after the `:`, `=` or dash that precedes the value."""
    comma_end: int
    """The offset after the comma that follows the value, or else the value's end."""
    is_section: bool = False
    """Whether it is a TOML table under a header, so that no field of its parent can follow it."""


class Place(NamedTuple):
    """A field, by its table and its index there."""

    name: str
    """The field's whole name, with dots between nested names."""
    table: Node
    position: int

    @property
    def member(self) -> Member:
        return self.table.members[self.position]


class _Replacement(NamedTuple):
    """A range of members, and the sources of those that replace them."""

    start: int
    end: int
    sources: Sequence[str]


@dataclass(slots=True)
class _Piece:
    """A member's source, with the white space and comments that belong to it."""

    before: str
    source: str = ""
    comma: str = ""
    after: str | None = None
    """The rest of the line, or None if another member or a bracket follows on that line."""


class Syntax(ABC):
    """Parsed front matter of one format. Each edit returns a whole new text.

    The text starts with an added line end, so that every member on a line of its own follows one.
    """

    _REST_OF_LINE: ClassVar[re.Pattern[str]] = re.compile(r"[ \t]*+(?:#[^\r\n]*+)?(?![^\r\n])")

    def __init__(self, text: str, line_end: str, *, is_cautious: bool = False) -> None:
        self.text = text
        self._line_end = line_end
        self._is_cautious = is_cautious
        """Whether values get the spelling that is valid anywhere, and not the text's style."""
        self._root = self._scan()

    @abstractmethod
    def _scan(self) -> Node:
        """Return the outermost table."""

    @abstractmethod
    def _spell_field(self, table: Node, name: str, value: PropertyValue) -> str:
        """Return the source of a new field, which may have a dotted name."""

    @abstractmethod
    def _respell_field(self, place: Place, value: PropertyValue) -> str:
        """Return the source of a field with another value."""

    def _spell_item(self, items: Node, value: ScalarValue, like: Member) -> str:
        """Return the source of an item of a list, in the style of another."""
        return as_text(value)

    @classmethod
    def values_of(cls, name: str, value: PropertyValue) -> list[str]:
        """Return the values that meta has for a field that was set to this value."""
        items = value if isinstance(value, list) else [] if value is None else [value]
        return list(filter(None, map(as_text, items)))

    def places(self) -> Iterator[Place]:
        """Yield every field that is not inside a list, each before the fields nested in it."""
        return self._places_in(self._root, "")

    def remove(self, places: Sequence[Place]) -> str:
        """Remove fields of one table."""
        removals = [_Replacement(place.position, place.position + 1, ()) for place in places]
        return self._replace_members(places[0].table, removals)

    def replace(self, place: Place, value: PropertyValue) -> str:
        old = place.member.value
        is_list = old.shape is Shape.LIST and old.members and not self._is_cautious
        if is_list and isinstance(value, list) and value:
            return self._replace_members(old, list(self._list_changes(old, value)))
        return self._with_source(place, self._respell_field(place, value))

    def add(self, name: str, value: PropertyValue) -> str:
        """Add a field at the end of the innermost table that its name leads into."""
        parents = [place for place in self.places() if name.startswith(f"{place.name}.")]
        table = self._root
        if parent := max(parents, key=lambda place: len(place.name), default=None):
            table, nested = parent.member.value, name.removeprefix(f"{parent.name}.")
            if table.shape is Shape.SCALAR and self._source(table) in _NULLS:
                source = self._spell_field(parent.table, f"{parent.member.key}.{nested}", value)
                return self._with_source(parent, source)
            if table.shape is not Shape.TABLE:
                raise Invalid(
                    f"{parent.name!r} has a value, a list or an alias, and no fields of its own: "
                    "set it whole, or use replace"
                )
            name = nested
        end = sum(not member.is_section for member in table.members)
        source = self._spell_field(table, name, value)
        return self._replace_members(table, [_Replacement(end, end, [source])])

    def _places_in(self, table: Node, prefix: str) -> Iterator[Place]:
        for position, member in enumerate(table.members):
            yield Place(prefix + member.key, table, position)
            if member.value.shape is Shape.TABLE:
                yield from self._places_in(member.value, f"{prefix}{member.key}.")

    def _source(self, node: Node) -> str:
        return self.text[node.start : node.end]

    def _indentation(self, offset: int) -> str:
        """Return the white space that reaches the column of an offset."""
        line_start = max(self.text.rfind(end, 0, offset) for end in "\r\n") + 1
        return re.sub(r"\S", " ", self.text[line_start:offset])

    def _split_name(self, table: Node, name: str) -> list[str]:
        """Return the keys of a new field. A name stays whole if its table has others like it."""
        keys = name.split(".")
        has_dotted_keys = any(member.key.startswith(f"{keys[0]}.") for member in table.members)
        is_path = all(key and key == key.strip() for key in keys)
        return keys if is_path and not has_dotted_keys else [name]

    def _with_source(self, place: Place, source: str) -> str:
        return self.text[: place.member.start] + source + self.text[place.member.value.end :]

    def _list_changes(self, items: Node, values: Sequence[ScalarValue]) -> Iterator[_Replacement]:
        """Yield the fewest changes that give a list its new values, so that other items stay."""
        members = items.members
        sources = [self._source(member.value) for member in members]
        unquoted = [source[1:-1] if source[:1] in "'\"" else source for source in sources]
        quoted = {text for text, source in zip(unquoted, sources, strict=True) if text != source}
        texts = [
            text if isinstance(value, str) or text not in quoted else None
            for value, text in zip(values, map(as_text, values), strict=True)
        ]
        for start, end, new_start, new_end in find_hunks(unquoted, texts):
            like = members[start if start < end or not start else start - 1]
            spelled = [self._spell_item(items, value, like) for value in values[new_start:new_end]]
            yield _Replacement(start, end, spelled)

    def _replace_members(self, node: Node, replacements: Sequence[_Replacement]) -> str:
        text, pieces = self.text, []
        opening = self._REST_OF_LINE.match(text, node.inner_start)
        first = offset = opening.end() if opening else node.inner_start
        for member in node.members:
            rest = self._REST_OF_LINE.match(text, member.comma_end)
            start, end = member.start, member.value.end
            source, comma = text[start:end], text[end : member.comma_end]
            pieces.append(_Piece(text[offset:start], source, comma, rest and rest[0]))
            offset = rest.end() if rest else member.comma_end
        has_trailing_comma = bool(pieces and pieces[-1].comma)
        gap = self._gap(node, pieces, opens_line=opening is not None)
        pieces.append(closing := _Piece(""))

        for start, end, sources in reversed(replacements):
            kept = start + min(end - start, len(sources))
            for piece, source in zip(pieces[start:kept], sources, strict=False):
                piece.source = source
            for index in reversed(range(kept, end)):
                _remove_piece(pieces, index)
            for index, source in enumerate(sources[kept - start :], kept):
                _insert_piece(pieces, index, _Piece(gap, source), self._line_end)

        *members, _ = pieces
        for piece in members if node.has_commas else ():
            needs_comma = has_trailing_comma or piece is not members[-1]
            piece.comma = (piece.comma or ",") if needs_comma else ""
        joined = "".join(p.before + p.source + p.comma + (p.after or "") for p in members)
        return text[:first] + joined + closing.before + text[offset:]

    def _gap(self, node: Node, pieces: Sequence[_Piece], *, opens_line: bool) -> str:
        """Return the white space that goes before a new member."""
        if not pieces:
            is_in_brackets = node.has_commas and node.inner_start > 0
            return self._line_end + "  " * is_in_brackets if opens_line else ""
        last = pieces[-1]
        if not node.has_commas or _INDENTATION.search(last.before):
            fields = [member for member in node.members if not member.is_section]
            return self._line_end + self._indentation((fields or node.members)[-1].start)
        return last.before if len(pieces) > 1 else " "


def _remove_piece(pieces: list[_Piece], index: int) -> None:
    """Remove a member, with its lines if it is alone on them. Comments above it stay."""
    piece, follower = pieces.pop(index), pieces[index]
    indentation = _INDENTATION.search(piece.before)
    if indentation and piece.after is not None:
        follower.before = piece.before[: indentation.start()] + follower.before
    elif follower.source and (indentation or not index):
        follower.before = follower.before if follower.before.strip() else piece.before
    elif index and pieces[index - 1].after is None:
        pieces[index - 1].after = piece.after


def _insert_piece(pieces: list[_Piece], index: int, piece: _Piece, line_end: str) -> None:
    follower, starts_line = pieces[index], _INDENTATION.search(piece.before)
    if not index and follower.source:
        if not (starts_line and _INDENTATION.search(follower.before)):
            piece.before, follower.before = follower.before, piece.before
    elif index and pieces[index - 1].after and not starts_line:
        piece.before = f"{line_end}  "  # On the same line, it would be part of a comment.
    pieces.insert(index, piece)
