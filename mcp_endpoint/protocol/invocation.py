"""What a method is given, and what it gives back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from mcp_endpoint.handlers.context import Context
from mcp_endpoint.protocol.messages import JsonObject, Request
from mcp_endpoint.protocol.session import Channel
from mcp_endpoint.revisions import Revision


@dataclass(slots=True)
class Invocation:
    """One request, as a method sees it."""

    request: Request
    revision: Revision
    channel: Channel
    context: Context
    afterword: bytes | None = None
    """Left by the method, to become that of the `Reply`."""

    @property
    def params(self) -> JsonObject:
        return self.request.params


Method = Callable[[Invocation], Awaitable[JsonObject]]
"""Returns a fresh result, without the members that an era adds to all of them."""

OwnerOf = Callable[[object], str]
"""Names a principal, in the same way in every process."""
