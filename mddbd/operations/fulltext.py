"""Full-text search, autocomplete, the supported languages, and reindexing."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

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
    AnyCollection,
    Collection,
    DocumentFilters,
    DocumentView,
    EmptyListAsObject,
    IncludeContent,
    NumberAsString,
    Offset,
    StringAsList,
    StringList,
    load_views,
    no_effect_warnings,
)
from mddbd.operations.hints import folder_notice, hint_if_unknown
from mddbd.operations.paging import (
    CappedPage,
    GroupByField,
    GroupedHit,
    Placement,
    SearchLimit,
    cap_limit,
    label_groups,
    rank_groups,
)
from mddbd.operations.passages import FacetValue, FormatOptions, PassageResult, build_passage_result
from mddbd.operations.snippets import MATCH_MARKER, Snippet, to_plain_text, to_snippets
from mddbd.reranking.hits import search_and_rerank
from storage.analysis.languages import stemmed_languages, stop_words
from storage.analysis.translations import fold_lang
from storage.documents import Document, check_name
from storage.errors import Invalid, TooLarge
from storage.filters import TIME_COLUMNS, Condition, parse_filter
from storage.fulltext.types import (
    DEFAULT_FIELD_WEIGHTS,
    HighlightOptions,
    Hit,
    Query,
    QueryMode,
    RankingAlgorithm,
    SearchResult,
)

_MAX_CLAUSES = 100

IGNORED_OPTIONS = {
    "cache_ttl": "every search sees the latest writes",
    "bm25_k1": "the BM25 parameter bm25K1 is fixed",
    "bm25_b": "the BM25 parameter bm25B is fixed",
    "explain": "scores are not broken down",
    "passage_lines": "passages are whole blocks, and maxChars limits them",
}
"""The options of MDDB's searches that are accepted, each with the reason that it has no effect."""

_Bound = Annotated[
    str | None, NumberAsString, BeforeValidator(lambda text: None if text == "" else text)
]
_Count = Annotated[int, FieldMark.BLANK_IS_ABSENT]
_Factors = Annotated[
    dict[str, float], Field(max_length=_MAX_CLAUSES, fail_fast=True), EmptyListAsObject
]


class MetaRange(Request):
    """A range filter on a timestamp or a meta field."""

    field: str = Field(description="addedAt, updatedAt or a meta field.")
    gte: _Bound = Field(None, description="At least this number, date or text.")
    gt: _Bound = Field(None, description="More than this.")
    lte: _Bound = Field(None, description="At most this.")
    lt: _Bound = Field(None, description="Less than this.")

    def conditions(self) -> list[Condition]:
        bounds = self.model_dump(exclude={"field"}, exclude_none=True)
        if not bounds and self.field in TIME_COLUMNS:
            return []
        return parse_filter({self.field: bounds or {"exists": True}})


class SearchOptions(FormatOptions, DocumentFilters):
    """The fields that every ranked search shares."""

    group_by: GroupByField = None
    cache_ttl: int | None = Field(None, description="Has no effect.")
    bm25_k1: float | None = Field(None, description="Has no effect.")
    bm25_b: float | None = Field(None, description="Has no effect.")
    explain: bool | None = Field(None, description="Has no effect.")
    passage_lines: int | None = Field(None, description="Has no effect.")


