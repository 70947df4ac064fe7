"""Embedding configs, embedding statistics and re-embedding.

An embedding config is a stored choice of provider and model. Its API key is never returned.
"""

import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field

from mddbd.embedding.providers import resolve_spec
from mddbd.operations.auth.login import refuse_expiring_key
from mddbd.operations.base import (
    Access,
    EmptyRequest,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import Collection
from mddbd.operations.hints import hint_if_unknown
from mddbd.operations.status import GetStats
from storage.errors import Conflict, Invalid, NotFound
from storage.semantic.tables import ConfigsById, EmbeddingConfig
from storage.semantic.types import Coverage

if TYPE_CHECKING:
    from storage.semantic.index import VectorIndex
_MAX_LISTED_ERRORS = 100

_Text = Annotated[str | None, FieldMark.BLANK_IS_ABSENT, Field(max_length=2000)]
_Number = Annotated[int | None, FieldMark.BLANK_IS_ABSENT]
_Id = Annotated[str, Field(min_length=1, max_length=200, description="The config's id.")]


class _EmbeddingConfigFields(Request):
    name: str = Field("", max_length=200, description="A display name.")
    provider: Literal["local", "openai", "ollama", "voyage", "cohere"] = Field(
        description="The embedding provider."
    )
    model: _Text = Field(
        None, description="The model's name. Default: the provider's default model."
    )
    dimensions: _Number = Field(
        None, le=16_384, description="The vector size. Default: the model's own."
    )
    max_tokens: _Number = Field(
        None, ge=128, le=1_000_000, description="The model's input limit, in tokens."
    )
    api_url: _Text = Field(None, description="The API's URL. Default: the provider's own.")
    api_key: _Text = Field(
        None, description="The API key. An update that omits it keeps it, if provider and URL stay."
    )
    query_prefix: str | None = Field(
        None, max_length=2000, description="Prepended to each query. Default: the model's own."
    )
    document_prefix: str | None = Field(
        None, max_length=2000, description="Prepended to each chunk. Default: the model's own."
    )
    is_default: bool | None = Field(None, description="Use this config for embedding.")
    created_at: int | None = Field(None, description="Ignored, so that a config can be sent back.")
    has_api_key: bool | None = Field(
        None, description="Ignored, so that a config can be sent back."
    )


class CreateEmbeddingConfig(_EmbeddingConfigFields):
    id: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, max_length=200, description="The config's id. Default: a generated one."
    )


class UpdateEmbeddingConfig(_EmbeddingConfigFields):
    id: _Id


class EmbeddingConfigRequest(Request):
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
    def from_config(cls, config: EmbeddingConfig) -> Self:
        return cls.model_validate(config._asdict() | {"has_api_key": bool(config.api_key)})


class EmbeddingConfigList(Result):
    configs: list[EmbeddingConfigView]


class DefaultEmbeddingConfigResult(Result):
    message: str


class VectorReindex(Request):
    collection: Collection
    force: bool = Field(False, description="Embed every chunk again, even if it has not changed.")


class VectorReindexResult(Result):
    embedded: int
    skipped: int
    failed: int
    total_chunks: int
    errors: list[str]
    """The errors of the first documents that failed."""
    hint: str | None


class ChunkingConfig(Result):
    enabled: bool = True
    chunk_size: int
    max_tokens: int | None


class CollectionVectorStats(Result):
    """A collection's embedding counts. The names are in snake_case, as in MDDB."""

    total_documents: int = Field(serialization_alias="total_documents")
    embedded_documents: int = Field(serialization_alias="embedded_documents")
    failed_documents: int = Field(serialization_alias="failed_documents")
    total_chunks: int = Field(serialization_alias="total_chunks")
    quantization: Literal["float16"] = "float16"
    """The type of the stored vectors' components."""


class EmbeddingModelView(Result):
    enabled: bool
    provider: str | None = None
    model: str | None = None
    dimensions: int | None = None


class VectorStats(EmbeddingModelView):
    index_ready: bool = Field(serialization_alias="index_ready")
    backlog: int
    """Documents that are not embedded yet, or whose vectors this daemon has not loaded."""
    error: str | None
    chunking: ChunkingConfig
    collections: dict[str, CollectionVectorStats]


@operation(Access.ADMIN, writes=False)
async def list_embedding_configs(
    request: EmptyRequest, context: OperationContext
) -> EmbeddingConfigList:
    """List the embedding configs."""
    configs = await context.embeddings.configs.list_all()
    return EmbeddingConfigList(configs=list(map(EmbeddingConfigView.from_config, configs.values())))


@operation(Access.ADMIN, writes=False)
async def get_embedding_config(
    request: EmbeddingConfigRequest, context: OperationContext
) -> EmbeddingConfigView:
    """Get an embedding config."""
    return EmbeddingConfigView.from_config(
        _get_config(await context.embeddings.configs.list_all(), request.id)
    )


@operation(Access.ADMIN, repeatable=False)
async def create_embedding_config(
    request: CreateEmbeddingConfig, context: OperationContext
) -> EmbeddingConfigView:
    """Create an embedding config. The default config takes precedence over the settings."""
    await _check_destination(request, context)
    config = _build_config(
        request, request.id or secrets.token_hex(8), int(context.store.options.clock())
    )

    def create(configs: ConfigsById) -> ConfigsById:
        if config.id in configs:
            raise Conflict(f"the embedding config {config.id!r} exists: change it with PUT")
        return _put_config(configs, config)

    return EmbeddingConfigView.from_config((await _change_configs(create, context))[config.id])


