"""Tools for agent memory: sessions, their messages and summaries, and recall across them."""

from collections.abc import Sequence
from itertools import takewhile

from mddbd.operations.base import Result
from mddbd.operations.fields import DocumentView
from mddbd.operations.memory import recall, records, sessions, summaries
from mddbd.tools.budget import Json, fit, fit_page, json_size
from mddbd.tools.presenters import as_json, format_time, round_score, shorten, without_none
from mddbd.tools.spec import ToolSpec

_TIME_FIELDS = ("createdAt", "updatedAt", "expiresAt")
_LABEL_FIELDS = ("title", "scenario", "userId", "status")
_TRUNCATION_MARK_BYTES = 128
"""How much a page grows when it is marked as truncated."""


def _present_record(request: object, result: Result, budget: int) -> Json:
    """Present a session, message or summary with RFC 3339 times and shortened labels."""
    record = as_json(result)
    times = {name: format_time(record[name]) for name in _TIME_FIELDS if name in record}
    labels = {name: shorten(record[name]) for name in _LABEL_FIELDS if name in record}
    return record | times | labels


MEMORY_START_SESSION = ToolSpec(
    name="memory_start_session",
    title="Start a memory session",
    description=(
        "Start a memory session for a conversation. Pass the result's sessionId to "
        "memory_add_message as session_id."
    ),
    operation=sessions.start_memory_session,
    present=_present_record,
    idempotent=False,
)

MEMORY_ADD_MESSAGE = ToolSpec(
    name="memory_add_message",
    title="Remember a message",
    description="Append a message to a memory session.",
    operation=sessions.add_memory_message,
    present=_present_record,
    idempotent=False,
)


def _present_recall(request: recall.RecallMemory, result: recall.RecallResult, budget: int) -> Json:
    summary = without_none(
        {
            "strategy": result.strategy,
            "total": result.total,
            "suggestion": result.suggestion,
            "warnings": result.warnings,
        }
    )
    hits = [
        without_none(
            {
                "rank": hit.rank,
                "score": round_score(hit.score),
                "ftsScore": hit.fts_score and round_score(hit.fts_score),
                "vecScore": hit.vec_score and round_score(hit.vec_score),
                "sessionId": hit.session_id,
            }
        )
        | _format_message(hit.document)
        for hit in result.results
    ]
    if request.include_content:
        return _fit_messages(summary, "results", hits, request.offset, budget)
    return fit_page(lambda items: summary | {"results": items}, hits, request.offset, budget)


MEMORY_RECALL = ToolSpec(
    name="memory_recall",
    title="Recall messages",
    description=(
        "Search the messages of all sessions, best match first, with each message's text. "
        "Pass user_id to search only one user's."
    ),
    operation=recall.recall_memory,
    present=_present_recall,
    open_world=True,
)


def _present_summary(request: object, result: summaries.MemorySummary, budget: int) -> Json:
    return _fit_text(_present_record(request, result, budget), "summary", records.SUMMARIES, budget)


MEMORY_SUMMARIZE = ToolSpec(
    name="memory_summarize",
    title="Summarize a session",
    description=(
        "Store and return a short transcript of a session: the start of each message. "
        "No model is used."
    ),
    operation=summaries.summarize_memory_session,
    present=_present_summary,
    idempotent=False,
)


def _present_sessions(
    request: sessions.ListMemorySessions, result: sessions.MemorySessionList, budget: int
) -> Json:
    sessions = [_present_record(request, session, budget) for session in result.sessions]
    summary = without_none({"total": result.total, "limitCapped": result.limit_capped})
    return fit_page(lambda items: summary | {"sessions": items}, sessions, request.offset, budget)


MEMORY_LIST_SESSIONS = ToolSpec(
    name="memory_list_sessions",
    title="List memory sessions",
    description="List sessions, newest first, with their message counts.",
    operation=sessions.list_memory_sessions,
    present=_present_sessions,
)


def _present_history(
    request: sessions.GetMemoryHistory, result: sessions.MemoryHistory, budget: int
) -> Json:
    summary = without_none(
        {"sessionId": result.session_id, "total": result.total, "limitCapped": result.limit_capped}
    )
    messages = [_format_message(view) for view in result.messages]
    return _fit_messages(summary, "messages", messages, request.offset, budget)


MEMORY_SESSION_HISTORY = ToolSpec(
    name="memory_session_history",
    title="Read a session's messages",
    description="Read a session's messages, oldest first.",
    operation=sessions.get_memory_history,
    present=_present_history,
)


def _format_message(view: DocumentView) -> Json:
    role = records.first_value(view.meta, "role")
    return without_none(
        {
            "role": role and shorten(role),
            "content": view.content_md,
            "createdAt": format_time(view.added_at),
            "key": view.key,
        }
    )


def _fit_messages(
    summary: Json, field: str, messages: Sequence[Json], offset: int, budget: int
) -> Json:
    """Build a page of the messages whose text was loaded. The first is cut if it is too long."""
    remaining = budget - json_size(summary | {field: []}) - _TRUNCATION_MARK_BYTES
    loaded = [_fit_text(first, "content", records.MESSAGES, remaining) for first in messages[:1]]
    loaded += takewhile(lambda message: "content" in message, messages[1:])
    if len(loaded) < len(messages):
        # A placeholder that cannot fit stands for the rest, so the page gets a `next_offset`.
        loaded.append({"content": " " * budget})
    return fit_page(lambda items: summary | {field: items}, loaded, offset, budget)


def _fit_text(record: Json, field: str, collection: str, budget: int) -> Json:
    hint = f"{field} is cut: get_document has it whole, by this key in {collection}"
    return fit(record, field, hint=hint, budget=budget)
