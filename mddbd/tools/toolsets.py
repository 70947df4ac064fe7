"""Every built-in tool, in the order in which they are listed."""

from collections.abc import Mapping, Sequence
from typing import Any

from config.settings import Toolset
from mddbd.tools import collections, core, fulltext, memory, semantic, transfer, webhooks
from mddbd.tools.spec import ToolSpec

TOOLSETS: Mapping[Toolset, Sequence[ToolSpec[Any, Any]]] = {
    "core": core.TOOLS,
    "search": semantic.TOOLS + fulltext.TOOLS,
    "bulk": transfer.TOOLS,
    "schema": collections.SCHEMA_TOOLS,
    "memory": memory.TOOLS,
    "events": webhooks.TOOLS,
    "admin": collections.ADMIN_TOOLS,
}
DEFINITIONS = tuple(tool for tools in TOOLSETS.values() for tool in tools)
TOOLSET_OF = {tool.name: toolset for toolset, tools in TOOLSETS.items() for tool in tools}