@operation(Access.ADMIN, repeatable=False)
async def update_embedding_config(
    request: UpdateEmbeddingConfig, context: OperationContext
) -> EmbeddingConfigView:
    """Replace an embedding config. If the model in use changes, every document is re-embedded."""
    await _check_destination(request, context)

    def update(configs: ConfigsById) -> ConfigsById:
        old = _get_config(configs, request.id)
        new = _build_config(request, old.id, old.created_at)
        if not new.api_key and (new.provider, new.api_url) == (old.provider, old.api_url):
            new = new._replace(api_key=old.api_key)
        is_default = old.is_default if request.is_default is None else request.is_default
        return _put_config(configs, new._replace(is_default=is_default))

    return EmbeddingConfigView.from_config((await _change_configs(update, context))[request.id])


@operation(Access.ADMIN, repeatable=False)
async def set_default_embedding_config(
    request: EmbeddingConfigRequest, context: OperationContext
) -> DefaultEmbeddingConfigResult:
    """Make an embedding config the default, which is used from now on."""

    await _change_configs(
        lambda old: _put_config(old, _get_config(old, request.id)._replace(is_default=True)),
        context,
    )
    return DefaultEmbeddingConfigResult(message=f"{request.id!r} is the default embedding config")


@operation(Access.ADMIN, repeatable=False)
async def delete_embedding_config(
    request: EmbeddingConfigRequest, context: OperationContext
) -> Result:
    """Delete an embedding config, unless it is the default."""

    def delete(configs: ConfigsById) -> ConfigsById:
        if _get_config(configs, request.id).is_default:
            raise Invalid("the default config cannot be deleted: first PUT it with isDefault false")
        return {name: config for name, config in configs.items() if name != request.id}

    await _change_configs(delete, context)
    return Result()


@operation(Access.WRITE, repeatable=False)
async def vector_reindex(request: VectorReindex, context: OperationContext) -> VectorReindexResult:
    """Embed a collection's pending and failed documents, and return when that is done."""
    result = await context.embeddings.require_index().reindex(
        request.collection, is_forced=request.force
    )
    is_empty = not (result.embedded or result.skipped or result.problems)
    return VectorReindexResult(
        embedded=result.embedded,
        skipped=result.skipped,
        failed=len(result.problems),
        total_chunks=result.chunks,
        errors=list(result.problems[:_MAX_LISTED_ERRORS]),
        hint=await hint_if_unknown(request.collection, context) if is_empty else None,
    )


@operation(Access.SIGNED_IN)
async def get_model(request: EmptyRequest, context: OperationContext) -> EmbeddingModelView:
    """Get the embedding model in use, if any."""
    return _describe_model(context)


@operation(Access.READ)
async def vector_stats(request: GetStats, context: OperationContext) -> VectorStats:
    """Get the embedding model in use, and how much of each collection is embedded."""
    if index := context.embeddings.index:
        coverage = await index.coverage()
    else:
        collections = await context.store.documents.collection_stats()
        coverage = {stats.name: Coverage(stats.documents, 0, 0, 0) for stats in collections}
    readable = [
        (name, counts) for name, counts in coverage.items() if context.caller.rights.may_read(name)
    ]
    return VectorStats(
        **dict(_describe_model(context)),
        index_ready=bool(index and index.status.is_ready),
        backlog=count_backlog(index, dict(readable)) if index else 0,
        error=index.status.error if index else None,
        chunking=ChunkingConfig(
            chunk_size=context.settings.embedding_chunk_size,
            max_tokens=index.model.max_tokens if index else None,
        ),
        collections={
            name: CollectionVectorStats(
                total_documents=counts.documents,
                embedded_documents=counts.embedded,
                failed_documents=counts.failed,
                total_chunks=counts.chunks,
            )
            for name, counts in readable[request.offset :]
        },
    )


async def _check_destination(request: _EmbeddingConfigFields, context: OperationContext) -> None:
    """Refuse an expiring key, since whoever owns the URL or account gets every later document."""
    if request.api_url or request.api_key:
        await refuse_expiring_key(context, context.store.reader, "set an embedding URL or key")


async def _change_configs(
    update: Callable[[ConfigsById], ConfigsById], context: OperationContext
) -> ConfigsById:
    try:
        return await context.embeddings.configs.change(update)
    finally:
        await context.embeddings.reload()


def _build_config(
    request: _EmbeddingConfigFields, config_id: str, created_at: int
) -> EmbeddingConfig:
    given = request.model_dump(include=set(EmbeddingConfig._fields))
    overrides: dict[str, Any] = {
        "id": config_id,
        "created_at": created_at,
        "is_default": bool(request.is_default),
    }
    return EmbeddingConfig(**given | overrides)


def _put_config(configs: ConfigsById, config: EmbeddingConfig) -> ConfigsById:
    """Validate a config and add it. A new default clears the flag on the others."""
    resolve_spec(*config.spec_arguments)
    if config.is_default:
        configs = {name: other._replace(is_default=False) for name, other in configs.items()}
    return configs | {config.id: config}


def _get_config(configs: ConfigsById, config_id: str) -> EmbeddingConfig:
    if config_id not in configs:
        raise NotFound(f"there is no embedding config {config_id!r}: see GET /v1/embedding-configs")
    return configs[config_id]


def count_backlog(index: "VectorIndex", coverage: dict[str, Coverage]) -> int:
    """Count the documents that searches cannot find yet.

    A vector is stored shortly before it becomes searchable, and longer before on another replica.
    """
    unstored = sum(
        counts.documents - counts.embedded - counts.failed for counts in coverage.values()
    )
    return max(unstored, index.count_pending(list(coverage)))


def _describe_model(context: OperationContext) -> EmbeddingModelView:
    if (index := context.embeddings.index) is None:
        return EmbeddingModelView(enabled=False)
    spec, dimensions = index.model, index.status.dimensions
    return EmbeddingModelView(
        enabled=True, provider=spec.provider, model=spec.name, dimensions=dimensions
    )
