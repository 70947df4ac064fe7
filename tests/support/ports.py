"""Free TCP ports, for servers that cannot be told to choose their own."""

import atexit
import secrets
import socket
from contextlib import ExitStack, suppress

_PORTS = range(20_000, 32_000)
"""Below the ephemeral range, so that no other socket takes the port while its server restarts."""


def free_port() -> int:
    """Return a port that no other call returns, in any process, until this process exits.

    A UDP socket on the same number is the lock, since the TCP port is left free for its server.
    """
    for _ in range(100):
        address = "127.0.0.1", secrets.choice(_PORTS)
        with suppress(OSError), ExitStack() as stack, socket.create_server(address):
            stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(address)
            atexit.register(stack.pop_all().close)
            return address[1]
    raise OSError("found no free port")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
