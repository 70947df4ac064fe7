"""The `passages` format of every search: the text that answers, within one budget of characters.

The budget covers the whole JSON result. Each hit first gets its key and where to read, and the rest
goes to the excerpts that `storage.excerpts` selects.
"""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any

import orjson
from pydantic import ConfigDict, Field, model_validator

from mddbd.constants import READ_MORE_HINT, ResultFormat
from mddbd.operations.base import FieldMark, OperationContext, Request, Result
from mddbd.operations.fields import ContentBudget, MetaFields
from mddbd.operations.paging import CappedPage
from storage.collections.citations import Citations
from storage.concurrency import INLINE_BYTES, offload_if
from storage.documents import Document, Meta
from storage.errors import Invalid
from storage.excerpts.selection import Excerpt, select_excerpts
from storage.excerpts.units import ELLIPSIS
from storage.fulltext.types import Hit

_DEFAULT_HITS = 10
_DEFAULT_CHARACTERS_PER_HIT = 400
_RESERVED_CHARACTERS = 800
"""The lowest hits move to the next page, rather than leave the best passage less than this."""
_MAX_LABEL_CHARACTERS = 200
_MAX_LOADED_BYTES = 4 << 20
_MAX_INLINE_BYTES = 1 << 20
"""The most text whose stored models may be unpacked on the event loop."""

_NEXT_PAGE_HINT = "the list is cut: call again with next_offset as offset"
_FACETS_HINT = "facets are cut to their commonest values"
_WORD = re.compile(r"[^\W_]{3,}")

SNIPPET_OPTIONS = ("highlight", "highlight_tag", "max_highlights", "fragment_size")

_Json = dict[str, Any]


