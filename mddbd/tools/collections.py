"""The toolset `admin`: collections' configs and history, and backups.

The toolset `schema`: what meta a collection takes.

Configs, schemas, uploads and pages of an export as tools return them.
"""

from collections.abc import Callable, Sequence
from typing import Any

from mddbd.operations import backup, collections
from mddbd.operations.collections import (
    Configs,
    ConfigView,
    FoundConfig,
    FoundSchema,
    ListSetups,
    Schemas,
)
from mddbd.operations.documents import read, write
from mddbd.operations.fields import DocumentView
from mddbd.operations.transfer.export import Export, ExportPage
from mddbd.operations.transfer.upload import Uploaded
from mddbd.tools import budget, confirmations, documents
from mddbd.tools.budget import Json, fit_page, marked, most_that_fit, present, size_of
from mddbd.tools.documents import in_full
from mddbd.tools.spec import ToolSpec

_ROOM_FOR_THE_REST = 600
_NO_ARCHIVE = "format has no effect: for an archive, use POST /v1/export or `mddbd export`"


def config(request: object, result: FoundConfig, budget: int) -> Json:
    shown = _config(result.config, budget)
    return {"collection": result.collection, "config": shown, "configured": result.configured}


def configs(request: ListSetups, result: Configs, budget: int) -> Json:
    def build(some: Sequence[Json]) -> Json:
        return {"configs": {name: shown for each in some for name, shown in each.items()}}

    listed = [{each.collection: _config(each.config, budget)} for each in result.configs]
    return _page(build, listed, request, result, budget)


def schema(request: object, result: FoundSchema, budget: int) -> Json:
    return _schema(result.collection, result.text, budget) | {"enabled": result.enabled}


def schemas(request: ListSetups, result: Schemas, budget: int) -> Json:
    listed = [_schema(each.collection, each.text, budget) for each in result.schemas]
    return _page(lambda some: {"schemas": some}, listed, request, result, budget)


def document_meta(request: object, result: DocumentView, budget: int) -> Json:
    """As in MDDB, this tool has REST's names and times."""
    shown = {name: each for name, each in in_full(result, budget).items() if "_at" not in name}
    times = {"added_at", "updated_at", "expires_at", "size"}
    return shown | result.model_dump(include=times, by_alias=True, exclude_none=True)


