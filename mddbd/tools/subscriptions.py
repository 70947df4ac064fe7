"""Live resources: listing each collection, and telling subscribers of every change.

Acting on what is written to the database, by whichever process or replica.

What a client of a closed port is shown: only what it may use.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable
from contextlib import asynccontextmanager
from typing import Any

from mcp_endpoint import Catalogue, Resource, Tool
from mddbd.operations.base import Caller, Database, EmptyRequest
from mddbd.operations.changes import AwaitChanges, Changed, await_changes
from mddbd.operations.documents.listings import list_collections
from mddbd.operations.mcp_state import ENDPOINT
from mddbd.tools.resources import Topic, collection_resource, topics_of
from mddbd.tools.runner import ToolRunner
from mddbd.tools.spec import ToolSpec
from storage.auth.permissions import Principal
from storage.supervisor import supervised


class Publisher:
    def __init__(self, catalogue: Catalogue, gateway: ToolRunner) -> None:
        catalogue.may_change("resources")
        self._catalogue = catalogue
        self._gateway = gateway
        self._listed: dict[str, Resource] = {}

    async def publish(self, changed: Changed) -> None:
        await self._relist()
        if not changed.is_complete:
            self._catalogue.publish_all()
        for topic in {topic for address in changed.addresses for topic in topics_of(address)}:
            self._catalogue.publish(topic)

    async def _relist(self) -> None:
        names = (
            await self._gateway.database.call(list_collections, EmptyRequest(), ENDPOINT)
        ).names
        for gone in self._listed.keys() - names:
            self._catalogue.remove(self._listed.pop(gone))
        for name in names:
            if name not in self._listed:
                self._listed[name] = collection_resource(name, self._gateway)
                self._catalogue.add(self._listed[name])


ChangeHandler = Callable[[Changed], Awaitable[None]]


@asynccontextmanager
async def following(database: Database, react: ChangeHandler) -> AsyncIterator[None]:
    """It reacts once before the block begins. What it fails on, it is given again."""

    async def step(after: int | None) -> int:
        changed = await database.call(await_changes, AwaitChanges(after=after), ENDPOINT)
        await react(changed)
        return changed.position

    position = await step(None)

    async def run() -> None:
        nonlocal position
        while True:
            position = await step(position)

    async with supervised("change notifications", run):
        yield


class ByRights:
    def __init__(self, tools: Iterable[ToolSpec[Any, Any]]) -> None:
        self._operations = {tool.name: tool.operation for tool in tools}

    def lists(self, entry: object, principal: object) -> bool:
        if not isinstance(principal, Principal):
            return True
        match entry:
            case Tool(name=name) if operation := self._operations.get(name):
                return Caller("mcp", "wr", principal).could(operation)
            case Resource(topic=Topic(collection=str(collection))):
                return principal.rights.may_read(collection)
        return True

    def may_follow(self, topic: Hashable, principal: object) -> bool:
        """That something has changed is news too, so the whole needs a grant on the whole."""
        if not isinstance(principal, Principal):
            return True
        match topic:
            case Topic(collection=str(collection)):
                return principal.rights.may_read(collection)
            case Topic() | "resources":
                return principal.rights.may_read()
        return True


def owner_of(principal: object) -> str:
    """A task goes on with the rights that it began with, so only one who has them may steer it."""
    if not isinstance(principal, Principal):
        return "local"
    return f"{principal.account}:{principal.rights.digest}"
