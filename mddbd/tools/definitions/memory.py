"""The toolset `memory`: conversations to recall."""

from typing import Any

from mddbd.operations.memory import messages, recalling, sessions, summaries
from mddbd.tools.definition import Definition
from mddbd.tools.results import memory as memory_results

TOOLS: tuple[Definition[Any, Any], ...] = (
    Definition(
        name="memory_start_session",
        description=(
            "Start remembering a conversation. Pass the result's sessionId to memory_add_message "
            "as session_id."
        ),
        operation=sessions.start_memory_session,
        present=memory_results.dated,
        idempotent=False,
    ),
    Definition(
        name="memory_add_message",
        description="Remember a message, at the end of its session.",
        operation=messages.add_memory_message,
        present=memory_results.dated,
        idempotent=False,
    ),
    Definition(
        name="memory_recall",
        description=(
            "Search what was said in any session, best match first, with each message's text. "
            "Give user_id to keep to one user's."
        ),
        operation=recalling.recall_memory,
        present=memory_results.recalled,
        open_world=True,
    ),
    Definition(
        name="memory_summarize",
        description=(
            "Store and return a short transcript of a session: the opening of each message. "
            "No model is used."
        ),
        operation=summaries.summarize_memory_session,
        present=memory_results.summary,
        idempotent=False,
    ),
    Definition(
        name="memory_list_sessions",
        description="List sessions, newest first, with how many messages each has.",
        operation=sessions.list_memory_sessions,
        present=memory_results.sessions,
    ),
    Definition(
        name="memory_session_history",
        description="Read a session's messages, oldest first.",
        operation=messages.get_memory_history,
        present=memory_results.history,
    ),
)
