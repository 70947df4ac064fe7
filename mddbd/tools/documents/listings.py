"""Tools that list and count documents by meta: listings, meta keys, facets and histograms."""

from collections.abc import Sequence

from mddbd.operations.documents import aggregates, listings
from mddbd.tools.budget import (
    Json,
    fit,
    fit_page,
    longest_prefix,
    mark_truncated,
    max_fitting,
    offset_cursor,
)
from mddbd.tools.presenters import (
    document_details,
    fit_page_with_texts,
    format_time,
    shorten,
    without_none,
)
from mddbd.tools.spec import ToolSpec

_MIN_VALUES_PER_KEY = 3
"""Meta keys move to the next page before their lists of values are cut shorter than this."""


def _present_documents(
    request: listings.SearchDocuments, result: listings.DocumentList, budget: int
) -> Json:
    summary = without_none({"total": result.total, "hint": result.hint})
    if folders := list(result.folders.items()):
        summary["folders"] = shown = dict(longest_prefix(folders, budget // 4))
        if len(shown) < len(folders) or len(shown) == request.max_folders:
            summary = mark_truncated(summary, "there are more folders: lengthen key_prefix")

    def build(items: Sequence[Json]) -> Json:
        return {"documents": items} | summary

    documents = [document_details(view, budget) for view in result.documents]
    if not request.include_content:
        return fit_page(build, documents, request.offset, budget)
    return fit_page_with_texts(
        build,
        documents,
        result.documents,
        offset=request.offset,
        budget=budget,
        # Unless they were asked for, texts that fill the budget would waste the model's context.
        all_or_none="include_content" not in request.model_fields_set,
    )


SEARCH_DOCUMENTS = ToolSpec(
    name="search_documents",
    description=(
        "List documents by meta, or browse a folder by key_prefix. To search their text, use "
        "full_text_search. Texts are included if they all fit."
    ),
    operation=listings.search_documents,
    present=_present_documents,
    defaults={"max_folders": 200},
    descriptions={
        "filter_meta": 'As in {"tag": ["a", "b"]}: every name must have one of its values.',
        "sort": "Highest or newest first, unless asc. If omitted: by key, from A to Z.",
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
    description="List a collection's meta keys, with their values, for filter_meta.",
    operation=aggregates.get_meta_keys,
    present=_present_meta_keys,
    defaults={"limit": 20},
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
    description="Count a collection's documents by meta (facets) or by date (histograms).",
    operation=aggregates.aggregate,
    present=_present_aggregation,
)
