"""Compaction: compressing replaced texts into deltas, and returning free space to the file system.

A commit only adds the texts that it replaces to `compaction_queue`. Each batch of the queue is
compressed outside any transaction, and swapped in by one, so compaction can be killed at any point.
`read.deltas` describes the encoding.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from storage.changelog import ChangeLog
from storage.concurrency import batched, wait_any, wait_at_most
from storage.db.engine import Engine, Row, Transaction, placeholders
from storage.errors import Failure, Overloaded, Unavailable
from storage.options import StoreOptions
from storage.read import deltas
from storage.write.writer import Writer

logger = logging.getLogger(__name__)

LEADER_LOCK = "compaction"
MAX_CHAIN_LENGTH = 50
_MIN_CHAIN_LENGTH = 4
_CHAIN_BYTES = 8 << 20
"""Between those two lengths, a chain ends once reading through it decompresses this much."""
_MAX_BASE_EXCESS = 64 << 10
"""A base may be twice as large as its text, plus this. A read would be slowed by a larger one."""

_BATCH_TEXTS = 250
_BATCH_BYTES = 2 << 20
_DELAY_SECONDS = 0.5
"""How long writes are left to accumulate, so that one commit compacts many."""
_CLOSING_SECONDS = 0.5

_IDLE_SLACK_BYTES = 128 << 10
_BUSY_SLACK_BYTES = 32 << 20
"""The free space that the file may keep. While writes continue, they would soon use it again."""

_IS_QUEUED = "EXISTS (SELECT 1 FROM compaction_queue WHERE body = ? AND coalesce(base_body, 0) = ?)"


class _Delta(NamedTuple):
    """A row of `deltas`."""

    body: int
    base_body: int | None
    chain_length: int
    delta: bytes


class Compactor:
    """Compacts a database in the background. The tables alone record its progress."""

    def __init__(
        self, engine: Engine, writer: Writer, log: ChangeLog, options: StoreOptions
    ) -> None:
        self._engine = engine
        self._writer = writer
        self._log = log
        self._options = options
        self._woken = asyncio.Event()
        self._head_at_open = log.head
        self._has_erased = False

    def wake(self) -> None:
        """Report that data was erased without a change in the log."""
        self._has_erased = True
        self._woken.set()

    async def run(self) -> None:
        """Compact shortly after each write, and at every sweep interval, until cancelled."""
        while True:
            head = self._log.head
            self._woken.clear()
            await asyncio.sleep(_DELAY_SECONDS)
            with suppress(Overloaded):  # Callers' writes come first.
                await self._compress_queued()
            is_busy = self._log.head > head
            if await self._engine.shrink(_BUSY_SLACK_BYTES if is_busy else _IDLE_SLACK_BYTES):
                await wait_any(
                    self._log.wait_past(head),
                    self._woken.wait(),
                    seconds=self._options.sweep_interval,
                )

    async def compact(self) -> None:
        """Compress every queued text, and return the free space."""
        await self._compress_queued()
        await self._engine.shrink(_IDLE_SLACK_BYTES)

    async def finish(self) -> None:
        """Compact briefly before closing a file, since a command exits before `run` gets a turn."""
        if not self._engine.cluster and (self._has_erased or self._log.head > self._head_at_open):
            try:
                await wait_at_most(_CLOSING_SECONDS, self.compact())
            except Failure as failure:
                logger.info("compaction is left to the next start: %s", failure)

    async def _compress_queued(self) -> None:
        """Compress the texts that are queued now, oldest first, so that each base is plain."""
        head = self._log.head
        while queued := await self._engine.fetch(
            f"""SELECT body, base_body,
                coalesce((SELECT length(text) FROM bodies WHERE body = q.body), 0)
                + coalesce((SELECT length(text) FROM bodies WHERE body = q.base_body), 0)
            FROM compaction_queue q WHERE body <= ? ORDER BY body LIMIT {_BATCH_TEXTS}""",
            (head,),
        ):
            for batch in batched(queued, itemgetter(2), 2 * _BATCH_BYTES):
                await self._compress_batch({body: base for body, base, _ in batch})
            if len(queued) < _BATCH_TEXTS:
                return  # What was queued meanwhile would make a commit of a few texts each time.

    async def _compress_batch(self, bases: Mapping[int, int | None]) -> None:
        async def fetch_by_body(select: str, bodies: Sequence[int]) -> list[Row]:
            return await self._engine.fetch(f"{select} IN ({placeholders(bodies)})", bodies)

        texts = await fetch_by_body(
            "SELECT body, CAST(text AS BLOB) FROM bodies WHERE body",
            list({*bases, *filter(None, bases.values())}),
        )
        lengths = await fetch_by_body(
            "SELECT base_body, chain_length FROM deltas WHERE base_body", list(bases)
        )
        encoded = await asyncio.to_thread(_encode, bases, dict(texts), dict(lengths))
        await self._writer.run(partial(_save, bases, encoded))


def _encode(
    bases: Mapping[int, int | None], texts: Mapping[int, bytes], lengths: dict[int, int]
) -> list[_Delta]:
    """Encode the texts that still exist. `lengths` counts the deltas that depend on each text."""
    encoded = []
    for body, base_body in bases.items():
        if (text := texts.get(body)) is None:
            continue
        length, base = lengths.get(body, 0) + 1, texts.get(base_body or 0)
        if base_body and base and _may_extend_chain(length, len(text), len(base)):
            lengths[base_body] = length
            row = _Delta(body, base_body, length, deltas.compress(text, base))
        else:
            base = None
            row = _Delta(body, None, length, deltas.compress(text, None))
        if deltas.decompress(row.delta, base) != text:
            raise Unavailable(f"the text of revision {body} did not survive compression")
        encoded.append(row)
    return encoded


def _may_extend_chain(length: int, size: int, base_size: int) -> bool:
    limit = max(_MIN_CHAIN_LENGTH, min(_CHAIN_BYTES // base_size, MAX_CHAIN_LENGTH))
    return length < limit and base_size <= 2 * size + _MAX_BASE_EXCESS


async def _save(
    bases: Mapping[int, int | None], encoded: Sequence[_Delta], transaction: Transaction
) -> None:
    """Swap texts for their deltas, unless they were erased or restored since they were read."""
    entries = {body: (body, base or 0) for body, base in bases.items()}
    await transaction.execute_many(
        f"""INSERT INTO deltas SELECT body, CAST(? AS BIGINT), CAST(? AS BIGINT), CAST(? AS BLOB)
        FROM bodies WHERE body = ? AND {_IS_QUEUED}""",
        [(*row[1:], row.body, *entries[row.body]) for row in encoded],
    )
    await transaction.execute_many(
        "DELETE FROM bodies WHERE body IN (SELECT body FROM deltas WHERE body = ?)",
        [(row.body,) for row in encoded],
    )
    await transaction.execute_many(
        "DELETE FROM compaction_queue WHERE body = ? AND coalesce(base_body, 0) = ?",
        list(entries.values()),
    )
