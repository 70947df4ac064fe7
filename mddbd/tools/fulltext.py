"""Tools for full-text search: searching, autocomplete, and reindexing."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from mddbd.operations import fulltext
from mddbd.operations.base import ResultT
from mddbd.operations.passages import FormatOptions, PassageResult
from mddbd.operations.snippets import Snippet
from mddbd.tools.budget import Json, fit, fit_page, force_fit, json_size
from mddbd.tools.presenters import (
    as_json,
    document_details,
    document_summary,
    fit_page_with_texts,
    present_whole,
    round_score,
    shorten,
    truncating_presenter,
    without_none,
)
from mddbd.tools.spec import ToolSpec

_SearchRequest = TypeVar("_SearchRequest", bound=FormatOptions)


def search_presenter(
    present_documents: Callable[[_SearchRequest, ResultT, int], Json],
) -> Callable[[_SearchRequest, ResultT | PassageResult, int], Json]:
    """Make a presenter for both formats of a search. Passages already fit the budget."""

    def present(request: _SearchRequest, result: ResultT | PassageResult, budget: int) -> Json:
        if isinstance(result, PassageResult):
            return result.model_dump(by_alias=True, exclude_none=True)
        budget = min(budget, request.max_chars or budget)
        presented = present_documents(request, result, budget)
        return presented if json_size(presented) <= budget else force_fit(presented, budget)

    return present


def format_snippet(snippet: Snippet, *, with_offsets: bool) -> Json:
    """Format a snippet. Its offsets are useful only if the document's text is returned too."""
    offsets = {"startOffset": snippet.start_offset, "endOffset": snippet.end_offset}
    return without_none(
        {
            "fragment": snippet.fragment,
            "heading": snippet.heading and shorten(snippet.heading),
            "startLine": snippet.start_line,
            "endLine": snippet.end_line,
        }
        | (offsets if with_offsets else {})
    )


def _present_hits(
    request: fulltext.FullTextSearch, result: fulltext.FullTextSearchResult, budget: int
) -> Json:
    summary = _format_summary(result, budget // 2)
    with_offsets = request.include_content
    matches = [_format_match(hit, budget // 4, with_offsets=with_offsets) for hit in result.results]

    def build(items: Sequence[Json]) -> Json:
        pairs = zip(items, matches, strict=False)
        hits = [{"document": document} | match for document, match in pairs]
        return {"results": hits, "total": len(hits)} | summary

    views = [hit.document for hit in result.results]
    documents = [
        document_details(view, budget // 2)
        if request.include_content or request.fields
        else document_summary(view)
        for view in views
    ]
    if request.include_content:
        return fit_page_with_texts(build, documents, views, offset=request.offset, budget=budget)
    return fit_page(build, documents, request.offset, budget)


def _format_summary(result: fulltext.FullTextSearchResult, budget: int) -> Json:
    summary = without_none(
        {
            "totalMatches": result.total_matches,
            "algorithm": result.algorithm,
            "mode": result.mode,
            "fuzzy": result.fuzzy,
            "lang": result.lang,
            "suggestion": result.suggestion if json_size(result.suggestion) < budget else None,
            "warnings": result.warnings,
            "hint": result.hint,
        }
    )
    if result.facets is None:
        return summary
    facets = {name: list(map(dict, values)) for name, values in result.facets.items()}
    hint = "facets are cut to their commonest values: narrow the search to see the others"
    return fit(summary | {"facets": facets}, "facets", hint=hint, budget=budget)


def _format_match(hit: fulltext.FullTextHit, budget: int, *, with_offsets: bool) -> Json:
    """Format all of a hit but its document: the score, the matched terms and the snippets."""
    match = without_none(
        {"score": round_score(hit.score), "matchedTerms": hit.matched_terms, "url": hit.url}
    )
    if hit.highlights is None:
        return match
    snippets = [format_snippet(snippet, with_offsets=with_offsets) for snippet in hit.highlights]
    hint = "some highlights are left out: lower fragment_size, or use get_document"
    return fit(match | {"highlights": snippets}, "highlights", hint=hint, budget=budget)


FULL_TEXT_SEARCH = ToolSpec(
    name="full_text_search",
    title="Search",
    description=(
        "Search by keywords or a question. The best hits quote the answer, with … for "
        "omissions. For more, pass a hit's heading or lines to get_document."
    ),
    operation=fulltext.full_text_search,
    present=search_presenter(_present_hits),
    defaults={"prefers_passages": True, "limit": 10, "include_content": False},
    listed={
        "query": '"Phrases", prefix*, -word, AND, OR and NOT work.',
        "collection": "Default: all.",
        "key_prefix": "Such as guides/.",
        "filter": "As in search_documents.",
        "langs": "",
        "max_chars": "Size of the whole result. Default: 4000.",
        "limit": "",
        "offset": "",
    },
)


def _present_completions(request: object, result: fulltext.AutocompleteResult, budget: int) -> Json:
    completions = as_json(result) | {"query": shorten(result.query), "field": result.field or ""}
    hint = "the rarest words are left out: give more letters"
    return fit(completions, "items", hint=hint, budget=budget)


AUTOCOMPLETE = ToolSpec(
    name="autocomplete",
    title="Autocomplete",
    description="Complete a prefix from the words in a collection, most frequent first.",
    operation=fulltext.autocomplete,
    present=_present_completions,
    required=("q",),
)

FTS_LANGUAGES = ToolSpec(
    name="fts_languages",
    title="List stemming languages",
    description="List the languages with stemming, in which search matches other forms of a word.",
    operation=fulltext.fts_languages,
    present=truncating_presenter("languages", "GET /v1/fts-languages lists them all"),
)

FTS_REINDEX = ToolSpec(
    name="fts_reindex",
    title="Rebuild the full-text index",
    description="Rebuild a collection's full-text index. Writes are indexed without this.",
    operation=fulltext.fts_reindex,
    present=present_whole,
    long_running=True,
)
