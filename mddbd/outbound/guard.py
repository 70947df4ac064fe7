"""Requests to URLs that callers chose, which must not reach what only this machine can."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from aiohttp import (
    AddrInfoType,
    ClientConnectorError,
    ClientRequest,
    ClientSession,
    ClientTimeout,
    DummyCookieJar,
    TCPConnector,
)
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection
from aiohttp.tracing import Trace

from config.settings import Settings
from mddbd import __version__
from storage.errors import Forbidden

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_NOT_PUBLIC = [
    # Some versions of Python take these for global.
    ip_network("192.0.0.0/24"),
    ip_network("192.88.99.0/24"),
    ip_network("2001::/23"),
    ip_network("2002::/16"),
    ip_network("3fff::/20"),
    ip_network("168.63.129.16/32"),  # In Azure, the machine's own host.
]


def guarded_session(settings: Settings, resolver: AbstractResolver | None = None) -> ClientSession:
    """A request raises `Forbidden` rather than connect to an address that is not public.

    It uses no proxy and keeps no cookies. Its connections are not capped, so that no server can
    make another wait: the caller bounds them, and sets the timeout.
    """
    return ClientSession(
        connector=_GuardedConnector(settings, resolver or _OwnThreadResolver()),
        cookie_jar=DummyCookieJar(),
        trust_env=False,
        headers={"User-Agent": f"mddbd/{__version__}"},
    )


def is_public(address: str) -> bool:
    try:
        parsed = ip_address(address)
    except ValueError:
        return False
    if isinstance(parsed, IPv6Address):
        if parsed.ipv4_mapped or parsed in _NAT64:
            parsed = IPv4Address(parsed.packed[-4:])
        elif parsed not in _GLOBAL_UNICAST:
            return False
    is_special = parsed.is_multicast or any(parsed in each for each in _NOT_PUBLIC)
    return parsed.is_global and not is_special


def is_exempt(host: str, settings: Settings) -> bool:
    """Whether a URL's host may lead to any address."""
    listed = map(_plain, settings.outbound_allowlist)
    return settings.outbound_allow_private or _plain(host) in listed


def refusal(host: str) -> Forbidden:
    """It does not name the address, which would tell a caller of the network."""
    return Forbidden(
        f"{host[:253]!r} is not at a public address: list it in MDDB_OUTBOUND_ALLOWLIST, "
        "or set MDDB_OUTBOUND_ALLOW_PRIVATE"
    )


def _plain(host: str) -> str:
    return host.lower().strip("[]").rstrip(".")


class _OwnThreadResolver(AbstractResolver):
    """aiohttp's uses the loop's few threads, where names that hang would hold up searches."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "resolver")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await asyncio.wrap_future(
            self._thread.submit(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        )
        numeric = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(
                hostname=host, host=str(at[0]), port=port, family=kind, proto=proto, flags=numeric
            )
            for kind, _, proto, _, at in found
        ]

    async def close(self) -> None:
        """The thread ends when this is collected."""


@dataclass(slots=True)
class _Attempt:
    is_exempt: bool
    refused: int = 0
    opened: int = 0


# aiohttp tells a socket factory the address, and not the host that led to it.
_ATTEMPT = ContextVar[_Attempt]("attempt")


def _open_socket(target: AddrInfoType) -> socket.socket:
    """The last step before connecting, so a name cannot change its address after the check."""
    family, kind, protocol, _, address = target
    attempt = _ATTEMPT.get()
    if not (attempt.is_exempt or is_public(str(address[0]))):
        attempt.refused += 1
        raise PermissionError("the address is not public")
    attempt.opened += 1
    return socket.socket(family, kind, protocol)


class _GuardedConnector(TCPConnector):
    def __init__(self, settings: Settings, resolver: AbstractResolver) -> None:
        super().__init__(resolver=resolver, socket_factory=_open_socket, limit=0)
        self._settings = settings

    async def connect(
        self,
        req: ClientRequest,
        traces: list[Trace],
        timeout: ClientTimeout,  # noqa: ASYNC109
    ) -> Connection:
        """Is called for each redirect too."""
        host = req.url.host or ""
        attempt = _Attempt(is_exempt(host, self._settings))
        token = _ATTEMPT.set(attempt)
        try:
            return await super().connect(req, traces, timeout)
        except ClientConnectorError:
            if attempt.refused and not attempt.opened:
                raise refusal(host) from None
            raise
        finally:
            _ATTEMPT.reset(token)
