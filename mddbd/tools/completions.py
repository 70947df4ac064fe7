"""Completing the names of collections and keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mcp_endpoint import Context
from mddbd.operations.documents.listing import ListKeys, list_collections, list_keys
from mddbd.operations.operation import Nothing
from mddbd.tools.calling import Gateway
from storage.errors import Failure

_ONE_MORE_THAN_IS_SENT = 101


@dataclass(frozen=True, slots=True)
class Completer:
    """A suggestion is a courtesy, so where the database refuses there are simply none."""

    _gateway: Gateway

    async def collections(
        self, typed: str, settled: Mapping[str, str], context: Context
    ) -> Sequence[str]:
        caller = self._gateway.caller(context)
        try:
            found = await self._gateway.database.call(list_collections, Nothing(), caller)
        except Failure:
            return []
        return [name for name in found.names if name.casefold().startswith(typed.casefold())]

    async def keys(self, typed: str, settled: Mapping[str, str], context: Context) -> Sequence[str]:
        request = ListKeys(
            collection=settled.get("collection") or None,
            key_prefix=typed,
            limit=_ONE_MORE_THAN_IS_SENT,
        )
        caller = self._gateway.caller(context)
        try:
            return (await self._gateway.database.call(list_keys, request, caller)).names
        except Failure:
            return []
