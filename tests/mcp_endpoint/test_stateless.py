"""Revision 2026-07-28 over HTTP."""

import pytest

from tests.support.sample_server import INSTRUCTIONS
from tests.support.waiting import eventually
from tests.support.wire import (
    CAPABILITIES,
    CLIENT_INFO,
    HANDSHAKE,
    LOG_LEVEL,
    SERVER_INFO,
    STATELESS,
    SUBSCRIPTION_ID,
    VERSION,
    initialize,
    mirrored_headers,
    request,
    stateless,
    tool,
)

RESULT_META = {SERVER_INFO: {"name": "sample", "version": "1.2.3"}}
CITY = {"ref": {"type": "ref/prompt", "name": "report"}, "argument": {"name": "city", "value": ""}}


async def test_the_eras_interleave_on_one_connection(http):
    session = await http.open_session()

    responses = [
        await http.ask("tools/call", tool("whoami")),
        await http.post(request("tools/call", tool("whoami")), session),
        await http.ask("tools/call", tool("whoami"), headers=session),
        await http.post(request("tools/call", tool("whoami"))),
    ]

    callers = [response.result["structuredContent"] for response in responses]
    assert [caller["revision"] for caller in callers] == [STATELESS, HANDSHAKE] * 2
    assert [bool(caller["client"]) for caller in callers] == [False, True, False, False]
    assert len(http.runner.server.connections) == 1


@pytest.mark.parametrize("method", ["server/discover", "subscriptions/listen"])
async def test_a_stateless_only_method_requires_meta(http, method):
    response = await http.post(request(method))

    assert response.failure == (400, -32602)
    assert VERSION in response.error["message"]


async def test_the_version_header_cannot_replace_meta(http):
    response = await http.post(request("tools/list"), {"MCP-Protocol-Version": STATELESS})

    assert response.failure == (400, -32602)


async def test_initialize_is_served_whatever_era_its_header_names(http):
    response = await http.post(initialize(STATELESS), {"MCP-Protocol-Version": STATELESS})

    assert response.result["protocolVersion"] == HANDSHAKE


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (VERSION, None),
        (VERSION, 20260728),
        (CAPABILITIES, None),
        (CAPABILITIES, []),
        (CLIENT_INFO, "me"),
        (LOG_LEVEL, "loud"),
        (LOG_LEVEL, ["error"]),
        ("progressToken", True),
    ],
)
async def test_missing_or_mistyped_meta_is_named(http, key, value):
    headers = {"MCP-Protocol-Version": STATELESS}

    response = await http.ask("tools/list", id="x", meta={key: value}, headers=headers)

    assert response.failure == (400, -32602)
    assert key in response.error["message"]
    assert response.last["id"] == "x"


async def test_the_context_identifies_the_caller_and_client(http):
    meta = {CLIENT_INFO: {"name": "agent", "version": "2"}, CAPABILITIES: {"roots": {}}}

    response = await http.ask("tools/call", tool("whoami"), meta=meta, headers={"X-User": "ada"})

    assert response.result["structuredContent"] == {
        "revision": STATELESS,
        "transport": "http",
        "principal": "ada",
        "client": {"name": "agent", "version": "2"},
        "capabilities": {"roots": {}},
    }


async def test_discovery(http):
    response = await http.ask("server/discover")

    assert response.result == {
        "resultType": "complete",
        "supportedVersions": [STATELESS, HANDSHAKE],
        "capabilities": {
            "tools": {"listChanged": False},
            "resources": {"subscribe": False, "listChanged": False},
            "prompts": {"listChanged": False},
            "logging": {},
            "completions": {},
        },
        "instructions": INSTRUCTIONS,
        "ttlMs": 3_600_000,
        "cacheScope": "public",
        "_meta": {
            SERVER_INFO: {
                "name": "sample",
                "version": "1.2.3",
                "description": "A sample",
                "vendor": "Example Ltd",
                "homepage": "https://example.com/",
                "websiteUrl": "https://example.com/",
            }
        },
    }


@pytest.mark.parametrize(
    ("method", "params", "ttl", "scope"),
    [
        ("tools/list", {}, 3_600_000, "public"),
        ("prompts/list", {}, 3_600_000, "public"),
        ("resources/list", {}, 3_600_000, "public"),
        ("resources/templates/list", {}, 3_600_000, "public"),
        ("resources/read", {"uri": "sample://greeting"}, 0, "private"),
        ("tools/call", tool("echo"), None, None),
        ("prompts/get", {"name": "dialogue"}, None, None),
        ("completion/complete", CITY, None, None),
    ],
)
async def test_only_stateless_results_have_a_type_and_cache_hints(http, method, params, ttl, scope):
    response = await http.ask(method, params)
    older = await http.post(request(method, params))

    added = {name: value for name, value in response.result.items() if name not in older.result}
    hints = {"ttlMs": ttl, "cacheScope": scope} if scope else {}
    assert added == {"resultType": "complete", "_meta": RESULT_META, **hints}
    assert response.headers["Content-Type"] == "application/json"


async def test_a_subscription_is_acknowledged_empty_and_closed(http):
    requested = {"toolsListChanged": True, "resourceSubscriptions": ["sample://greeting"]}

    response = await http.ask(
        "subscriptions/listen", {"notifications": requested}, id=0, meta={LOG_LEVEL: "debug"}
    )

    assert response.headers["Content-Type"] == "text/event-stream"
    assert response.headers["X-Accel-Buffering"] == "no"
    assert response.notifications == [
        (
            "notifications/subscriptions/acknowledged",
            {"notifications": {}, "_meta": {SUBSCRIPTION_ID: 0}},
        )
    ]
    assert response.result == {
        "resultType": "complete",
        "_meta": RESULT_META | {SUBSCRIPTION_ID: 0},
    }


