"""The address of a client that connects through trusted reverse proxies."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from aiohttp import hdrs, web

Networks = Sequence[IPv4Network | IPv6Network]

TRUSTED_PROXIES = web.AppKey[Networks]("trusted_proxies")

_MAX_HOPS = 16


def with_client_address(request: web.BaseRequest, proxies: Networks) -> web.BaseRequest:
    """Return the request, with the nearest address that is no trusted proxy's as its `remote`.

    Each proxy appends its peer to `X-Forwarded-For`. What precedes that is the peer's own claim.
    """
    if not proxies or hdrs.X_FORWARDED_FOR not in request.headers:
        return request
    hops = ",".join(request.headers.getall(hdrs.X_FORWARDED_FOR)).split(",")[-_MAX_HOPS:]
    address = _parse(request.remote or "127.0.0.1")  # A Unix socket's peer has no address.
    while address and hops and any(address in network for network in proxies):
        if (earlier := _parse(hops.pop().strip())) is None:
            break
        address = earlier
    return request.clone(remote=str(address)) if address else request


def _parse(text: str) -> IPv4Address | IPv6Address | None:
    """Parse an address. Some proxies add the port, or write an IPv4 address as IPv6."""
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
