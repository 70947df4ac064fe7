"""Delivering every webhook: a courier for each, and one commit for the progress of all."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from config.settings import Settings
from mddbd.events.courier import Courier
from mddbd.operations.events.following import EVENT_NAMES
from storage.concurrency.supervisor import supervise, supervised
from storage.errors import Failure
from storage.ongoing.webhooks import Progress
from storage.store import Store
from storage.writing.topics import Topic

logger = logging.getLogger(__name__)

_SAVE_SECONDS = 1
"""Between commits of progress. What was delivered since the last is sent again after a crash."""


@asynccontextmanager
async def delivering(store: Store, settings: Settings) -> AsyncIterator[None]:
    """One replica does it at a time, and another goes on from where that one stopped."""
    deliver = partial(_deliver, store, settings)
    # One that delivers nothing must not keep the duty from the others.
    work = partial(store.alone, "webhooks", deliver) if settings.webhook_delivery else deliver
    async with supervised("webhooks", work):
        yield


async def _deliver(store: Store, settings: Settings) -> None:
    await _Deliverer(store, settings).run()


class _Deliverer:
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
            version = self._store.topics.version(Topic.WEBHOOKS)
            await self._match_couriers(group)
            await self._store.topics.wait_past(Topic.WEBHOOKS, version)

    async def _match_couriers(self, group: asyncio.TaskGroup) -> None:
        webhooks = self._store.webhooks
        if self._settings.auth_enabled:
            await webhooks.lapse()
        wanted = {
            each.id: each
            for each in await webhooks.every()
            if self._settings.webhook_delivery and set(each.events) & set(EVENT_NAMES.values())
        }
        await self._store.topics.catch_up()  # A position may be past the log as it was known.
        for gone in self._couriers.keys() - wanted:
            self._couriers.pop(gone).cancel()
        for new in wanted.keys() - self._couriers:
            courier = Courier(wanted[new], self._store, self._settings, partial(self._note, new))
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