class FullTextOptions(SearchOptions):
    """The fields that full-text search and hybrid search share."""

    query: str = Field(
        description='Words or a question. Among keywords, "quoted phrases" are required. prefix*, '
        "-word, AND, OR and NOT work."
    )
    collection: AnyCollection = None
    algorithm: Annotated[RankingAlgorithm, FieldMark.BLANK_IS_ABSENT] = Field(
        RankingAlgorithm.BM25F, strict=False, description="The ranking function."
    )
    fuzzy: int = Field(0, description="Typos allowed per word (edit distance): 0, 1 or 2.")
    lang: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, max_length=64, description="Stem the query in this language. It is not a filter."
    )
    disable_stem: bool = Field(False, description="Match only the words as typed.")
    disable_synonyms: bool = Field(False, description="Do not match synonyms.")
    boost: _Factors = Field(
        {}, description='Multiplies scores by meta, as in {"tag:faq": 2}. A negative one divides.'
    )
    field_weights: _Factors = Field(
        {}, description="Weights of title, headings, content, path, links, meta and meta.NAME."
    )
    rerank: bool = Field(True, description="Rerank the best hits, if the server has a reranker.")
    facet_by: Annotated[StringList, StringAsList] = Field(
        [], max_length=_MAX_CLAUSES, description="Count the matches by these meta fields."
    )
    facet_max_values: _Count = Field(0, description="Maximum values per facet. 0: all.")
    highlight: bool = Field(False, description="Return the best snippets of each hit.")
    highlight_tag: str = Field("<mark>", max_length=200, description="Marks the matching words.")
    plain_text: bool = Field(
        False, description="Return snippets without markup, and matches as offsets, not tags."
    )
    max_highlights: _Count = Field(3, le=100, description="Maximum snippets per hit.")
    fragment_size: _Count = Field(150, le=10_000, description="Approximate snippet size in bytes.")
    include_content: IncludeContent = True


class FullTextSearch(FullTextOptions):
    limit: SearchLimit = 50
    offset: Offset = 0
    range_meta: list[MetaRange] = Field(
        [], max_length=_MAX_CLAUSES, description="Keep documents within all these bounds."
    )
    mode: Annotated[QueryMode, FieldMark.BLANK_IS_ABSENT] = Field(
        QueryMode.AUTO, strict=False, description="How the query is parsed."
    )
    distance: _Count = Field(5, le=10_000, description="Maximum word distance, in proximity mode.")
    facet_scope: Annotated[Literal["all", "returned"] | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="Count facets over all matches, as by default, or the returned hits."
    )


class FullTextHit(GroupedHit):
    document: DocumentView
    score: float
    matched_terms: list[str]
    highlights: list[Snippet] | None
    url: str | None
    """The public URL of the first snippet's section, if the collection has a base URL."""


class SearchStats(Result):
    duration_ms: float
    query_terms: list[str]
    index_size: int
    total_tokens: int


class FullTextSearchResult(CappedPage):
    results: list[FullTextHit]
    total: int
    total_matches: int
    matched: int | None
    """MDDB's name for `totalMatches`, if `facetScope` is `all`."""
    algorithm: RankingAlgorithm
    mode: QueryMode
    fuzzy: int
    lang: str | None
    stemming_active: bool
    synonyms_active: bool
    field_weights: dict[str, float] | None
    facets: dict[str, list[FacetValue]] | None
    search_stats: SearchStats | None
    suggestion: str | None
    warnings: list[str] | None
    hint: str | None


class Autocomplete(Request):
    collection: Collection
    q: str = Field("", description="The text typed so far. Its last word is completed.")
    field: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="Take words only from title, headings, content, meta or meta.NAME."
    )
    top_n: SearchLimit = 10


class FullTextReindex(Request):
    collection: Collection


class Completion(Result):
    term: str
    field: str | None
    doc_count: int


class AutocompleteResult(CappedPage):
    items: list[Completion]
    total: int
    query: str
    field: str | None
    hint: str | None


class Language(Result):
    code: str
    name: str
    stop_words: int


class LanguageList(Result):
    languages: list[Language]
    default_lang: str


class FullTextReindexResult(Result):
    status: Literal["ok"] = "ok"
    reindexed: int
    skipped: Literal[0] = 0
    """Always 0, since every document can be indexed. MDDB's clients read this field."""
    hint: str | None


