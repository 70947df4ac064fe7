"""Each setting that enables an optional MCP feature, tested in the real daemon."""

import json
import re
from pathlib import Path

import aiohttp
import pytest
from mcp import Client
from mcp.types import ElicitResult

from tests.support import wire
from tests.support.waiting import TIMEOUT, eventually

EXTENDING = (wire.PROJECT_ROOT / "docs/extending.md").read_text("utf-8")
TASK_PLUGIN = f"{Path(__file__).parents[1] / 'support/task_plugin.py'}:register"

ASKS = {"elicitation": {}}
TAKES_TASKS = wire.TASKS_EXTENSION
CONFIRMING = {"MDDB_MCP_CONFIRM_DESTRUCTIVE": "true", "MDDB_MCP_TOOLSETS": "all"}
WITH_TASKS = {"MDDB_MCP_TASKS": "true", "MDDB_MCP_TOOLSETS": "all"}
ERASE = wire.tool("delete_collection", collection="notes")
BOTH_ERAS = pytest.mark.parametrize("mode", ["legacy", wire.STATELESS])


def example(language):
    return re.search(rf"```{language}\n(.*?)```", EXTENDING, re.S)[1]


def confirmed(asked):
    yes = {"action": "accept", "content": {"confirm": True}}
    answers = dict.fromkeys(asked["inputRequests"], yes)
    return ERASE | {"requestState": asked["requestState"], "inputResponses": answers}


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT)) as session:
        yield session


@pytest.fixture
def ask(http):
    async def ask(daemon, method, params=None, *, declaring=None, headers=None):
        message = wire.stateless(method, params, meta={wire.CAPABILITIES: declaring or {}})
        headers = wire.mirrored_headers(message) | (headers or {})
        async with http.post(daemon.mcp_url, json=message, headers=headers) as response:
            return await wire.McpResponse.read(response)

    return ask


@pytest.fixture
async def listen(http):
    responses = []

    async def listen(daemon, **wanted):
        """Returns what was acknowledged, and a function that awaits the next notification."""
        meta = {wire.CAPABILITIES: TAKES_TASKS}
        message = wire.stateless("subscriptions/listen", {"notifications": wanted}, meta=meta)
        response = await http.post(
            daemon.mcp_url, json=message, headers=wire.mirrored_headers(message)
        )
        responses.append(response)

        async def receive():
            async for line in response.content:
                if line.startswith(b"data:"):
                    return json.loads(line[5:])
            pytest.fail("the stream ended")

        return (await receive())["params"]["notifications"], receive

    yield listen
    for response in responses:
        response.close()


async def task_state(ask, daemon, task_id):
    return (await ask(daemon, "tasks/get", {"taskId": task_id}, declaring=TAKES_TASKS)).result


async def finished(ask, daemon, task_id):
    return await eventually(
        lambda: task_state(ask, daemon, task_id), lambda state: state["status"] != "working"
    )


async def test_by_default_a_client_that_declares_everything_sees_no_difference(workspace, ask):
    daemon = workspace.serve(MDDB_MCP_TOOLSETS="all")
    daemon.rest("add", collection="notes", key="a.md")
    capabilities = (await ask(daemon, "server/discover")).result["capabilities"]
    assert capabilities == {
        "tools": {"listChanged": False},
        "resources": {"subscribe": False, "listChanged": False},
        "prompts": {"listChanged": False},
        "logging": {},
        "completions": {},
    }
    erased = (await ask(daemon, "tools/call", ERASE, declaring=ASKS | TAKES_TASKS)).result
    assert (erased["resultType"], erased["structuredContent"]["deletedCount"]) == ("complete", 1)


