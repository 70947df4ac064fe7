"""A collection's config, which describes it, limits its history and says where it is published."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from mddbd.operations.base import (
    Access,
    FieldMark,
    OperationContext,
    Result,
    operation,
)
from mddbd.operations.collections.listing import (
    CollectionPageRequest,
    CollectionRequest,
    list_names_with,
)
from mddbd.operations.fields import (
    MAX_INTEGER,
    EmptyListAsObject,
    StringMap,
    Unlisted,
    no_effect_warnings,
)
from storage.collections.config import Config
from storage.markdown.slugs import Generator

_BASE_URL = re.compile(r"https?://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d+)?(?:/[^\x00-\x20?#<>\"]*)?")

_NO_EFFECT = "No effect, and not stored."
_IgnoredFlag = Annotated[bool | None, Field(description=_NO_EFFECT)]
_IgnoredString = Annotated[str | None, Field(description=_NO_EFFECT)]
_IgnoredObject = Annotated[dict[str, Any] | None, EmptyListAsObject, Field(description=_NO_EFFECT)]


def _check_base_url(url: str) -> str:
    if url and not _BASE_URL.fullmatch(url):
        raise ValueError(
            "give a URL such as https://example.com/docs/, with no user, query or anchor"
        )
    return url


def _check_generator(name: str) -> str:
    if name and name.lower() not in list(Generator):
        raise ValueError(f"choose from {', '.join(Generator)}")
    return name.lower()


class SetCollectionConfig(CollectionRequest):
    type: str | None = Field(
        None, max_length=64, description="The kind of collection, such as website or documents."
    )
    description: str | None = Field(None, max_length=2000, description="What the collection holds.")
    icon: str | None = Field(None, max_length=200, description="An emoji, or an icon's name.")
    color: str | None = Field(None, max_length=64, description="A colour, such as #3366ff.")
    custom_meta: StringMap | None = Field(None, description="Your own names and string values.")
    max_revisions: int | None = Field(
        None,
        ge=0,
        le=MAX_INTEGER,
        description="Revisions to keep per document; a write erases older ones. 0 keeps all.",
    )
    base_url: Annotated[str, AfterValidator(_check_base_url)] | None = Field(
        None,
        max_length=500,
        description="The published site's URL. Hits and reads then have a url.",
    )
    generator: Annotated[str, AfterValidator(_check_generator)] | None = Field(
        None, description=f"One of {', '.join(Generator)}. Default: inferred."
    )
    content_root: str | None = Field(
        None, max_length=500, description="The folder of keys that is published. Default: inferred."
    )
    url_style: Literal["directory", "html", ""] | None = Field(
        None, description="Whether URLs end in / or .html. Default: inferred."
    )
    quantization: Annotated[
        Literal["float32", "int8", "int4"] | None, FieldMark.BLANK_IS_ABSENT
    ] = Field(None, description="Stored, with no effect.")
    wordpress: _IgnoredObject = None
    encrypted: _IgnoredFlag = None
    storage_backend: _IgnoredString = None
    storage_config: _IgnoredObject = None
    disk_only_vectors: _IgnoredFlag = None
    retrieval: _IgnoredObject = None
    track_access: _IgnoredFlag = None
    track_hot: _IgnoredFlag = None
    spell_correct: _IgnoredFlag = None
    spell_lang: _IgnoredString = None
    response_prompt: Annotated[_IgnoredString, Unlisted] = None
    merge: Annotated[bool, FieldMark.INTERNAL] = False
    """Whether omitted fields keep their stored values."""


class CollectionConfigView(Result):
    type: str = "default"
    description: str | None = None
    icon: str | None = None
    color: str | None = None
    custom_meta: dict[str, str] | None = None
    max_revisions: int | None = None
    base_url: str | None = None
    generator: str | None = None
    content_root: str | None = None
    url_style: str | None = None
    quantization: str | None = None


UNSUPPORTED_CONFIG_FIELDS = [
    name
    for name in SetCollectionConfig.model_fields
    if name not in (*CollectionConfigView.model_fields, "collection", "merge")
]
"""The MDDB config fields that are accepted with a warning, and not stored."""


class CollectionConfigEntry(Result):
    collection: str
    config: CollectionConfigView


class CollectionConfigResult(CollectionConfigEntry):
    configured: bool


class CollectionConfigList(Result):
    configs: list[CollectionConfigEntry]
    total: int
    next_offset: int | None


class CollectionUpdated(Result):
    status: Literal["ok"] = "ok"
    collection: str
    warnings: list[str] | None = None


@operation(Access.READ)
async def get_collection_config(
    request: CollectionRequest, context: OperationContext
) -> CollectionConfigResult:
    """Get a collection's config."""
    config = (await context.store.collection_configs.get(request.collection)).config
    return CollectionConfigResult(
        collection=request.collection,
        config=CollectionConfigView(**config or {}),
        configured=config is not None,
    )


@operation(Access.WRITE, repeatable=False)
async def set_collection_config(
    request: SetCollectionConfig, context: OperationContext
) -> CollectionUpdated:
    """Replace a collection's config."""
    given = request.model_dump(include=set(CollectionConfigView.model_fields), exclude_none=True)

    def update(old: Config | None) -> Config:
        merged = {**old, **given} if old and request.merge else given
        return {name: value for name, value in merged.items() if value}

    await context.store.collection_configs.configure(request.collection, update)
    reasons = dict.fromkeys(UNSUPPORTED_CONFIG_FIELDS, "it was not stored")
    reasons["encrypted"] = "documents are stored in plain text, so use an encrypted disk"
    warnings = no_effect_warnings([request], reasons)
    warnings += no_effect_warnings(
        [request], {"quantization": "it is stored, and nothing reads it"}
    )
    return CollectionUpdated(collection=request.collection, warnings=warnings or None)


@operation(Access.WRITE, repeatable=False)
async def delete_collection_config(
    request: CollectionRequest, context: OperationContext
) -> CollectionUpdated:
    """Delete a collection's config."""
    await context.store.collection_configs.configure(request.collection, lambda old: None)
    return CollectionUpdated(collection=request.collection)


@operation(Access.READ)
async def list_collection_configs(
    request: CollectionPageRequest, context: OperationContext
) -> CollectionConfigList:
    """List the configs of the collections that have one."""
    names, total, next_offset = await list_names_with("config", request, context)
    configs = [
        CollectionConfigEntry(collection=name, config=CollectionConfigView(**config))
        for name, config in (await context.store.collection_configs.configs(names)).items()
    ]
    return CollectionConfigList(configs=configs, total=total, next_offset=next_offset)
