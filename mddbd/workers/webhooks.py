"""Webhook delivery: at least once, in order, with exponential backoff.

Each webhook has a `WebhookSender`, which follows the change log one event at a time. The dispatcher
starts and stops the senders, and saves the progress of all of them in one commit.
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
from mddbd.operations.webhooks import check_owner_access
from mddbd.outbound import DeliveryFailed, WebhookMessage, guarded_session, send
from storage.errors import Failure
from storage.store import Store
from storage.supervisor import supervise, supervised
from storage.webhooks import DeliveryProgress, Webhook, WebhookState
from storage.write.invalidation import CacheName

logger = logging.getLogger(__name__)

MAX_BACKOFF_SECONDS = 300
MAX_TEXT_BYTES = 1024 * 1024
MAX_REJECTIONS = 10
"""How many times one event may be rejected before a gap event is sent in its place."""
_SAVE_SECONDS = 1
"""The interval between saves of progress. After a crash, events since the last are sent again."""
_TOO_LARGE = 413
_REJECTION_STATUSES = (400, _TOO_LARGE, 422)
"""The statuses that blame the event itself, and not the receiver or the network."""


@asynccontextmanager
async def deliver_webhooks(store: Store, settings: Settings) -> AsyncIterator[None]:
    """Deliver webhooks while this replica is the leader. The next leader resumes delivery."""
    deliver = partial(_deliver, store, settings)
    # A replica with delivery turned off must not keep the leader lock from the others.
    work = (
        partial(store.run_as_leader, "webhooks", deliver) if settings.webhook_delivery else deliver
    )
    async with supervised("webhooks", work):
        yield


async def _deliver(store: Store, settings: Settings) -> None:
    await _WebhookDispatcher(store, settings).run()


class WebhookSender:
    """Delivers one webhook's events, and reports each change of progress to `on_progress`."""

    def __init__(
        self,
        webhook: Webhook,
        store: Store,
        settings: Settings,
        on_progress: Callable[[DeliveryProgress], None],
    ) -> None:
        self._webhook = webhook
        self._store = store
        self._settings = settings
        self._on_progress = on_progress
        self._progress = webhook.progress
        self._rejections: Counter[int | None] = Counter()
        """The rejections since the last delivery, by HTTP status."""

    async def run(self) -> None:
        """Deliver until cancelled. Each attempt rereads the log, so erased data is never sent."""
        async with guarded_session(self._settings) as session:
            while True:
                try:
                    await self._wait_until_permitted()
                    await self._deliver_batch(session)
                except DeliveryFailed as failure:
                    await self._back_off(str(failure), failure.retry_after)
                except Exception:
                    self._record_error("retrying", "internal server error: see the server's log")
                    raise

    async def _wait_until_permitted(self) -> None:
        """Stay suspended until the webhook's owner has permission to read its events."""
        accounts = self._store.accounts
        version = accounts.version
        while reason := await check_owner_access(self._webhook, self._store, self._settings):
            self._record_error("suspended", reason)
            await accounts.wait_for_change(version)
            version = accounts.version
        if self._progress.state == "suspended":
            self._update(state="active")

    async def _deliver_batch(self, session: aiohttp.ClientSession) -> None:
        webhook = self._webhook
        events, position = await next_events(self._store.log, self._progress.position)
        wanted: list[DocumentEvent | GapEvent] = [
            event
            for event in events
            if event.event in webhook.events and webhook.collection in (None, event.collection)
        ]
        for event in wanted if events else [GapEvent(position=position)]:
            message = await self._build_message(event)
            if await check_owner_access(webhook, self._store, self._settings):
                return
            try:
                await self._send(session, message)
            except DeliveryFailed as failure:
                if not self._should_skip(event, failure):
                    raise
                await self._skip_event(session, event.position, failure)
            self._rejections.clear()
            self._update(
                position=event.position, state="active", failures=0, last_delivered_at=self._now()
            )
        self._update(position=position, state="active", failures=0)

    async def _send(self, session: aiohttp.ClientSession, message: WebhookMessage) -> None:
        webhook, seconds = self._webhook, self._settings.webhook_timeout
        await send(session, webhook.url, message, seconds=seconds, secret=webhook.secret)

    def _should_skip(self, event: DocumentEvent | GapEvent, failure: DeliveryFailed) -> bool:
        """Count a rejection, and return whether the event has had too many."""
        if isinstance(event, DocumentEvent) and failure.status in _REJECTION_STATUSES:
            self._rejections[failure.status] += 1
            return self._rejections.total() >= MAX_REJECTIONS
        return False

    async def _skip_event(
        self, session: aiohttp.ClientSession, position: int, rejection: DeliveryFailed
    ) -> None:
        """Skip an event by sending a gap in its place.

        If the gap is rejected too, this raises, so a receiver that rejects everything loses
        nothing.
        """
        reason = f"the event at position {position} is skipped, since {rejection} each time"
        gap = GapEvent(position=position, detail=f"{reason}: read again what you rely on")
        await self._send(session, await self._build_message(gap))
        logger.warning("webhook %s: %s", self._webhook.id, reason)
        self._update(last_error=reason, last_error_at=self._now())

    async def _build_message(self, event: DocumentEvent | GapEvent) -> WebhookMessage:
        fields = event.model_dump(by_alias=True, exclude_none=True)
        # The commit ID is included, since a copied or failed-over database may reuse a position.
        commit_ids = await self._store.log.commit_ids(event.position, event.position)
        message_id = f"msg_{self._webhook.id}_{event.position}_{commit_ids.get(event.position, 0)}"
        if isinstance(event, GapEvent):
            fields["timestamp"] = self._now()
            message_id += "_gap"
        elif event.revision is not None:
            fields |= await self._document_fields(event)
        headers = {"X-MDDB-Event": event.event, "X-MDDB-Webhook-ID": self._webhook.id}
        return WebhookMessage(message_id, orjson.dumps(fields), headers)

    async def _document_fields(self, event: DocumentEvent) -> dict[str, object]:
        """Return the document as the change left it, or nothing if that revision was erased."""
        read = self._store.documents.at_revisions
        documents = await read([event.position], with_body=False)
        if documents and documents[0].size <= MAX_TEXT_BYTES and not self._rejections[_TOO_LARGE]:
            documents = await read([event.position])
        if not documents:
            return {}
        view = DocumentView.from_document(documents[0]._replace(key=event.key, deleted_at=None))
        truncation = {"truncated": True} if view.content_md is None else {}
        return {"document": view.model_dump(by_alias=True, exclude_none=True), **truncation}

    async def _back_off(self, reason: str, retry_after: int = 0) -> None:
        backoff = self._settings.webhook_backoff * 2 ** min(self._progress.failures, 30)
        self._record_error("retrying", reason)
        self._update(failures=self._progress.failures + 1)
        await asyncio.sleep(
            min(max(backoff * random.uniform(1, 1.2), retry_after), MAX_BACKOFF_SECONDS)
        )

    def _record_error(self, state: WebhookState, reason: str) -> None:
        if (state, reason) != (self._progress.state, self._progress.last_error):
            logger.warning("webhook %s is %s: %s", self._webhook.id, state, reason)
        elif state == "suspended":
            return
        self._update(state=state, last_error=reason, last_error_at=self._now())

    def _update(self, **fields: Any) -> None:
        self._progress = self._progress._replace(**fields)
        self._on_progress(self._progress)

    def _now(self) -> int:
        return int(self._store.options.clock())


