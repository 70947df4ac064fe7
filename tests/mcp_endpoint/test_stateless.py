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
    mirrors,
    request,
    stateless,
    tool,
)

SIGNATURE = {SERVER_INFO: {"name": "sample", "version": "1.2.3"}}
CITY = {"ref": {"type": "ref/prompt", "name": "report"}, "argument": {"name": "city", "value": ""}}


async def test_the_eras_interleave_on_one_connection(http):
    session = await http.open_session()

    answers = [
        await http.ask("tools/call", tool("whoami")),
        await http.post(request("tools/call", tool("whoami")), session),
        await http.ask("tools/call", tool("whoami"), headers=session),
        await http.post(request("tools/call", tool("whoami"))),
    ]

    callers = [answer.result["structuredContent"] for answer in answers]
    assert [caller["revision"] for caller in callers] == [STATELESS, HANDSHAKE] * 2
    assert [bool(caller["client"]) for caller in callers] == [False, True, False, False]
    assert len(http.runner.server.connections) == 1


@pytest.mark.parametrize("method", ["server/discover", "subscriptions/listen"])
async def test_a_method_of_this_era_alone_needs_its_meta(http, method):
    answer = await http.post(request(method))

    assert answer.failure == (400, -32602)
    assert VERSION in answer.error["message"]


async def test_the_version_header_cannot_stand_in_for_meta(http):
    answer = await http.post(request("tools/list"), {"MCP-Protocol-Version": STATELESS})

    assert answer.failure == (400, -32602)


async def test_initialize_is_answered_whatever_era_its_header_names(http):
    answer = await http.post(initialize(STATELESS), {"MCP-Protocol-Version": STATELESS})

    assert answer.result["protocolVersion"] == HANDSHAKE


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

    answer = await http.ask("tools/list", id="x", meta={key: value}, headers=headers)

    assert answer.failure == (400, -32602)
    assert key in answer.error["message"]
    assert answer.last["id"] == "x"


async def test_a_handler_learns_who_calls_from_the_request(http):
    meta = {CLIENT_INFO: {"name": "agent", "version": "2"}, CAPABILITIES: {"roots": {}}}

    answer = await http.ask("tools/call", tool("whoami"), meta=meta, headers={"X-User": "ada"})

    assert answer.result["structuredContent"] == {
        "revision": STATELESS,
        "transport": "http",
        "principal": "ada",
        "client": {"name": "agent", "version": "2"},
        "capabilities": {"roots": {}},
    }


