"""Telling clients of changes: on a `subscriptions/listen` stream, or in a session."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from mcp_endpoint.api.catalogue import Catalogue, ListName
from mcp_endpoint.api.context import Context
from mcp_endpoint.api.entries import Resource
from mcp_endpoint.api.pubsub import Mailbox, Notice
from mcp_endpoint.concurrency import all_of, first_of
from mcp_endpoint.errors import InvalidParams, InvalidRequest, Overloaded, ResourceNotFound, quote
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol import jsonrpc
from mcp_endpoint.protocol.jsonrpc import JsonObject, encode_notification
from mcp_endpoint.protocol.session import Invocation
from mcp_endpoint.tasks.methods import require_extension
from mcp_endpoint.tasks.registry import Tasks, UnknownTask

SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"

_LIST_FILTERS: Mapping[ListName, str] = {
    "tools": "toolsListChanged",
    "prompts": "promptsListChanged",
    "resources": "resourcesListChanged",
}
_LONGEST_URI = 8192  # A subscription holds its URI for as long as it lasts.

_Send = Callable[[str, JsonObject], Awaitable[None]]


class Subscriptions:
    """A client is granted what it asked for, if that is advertised and is its to read."""

    def __init__(self, catalogue: Catalogue, tasks: Tasks, limits: Limits) -> None:
        self._catalogue = catalogue
        self._tasks = tasks
        self._limits = limits
        self._listeners = 0
        self._closed = asyncio.Event()

    def close(self) -> None:
        """Have every listen stream send its closing result."""
        self._closed.set()

    async def listen(self, call: Invocation) -> JsonObject:
        wanted = jsonrpc.optional_object(call.params, "notifications")
        meta = {SUBSCRIPTION_ID: call.request.id}

        async def send(method: str, details: JsonObject) -> None:
            await call.context.link.notify(method, {**details, "_meta": meta})

        with self._listening(), closing(Mailbox()) as mailbox:
            agreed = await self._agree_to(wanted, mailbox, call)
            await send("notifications/subscriptions/acknowledged", {"notifications": agreed})
            if agreed:
                await first_of(
                    self._deliver(mailbox, agreed.get("taskIds", ()), send, call),
                    call.channel.closing.wait(),
                    self._closed.wait(),
                )
                farewell = {"requestId": call.request.id, "_meta": meta}
                call.afterword = encode_notification("notifications/cancelled", farewell)
        return {"_meta": meta}

    def follow_lists(self, call: Invocation) -> None:
        """A session hears of every list that may change, without asking."""
        for name in self._open_lists(call.context):
            self._follow_list(name, call.channel.session.mailbox)

    async def subscribe(self, call: Invocation) -> JsonObject:
        uri = jsonrpc.required_text(call.params, "uri")
        session = call.channel.session
        if session.revision is None:
            raise InvalidRequest("resources/subscribe needs a session: send initialize first")
        if (topic := await self._open_topic(uri, call.context)) is None:
            raise ResourceNotFound(f"no resource to subscribe to at {quote(uri)}", {"uri": uri})
        self._require_room(uri, session.mailbox)
        if session.amend:
            await session.amend("subscribe", uri)
        self._follow_resource(uri, topic, session.mailbox)
        return {}

    async def unsubscribe(self, call: Invocation) -> JsonObject:
        session, uri = call.channel.session, jsonrpc.required_text(call.params, "uri")
        if session.amend and len(uri) <= _LONGEST_URI:
            await session.amend("unsubscribe", uri)
        session.mailbox.unsubscribe(uri)
        return {}

    async def adopt(
        self, uris: Collection[str], mailbox: Mailbox, context: Context
    ) -> list[Hashable]:
        """Follow just what a session was granted on any replica. Returns the new keys."""
        topics = {uri: await self._open_topic(uri, context) for uri in uris if uri not in mailbox}
        before = set(mailbox)
        for key in before:
            if isinstance(key, str) and key not in uris:
                mailbox.unsubscribe(key)
        for name in self._open_lists(context):
            self._follow_list(name, mailbox)
        for uri, topic in topics.items():
            if topic is not None:
                self._follow_resource(uri, topic, mailbox)
        return [key for key in mailbox if key not in before]

    @contextmanager
    def _listening(self) -> Iterator[None]:
        if self._listeners >= self._limits.streams.value:
            raise Overloaded(f"the server is at {self._limits.streams.describe('open streams')}")
        self._listeners += 1
        try:
            yield
        finally:
            self._listeners -= 1

    async def _agree_to(self, wanted: JsonObject, mailbox: Mailbox, call: Invocation) -> JsonObject:
        catalogue = self._catalogue
        uris = self._named(wanted, "resourceSubscriptions") if catalogue.has_topics else ()
        task_ids = self._named(wanted, "taskIds") if catalogue.has_tasks else ()
        if task_ids:
            require_extension(call.context, '"taskIds"')
        agreed: JsonObject = {}
        for name, flag in _LIST_FILTERS.items():
            if name in self._open_lists(call.context) and wanted.get(flag) is True:
                self._follow_list(name, mailbox)
                agreed[flag] = True
        for uri in uris:
            if (topic := await self._open_topic(uri, call.context)) is not None:
                self._require_room(uri, mailbox)
                self._follow_resource(uri, topic, mailbox)
                agreed.setdefault("resourceSubscriptions", []).append(uri)
        for task_id in task_ids:
            with suppress(UnknownTask):
                await self._tasks.find(task_id, call)
                agreed.setdefault("taskIds", []).append(task_id)
        return agreed

    def _named(self, wanted: JsonObject, member: str) -> Sequence[str]:
        names, limit = jsonrpc.optional_texts(wanted, member), self._limits.client_subscriptions
        if len(names) > limit.value:
            raise InvalidParams(f'"{member}" is over {limit.describe("subscriptions")}')
        return list(dict.fromkeys(names))

    async def _deliver(
        self, mailbox: Mailbox, task_ids: Sequence[str], send: _Send, call: Invocation
    ) -> None:
        """Ends only if tasks are all that it follows, and they have all finished."""
        pushes = [self._push_task(task_id, send, call) for task_id in task_ids]
        await all_of(*pushes, *([mailbox.deliver(send)] if len(mailbox) else []))

    async def _push_task(self, task_id: str, send: _Send, call: Invocation) -> None:
        """The present state comes first, as the task may have moved on since it was created."""
        rules = call.revision.era.tasks
        with suppress(UnknownTask):
            async for state in self._tasks.follow(task_id, call):
                await send(rules.notification, state.details(rules))

    def _open_lists(self, context: Context) -> list[ListName]:
        changing = self._catalogue.changing_lists
        return [name for name in changing if self._catalogue.may_follow(name, context.principal)]

    def _follow_list(self, name: ListName, mailbox: Mailbox) -> None:
        notice = Notice(f"notifications/{name}/list_changed", {})
        mailbox.subscribe(("list", name), self._catalogue.list_topics, name, notice)

    def _follow_resource(self, uri: str, topic: Hashable, mailbox: Mailbox) -> None:
        notice = Notice("notifications/resources/updated", {"uri": uri})
        mailbox.subscribe(uri, self._catalogue.resource_topics, topic, notice)

    async def _open_topic(self, uri: str, context: Context) -> Hashable | None:
        """None unless there is one, and the client may follow it."""
        topic = await self._topic_of(uri, context) if len(uri) <= _LONGEST_URI else None
        if topic is None or not self._catalogue.may_follow(topic, context.principal):
            return None
        return topic

    async def _topic_of(self, uri: str, context: Context) -> Hashable | None:
        source = self._catalogue.source_of(uri)
        if isinstance(source, Resource):
            return source.topic
        if source is None or source.topic_of is None:
            return None
        try:
            return await source.topic_of(uri, context)
        except InvalidParams:  # As the handler of a read would, for a URI that makes no sense.
            return None

    def _require_room(self, uri: str, mailbox: Mailbox) -> None:
        if uri in mailbox:
            return
        topics = self._catalogue.resource_topics
        own, shared = self._limits.client_subscriptions, self._limits.subscriptions
        if topics.count_of(mailbox) >= own.value:
            raise InvalidParams(f"the client is at {own.describe('subscriptions')}")
        if topics.count >= shared.value:
            raise Overloaded(f"the server is at {shared.describe('subscriptions')}")
