"""Collection management: config, meta schema, deletion, and truncation of history.

A config describes a collection, limits its history and says where it is published. A schema
constrains its documents' meta.
"""

import asyncio
import re
import warnings
from typing import Annotated, Any, Literal

import orjson
from pydantic import AfterValidator, BeforeValidator, Field

from mddbd.operations.base import (
    Access,
    EmptyRequest,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import (
    MAX_INTEGER,
    Collection,
    EmptyListAsObject,
    MetaField,
    Offset,
    StringMap,
    Unlisted,
    no_effect_warnings,
)
from mddbd.operations.hints import hint_if_unknown
from storage.auth.permissions import ALL_COLLECTIONS
from storage.collections.config import Config
from storage.documents import DocumentRef, Put, check_name
from storage.errors import Failure
from storage.markdown.slugs import Generator
from storage.read.documents import Selection
from storage.write import meta_schema

_MAX_LISTED_KEYWORDS = 10
_BASE_URL = re.compile(r"https?://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d+)?(?:/[^\x00-\x20?#<>\"]*)?")

_NO_EFFECT = "No effect, and not stored."
_IgnoredFlag = Annotated[bool | None, Field(description=_NO_EFFECT)]
_IgnoredString = Annotated[str | None, Field(description=_NO_EFFECT)]
_IgnoredObject = Annotated[dict[str, Any] | None, EmptyListAsObject, Field(description=_NO_EFFECT)]

_ObjectAsString = BeforeValidator(
    lambda value: orjson.dumps(value).decode() if isinstance(value, dict) else value
)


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


class CollectionRequest(Request):
    """A request that names one collection."""

    collection: Collection


class CollectionPageRequest(Request):
    offset: Offset = Field(0, description="Number of collections to skip.")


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


class CollectionSummary(Result):
    name: str
    description: str | None
    document_count: int
    deleted_count: int
    """The deleted and expired documents that can still be restored."""
    is_watched: bool


class CollectionList(Result):
    collections: list[CollectionSummary]


@operation(Access.READ)
async def list_collections(request: EmptyRequest, context: OperationContext) -> CollectionList:
    """List the collections that have live or deleted documents, a folder, or a grant of yours."""
    store, rights = context.store, context.caller.rights

    async def count(*, deleted: bool) -> dict[str, int]:
        stats = await store.documents.collection_stats(Selection(rights.readable, deleted=deleted))
        return {each.name: each.documents for each in stats}

    live, deleted = await count(deleted=False), await count(deleted=True)
    watched = {folder.collection for folder in store.folders}
    granted = (rights.reads | rights.writes) - {ALL_COLLECTIONS}
    names = sorted(filter(rights.may_read, {*live, *deleted, *watched, *granted}))
    configs = await store.collection_configs.configs(names)
    return CollectionList(
        collections=[
            CollectionSummary(
                name=name,
                description=configs[name].get("description") if name in configs else None,
                document_count=live.get(name, 0),
                deleted_count=deleted.get(name, 0),
                is_watched=name in watched,
            )
            for name in names
        ]
    )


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
    warnings = no_effect_warnings(
        [request], dict.fromkeys(UNSUPPORTED_CONFIG_FIELDS, "it was not stored")
    )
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
    names, total, next_offset = await _list_names_with("config", request, context)
    configs = [
        CollectionConfigEntry(collection=name, config=CollectionConfigView(**config))
        for name, config in (await context.store.collection_configs.configs(names)).items()
    ]
    return CollectionConfigList(configs=configs, total=total, next_offset=next_offset)


# The field hides a method that pydantic has deprecated.
with warnings.catch_warnings(action="ignore", category=UserWarning):

    class SetSchema(CollectionRequest):
        schema: Annotated[str, _ObjectAsString] = Field(  # type: ignore[assignment]
            description=(
                'JSON, as text or as an object: {"required": [NAME], "properties": {NAME: {"type", '
                '"enum", "pattern", "minItems", "maxItems"}}}. type is string, number, integer or '
                "boolean."
            )
        )


class ValidateDocument(CollectionRequest):
    meta: MetaField = Field({}, description="The meta to validate.")
    content_md: str = Field("", description="The text, to validate its front matter too.")


class CollectionSchema(Result):
    collection: str
    text: str = Field(serialization_alias="schema")


class CollectionSchemaResult(CollectionSchema):
    enabled: bool


class CollectionSchemaList(Result):
    schemas: list[CollectionSchema]
    total: int
    next_offset: int | None


class ValidationResult(Result):
    valid: bool
    errors: list[str]
    warnings: list[str] | None


@operation(Access.WRITE, repeatable=False)
async def set_schema(request: SetSchema, context: OperationContext) -> CollectionUpdated:
    """Set the schema that the meta of later writes to a collection must match."""
    schema = await context.store.collection_configs.set_schema(request.collection, request.schema)
    changed = CollectionUpdated(collection=request.collection)
    if schema.unenforced:
        listed = ", ".join(
            repr(keyword[:40]) for keyword in schema.unenforced[:_MAX_LISTED_KEYWORDS]
        )
        changed.warnings = [
            f"only required, type, enum, pattern, minItems and maxItems are enforced, not {listed}"
        ]
    return changed


@operation(Access.READ)
async def get_schema(
    request: CollectionRequest, context: OperationContext
) -> CollectionSchemaResult:
    """Get a collection's schema, as JSON text."""
    text = (await context.store.collection_configs.get(request.collection)).meta_schema
    return CollectionSchemaResult(
        collection=request.collection, text=text or "", enabled=text is not None
    )


@operation(Access.WRITE, repeatable=False)
async def delete_schema(request: CollectionRequest, context: OperationContext) -> CollectionUpdated:
    """Delete a collection's schema."""
    await context.store.collection_configs.delete_schema(request.collection)
    return CollectionUpdated(collection=request.collection)


@operation(Access.READ)
async def list_schemas(
    request: CollectionPageRequest, context: OperationContext
) -> CollectionSchemaList:
    """List the schemas of the collections that have one."""
    names, total, next_offset = await _list_names_with("meta_schema", request, context)
    texts = await context.store.collection_configs.schemas(names)
    schemas = [CollectionSchema(collection=name, text=text) for name, text in texts.items()]
    return CollectionSchemaList(schemas=schemas, total=total, next_offset=next_offset)


@operation(Access.READ)
async def validate_document(
    request: ValidateDocument, context: OperationContext
) -> ValidationResult:
    """Validate meta against a collection's schema, without writing."""
    text = (await context.store.collection_configs.get(request.collection)).meta_schema
    put = Put(DocumentRef(request.collection, "any"), request.content_md.encode(), request.meta)
    [prepared] = await context.store.writer.prepare([put], context.caller.author)
    if isinstance(prepared, Failure):
        raise prepared
    assert prepared.content is not None
    write_warnings = [prepared.warning] if prepared.warning else []
    if text is None:
        unchecked = f"{request.collection!r} has no schema, so any meta is valid"
        return ValidationResult(valid=True, errors=[], warnings=[unchecked, *write_warnings])
    meta = prepared.content.front_meta | request.meta
    errors = await asyncio.to_thread(lambda: meta_schema.parse(text).violations(meta))
    return ValidationResult(valid=not errors, errors=errors, warnings=write_warnings or None)


class DeleteCollection(Request):
    collection: Collection
    expected_revision: Annotated[int | None, FieldMark.INTERNAL] = None


class CollectionDeleted(Result):
    status: Literal["deleted"] = "deleted"
    collection: str
    deleted_count: int


class DeleteCollectionPreview(Result):
    documents: int
    revisions: int
    latest_revision: int


@operation(Access.WRITE)
async def delete_collection(
    request: DeleteCollection, context: OperationContext
) -> CollectionDeleted:
    """Permanently erase a collection, with its config and its documents' history."""
    count = await context.store.purge_collection(
        request.collection, context.caller.author, request.expected_revision
    )
    return CollectionDeleted(collection=request.collection, deleted_count=count)


@operation(Access.READ)
async def preview_delete_collection(
    request: DeleteCollection, context: OperationContext
) -> DeleteCollectionPreview:
    """Count what deleting a collection would erase."""
    check_name("collection", request.collection)
    revisions, latest = await context.store.measure_history(request.collection)
    documents = await context.store.documents.count(Selection([request.collection]))
    return DeleteCollectionPreview(documents=documents, revisions=revisions, latest_revision=latest)


class TruncateRevisions(Request):
    collection: Collection
    keep_revs: int = Field(
        0,
        le=MAX_INTEGER,
        description=(
            "How many revisions each document keeps. At 0 only its current state stays, and "
            "deleted documents are erased."
        ),
    )
    drop_cache: bool | None = Field(None, description="No effect.")
    expected_revision: Annotated[int | None, FieldMark.INTERNAL] = None


class TruncateResult(Result):
    status: Literal["truncated"] = "truncated"
    collection: str
    erased_revisions: int
    warnings: list[str] | None
    hint: str | None


class TruncatePreview(Result):
    revisions: int
    latest_revision: int


@operation(Access.WRITE)
async def truncate_revisions(
    request: TruncateRevisions, context: OperationContext
) -> TruncateResult:
    """Permanently erase a collection's older revisions. No document's current state is lost."""
    warnings = no_effect_warnings([request], {"drop_cache": "there is no cache to drop"})
    erased = 0
    if request.keep_revs < 0:
        warnings.append("a negative number keeps every revision")
    else:
        erased = await context.store.truncate(
            request.collection, request.keep_revs, context.caller.author, request.expected_revision
        )
    return TruncateResult(
        collection=request.collection,
        erased_revisions=erased,
        warnings=warnings or None,
        hint=None if erased else await hint_if_unknown(request.collection, context),
    )


@operation(Access.READ)
async def preview_truncate(
    request: TruncateRevisions, context: OperationContext
) -> TruncatePreview:
    """Count what truncating would erase."""
    # Read the latest revision first, so that a concurrent write makes the truncation fail
    # instead of erasing more than was counted.
    latest = (await context.store.measure_history(request.collection)).latest
    keep = request.keep_revs
    excess = 0 if keep < 0 else await context.store.count_excess_revisions(request.collection, keep)
    return TruncatePreview(revisions=excess, latest_revision=latest)


async def _list_names_with(
    part: Literal["config", "meta_schema"],
    request: CollectionPageRequest,
    context: OperationContext,
) -> tuple[list[str], int, int | None]:
    """Return a page of the readable collections with that part, their total and the next offset."""
    names = list(
        filter(
            context.caller.rights.may_read,
            await context.store.collection_configs.list_collections_with(part),
        )
    )
    end = request.offset + context.settings.max_page_size
    return names[request.offset : end], len(names), end if end < len(names) else None
