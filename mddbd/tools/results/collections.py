"""Configs, schemas, uploads and pages of an export as tools return them."""

from collections.abc import Callable, Sequence

from mddbd.operations.collections.configs import Configs, ConfigView, FoundConfig, ListSetups
from mddbd.operations.collections.validation import FoundSchema, Schemas
from mddbd.operations.transfer.exports import Export, ExportPage
from mddbd.operations.transfer.uploading import Uploaded
from mddbd.operations.views import DocumentView
from mddbd.tools.results.budget import Json, fit_page, marked, most_that_fit, present, size_of
from mddbd.tools.results.documents import in_full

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
