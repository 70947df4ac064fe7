"""What to search for, as plain values.

What a search found, as plain values.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from storage.documents import Document

DEFAULT_FIELD_WEIGHTS: Mapping[str, float] = MappingProxyType(
    {
        "title": 3.0,
        "headings": 2.0,
        "content": 1.0,
        "meta": 1.0,
        "meta.tags": 2.0,
        "meta.category": 2.0,
        "meta.description": 1.5,
    }
)
"""`meta` weighs each name that has no weight of its own. `meta.title` means `title`."""


class Mode(StrEnum):
    """How the text of a query is read."""

    AUTO = "auto"
    SIMPLE = "simple"
    BOOLEAN = "boolean"
    PHRASE = "phrase"
    PROXIMITY = "proximity"
    WILDCARD = "wildcard"
    EXPRESSION = "expression"


class Algorithm(StrEnum):
    """How matches are ranked."""

    BM25F = "bm25f"
    BM25 = "bm25"
    TFIDF = "tfidf"
    PMISPARSE = "pmisparse"


@dataclass(frozen=True, slots=True)
class Range:
    """Bounds on `addedAt`, `updatedAt` or the first value of a meta name."""

    field: str
    gte: str | None = None
    gt: str | None = None
    lte: str | None = None
    lt: str | None = None


@dataclass(frozen=True, slots=True)
class HighlightOptions:
    tag: str = "<mark>"
    """`<x …>` closes with `</x>`, and anything else with itself. Empty leaves the text unmarked."""
    max_count: int = 3
    fragment_size: int = 150
    """Roughly the bytes of text in one passage."""


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    collections: Collection[str] | None = None
    """None searches them all."""
    limit: int = 10
    offset: int = 0
    mode: Mode = Mode.AUTO
    algorithm: Algorithm = Algorithm.BM25F
    fuzzy: int = 0
    """The typing errors forgiven in a word, clamped to 0 to 2."""
    distance: int = 5
    """How far apart the words of a proximity query may be, unless it says so itself."""
    lang: str | None = None
    """Stems the query in this language alone, instead of in each document's. Not a filter."""
    stemming: bool = True
    synonyms: bool = True
    filter_meta: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A document must have one of the values of every name."""
    ranges: Sequence[Range] = ()
    key_prefix: str = ""
    among: Sequence[int] | None = None
    """Keeps only these documents, by number."""
    boost: Mapping[str, float] = field(default_factory=dict)
    """`name:value` to a factor of the score. A negative factor divides."""
    field_weights: Mapping[str, float] = field(default_factory=dict)
    """Laid over `DEFAULT_FIELD_WEIGHTS`. A field of weight 0 is not searched."""
    facet_by: Sequence[str] = ()
    facet_max_values: int = 0
    """0 lists every value."""
    highlight: HighlightOptions | None = None
    with_restriction: bool = False
    """Whether to fill in the result's `restriction`."""


@dataclass(frozen=True, slots=True)
class IndexOptions:
    stemming: bool = True
    synonyms: bool = True
    default_language: str = "en"
    """Stems the documents whose own language has no stemmer."""
    query_seconds: float = 5.0
    builder_idle_seconds: float = 2.0
    """How long the process that builds segments waits for more work before it is stopped."""
    patience_seconds: float = 10.0
    """How long a search waits for a small index to be built, or a large one to catch up."""


class Highlight(NamedTuple):
    """A passage of a document's body around some matches."""

    fragment: str
    """The passage with its matches tagged, and `…` on each side that was cut."""
    matched_terms: Sequence[str]
    start_offset: int
    end_offset: int
    """Offsets are bytes of the body in UTF-8. The end is exclusive."""
    start_line: int
    end_line: int
    """Lines count from 1. The end is inclusive."""
    heading: str | None
    """The heading that the passage's first match comes under."""


class Hit(NamedTuple):
    document: Document
    """It has its body only if that happened to be read for the highlights."""
    score: float
    matched_terms: Sequence[str]
    """Stems. A fuzzy match reads `typed~found`."""
    highlights: Sequence[Highlight]


class FacetCount(NamedTuple):
    value: str
    documents: int


class Restriction(NamedTuple):
    """What a query's phrases, operators and exclusions mean for a semantic search beside it."""

    plain_text: str
    """The query without its quotes, operators and excluded words."""
    excluded: Sequence[int]
    """The numbers of the documents that must not be returned."""
    newest_revision: int
    """Later revisions were not checked."""


@dataclass(frozen=True, slots=True)
class SearchResult:
    hits: Sequence[Hit]
    total_matches: int
    mode: Mode
    """The mode asked for, or the one that `auto` came to."""
    query_terms: Sequence[str]
    facets: Mapping[str, Sequence[FacetCount]]
    """Counted over all matches, the most common value first."""
    notices: Sequence[str]
    """Where the search did other than the query said."""
    suggestion: str | None = None
    """If nothing was found, a respelt or less strict query that finds something."""
    restriction: Restriction | None = None
    """Given only on request, and only if the query rules out documents."""


class Completion(NamedTuple):
    word: str
    documents: int


@dataclass(frozen=True, slots=True)
class IndexStatus:
    ready: bool
    """False while the index is being built from the database."""
    documents: int
    """How many are indexed so far."""
    backlog: int
    """Changes not yet indexed or, while building, documents."""
