"""Replicas in their own processes on one PostgreSQL database, and HAProxy in front of them."""

import shutil
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.support.ports import free_port
from tests.support.processes import FREE_PORTS, Daemon, Workspace
from tests.support.random_writers import ErrorResponse, NoResponse, ask
from tests.support.waiting import eventually_sync

_ROUND_ROBIN = """
defaults
    mode http
    balance roundrobin
    option redispatch 1
    timeout connect 5s
    timeout client 2m
    timeout server 2m
listen rest
    bind "$REST"
    {rest}
listen mcp
    bind "$MCP"
    {mcp}
"""


class Fleet(ExitStack):
    def __init__(self, folder, url):
        super().__init__()
        self.folder = folder
        self.variables = {"MDDB_DATABASE_URL": url}
        self.replicas = {}
        self._ports = defaultdict(lambda: {name: str(free_port()) for name in FREE_PORTS})

    def workspace(self, number):
        (folder := self.folder / f"replica-{number}").mkdir(exist_ok=True)
        return self.enter_context(Workspace(folder))

    def start(self, *numbers, **variables):
        """Start replicas concurrently. A restarted replica keeps its ports and its index."""

        def start(number):
            ports = self._ports[number]
            daemon = self.workspace(number).serve(**self.variables | variables | ports)
            eventually_sync(lambda: get_health(daemon)["status"] == "healthy")
            self.replicas[number] = daemon
            return daemon

        with ThreadPoolExecutor(len(numbers)) as pool:
            return list(pool.map(start, numbers))

    def proxy(self, configuration=None):
        """Start HAProxy, with round-robin balancing unless given a configuration file."""
        if not (program := shutil.which("haproxy") or shutil.which("/usr/sbin/haproxy")):
            pytest.skip("needs HAProxy")
        addresses = {"REST": f"127.0.0.1:{free_port()}", "MCP": f"127.0.0.1:{free_port()}"}
        for number, replica in self.replicas.items():
            addresses[f"REST_{number}"] = f"127.0.0.1:{urlsplit(replica.rest_url).port}"
            addresses[f"MCP_{number}"] = f"127.0.0.1:{urlsplit(replica.mcp_url).port}"
        if not configuration:
            rest, mcp = (
                "\n".join(f'server replica-{n} "${port}_{n}"' for n in self.replicas)
                for port in ("REST", "MCP")
            )
            configuration = self.folder / "haproxy.cfg"
            configuration.write_text(_ROUND_ROBIN.format(rest=rest, mcp=mcp))
        log = self.folder / "haproxy.log"
        process = subprocess.Popen(
            [program, "-db", "-f", configuration],
            env=addresses,
            stderr=self.enter_context(log.open("ab")),
        )
        self.enter_context(process)
        self.callback(process.terminate)
        urls = f"http://{addresses['REST']}/v1", f"http://{addresses['MCP']}/mcp"
        proxy = Daemon(process, *urls, log)
        eventually_sync(
            lambda: process.poll() is not None or get_health(proxy)["status"] == "healthy"
        )
        assert process.poll() is None, log.read_text()
        return proxy


def get_health(daemon):
    try:
        return ask(daemon, "health")
    except ErrorResponse as refused:
        return refused.body
    except NoResponse:
        return {"status": "absent"}
