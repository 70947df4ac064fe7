"""How tools present a write to many documents: a summary, and a few bytes for each key."""

from collections.abc import Sequence

from mddbd.tools.budget import Json, fit

RESULT_BYTES = 4 * 1024
"""The budget for the keys of a change set that was written, since a model seldom needs them all."""
_MAX_WARNINGS = 5


def fit_documents(summary: Json, documents: Sequence[tuple[str, object]], budget: int) -> Json:
    """Return the summary with `documents`, a mapping from as many keys as fit."""
    # A pair in a list takes more bytes than it does in a mapping.
    result = fit_keys(summary, "documents", documents, budget)
    return result | {"documents": dict(result["documents"])}


def fit_keys(summary: Json, field: str, items: Sequence[object], budget: int) -> Json:
    """Return the summary with its first warnings, and with as many items in `field` as fit."""
    hint = "only the first documents are listed"
    if change_set := summary.get("change_set"):
        hint += f": list_changes with change_set {change_set} has them all"
        budget = min(budget, RESULT_BYTES)
    if (more := len(warnings := summary.get("warnings", ())) - _MAX_WARNINGS) > 0:
        summary = summary | {"warnings": [*warnings[:_MAX_WARNINGS], f"and {more:,} more"]}
    return fit(summary | {field: items}, field, hint=hint, budget=budget)
