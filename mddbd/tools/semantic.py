"""Tools for semantic search: vector and hybrid search, classification, and duplicate detection."""

from collections.abc import Sequence

from mddbd.operations.fields import DocumentView
from mddbd.operations.semantic import embeddings, hybrid, indexing, search, similarity
from mddbd.operations.status import GetStats
from mddbd.tools.budget import (
    NEXT_PAGE_HINT,
    Json,
    fit_page,
    json_size,
    longest_prefix,
    mark_truncated,
    max_fitting,
)
from mddbd.tools.fulltext import format_snippet, search_presenter
from mddbd.tools.presenters import (
    TEXT_OMITTED_HINT,
    as_json,
    count_loaded_texts,
    document_details,
    document_summary,
    present_whole,
    round_score,
    shorten,
    truncating_presenter,
    without_none,
)
from mddbd.tools.spec import ToolSpec

_CHUNK_PREVIEW_LENGTH = 300
"""How many characters of a chunk are shown, unless the request retrieves chunks."""
_MAX_MATCHED_TERMS = 20
_GROUP_OVERHEAD_BYTES = 300
"""What a truncated group of duplicates needs besides its members, mostly for its hint."""
_MIN_GROUP_BYTES = 40

_LISTED_IN_CORE_SEARCH = dict.fromkeys(
    ("query", "collection", "key_prefix", "filter", "langs", "max_chars", "top_k", "offset"), ""
)
_UNLISTED_IN_VECTOR_SEARCH = (
    *("distance_metric", "group_by", *search.IGNORED_VECTOR_OPTIONS),
    "algorithm",
    "window_size",
    "mmr_lambda",
    "fields",
    "format",
)


def _present_hybrid_hits(
    request: hybrid.HybridSearch, result: hybrid.HybridSearchResult, budget: int
) -> Json:
    matches = list(map(_format_hybrid_match, result.results))
    return _fit_hits(request, result, [hit.document for hit in result.results], matches, budget)


def _format_hybrid_match(hit: hybrid.HybridSearchHit) -> Json:
    scores = {
        "combinedScore": round_score(hit.combined_score),
        "ftsScore": round_score(hit.fts_score),
        "vectorScore": round_score(hit.vector_score),
        "matchedTerms": hit.matched_terms[:_MAX_MATCHED_TERMS] or None,
        "rank": hit.rank,
    }
    chunk = _format_chunk(hit, _CHUNK_PREVIEW_LENGTH)
    snippets = [format_snippet(snippet, with_offsets=False) for snippet in hit.highlights or ()]
    return without_none(scores | chunk | {"highlights": snippets or None})


HYBRID_SEARCH = ToolSpec(
    name="hybrid_search",
    title="Hybrid search",
    description=(
        "Full-text plus semantic search: best for a question. Otherwise as full_text_search."
    ),
    operation=hybrid.hybrid_search,
    present=search_presenter(_present_hybrid_hits),
    is_core_with_embeddings=True,
    open_world=True,
    defaults={"prefers_passages": True},
    listed=_LISTED_IN_CORE_SEARCH,
)


