"""The state of the reranker, as the health check and the metrics report it."""

from typing import Literal, NamedTuple

Outcome = Literal["reranked", "other_language", "loading", "overloaded", "timed_out", "failed"]


class RerankerStatus(NamedTuple):
    is_ready: bool
    """Whether the model has been loaded."""
    error: str | None
    """Why the latest attempt to load or use the model failed, if it did."""
    outcomes: dict[Outcome, int]
    """How many searches have had each outcome."""