class FormatOptions(Request):
    """The fields that choose the shape and the size of any search's result."""

    format: Annotated[ResultFormat, FieldMark.BLANK_IS_ABSENT] = Field(
        ResultFormat.DOCUMENTS,
        strict=False,
        description="passages: the text that best answers the query, within a size limit. "
        "documents: whole documents or snippets.",
    )
    max_chars: Annotated[int | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None,
        ge=200,
        le=1_000_000,
        description="Size limit of the result. Default: 4000.",
    )
    fields: MetaFields = None
    content_budget: ContentBudget = None
    prefers_passages: Annotated[bool, FieldMark.INTERNAL] = False
    """Whether the format is `passages` unless another option asks for documents, as in a tool."""

    @model_validator(mode="before")
    @classmethod
    def _choose_format(cls, given: object) -> object:
        """Add the defaults that depend on which other fields are given."""
        if not isinstance(given, dict):
            return given
        if given.get("prefers_passages") and _asks_for_documents(given):
            implied: _Json = {"highlight": True}
        elif given.get("prefers_passages") or given.get("max_chars"):
            implied = {"format": ResultFormat.PASSAGES}
        else:
            implied = {}
        if (implied | given).get("format") == ResultFormat.PASSAGES:
            implied["limit"] = _DEFAULT_HITS
        fields = cls.__pydantic_fields__
        return {name: value for name, value in implied.items() if name in fields} | given

    @property
    def wants_passages(self) -> bool:
        return self.format is ResultFormat.PASSAGES

    @property
    def max_passages(self) -> int:
        """How many passages of each hit compete for the budget."""
        return min(max((self.max_chars or 0) // 1000, 4), 20)


def _asks_for_documents(given: _Json) -> bool:
    return bool(
        given.keys() & SNIPPET_OPTIONS
        or given.get("include_content")
        or given.get("retrieval_mode", "parent") != "parent"
    )


class FacetValue(Result):
    value: str
    count: int


class DocumentLabel(Result):
    """What it takes to recognize a document and to ask for it."""

    collection: str
    key: str
    lang: str | None = None
    """Left out if it is the default language."""
    title: str | None = None
    """Left out if the key or the heading already says it."""
    meta: Meta | None = None


class PassageView(Result):
    fragment: str
    """Markdown as it is written, with `…` for what is left out. Empty for a lower hit."""
    heading: str | None = None
    start_line: int
    end_line: int


class PassageHit(Result):
    document: DocumentLabel
    highlights: list[PassageView]
    url: str | None = None
    """The public URL of the first highlight's section, if the collection has a base URL."""


class IndexWait(Result):
    """How long a search waited for documents to be embedded."""

    waited_ms: int
    timed_out: bool


class PassageResult(CappedPage):
    """A search's result in the `passages` format."""

    model_config = ConfigDict(extra="forbid")

    results: list[PassageHit]
    total: int
    total_matches: int | None = None
    facets: dict[str, list[FacetValue]] | None = None
    suggestion: str | None = None
    indexing: IndexWait | None = None
    warnings: list[str] | None = None
    next_offset: int | None = Field(None, alias="next_offset")
    truncated: bool | None = None
    hint: str | None = None


async def build_passage_result(
    hits: Sequence[Hit],
    request: FormatOptions,
    context: OperationContext,
    *,
    offset: int,
    capped_limit: int | None = None,
    total_matches: int | None = None,
    facets: Mapping[str, Sequence[FacetValue]] | None = None,
    suggestion: str | None = None,
    indexing: IndexWait | None = None,
    warnings: Sequence[str] = (),
    hint: str | None = None,
) -> PassageResult:
    """Fit ranked hits to the request's budget. One without a passage has just been changed."""
    hits = await _load_bodies([hit for hit in hits if hit.passages], context)
    citations = await context.store.sites.cite([hit.document for hit in hits])
    summary = {
        "totalMatches": total_matches,
        "limit": capped_limit,
        "limitCapped": True if capped_limit else None,
        "suggestion": suggestion,
        "indexing": indexing and indexing.model_dump(by_alias=True),
        "warnings": list(warnings) or None,
        "hint": hint,
    }
    page = _Page(hits, request, offset, citations, context.store.options.default_language)
    is_costly = (
        page.max_characters > INLINE_BYTES
        or sum(
            hit.document.size
            * (1 if hit.document.packed_model else _MAX_INLINE_BYTES // INLINE_BYTES)
            for hit in hits
        )
        > _MAX_INLINE_BYTES
    )
    fitted = await offload_if(is_costly, lambda: page.fit(_without_none(summary), facets))
    return PassageResult.model_validate(fitted, by_alias=True)


async def _load_bodies(hits: Sequence[Hit], context: OperationContext) -> Sequence[Hit]:
    """Load the missing bodies of the first hit, and of those after it up to a bound in bytes."""
    unread = [hit.document for hit in hits if hit.document.body is None]
    if not unread:
        return hits
    bytes_before = accumulate((document.size for document in unread[:-1]), initial=0)
    revisions = [
        document.revision
        for document, size in zip(unread, bytes_before, strict=True)
        if size < _MAX_LOADED_BYTES
    ]
    documents = await context.store.documents.at_revisions(revisions, with_model=True)
    loaded = {document.revision: document for document in documents}
    return [hit._replace(document=loaded.get(hit.document.revision, hit.document)) for hit in hits]


class _Page:
    """Builds one result as JSON values, within a limit in characters and a tool's in bytes."""

    def __init__(
        self,
        hits: Sequence[Hit],
        request: FormatOptions,
        offset: int,
        citations: Citations,
        default_lang: str,
    ) -> None:
        self._hits = hits
        self._offset = offset
        self._citations = citations
        self._default_lang = default_lang
        self._meta_names = request.fields
        self._max_bytes = request.content_budget
        default = _DEFAULT_CHARACTERS_PER_HIT * max(len(hits), _DEFAULT_HITS)
        self.max_characters = request.max_chars or default
        if self._max_bytes:
            self.max_characters = min(self.max_characters, self._max_bytes)

    def fit(self, summary: _Json, facets: Mapping[str, Sequence[FacetValue]] | None) -> _Json:
        if facets is not None:
            summary = self._add_facets(summary, facets)
        # A tool spells the fields that a warning names with underscores, which makes it longer.
        self.max_characters -= 2 * len(summary.get("warnings", ()))
        result = self._fit_locations(summary)
        locations = result["results"]
        hits, budget = self._hits[: len(locations)], self._room(result)
        while budget > 0:
            selected = zip(hits, locations, select_excerpts(hits, budget), strict=True)
            results = [
                location | self._format_highlights(hit.document, excerpts) if excerpts else location
                for hit, location, excerpts in selected
            ]
            if (room := self._room(filled := result | {"results": results})) >= 0:
                return filled
            budget = min(budget * budget // (budget - room), budget * 19 // 20)
        return result

    def _fit_locations(self, summary: _Json) -> _Json:
        """Return a result without text, with as many hits as leave room for the best passage."""
        locations = list(map(self._format_location, self._hits))
        if not locations:
            return self._check_fits({"results": [], "total": 0} | summary)
        result = _add_hint(
            {"results": locations, "total": len(locations)} | summary, READ_MORE_HINT
        )
        best = self._hits[0].passages[0]
        reserved = min(
            best.end_offset - best.start_offset, self.max_characters // 2, _RESERVED_CHARACTERS
        )
        if len(locations) == 1 or self._room(result) >= reserved:
            return self._check_fits(result)
        cut = _add_hint(summary, _NEXT_PAGE_HINT) | {"truncated": True}

        def first(count: int) -> _Json:
            paging = {"total": count, "next_offset": self._offset + count}
            return {"results": locations[:count]} | paging | cut

        count = bisect_right(
            range(1, len(locations)), -reserved, key=lambda count: -self._room(first(count))
        )
        return self._check_fits(first(max(count, 1)))

    def _check_fits(self, result: _Json) -> _Json:
        if (room := self._room(result)) < 0:
            raise Invalid(
                f"the result takes {-room:,} more characters than it may have, even without text: "
                "raise maxChars, or ask for fewer fields"
            )
        return result

    def _room(self, result: _Json) -> int:
        """Return how many more characters the result may hold, by whichever limit is nearer."""
        encoded = orjson.dumps(result)
        characters = len(encoded.decode())
        limit = self.max_characters
        if self._max_bytes:
            limit = min(limit, self._max_bytes * characters // len(encoded))
        return limit - characters

    def _add_facets(self, summary: _Json, facets: Mapping[str, Sequence[FacetValue]]) -> _Json:
        """Add as many values of each facet as take half of the budget."""

        def commonest(count: int) -> _Json:
            return {name: list(map(dict, values[:count])) for name, values in facets.items()}

        longest = max(map(len, facets.values()), default=0)
        count = bisect_right(
            range(1, min(longest, self.max_characters // 20) + 1),
            -self.max_characters // 2,
            key=lambda count: -self._room(commonest(count)),
        )
        summary = summary | {"facets": commonest(count)}
        if count == longest:
            return summary
        return _add_hint(summary, _FACETS_HINT) | {"truncated": True}

    def _format_location(self, hit: Hit) -> _Json:
        """Format a hit that only says where to read."""
        document, best = hit.document, hit.passages[0]
        label: _Json = {"collection": document.collection, "key": document.key}
        if document.lang != self._default_lang:
            label["lang"] = document.lang
        if _adds_to(document.title, f"{document.key} {best.heading or ''}"):
            label["title"] = _shorten(document.title)
        if names := self._meta_names:
            label["meta"] = {
                name: values for name, values in document.meta.items() if name in names
            }
        location = Excerpt("", best.heading, best.start_line, best.end_line)
        return {"document": label} | self._format_highlights(document, [location])

    def _format_highlights(self, document: Document, excerpts: Sequence[Excerpt]) -> _Json:
        highlights = [
            {"fragment": text, "heading": _shorten(heading), "startLine": start, "endLine": end}
            if heading
            else {"fragment": text, "startLine": start, "endLine": end}
            for text, heading, start, end in excerpts
        ]
        if url := self._citations.url(document, excerpts[0].start_line):
            return {"highlights": highlights, "url": url}
        return {"highlights": highlights}


def _adds_to(title: str, known: str) -> bool:
    """Whether a title tells a reader something, since none of its words is already known."""
    words, known = _WORD.findall(title.lower()) or [title.lower()], known.lower()
    return not any(word in known for word in words)


def _shorten(label: str) -> str:
    return (
        label if len(label) <= _MAX_LABEL_CHARACTERS else label[:_MAX_LABEL_CHARACTERS] + ELLIPSIS
    )


def _add_hint(result: _Json, hint: str) -> _Json:
    return result | {"hint": f"{result['hint']}; {hint}" if "hint" in result else hint}


def _without_none(fields: _Json) -> _Json:
    return {name: value for name, value in fields.items() if value is not None}
