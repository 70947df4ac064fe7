"""MCP in both eras, serving any catalogue of tools, resources and prompts.

async def greet(arguments: dict[str, Any], context: Context) -> ToolResult:
    return ToolResult.json({"greeting": f"Hello, {arguments.get('name', 'you')}"})

tool = Tool(name="greet", description="Greets", input_schema={"type": "object"}, handler=greet)
endpoint = Endpoint(Catalogue(tools=[tool]), ServerInfo("greeter", "1.0"))

async with endpoint:
    await serve_stdio(endpoint)  # or add_routes(app, endpoint), and run the aiohttp application
"""

from importlib import import_module
from typing import TYPE_CHECKING

from mcp_endpoint.endpoint import Endpoint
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
from mcp_endpoint.handlers.catalogue import Audience, Catalogue
from mcp_endpoint.handlers.content import (
    Audio,
    Content,
    Image,
    PromptMessage,
    ResourceContents,
    ResourceLink,
    Text,
    ToolResult,
)
from mcp_endpoint.handlers.context import ClientInfo, Context, LogLevel
from mcp_endpoint.handlers.entries import (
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
from mcp_endpoint.handlers.questions import (
    Elicit,
    Elicited,
    ListRoots,
    Question,
    Root,
    Sample,
    Sampled,
)
from mcp_endpoint.limits import Limit, Limits
from mcp_endpoint.observing import Observer, Served
from mcp_endpoint.protocol.json_input import parse_json
from mcp_endpoint.protocol.session_store import SessionRecord, SessionStamp, SessionStore
from mcp_endpoint.revisions import PINNABLE_REVISIONS, ServedRevisions
from mcp_endpoint.server_info import ServerInfo
from mcp_endpoint.tasks.store import TaskRecord, TaskStore
from mcp_endpoint.tasks.wishes import TaskRelay
from mcp_endpoint.transports.stdio import serve_stdio

if TYPE_CHECKING:
    from mcp_endpoint.transports.http.body import read_body
    from mcp_endpoint.transports.http.streamable import add_routes
else:
    # Importing aiohttp takes longer than all the rest, and a stdio server never needs it.
    _NEEDS_AIOHTTP = {
        "add_routes": "mcp_endpoint.transports.http.streamable",
        "read_body": "mcp_endpoint.transports.http.body",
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