def _present_vector_hits(
    request: search.VectorSearch | search.CrossSearch,
    result: search.VectorSearchResult,
    budget: int,
) -> Json:
    def format_match(hit: search.VectorSearchHit) -> Json:
        scores: Json = {"score": round_score(hit.score), "rank": hit.rank}
        if isinstance(request, search.CrossSearch):
            scores["collection"] = hit.collection
        if request.retrieval_mode is search.RetrievalMode.PARENT:
            return scores | _format_chunk(hit, _CHUNK_PREVIEW_LENGTH)
        return scores | _fit_chunk(hit, budget // 2)

    matches = list(map(format_match, result.results))
    return _fit_hits(request, result, [hit.document for hit in result.results], matches, budget)


SEMANTIC_SEARCH = ToolSpec(
    name="semantic_search",
    title="Semantic search",
    description="Semantic search only. Otherwise as full_text_search.",
    operation=search.vector_search,
    present=search_presenter(_present_vector_hits),
    defaults={"prefers_passages": True},
    is_core_with_embeddings=True,
    open_world=True,
    required=("query",),
    hidden=("query_vector",),
    listed=_LISTED_IN_CORE_SEARCH,
)

CROSS_SEARCH = ToolSpec(
    name="cross_search",
    title="Search across collections",
    description=(
        "Run a semantic search across several collections. Give a query or, to find similar "
        "documents, source_collection and source_doc_id."
    ),
    operation=search.cross_search,
    present=search_presenter(_present_vector_hits),
    defaults={"prefers_passages": True},
    open_world=True,
    hidden=("query_vector",),
    unlisted=_UNLISTED_IN_VECTOR_SEARCH,
)


def _fit_hits(
    request: search.VectorSearch | search.CrossSearch | hybrid.HybridSearch,
    result: search.VectorSearchResult | hybrid.HybridSearchResult,
    views: Sequence[DocumentView],
    matches: Sequence[Json],
    budget: int,
) -> Json:
    """Fit as many hits as possible without their texts, then add texts with what remains."""
    summary = as_json(result, "results", "search_stats")
    for name in ("facets", "targetCollections"):
        if json_size(summary.get(name)) > budget // 4:
            summary = mark_truncated(summary | {name: type(summary[name])()}, f"{name} is left out")
    with_details = request.include_content or request.fields
    documents = [
        document_details(view, budget // 4) if with_details else document_summary(view)
        for view in views
    ]

    def build(hit_count: int, text_count: int) -> Json:
        texts = [{"content_md": view.content_md} for view in views[:text_count]]
        hits = [
            {"document": documents[n] | (texts[n] if n < text_count else {})} | matches[n]
            for n in range(hit_count)
        ]
        page = {"results": hits} | summary | {"total": hit_count}
        if any("truncated" in match for match in matches[:hit_count]):
            page = mark_truncated(page, "where chunkText is cut, read its lines with get_document")
        if request.include_content and text_count < hit_count:
            page = mark_truncated(page, TEXT_OMITTED_HINT)
        if hit_count == len(views):
            return page
        return mark_truncated(page | {"next_offset": request.offset + hit_count}, NEXT_PAGE_HINT)

    hit_count = min(len(views), max(1, max_fitting(len(views), lambda n: build(n, 0), budget)))
    max_texts = min(count_loaded_texts(views), hit_count)
    return build(hit_count, max_fitting(max_texts, lambda n: build(hit_count, n), budget))


def _format_chunk(hit: search.ChunkView, max_length: int) -> Json:
    if hit.chunk_text is None:
        return without_none({"url": hit.url})
    path = list(map(shorten, hit.heading_path or ()))
    return without_none(
        {
            "chunkIndex": hit.chunk_index,
            "chunkText": hit.chunk_text[:max_length] + "…" * (len(hit.chunk_text) > max_length),
            "heading": path[-1] if path else None,
            "headingPath": path if len(path) > 1 else None,
            "startLine": hit.start_line,
            "endLine": hit.end_line,
            "url": hit.url,
        }
    )


def _fit_chunk(hit: search.ChunkView, budget: int) -> Json:
    """Truncate a chunk's text. The page gives one hint for all of its truncated chunks."""
    full_length = len(hit.chunk_text or "")
    length = max_fitting(full_length, lambda length: _format_chunk(hit, length), budget)
    return _format_chunk(hit, length) | ({"truncated": True} if length < full_length else {})


CLASSIFY_DOCUMENT = ToolSpec(
    name="classify_document",
    title="Classify a document",
    description="Rank labels by their semantic similarity to a text or a document.",
    operation=similarity.classify,
    present=truncating_presenter("results", "the lower labels are left out"),
    open_world=True,
    unlisted=("multi",),
)


def _present_duplicates(
    request: similarity.FindDuplicates, result: similarity.DuplicatesResult, budget: int
) -> Json:
    summary = as_json(result, "exact_groups", "similar_groups", "search_stats")
    # There may be thousands of groups, so only those that could fit are formatted.
    candidates = [*result.exact_groups, *result.similar_groups][: budget // _MIN_GROUP_BYTES]

    def build(groups: Sequence[Json]) -> Json:
        page = summary | {
            f"{kind}Groups": [group for group in groups if group["type"] == kind]
            for kind in ("exact", "similar")
        }
        members = (member for group in groups for member in group["documents"])
        if request.include_content and any("contentMd" not in member for member in members):
            return mark_truncated(page, "where contentMd is left out, read it with get_document")
        return page

    formatted = [_fit_group(group, budget // 2) for group in candidates]
    return fit_page(build, formatted, request.offset, budget)


def _fit_group(group: similarity.DuplicateGroup, budget: int) -> Json:
    whole = as_json(group)
    if group.type == "similar":
        for member in whole["documents"]:
            del member["contentHash"]
    if json_size(whole) <= budget:
        return whole
    members = [{"key": member.key, "lang": member.lang} for member in group.documents]
    shown = longest_prefix(members, budget - _GROUP_OVERHEAD_BYTES)
    hint = f"the keys of {len(shown):,} of its {len(members):,} documents are given: REST gives all"
    return mark_truncated(whole | {"documents": shown}, hint)


FIND_DUPLICATES = ToolSpec(
    name="find_duplicates",
    title="Find duplicates",
    description="Group exact duplicates, and near-duplicates by semantic similarity.",
    operation=similarity.find_duplicates,
    present=_present_duplicates,
)


def _present_vector_stats(request: GetStats, result: embeddings.VectorStats, budget: int) -> Json:
    summary = as_json(result, "collections")
    entries = [{name: stats.model_dump()} for name, stats in result.collections.items()]

    def build(items: Sequence[Json]) -> Json:
        return summary | {"collections": {name: item[name] for item in items for name in item}}

    return fit_page(build, entries, request.offset, budget)


VECTOR_STATS = ToolSpec(
    name="vector_stats",
    title="Get embedding statistics",
    description="Show the embedding model, and the progress of embedding in each collection.",
    operation=embeddings.vector_stats,
    present=_present_vector_stats,
)

GET_INDEXING_STATUS = ToolSpec(
    name="get_indexing_status",
    title="Get indexing status",
    description=(
        "Count the documents that semantic search cannot find yet. To wait for them, give a "
        "search wait_for_index, in milliseconds."
    ),
    operation=indexing.get_indexing_status,
    present=present_whole,
)

VECTOR_REINDEX = ToolSpec(
    name="vector_reindex",
    title="Embed a collection",
    description="Wait until a collection is embedded, and retry the documents that failed.",
    operation=embeddings.vector_reindex,
    present=truncating_presenter("errors", "more errors are left out"),
    open_world=True,
    long_running=True,
)
