"""The stdio transport, with a real server process on pipes, files and a terminal."""

import asyncio
import json
import os
import pty
import select
import subprocess
import sys
import termios

import pytest

from tests.support.waiting import TIMEOUT
from tests.support.wire import (
    CAPABILITIES,
    HANDSHAKE,
    PROJECT_ROOT,
    STATELESS,
    SUBSCRIPTION_ID,
    as_bytes,
    cancellation,
    initialize,
    notification,
    request,
    stateless,
    stdio_command,
    tool,
)

PING = request("ping", id="ping")
PONG = {"jsonrpc": "2.0", "id": "ping", "result": {}}


def by_id(messages):
    return {message["id"]: message for message in messages if "id" in message}


async def test_the_eras_interleave_in_one_process(stdio):
    stdio.send(
        stateless("tools/call", tool("whoami"), id="before"),
        initialize("2025-06-18"),
        notification("notifications/initialized"),
        request("tools/call", tool("whoami"), id="in session"),
        stateless("tools/call", tool("whoami"), id="after"),
    )

    messages, _ = await stdio.finish()

    responses = by_id(messages)
    before, in_session, after = (
        responses[name]["result"]["structuredContent"] for name in ("before", "in session", "after")
    )
    assert len(messages) == 4
    assert before == after
    assert (after["revision"], after["client"]) == (STATELESS, None)
    assert (in_session["revision"], in_session["client"]["name"]) == ("2025-06-18", "tester")
    assert (after["transport"], after["principal"]) == ("stdio", "local")


async def test_no_headers_are_required(stdio):
    response = await stdio.ask(stateless("tools/call", tool("routed", region="eu")))

    assert response["result"]["structuredContent"] == {"region": "eu"}


async def test_invalid_lines_get_errors_and_the_next_is_served(start_stdio):
    stdio = await start_stdio(message_bytes=1000)
    cases = [
        (b"{", -32700),
        (b"\xff", -32700),
        (b"7", -32600),
        (b"x" * 1001, -32600),
        (b"x" * 1_000_000, -32600),
        (stateless("tools/list", meta={CAPABILITIES: None}), -32602),
        (stateless("ping"), -32601),
    ]

    codes = [(await stdio.ask(line))["error"]["code"] for line, _ in cases]
    stdio.send(b"", b" \r", as_bytes(PING).ljust(999) + b"\r")

    assert codes == [code for _, code in cases]
    assert await stdio.finish() == ([PONG], "")


async def test_a_slow_request_does_not_block_the_next(stdio):
    stdio.send(request("tools/call", tool("wait"), id="slow"))

    assert await stdio.ask(PING) == PONG
    stdio.send(request("tools/call", tool("release"), id="release"))
    messages, _ = await stdio.finish()
    assert by_id(messages).keys() == {"slow", "release"}


@pytest.mark.parametrize("stubborn", [False, True])
async def test_nothing_more_is_sent_for_a_cancelled_request(stdio, stubborn):
    call = stateless("tools/call", tool("wait", stubborn=stubborn), meta={"progressToken": 1})
    started = await stdio.ask(call)

    stdio.send(cancellation(call["id"]), PING)

    assert started["method"] == "notifications/progress"
    assert await stdio.finish() == ([PONG], "")


async def test_a_task_group_that_fails_inside_a_handler_is_not_a_cancellation(stdio):
    stdio.send(stateless("tools/call", tool("recover"), meta={"progressToken": 1}))

    (report, response), _ = await stdio.finish()

    assert report["method"] == "notifications/progress"
    assert response["result"]["content"][0]["text"] == "recovered"


async def test_progress_stops_after_the_response(stdio):
    await stdio.ask(stateless("tools/call", tool("keep_context"), meta={"progressToken": 1}))

    following = await stdio.ask(stateless("tools/call", tool("keep_context"), id=2))

    assert following.get("id") == 2


async def test_a_log_level_applies_to_the_very_next_line(stdio):
    stdio.send(
        request("logging/setLevel", {"level": "error"}),
        request("tools/call", tool("chatter"), id=2),
        stateless("tools/call", tool("chatter"), id=3),
    )

    messages, _ = await stdio.finish()

    assert [message["params"]["level"] for message in messages if "method" in message] == ["error"]


async def test_a_subscription_is_acknowledged_then_closed(stdio):
    stdio.send(stateless("subscriptions/listen", {"notifications": {}}, id="s"))

    (acknowledgement, closing), _ = await stdio.finish()

    assert acknowledgement["params"] == {"notifications": {}, "_meta": {SUBSCRIPTION_ID: "s"}}
    assert closing["result"]["_meta"][SUBSCRIPTION_ID] == "s"


