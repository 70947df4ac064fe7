"""Catalogue entries: tools, resources, resource templates and prompts, with their handlers."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mcp_endpoint.api.context import Context
from mcp_endpoint.api.types import PromptMessage, ResourceContents, ToolResult

Completer = Callable[[str, Mapping[str, str], Context], Awaitable[Sequence[str]]]
"""A function from the partial value and the already resolved arguments to matches, best first.

The first 100 matches are sent, with `hasMore` set if there are others.
"""

Completions = Mapping[str, Sequence[str] | Completer]
"""Completion values by argument name. A list is filtered by prefix, ignoring case."""

ResourceData = str | bytes | Sequence[ResourceContents]
"""A resource handler's result. Text or bytes get the requested URI and the declared MIME type."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolAnnotations:
    """Hints about a tool's behavior. A hint that is `None` is omitted."""

    read_only: bool | None = None
    destructive: bool | None = None
    idempotent: bool | None = None
    open_world: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Tool:
    """A function that a model can call.

    The endpoint publishes the schemas and validates nothing against them: the handler validates
    its own arguments, and raises `ToolError` for errors the model should read. A handler is
    cancelled with its request, so it should shield work that must not stop half-way.

    With `task_support`, the handler may `detach`. "required" rejects a client without tasks.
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
    """Readable content at a fixed URI. `aliases` are further, unlisted URIs for it.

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

    A URI that names no `Resource` is passed unchanged to the handler of the first template that
    `matches` it. The handler may raise `ResourceNotFound` or `InvalidParams`.

    `topic_of` is called when a client subscribes to a URI. It returns the topic, or `None` if
    the URI has none or the caller may not read it.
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
    """A template for messages. Text returned by the handler becomes one user message.

    The handler's arguments are strings, and include every required argument.
    """

    name: str
    description: str
    handler: Callable[[Mapping[str, str], Context], Awaitable[str | Sequence[PromptMessage]]]
    title: str | None = None
    arguments: Sequence[PromptArgument] = ()
    completions: Completions = field(default_factory=dict)


CatalogueEntry = Tool | Resource | ResourceTemplate | Prompt
