"""How far embedding has got, and having it done now."""

from typing import TYPE_CHECKING

from pydantic import Field

from mddbd.operations.fields import Collection
from mddbd.operations.lookups import hint_if_unknown
from mddbd.operations.operation import Access, Nothing, Request, Result, Scope, operation
from mddbd.operations.server.status import GetStats
from storage.vectors.results import Coverage

if TYPE_CHECKING:  # It loads NumPy, which commands do without.
    from storage.meaning.index import VectorIndex

_NAMED_PROBLEMS = 100


class VectorReindex(Request):
    collection: Collection
    force: bool = Field(False, description="Embed every chunk again, even if it has not changed.")


class VectorsReindexed(Result):
    embedded: int
    skipped: int
    failed: int
    total_chunks: int
    errors: list[str]
    """Of the first that failed."""
    hint: str | None


class Chunking(Result):
    enabled: bool = True
    chunk_size: int
    max_tokens: int | None


class CollectionVectors(Result):
    """MDDB spells these with underscores."""

    total_documents: int = Field(serialization_alias="total_documents")
    embedded_documents: int = Field(serialization_alias="embedded_documents")
    failed_documents: int = Field(serialization_alias="failed_documents")
    total_chunks: int = Field(serialization_alias="total_chunks")


class ModelInUse(Result):
    enabled: bool
    provider: str | None = None
    model: str | None = None
    dimensions: int | None = None


class VectorStats(ModelInUse):
    index_ready: bool = Field(serialization_alias="index_ready")
    backlog: int
    """Documents that wait to be embedded, or for this daemon to take up their vectors."""
    error: str | None
    chunking: Chunking
    collections: dict[str, CollectionVectors]


@operation(Access.WRITE, repeatable=False)
async def vector_reindex(request: VectorReindex, scope: Scope) -> VectorsReindexed:
    """Embed what is waiting or has failed in a collection, and answer when that is done."""
    done = await scope.embeddings.required().reindex(request.collection, is_forced=request.force)
    is_empty = not (done.embedded or done.skipped or done.problems)
    return VectorsReindexed(
        embedded=done.embedded,
        skipped=done.skipped,
        failed=len(done.problems),
        total_chunks=done.chunks,
        errors=list(done.problems[:_NAMED_PROBLEMS]),
        hint=await hint_if_unknown(request.collection, scope) if is_empty else None,
    )


@operation(Access.SIGNED_IN)
async def get_model(request: Nothing, scope: Scope) -> ModelInUse:
    """Say which model embeds the documents, if any."""
    return _model(scope)


@operation(Access.READ)
async def vector_stats(request: GetStats, scope: Scope) -> VectorStats:
    """Say which model is in use, and how much of each collection it has embedded."""
    if index := scope.embeddings.index:
        coverage = await index.coverage()
    else:
        held = await scope.store.documents.collection_stats()
        coverage = {each.name: Coverage(each.documents, 0, 0, 0) for each in held}
    readable = [each for each in coverage.items() if scope.caller.rights.may_read(each[0])]
    return VectorStats(
        **dict(_model(scope)),
        index_ready=bool(index and index.status.is_ready),
        backlog=_backlog(index, dict(readable)) if index else 0,
        error=index.status.trouble if index else None,
        chunking=Chunking(
            chunk_size=scope.settings.embedding_chunk_size,
            max_tokens=index.model.max_tokens if index else None,
        ),
        collections={
            name: CollectionVectors(
                total_documents=each.documents,
                embedded_documents=each.embedded,
                failed_documents=each.failed,
                total_chunks=each.chunks,
            )
            for name, each in readable[request.offset :]
        },
    )


def _backlog(index: "VectorIndex", coverage: dict[str, Coverage]) -> int:
    """A vector is stored a moment before searches find it, and longer before on another replica."""
    unstored = sum(each.documents - each.embedded - each.failed for each in coverage.values())
    return max(unstored, index.pending(list(coverage)))


def _model(scope: Scope) -> ModelInUse:
    if (index := scope.embeddings.index) is None:
        return ModelInUse(enabled=False)
    spec, dimensions = index.model, index.status.dimensions
    return ModelInUse(enabled=True, provider=spec.provider, model=spec.name, dimensions=dimensions)
