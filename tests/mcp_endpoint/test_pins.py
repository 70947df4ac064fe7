"""A server that is pinned to one era."""

import pytest

from mcp_endpoint import ServedRevisions
from tests.support.wire import HANDSHAKE, STATELESS, initialize, request


@pytest.mark.parametrize(
    ("pin", "newest", "supported", "handshake"),
    [
        (None, STATELESS, (STATELESS, HANDSHAKE), HANDSHAKE),
        (STATELESS, STATELESS, (STATELESS,), None),
        (HANDSHAKE, HANDSHAKE, (HANDSHAKE,), HANDSHAKE),
    ],
)
def test_the_pin_selects_the_supported_versions(pin, newest, supported, handshake):
    served = ServedRevisions(pin)

    assert (served.newest, served.supported, served.handshake) == (newest, supported, handshake)
    assert served.pinned == (pin is not None)


@pytest.mark.parametrize("pin", ["2025-06-18", "latest", ""])
def test_the_error_for_an_unknown_pin_lists_the_valid_pins(pin):
    with pytest.raises(ValueError, match=f"{STATELESS} or {HANDSHAKE}"):
        ServedRevisions(pin)


@pytest.mark.parametrize(
    ("message", "requested"),
    [
        (initialize("2025-06-18"), "2025-06-18"),
        (request("tools/list"), HANDSHAKE),
        ([request("ping")], "2025-03-26"),
    ],
)
async def test_the_stateless_pin_rejects_the_handshake_era(start_http, message, requested):
    http = await start_http(pin=STATELESS)

    response = await http.post(message, {"Mcp-Session-Id": "from-before-the-pin"})

    assert response.failure == (400, -32022)
    assert response.error["data"] == {"supported": [STATELESS], "requested": requested}


async def test_the_stateless_pin_logs_a_rejection_on_one_line(start_http, caplog):
    http = await start_http(pin=STATELESS)

    await http.post(request("two\nlines"))

    (line,) = caplog.messages
    assert f"pinned to MCP {STATELESS}" in line
    assert "\n" not in line


async def test_the_stateless_pin_is_advertised_and_allows_only_post(start_http):
    http = await start_http(pin=STATELESS)

    assert (await http.ask("server/discover")).result["supportedVersions"] == [STATELESS]
    assert (await http.send("GET")).status == 405
    assert (await http.send("DELETE")).status == 405


async def test_the_handshake_pin_rejects_the_stateless_era(start_http):
    http = await start_http(pin=HANDSHAKE)

    responses = [
        await http.ask("server/discover"),
        await http.ask("tools/list"),
        await http.post(request("server/discover")),
        await http.post(request("tools/list"), {"MCP-Protocol-Version": STATELESS}),
    ]

    for response in responses:
        assert response.failure == (400, -32022)
        assert response.error["data"] == {"supported": [HANDSHAKE], "requested": STATELESS}


@pytest.mark.parametrize("revision", [HANDSHAKE, "2024-11-05"])
async def test_the_handshake_pin_serves_its_whole_era(start_http, revision):
    http = await start_http(pin=HANDSHAKE)

    assert (await http.post(initialize(revision))).result["protocolVersion"] == revision