async def test_discovery(http):
    answer = await http.ask("server/discover")

    assert answer.result == {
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
async def test_only_a_stateless_result_has_labels_and_cache_hints(http, method, params, ttl, scope):
    answer = await http.ask(method, params)
    older = await http.post(request(method, params))

    added = {name: value for name, value in answer.result.items() if name not in older.result}
    hints = {"ttlMs": ttl, "cacheScope": scope} if scope else {}
    assert added == {"resultType": "complete", "_meta": SIGNATURE, **hints}
    assert answer.headers["Content-Type"] == "application/json"


async def test_a_subscription_is_acknowledged_empty_and_closed(http):
    wanted = {"toolsListChanged": True, "resourceSubscriptions": ["sample://greeting"]}

    answer = await http.ask(
        "subscriptions/listen", {"notifications": wanted}, id=0, meta={LOG_LEVEL: "debug"}
    )

    assert answer.headers["Content-Type"] == "text/event-stream"
    assert answer.headers["X-Accel-Buffering"] == "no"
    assert answer.notifications == [
        (
            "notifications/subscriptions/acknowledged",
            {"notifications": {}, "_meta": {SUBSCRIPTION_ID: 0}},
        )
    ]
    assert answer.result == {"resultType": "complete", "_meta": SIGNATURE | {SUBSCRIPTION_ID: 0}}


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
    answer = await http.ask(method)

    assert answer.failure == (404, -32601)
    assert replacement in answer.error["message"]
    assert "Mcp-Session-Id" not in answer.headers


@pytest.mark.parametrize(
    ("verb", "advice"), [("GET", "subscriptions/listen"), ("DELETE", "no session")]
)
async def test_the_removed_verbs(http, verb, advice):
    session = await http.open_session()

    answer = await http.send(verb, session | {"MCP-Protocol-Version": STATELESS})

    assert (answer.status, answer.headers["Allow"]) == (405, "POST")
    assert advice in answer.error["message"]


async def test_session_and_resumption_headers_are_ignored(http):
    answer = await http.ask("tools/list", headers={"Mcp-Session-Id": "x", "Last-Event-ID": "1"})

    assert answer.status == 200
    assert "Mcp-Session-Id" not in answer.headers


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
    answer = await http.ask(method, params)
    older = await http.post(request(method, params))

    assert answer.failure == (status, code)
    assert older.failure == (200, handshake_code)


@pytest.mark.parametrize(
    ("version", "advice"),
    [("2099-01-01", STATELESS), (HANDSHAKE, "initialize"), ("2024-11-05", "initialize")],
)
async def test_a_version_that_is_not_served_statelessly(http, version, advice):
    answer = await http.ask("tools/list", meta={VERSION: version})

    assert answer.failure == (400, -32022)
    assert answer.error["data"] == {"supported": [STATELESS, HANDSHAKE], "requested": version}
    assert advice in answer.error["message"]


@pytest.mark.parametrize(
    ("meta", "headers", "code"),
    [
        ({VERSION: "2099-01-01", CAPABILITIES: None}, {"Mcp-Method": None}, -32602),
        ({VERSION: "2099-01-01"}, {"MCP-Protocol-Version": STATELESS}, -32020),
        ({VERSION: "2099-01-01"}, {}, -32022),
        ({LOG_LEVEL: "loud"}, {}, -32601),
    ],
)
async def test_checks_go_meta_headers_version_method_params(http, meta, headers, code):
    answer = await http.ask("no/such", meta=meta, headers=headers)

    assert answer.error["code"] == code


@pytest.mark.parametrize(
    ("level", "heard"),
    [
        ("debug", ["debug", "warning", "error"]),
        ("warning", ["warning", "error"]),
        ("emergency", []),
        (None, []),
    ],
)
async def test_a_log_level_holds_for_its_own_request(http, level, heard):
    answer = await http.ask("tools/call", tool("chatter"), meta={LOG_LEVEL: level})
    following = await http.ask("tools/call", tool("chatter"))

    assert [params["level"] for _, params in answer.notifications] == heard
    assert answer.headers["Content-Type"] == ("text/event-stream" if heard else "application/json")
    assert answer.result["content"][0]["text"] == "said"
    assert following.notifications == []


@pytest.mark.parametrize("token", [0, "t"])
async def test_progress_only_rises(http, token):
    answer = await http.ask("tools/call", tool("chatter"), meta={"progressToken": token})

    report = {"progressToken": token, "total": 2, "message": "working"}
    assert answer.notifications == [
        ("notifications/progress", report | {"progress": 1}),
        ("notifications/progress", report | {"progress": 2}),
    ]


async def test_an_error_after_a_notification_ends_the_stream(http):
    answer = await http.ask("tools/call", tool("fail", how="late"), meta={LOG_LEVEL: "error"})

    assert len(answer.notifications) == 1
    assert answer.failure == (200, -32603)


@pytest.mark.parametrize("meta", [{}, {"progressToken": 1}], ids=["silent", "streaming"])
async def test_a_disconnect_cancels_the_request(http, meta):
    message = stateless("tools/call", tool("wait"), meta=meta)
    _, connection = await http.raw_post(message, mirrors(message))
    await eventually(http.gates["main"].entered)

    connection.close()

    assert await eventually(http.gates["main"].cancelled)
