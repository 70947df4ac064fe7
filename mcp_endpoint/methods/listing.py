"""The list methods, a page at a time."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Generic

import orjson

from mcp_endpoint.errors import InvalidParams
from mcp_endpoint.handlers.catalogue import Catalogue, EntryT, Shelf
from mcp_endpoint.protocol.invocation import Invocation
from mcp_endpoint.protocol.messages import JsonObject, encode
from mcp_endpoint.revisions import Revision

_LONGEST_POSITION = 18


class Lister(Generic[EntryT]):
    """A cursor names the last entry sent, so no change to the list skips or repeats another."""

    def __init__(
        self,
        member: str,
        shelf: Shelf[EntryT],
        shape: Callable[[EntryT, Revision], JsonObject],
        catalogue: Catalogue,
        page_entries: int,
    ) -> None:
        self._member = member
        self._shelf = shelf
        self._shape = shape
        self._catalogue = catalogue
        self._page_entries = page_entries
        self._first_pages: dict[Revision, tuple[int, JsonObject]] = {}

    async def __call__(self, call: Invocation) -> JsonObject:
        cursor = call.params.get("cursor")
        position = 0 if cursor in (None, "") else self._position_of(cursor)
        era = call.revision.era
        hints: JsonObject = {}
        if audience := self._catalogue.audience:
            entries = self._shelf.added_after(position)
            shown = (each for each in entries if audience.lists(each[1], call.context.principal))
            page, hints = self._page(shown, call.revision), dict(era.personal_list_hints)
        elif position:
            page = self._page(self._shelf.added_after(position), call.revision)
        else:
            page = self._first_page(call.revision)
        changes = self._shelf.list_name in self._catalogue.changing_lists
        return {**page, **hints, **(era.changing_list_hints if changes else {})}

    def _first_page(self, revision: Revision) -> JsonObject:
        version, page = self._first_pages.get(revision, (None, {}))
        if version != self._shelf.version:
            page = self._page(self._shelf.added_after(0), revision)
            self._first_pages[revision] = (self._shelf.version, page)
        return page

    def _page(self, remaining: Iterator[tuple[int, EntryT]], revision: Revision) -> JsonObject:
        entries = list(islice(remaining, self._page_entries))
        shapes = [self._shape(entry, revision) for _, entry in entries]
        page: JsonObject = {self._member: orjson.Fragment(encode(shapes))}
        if next(remaining, None):
            page["nextCursor"] = f"{self._member}-{entries[-1][0]}"
        return page

    def _position_of(self, cursor: object) -> int:
        member, _, digits = cursor.partition("-") if isinstance(cursor, str) else ("", "", "")
        is_number = digits.isdecimal() and len(digits) <= _LONGEST_POSITION
        if member != self._member or not is_number or int(digits) > self._shelf.version:
            raise InvalidParams("unknown cursor: start again without one, and follow nextCursor")
        return int(digits)