@pytest.mark.parametrize("is_guest", [False, True])
async def test_a_commit_notifies_the_subscribers_that_it_concerns(workspace, listen, ask, is_guest):
    owner = workspace.serve(MDDB_MCP_SUBSCRIPTIONS="true")
    daemon = workspace.serve(MDDB_MCP_SUBSCRIPTIONS="true") if is_guest else owner
    concerned = ["mddb://my%20notes/a/b.md", "mddb://my notes/a%2Fb.md?lang=en", "mddb://stats"]
    concerned.append("mddb-search://my%20notes?q=x")
    others = ["mddb://my%20notes/a/b.md?lang=de", "mddb://my%20notes/c.md", "mddb-search://last"]
    uris = [*concerned, *others]
    agreed, receive = await listen(daemon, resourceSubscriptions=[*uris, "mddb://health", "x://y"])
    assert agreed == {"resourceSubscriptions": uris}
    _, next_list_change = await listen(daemon, resourcesListChanged=True)

    owner.rest("add", collection="my notes", key="a/b.md")
    assert {(await receive())["params"]["uri"] for _ in concerned} == set(concerned)
    assert (await next_list_change())["method"] == "notifications/resources/list_changed"
    listed = (await ask(daemon, "resources/list")).result["resources"][-1]["uri"]
    [contents] = (await ask(daemon, "resources/read", {"uri": listed})).result["contents"]
    assert json.loads(contents["text"])["documents"][0]["key"] == "a/b.md"

    if is_guest:
        assert owner.stop() == 0
    daemon.rest("add", collection="last", key="z.md")
    assert {(await receive())["params"]["uri"] for _ in "ab"} == {"mddb://stats", others[-1]}
    assert daemon.stop() == 0
    assert daemon.log.read_text() == ""


@BOTH_ERAS
@pytest.mark.parametrize(
    ("answer", "left"),
    [
        (ElicitResult(action="accept", content={"confirm": True}), 0),
        (ElicitResult(action="accept", content={"confirm": False}), 1),
        (ElicitResult(action="decline"), 1),
    ],
)
async def test_erasing_asks_the_user_and_says_what_would_be_lost(workspace, mode, answer, left):
    daemon = workspace.serve(**CONFIRMING)
    for key in "aab":
        daemon.rest("add", collection="notes", key=key)
    daemon.rest("delete", collection="notes", key="b")
    questions = []

    async def respond(context, params):
        questions.append(params.message)
        return answer

    async with Client(daemon.mcp_url, mode=mode, elicitation_callback=respond) as client:
        result = await client.call_tool("delete_collection", {"collection": "notes"})
    [question] = questions
    assert "1 document and 3 revisions" in question
    assert (bool(result.is_error), daemon.rest("stats")["totalDocuments"]) == (bool(left), left)


async def test_a_client_that_cannot_ask_erases_nothing(workspace, ask):
    daemon = workspace.serve(**CONFIRMING)
    daemon.rest("add", collection="notes", key="a")
    assert (await ask(daemon, "tools/call", ERASE)).failure == (400, -32021)
    assert daemon.rest("stats")["totalDocuments"] == 1


async def test_the_user_is_asked_again_if_more_would_now_be_lost(workspace, ask):
    daemon = workspace.serve(**CONFIRMING)
    daemon.rest("add", collection="notes", key="a")
    asked = (await ask(daemon, "tools/call", ERASE, declaring=ASKS)).result
    daemon.rest("add", collection="notes", key="b")
    again = (await ask(daemon, "tools/call", confirmed(asked), declaring=ASKS)).result
    [question] = again["inputRequests"].values()
    assert "2 documents" in question["params"]["message"]
    assert daemon.rest("stats")["totalDocuments"] == 2


async def test_a_confirmation_does_not_erase_what_was_written_after_the_question(workspace, ask):
    daemon = workspace.serve(**CONFIRMING)
    daemon.rest("add", collection="notes", key="a")

    async def respond(context, params):
        daemon.rest("add", collection="notes", key="b")
        return ElicitResult(action="accept", content={"confirm": True})

    async with Client(daemon.mcp_url, mode="legacy", elicitation_callback=respond) as client:
        result = await client.call_tool("delete_collection", {"collection": "notes"})
    assert "nothing was erased" in result.content[0].text

    yes = confirmed((await ask(daemon, "tools/call", ERASE, declaring=ASKS)).result)
    erased = (await ask(daemon, "tools/call", yes, declaring=ASKS)).result
    assert erased["structuredContent"]["deletedCount"] == 2
    for key in "ab":
        daemon.rest("add", collection="notes", key=key)
    repeated = (await ask(daemon, "tools/call", yes, declaring=ASKS)).result
    assert repeated["resultType"] == "input_required"


