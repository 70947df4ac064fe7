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

from mcp_endpoint.catalogue import Audience, Catalogue
from mcp_endpoint.content import (
    Audio,
    Content,
    Image,
    PromptMessage,
    ResourceContents,
    ResourceLink,
    Text,
    ToolResult,
)
from mcp_endpoint.context import ClientInfo, Context, LogLevel
from mcp_endpoint.endpoint import Endpoint
from mcp_endpoint.entries import (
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
from mcp_endpoint.json_input import parse_json
from mcp_endpoint.limits import Limit, Limits
from mcp_endpoint.observing import Observer, Served
from mcp_endpoint.questions import Elicit, Elicited, ListRoots, Question, Root, Sample, Sampled
from mcp_endpoint.revisions import PINNABLE_REVISIONS, ServedRevisions
from mcp_endpoint.server_info import ServerInfo
from mcp_endpoint.session_store import SessionRecord, SessionStamp, SessionStore
from mcp_endpoint.stdio import serve_stdio
from mcp_endpoint.tasks.store import TaskRecord, TaskStore
from mcp_endpoint.tasks.wishes import TaskRelay

if TYPE_CHECKING:
    from mcp_endpoint.http import add_routes
    from mcp_endpoint.http_body import read_body
else:
    # Importing aiohttp takes longer than all the rest, and a stdio server never needs it.
    _NEEDS_AIOHTTP = {"add_routes": "mcp_endpoint.http", "read_body": "mcp_endpoint.http_body"}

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
