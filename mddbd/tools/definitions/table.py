"""Every built-in tool, in the order in which they are listed."""

from collections.abc import Mapping, Sequence
from typing import Any

from config.settings import Toolset
from mddbd.tools.definition import Definition
from mddbd.tools.definitions import admin, bulk, core, events, meaning, memory, schema, search

TOOLSETS: Mapping[Toolset, Sequence[Definition[Any, Any]]] = {
    "core": core.TOOLS,
    "search": meaning.TOOLS + search.TOOLS,
    "bulk": bulk.TOOLS,
    "schema": schema.SCHEMA_TOOLS,
    "memory": memory.TOOLS,
    "events": events.TOOLS,
    "admin": admin.ADMIN_TOOLS,
}
DEFINITIONS = tuple(tool for tools in TOOLSETS.values() for tool in tools)
TOOLSET_OF = {tool.name: toolset for toolset, tools in TOOLSETS.items() for tool in tools}