async def test_a_task_that_is_cancelled_in_mid_write_reports_the_write(workspace, ask):
    daemon = workspace.serve(**WITH_TASKS)
    documents = [{"key": f"{n}.md", "content_md": "text"} for n in range(3000)]
    batch = wire.tool("add_documents_batch", collection="notes", documents=documents)
    task = (await ask(daemon, "tools/call", batch, declaring=TAKES_TASKS)).result["taskId"]
    await ask(daemon, "tasks/cancel", {"taskId": task}, declaring=TAKES_TASKS)
    assert (await finished(ask, daemon, task))["result"]["structuredContent"]["added"] == 3000


async def test_an_input_request_begun_on_one_daemon_ends_on_another_with_the_same_key(
    workspace, ask
):
    daemons = [
        workspace.serve(MDDB_PATH=f"{n}.db", MDDB_MCP_STATE_KEY=key, **CONFIRMING)
        for n, key in enumerate(["shared", "shared", "other"])
    ]
    for daemon in daemons:
        daemon.rest("add", collection="notes", key="a")
    asked = (await ask(daemons[0], "tools/call", ERASE, declaring=ASKS)).result
    retry = confirmed(asked)
    assert (await ask(daemons[2], "tools/call", retry, declaring=ASKS)).failure == (400, -32602)
    await ask(daemons[1], "tools/call", retry, declaring=ASKS)
    assert [daemon.rest("stats")["totalDocuments"] for daemon in daemons] == [1, 0, 1]


async def test_a_question_outlives_a_restart_and_its_answer_starts_a_task(workspace, ask):
    settings, declaring = CONFIRMING | WITH_TASKS, ASKS | TAKES_TASKS
    daemon = workspace.serve(**settings)
    daemon.rest("add", collection="notes", key="a")
    asked = (await ask(daemon, "tools/call", ERASE, declaring=declaring)).result
    daemon.stop()

    daemon = workspace.serve(**settings)
    retry = confirmed(asked)
    task = (await ask(daemon, "tools/call", retry, declaring=declaring)).result
    assert (await finished(ask, daemon, task["taskId"]))["status"] == "completed"
    assert daemon.rest("stats")["totalDocuments"] == 0


@pytest.mark.parametrize("end", ["kill", "terminate"])
async def test_after_a_restart_a_task_gives_its_result_or_says_that_it_failed(workspace, ask, end):
    settings = WITH_TASKS | {"MDDB_MCP_PLUGINS": TASK_PLUGIN}
    daemon = workspace.serve(**settings)
    documents = [{"key": f"{n}.md", "content_md": "text"} for n in range(300)]
    batch = wire.tool("add_documents_batch", collection="notes", documents=documents)
    done, endless = [
        (await ask(daemon, "tools/call", call, declaring=TAKES_TASKS)).result["taskId"]
        for call in (batch, wire.tool("never_finish"))
    ]
    assert (await finished(ask, daemon, done))["result"]["structuredContent"]["added"] == 300
    assert (await ask(daemon, "tools/call", batch)).result["structuredContent"]["updated"] == 300

    guest = workspace.serve(**settings)
    assert (await task_state(ask, guest, endless))["status"] == "working"
    guest.stop()
    getattr(daemon.process, end)()
    daemon.process.wait()

    daemon = workspace.serve(**settings)
    assert (await task_state(ask, daemon, done))["result"]["structuredContent"]["added"] == 300
    assert (await task_state(ask, daemon, endless))["status"] == "failed"


async def test_a_full_task_table_refuses_a_task_and_writes_nothing(workspace, ask):
    daemon = workspace.serve(MDDB_MAX_STORED_TASKS="1", **WITH_TASKS)
    first, second = (
        wire.tool("add_documents_batch", collection="notes", documents=[{"key": k}]) for k in "ab"
    )
    task = (await ask(daemon, "tools/call", first, declaring=TAKES_TASKS)).result
    await finished(ask, daemon, task["taskId"])
    refusal = await ask(daemon, "tools/call", second, declaring=TAKES_TASKS)
    assert (refusal.status, "MDDB_MAX_STORED_TASKS" in refusal.error["message"]) == (503, True)
    assert daemon.rest("stats")["totalDocuments"] == 1


