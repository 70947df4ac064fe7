"""Taking one webhook through the change log, an event at a time."""

import asyncio
import logging
import random
from collections import Counter
from collections.abc import Callable
from typing import Any

import aiohttp
import orjson

from config.settings import Settings
from mddbd.operations.events.following import DocumentEvent, GapEvent, next_events
from mddbd.operations.events.sponsors import objection_to
from mddbd.operations.views import DocumentView
from mddbd.outbound.guard import guarded_session
from mddbd.outbound.sending import Message, Undelivered, send
from storage.ongoing.webhooks import Progress, State, Webhook
from storage.store import Store

logger = logging.getLogger(__name__)

LONGEST_WAIT_SECONDS = 300
MAX_TEXT_BYTES = 1024 * 1024
MOST_REJECTIONS = 10
"""Of one event, before a gap is offered in its place."""
_TOO_LARGE = 413
_REJECTIONS = (400, _TOO_LARGE, 422)
"""These blame what was sent, and not the receiver or the way to it."""


class Courier:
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
                except Undelivered as undelivered:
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
            except Undelivered as undelivered:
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

    def _is_hopeless(self, event: DocumentEvent | GapEvent, undelivered: Undelivered) -> bool:
        if isinstance(event, DocumentEvent) and undelivered.status in _REJECTIONS:
            self._rejections[undelivered.status] += 1
            return self._rejections.total() >= MOST_REJECTIONS
        return False

    async def _pass_over(
        self, session: aiohttp.ClientSession, position: int, rejection: Undelivered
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