@operation(Access.READ)
async def full_text_search(
    request: FullTextSearch, context: OperationContext
) -> FullTextSearchResult | PassageResult:
    """Run a full-text search, and return the best matching documents or passages."""
    check_query(request.query, context)
    started = time.perf_counter()
    request, cap = cap_limit(request, "limit", context)
    query = _build_paged_query(request, context)
    hint = folder_notice(request.collection, context)  # First, since the scan may end.
    result, placements = await _rank(request, query, context)
    warnings = [*result.notices, *cap.warnings, *no_effect_warnings([request], IGNORED_OPTIONS)]
    if not (hint or result.total_matches):
        hint = await hint_if_unknown(request.collection, context)
    if request.facet_scope == "returned":
        facets = count_facets(request, [hit.document for hit in result.hits])
    else:
        facets = _to_facets(result) if request.facet_by else None
    if request.wants_passages:
        return await build_passage_result(
            result.hits,
            request,
            context,
            offset=request.offset,
            capped_limit=cap.limit,
            total_matches=result.total_matches,
            facets=facets,
            suggestion=result.suggestion,
            warnings=warnings,
            hint=hint,
        )
    is_bm25f = request.algorithm is RankingAlgorithm.BM25F
    stats = SearchStats(
        duration_ms=round((time.perf_counter() - started) * 1000, 3),
        query_terms=list(result.query_terms),
        index_size=len(result.hits),
        total_tokens=len(result.query_terms),
    )
    return FullTextSearchResult(
        results=await _load_hits(result, placements, request, context),
        total=len(result.hits),
        total_matches=result.total_matches,
        matched=result.total_matches if request.facet_scope == "all" else None,
        algorithm=request.algorithm,
        mode=result.mode,
        fuzzy=query.fuzzy,
        lang=request.lang,
        stemming_active=query.stemming and context.settings.fts_stemming,
        synonyms_active=query.synonyms and context.settings.fts_synonyms,
        field_weights={**DEFAULT_FIELD_WEIGHTS, **request.field_weights} if is_bm25f else None,
        facets=facets,
        search_stats=stats if context.settings.search_stats else None,
        suggestion=result.suggestion,
        warnings=warnings or None,
        limit=cap.limit,
        limit_capped=cap.limit_capped,
        hint=hint,
    )


@operation(Access.READ)
async def autocomplete(request: Autocomplete, context: OperationContext) -> AutocompleteResult:
    """Complete a word from a collection's terms, by descending document frequency."""
    check_name("collection", request.collection)
    check_query_size(request.q, context)
    request, cap = cap_limit(request, "top_n", context)
    completions = await context.index.complete(
        request.collection, request.q, request.field, request.top_n
    )
    return AutocompleteResult(
        items=[
            Completion(term=word, field=request.field, doc_count=count)
            for word, count in completions
        ],
        total=len(completions),
        query=request.q,
        field=request.field,
        limit=cap.limit,
        limit_capped=cap.limit_capped,
        hint=None if completions else await hint_if_unknown(request.collection, context),
    )


@operation(Access.READ)
async def fts_languages(request: EmptyRequest, context: OperationContext) -> LanguageList:
    """List the languages that have a stemmer, each with its number of default stop words."""
    languages = [
        Language(code=code, name=name.capitalize(), stop_words=len(stop_words(name)))
        for code, name in stemmed_languages().items()
    ]
    return LanguageList(languages=languages, default_lang=context.settings.fts_default_lang)


@operation(Access.WRITE)
async def fts_reindex(request: FullTextReindex, context: OperationContext) -> FullTextReindexResult:
    """Rebuild a collection's index while searches and writes continue. Writes never need this."""
    count = await context.index.reindex(request.collection)
    hint = None if count else await hint_if_unknown(request.collection, context)
    return FullTextReindexResult(reindexed=count, hint=hint)


def check_query(query: str, context: OperationContext, name: str = "query") -> None:
    """Reject a query that is blank or too long. `name` is the field that the error names."""
    if not query.strip():
        raise Invalid(f"missing {name}: give some words to search for")
    check_query_size(query, context)


def check_query_size(query: str, context: OperationContext) -> None:
    if (size := len(query.encode())) > (limit := context.settings.max_query_bytes):
        raise TooLarge(
            f"the query is {size:,} bytes long, and the limit is {limit:,} (MDDB_MAX_QUERY_BYTES)"
        )


