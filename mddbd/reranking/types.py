"""The input, result and state of the reranker, as plain values."""

from typing import Literal, NamedTuple

Outcome = Literal["reranked", "other_language", "loading", "overloaded", "timed_out", "failed"]


class Candidate(NamedTuple):
    """A passage, with the language tag of its document and its score from the search."""

    text: str
    lang: str
    score: float


class Reranking(NamedTuple):
    order: list[int]
    """The indexes of the candidates, best first."""
    warning: str | None = None
    """Why the order is unchanged, if the model was not used."""


class RerankerStatus(NamedTuple):
    is_ready: bool
    """Whether the model has been loaded."""
    error: str | None
    """Why the latest attempt to load or use the model failed, if it did."""
    outcomes: dict[Outcome, int]
    """How many searches have had each outcome."""