def uploaded(request: object, result: Uploaded, budget: int) -> Json:
    summary = result.model_dump(exclude={"document"}, exclude_none=True)
    return summary | {"document": in_full(result.document, budget // 2)}


def export_page(request: Export, result: ExportPage, budget: int) -> Json:
    notes = {"hint": result.hint, "warnings": [_NO_ARCHIVE] if request.format == "zip" else None}
    whole = [in_full(each, budget) | {"content_md": each.content_md} for each in result.documents]

    def page(documents: Sequence[Json]) -> Json:
        is_cut = len(documents) < len(whole)
        cursor = result.cursors[len(documents) - 1] if is_cut else result.next_cursor
        shown = present({"documents": documents, "next_cursor": cursor} | notes)
        return (
            marked(shown, "there are more: call again with next_cursor as cursor")
            if cursor
            else shown
        )

    if not whole:
        return page(whole)
    count = most_that_fit(len(whole), lambda count: page(whole[:count]), budget)
    if count and whole[0]["content_md"] is not None:
        return page(whole[:count])
    textless = in_full(result.documents[0], budget // 2)
    return page([marked(textless, "its text does not fit in a result: read it with get_document")])


def _page(
    build: Callable[[Sequence[Json]], Json],
    listed: Sequence[Json],
    request: ListSetups,
    result: Configs | Schemas,
    budget: int,
) -> Json:
    summary = present({"total": result.total, "next_offset": result.next_offset})
    return fit_page(lambda some: build(some) | summary, listed, request.offset, budget)


def _config(view: ConfigView, budget: int) -> Json:
    whole = view.model_dump(by_alias=True, exclude_none=True)
    if size_of(whole) <= budget - _ROOM_FOR_THE_REST:
        return whole
    kept = view.model_dump(include={"type", "max_revisions"}, by_alias=True, exclude_none=True)
    return marked(kept, "the rest does not fit in a result: see GET /v1/collection-config")


def _schema(collection: str, text: str, budget: int) -> Json:
    if size_of(text) <= budget - _ROOM_FOR_THE_REST:
        return {"collection": collection, "schema": text}
    hint = "the schema does not fit in a result: see POST /v1/schema/get"
    return marked({"collection": collection}, hint)


ADMIN_TOOLS: tuple[ToolSpec[Any, Any], ...] = (
    ToolSpec(
        name="delete_collection",
        description="Erase a collection for good, with every revision of its documents.",
        operation=collections.delete_collection,
        present=budget.whole,
        destructive=True,
        is_long=True,
        loss=confirmations.of_a_collection,
    ),
    ToolSpec(
        name="set_ttl",
        description="Set or clear a document's expiry, without making a revision.",
        operation=write.set_ttl,
        present=documents.written,
        destructive=True,
        required=("ttl",),
    ),
    ToolSpec(
        name="get_checksum",
        description="Sum up a collection's contents in 8 hex digits, to tell whether they changed.",
        operation=read.get_checksum,
        present=budget.whole,
    ),
    ToolSpec(
        name="truncate_revisions",
        description=(
            "Erase the older revisions in a collection for good. Every current state stays."
        ),
        operation=collections.truncate_revisions,
        present=budget.whole,
        destructive=True,
        idempotent=False,
        is_long=True,
        loss=confirmations.of_a_truncation,
        required=("keep_revs",),
        unlisted=("drop_cache",),
    ),
    ToolSpec(
        name="get_collection_config",
        description="Show how a collection is described, and how much history it keeps.",
        operation=collections.get_collection_config,
        present=config,
    ),
    ToolSpec(
        name="set_collection_config",
        description=(
            "Change a collection's config. What is left out stays; an empty value or 0 clears."
        ),
        operation=collections.set_collection_config,
        present=budget.whole,
        destructive=True,
        loss=confirmations.of_a_config,
        defaults={"merge": True},
        hidden=[name for name in collections.UNSUPPORTED if name != "wordpress"],
        unlisted=("quantization", "wordpress"),
    ),
    ToolSpec(
        name="list_collection_configs",
        description="List the collections that have a config, each with it.",
        operation=collections.list_collection_configs,
        present=configs,
    ),
    ToolSpec(
        name="create_backup",
        description="Make a checked copy of the whole database, while writes go on.",
        operation=backup.create_backup,
        present=budget.whole,
        idempotent=False,
        is_long=True,
    ),
    ToolSpec(
        name="list_backups",
        description="List the backups, newest first.",
        operation=backup.list_backups,
        present=budget.paged("backups"),
    ),
    ToolSpec(
        name="restore_backup",
        description="Replace every collection with a backup's. What it replaces is kept as one.",
        operation=backup.restore_backup,
        present=budget.whole,
        destructive=True,
        idempotent=False,
        is_long=True,
        loss=confirmations.of_a_restore,
    ),
)


SCHEMA_TOOLS: tuple[ToolSpec[Any, Any], ...] = (
    ToolSpec(
        name="get_document_meta",
        description="Show a document's meta, revision, size and times, without its text.",
        operation=read.get_document_meta,
        present=document_meta,
    ),
    ToolSpec(
        name="set_schema",
        description=(
            "Set the schema that the meta of later writes to a collection must fit, front matter "
            "included. It replaces any other."
        ),
        operation=collections.set_schema,
        present=budget.whole,
        destructive=True,
        loss=confirmations.of_a_replaced_schema,
    ),
    ToolSpec(
        name="get_schema",
        description="Show the schema that a collection's meta must fit.",
        operation=collections.get_schema,
        present=schema,
    ),
    ToolSpec(
        name="delete_schema",
        description="Delete a collection's schema, so that it takes any meta.",
        operation=collections.delete_schema,
        present=budget.whole,
        destructive=True,
        loss=confirmations.of_a_schema,
    ),
    ToolSpec(
        name="list_schemas",
        description="List the collections that have a schema, each with it.",
        operation=collections.list_schemas,
        present=schemas,
    ),
    ToolSpec(
        name="validate_document",
        description="Check meta against a collection's schema, and write nothing.",
        operation=collections.validate_document,
        present=documents.verdict,
    ),
)
