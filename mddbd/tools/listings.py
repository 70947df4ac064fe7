"""Searches and listings as tools return them.

Counts and lists of meta as tools return them.
"""

from collections.abc import Sequence

from mddbd.operations.documents.aggregates import (
    Aggregate,
    Aggregation,
    Bucket,
    GetMetaKeys,
    MetaKeys,
)
from mddbd.operations.documents.listings import Documents, SearchDocuments
from mddbd.operations.fulltext import Completions, FullTextSearch, Hit, Hits, Passage
from mddbd.operations.status import CollectionStats, GetStats, Stats
from mddbd.tools.budget import (
    Json,
    as_json,
    fit,
    fit_page,
    longest_prefix,
    marked,
    most_that_fit,
    offset_cursor,
    present,
    size_of,
)
from mddbd.tools.documents import brief, clipped, in_full, page_with_texts, rfc_3339, rounded

USUAL_PASSAGES = 2
_USUAL_BYTES_PER_HIT = 800


def stats(request: GetStats, result: Stats, budget: int) -> Json:
    totals = result.model_dump(exclude={"collections", "index_queue", "uptime"}, exclude_none=True)
    if result.index_queue and not result.index_queue.ready:
        totals["hint"] = "the text index is being built, and full_text_search must wait for it"
    collections = [_collection(each, budget // 4) for each in result.collections]
    return fit_page(
        lambda some: {"collections": some} | totals, collections, request.offset, budget
    )


def _collection(stats: CollectionStats, budget: int) -> Json:
    collection = stats.model_dump(exclude={"checksum", "icon", "color"}, exclude_none=True)
    if stats.description:
        collection["description"] = clipped(stats.description)
    if stats.folder:
        skipped = list(stats.folder.skipped.items())
        collection["folder"]["skipped"] = dict(longest_prefix(skipped, budget))
    return collection


def documents(request: SearchDocuments, result: Documents, budget: int) -> Json:
    summary = present({"total": result.total, "hint": result.hint})
    if folders := list(result.folders.items()):
        summary["folders"] = shown = dict(longest_prefix(folders, budget // 4))
        if len(shown) < len(folders) or len(shown) == request.max_folders:
            summary = marked(summary, "there are more folders: lengthen key_prefix")

    def build(some: Sequence[Json]) -> Json:
        return {"documents": some} | summary

    listed = [in_full(view, budget) for view in result.documents]
    if not request.include_content:
        return fit_page(build, listed, request.offset, budget)
    return page_with_texts(
        build,
        listed,
        result.documents,
        offset=request.offset,
        budget=budget,
        # Unless they were asked for, texts that fill the budget would be context wasted.
        all_or_none="include_content" not in request.model_fields_set,
    )


def completions(request: object, result: Completions, budget: int) -> Json:
    found = as_json(result) | {"query": clipped(result.query)}
    hint = "the rarest words are left out: give more letters"
    return fit(found, "items", hint=hint, budget=budget)


def hits(request: FullTextSearch, result: Hits, budget: int) -> Json:
    summary = _summary(result, budget // 2)
    with_offsets = request.include_content
    findings = [_finding(hit, budget // 4, with_offsets=with_offsets) for hit in result.results]

    def build(some: Sequence[Json]) -> Json:
        found = [{"document": each} | rest for each, rest in zip(some, findings, strict=False)]
        return {"results": found, "total": len(found)} | summary

    views = [hit.document for hit in result.results]
    if request.include_content:
        listed = [in_full(view, budget // 2) for view in views]
        return page_with_texts(build, listed, views, offset=request.offset, budget=budget)
    listed = [in_full(view, budget // 2) if request.fields else brief(view) for view in views]
    if request.max_highlights == USUAL_PASSAGES and "fragment_size" not in request.model_fields_set:
        excess = size_of(build(listed)) - min(_USUAL_BYTES_PER_HIT * request.limit, budget)
        for finding, hit in reversed(list(zip(findings, result.results, strict=True))):
            if excess > 0 and len(finding.get("highlights", ())) == USUAL_PASSAGES:
                excess -= size_of(finding["highlights"].pop(_weakest(hit.highlights or [])))
    return fit_page(build, listed, request.offset, budget)


def _weakest(passages: Sequence[Passage]) -> int:
    return min(range(len(passages)), key=lambda n: (len(passages[n].matched_terms), -n))


def _summary(result: Hits, budget: int) -> Json:
    summary = present(
        {
            "totalMatches": result.total_matches,
            "algorithm": result.algorithm,
            "mode": result.mode,
            "fuzzy": result.fuzzy,
            "lang": result.lang,
            "suggestion": result.suggestion if size_of(result.suggestion) < budget else None,
            "warnings": result.warnings,
            "hint": result.hint,
        }
    )
    if result.facets is None:
        return summary
    facets = {name: list(map(dict, values)) for name, values in result.facets.items()}
    hint = "facets are cut to their commonest values: narrow the search to see the others"
    return fit(summary | {"facets": facets}, "facets", hint=hint, budget=budget)


def _finding(hit: Hit, budget: int, *, with_offsets: bool) -> Json:
    finding = {"score": rounded(hit.score), "matchedTerms": hit.matched_terms}
    if hit.highlights is None:
        return finding
    passages = [as_passage(each, with_offsets=with_offsets) for each in hit.highlights]
    hint = "some highlights are left out: lower fragment_size, or use get_document"
    return fit(finding | {"highlights": passages}, "highlights", hint=hint, budget=budget)


def as_passage(passage: Passage, *, with_offsets: bool) -> Json:
    """Offsets are of use only beside the text that they count into."""
    offsets = {"startOffset": passage.start_offset, "endOffset": passage.end_offset}
    return present(
        {
            "fragment": passage.fragment,
            "heading": passage.heading and clipped(passage.heading),
            "startLine": passage.start_line,
            "endLine": passage.end_line,
        }
        | (offsets if with_offsets else {})
    )


_FEWEST_VALUES = 3
"""Names are left for the next page before their values are cut below this."""


def aggregation(request: Aggregate, result: Aggregation, budget: int) -> Json:
    summary = result.model_dump(by_alias=True, exclude_none=True, exclude={"facets", "histograms"})
    facets = {
        name: [{"value": clipped(each.value), "count": each.count} for each in values]
        for name, values in (result.facets or {}).items()
    }
    histograms = {
        name: list(map(_bucket, each)) for name, each in (result.histograms or {}).items()
    }
    return fit(
        summary | present({"facets": facets or None, "histograms": histograms or None}),
        "facets",
        "histograms",
        hint="the lists are cut: call again with next_offset as offset",
        budget=budget,
        cursor=offset_cursor(request.offset),
    )


def meta_keys(request: GetMetaKeys, result: MetaKeys, budget: int) -> Json:
    names = list(result.meta)
    totals = {name: len(each) for name, each in result.meta.items()} | (result.value_counts or {})
    values = {name: list(map(clipped, each)) for name, each in result.meta.items()}

    def page(name_count: int, value_count: int) -> Json:
        meta = {name: values[name][:value_count] for name in names[:name_count]}
        cut: Json = {"meta": meta} | ({"hint": result.hint} if result.hint else {})
        if counts := {name: totals[name] for name in meta if totals[name] > len(meta[name])}:
            hint = "the names in valueCounts have more values: page through them with aggregate"
            cut = marked(cut | {"valueCounts": counts}, hint)
        if name_count < len(names) or result.next_offset:
            hint = "there are more names: call again with next_offset as offset"
            cut = marked(cut | {"next_offset": request.offset + name_count}, hint)
        return cut

    fitting = most_that_fit(len(names), lambda count: page(count, _FEWEST_VALUES), budget)
    name_count = min(max(1, fitting), len(names))
    longest = max(map(len, values.values()), default=0)
    return page(name_count, most_that_fit(longest, lambda count: page(name_count, count), budget))


def _bucket(bucket: Bucket) -> Json:
    span = {"from": rfc_3339(bucket.start), "to": rfc_3339(bucket.end)}
    return {"key": bucket.key, **span, "count": bucket.count}
