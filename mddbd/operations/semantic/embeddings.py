"""Stored choices of an embedding model. A key goes in, and never comes out.

How far embedding has got, and having it done now.
"""

import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field

from mddbd.embedding.providers import spec_of
from mddbd.operations.auth.login import refuse_expiring_key
from mddbd.operations.base import (
    Access,
    EmptyRequest,
    Mark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import Collection
from mddbd.operations.hints import hint_if_unknown
from mddbd.operations.status import GetStats
from storage.errors import Conflict, Invalid, NotFound
from storage.semantic.tables import ById, EmbeddingConfig
from storage.semantic.types import Coverage

if TYPE_CHECKING:
    from storage.semantic.index import VectorIndex


_Text = Annotated[str | None, Mark.BLANK_IS_ABSENT, Field(max_length=2000)]
_Number = Annotated[int | None, Mark.BLANK_IS_ABSENT]
_Id = Annotated[str, Field(min_length=1, max_length=200, description="The config's id.")]


class _Choice(Request):
    name: str = Field("", max_length=200, description="A label for people.")
    provider: Literal["local", "openai", "ollama", "voyage", "cohere"] = Field(
        description="Who runs the model."
    )
    model: _Text = Field(None, description="Without it, the provider's usual one.")
    dimensions: _Number = Field(None, le=16_384, description="Without it, the model's own number.")
    max_tokens: _Number = Field(None, ge=128, le=1_000_000, description="The model's limit.")
    api_url: _Text = Field(None, description="Without it, the provider's own.")
    api_key: _Text = Field(None, description="Left out of a change, it stays if the URL does.")
    query_prefix: str | None = Field(
        None, max_length=2000, description="Put before each query. Without it, the model's own."
    )
    document_prefix: str | None = Field(
        None, max_length=2000, description="Put before each chunk. Without it, the model's own."
    )
    is_default: bool | None = Field(None, description="Embed with this one.")
    created_at: int | None = Field(None, description="Ignored, so that a config can be sent back.")
    has_api_key: bool | None = Field(None, description="Ignored too.")


class CreateEmbeddingConfig(_Choice):
    id: Annotated[str | None, Mark.BLANK_IS_ABSENT] = Field(
        None, max_length=200, description="Without it, one is made."
    )


class UpdateEmbeddingConfig(_Choice):
    id: _Id


class OfEmbeddingConfig(Request):
    id: _Id


class EmbeddingConfigView(Result):
    id: str
    name: str
    provider: str
    model: str | None
    dimensions: int | None
    max_tokens: int | None
    api_url: str | None
    query_prefix: str | None
    document_prefix: str | None
    has_api_key: bool
    is_default: bool
    created_at: int

    @classmethod
    def of(cls, config: EmbeddingConfig) -> Self:
        return cls.model_validate(config._asdict() | {"has_api_key": bool(config.api_key)})


class EmbeddingConfigList(Result):
    configs: list[EmbeddingConfigView]


class DefaultSet(Result):
    message: str


@operation(Access.ADMIN, writes=False)
async def list_embedding_configs(
    request: EmptyRequest, context: OperationContext
) -> EmbeddingConfigList:
    """List the stored choices of an embedding model."""
    configs = await context.embeddings.configs.every()
    return EmbeddingConfigList(configs=list(map(EmbeddingConfigView.of, configs.values())))


@operation(Access.ADMIN, writes=False)
async def get_embedding_config(
    request: OfEmbeddingConfig, context: OperationContext
) -> EmbeddingConfigView:
    """Show a stored choice of an embedding model."""
    return EmbeddingConfigView.of(_find(await context.embeddings.configs.every(), request.id))


@operation(Access.ADMIN, repeatable=False)
async def create_embedding_config(
    request: CreateEmbeddingConfig, context: OperationContext
) -> EmbeddingConfigView:
    """Store a choice of an embedding model. The default one comes before the settings."""
    await _check_destination(request, context)
    config = _config(
        request, request.id or secrets.token_hex(8), int(context.store.options.clock())
    )

    def create(configs: ById) -> ById:
        if config.id in configs:
            raise Conflict(f"the embedding config {config.id!r} exists: change it with PUT")
        return _with(configs, config)

    return EmbeddingConfigView.of((await _change(create, context))[config.id])


@operation(Access.ADMIN, repeatable=False)
async def update_embedding_config(
    request: UpdateEmbeddingConfig, context: OperationContext
) -> EmbeddingConfigView:
    """Replace a stored choice. If the model in use changes, every document is embedded again."""
    await _check_destination(request, context)

    def update(configs: ById) -> ById:
        old = _find(configs, request.id)
        new = _config(request, old.id, old.created_at)
        if not new.api_key and (new.provider, new.api_url) == (old.provider, old.api_url):
            new = new._replace(api_key=old.api_key)
        is_default = old.is_default if request.is_default is None else request.is_default
        return _with(configs, new._replace(is_default=is_default))

    return EmbeddingConfigView.of((await _change(update, context))[request.id])


@operation(Access.ADMIN, repeatable=False)
async def set_default_embedding_config(
    request: OfEmbeddingConfig, context: OperationContext
) -> DefaultSet:
    """Embed with this stored choice of a model from now on."""
    await _change(lambda old: _with(old, _find(old, request.id)._replace(is_default=True)), context)
    return DefaultSet(message=f"{request.id!r} is the default embedding config")


@operation(Access.ADMIN, repeatable=False)
async def delete_embedding_config(request: OfEmbeddingConfig, context: OperationContext) -> Result:
    """Delete a stored choice of an embedding model, unless it is the default."""

    def delete(configs: ById) -> ById:
        if _find(configs, request.id).is_default:
            raise Invalid("the default config cannot be deleted: first PUT it with isDefault false")
        return {name: each for name, each in configs.items() if name != request.id}

    await _change(delete, context)
    return Result()


async def _check_destination(choice: _Choice, context: OperationContext) -> None:
    """Whoever owns the provider's URL or account receives every document from then on."""
    if choice.api_url or choice.api_key:
        await refuse_expiring_key(context, context.store.reader, "set an embedding URL or key")


async def _change(revise: Callable[[ById], ById], context: OperationContext) -> ById:
    try:
        return await context.embeddings.configs.change(revise)
    finally:
        await context.embeddings.reconsider()


def _config(request: _Choice, config_id: str, created_at: int) -> EmbeddingConfig:
    given = request.model_dump(include=set(EmbeddingConfig._fields))
    own: dict[str, Any] = {
        "id": config_id,
        "created_at": created_at,
        "is_default": bool(request.is_default),
    }
    return EmbeddingConfig(**given | own)


def _with(configs: ById, config: EmbeddingConfig) -> ById:
    spec_of(*config.choice)
    if config.is_default:
        configs = {name: each._replace(is_default=False) for name, each in configs.items()}
    return configs | {config.id: config}


def _find(configs: ById, config_id: str) -> EmbeddingConfig:
    if config_id not in configs:
        raise NotFound(f"there is no embedding config {config_id!r}: see GET /v1/embedding-configs")
    return configs[config_id]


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
async def vector_reindex(request: VectorReindex, context: OperationContext) -> VectorsReindexed:
    """Embed what is waiting or has failed in a collection, and answer when that is done."""
    done = await context.embeddings.required().reindex(request.collection, is_forced=request.force)
    is_empty = not (done.embedded or done.skipped or done.problems)
    return VectorsReindexed(
        embedded=done.embedded,
        skipped=done.skipped,
        failed=len(done.problems),
        total_chunks=done.chunks,
        errors=list(done.problems[:_NAMED_PROBLEMS]),
        hint=await hint_if_unknown(request.collection, context) if is_empty else None,
    )


@operation(Access.SIGNED_IN)
async def get_model(request: EmptyRequest, context: OperationContext) -> ModelInUse:
    """Say which model embeds the documents, if any."""
    return _model(context)


@operation(Access.READ)
async def vector_stats(request: GetStats, context: OperationContext) -> VectorStats:
    """Say which model is in use, and how much of each collection it has embedded."""
    if index := context.embeddings.index:
        coverage = await index.coverage()
    else:
        held = await context.store.documents.collection_stats()
        coverage = {each.name: Coverage(each.documents, 0, 0, 0) for each in held}
    readable = [each for each in coverage.items() if context.caller.rights.may_read(each[0])]
    return VectorStats(
        **dict(_model(context)),
        index_ready=bool(index and index.status.is_ready),
        backlog=_backlog(index, dict(readable)) if index else 0,
        error=index.status.trouble if index else None,
        chunking=Chunking(
            chunk_size=context.settings.embedding_chunk_size,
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


def _model(context: OperationContext) -> ModelInUse:
    if (index := context.embeddings.index) is None:
        return ModelInUse(enabled=False)
    spec, dimensions = index.model, index.status.dimensions
    return ModelInUse(enabled=True, provider=spec.provider, model=spec.name, dimensions=dimensions)
