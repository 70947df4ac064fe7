"""What a search found, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from storage.documents import Document
from storage.search.request import Mode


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
