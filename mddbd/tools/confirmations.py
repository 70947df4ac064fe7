"""Confirmation by the user, through MCP elicitation, before a tool erases data permanently."""

import zlib
from dataclasses import dataclass
from typing import Generic

from mcp_endpoint import Context, ToolError
from mddbd.operations.base import RequestT

_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"confirm": {"type": "boolean", "title": "Go ahead"}},
    "required": ["confirm"],
}


@dataclass(frozen=True, slots=True)
class Confirmation(Generic[RequestT]):
    """What a tool call would erase, as a question for the user."""

    question: str | None
    """The question to ask, or None if nothing would be lost."""
    version: int
    """Identifies the data at stake: it changes whenever more or other data would be lost."""
    request: RequestT
    """The request to perform. Where it can, it fails rather than erase more than was confirmed."""


async def ask_user(confirmation: Confirmation[RequestT], context: Context) -> RequestT:
    """Return the request to perform once the user agrees. Raise `ToolError` if they do not.

    A client that cannot ask its user is refused by `elicit`, and so erases nothing.
    """
    if confirmation.question is not None:
        # The key includes the version, so an answer never covers what was written after it.
        key = f"erase-{confirmation.version}"
        answer = await context.elicit(key, confirmation.question, _ANSWER_SCHEMA)
        if not (answer.accepted and answer.content.get("confirm") is True):
            raise ToolError("the user did not confirm, so nothing was erased")
    return confirmation.request


def content_version(text: str) -> int:
    """Return a checksum that serves as the version of data that has no revision."""
    return zlib.crc32(text.encode())


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)