async def _rank(
    request: FullTextSearch, query: Query, context: OperationContext
) -> tuple[SearchResult, Sequence[Placement]]:
    """Return the requested page of hits and, if they are grouped, the group of each."""
    reranker = context.reranker if request.rerank else None
    if request.group_by is None:
        return await search_and_rerank(query, context.index, context.store, reranker), ()

    async def rank(count: int) -> tuple[SearchResult, list[Document]]:
        top = replace(query, offset=0, limit=count)
        ranking = await search_and_rerank(top, context.index, context.store, reranker)
        return ranking, [hit.document for hit in ranking.hits]

    page = slice(query.offset, query.offset + query.limit)
    result, placements, warnings = await rank_groups(rank, request.group_by, page, context)
    hits = [result.hits[placement.position] for placement in placements]
    return replace(result, hits=hits, notices=[*result.notices, *warnings]), placements


def _build_paged_query(request: FullTextSearch, context: OperationContext) -> Query:
    query = build_query(request, context)
    ranges = [condition for bounds in request.range_meta for condition in bounds.conditions()]
    return replace(
        query,
        limit=request.limit,
        offset=request.offset,
        mode=request.mode,
        distance=request.distance,
        conditions=[*query.conditions, *ranges],
    )


def build_query(request: FullTextOptions, context: OperationContext) -> Query:
    """Convert the fields that full-text and hybrid search share into an index query."""
    tag = MATCH_MARKER if request.plain_text else request.highlight_tag
    highlight = HighlightOptions(tag, request.max_highlights, request.fragment_size)
    collections = context.readable(request.collection)
    # A hit's URL has the anchor of its best passage.
    cited_passages = 1 if context.store.sites.has_any(collections) else 0
    return Query(
        text=request.query,
        collections=collections,
        algorithm=request.algorithm,
        fuzzy=min(max(request.fuzzy, 0), 2),
        lang=request.lang and fold_lang(request.lang),
        langs=request.langs,
        stemming=not request.disable_stem,
        synonyms=not request.disable_synonyms,
        filter_meta=request.filter_meta,
        conditions=parse_filter(request.filter),
        key_prefix=request.key_prefix,
        boost=request.boost,
        field_weights=request.field_weights,
        facet_by=request.facet_by,
        facet_max_values=request.facet_max_values,
        highlight=highlight if request.highlight and not request.wants_passages else None,
        max_passages=request.max_passages if request.wants_passages else cited_passages,
        with_model=request.wants_passages,
    )


async def _load_hits(
    result: SearchResult,
    placements: Sequence[Placement],
    request: FullTextSearch,
    context: OperationContext,
) -> list[FullTextHit]:
    views = await load_views(
        [hit.document for hit in result.hits],
        context,
        include_content=request.include_content,
        content_budget=request.content_budget,
        meta_names=request.fields,
    )
    citations = await context.store.sites.cite([hit.document for hit in result.hits])
    hits = [
        FullTextHit(
            document=view,
            score=hit.score,
            matched_terms=list(hit.matched_terms),
            highlights=to_snippets(hit.highlights, hit.document, citations),
            url=citations.url(hit.document, best_line(hit)),
        )
        for hit, view in zip(result.hits, views, strict=True)
    ]
    if request.plain_text:
        documents = [hit.document for hit in result.hits]
        await to_plain_text(zip(documents, (hit.highlights for hit in hits), strict=True), context)
    label_groups(hits, placements)
    return hits


def best_line(hit: Hit) -> int | None:
    """Return the first line of the best passage, unless only the title or the meta matched."""
    return next((passage.start_line for passage in hit.passages if passage.matches), None)


def count_facets(
    request: FullTextOptions, documents: Sequence[Document]
) -> dict[str, list[FacetValue]] | None:
    """Count facets over some documents, where the index counts them over all matches."""
    metas = [document.filterable_meta for document in documents] if request.facet_by else []
    facets = {}
    for name in request.facet_by:
        counts = Counter(value for meta in metas for value in set(meta.get(name, ())))
        ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
        shown = ranked[: request.facet_max_values or None]
        facets[name] = [FacetValue(value=value, count=count) for value, count in shown]
    return facets or None


def _to_facets(result: SearchResult) -> dict[str, list[FacetValue]]:
    return {
        name: [FacetValue(value=value, count=count) for value, count in counts]
        for name, counts in result.facets.items()
    }
