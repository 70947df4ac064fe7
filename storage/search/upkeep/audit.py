"""Comparing the index with the database, while both go on changing."""

import asyncio
from collections import Counter

from storage.checks.invariants import Fault, describe
from storage.engines.engine import Row
from storage.errors import Indexing, Unavailable
from storage.search.running.snapshot import Snapshot
from storage.search.segments.segment import fingerprint_of
from storage.search.segments.segment_file import Damaged, verify
from storage.search.upkeep.follower import Follower
from storage.store import Store

_PAGE_DOCUMENTS = 250
_PAGE_BYTES = 1 << 20


async def faults_of(follower: Follower, store: Store) -> list[Fault]:
    differing = None
    while differing is None:
        try:
            await follower.until_ready()
            differing = await _differing(follower, store)
        except Indexing:
            continue
        except (Damaged, OSError) as damage:
            return [Fault(f"the text index is damaged: {damage}", is_mendable=True)]
        except Unavailable as failure:
            return [Fault(str(failure), is_mendable=True)]
    if not differing:
        return []
    fault = await describe(store.reader, "the text index differs from the database", differing)
    return [Fault(fault, is_mendable=True)]


async def _differing(follower: Follower, store: Store) -> list[int] | None:
    """Leaves out what is still on its way to disk. None if the log cannot say what that is."""
    settled = follower.settled
    snapshot = await follower.snapshot()
    stored = await _fingerprints_in(store)
    differing = await asyncio.to_thread(_compare, snapshot, stored)
    since = await store.reader.fetch(
        "SELECT head, document FROM store LEFT JOIN changes ON position > ?", (settled,)
    )
    head, changed = since[0][0], [number for _, number in since if number]
    if not differing or settled + len(changed) == head:
        return sorted(differing.difference(changed))
    return None if follower.settled != settled or not follower.status.ready else sorted(differing)


async def _fingerprints_in(store: Store) -> list[Row]:
    """The number and the fingerprint of every live document."""
    found: list[Row] = []
    after = 0
    while page := await store.documents.scan(after, _PAGE_DOCUMENTS, _PAGE_BYTES):
        fingerprints = await asyncio.to_thread(list, map(fingerprint_of, page))
        found += zip([document.number for document in page], fingerprints, strict=True)
        after = page[-1].number
    return found


def _compare(snapshot: Snapshot, stored: list[Row]) -> set[int]:
    surplus = Counter[Row]()
    for part in snapshot.parts:
        verify(part.segment)
        rows = part.segment.rows
        numbers, fingerprints = rows.numbers[part.alive], rows.fingerprints[part.alive]
        surplus.update(zip(numbers.tolist(), fingerprints.tolist(), strict=True))
    surplus.subtract(stored)
    return {number for (number, _), count in surplus.items() if count}
