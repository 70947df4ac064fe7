"""What a process says of its routes, its machine and its clients."""

import asyncio
import os
import platform
import socket
import time
from typing import Any

from pydantic import Field

from mcp_endpoint.revisions import STATELESS_REVISION
from mddbd import __version__
from mddbd.operations.operation import Access, Result
from mddbd.rest.route import OFFERED, Call
from mddbd.service.monitor import MONITOR


class HttpEndpoint(Result):
    method: str
    path: str
    description: str
    requires_auth: bool


class NamedEndpoint(Result):
    name: str
    description: str


class Endpoints(Result):
    http: list[HttpEndpoint]
    grpc: list[NamedEndpoint]
    mcp: list[NamedEndpoint]


class SystemInfo(Result):
    hostname: str
    os: str
    arch: str
    num_cpu: int | None = Field(serialization_alias="numCPU")
    python_version: str
    version: str
    uptime_seconds: int
    memory_total: int = Field(description="The machine's, in bytes.")
    memory_used: int | None = Field(description="This process's resident bytes, on Linux.")
    num_tasks: int = Field(description="Of the event loop.")
    cpu_usage_percent: float = Field(description="Of one core, on average since start-up.")


class McpClient(Result):
    name: str
    version: str
    revision: str
    uses_handshake: bool
    user_agent: str
    address: str
    principal: str
    first_seen: int
    last_seen: int
    requests: int


class McpClients(Result):
    clients: list[McpClient]


def endpoints(call: Call[Any]) -> Endpoints:
    """List the routes that this process serves, and the tools that it offers you."""
    routes = [
        HttpEndpoint(
            method=each.method,
            path=each.path,
            description=each.summary,
            requires_auth=call.settings.auth_enabled and each.operation.access is not Access.ANYONE,
        )
        for each in call.http.app[OFFERED]
    ]
    catalogue = call.http.app[MONITOR].catalogue
    tools = [
        NamedEndpoint(name=each.name, description=each.description)
        for each in catalogue.tools.values()
        if catalogue.audience is None or catalogue.audience.lists(each, call.caller.principal)
    ]
    return Endpoints(http=routes, grpc=[], mcp=tools)


def system_info(call: Call[Any]) -> SystemInfo:
    """Describe this process and its machine."""
    monitor = call.http.app[MONITOR]
    uptime = time.monotonic() - monitor.started_at
    usage = {each.name: each.samples[0].value for each in monitor.metrics.process.collect()}
    resident = usage.get("process_resident_memory_bytes")
    return SystemInfo(
        hostname=socket.gethostname(),
        os=platform.system().lower(),
        arch=platform.machine(),
        num_cpu=os.cpu_count(),
        python_version=platform.python_version(),
        version=__version__,
        uptime_seconds=int(uptime),
        memory_total=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        memory_used=None if resident is None else int(resident),
        num_tasks=len(asyncio.all_tasks()),
        cpu_usage_percent=round(100 * (time.process_time() - monitor.cpu_at_start) / uptime, 1),
    )


def mcp_clients(call: Call[Any]) -> McpClients:
    """List the latest clients of the MCP port, with the revision that each speaks."""
    return McpClients(
        clients=[
            McpClient(
                **client._asdict(),
                uses_handshake=client.revision != STATELESS_REVISION,
                first_seen=int(visits.first_seen),
                last_seen=int(visits.last_seen),
                requests=visits.requests,
            )
            for client, visits in call.http.app[MONITOR].clients.latest_first()
        ]
    )