class _WebhookDispatcher:
    """Runs a `WebhookSender` for each registered webhook, and saves their progress."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._senders: dict[str, asyncio.Task[None]] = {}
        self._unsaved: dict[str, DeliveryProgress] = {}
        self._is_dirty = asyncio.Event()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                # Supervised separately, so that a failure in either interrupts no delivery.
                group.create_task(supervise("webhook progress", self._save_periodically))
                group.create_task(
                    supervise("webhook list", partial(self._watch_registrations, group))
                )
        finally:
            try:
                await self._save()
            except Failure as failure:
                logger.warning("the progress of webhooks was not saved: %s", failure)

    async def _watch_registrations(self, group: asyncio.TaskGroup) -> None:
        while True:
            version = self._store.caches.version(CacheName.WEBHOOKS)
            await self._reconcile_senders(group)
            await self._store.caches.wait_past(CacheName.WEBHOOKS, version)

    async def _reconcile_senders(self, group: asyncio.TaskGroup) -> None:
        webhooks = self._store.webhooks
        if self._settings.auth_enabled:
            await webhooks.suspend_anonymous()
        wanted = {
            webhook.id: webhook
            for webhook in await webhooks.list_all()
            if self._settings.webhook_delivery and set(webhook.events) & set(EVENT_NAMES.values())
        }
        await self._store.caches.catch_up()  # A position may be past the cached head of the log.
        for webhook_id in self._senders.keys() - wanted:
            self._senders.pop(webhook_id).cancel()
        for webhook_id in wanted.keys() - self._senders:
            sender = WebhookSender(
                wanted[webhook_id],
                self._store,
                self._settings,
                partial(self._record_progress, webhook_id),
            )
            self._senders[webhook_id] = group.create_task(supervise("webhook delivery", sender.run))

    def _record_progress(self, webhook_id: str, progress: DeliveryProgress) -> None:
        self._unsaved[webhook_id] = progress
        self._is_dirty.set()

    async def _save_periodically(self) -> None:
        while True:
            await self._is_dirty.wait()
            await self._save()
            await asyncio.sleep(_SAVE_SECONDS)

    async def _save(self) -> None:
        if saving := dict(self._unsaved):
            await self._store.webhooks.save_progress(saving)
        self._unsaved = {
            webhook_id: progress
            for webhook_id, progress in self._unsaved.items()
            if progress != saving.get(webhook_id)
        }
        if not self._unsaved:
            self._is_dirty.clear()
