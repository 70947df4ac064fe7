"""In-process publish/subscribe for MCP notifications, with one coalescing queue per client."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Any, NamedTuple, NoReturn

_DEBOUNCE_SECONDS = 0.02
_MAX_PENDING_FOR_OFFER = 100


class PendingNotification(NamedTuple):
    """A notification that waits to be sent to a client."""

    method: str
    params: dict[str, Any]


class SubscriptionIndex:
    """All clients' subscriptions, by topic."""

    def __init__(self) -> None:
        self.count = 0
        self._counts = Counter[NotificationQueue]()
        self._subscribers: dict[Hashable, set[tuple[NotificationQueue, Hashable]]] = {}

    def count_for(self, queue: "NotificationQueue") -> int:
        return self._counts[queue]

    def publish(self, topic: Hashable) -> None:
        for queue, key in self._subscribers.get(topic, ()):
            queue.trigger(key)

    def publish_all(self) -> None:
        for topic in self._subscribers:
            self.publish(topic)

    def add(self, topic: Hashable, queue: "NotificationQueue", key: Hashable) -> None:
        self._subscribers.setdefault(topic, set()).add((queue, key))
        self.count += 1
        self._counts[queue] += 1

    def remove(self, topic: Hashable, queue: "NotificationQueue", key: Hashable) -> None:
        self._subscribers[topic].remove((queue, key))
        self.count -= 1
        self._counts[queue] -= 1
        if not self._counts[queue]:
            del self._counts[queue]
        if not self._subscribers[topic]:
            del self._subscribers[topic]


class _Subscription(NamedTuple):
    topics: SubscriptionIndex
    topic: Hashable
    notification: PendingNotification


class NotificationQueue:
    """One client's subscriptions and its pending notifications.

    Notifications are coalesced: at most one is pending per key, so a burst of changes cannot
    grow the queue.
    """

    def __init__(self) -> None:
        self._subscriptions: dict[Hashable, _Subscription] = {}
        self._pending: dict[Hashable, PendingNotification] = {}
        self._consumers: list[asyncio.Event] = []
        self._closed = False

    def __len__(self) -> int:
        return len(self._subscriptions)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._subscriptions)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._subscriptions

    def subscribe(
        self,
        key: Hashable,
        topics: SubscriptionIndex,
        topic: Hashable,
        notification: PendingNotification,
    ) -> None:
        """Queue the notification whenever the topic is published."""
        if self._closed:
            return
        self._remove_subscription(key)
        self._subscriptions[key] = _Subscription(topics, topic, notification)
        topics.add(topic, self, key)

    def unsubscribe(self, key: Hashable) -> None:
        self._remove_subscription(key)
        self._pending.pop(key, None)

    def trigger(self, key: Hashable) -> None:
        """Queue the notification of the subscription with this key."""
        self._enqueue(key, self._subscriptions[key].notification)

    def trigger_all(self) -> None:
        for key in self._subscriptions:
            self.trigger(key)

    def offer(self, key: Hashable, notification: PendingNotification) -> None:
        """Queue a best-effort notification, which is dropped if too many are pending."""
        if not self._closed and (
            key in self._pending or len(self._pending) < _MAX_PENDING_FOR_OFFER
        ):
            self._enqueue(key, notification)

    async def deliver(self, send: Callable[[str, dict[str, Any]], Awaitable[None]]) -> NoReturn:
        """Send notifications as they are queued, until cancelled.

        With several consumers, the newest gets them, since an older connection may be dead.
        """
        self._consumers.append(has_pending := asyncio.Event())
        try:
            self._wake_consumer()
            while True:
                await has_pending.wait()
                has_pending.clear()
                for key in list(self._pending):
                    if notification := self._pending.pop(key, None):
                        await send(*notification)
                await asyncio.sleep(_DEBOUNCE_SECONDS)  # Debounce, so that a burst coalesces.
        finally:
            self._consumers.remove(has_pending)
            self._wake_consumer()

    def close(self) -> None:
        self._closed = True
        for key in list(self._subscriptions):
            self._remove_subscription(key)
        self._pending.clear()

    def _enqueue(self, key: Hashable, notification: PendingNotification) -> None:
        self._pending[key] = notification
        self._wake_consumer()

    def _wake_consumer(self) -> None:
        if self._pending and self._consumers:
            self._consumers[-1].set()

    def _remove_subscription(self, key: Hashable) -> None:
        if subscription := self._subscriptions.pop(key, None):
            subscription.topics.remove(subscription.topic, self, key)
