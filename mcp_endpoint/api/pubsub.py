"""Who wants to hear of which change, and what each of them has yet to be told."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Any, NamedTuple, NoReturn

_PAUSE_SECONDS = 0.02
_MOST_OFFERS = 100


class Notice(NamedTuple):
    method: str
    params: dict[str, Any]


class Topics:
    """The subscriptions of every mailbox, by topic."""

    def __init__(self) -> None:
        self.count = 0
        self._counts = Counter[Mailbox]()
        self._readers: dict[Hashable, set[tuple[Mailbox, Hashable]]] = {}

    def count_of(self, mailbox: "Mailbox") -> int:
        return self._counts[mailbox]

    def publish(self, topic: Hashable) -> None:
        for mailbox, key in self._readers.get(topic, ()):
            mailbox.mark(key)

    def publish_all(self) -> None:
        for topic in self._readers:
            self.publish(topic)

    def add(self, topic: Hashable, mailbox: "Mailbox", key: Hashable) -> None:
        self._readers.setdefault(topic, set()).add((mailbox, key))
        self.count += 1
        self._counts[mailbox] += 1

    def remove(self, topic: Hashable, mailbox: "Mailbox", key: Hashable) -> None:
        self._readers[topic].remove((mailbox, key))
        self.count -= 1
        self._counts[mailbox] -= 1
        if not self._counts[mailbox]:
            del self._counts[mailbox]
        if not self._readers[topic]:
            del self._readers[topic]


class _Subscription(NamedTuple):
    topics: Topics
    topic: Hashable
    notice: Notice


class Mailbox:
    """One client's subscriptions, and the notices that wait for it.

    At most one notice waits under each key, so no burst of changes can make it grow.
    """

    def __init__(self) -> None:
        self._subscriptions: dict[Hashable, _Subscription] = {}
        self._waiting: dict[Hashable, Notice] = {}
        self._readers: list[asyncio.Event] = []
        self._closed = False

    def __len__(self) -> int:
        return len(self._subscriptions)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._subscriptions)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._subscriptions

    def subscribe(self, key: Hashable, topics: Topics, topic: Hashable, notice: Notice) -> None:
        """Receive the notice whenever the topic is published."""
        if self._closed:
            return
        self._leave_topic(key)
        self._subscriptions[key] = _Subscription(topics, topic, notice)
        topics.add(topic, self, key)

    def unsubscribe(self, key: Hashable) -> None:
        self._leave_topic(key)
        self._waiting.pop(key, None)

    def mark(self, key: Hashable) -> None:
        self._put(key, self._subscriptions[key].notice)

    def mark_all(self) -> None:
        for key in self._subscriptions:
            self.mark(key)

    def offer(self, key: Hashable, notice: Notice) -> None:
        """Leave a notice that a client can do without. It is dropped if many wait already."""
        if not self._closed and (key in self._waiting or len(self._waiting) < _MOST_OFFERS):
            self._put(key, notice)

    async def deliver(self, send: Callable[[str, dict[str, Any]], Awaitable[None]]) -> NoReturn:
        """Send each notice as it comes, until cancelled.

        Of several readers the newest gets them, since an older one's connection may be dead.
        """
        self._readers.append(has_mail := asyncio.Event())
        try:
            self._wake_reader()
            while True:
                await has_mail.wait()
                has_mail.clear()
                for key in list(self._waiting):
                    if notice := self._waiting.pop(key, None):
                        await send(*notice)
                await asyncio.sleep(_PAUSE_SECONDS)  # Lets a burst gather into one notice.
        finally:
            self._readers.remove(has_mail)
            self._wake_reader()

    def close(self) -> None:
        self._closed = True
        for key in list(self._subscriptions):
            self._leave_topic(key)
        self._waiting.clear()

    def _put(self, key: Hashable, notice: Notice) -> None:
        self._waiting[key] = notice
        self._wake_reader()

    def _wake_reader(self) -> None:
        if self._waiting and self._readers:
            self._readers[-1].set()

    def _leave_topic(self, key: Hashable) -> None:
        if subscription := self._subscriptions.pop(key, None):
            subscription.topics.remove(subscription.topic, self, key)
