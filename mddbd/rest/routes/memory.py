"""The routes of memory."""

from typing import Any

from mddbd.operations.memory import messages, recalling, sessions, summaries
from mddbd.rest.route import Route

MEMORY_ROUTES: tuple[Route[Any, Any], ...] = (
    Route("POST", "/v1/memory/session", sessions.start_memory_session),
    Route("POST", "/v1/memory/message", messages.add_memory_message),
    Route("POST", "/v1/memory/recall", recalling.recall_memory),
    Route("POST", "/v1/memory/summarize", summaries.summarize_memory_session),
    Route("POST", "/v1/memory/sessions", sessions.list_memory_sessions),
    Route("POST", "/v1/memory/history", messages.get_memory_history),
)
