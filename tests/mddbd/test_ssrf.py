"""SSRF protection.

Every name here resolves to the test's own server, so a broken check would reach no other.
"""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web
from aiohttp.abc import AbstractResolver

from config.settings import Settings
from mddbd.outbound import guarded_session, is_public
from storage.errors import Forbidden
from tests.support.waiting import TIMEOUT


class Loopback(AbstractResolver):
    def __init__(self, copies=1):
        self.copies = copies

    async def resolve(self, host, port=0, family=socket.AF_INET):
        found = {"hostname": host, "host": "127.0.0.1", "port": port, "family": socket.AF_INET}
        return [found | {"proto": 0, "flags": 0}] * self.copies

    async def close(self):
        pass


@pytest.fixture
async def server(aiohttp_server):
    async def answer(request):
        server.seen.append(request)
        if target := request.query.get("to"):
            raise web.HTTPFound(f"http://{target}:{server.port}/")
        return web.Response(headers={"Set-Cookie": "visit=1"})

    app = web.Application()
    app.router.add_get("/", answer)
    server = await aiohttp_server(app)
    server.seen = []
    return server


@pytest.mark.parametrize(
    "address",
    """0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 127.9.9.9 169.254.0.1 172.16.0.1 192.0.0.100
    192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:10.0.0.1
    ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1 2001:db8::1 2002:7f00:1:: fc00::1
    fe80::1%eth0 fec0::1 ff0e::1 127.1 2130706433 0x7f.0.0.1 name
    168.63.129.16 192.88.99.1 3fff::1""".split(),  # noqa: SIM905
)
def test_a_special_or_private_address_is_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["8.8.8.8", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8", "2600::1"])
def test_a_global_address_is_public(address):
    assert is_public(address)


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("host", ["inner.test", "127.0.0.1", "[::ffff:127.0.0.1]"])
async def test_a_private_address_is_refused_by_name_or_by_number(server, host, copies):
    async with guarded_session(Settings(), Loopback(copies)) as session:
        with pytest.raises(Forbidden, match=r"MDDB_OUTBOUND_ALLOWLIST.*_ALLOW_PRIVATE"):
            await session.get(f"http://{host}:{server.port}/")
    assert not server.seen


@pytest.mark.parametrize("target", ["inner.test", "sub.listed.test", "127.0.0.1"])
async def test_a_listed_host_cannot_redirect_to_one_that_is_not(server, target):
    settings = Settings(outbound_allowlist="other.test, Listed.test")
    async with guarded_session(settings, Loopback()) as session:
        with pytest.raises(Forbidden, match=target):
            await session.get(f"http://listed.test:{server.port}/?to={target}")
    assert len(server.seen) == 1


async def test_an_allowed_request_uses_no_proxy_and_no_cookie(server, aiohttp_server, monkeypatch):
    proxy = await aiohttp_server(web.Application())
    monkeypatch.setenv("http_proxy", str(proxy.make_url("")))
    async with (
        guarded_session(Settings(outbound_allow_private=True), Loopback()) as session,
        session.get(f"http://inner.test:{server.port}/?to=inner.test") as response,
    ):
        assert response.status == 200
    assert [dict(request.cookies) for request in server.seen] == [{}, {}]


async def test_a_hanging_dns_lookup_blocks_nothing_else(server, monkeypatch):
    answered = threading.Event()

    def look_up(host, port, *_, **__):
        if host == "slow.test":
            answered.wait(2 * TIMEOUT)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    async def status_of(host):
        async with (
            guarded_session(Settings(outbound_allowlist="quick.test")) as session,
            session.get(f"http://{host}:{server.port}/") as response,
        ):
            return response.status

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    slow = asyncio.create_task(status_of("slow.test"))
    async with asyncio.timeout(TIMEOUT):
        assert await asyncio.create_task(status_of("quick.test")) == 200
        await asyncio.to_thread(answered.set)
    with pytest.raises(Forbidden):
        await slow
