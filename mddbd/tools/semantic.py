"""The part of the toolset `search` that deals in meaning.

What search by meaning finds, as tools return it.
"""

from collections.abc import Sequence
from typing import Any

from mddbd.operations.fields import DocumentView
from mddbd.operations.semantic import embeddings, hybrid, search, similarity
from mddbd.operations.semantic.embeddings import VectorStats
from mddbd.operations.semantic.hybrid import HybridHit, HybridHits, HybridSearch
from mddbd.operations.semantic.search import (
    ChunkView,
    CrossSearch,
    Retrieval,
    VectorSearch,
    VectorSearchResult,
)
from mddbd.operations.semantic.similarity import Duplicates, FindDuplicates, Group
from mddbd.operations.status import GetStats
from mddbd.tools import budget
from mddbd.tools.budget import (
    LIST_IS_CUT,
    Json,
    as_json,
    fit_page,
    longest_prefix,
    marked,
    most_that_fit,
    present,
    size_of,
)
from mddbd.tools.documents import brief, clipped, in_full, rounded
from mddbd.tools.listings import as_passage
from mddbd.tools.spec import ToolSpec

_GLIMPSE_LENGTH = 300
"""Of a chunk's text, in characters, unless chunks are what was asked for."""
_HINT_BYTES = 300
_LEAST_GROUP_BYTES = 40


