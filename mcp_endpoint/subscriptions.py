"""Subscriptions to resources, lists and tasks, on `subscriptions/listen` or in a session."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from mcp_endpoint.api.catalogue import Catalogue, ListName
from mcp_endpoint.api.context import Context
from mcp_endpoint.api.entries import Resource
from mcp_endpoint.api.pubsub import NotificationQueue, PendingNotification
from mcp_endpoint.concurrency import all_of, first_of
from mcp_endpoint.errors import InvalidParams, InvalidRequest, Overloaded, ResourceNotFound, quote
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol import jsonrpc
from mcp_endpoint.protocol.jsonrpc import JsonObject, encode_notification
from mcp_endpoint.protocol.session import Invocation
from mcp_endpoint.tasks.methods import require_extension
from mcp_endpoint.tasks.registry import TaskRegistry, UnknownTask

SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"

_LIST_FILTERS: Mapping[ListName, str] = {
    "tools": "toolsListChanged",
    "prompts": "promptsListChanged",
    "resources": "resourcesListChanged",
}
_MAX_URI_LENGTH = 8192  # A subscription holds its URI for as long as it lasts.

_Send = Callable[[str, JsonObject], Awaitable[None]]


class Subscriptions:
    """The subscription methods of both eras.

    A subscription is accepted only if the server advertises it and the caller may read its target.
    """

    def __init__(self, catalogue: Catalogue, tasks: TaskRegistry, limits: Limits) -> None:
        self._catalogue = catalogue
        self._tasks = tasks
        self._limits = limits
        self._listener_count = 0
        self._closed = asyncio.Event()

    def close(self) -> None:
        """End every `subscriptions/listen` request with its closing result."""
        self._closed.set()

    async def listen(self, call: Invocation) -> JsonObject:
        """Serve `subscriptions/listen`: acknowledge the accepted filter, then notify."""
        requested = jsonrpc.optional_object(call.params, "notifications")
        meta = {SUBSCRIPTION_ID: call.request.id}

        async def send(method: str, details: JsonObject) -> None:
            await call.context.link.notify(method, {**details, "_meta": meta})

        with self._listener_slot(), closing(NotificationQueue()) as queue:
            accepted = await self._accept_filter(requested, queue, call)
            await send("notifications/subscriptions/acknowledged", {"notifications": accepted})
            if accepted:
                await first_of(
                    self._deliver(queue, accepted.get("taskIds", ()), send, call),
                    call.channel.closing.wait(),
                    self._closed.wait(),
                )
                cancellation = {"requestId": call.request.id, "_meta": meta}
                call.trailing_message = encode_notification("notifications/cancelled", cancellation)
        return {"_meta": meta}

    def subscribe_to_lists(self, call: Invocation) -> None:
        """Subscribe a new session to every list that may change, as `listChanged` promises."""
        for name in self._permitted_lists(call.context):
            self._subscribe_to_list(name, call.channel.session.notifications)

    async def subscribe(self, call: Invocation) -> JsonObject:
        uri = jsonrpc.required_string(call.params, "uri")
        session = call.channel.session
        if session.revision is None:
            raise InvalidRequest("resources/subscribe needs a session: send initialize first")
        if (topic := await self._permitted_topic(uri, call.context)) is None:
            raise ResourceNotFound(f"no resource to subscribe to at {quote(uri)}", {"uri": uri})
        self._check_limits(uri, session.notifications)
        if session.store_update:
            await session.store_update("subscribe", uri)
        self._subscribe_to_resource(uri, topic, session.notifications)
        return {}

    async def unsubscribe(self, call: Invocation) -> JsonObject:
        session, uri = call.channel.session, jsonrpc.required_string(call.params, "uri")
        if session.store_update and len(uri) <= _MAX_URI_LENGTH:
            await session.store_update("unsubscribe", uri)
        session.notifications.unsubscribe(uri)
        return {}

    async def synchronize(
        self, uris: Collection[str], queue: NotificationQueue, context: Context
    ) -> list[Hashable]:
        """Make a queue's subscriptions match those of a stored session. Returns the new keys."""
        topics = {
            uri: await self._permitted_topic(uri, context) for uri in uris if uri not in queue
        }
        before = set(queue)
        for key in before:
            if isinstance(key, str) and key not in uris:
                queue.unsubscribe(key)
        for name in self._permitted_lists(context):
            self._subscribe_to_list(name, queue)
        for uri, topic in topics.items():
            if topic is not None:
                self._subscribe_to_resource(uri, topic, queue)
        return [key for key in queue if key not in before]

    @contextmanager
    def _listener_slot(self) -> Iterator[None]:
        if self._listener_count >= self._limits.streams.value:
            raise Overloaded(f"the server is at {self._limits.streams.describe('open streams')}")
        self._listener_count += 1
        try:
            yield
        finally:
            self._listener_count -= 1

    async def _accept_filter(
        self, requested: JsonObject, queue: NotificationQueue, call: Invocation
    ) -> JsonObject:
        catalogue = self._catalogue
        uris = (
            self._parse_filter_list(requested, "resourceSubscriptions")
            if catalogue.has_topics
            else ()
        )
        task_ids = self._parse_filter_list(requested, "taskIds") if catalogue.has_tasks else ()
        if task_ids:
            require_extension(call.context, '"taskIds"')
        accepted: JsonObject = {}
        for name, flag in _LIST_FILTERS.items():
            if name in self._permitted_lists(call.context) and requested.get(flag) is True:
                self._subscribe_to_list(name, queue)
                accepted[flag] = True
        for uri in uris:
            if (topic := await self._permitted_topic(uri, call.context)) is not None:
                self._check_limits(uri, queue)
                self._subscribe_to_resource(uri, topic, queue)
                accepted.setdefault("resourceSubscriptions", []).append(uri)
        for task_id in task_ids:
            with suppress(UnknownTask):
                await self._tasks.find(task_id, call)
                accepted.setdefault("taskIds", []).append(task_id)
        return accepted

    def _parse_filter_list(self, requested: JsonObject, member: str) -> Sequence[str]:
        names, limit = (
            jsonrpc.optional_strings(requested, member),
            self._limits.client_subscriptions,
        )
        if len(names) > limit.value:
            raise InvalidParams(f'"{member}" is over {limit.describe("subscriptions")}')
        return list(dict.fromkeys(names))

    async def _deliver(
        self, queue: NotificationQueue, task_ids: Sequence[str], send: _Send, call: Invocation
    ) -> None:
        """Send notifications. Returns only if just tasks were subscribed to, and all finish."""
        senders = [self._send_task_states(task_id, send, call) for task_id in task_ids]
        await all_of(*senders, *([queue.deliver(send)] if len(queue) else []))

    async def _send_task_states(self, task_id: str, send: _Send, call: Invocation) -> None:
        """Send a task's current state, which may have changed since creation, then each change."""
        rules = call.revision.era.tasks
        with suppress(UnknownTask):
            async for state in self._tasks.watch(task_id, call):
                await send(rules.notification, state.details(rules))

    def _permitted_lists(self, context: Context) -> list[ListName]:
        changing = self._catalogue.changing_lists
        return [name for name in changing if self._catalogue.may_follow(name, context.principal)]

    def _subscribe_to_list(self, name: ListName, queue: NotificationQueue) -> None:
        notification = PendingNotification(f"notifications/{name}/list_changed", {})
        queue.subscribe(("list", name), self._catalogue.list_topics, name, notification)

    def _subscribe_to_resource(self, uri: str, topic: Hashable, queue: NotificationQueue) -> None:
        notification = PendingNotification("notifications/resources/updated", {"uri": uri})
        queue.subscribe(uri, self._catalogue.resource_topics, topic, notification)

    async def _permitted_topic(self, uri: str, context: Context) -> Hashable | None:
        """Return the URI's topic, or `None` if it has none or the caller may not subscribe."""
        topic = await self._resolve_topic(uri, context) if len(uri) <= _MAX_URI_LENGTH else None
        if topic is None or not self._catalogue.may_follow(topic, context.principal):
            return None
        return topic

    async def _resolve_topic(self, uri: str, context: Context) -> Hashable | None:
        source = self._catalogue.source_of(uri)
        if isinstance(source, Resource):
            return source.topic
        if source is None or source.topic_of is None:
            return None
        try:
            return await source.topic_of(uri, context)
        except InvalidParams:  # A malformed URI, which a read would reject in the same way.
            return None

    def _check_limits(self, uri: str, queue: NotificationQueue) -> None:
        if uri in queue:
            return
        topics = self._catalogue.resource_topics
        per_client, overall = self._limits.client_subscriptions, self._limits.subscriptions
        if topics.count_for(queue) >= per_client.value:
            raise InvalidParams(f"the client is at {per_client.describe('subscriptions')}")
        if topics.count >= overall.value:
            raise Overloaded(f"the server is at {overall.describe('subscriptions')}")
