"""Plugins: Python functions named in `MDDB_MCP_PLUGINS` that add tools, resources and prompts."""

import importlib
import inspect
import sys
import traceback
import zlib
from collections.abc import Awaitable, Callable, Set
from contextlib import redirect_stdout
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import orjson

from config.sources import BadSettings
from mcp_endpoint import Catalogue, Context, ToolError
from mddbd.operations.changes import ChangedDocuments
from mddbd.tools.runner import ToolRunner
from mddbd.tools.subscriptions import ChangeHandler
from mddbd.tools.toolsets import BUILTIN_TOOLS
from storage.errors import Failure

__all__ = ["Server"]

_TOOLS_BY_NAME = {tool.name: tool for tool in BUILTIN_TOOLS}


class Server:
    """The plugin API, passed to each plugin's function once, before any request is served."""

    def __init__(
        self, catalogue: Catalogue, runner: ToolRunner, change_handlers: list[ChangeHandler]
    ) -> None:
        self.catalogue = catalogue
        self._runner = runner
        self._change_handlers = change_handlers

    def follow(self, collection: str, react: Callable[[Set[str] | None], Awaitable[None]]) -> None:
        """Call `react` with the keys that any process writes or deletes in the collection.

        It gets `None` when any key may have changed, as before the first request. If it raises,
        the call is retried with backoff.
        """

        async def handle_change(changed: ChangedDocuments) -> None:
            keys = {ref.key for ref in changed.refs if ref.collection == collection}
            if keys or not changed.is_complete:
                await react(keys or None)

        self._change_handlers.append(handle_change)

    async def call(self, tool: str, context: Context, /, **arguments: Any) -> dict[str, Any]:
        """Call a built-in tool of any toolset, with the rights of the request's client.

        A failure is a `ToolError`, which the model reads unless the plugin catches it.
        """
        if tool not in _TOOLS_BY_NAME:
            raise ValueError(f"no built-in tool is named {tool!r}: try {', '.join(_TOOLS_BY_NAME)}")
        spec = _TOOLS_BY_NAME[tool]
        try:
            encoded = await self._runner.call(spec, {**spec.plugin_defaults, **arguments}, context)
        except Failure as failure:
            raise ToolError(str(failure)) from None
        result: dict[str, Any] = orjson.loads(encoded)
        return result


def install(entry: str, server: Server) -> None:
    """Import and run one entry of `MDDB_MCP_PLUGINS`. Raises `BadSettings` if it fails."""
    source, _, name = entry.rpartition(":")
    if not source or not name.isidentifier():
        raise _load_error(entry, "it should be module:function, or file.py:function")
    try:
        with redirect_stdout(sys.stderr):  # On stdio, stdout carries the protocol.
            register = getattr(_import_source(source), name, None)
            if not callable(register) or inspect.iscoroutinefunction(register):
                raise _load_error(entry, f"{source} has no plain function {name}")
            register(server)
    except BadSettings:
        raise
    except (Exception, SystemExit) as error:
        raise _load_error(
            entry, f"{type(error).__name__}: {error}{_error_location(error)}"
        ) from error


def _import_source(source: str) -> ModuleType:
    if not source.endswith(".py"):
        return importlib.import_module(source)
    name = f"mddbd_plugin_{zlib.crc32(bytes(Path(source).resolve()))}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = source
        SourceFileLoader(name, source).exec_module(module)
    return sys.modules[name]


def _error_location(error: BaseException) -> str:
    """Return the plugin's file and line that raised, since its author is shown no traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    loader_files = (__file__, importlib.__file__)
    for frame in frames:
        if frame.filename not in loader_files and not frame.filename.startswith("<"):
            return f" ({frame.filename}, line {frame.lineno})"
    return ""


def _load_error(entry: str, reason: str) -> BadSettings:
    return BadSettings(f"cannot load the plugin {entry!r} of MDDB_MCP_PLUGINS: {reason}")
