"""What an application offers. Each handler is written once and serves every revision."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mcp_endpoint.api.context import Context
from mcp_endpoint.api.types import PromptMessage, ResourceContents, ToolResult

Completer = Callable[[str, Mapping[str, str], Context], Awaitable[Sequence[str]]]
"""Takes the partial value and the arguments already settled, and returns matches, best first.

The first 100 are sent. Return more than that, and the client is told that there are more.
"""

Completions = Mapping[str, Sequence[str] | Completer]
"""Suggestions by argument name. A list is filtered by prefix, ignoring case."""

ResourceData = str | bytes | Sequence[ResourceContents]
"""Bare text or bytes are labelled with the URI that was asked for and the declared MIME type."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolAnnotations:
    """Hints on what a tool does. `None` is left unsaid."""

    read_only: bool | None = None
    destructive: bool | None = None
    idempotent: bool | None = None
    open_world: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Tool:
    """Something a model can call.

    The endpoint publishes the schemas and checks nothing against them: the handler validates
    its own arguments, and raises `ToolError` for whatever the model should read. A handler is
    cancelled with its request, so it shields work that must not stop half-way.

    With `task_support`, the handler may `detach`. "required" refuses a client without tasks.
    """

    name: str
    description: str
    input_schema: Mapping[str, Any]
    handler: Callable[[dict[str, Any], Context], Awaitable[ToolResult]]
    title: str | None = None
    output_schema: Mapping[str, Any] | None = None
    annotations: ToolAnnotations | None = None
    task_support: Literal["optional", "required"] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Resource:
    """Something to read at a fixed URI. `aliases` reach it too, and are not listed.

    With a `topic`, clients can subscribe to it, and `Catalogue.publish` notifies them.
    """

    uri: str
    name: str
    handler: Callable[[Context], Awaitable[ResourceData]]
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    aliases: Sequence[str] = ()
    topic: Hashable | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ResourceTemplate:
    """A family of resources. `uri_template` only describes it to clients.

    A URI that is no `Resource` goes, as it was sent, to the handler of the first template that
    `matches` it. The handler may raise `ResourceNotFound` or `InvalidParams`.

    `topic_of` is asked when a client subscribes to a URI. It gives the topic, or `None` if the
    URI has none or this caller may not read it.
    """

    uri_template: str
    name: str
    matches: Callable[[str], bool]
    handler: Callable[[str, Context], Awaitable[ResourceData]]
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    completions: Completions = field(default_factory=dict)
    topic_of: Callable[[str, Context], Awaitable[Hashable | None]] | None = None


@dataclass(frozen=True, slots=True)
class PromptArgument:
    name: str
    description: str | None = None
    required: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Prompt:
    """Messages for a user to start from. A handler that returns text gives one user message.

    The handler gets strings, and every required argument is among them.
    """

    name: str
    description: str
    handler: Callable[[Mapping[str, str], Context], Awaitable[str | Sequence[PromptMessage]]]
    title: str | None = None
    arguments: Sequence[PromptArgument] = ()
    completions: Completions = field(default_factory=dict)


Entry = Tool | Resource | ResourceTemplate | Prompt
