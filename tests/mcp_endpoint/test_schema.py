"""The server's messages, validated against the published schema of each revision."""

import pytest

from tests.support.interactive_client import (
    BY_METHOD,
    DECLARED,
    NEW_RESOURCE,
    NEW_TOOL,
    ask_about_task,
    connect,
    job,
    notes,
    start_task,
    subscribe,
    wait_for_task,
)
from tests.support.mcp_schema import Schema
from tests.support.wire import (
    HANDSHAKE,
    HANDSHAKE_REVISIONS,
    INPUT_CAPABILITIES,
    LOG_LEVEL,
    STATELESS,
    VERSION,
    accept,
    initialize,
    request,
    response,
    stateless,
    tool,
)

YEARS = {"ref": {"type": "ref/prompt", "name": "report"}, "argument": {"name": "year", "value": ""}}

RESULTS = [
    ("tools/list", {}, "ListToolsResult"),
    ("tools/call", tool("echo", a=1), "CallToolResult"),
    ("tools/call", tool("every_kind"), "CallToolResult"),
    ("tools/call", tool("chatter"), "CallToolResult"),
    ("tools/call", tool("fail", how="tool error"), "CallToolResult"),
    ("resources/list", {}, "ListResourcesResult"),
    ("resources/templates/list", {}, "ListResourceTemplatesResult"),
    ("resources/read", {"uri": "sample://greeting"}, "ReadResourceResult"),
    ("resources/read", {"uri": "sample://bytes"}, "ReadResourceResult"),
    ("prompts/list", {}, "ListPromptsResult"),
    ("prompts/get", {"name": "dialogue"}, "GetPromptResult"),
    ("completion/complete", YEARS, "CompleteResult"),
]


def test_schema_validation_can_fail(outside_data):
    assert Schema(outside_data, STATELESS).errors({"tools": []}, "ListToolsResult")


@pytest.mark.parametrize(
    ("method", "params", "definition"),
    [
        *RESULTS,
        ("server/discover", {}, "DiscoverResult"),
        ("subscriptions/listen", {"notifications": {}}, "SubscriptionsListenResult"),
    ],
)
async def test_stateless_results(http, outside_data, method, params, definition):
    reply = await http.ask(method, params, meta={LOG_LEVEL: "debug", "progressToken": 1})

    assert Schema(outside_data, STATELESS).errors_in(reply, definition) == []


@pytest.mark.parametrize("revision", HANDSHAKE_REVISIONS)
async def test_handshake_messages(http, outside_data, revision):
    schema = Schema(outside_data, revision)
    opening = await http.post(initialize(revision))
    session = {"Mcp-Session-Id": opening.headers["Mcp-Session-Id"]}
    setup = [("ping", {}, "EmptyResult"), ("logging/setLevel", {"level": "debug"}, "EmptyResult")]

    assert schema.errors_in(opening, "InitializeResult") == []
    for method, params, definition in [*setup, *RESULTS]:
        message = request(method, params | {"_meta": {"progressToken": 1}})
        assert schema.errors_in(await http.post(message, session), definition) == [], method
    failure = await http.post(request("resources/read", {"uri": "note://missing"}), session)
    assert schema.errors(failure.last, "JSONRPCMessage") == []


async def test_stateless_errors(http, outside_data):
    schema = Schema(outside_data, STATELESS)

    mismatch = await http.ask("tools/list", headers={"Mcp-Method": None})
    unsupported = await http.ask("tools/list", meta={VERSION: "2099-01-01"})
    standard = {
        "ParseError": await http.post(b"{"),
        "InvalidRequestError": await http.post(request("ping", id=None)),
        "MethodNotFoundError": await http.ask("ping"),
        "InvalidParamsError": await http.ask("resources/read", {"uri": "note://missing"}),
        "InternalError": await http.ask("tools/call", tool("fail", how="internal error")),
    }

    assert schema.errors(mismatch.last, "HeaderMismatchError") == []
    assert schema.errors(unsupported.last, "UnsupportedProtocolVersionError") == []
    for definition, reply in standard.items():
        assert schema.errors(reply.last, "JSONRPCErrorResponse") == []
        assert schema.errors(reply.error, definition) == []


