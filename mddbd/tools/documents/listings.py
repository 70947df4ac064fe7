"""Tools that list and count documents by meta: listings, items, meta keys and facets."""

from collections.abc import Callable, Sequence
from itertools import islice

from mddbd.operations.documents import aggregates, items, listings
from mddbd.operations.fields import DocumentView
from mddbd.tools.budget import (
    NEXT_PAGE_HINT,
    Json,
    fit,
    fit_page,
    json_size,
    longest_prefix,
    mark_truncated,
    max_fitting,
    offset_cursor,
)
from mddbd.tools.presenters import (
    TEXT_OMITTED_HINT,
    count_loaded_texts,
    document_details,
    fit_page_with_texts,
    format_time,
    shorten,
    without_none,
)
from mddbd.tools.spec import ToolSpec
from storage.analysis.translations import translation_key
from storage.filters import TIME_COLUMNS
from storage.read.documents import DocumentSort, MetaSort

_MAX_UNASKED_BYTES = 4000
"""A plain listing has all details and texts, without being asked, only if they fit in this."""
_MIN_VALUES_PER_KEY = 3
"""Meta keys move to the next page before their lists of values are cut shorter than this."""


def _present_documents(
    request: listings.SearchDocuments, result: listings.DocumentList, budget: int
) -> Json:
    summary = result.model_dump(include={"total", "limit", "limit_capped", "hint"}, by_alias=True)
    summary = without_none(summary)
    is_query = bool(request.filter) or isinstance(request.order, MetaSort)
    if not is_query and (folders := list(result.folders.items())):
        summary["folders"] = shown = dict(longest_prefix(folders, budget // 4))
        if len(shown) < len(folders) or len(shown) == request.max_folders:
            summary = mark_truncated(summary, "there are more folders: lengthen key_prefix")

    def build(entries: Sequence[Json]) -> Json:
        return {"documents": entries} | summary

    views = result.documents
    if request.include_content and "include_content" in request.model_fields_set:
        documents = [document_details(view, budget) for view in views]
        return fit_page_with_texts(build, documents, views, offset=request.offset, budget=budget)
    if not is_query and (whole := _in_full(request, views, min(budget, _MAX_UNASKED_BYTES), build)):
        return whole
    entries = [_format_entry(request, view, result.default_lang) for view in views]
    if request.include_content and not is_query:
        summary = mark_truncated(summary, TEXT_OMITTED_HINT)
    return fit_page(build, entries, request.offset, budget)


def _in_full(
    request: listings.SearchDocuments,
    views: Sequence[DocumentView],
    budget: int,
    build: Callable[[Sequence[Json]], Json],
) -> Json | None:
    """Return a short listing with all details, which saves a call for each of its documents."""
    if request.include_content and count_loaded_texts(views) < len(views):
        return None
    documents = [
        document_details(view, budget) | without_none({"content_md": view.content_md})
        for view in views
    ]
    return page if json_size(page := build(documents)) <= budget else None


def _format_entry(request: listings.SearchDocuments, view: DocumentView, default_lang: str) -> Json:
    """Return what it takes to ask for a document, and the values that it is sorted by."""
    order, names = request.order, request.fields or []
    entry = {
        "collection": None if request.collection else view.collection,
        "key": view.key,
        "lang": view.lang if _needs_lang(view.key, view.lang, default_lang) else None,
        "title": shorten(view.title) if "title" in names and "title" not in view.meta else None,
    }
    if isinstance(order, MetaSort):
        names = [order.name, *names]
    elif order is not DocumentSort.KEY:
        column = TIME_COLUMNS[order]
        entry[column] = format_time(getattr(view, column))
    meta = {name: list(map(shorten, view.meta[name])) for name in names if name in view.meta}
    deleted = {
        "revision": view.revision,
        "deleted_at": view.deleted_at and format_time(view.deleted_at),
    }
    return without_none(entry | {"meta": meta or None} | (deleted if request.deleted else {}))


def _needs_lang(key: str, lang: str, default_lang: str) -> bool:
    """Whether a key alone would not say which translation is meant."""
    return lang != default_lang and translation_key(key, lang) == key


SEARCH_DOCUMENTS = ToolSpec(
    name="search_documents",
    title="Query by properties",
    description="List keys by meta (front matter), sorted.",
    operation=listings.search_documents,
    present=_present_documents,
    defaults={"max_folders": 200},
    conditional_defaults={
        "include_content": (
            "Return each document's details and text. Default: only without filter, fields or a "
            f"sort by meta, and if they all fit in {_MAX_UNASKED_BYTES:,} bytes."
        )
    },
    hidden=("query",),
    listed={
        "collection": "Default: all.",
        "key_prefix": "",
        "filter": (
            'As in {"tags":{"in":["a"]},"year":{"gte":2020}}. Also not, prefix, '
            "contains, gt, lt, lte, exists."
        ),
        "langs": "",
        "sort": "key, addedAt, updatedAt or meta.NAME. Descending unless asc.",
        "asc": "",
        "fields": "Meta to show.",
        "include_content": "Add meta and texts. Default: if short and unfiltered.",
        "deleted": "",
        "limit": "",
        "offset": "",
    },
)


def _present_items(request: items.ListItems, result: items.ItemList, budget: int) -> Json:
    summary = result.model_dump(include={"total", "counts", "hint"}, exclude_none=True)
    if result.next_offset:
        summary["next_offset"] = result.next_offset
    listed = list((result.tags or {}).items()) or result.tasks or result.translations or []

    def page(count: int) -> Json:
        shown = {request.kind.value: _group_items(result, count)} | summary
        if count == len(listed):
            return shown
        return mark_truncated(shown | {"next_offset": request.offset + count}, NEXT_PAGE_HINT)

    return page(min(len(listed), max(1, max_fitting(len(listed), page, budget))))


def _group_items(result: items.ItemList, count: int) -> Json:
    """Nest the first items, so that no key, language or state is repeated."""
    groups: Json = dict(islice((result.tags or {}).items(), count))
    for task in islice(result.tasks or (), count):
        has_lang = _needs_lang(task.key, task.lang, result.default_lang)
        label = f"{task.key} ({task.lang})" if has_lang else task.key
        groups.setdefault(label, {})[str(task.line)] = task.text
    for gap in islice(result.translations or (), count):
        keys = groups.setdefault(gap.lang, {}).setdefault(gap.state.value, [])
        keys.append(gap.translation_key or gap.key)
    return groups


LIST_ITEMS = ToolSpec(
    name="list_items",
    title="List tags or tasks",
    description=(
        "List tags with counts, tasks with their lines, or missing and outdated translations."
    ),
    operation=items.list_items,
    present=_present_items,
    listed={
        "collection": "",
        "kind": "",
        "state": "",
        "key_prefix": "",
        "filter": "As in search_documents.",
        "langs": "",
        "offset": "",
    },
)


def _present_meta_keys(
    request: aggregates.GetMetaKeys, result: aggregates.MetaKeys, budget: int
) -> Json:
    names = list(result.meta)
    shortened = {name: list(map(shorten, values)) for name, values in result.meta.items()}
    totals = {name: len(values) for name, values in shortened.items()} | (result.value_counts or {})

    def build(name_count: int, value_count: int) -> Json:
        meta = {name: shortened[name][:value_count] for name in names[:name_count]}
        page: Json = {"meta": meta} | ({"hint": result.hint} if result.hint else {})
        if counts := {name: totals[name] for name in meta if totals[name] > len(meta[name])}:
            hint = "the names in valueCounts have more values: page through them with aggregate"
            page = mark_truncated(page | {"valueCounts": counts}, hint)
        if name_count < len(names) or result.next_offset:
            hint = "there are more names: call again with next_offset as offset"
            page = mark_truncated(page | {"next_offset": request.offset + name_count}, hint)
        return page

    fitting = max_fitting(len(names), lambda count: build(count, _MIN_VALUES_PER_KEY), budget)
    name_count = min(max(1, fitting), len(names))
    longest = max(map(len, shortened.values()), default=0)
    return build(name_count, max_fitting(longest, lambda count: build(name_count, count), budget))


GET_META_KEYS = ToolSpec(
    name="get_meta_keys",
    title="List properties",
    description="List a collection's meta names and values.",
    operation=aggregates.get_meta_keys,
    present=_present_meta_keys,
    defaults={"limit": 20},
    listed={"collection": "", "limit": "Values per name.", "offset": ""},
)


def _present_aggregation(
    request: aggregates.AggregateDocuments, result: aggregates.AggregationResult, budget: int
) -> Json:
    summary = result.model_dump(by_alias=True, exclude_none=True, exclude={"facets", "histograms"})
    facets = {
        name: [{"value": shorten(facet.value), "count": facet.count} for facet in values]
        for name, values in (result.facets or {}).items()
    }
    histograms = {
        name: list(map(_format_bucket, buckets))
        for name, buckets in (result.histograms or {}).items()
    }
    return fit(
        summary | without_none({"facets": facets or None, "histograms": histograms or None}),
        "facets",
        "histograms",
        hint="the lists are cut: call again with next_offset as offset",
        budget=budget,
        cursor=offset_cursor(request.offset),
    )


def _format_bucket(bucket: aggregates.HistogramBucket) -> Json:
    span = {"from": format_time(bucket.start), "to": format_time(bucket.end)}
    return {"key": bucket.key, **span, "count": bucket.count}


AGGREGATE = ToolSpec(
    name="aggregate",
    title="Count by property",
    description="Count documents by the values of meta fields.",
    operation=aggregates.aggregate,
    present=_present_aggregation,
    listed={
        "collection": "",
        "facets": "",
        "facets.field": "",
        "filter": "As in search_documents.",
        "offset": "",
    },
)
