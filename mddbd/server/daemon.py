"""The daemon: startup checks, then serving REST and MCP on their ports until shutdown."""

import asyncio
import gc
import logging
import os
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import NamedTuple

from aiohttp import web

from config.git_urls import GitUrl
from config.settings import Settings
from config.sources import BadSettings
from config.values import ListenAddress
from mddbd import __version__
from mddbd.database.election import SharedDatabase
from mddbd.database.rpc_protocol import real_socket_path
from mddbd.http.concurrency_limit import CONCURRENCY_LIMITER
from mddbd.http.listeners import listening, serving
from mddbd.http.monitoring import Monitor
from mddbd.http.production import unmet_requirements
from mddbd.http.tls import tls_context
from mddbd.logs import as_json_line
from mddbd.operations.base import Database
from mddbd.operations.folders import bind_configured_folders
from mddbd.server.apps import open_mcp_app, open_rest_app

logger = logging.getLogger(__name__)


class _Port(NamedTuple):
    """One port to serve: REST or MCP."""

    label: str
    setting: str
    """The prefix of the port's variables, such as `MDDB_HTTP`."""
    address: ListenAddress
    path: str
    requires_auth: bool
    open_app: Callable[[Database, Settings, Monitor], AbstractAsyncContextManager[web.Application]]


async def serve_ports(settings: Settings, announce: Callable[[str], None]) -> None:
    """Serve until cancelled. `announce` gets the startup banner once the ports are open."""
    ports = _enabled_ports(settings)
    if settings.production:
        check_production(settings)
    tls, monitor = tls_context(settings), Monitor(settings)
    exposed = [port for port in ports if _is_exposed(port, settings)]
    if exposed and "auth_enabled" not in settings.model_fields_set:
        raise BadSettings(
            f"{exposed[0].label} would listen on {exposed[0].address}, beyond loopback, without "
            "authentication. Set MDDB_AUTH_ENABLED=true to require it, or MDDB_AUTH_ENABLED=false "
            "to give full access to anyone who can reach the port"
        )
    async with AsyncExitStack() as stack:
        # Bind first, so that a port in use stops startup before any file is created.
        listeners = [stack.enter_context(listening(port.address, port.setting)) for port in ports]
        settings = _with_bound_ports(settings, ports, listeners)
        database = await stack.enter_async_context(SharedDatabase.open(settings, is_daemon=True))
        await bind_configured_folders(database, settings)
        apps = [
            await stack.enter_async_context(port.open_app(database, settings, monitor))
            for port in ports
        ]

        async def drain() -> None:
            await asyncio.gather(
                *(app[CONCURRENCY_LIMITER].drain(settings.shutdown_timeout) for app in apps)
            )

        sites = zip(apps, listeners, strict=True)
        await stack.enter_async_context(
            serving(*sites, tls=tls, idle_seconds=settings.idle_timeout, drain=drain)
        )
        shared = ", through the process that has it open" if database.is_guest else ""
        lines = [f"mddbd {__version__} is serving {settings.database_name}{shared}"]
        for port, sockets in zip(ports, listeners, strict=True):
            lines.append(f"  {port.label:<5} {_url(port, sockets[0], settings)}")
        for port in exposed:
            logger.warning(
                "%s listens on %s without authentication: whoever reaches it can use it",
                port.label,
                port.address,
            )
        if settings.http_enabled and settings.console_enabled and not ports[0].address.socket_path:
            lines.append(f"  Web   {_url(ports[0]._replace(path='/'), listeners[0][0], settings)}")
        lines += [
            f"  {name!r} watches {str(path)!r}" for name, path in settings.watch.items() if path
        ]
        lines += [
            f"  {name!r} follows {str(GitUrl.parse(url.get_secret_value()))!r}"
            for name, url in settings.git.items()
            if url
        ]
        if settings.log_format == "json":
            lines = [as_json_line(line.strip(), settings) for line in lines]
        # Startup objects live forever, and scanning them in each full GC would stall requests.
        gc.freeze()
        announce("\n".join(lines))
        await asyncio.Future()


def check_production(settings: Settings) -> None:
    """Enforce `MDDB_PRODUCTION`. Raises `BadSettings` with every unmet requirement."""
    if missing := [f"{item.variable} ({item.wanted})" for item in unmet_requirements(settings)]:
        raise BadSettings(f"MDDB_PRODUCTION needs {'; '.join(missing)}")


def _enabled_ports(settings: Settings) -> list[_Port]:
    ports = []
    if settings.http_enabled:
        address, requires_auth = settings.rest_address, settings.auth_enabled
        ports.append(_Port("REST", "MDDB_HTTP", address, "/v1", requires_auth, open_rest_app))
    if settings.mcp_enabled:
        address, requires_auth = settings.mcp_address, settings.mcp_requires_auth
        ports.append(_Port("MCP", "MDDB_MCP", address, "/mcp", requires_auth, open_mcp_app))
    if not ports:
        raise BadSettings("MDDB_HTTP_ENABLED and MDDB_MCP_ENABLED are both off: turn one on")
    rpc_socket = real_socket_path(settings.local_path)
    for port in ports:
        if (path := port.address.socket_path) and os.path.realpath(path) == rpc_socket:
            raise BadSettings(f"{port.setting}_ADDR is the database's own socket: choose another")
    return ports


def _with_bound_ports(
    settings: Settings, ports: list[_Port], listeners: list[list[socket.socket]]
) -> Settings:
    """Replace port 0 with the port that was bound, so that `/v1/config` reports it."""
    bound = {
        f"{port.setting.removeprefix('MDDB_').lower()}_port": sockets[0].getsockname()[1]
        for port, sockets in zip(ports, listeners, strict=True)
        if not (port.address.port or port.address.socket_path)
    }
    return settings.model_copy(update=bound)


def _is_exposed(port: _Port, settings: Settings) -> bool:
    """Return whether other machines could use the port without any authentication."""
    requires_certificate = (
        settings.tls_enabled and settings.tls_client_ca and settings.tls_client_auth == "require"
    )
    return not (port.address.is_local or port.requires_auth or requires_certificate)


def _url(port: _Port, listener: socket.socket, settings: Settings) -> str:
    if port.address.socket_path:
        return str(port.address)
    reachable = ListenAddress(port.address.host or "localhost", listener.getsockname()[1])
    return f"{'https' if settings.tls_enabled else 'http'}://{reachable}{port.path}"
