"""What an application is told of each request, for its metrics and its log."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from mcp_endpoint.handlers.context import ClientInfo


@dataclass(slots=True)
class Served:
    """A request that was admitted and has ended. Only `client` is text of the client's choosing."""

    revision: str
    principal: object
    method: str | None = None
    """None unless the revision has it."""
    tool: str | None = None
    """None unless the catalogue has it."""
    client: ClientInfo | None = None
    outcome: Literal["ok", "tool_error", "error", "cancelled"] = "cancelled"
    seconds: float = 0.0


Observer = Callable[[Served], None]
"""Runs in the request's task, so it must be quick and must not raise."""
