"""Resource subscriptions: following the change log, notifying subscribers, and who may see what."""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable
from contextlib import asynccontextmanager
from typing import Any

from config.settings import Mode
from mcp_endpoint import Catalogue, Resource, Tool
from mddbd.operations.base import Caller, Database, EmptyRequest
from mddbd.operations.changes import AwaitChanges, ChangedDocuments, await_changes
from mddbd.operations.documents.listings import list_collection_names
from mddbd.operations.mcp_state import ENDPOINT
from mddbd.tools.resources import ResourceTopic, affected_topics, collection_resource
from mddbd.tools.runner import ToolRunner
from mddbd.tools.spec import ToolSpec
from storage.auth.permissions import Principal
from storage.supervisor import supervised

ChangeHandler = Callable[[ChangedDocuments], Awaitable[None]]


class ResourcePublisher:
    """Keeps a resource listed for each collection, and notifies subscribers of every change."""

    def __init__(self, catalogue: Catalogue, runner: ToolRunner) -> None:
        catalogue.may_change("resources")
        self._catalogue = catalogue
        self._runner = runner
        self._resources: dict[str, Resource] = {}

    async def publish(self, changed: ChangedDocuments) -> None:
        await self._sync_collection_resources()
        if not changed.is_complete:
            self._catalogue.publish_all()
        for topic in {topic for ref in changed.refs for topic in affected_topics(ref)}:
            self._catalogue.publish(topic)

    async def _sync_collection_resources(self) -> None:
        names = (
            await self._runner.database.call(list_collection_names, EmptyRequest(), ENDPOINT)
        ).names
        for removed in self._resources.keys() - names:
            self._catalogue.remove(self._resources.pop(removed))
        for name in names:
            if name not in self._resources:
                self._resources[name] = collection_resource(name, self._runner)
                self._catalogue.add(self._resources[name])


@asynccontextmanager
async def follow_changes(database: Database, handler: ChangeHandler) -> AsyncIterator[None]:
    """Call the handler with the changes made by any process or replica, until the block ends.

    It is called once before the block begins. If it raises, it gets the same changes again.
    """

    async def handle_next(after: int | None) -> int:
        changed = await database.call(await_changes, AwaitChanges(after=after), ENDPOINT)
        await handler(changed)
        return changed.position

    position = await handle_next(None)

    async def run() -> None:
        nonlocal position
        while True:
            position = await handle_next(position)

    async with supervised("change notifications", run):
        yield


class PermissionAudience:
    """The catalogue's audience when authentication is required: a client sees what it may use."""

    def __init__(self, tools: Iterable[ToolSpec[Any, Any]], mode: Mode) -> None:
        self._mode = mode
        self._operations = {tool.name: tool.operation for tool in tools}

    def lists(self, entry: object, principal: object) -> bool:
        if not isinstance(principal, Principal):
            return True
        match entry:
            case Tool(name=name) if operation := self._operations.get(name):
                return Caller("mcp", self._mode, principal).may_perform(operation)
            case Resource(topic=ResourceTopic(collection=str(collection))):
                return principal.rights.may_read(collection)
        return True

    def may_follow(self, topic: Hashable, principal: object) -> bool:
        """Require a grant on all that the topic covers, since a notification leaks information."""
        if not isinstance(principal, Principal):
            return True
        match topic:
            case ResourceTopic(collection=str(collection)):
                return principal.rights.may_read(collection)
            case ResourceTopic() | "resources":
                return principal.rights.may_read()
        return True


def task_owner(principal: object) -> str:
    """Return the owner of a client's tasks: its account, with a digest of its rights.

    A task keeps the rights that it started with, so only a caller who has them may control it.
    """
    if not isinstance(principal, Principal):
        return "local"
    return f"{principal.account}:{principal.rights.digest}"