async def test_batches_follow_the_negotiated_revision(stdio):
    assumed = await stdio.ask([PING, PING])
    await stdio.ask(initialize(HANDSHAKE))
    rejected = await stdio.ask([PING])

    assert assumed == [PONG, PONG]
    assert rejected["error"]["code"] == -32600


async def test_stray_output_goes_to_stderr(stdio):
    stdio.send(request("tools/call", tool("make_noise")))

    messages, stderr = await stdio.finish()

    assert len(messages) == 1
    assert stderr.splitlines() == ["noise from print", "noise from a library"]


async def test_large_messages_stay_whole_and_in_utf8_in_any_locale(start_stdio):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": "ascii"}
    stdio = await start_stdio(env=os.environ | ascii_only)
    text = "日本語\u2028\n" * 50_000
    calls = [request("tools/call", tool("echo", text=text), id=n) for n in range(4)]

    stdio.send(*(json.dumps(call, ensure_ascii=False).encode() for call in calls))
    messages = [await stdio.receive() for _ in calls]

    assert [message["result"]["structuredContent"]["text"] for message in messages] == [text] * 4


async def test_a_burst_of_requests_gets_backpressure_and_no_errors(start_stdio):
    stdio = await start_stdio(stdio_requests=2, stdio_wait_seconds=TIMEOUT)

    stdio.send(*[PING] * 500)

    assert await stdio.finish() == ([PONG] * 500, "")


async def test_a_full_server_rejects_requests_and_still_accepts_cancellations(start_stdio):
    stdio = await start_stdio(stdio_requests=1, stdio_wait_seconds=0.01)
    stdio.send(request("tools/call", tool("wait"), id="slow"))

    rejected = await stdio.ask(PING)
    stdio.send(cancellation("slow"))

    assert "STDIO_REQUESTS" in rejected["error"]["message"]
    assert await stdio.finish() == ([], "")


def test_stdin_and_stdout_can_be_regular_files(tmp_path):
    requests, responses = tmp_path / "in", tmp_path / "out"
    requests.write_bytes(as_bytes(PING) + b"\n" + as_bytes(PING))  # No newline at the end.

    with requests.open("rb") as stdin, responses.open("wb") as stdout:
        subprocess.run(
            stdio_command(),
            stdin=stdin,
            stdout=stdout,
            cwd=PROJECT_ROOT,
            timeout=TIMEOUT,
            check=True,
        )

    assert [json.loads(line) for line in responses.read_bytes().splitlines()] == [PONG, PONG]


@pytest.mark.parametrize("blocking", [True, False])
async def test_stdin_and_stdout_can_be_a_terminal(blocking):
    keyboard, terminal = pty.openpty()
    modes = termios.tcgetattr(terminal)
    modes[3] &= ~termios.ECHO
    termios.tcsetattr(terminal, termios.TCSANOW, modes)
    os.set_blocking(terminal, blocking)
    process = await asyncio.create_subprocess_exec(
        *stdio_command(), stdin=terminal, stdout=terminal, cwd=PROJECT_ROOT
    )

    os.write(keyboard, as_bytes(PING) + b"\n")
    with os.fdopen(keyboard, "rb") as screen:
        assert select.select([screen], [], [], TIMEOUT)[0]
        response = json.loads(screen.readline())
        left_blocking = os.get_blocking(terminal)
        os.write(keyboard, b"\x04")  # Ctrl-D
        status = await asyncio.wait_for(process.wait(), TIMEOUT)
    os.close(terminal)

    assert (response, status) == (PONG, 0)
    assert left_blocking == blocking


async def test_the_server_exits_when_stdout_is_closed():
    unread, stdout = os.pipe()
    os.close(unread)
    process = await asyncio.create_subprocess_exec(
        *stdio_command(), stdin=subprocess.PIPE, stdout=stdout, cwd=PROJECT_ROOT
    )
    os.close(stdout)

    for message in (request("tools/call", tool("wait")), PING):
        process.stdin.write(as_bytes(message) + b"\n")

    assert await asyncio.wait_for(process.wait(), TIMEOUT) == 0


def test_a_stdio_server_imports_no_web_framework():
    program = "import sys, mcp_endpoint; print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", program], cwd=PROJECT_ROOT, text=True)

    assert {"aiohttp", "pydantic", "jsonschema"}.isdisjoint(modules.split())
