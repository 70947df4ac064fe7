"""Tools for full-text search: searching with snippets, autocomplete, and reindexing."""

from collections.abc import Sequence

from mddbd.operations import fulltext
from mddbd.tools.budget import Json, fit, fit_page, json_size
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

_DEFAULT_SNIPPETS = 2
_TARGET_BYTES_PER_HIT = 800
"""The target average size of a hit. By default, the lowest hits lose a snippet to meet it."""


def format_snippet(snippet: fulltext.Snippet, *, with_offsets: bool) -> Json:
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
    has_default_size = "fragment_size" not in request.model_fields_set
    if request.max_highlights == _DEFAULT_SNIPPETS and has_default_size:
        excess = json_size(build(documents)) - min(_TARGET_BYTES_PER_HIT * request.limit, budget)
        for match, hit in reversed(list(zip(matches, result.results, strict=True))):
            if excess > 0 and len(match.get("highlights", ())) == _DEFAULT_SNIPPETS:
                excess -= json_size(match["highlights"].pop(_find_weakest(hit.highlights or [])))
    return fit_page(build, documents, request.offset, budget)


def _find_weakest(snippets: Sequence[fulltext.Snippet]) -> int:
    """Return the index of the snippet with the fewest matched terms, or of the last such."""
    return min(range(len(snippets)), key=lambda n: (len(snippets[n].matched_terms), -n))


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
    description=(
        "Search the documents by keywords, best match first. Each hit has its key and its best "
        "snippets. To read more, pass a snippet's heading or lines to get_document. total counts "
        "the hits returned, and totalMatches all of them."
    ),
    operation=fulltext.full_text_search,
    present=_present_hits,
    defaults={
        "limit": 10,
        "highlight": True,
        "max_highlights": _DEFAULT_SNIPPETS,
        "include_content": False,
    },
    descriptions={
        "max_highlights": "Maximum snippets per hit. By default, lower hits may get only 1.",
        "fields": "Meta keys to return with each hit.",
    },
)


def _present_completions(request: object, result: fulltext.AutocompleteResult, budget: int) -> Json:
    completions = as_json(result) | {"query": shorten(result.query)}
    hint = "the rarest words are left out: give more letters"
    return fit(completions, "items", hint=hint, budget=budget)


AUTOCOMPLETE = ToolSpec(
    name="autocomplete",
    description="Complete a prefix from the words in a collection, most frequent first.",
    operation=fulltext.autocomplete,
    present=_present_completions,
    required=("q",),
)

FTS_LANGUAGES = ToolSpec(
    name="fts_languages",
    description="List the languages with stemming, in which search matches other forms of a word.",
    operation=fulltext.fts_languages,
    present=truncating_presenter("languages", "GET /v1/fts-languages lists them all"),
)

FTS_REINDEX = ToolSpec(
    name="fts_reindex",
    description="Rebuild a collection's full-text index. Writes are indexed without this.",
    operation=fulltext.fts_reindex,
    present=present_whole,
    long_running=True,
)
