"""The full-text part of `mddbd check`, which runs while the database goes on changing.

It verifies each segment's checksum, compares each document's fingerprint with the database, and
then cross-checks some sampled queries through Whoosh.
"""

import asyncio
from collections import Counter

from storage.db.engine import Row
from storage.errors import Indexing, Unavailable
from storage.fulltext.indexer.indexer import TextIndexer
from storage.fulltext.search.snapshot import IndexSnapshot
from storage.fulltext.segment.files import IndexCorrupt, verify_checksum
from storage.fulltext.segment.format import document_fingerprint
from storage.integrity import IntegrityProblem, describe_problem
from storage.store import Store

_PAGE_DOCUMENTS = 250
_PAGE_BYTES = 1 << 20


async def check_index(indexer: TextIndexer, store: Store) -> list[IntegrityProblem]:
    """Return what is wrong with the index. A rebuild repairs all of it."""
    return [
        IntegrityProblem(problem, is_repairable=True)
        for problem in await _find_problems(indexer, store)
    ]


async def _find_problems(indexer: TextIndexer, store: Store) -> list[str]:
    while True:
        try:
            await indexer.until_ready()
            differing = await _find_differing(indexer, store)
            if differing is None:
                continue
            if differing:
                problem = "the text index differs from the database"
                return [await describe_problem(store.reader, problem, differing)]
            return await _cross_check(await indexer.snapshot(), store)
        except Indexing:
            continue
        except (IndexCorrupt, OSError) as error:
            return [f"the text index is corrupt: {error}"]
        except Unavailable as error:
            return [str(error)]


async def _cross_check(snapshot: IndexSnapshot, store: Store) -> list[str]:
    # Imported late, since only a check needs Whoosh's query parser and searcher.
    from storage.fulltext import crosscheck

    rows = await asyncio.to_thread(crosscheck.sample_rows, snapshot)
    documents = await store.documents.at_revisions(rows, with_model=True)
    by_row = {rows[document.revision]: document for document in documents}
    problem = await asyncio.to_thread(crosscheck.find_disagreement, snapshot, by_row)
    return [problem] if problem else []


async def _find_differing(indexer: TextIndexer, store: Store) -> list[int] | None:
    """Return the documents that differ, ignoring those whose changes are not yet on disk.

    Return None if the change log can no longer say which those are, and the caller must retry.
    """
    flushed = indexer.flushed_position
    snapshot = await indexer.snapshot()
    stored = await _read_fingerprints(store)
    differing = await asyncio.to_thread(_compare_fingerprints, snapshot, stored)
    since = await store.reader.fetch(
        "SELECT head, document FROM store LEFT JOIN changes ON position > ?", (flushed,)
    )
    head, changed = since[0][0], [number for _, number in since if number]
    if not differing or flushed + len(changed) == head:
        return sorted(differing.difference(changed))
    has_moved = indexer.flushed_position != flushed or not indexer.status.ready
    return None if has_moved else sorted(differing)


async def _read_fingerprints(store: Store) -> list[Row]:
    """Return the number and the fingerprint of every live document."""
    rows: list[Row] = []
    after = 0
    while page := await store.documents.scan(after, _PAGE_DOCUMENTS, _PAGE_BYTES, with_model=True):
        fingerprints = await asyncio.to_thread(list, map(document_fingerprint, page))
        rows += zip([document.number for document in page], fingerprints, strict=True)
        after = page[-1].number
    return rows


def _compare_fingerprints(snapshot: IndexSnapshot, stored: list[Row]) -> set[int]:
    surplus = Counter[Row]()
    for view in snapshot.views:
        verify_checksum(view.segment)
        values = view.segment.doc_values
        numbers, fingerprints = values.numbers[view.live_docs], values.fingerprints[view.live_docs]
        surplus.update(zip(numbers.tolist(), fingerprints.tolist(), strict=True))
    surplus.subtract(stored)
    return {number for (number, _), count in surplus.items() if count}
