"""OAuth clients that identify themselves by the URL of a metadata document."""

import ssl

import pytest
from aiohttp import connector

from mddbd.oauth import clients
from tests.support.accounts import AUTH
from tests.support.metadata_host import HOST, MetadataHost
from tests.support.oauth import OAuthClient, page_of


@pytest.fixture
def host(monkeypatch):
    with MetadataHost().serving() as host:
        trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        host.authority.configure_trust(trusting)
        monkeypatch.setattr(connector, "_SSL_CONTEXT_VERIFIED", trusting)
        yield host


@pytest.fixture
async def app(start):
    return OAuthClient(await start(**AUTH, outbound_allowlist=HOST))


async def test_a_document_is_fetched_once_and_names_its_publisher(app, host):
    methods = ["private_key_jwt", "none"]
    app.client_id = host.publish(
        token_endpoint_auth_method=methods[0], token_endpoint_auth_methods_supported=methods
    )
    page = page_of(await app.start())
    assert (page.h1.bdi.text, page.dd.text) == ("Published agent", HOST)
    assert (await app.refresh(await app.connect("admin"))).status == 200
    assert len(host.requests) == 1


async def test_a_document_that_forbids_caching_is_fetched_again(app, host):
    app.client_id = host.publish(headers={"Cache-Control": "no-store"})
    assert [(await app.start()).status for _ in range(2)] == [200, 200]
    assert len(host.requests) == 2


async def test_an_unusable_document_is_refused(app, host):
    valid = host.publish()
    for url, reason in [
        (host.publish(client_id=valid), "not its own URL"),
        (host.publish(client_name=None), "no client_name"),
        (host.publish(redirect_uris=["https://app.example/"]), "not one that the client"),
        (host.publish(redirect_uris="text"), "redirect_uris needs"),
        (host.publish(token_endpoint_auth_method="private_key_jwt"), "must allow"),
        (host.publish(client_secret="shared"), "must allow"),
        (host.publish(padding="x" * 20_000), "larger than"),
        (host.publish(body=b"<html>"), "JSON"),
        (host.publish(302, {"Location": valid}), "answered 302"),
        (valid.replace("https:", "http:"), "neither registered"),
        (valid.replace("/clients/", "/clients/../clients/"), "neither registered"),
        (valid.partition("/clients")[0], "neither registered"),
    ]:
        response = await app.start(client_id=url)
        assert (response.status, "Location" in response.headers) == (400, False), reason
        assert reason in page_of(response).main.text
    assert "/clients/0.json" not in host.requests


async def test_a_private_address_is_not_fetched_unless_it_is_allowed(start, host):
    response = await OAuthClient(await start(**AUTH), host.publish()).start()
    assert "not at a public address" in page_of(response).main.text
    assert (response.status, host.requests) == (400, [])


async def test_fetches_are_rate_limited_and_cached_clients_are_not(app, host, monkeypatch):
    monkeypatch.setattr(clients, "MAX_PER_MINUTE", 2)
    urls = [host.publish() for _ in range(3)]
    statuses = [(await app.start(client_id=url)).status for url in (*urls, urls[0])]
    assert (statuses, len(host.requests)) == ([200, 200, 429, 200], 2)
