"""The requests, options and results of full-text search, as plain values."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from storage.documents import Document
from storage.filters import Condition

DEFAULT_FIELD_WEIGHTS: Mapping[str, float] = MappingProxyType(
    {
        "title": 2.0,
        "headings": 1.0,
        "content": 1.0,
        "path": 2.0,
        "links": 0.1,
        "meta": 1.0,
        "meta.aliases": 2.0,
        "meta.tags": 2.0,
        "meta.category": 2.0,
        "meta.description": 1.5,
    }
)
"""BM25F field weights. `meta` applies to every unlisted meta name. `meta.title` means `title`."""


class QueryMode(StrEnum):
    """The syntax in which the text of a query is parsed."""

    AUTO = "auto"
    SIMPLE = "simple"
    BOOLEAN = "boolean"
    PHRASE = "phrase"
    PROXIMITY = "proximity"
    WILDCARD = "wildcard"
    EXPRESSION = "expression"


class RankingAlgorithm(StrEnum):
    """How matches are ranked."""

    BM25F = "bm25f"
    BM25 = "bm25"
    TFIDF = "tfidf"
    PMISPARSE = "pmisparse"


@dataclass(frozen=True, slots=True)
class HighlightOptions:
    """How many snippets to return for each hit, how long they are, and how matches are tagged."""

    tag: str = "<mark>"
    """The opening tag, which may be empty. `<x …>` closes with `</x>`, any other with itself."""
    max_count: int = 3
    fragment_size: int = 150
    """The approximate size of a snippet, in bytes."""


@dataclass(frozen=True, slots=True)
class Query:
    """A full-text search request."""

    text: str
    collections: Collection[str] | None = None
    """The collections to search, or None for all."""
    limit: int = 10
    offset: int = 0
    mode: QueryMode = QueryMode.AUTO
    algorithm: RankingAlgorithm = RankingAlgorithm.BM25F
    fuzzy: int = 0
    """The maximum edit distance of a fuzzy match, clamped to the range 0 to 2."""
    distance: int = 5
    """The maximum span of a proximity query, in positions, unless its text has `~N`."""
    lang: str | None = None
    """The language to stem the query in, instead of each document's own. It is not a filter."""
    langs: Sequence[str] = ()
    """If any are given, only documents in these languages match. `pt` includes `pt-BR`."""
    all_translations: bool = False
    """Whether to return every translation of a page, and not only the one that matches best."""
    stemming: bool = True
    synonyms: bool = True
    filter_meta: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A document must have one of the values of every name."""
    conditions: Sequence[Condition] = ()
    """The result of `storage.filters.parse_filter`."""
    key_prefix: str = ""
    document_numbers: Sequence[int] | None = None
    """If given, only the documents with these numbers can match."""
    boost: Mapping[str, float] = field(default_factory=dict)
    """Maps `name:value` to a score multiplier. A negative one divides."""
    field_weights: Mapping[str, float] = field(default_factory=dict)
    """Overrides of `DEFAULT_FIELD_WEIGHTS`. A field of weight 0 is not searched."""
    facet_by: Sequence[str] = ()
    facet_max_values: int = 0
    """The most values to list for a facet, or 0 for all."""
    highlight: HighlightOptions | None = None
    max_passages: int = 0
    """How many of its best passages to return with each hit."""
    with_model: bool = False
    """Whether documents that are read with their bodies also get their packed models."""
    with_restriction: bool = False
    """Whether to fill in the result's `restriction`."""


@dataclass(frozen=True, slots=True)
class IndexOptions:
    """The settings of a full-text index."""

    stemming: bool = True
    synonyms: bool = True
    default_language: str = "en"
    """The language tag used to stem documents whose own language has no stemmer."""
    query_seconds: float = 5.0
    builder_idle_seconds: float = 2.0
    """How long the process that builds segments waits for more work before it is stopped."""
    expunge_seconds: float = 60.0
    """How often the segments are checked for erased revisions, and rewritten without them."""
    ready_timeout_seconds: float = 10.0
    """How long a search waits for a small index to be built, or a large one to catch up."""


class Highlight(NamedTuple):
    """A snippet: an excerpt of a document's body around some matches."""

    fragment: str
    """The snippet's text, with its matches tagged and `…` on each side that was cut."""
    matched_terms: Sequence[str]
    start_offset: int
    end_offset: int
    """Offsets are bytes of the body in UTF-8. The end is exclusive."""
    start_line: int
    end_line: int
    """Lines count from 1. The end is inclusive."""
    heading: str | None
    """The heading above the snippet's first match."""


class TermMatch(NamedTuple):
    """An occurrence of one of the query's terms in a body."""

    offset: int
    term: str
    weight: float
    """The term's inverse document frequency, times its weight in the query."""


class ScoredPassage(NamedTuple):
    """A passage of a hit. Offsets are bytes of the body, and lines are as in `Highlight`."""

    start_offset: int
    end_offset: int
    """The span leaves out the section's heading, unless the section has no other text."""
    start_line: int
    end_line: int
    heading_path: Sequence[str]
    """The names of the passage's section and of its ancestors, outermost first."""
    table_header: tuple[int, int] | None
    """The span of the table's header, if the passage starts in the middle of a table."""
    score: float
    """The passage's score combined with its document's. It is comparable between hits."""
    matches: Sequence[TermMatch]
    """The matches within the span, in order. There are none if only its context matched."""

    @property
    def heading(self) -> str | None:
        return self.heading_path[-1] if self.heading_path else None


class Hit(NamedTuple):
    """A matching document, with its score and snippets."""

    document: Document
    """The document. It includes its body only if that was read for snippets or passages."""
    score: float
    matched_terms: Sequence[str]
    """The stems that matched. A fuzzy match is written `typed~found`."""
    highlights: Sequence[Highlight]
    passages: Sequence[ScoredPassage] = ()
    """The best passages, best first. If any were requested, there is at least one."""


class FacetCount(NamedTuple):
    value: str
    documents: int


class Restriction(NamedTuple):
    """A query's phrases, operators and exclusions, as a filter for hybrid search's vector half."""

    plain_text: str
    """The query without its quotes, operators and excluded words."""
    excluded: Sequence[int]
    """The numbers of the documents that must not be returned."""
    newest_revision: int
    """The newest revision in the index. Later ones were not checked against the query."""


@dataclass(frozen=True, slots=True)
class SearchResult:
    """One page of hits, with totals and facets over all matches."""

    hits: Sequence[Hit]
    total_matches: int
    mode: QueryMode
    """The requested mode, or the one that `auto` resolved to."""
    query_terms: Sequence[str]
    facets: Mapping[str, Sequence[FacetCount]]
    """Value counts over all matches, the most common value first."""
    notices: Sequence[str]
    """Warnings about how an ambiguous query was interpreted or relaxed."""
    suggestion: str | None = None
    """If nothing matched, a spelling correction or a less strict query that has matches."""
    restriction: Restriction | None = None
    """The restriction, if it was requested and the query rules out documents."""
    corrected_text: str | None = None
    """The text that was searched for, if the spelling of the query was corrected."""


class Completion(NamedTuple):
    """An autocomplete suggestion, and how many documents contain it."""

    word: str
    documents: int


@dataclass(frozen=True, slots=True)
class IndexStatus:
    ready: bool
    """Whether the index can be searched, which it cannot while it is being rebuilt."""
    documents: int
    """How many documents are indexed so far."""
    backlog: int
    """How many changes are not yet on disk or, during a rebuild, how many documents remain."""
