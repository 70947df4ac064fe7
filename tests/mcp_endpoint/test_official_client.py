"""The official Python client, in each of its modes, over each transport."""

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ElicitResult, PromptReference

from tests.support import interactive_server, sample_server
from tests.support.wire import HANDSHAKE, PROJECT_ROOT, STATELESS, stdio_command


@pytest.fixture(params=["http", "stdio"])
def connect(request, start_http):
    async def connect(mode, pin=None, served=sample_server, **options):
        if request.param == "http":
            server = (await start_http(served, pin=pin)).url
        else:
            command, *args = stdio_command(served, pin=pin)
            server = StdioServerParameters(command=command, args=args, cwd=PROJECT_ROOT)
        return Client(server, mode=mode, cache=None, **options)

    return connect


@pytest.mark.parametrize(
    ("mode", "pin", "revision"),
    [
        ("legacy", None, HANDSHAKE),
        ("auto", None, STATELESS),
        (STATELESS, None, STATELESS),
        ("auto", HANDSHAKE, HANDSHAKE),
        ("auto", STATELESS, STATELESS),
    ],
)
async def test_the_client_lists_calls_reads_and_completes(connect, mode, pin, revision):
    reports = []

    async def on_progress(done, total, message):
        reports.append(done)

    routed = {"region": " Zürich ", "shard": 7, "options": {"fast": True}}
    async with await connect(mode, pin) as client:
        tools = await client.list_tools()
        caller = await client.call_tool("whoami")
        echoed = await client.call_tool("routed", routed)
        kinds = await client.call_tool("every_kind")
        failed = await client.call_tool("fail", {"how": "tool error"})
        await client.call_tool("chatter", progress_callback=on_progress)
        note = await client.read_resource("note://日本語")
        prompt = await client.get_prompt("report", {"city": "Oslo"})
        reference = PromptReference(type="ref/prompt", name="report")
        cities = await client.complete(reference, {"name": "city", "value": "pa"})
        with pytest.raises(MCPError) as missing:
            await client.read_resource("note://missing")

    assert tools.tools[0].name == "echo"
    assert caller.structured_content["revision"] == revision
    assert echoed.structured_content == routed
    assert len({block.type for block in kinds.content}) == 5
    assert failed.is_error
    assert reports == [1, 2]
    assert note.contents[0].text == "# 日本語"
    assert prompt.messages[0].content.text == "Report on Oslo"
    assert cities.completion.values == ["Paris", "parma"]
    assert missing.value.code == (-32602 if revision == STATELESS else -32002)


@pytest.mark.parametrize(("mode", "pin"), [("legacy", STATELESS), (STATELESS, HANDSHAKE)])
async def test_a_client_of_the_other_era_is_told_of_the_pin(connect, mode, pin):
    with pytest.RaisesGroup(
        pytest.RaisesExc(MCPError, match=pin), flatten_subgroups=True, allow_unwrapped=True
    ):
        async with await connect(mode, pin) as client:
            await client.list_tools()


async def test_a_subscription_ends_cleanly_when_nothing_is_accepted(connect):
    async with (
        await connect(STATELESS) as client,
        client.listen(tools_list_changed=True) as subscription,
    ):
        events = [event async for event in subscription]

    assert events == []
    assert not subscription.honored.tools_list_changed


@pytest.mark.parametrize("mode", ["legacy", STATELESS])
async def test_one_handler_elicits_in_either_era(connect, mode):
    async def fill_in(context, params):
        return ElicitResult(action="accept", content={"name": params.message})

    async with await connect(
        mode, served=interactive_server, elicitation_callback=fill_in
    ) as client:
        result = await client.call_tool("interview", {"keys": ["first", "last"]})

    assert result.content[0].text == "What is the first? What is the last?"


async def test_the_client_is_notified_of_a_resource_update(connect):
    async with (
        await connect(STATELESS, served=interactive_server) as client,
        client.listen(resource_subscriptions=["note://a"]) as subscription,
    ):
        await client.call_tool("publish", {"topic": "a"})

        assert (await anext(subscription)).uri == "note://a"


async def test_the_client_resumes_a_released_stream(interactive):
    async with Client(interactive.url, mode="legacy") as client:
        result = await client.call_tool("job", {"steps": ["release"]})

    assert result.content[0].text == "done"
