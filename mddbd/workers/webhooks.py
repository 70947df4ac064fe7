"""Taking one webhook through the change log, an event at a time.

Delivering every webhook: a courier for each, and one commit for the progress of all.
"""

import asyncio
import logging
import random
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import aiohttp
import orjson

from config.settings import Settings
from mddbd.operations.changes import EVENT_NAMES, DocumentEvent, GapEvent, next_events
from mddbd.operations.fields import DocumentView
from mddbd.operations.webhooks import objection_to
from mddbd.outbound import DeliveryFailed, Message, guarded_session, send
from storage.errors import Failure
from storage.store import Store
from storage.supervisor import supervise, supervised
from storage.webhooks import Progress, State, Webhook
from storage.write.invalidation import CacheName

logger = logging.getLogger(__name__)

LONGEST_WAIT_SECONDS = 300
MAX_TEXT_BYTES = 1024 * 1024
MOST_REJECTIONS = 10
"""Of one event, before a gap is offered in its place."""
_TOO_LARGE = 413
_REJECTIONS = (400, _TOO_LARGE, 422)
"""These blame what was sent, and not the receiver or the way to it."""


class WebhookSender:
    def __init__(
        self, webhook: Webhook, store: Store, settings: Settings, note: Callable[[Progress], None]
    ) -> None:
        self._webhook = webhook
        self._store = store
        self._settings = settings
        self._note = note
        self._progress = webhook.progress
        self._rejections: Counter[int | None] = Counter()
        """By status, since the last delivery."""

    async def run(self) -> None:
        """Each attempt reads the log afresh, so it never sends what has been erased meanwhile."""
        async with guarded_session(self._settings) as session:
            while True:
                try:
                    await self._until_allowed()
                    await self._deliver_some(session)
                except DeliveryFailed as undelivered:
                    await self._back_off(str(undelivered), undelivered.retry_after)
                except Exception:
                    self._stall("retrying", "internal server error: see the server's log")
                    raise

    async def _until_allowed(self) -> None:
        accounts = self._store.accounts
        version = accounts.version
        while objection := await objection_to(self._webhook, self._store, self._settings):
            self._stall("suspended", objection)
            await accounts.wait_past(version)
            version = accounts.version
        if self._progress.state == "suspended":
            self._update(state="active")

    async def _deliver_some(self, session: aiohttp.ClientSession) -> None:
        webhook = self._webhook
        events, position = await next_events(self._store.log, self._progress.position)
        wanted: list[DocumentEvent | GapEvent] = [
            each
            for each in events
            if each.event in webhook.events and webhook.collection in (None, each.collection)
        ]
        for event in wanted if events else [GapEvent(position=position)]:
            message = await self._message(event)
            if await objection_to(webhook, self._store, self._settings):
                return
            try:
                await self._send(session, message)
            except DeliveryFailed as undelivered:
                if not self._is_hopeless(event, undelivered):
                    raise
                await self._pass_over(session, event.position, undelivered)
            self._rejections.clear()
            self._update(
                position=event.position, state="active", failures=0, last_delivered_at=self._now()
            )
        self._update(position=position, state="active", failures=0)

    async def _send(self, session: aiohttp.ClientSession, message: Message) -> None:
        webhook, seconds = self._webhook, self._settings.webhook_timeout
        await send(session, webhook.url, message, seconds=seconds, secret=webhook.secret)

    def _is_hopeless(self, event: DocumentEvent | GapEvent, undelivered: DeliveryFailed) -> bool:
        if isinstance(event, DocumentEvent) and undelivered.status in _REJECTIONS:
            self._rejections[undelivered.status] += 1
            return self._rejections.total() >= MOST_REJECTIONS
        return False

    async def _pass_over(
        self, session: aiohttp.ClientSession, position: int, rejection: DeliveryFailed
    ) -> None:
        """Only if the receiver takes a gap for it, so one that rejects everything loses nothing."""
        reason = f"the event at position {position} is passed over, since {rejection} each time"
        gap = GapEvent(position=position, detail=f"{reason}: read again what you rely on")
        await self._send(session, await self._message(gap))
        logger.warning("webhook %s: %s", self._webhook.id, reason)
        self._update(last_error=reason, last_error_at=self._now())

    async def _message(self, event: DocumentEvent | GapEvent) -> Message:
        fields = event.model_dump(by_alias=True, exclude_none=True)
        # With the commit's ID, since a copied or failed-over database may reuse a position.
        commit_ids = await self._store.log.commit_ids(event.position, event.position)
        message_id = f"msg_{self._webhook.id}_{event.position}_{commit_ids.get(event.position, 0)}"
        if isinstance(event, GapEvent):
            fields["timestamp"] = self._now()
            message_id += "_gap"
        elif event.revision is not None:
            fields |= await self._document(event)
        headers = {"X-MDDB-Event": event.event, "X-MDDB-Webhook-ID": self._webhook.id}
        return Message(message_id, orjson.dumps(fields), headers)

    async def _document(self, event: DocumentEvent) -> dict[str, object]:
        """As that change left it, unless its revision has been erased."""
        read = self._store.documents.at_revisions
        found = await read([event.position], with_body=False)
        if found and found[0].size <= MAX_TEXT_BYTES and not self._rejections[_TOO_LARGE]:
            found = await read([event.position])
        if not found:
            return {}
        view = DocumentView.of(found[0]._replace(key=event.key, deleted_at=None))
        cut = {"truncated": True} if view.content_md is None else {}
        return {"document": view.model_dump(by_alias=True, exclude_none=True), **cut}

    async def _back_off(self, reason: str, asked_for: int = 0) -> None:
        doubled = self._settings.webhook_backoff * 2 ** min(self._progress.failures, 30)
        self._stall("retrying", reason)
        self._update(failures=self._progress.failures + 1)
        await asyncio.sleep(
            min(max(doubled * random.uniform(1, 1.2), asked_for), LONGEST_WAIT_SECONDS)
        )

    def _stall(self, state: State, reason: str) -> None:
        if (state, reason) != (self._progress.state, self._progress.last_error):
            logger.warning("webhook %s is %s: %s", self._webhook.id, state, reason)
        elif state == "suspended":
            return
        self._update(state=state, last_error=reason, last_error_at=self._now())

    def _update(self, **fields: Any) -> None:
        self._progress = self._progress._replace(**fields)
        self._note(self._progress)

    def _now(self) -> int:
        return int(self._store.options.clock())