async def test_the_collection_is_mirrored_in_a_header(workspace, ask):
    daemon = workspace.serve(MDDB_MCP_MIRROR_COLLECTION="true")
    daemon.rest("add", collection="nötes", key="a")
    async with Client(daemon.mcp_url, mode=wire.STATELESS) as client:
        await client.list_tools()
        found = await client.call_tool("search_documents", {"collection": "nötes"})
    assert found.structured_content["total"] == 1
    call = wire.tool("search_documents", collection="nötes")
    for headers in ({}, {"Mcp-Param-Collection": "other"}):
        assert (await ask(daemon, "tools/call", call, headers=headers)).failure == (400, -32020)


@BOTH_ERAS
async def test_the_manual_s_plugin_and_custom_tool_work(workspace, mode):
    large = {"notes": ["x" * 40_000]}
    workspace.write({"retire.py": example("python"), "tools.yaml": example("yaml")})
    daemon = workspace.serve(MDDB_MCP_PLUGINS="retire.py:register", MDDB_MCP_CONFIG="tools.yaml")
    daemon.rest("add", collection="docs", key="old.md", contentMd="# Disk full", meta=large)

    async def respond(context, params):
        return ElicitResult(action="accept", content={"reason": params.message})

    async with Client(daemon.mcp_url, mode=mode, elicitation_callback=respond) as client:
        found = await client.call_tool("find_runbook", {"query": "disk"})
        retired = await client.call_tool("retire_page", {"key": "old.md"})
        missing = await client.call_tool("retire_page", {"key": "absent.md"})
    assert (found.structured_content["total"], retired.structured_content) == (1, {"revision": 2})
    assert "not found" in missing.content[0].text
    meta = daemon.rest("get", collection="docs", key="old.md")["meta"]
    assert meta == large | {"retired": ["Why retire 'Disk full'?"]}


@pytest.mark.parametrize(
    ("entry", "source", "says"),
    [
        ("plugin.py", "", "module:function"),
        ("absent:register", "", "No module named 'absent'"),
        ("plugin.py:register", "", "no plain function register"),
        ("plugin.py:register", "def register(server):\n    1 / 0", "(plugin.py, line 2)"),
        ("plugin.py:register", "def register(", "line 1"),
    ],
)
def test_a_bad_plugin_stops_startup(workspace, entry, source, says):
    workspace.write({"plugin.py": source})
    finished = workspace.run(MDDB_MCP_PLUGINS=entry)
    [line] = finished.stderr.decode().splitlines()
    assert (finished.returncode, says in line) == (1, True), line


def test_what_a_plugin_prints_stays_out_of_the_protocol(workspace):
    workspace.write({"plugin.py": "def register(server):\n    print('loading', flush=True)"})
    ping = wire.as_bytes(wire.request("ping")) + b"\n"
    finished = workspace.run("stdio", stdin=ping, MDDB_MCP_PLUGINS="plugin.py:register")
    assert (json.loads(finished.stdout)["result"], finished.stderr) == ({}, b"loading\n")


def test_two_entries_of_one_file_share_its_module(workspace):
    workspace.write({"plugin.py": "print('loaded')\none = two = lambda server: None"})
    finished = workspace.run("stdio", MDDB_MCP_PLUGINS="plugin.py:one,./plugin.py:two")
    assert (finished.returncode, finished.stderr) == (0, b"loaded\n")


def test_a_plugin_that_calls_an_unknown_tool_is_told_the_names(workspace):
    workspace.write({"plugin.py": example("python").replace('"get_document"', '"get_page"')})
    call = wire.as_bytes(wire.request("tools/call", wire.tool("retire_page", key="a")))
    finished = workspace.run("stdio", stdin=call, MDDB_MCP_PLUGINS="plugin.py:register")
    assert json.loads(finished.stdout)["error"]["code"] == -32603
    assert b"no built-in tool is named 'get_page': try get_stats, " in finished.stderr
