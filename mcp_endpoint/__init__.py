"""A Model Context Protocol (MCP) server library, for any catalogue of tools, resources and prompts.

    async def greet(arguments: dict[str, Any], context: Context) -> ToolResult:
        return ToolResult.json({"greeting": f"Hello, {arguments.get('name', 'you')}"})

    tool = Tool(name="greet", description="Greets", input_schema={"type": "object"}, handler=greet)
    endpoint = Endpoint(Catalogue(tools=[tool]), ServerInfo("greeter", "1.0"))

    async with endpoint:
        await serve_stdio(endpoint)  # or add_routes(app, endpoint), and run the aiohttp application

Glossary:

- revision: a protocol version, such as 2025-11-25.
- era: a group of revisions with one lifecycle. In the *handshake* era (up to 2025-11-25) a client
  opens a session with `initialize`. In the *stateless* era (2026-07-28) every request carries its
  protocol version and the client's capabilities in `_meta`.
- pin: a setting that restricts the server to one era.
- catalogue: the tools, resources, resource templates and prompts that an application serves.
- principal: the authenticated caller, as the application identifies it. Its *owner* name is the
  string that binds a task, a stored session or a `requestState` to it.
- input request: a server-to-client request for elicitation, sampling or roots. The handler API
  calls it a `Question`.
- task: a tool call that outlives its request. A handler *detaches* to become one.
- topic: the publish/subscribe key under which the changes to a resource or a list are announced.
- standalone stream: a session's `GET` SSE stream, for notifications that belong to no request.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from mcp_endpoint.api.catalogue import Audience, Catalogue
from mcp_endpoint.api.context import ClientInfo, Context, LogLevel, SessionInfo
from mcp_endpoint.api.entries import (
    Completer,
    Completions,
    Prompt,
    PromptArgument,
    Resource,
    ResourceData,
    ResourceTemplate,
    Tool,
    ToolAnnotations,
)
from mcp_endpoint.api.types import (
    Audio,
    Content,
    Elicit,
    Elicited,
    Image,
    ListRoots,
    PromptMessage,
    Question,
    ResourceContents,
    ResourceLink,
    Root,
    Sample,
    Sampled,
    ServerInfo,
    Text,
    ToolResult,
)
from mcp_endpoint.endpoint import Endpoint, Observer, Served
from mcp_endpoint.errors import (
    BadInput,
    BodyTimedOut,
    BodyTooLarge,
    BodyUnreadable,
    InternalError,
    InvalidParams,
    JsonTooDeep,
    MalformedJson,
    MissingCapability,
    Overloaded,
    ResourceNotFound,
    ToolError,
    Unanswered,
)
from mcp_endpoint.limits import Limit, Limits
from mcp_endpoint.protocol.jsonrpc import parse_json
from mcp_endpoint.protocol.session import SessionRecord, SessionStamp, SessionStore
from mcp_endpoint.tasks.runner import TaskRelay
from mcp_endpoint.tasks.state import TaskRecord, TaskStore
from mcp_endpoint.transports.stdio import serve_stdio
from mcp_endpoint.versions import PINNABLE_REVISIONS, ServedRevisions

if TYPE_CHECKING:
    from mcp_endpoint.transports.http.io import read_body
    from mcp_endpoint.transports.http.routes import add_routes
else:
    # Lazy imports: aiohttp loads slower than this whole package, and stdio never needs it.
    _NEEDS_AIOHTTP = {
        "add_routes": "mcp_endpoint.transports.http.routes",
        "read_body": "mcp_endpoint.transports.http.io",
    }

    def __getattr__(name: str) -> object:
        if name not in _NEEDS_AIOHTTP:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_NEEDS_AIOHTTP[name]), name)


__all__ = [
    "PINNABLE_REVISIONS",
    "Audience",
    "Audio",
    "BadInput",
    "BodyTimedOut",
    "BodyTooLarge",
    "BodyUnreadable",
    "Catalogue",
    "ClientInfo",
    "Completer",
    "Completions",
    "Content",
    "Context",
    "Elicit",
    "Elicited",
    "Endpoint",
    "Image",
    "InternalError",
    "InvalidParams",
    "JsonTooDeep",
    "Limit",
    "Limits",
    "ListRoots",
    "LogLevel",
    "MalformedJson",
    "MissingCapability",
    "Observer",
    "Overloaded",
    "Prompt",
    "PromptArgument",
    "PromptMessage",
    "Question",
    "Resource",
    "ResourceContents",
    "ResourceData",
    "ResourceLink",
    "ResourceNotFound",
    "ResourceTemplate",
    "Root",
    "Sample",
    "Sampled",
    "Served",
    "ServedRevisions",
    "ServerInfo",
    "SessionInfo",
    "SessionRecord",
    "SessionStamp",
    "SessionStore",
    "TaskRecord",
    "TaskRelay",
    "TaskStore",
    "Text",
    "Tool",
    "ToolAnnotations",
    "ToolError",
    "ToolResult",
    "Unanswered",
    "add_routes",
    "parse_json",
    "read_body",
    "serve_stdio",
]