@pytest.mark.parametrize(
    ("method", "replacement"),
    [
        ("initialize", "_meta"),
        ("notifications/initialized", "_meta"),
        ("ping", "nothing replaces it"),
        ("logging/setLevel", LOG_LEVEL),
        ("resources/subscribe", "subscriptions/listen"),
        ("resources/unsubscribe", "subscriptions/listen"),
        ("tasks/result", "tasks/get"),
        ("tasks/list", "tasks/get"),
    ],
)
async def test_a_removed_method_names_its_replacement(http, method, replacement):
    response = await http.ask(method)

    assert response.failure == (404, -32601)
    assert replacement in response.error["message"]
    assert "Mcp-Session-Id" not in response.headers


@pytest.mark.parametrize(
    ("http_method", "hint"), [("GET", "subscriptions/listen"), ("DELETE", "no session")]
)
async def test_get_and_delete_are_not_allowed(http, http_method, hint):
    session = await http.open_session()

    response = await http.send(http_method, session | {"MCP-Protocol-Version": STATELESS})

    assert (response.status, response.headers["Allow"]) == (405, "POST")
    assert hint in response.error["message"]


async def test_session_and_resumption_headers_are_ignored(http):
    response = await http.ask("tools/list", headers={"Mcp-Session-Id": "x", "Last-Event-ID": "1"})

    assert response.status == 200
    assert "Mcp-Session-Id" not in response.headers


@pytest.mark.parametrize(
    ("method", "params", "status", "code", "handshake_code"),
    [
        ("no/such", {}, 404, -32601, -32601),
        ("tools/call", tool("absent"), 400, -32602, -32602),
        ("resources/read", {"uri": "other://x"}, 400, -32602, -32002),
        ("resources/read", {"uri": "note://missing"}, 400, -32602, -32002),
        ("resources/read", {"uri": "note://empty"}, 400, -32602, -32002),
        ("resources/read", {"uri": "note://malformed"}, 400, -32602, -32602),
        ("tools/call", tool("fail", how="internal error"), 500, -32603, -32603),
    ],
)
async def test_an_error_sets_the_status_in_this_era_only(
    http, method, params, status, code, handshake_code
):
    response = await http.ask(method, params)
    older = await http.post(request(method, params))

    assert response.failure == (status, code)
    assert older.failure == (200, handshake_code)


@pytest.mark.parametrize(
    ("version", "hint"),
    [("2099-01-01", STATELESS), (HANDSHAKE, "initialize"), ("2024-11-05", "initialize")],
)
async def test_an_unsupported_version_in_meta_is_rejected(http, version, hint):
    response = await http.ask("tools/list", meta={VERSION: version})

    assert response.failure == (400, -32022)
    assert response.error["data"] == {"supported": [STATELESS, HANDSHAKE], "requested": version}
    assert hint in response.error["message"]


@pytest.mark.parametrize(
    ("meta", "headers", "code"),
    [
        ({VERSION: "2099-01-01", CAPABILITIES: None}, {"Mcp-Method": None}, -32602),
        ({VERSION: "2099-01-01"}, {"MCP-Protocol-Version": STATELESS}, -32020),
        ({VERSION: "2099-01-01"}, {}, -32022),
        ({LOG_LEVEL: "loud"}, {}, -32601),
    ],
)
async def test_validation_order_is_meta_headers_version_method_params(http, meta, headers, code):
    response = await http.ask("no/such", meta=meta, headers=headers)

    assert response.error["code"] == code


@pytest.mark.parametrize(
    ("level", "expected_levels"),
    [
        ("debug", ["debug", "warning", "error"]),
        ("warning", ["warning", "error"]),
        ("emergency", []),
        (None, []),
    ],
)
async def test_a_log_level_applies_only_to_its_request(http, level, expected_levels):
    response = await http.ask("tools/call", tool("chatter"), meta={LOG_LEVEL: level})
    following = await http.ask("tools/call", tool("chatter"))

    assert [params["level"] for _, params in response.notifications] == expected_levels
    assert response.headers["Content-Type"] == (
        "text/event-stream" if expected_levels else "application/json"
    )
    assert response.result["content"][0]["text"] == "said"
    assert following.notifications == []


@pytest.mark.parametrize("token", [0, "t"])
async def test_progress_only_increases(http, token):
    response = await http.ask("tools/call", tool("chatter"), meta={"progressToken": token})

    report = {"progressToken": token, "total": 2, "message": "working"}
    assert response.notifications == [
        ("notifications/progress", report | {"progress": 1}),
        ("notifications/progress", report | {"progress": 2}),
    ]


async def test_an_error_after_a_notification_ends_the_stream(http):
    response = await http.ask("tools/call", tool("fail", how="late"), meta={LOG_LEVEL: "error"})

    assert len(response.notifications) == 1
    assert response.failure == (200, -32603)


@pytest.mark.parametrize("meta", [{}, {"progressToken": 1}], ids=["silent", "streaming"])
async def test_a_disconnect_cancels_the_request(http, meta):
    message = stateless("tools/call", tool("wait"), meta=meta)
    _, connection = await http.raw_post(message, mirrored_headers(message))
    await eventually(http.gates["main"].entered)

    connection.close()

    assert await eventually(http.gates["main"].cancelled)
