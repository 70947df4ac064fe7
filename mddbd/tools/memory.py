"""The toolset `memory`: conversations to recall.

Sessions, messages and summaries as tools return them.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from mddbd.operations import memory
from mddbd.operations.base import Result
from mddbd.operations.fields import DocumentView
from mddbd.operations.memory import (
    MESSAGES,
    SUMMARIES,
    GetHistory,
    History,
    ListSessions,
    Recall,
    Recalled,
    Sessions,
    Summary,
    first,
)
from mddbd.tools.budget import Json, as_json, fit, fit_page, present, size_of
from mddbd.tools.documents import clipped, rfc_3339, rounded
from mddbd.tools.spec import ToolSpec

_TIMES = ("createdAt", "updatedAt", "expiresAt")
_LABELS = ("title", "scenario", "userId", "status")
_MARK_BYTES = 128
"""What a page grows by when it says that it is cut."""


def dated(request: object, result: Result, budget: int) -> Json:
    fields = as_json(result)
    times = {name: rfc_3339(fields[name]) for name in _TIMES if name in fields}
    return fields | times | {name: clipped(fields[name]) for name in _LABELS if name in fields}


def sessions(request: ListSessions, result: Sessions, budget: int) -> Json:
    listed = [dated(request, each, budget) for each in result.sessions]
    return fit_page(
        lambda some: {"total": result.total, "sessions": some}, listed, request.offset, budget
    )


def summary(request: object, result: Summary, budget: int) -> Json:
    return _within(budget, dated(request, result, budget), "summary", SUMMARIES)


def history(request: GetHistory, result: History, budget: int) -> Json:
    rest = {"sessionId": result.session_id, "total": result.total}
    messages = [_message(view) for view in result.messages]
    return _page(rest, "messages", messages, request.offset, budget)


def recalled(request: Recall, result: Recalled, budget: int) -> Json:
    rest = present(
        {
            "strategy": result.strategy,
            "total": result.total,
            "suggestion": result.suggestion,
            "warnings": result.warnings,
        }
    )
    hits = [
        present({"rank": hit.rank, "score": rounded(hit.score), "sessionId": hit.session_id})
        | _message(hit.document)
        for hit in result.results
    ]
    if request.include_content:
        return _page(rest, "results", hits, request.offset, budget)
    return fit_page(lambda some: rest | {"results": some}, hits, request.offset, budget)


def _message(view: DocumentView) -> Json:
    role = first(view.meta, "role")
    return present(
        {
            "role": role and clipped(role),
            "content": view.content_md,
            "createdAt": rfc_3339(view.added_at),
            "key": view.key,
        }
    )


def _page(rest: Json, name: str, messages: Sequence[Json], offset: int, budget: int) -> Json:
    """Only messages that have their text. The first is cut if it would not fit alone."""
    room = budget - size_of(rest | {name: []}) - _MARK_BYTES
    leading = [_within(room, each, "content", MESSAGES) for each in messages[:1]]
    leading += takewhile(lambda each: "content" in each, messages[1:])
    if len(leading) < len(messages):
        leading.append({"content": " " * budget})  # Stands for the texts too long to be read.
    return fit_page(lambda some: rest | {name: some}, leading, offset, budget)


def _within(budget: int, item: Json, name: str, collection: str) -> Json:
    hint = f"{name} is cut: get_document has it whole, by this key in {collection}"
    return fit(item, name, hint=hint, budget=budget)


TOOLS: tuple[ToolSpec[Any, Any], ...] = (
    ToolSpec(
        name="memory_start_session",
        description=(
            "Start remembering a conversation. Pass the result's sessionId to memory_add_message "
            "as session_id."
        ),
        operation=memory.start_memory_session,
        present=dated,
        idempotent=False,
    ),
    ToolSpec(
        name="memory_add_message",
        description="Remember a message, at the end of its session.",
        operation=memory.add_memory_message,
        present=dated,
        idempotent=False,
    ),
    ToolSpec(
        name="memory_recall",
        description=(
            "Search what was said in any session, best match first, with each message's text. "
            "Give user_id to keep to one user's."
        ),
        operation=memory.recall_memory,
        present=recalled,
        open_world=True,
    ),
    ToolSpec(
        name="memory_summarize",
        description=(
            "Store and return a short transcript of a session: the opening of each message. "
            "No model is used."
        ),
        operation=memory.summarize_memory_session,
        present=summary,
        idempotent=False,
    ),
    ToolSpec(
        name="memory_list_sessions",
        description="List sessions, newest first, with how many messages each has.",
        operation=memory.list_memory_sessions,
        present=sessions,
    ),
    ToolSpec(
        name="memory_session_history",
        description="Read a session's messages, oldest first.",
        operation=memory.get_memory_history,
        present=history,
    ),
)