async def test_stateless_input_requests_and_tasks(start_interactive, outside_data):
    schema, interactive = Schema(outside_data, STATELESS), await start_interactive(page_entries=1)
    task_id = await start_task(interactive, "detach", tool("survey"))
    needs_input = await wait_for_task(interactive, task_id, "input_required")
    completed = await wait_for_task(
        interactive, await start_task(interactive, "detach"), "completed"
    )
    undeclared = await interactive.ask("tools/call", tool("survey"))
    results = {
        "DiscoverResult": await interactive.ask("server/discover"),
        "ListToolsResult": await interactive.ask("tools/list"),
        "InputRequiredResult": await interactive.ask("tools/call", tool("survey"), meta=DECLARED),
        "EmptyResult": await ask_about_task(interactive, task_id, "tasks/cancel"),
    }

    for definition, reply in results.items():
        assert schema.errors_in(reply, definition) == [], definition
    assert schema.errors(needs_input["inputRequests"], "InputRequests") == []
    assert schema.errors(completed["result"], "CallToolResult") == []
    assert schema.errors(undeclared.last, "MissingRequiredClientCapabilityError") == []


async def test_a_listen_stream(interactive, interactive_stdio, outside_data):
    schema = Schema(outside_data, STATELESS)
    requested = notes("a") | {"toolsListChanged": True, "resourcesListChanged": True}
    async with interactive.listen(requested) as events:
        interactive.catalogue.publish("a")
        interactive.catalogue.add(NEW_TOOL)
        interactive.catalogue.add(NEW_RESOURCE)
        notifications = [await events.next() for _ in range(4)]
    await interactive_stdio.ask(stateless("subscriptions/listen", {"notifications": requested}))
    (closing, cancelled), _ = await interactive_stdio.finish()

    for message in (*notifications, cancelled):
        assert schema.errors(message, "ServerNotification") == []
    assert schema.errors(closing["result"], "SubscriptionsListenResult") == []


@pytest.mark.parametrize("revision", HANDSHAKE_REVISIONS)
async def test_handshake_notifications(interactive, outside_data, revision):
    schema = Schema(outside_data, revision)
    opening = await interactive.post(initialize(revision))
    session = {"Mcp-Session-Id": opening.headers["Mcp-Session-Id"]}

    assert schema.errors_in(opening, "InitializeResult") == []
    assert schema.errors_in(await interactive.post(subscribe("a"), session), "EmptyResult") == []
    interactive.catalogue.publish("a")
    interactive.catalogue.add(NEW_TOOL)
    async with interactive.stream(session) as standalone:
        for _ in range(2):
            assert schema.errors(await standalone.next(), "ServerNotification") == []


@pytest.mark.parametrize("revision", [HANDSHAKE, "2025-06-18"])
async def test_handshake_input_requests(interactive, outside_data, revision):
    schema = Schema(outside_data, revision)
    session = await interactive.open_session(revision, capabilities=INPUT_CAPABILITIES)

    async with interactive.stream(session, request("tools/call", tool("survey"))) as events:
        for _ in BY_METHOD:
            assert schema.errors(await events.next(), "ServerRequest") == []


async def test_handshake_tasks(interactive, outside_data):
    schema, client = Schema(outside_data, HANDSHAKE), await connect(interactive)
    created = await client.send("tools/call", **job(tool("greet")), task={})
    task_id = created.result["task"]["taskId"]
    async with interactive.stream(client.session) as standalone, client.awaiting(task_id) as events:
        status, input_request = await standalone.next(), await events.next()
        await interactive.post(response(input_request, accept(name="Ada")), client.session)
        outcome = await events.next()
    results = {
        "CreateTaskResult": created,
        "ListToolsResult": await client.send("tools/list"),
        "GetTaskResult": await client.send("tasks/get", taskId=task_id),
        "ListTasksResult": await client.send("tasks/list"),
        "CancelTaskResult": await client.send("tasks/cancel", taskId=await client.begin("hold")),
    }

    for definition, reply in results.items():
        assert schema.errors_in(reply, definition) == [], definition
    assert schema.errors(status, "TaskStatusNotification") == []
    assert schema.errors(input_request, "ElicitRequest") == []
    assert schema.errors(outcome["result"], "CallToolResult") == []
