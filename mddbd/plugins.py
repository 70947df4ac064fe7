"""Tools, resources and prompts written in Python, by whoever runs the server."""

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
from mddbd.operations.changes import Changed
from mddbd.tools.runner import ToolRunner
from mddbd.tools.subscriptions import ChangeHandler
from mddbd.tools.toolsets import DEFINITIONS
from storage.errors import Failure

__all__ = ["Server"]

_BUILT_IN = {tool.name: tool for tool in DEFINITIONS}


class Server:
    """What a plugin's function is given, once, before any request is served."""

    def __init__(
        self, catalogue: Catalogue, gateway: ToolRunner, followers: list[ChangeHandler]
    ) -> None:
        self.catalogue = catalogue
        self._gateway = gateway
        self._followers = followers

    def follow(self, collection: str, react: Callable[[Set[str] | None], Awaitable[None]]) -> None:
        """`react` gets the keys that any process has written or deleted in the collection.

        It gets `None` when any may have changed, as before the first request. If it raises, it is
        given them again a second later.
        """

        async def follower(changed: Changed) -> None:
            keys = {each.key for each in changed.addresses if each.collection == collection}
            if keys or not changed.is_complete:
                await react(keys or None)

        self._followers.append(follower)

    async def call(self, tool: str, context: Context, /, **arguments: Any) -> dict[str, Any]:
        """Call a built-in tool of any toolset, with the rights of the request's client.

        A failure is a `ToolError`, which the model reads unless the plugin catches it.
        """
        if tool not in _BUILT_IN:
            raise ValueError(f"no built-in tool is named {tool!r}: try {', '.join(_BUILT_IN)}")
        try:
            answer = await self._gateway.call(_BUILT_IN[tool], arguments, context)
        except Failure as failure:
            raise ToolError(str(failure)) from None
        result: dict[str, Any] = orjson.loads(answer)
        return result


def install(entry: str, server: Server) -> None:
    """Run one entry of `MDDB_MCP_PLUGINS`."""
    source, _, name = entry.rpartition(":")
    if not source or not name.isidentifier():
        raise _bad(entry, "it should be module:function, or file.py:function")
    try:
        with redirect_stdout(sys.stderr):  # On stdio, stdout is the protocol's.
            register = getattr(_module(source), name, None)
            if not callable(register) or inspect.iscoroutinefunction(register):
                raise _bad(entry, f"{source} has no plain function {name}")
            register(server)
    except BadSettings:
        raise
    except (Exception, SystemExit) as error:
        raise _bad(entry, f"{type(error).__name__}: {error}{_place_of(error)}") from error


def _module(source: str) -> ModuleType:
    if not source.endswith(".py"):
        return importlib.import_module(source)
    name = f"mddbd_plugin_{zlib.crc32(bytes(Path(source).resolve()))}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = source
        SourceFileLoader(name, source).exec_module(module)
    return sys.modules[name]


def _place_of(error: BaseException) -> str:
    """The plugin's own line, since its author has no traceback to go by."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = (__file__, importlib.__file__)
    own = [each for each in frames if each.filename not in ours and each.filename[0] != "<"]
    return f" ({own[0].filename}, line {own[0].lineno})" if own else ""


def _bad(entry: str, reason: str) -> BadSettings:
    return BadSettings(f"cannot load the plugin {entry!r} of MDDB_MCP_PLUGINS: {reason}")