_SAVE_SECONDS = 1
"""Between commits of progress. What was delivered since the last is sent again after a crash."""


@asynccontextmanager
async def delivering(store: Store, settings: Settings) -> AsyncIterator[None]:
    """One replica does it at a time, and another goes on from where that one stopped."""
    deliver = partial(_deliver, store, settings)
    # One that delivers nothing must not keep the duty from the others.
    work = (
        partial(store.run_as_leader, "webhooks", deliver) if settings.webhook_delivery else deliver
    )
    async with supervised("webhooks", work):
        yield


async def _deliver(store: Store, settings: Settings) -> None:
    await _WebhookDispatcher(store, settings).run()


class _WebhookDispatcher:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._couriers: dict[str, asyncio.Task[None]] = {}
        self._unsaved: dict[str, Progress] = {}
        self._has_news = asyncio.Event()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                # Supervised apart, so that one's failure interrupts no delivery in progress.
                group.create_task(supervise("webhook progress", self._keep_saving))
                group.create_task(supervise("webhook list", partial(self._follow_list, group)))
        finally:
            try:
                await self._save()
            except Failure as failure:
                logger.warning("the progress of webhooks was not saved: %s", failure)

    async def _follow_list(self, group: asyncio.TaskGroup) -> None:
        while True:
            version = self._store.caches.version(CacheName.WEBHOOKS)
            await self._match_couriers(group)
            await self._store.caches.wait_past(CacheName.WEBHOOKS, version)

    async def _match_couriers(self, group: asyncio.TaskGroup) -> None:
        webhooks = self._store.webhooks
        if self._settings.auth_enabled:
            await webhooks.lapse()
        wanted = {
            each.id: each
            for each in await webhooks.every()
            if self._settings.webhook_delivery and set(each.events) & set(EVENT_NAMES.values())
        }
        await self._store.caches.catch_up()  # A position may be past the log as it was known.
        for gone in self._couriers.keys() - wanted:
            self._couriers.pop(gone).cancel()
        for new in wanted.keys() - self._couriers:
            courier = WebhookSender(
                wanted[new], self._store, self._settings, partial(self._note, new)
            )
            self._couriers[new] = group.create_task(supervise("webhook delivery", courier.run))

    def _note(self, webhook_id: str, progress: Progress) -> None:
        self._unsaved[webhook_id] = progress
        self._has_news.set()

    async def _keep_saving(self) -> None:
        while True:
            await self._has_news.wait()
            await self._save()
            await asyncio.sleep(_SAVE_SECONDS)

    async def _save(self) -> None:
        if saving := dict(self._unsaved):
            await self._store.webhooks.save(saving)
        self._unsaved = {k: each for k, each in self._unsaved.items() if each != saving.get(k)}
        if not self._unsaved:
            self._has_news.clear()
