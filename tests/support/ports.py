"""Free TCP ports, for servers that cannot be told to choose their own."""

import secrets
import socket
from contextlib import suppress

_PORTS = range(20_000, 32_000)
"""Below the ephemeral range, so that no other socket takes the port while its server restarts."""


def free_port() -> int:
    for _ in range(100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port := secrets.choice(_PORTS))):
            return port
    raise OSError("found no free port")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