def near_hits(request: VectorSearch | CrossSearch, result: VectorSearchResult, budget: int) -> Json:
    is_glimpse = request.retrieval_mode is Retrieval.PARENT
    findings = [
        {"score": rounded(hit.score), "rank": hit.rank}
        | (_chunk(hit, _GLIMPSE_LENGTH) if is_glimpse else _chunk_within(hit, budget // 2))
        for hit in result.results
    ]
    return _hits(request, result, [hit.document for hit in result.results], findings, budget)


def hybrid_hits(request: HybridSearch, result: HybridHits, budget: int) -> Json:
    findings = list(map(_hybrid_finding, result.results))
    return _hits(request, result, [hit.document for hit in result.results], findings, budget)


def duplicates(request: FindDuplicates, result: Duplicates, budget: int) -> Json:
    summary = as_json(result, "exact_groups", "similar_groups", "search_stats")
    every = [*result.exact_groups, *result.similar_groups]
    # No more than this can fit, and there may be thousands.
    groups = [_group(each, budget // 2) for each in every[: budget // _LEAST_GROUP_BYTES]]

    def build(some: Sequence[Json]) -> Json:
        kinds = ("exact", "similar")
        page = summary | {f"{k}Groups": [each for each in some if each["type"] == k] for k in kinds}
        members = (member for each in some for member in each["documents"])
        if request.include_content and any("contentMd" not in each for each in members):
            return marked(page, "where contentMd is left out, read it with get_document")
        return page

    return fit_page(build, groups, request.offset, budget)


def vector_stats(request: GetStats, result: VectorStats, budget: int) -> Json:
    summary = as_json(result, "collections")
    collections = [{name: each.model_dump()} for name, each in result.collections.items()]

    def build(some: Sequence[Json]) -> Json:
        return summary | {"collections": {n: v for each in some for n, v in each.items()}}

    return fit_page(build, collections, request.offset, budget)


def _hits(
    request: VectorSearch | CrossSearch | HybridSearch,
    result: VectorSearchResult | HybridHits,
    views: Sequence[DocumentView],
    findings: Sequence[Json],
    budget: int,
) -> Json:
    summary = as_json(result, "results", "search_stats")
    for name in ("facets", "targetCollections"):
        if size_of(summary.get(name)) > budget // 4:
            summary = marked(summary | {name: type(summary[name])()}, f"{name} is left out")
    is_full = request.include_content or request.fields
    documents = [in_full(view, budget // 4) if is_full else brief(view) for view in views]
    loaded = next((n for n, view in enumerate(views) if view.content_md is None), len(views))

    def build(count: int, with_texts: int) -> Json:
        texts = [{"content_md": view.content_md} for view in views[:with_texts]]
        results = [
            {"document": documents[n] | (texts[n] if n < with_texts else {})} | findings[n]
            for n in range(count)
        ]
        page = {"results": results} | summary | {"total": count}
        if any("truncated" in each for each in findings[:count]):
            page = marked(page, "where chunkText is cut, read its lines with get_document")
        if request.include_content and with_texts < count:
            page = marked(page, "where content_md is left out, read it with get_document")
        if count == len(views):
            return page
        return marked(page | {"next_offset": request.offset + count}, LIST_IS_CUT)

    count = min(len(views), max(1, most_that_fit(len(views), lambda n: build(n, 0), budget)))
    return build(count, most_that_fit(min(loaded, count), lambda n: build(count, n), budget))


def _hybrid_finding(hit: HybridHit) -> Json:
    scores = {
        "combinedScore": rounded(hit.combined_score),
        "ftsScore": rounded(hit.fts_score),
        "vectorScore": rounded(hit.vector_score),
        "matchedTerms": hit.matched_terms[:20] or None,
        "rank": hit.rank,
    }
    chunk = _chunk(hit, _GLIMPSE_LENGTH)
    passages = [as_passage(each, with_offsets=False) for each in hit.highlights or ()]
    return present(scores | chunk | {"highlights": passages or None})


def _chunk(hit: ChunkView, length: int) -> Json:
    if hit.chunk_text is None:
        return {}
    path = list(map(clipped, hit.heading_path or ()))
    return present(
        {
            "chunkIndex": hit.chunk_index,
            "chunkText": hit.chunk_text[:length] + "…" * (len(hit.chunk_text) > length),
            "heading": path[-1] if path else None,
            "headingPath": path if len(path) > 1 else None,
            "startLine": hit.start_line,
            "endLine": hit.end_line,
        }
    )


def _chunk_within(hit: ChunkView, budget: int) -> Json:
    whole = len(hit.chunk_text or "")
    length = most_that_fit(whole, lambda length: _chunk(hit, length), budget)
    return _chunk(hit, length) | ({"truncated": True} if length < whole else {})


def _group(group: Group, budget: int) -> Json:
    whole = as_json(group)
    if size_of(whole) <= budget:
        return whole
    members = [{"key": each.key, "lang": each.lang} for each in group.documents]
    shown = longest_prefix(members, budget - _HINT_BYTES)
    hint = f"the keys of {len(shown):,} of its {len(members):,} documents are given: REST gives all"
    return marked(whole | {"documents": shown}, hint)


_OF_VECTORS = ("distance_metric", "oversample")

TOOLS: tuple[ToolSpec[Any, Any], ...] = (
    ToolSpec(
        name="hybrid_search",
        description=(
            "Search by words and by meaning at once: the best choice for a question. Each hit has "
            "its key and a passage. To read on, give get_document its heading or its lines."
        ),
        operation=hybrid.hybrid_search,
        present=hybrid_hits,
        is_core_with_embeddings=True,
        open_world=True,
        defaults={"highlight": True, "max_highlights": 1},
        unlisted=(
            *_OF_VECTORS,
            *("algorithm", "vector_algorithm", "strategy", "rrf_k", "threshold", "lang", "boost"),
            *("disable_stem", "disable_synonyms", "field_weights", "facet_by", "facet_max_values"),
            *("highlight", "highlight_tag", "max_highlights", "fragment_size", "fields"),
        ),
    ),
    ToolSpec(
        name="semantic_search",
        description=(
            "Search by meaning alone, which finds passages that use other words. For exact names "
            "or error messages, use full_text_search."
        ),
        operation=search.vector_search,
        present=near_hits,
        is_core_with_embeddings=True,
        open_world=True,
        required=("query",),
        hidden=("query_vector",),
        unlisted=(*_OF_VECTORS, "algorithm", "window_size", "mmr_lambda", "fields"),
    ),
    ToolSpec(
        name="cross_search",
        description=(
            "Search several collections by meaning. Give a query or, to find what is like a "
            "document, source_collection and source_doc_id."
        ),
        operation=search.cross_search,
        present=near_hits,
        open_world=True,
        hidden=("query_vector",),
        unlisted=(*_OF_VECTORS, "algorithm", "window_size", "mmr_lambda", "fields"),
    ),
    ToolSpec(
        name="classify_document",
        description="Rank labels by how near in meaning each is to a text or a document.",
        operation=similarity.classify,
        present=budget.leading("results", "the lower labels are left out"),
        open_world=True,
        unlisted=("multi",),
    ),
    ToolSpec(
        name="find_duplicates",
        description="Group documents that have the same text, or nearly the same meaning.",
        operation=similarity.find_duplicates,
        present=duplicates,
    ),
    ToolSpec(
        name="vector_stats",
        description="Say which model embeds the documents, and how far it has got.",
        operation=embeddings.vector_stats,
        present=vector_stats,
    ),
    ToolSpec(
        name="vector_reindex",
        description="Wait until a collection is embedded, and retry the documents that failed.",
        operation=embeddings.vector_reindex,
        present=budget.leading("errors", "more errors are left out"),
        open_world=True,
        is_long=True,
    ),
)
