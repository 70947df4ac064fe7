"""The progress of background embedding: its status, and searches that wait for it."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Request, Result, operation
from mddbd.operations.fields import AnyCollection, StringAsList, StringList, Unlisted
from mddbd.operations.hints import hint_if_unknown
from mddbd.operations.passages import IndexWait
from mddbd.operations.semantic.embeddings import count_backlog

_MAX_WAIT_MS = 30_000


class WaitOptions(Request):
    """The options of a search that first waits for documents to be embedded."""

    wait_for_index: Annotated[int, Unlisted] = Field(
        0, ge=0, description="Milliseconds to wait for pending embeddings, cut to 30,000."
    )
    wait_for_keys: Annotated[StringList, StringAsList, Unlisted] = Field(
        [], max_length=1000, description="Wait only for these keys. Alone, for up to 30 seconds."
    )

    @property
    def waits(self) -> bool:
        return bool(self.wait_for_index or self.wait_for_keys)


class GetIndexingStatus(Request):
    collection: AnyCollection = None


class IndexingStatus(Result):
    collection: str
    """Empty if the counts are those of every collection that the caller may read."""
    pending_embeddings: int = 0
    failed_embeddings: int = 0
    completed_embeddings: int = 0
    pending_metadata: int = 0
    """Always 0, since meta and full text are indexed before a write is acknowledged."""
    progress: float = 1
    """The share of the documents that are not pending, from 0 to 1."""
    oldest_pending_at: str | None = None
    provider: str | None = None
    """The embedding model's name, as in MDDB."""
    indexed: bool = True
    error: str | None = None
    hint: str | None = None


@operation(Access.READ)
async def get_indexing_status(
    request: GetIndexingStatus, context: OperationContext
) -> IndexingStatus:
    """Count the documents that are embedded, that wait to be, and that have failed to be."""
    status = IndexingStatus(
        collection=request.collection or "", hint=await hint_if_unknown(request.collection, context)
    )
    if (index := context.embeddings.index) is None:
        return status
    readable = context.readable(request.collection)
    coverage = {
        name: counts
        for name, counts in (await index.coverage()).items()
        if readable is None or name in readable
    }
    total = sum(counts.documents for counts in coverage.values())
    status.provider, status.error = index.model.name, index.status.error
    status.pending_embeddings = pending = min(count_backlog(index, coverage), total)
    status.failed_embeddings = sum(counts.failed for counts in coverage.values())
    status.completed_embeddings = max(0, total - pending - status.failed_embeddings)
    status.progress = (total - pending) / total if pending else 1
    status.indexed = index.status.is_ready and not pending
    if pending and (oldest := index.oldest_pending_time(readable)):
        status.oldest_pending_at = f"{datetime.fromtimestamp(oldest, UTC):%Y-%m-%dT%H:%M:%SZ}"
    return status


async def wait_for_index(
    request: WaitOptions, collections: Sequence[str] | None, context: OperationContext
) -> IndexWait | None:
    """Wait as the request asks, and report how that went. None if it asks for no wait."""
    if not request.waits:
        return None
    started, is_done = time.perf_counter(), True
    if index := context.embeddings.index:
        seconds = min(request.wait_for_index or _MAX_WAIT_MS, _MAX_WAIT_MS) / 1000
        is_done = await index.wait_until_searchable(collections, request.wait_for_keys, seconds)
    return IndexWait(waited_ms=round((time.perf_counter() - started) * 1000), timed_out=not is_done)
