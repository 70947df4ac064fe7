"""Tools for collections: statistics, deletion, revision retention, configs and meta schemas."""

import asyncio
import math
from collections.abc import Callable, Sequence

from mddbd.operations import status
from mddbd.operations.base import Caller, Database, Result
from mddbd.operations.collections import config as collection_config
from mddbd.operations.collections import retention, schemas
from mddbd.operations.collections.config import SetCollectionConfig
from mddbd.operations.collections.listing import CollectionPageRequest, CollectionRequest
from mddbd.operations.collections.retention import DeleteCollection, TruncateRevisions
from mddbd.operations.collections.schemas import SetSchema
from mddbd.tools.budget import Json, fit_page, json_size, longest_prefix, mark_truncated
from mddbd.tools.confirmations import Confirmation, content_version, pluralize
from mddbd.tools.presenters import fit_errors, present_whole, shorten, without_none
from mddbd.tools.spec import ToolSpec
from storage.write import meta_schema

_ENVELOPE_BYTES = 600
"""The part of the budget that is kept for the fields around a config or a schema."""


def _present_stats(request: status.GetStats, result: status.DatabaseStats, budget: int) -> Json:
    totals = result.model_dump(exclude={"collections", "index_queue", "uptime"}, exclude_none=True)
    if result.index_queue and not result.index_queue.ready:
        totals["hint"] = "the text index is being built, and full_text_search must wait for it"
    entries = [_format_stats(stats, budget // 4) for stats in result.collections]
    return fit_page(lambda items: {"collections": items} | totals, entries, request.offset, budget)


def _format_stats(stats: status.CollectionStats, budget: int) -> Json:
    collection = stats.model_dump(exclude={"checksum", "icon", "color"}, exclude_none=True)
    if stats.description:
        collection["description"] = shorten(stats.description)
    if stats.folder:
        skipped = list(stats.folder.skipped.items())
        collection["folder"]["skipped"] = dict(longest_prefix(skipped, budget))
    return collection


GET_STATS = ToolSpec(
    name="get_stats",
    title="List collections",
    description="List the collections, with their document counts.",
    operation=status.get_stats,
    present=_present_stats,
    listed={"offset": ""},
)


async def _confirm_delete_collection(
    request: DeleteCollection, database: Database, caller: Caller
) -> Confirmation[DeleteCollection]:
    preview = await database.call(retention.preview_delete_collection, request, caller)
    question = (
        f"Permanently erase the collection {request.collection!r}? That loses "
        f"{pluralize(preview.documents, 'document')} and "
        f"{pluralize(preview.revisions, 'revision')}, "
        "counting those of documents already deleted. It cannot be undone."
    )
    pinned = request.model_copy(update={"expected_revision": preview.latest_revision})
    return Confirmation(question if preview.revisions else None, preview.latest_revision, pinned)


DELETE_COLLECTION = ToolSpec(
    name="delete_collection",
    title="Delete a collection",
    description="Permanently erase a collection, with every revision of its documents.",
    operation=retention.delete_collection,
    present=present_whole,
    destructive=True,
    long_running=True,
    confirm=_confirm_delete_collection,
)


async def _confirm_truncate(
    request: TruncateRevisions, database: Database, caller: Caller
) -> Confirmation[TruncateRevisions]:
    preview = await database.call(retention.preview_truncate, request, caller)
    kept = (
        f"Each document keeps its newest {pluralize(request.keep_revs, 'revision')}"
        if request.keep_revs
        else "Each document keeps only its current state, and deleted ones are erased"
    )
    question = (
        f"Permanently erase {pluralize(preview.revisions, 'revision')} in the collection "
        f"{request.collection!r}? {kept}. It cannot be undone."
    )
    pinned = request.model_copy(update={"expected_revision": preview.latest_revision})
    return Confirmation(question if preview.revisions else None, preview.latest_revision, pinned)


TRUNCATE_REVISIONS = ToolSpec(
    name="truncate_revisions",
    title="Truncate revisions",
    description="Permanently erase a collection's older revisions. Current documents are kept.",
    operation=retention.truncate_revisions,
    present=present_whole,
    destructive=True,
    idempotent=False,
    long_running=True,
    confirm=_confirm_truncate,
    required=("keep_revs",),
    unlisted=("drop_cache",),
)


def _present_config(
    request: object, result: collection_config.CollectionConfigResult, budget: int
) -> Json:
    config = _fit_config(result.config, budget)
    return {"collection": result.collection, "config": config, "configured": result.configured}


def _present_configs(
    request: CollectionPageRequest, result: collection_config.CollectionConfigList, budget: int
) -> Json:
    def build(items: Sequence[Json]) -> Json:
        return {"configs": {name: item[name] for item in items for name in item}}

    entries = [{entry.collection: _fit_config(entry.config, budget)} for entry in result.configs]
    return _fit_listing(build, entries, request, result, budget)


def _fit_config(view: collection_config.CollectionConfigView, budget: int) -> Json:
    whole = view.model_dump(by_alias=True, exclude_none=True)
    if json_size(whole) <= budget - _ENVELOPE_BYTES:
        return whole
    kept = view.model_dump(include={"type", "max_revisions"}, by_alias=True, exclude_none=True)
    return mark_truncated(kept, "the rest does not fit in a result: see GET /v1/collection-config")


def _fit_listing(
    build: Callable[[Sequence[Json]], Json],
    entries: Sequence[Json],
    request: CollectionPageRequest,
    result: collection_config.CollectionConfigList | schemas.CollectionSchemaList,
    budget: int,
) -> Json:
    summary = without_none({"total": result.total, "next_offset": result.next_offset})
    return fit_page(lambda items: build(items) | summary, entries, request.offset, budget)


GET_COLLECTION_CONFIG = ToolSpec(
    name="get_collection_config",
    title="Get a collection's config",
    description="Get a collection's config: its description, and how many revisions it keeps.",
    operation=collection_config.get_collection_config,
    present=_present_config,
)

LIST_COLLECTION_CONFIGS = ToolSpec(
    name="list_collection_configs",
    title="List collection configs",
    description="List the configs of all collections that have one.",
    operation=collection_config.list_collection_configs,
    present=_present_configs,
)


async def _confirm_set_config(
    request: SetCollectionConfig, database: Database, caller: Caller
) -> Confirmation[SetCollectionConfig]:
    """Ask before a value is overwritten, since a config has no history.

    Also ask before `max_revisions` is lowered, which lets any later write erase revisions.
    """
    collection = CollectionRequest(collection=request.collection)
    old = (await database.call(collection_config.get_collection_config, collection, caller)).config
    questions = []
    if request.max_revisions and request.max_revisions < (old.max_revisions or math.inf):
        questions.append(
            f"Keep only the newest {pluralize(request.max_revisions, 'revision')} of each document "
            f"in the collection {request.collection!r}? From then on, writing to a document "
            "permanently erases its older ones."
        )
    stored = old.model_dump(exclude={"max_revisions"}, exclude_defaults=True)
    lost = [
        f"{name} {shorten(str(value))!r}"
        for name, value in stored.items()
        if _overwrites(getattr(request, name), value)
    ]
    if lost:
        questions.append(
            f"Permanently overwrite these settings of the collection {request.collection!r}? "
            f"They are {', '.join(lost)}."
        )
    version = content_version(old.model_dump_json())
    return Confirmation(" ".join(questions) or None, version, request)


def _overwrites(new: object, old: object) -> bool:
    if isinstance(new, dict) and isinstance(old, dict):
        return not old.items() <= new.items()
    return new is not None and new != old


SET_COLLECTION_CONFIG = ToolSpec(
    name="set_collection_config",
    title="Set a collection's config",
    description=(
        "Change a collection's config. Omitted fields are kept; an empty value or 0 clears one."
    ),
    operation=collection_config.set_collection_config,
    present=present_whole,
    destructive=True,
    confirm=_confirm_set_config,
    defaults={"merge": True},
    hidden=[
        name
        for name in collection_config.UNSUPPORTED_CONFIG_FIELDS
        if name not in ("wordpress", "response_prompt")
    ],
    unlisted=("quantization", "wordpress"),
)


def _present_schema(request: object, result: schemas.CollectionSchemaResult, budget: int) -> Json:
    return _fit_schema(result.collection, result.text, budget) | {"enabled": result.enabled}


def _present_schemas(
    request: CollectionPageRequest, result: schemas.CollectionSchemaList, budget: int
) -> Json:
    entries = [_fit_schema(schema.collection, schema.text, budget) for schema in result.schemas]
    return _fit_listing(lambda items: {"schemas": items}, entries, request, result, budget)


def _fit_schema(collection: str, text: str, budget: int) -> Json:
    if json_size(text) <= budget - _ENVELOPE_BYTES:
        return {"collection": collection, "schema": text}
    hint = "the schema does not fit in a result: see POST /v1/schema/get"
    return mark_truncated({"collection": collection}, hint)


GET_SCHEMA = ToolSpec(
    name="get_schema",
    title="Get a meta schema",
    description="Get the schema that a collection's meta must match.",
    operation=schemas.get_schema,
    present=_present_schema,
)

LIST_SCHEMAS = ToolSpec(
    name="list_schemas",
    title="List meta schemas",
    description="List the schemas of all collections that have one.",
    operation=schemas.list_schemas,
    present=_present_schemas,
)


async def _confirm_set_schema(
    request: SetSchema, database: Database, caller: Caller
) -> Confirmation[SetSchema]:
    # An invalid schema replaces nothing, so it is refused before the user is asked.
    await asyncio.to_thread(meta_schema.parse, request.schema)
    collection = CollectionRequest(collection=request.collection)
    old = await database.call(schemas.get_schema, collection, caller)
    question = (
        f"Replace the schema of the collection {request.collection!r} with "
        f"{shorten(request.schema)}? That permanently erases this one: {shorten(old.text)}"
    )
    is_lost = old.enabled and old.text != request.schema
    return Confirmation(question if is_lost else None, content_version(old.text), request)


SET_SCHEMA = ToolSpec(
    name="set_schema",
    title="Set a meta schema",
    description=(
        "Set or replace the schema that the meta of later writes to a collection must match, "
        "front matter included."
    ),
    operation=schemas.set_schema,
    present=present_whole,
    destructive=True,
    confirm=_confirm_set_schema,
)


async def _confirm_delete_schema(
    request: CollectionRequest, database: Database, caller: Caller
) -> Confirmation[CollectionRequest]:
    schema = await database.call(schemas.get_schema, request, caller)
    question = (
        f"Permanently erase the schema of the collection {request.collection!r}? "
        f"It is {shorten(schema.text)}"
    )
    return Confirmation(question if schema.enabled else None, content_version(schema.text), request)


DELETE_SCHEMA = ToolSpec(
    name="delete_schema",
    title="Delete a meta schema",
    description="Delete a collection's schema, so that it accepts any meta.",
    operation=schemas.delete_schema,
    present=present_whole,
    destructive=True,
    confirm=_confirm_delete_schema,
)


def _present_validation(request: object, result: Result, budget: int) -> Json:
    return fit_errors(result, "fix these, and validate again", budget)


VALIDATE_DOCUMENT = ToolSpec(
    name="validate_document",
    title="Validate meta",
    description="Validate meta against a collection's schema, without writing.",
    operation=schemas.validate_document,
    present=_present_validation,
)
