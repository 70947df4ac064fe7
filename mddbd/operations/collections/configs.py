"""A collection's config: how it is described, and how much history it keeps."""

from typing import Annotated, Any, Literal

from pydantic import Field

from mddbd.operations.fields import (
    MAX_INTEGER,
    Collection,
    EmptyListIsEmptyObject,
    Mark,
    Offset,
    TextByName,
    without_effect,
)
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from storage.collections.setups import Config

_NO_EFFECT = "No effect, and not stored."
_Switch = Annotated[bool | None, Field(description=_NO_EFFECT)]
_Name = Annotated[str | None, Field(description=_NO_EFFECT)]
_Group = Annotated[dict[str, Any] | None, EmptyListIsEmptyObject, Field(description=_NO_EFFECT)]


class OfCollection(Request):
    collection: Collection


class ListSetups(Request):
    offset: Offset = Field(0, description="How many collections to skip.")


class SetConfig(OfCollection):
    type: str | None = Field(
        None, max_length=64, description="A kind, such as website or documents."
    )
    description: str | None = Field(None, max_length=2000, description="What it holds.")
    icon: str | None = Field(None, max_length=200, description="An emoji, or an icon's name.")
    color: str | None = Field(None, max_length=64, description="A colour, such as #3366ff.")
    custom_meta: TextByName | None = Field(None, description="Names and texts of your own.")
    max_revisions: int | None = Field(
        None,
        ge=0,
        le=MAX_INTEGER,
        description="A write erases all but so many of its document's revisions. 0 keeps all.",
    )
    quantization: Annotated[Literal["float32", "int8", "int4"] | None, Mark.BLANK_IS_ABSENT] = (
        Field(None, description="Stored, with no effect.")
    )
    wordpress: _Group = None
    encrypted: _Switch = None
    storage_backend: _Name = None
    storage_config: _Group = None
    disk_only_vectors: _Switch = None
    retrieval: _Group = None
    track_access: _Switch = None
    track_hot: _Switch = None
    spell_correct: _Switch = None
    spell_lang: _Name = None
    merge: Annotated[bool, Mark.INTERNAL] = False
    """Whether what is left out stays as it is."""


class ConfigView(Result):
    type: str = "default"
    description: str | None = None
    icon: str | None = None
    color: str | None = None
    custom_meta: dict[str, str] | None = None
    max_revisions: int | None = None
    quantization: str | None = None


UNSUPPORTED = [
    name
    for name in SetConfig.model_fields
    if name not in (*ConfigView.model_fields, "collection", "merge")
]


class CollectionConfig(Result):
    collection: str
    config: ConfigView


class FoundConfig(CollectionConfig):
    configured: bool


class Configs(Result):
    configs: list[CollectionConfig]
    total: int
    next_offset: int | None


class SetupChanged(Result):
    status: Literal["ok"] = "ok"
    collection: str
    warnings: list[str] | None = None


@operation(Access.READ)
async def get_collection_config(request: OfCollection, scope: Scope) -> FoundConfig:
    """Show a collection's config."""
    config = (await scope.store.setups.of(request.collection)).config
    return FoundConfig(
        collection=request.collection,
        config=ConfigView(**config or {}),
        configured=config is not None,
    )


@operation(Access.WRITE, repeatable=False)
async def set_collection_config(request: SetConfig, scope: Scope) -> SetupChanged:
    """Replace a collection's config."""
    given = request.model_dump(include=set(ConfigView.model_fields), exclude_none=True)

    def revise(old: Config | None) -> Config:
        merged = {**old, **given} if old and request.merge else given
        return {name: value for name, value in merged.items() if value}

    await scope.store.setups.configure(request.collection, revise)
    warnings = without_effect([request], dict.fromkeys(UNSUPPORTED, "it was not stored"))
    warnings += without_effect([request], {"quantization": "it is stored, and nothing reads it"})
    return SetupChanged(collection=request.collection, warnings=warnings or None)


@operation(Access.WRITE, repeatable=False)
async def delete_collection_config(request: OfCollection, scope: Scope) -> SetupChanged:
    """Delete a collection's config."""
    await scope.store.setups.configure(request.collection, lambda old: None)
    return SetupChanged(collection=request.collection)


@operation(Access.READ)
async def list_collection_configs(request: ListSetups, scope: Scope) -> Configs:
    """List the collections that have a config, each with it."""
    names, total, next_offset = await page_of_names("config", request, scope)
    configs = [
        CollectionConfig(collection=name, config=ConfigView(**config))
        for name, config in (await scope.store.setups.configs(names)).items()
    ]
    return Configs(configs=configs, total=total, next_offset=next_offset)


async def page_of_names(
    part: Literal["config", "meta_schema"], request: ListSetups, scope: Scope
) -> tuple[list[str], int, int | None]:
    """Of the readable collections that have it. Then their total, and the next page's offset."""
    names = list(filter(scope.caller.rights.may_read, await scope.store.setups.names_with(part)))
    end = request.offset + scope.settings.max_page_size
    return names[request.offset : end], len(names), end if end < len(names) else None
