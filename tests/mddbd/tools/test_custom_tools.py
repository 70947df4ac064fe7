"""Custom tools from a YAML file: preset arguments, and errors that give the line."""

import pytest

from config.sources import BadSettings
from mddbd.tools import custom
from mddbd.tools.documents.listings import SEARCH_DOCUMENTS
from tests.support.client import ToolFailed

RUNBOOKS = """\
custom_tools:
  - name: find_runbook
    description: Find runbooks
    action: full_text_search
    defaults: {collection: ops, limit: 1, filterMeta: {version: 1.10}, fields: [version]}
    parameters:
      - {name: query, type: string, required: true, description: Keywords}
      - {name: limit, type: integer}
      - {name: collection, type: string}
"""


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "tools.yaml").write_text(text)
        return path

    return write


async def test_a_custom_tool_is_its_action_with_preset_arguments(start, file):
    client = await start(mcp_config=file(RUNBOOKS))
    for collection, key, version in [
        ("ops", "a", "1.10"),
        ("ops", "b", "1.10"),
        ("ops", "c", "1.1"),
    ]:
        await client.add(key, "restart", collection, meta={"version": version, "other": "x"})
    await client.add("d", "restart", "private", meta={"version": "1.10"})

    listed = (await client.rpc("tools/list"))["result"]["tools"][-1]
    assert (listed["name"], listed["inputSchema"]["required"]) == ("find_runbook", ["query"])
    assert list(listed["inputSchema"]["properties"]) == ["query", "limit"]
    assert listed["inputSchema"]["properties"]["query"]["description"] == "Keywords"

    [hit] = (await client.tool("find_runbook", query="restart"))["results"]
    assert hit["document"]["meta"] == {"version": ["1.10"]}
    found = await client.tool("find_runbook", query="restart", limit=9)
    assert [hit["document"]["key"] for hit in found["results"]] == ["a", "b"]
    for argument in ({"collection": "private"}, {"filter_meta": {}}):
        with pytest.raises(ToolFailed, match="unknown field"):
            await client.tool("find_runbook", query="restart", **argument)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("collection", "ops"),
        ("filter_meta", "{tag: public}"),
        ("key_prefix", "public/"),
        ("include_content", "false"),
        ("fields", "[title]"),
    ],
)
async def test_a_default_that_restricts_results_cannot_be_overridden(start, file, name, value):
    entry = f"{{{LISTING}, defaults: {{{name}: {value}}}, parameters: [{{name: {name}}}]}}"
    client = await start(mcp_config=file(f"custom_tools: [{entry}]"))
    listed = (await client.rpc("tools/list"))["result"]["tools"][-1]
    with pytest.raises(ToolFailed, match=f"unknown field '{name}'"):
        await client.tool(listed["name"], **{name: None})


async def test_built_in_tools_can_be_turned_off(start, file):
    client = await start(mcp_config=file(RUNBOOKS), mcp_builtin_tools=False, mode="read")
    assert [tool["name"] for tool in (await client.rpc("tools/list"))["result"]["tools"]] == [
        "find_runbook"
    ]
    assert (await client.tool("find_runbook", query="x"))["results"] == []
    response = await client.rpc("tools/call", name="get_stats")
    assert "MDDB_MCP_BUILTIN_TOOLS" in response["error"]["message"]
    assert "instructions" not in (await client.rpc("initialize"))["result"]


LISTING = "name: b, description: d, action: search_documents"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("just text", "should be a JSON object"),
        ("{name: b, action: get_stats}", "missing field description"),
        ("{name: find_runbook, description: d, action: get_stats}", "is taken"),
        ("{name: delete_collection, description: d, action: get_stats}", "is taken"),
        ("{name: two words, description: d, action: get_stats}", "only letters"),
        ("{name: b, description: d, action: delete_document}", "no action"),
        ("{name: b, description: d, action: full_text_search}", "needs query"),
        (f"{{{LISTING}, default: {{}}}}", "the nearest is 'defaults'"),
        (f"{{{LISTING}, defaults: {{limt: 5}}}}", "the nearest is 'limit'"),
        (f"{{{LISTING}, defaults: {{limit: many}}}}", "limit should be an integer"),
        (f"{{{LISTING}, parameters: [{{name: query}}]}}", "no parameter 'query'"),
        (f"{{{LISTING}, parameters: [{{name: limit, type: int}}]}}", "'integer'"),
        ("&loop [*loop]", "recursion"),
    ],
)
def test_a_bad_entry_is_named_by_its_line(file, entry, message):
    with pytest.raises(BadSettings, match=r"tools\.yaml, line 10: ") as refused:
        custom.load(file(f"{RUNBOOKS}  - {entry}\n"))
    assert message in str(refused.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [("custom_tools: [", "line 1"), ("tools: []", "no list"), ("custom_tools: x", "be a list")],
)
def test_a_bad_file_is_refused(file, text, message):
    with pytest.raises(BadSettings, match=message):
        custom.load(file(text))


def test_a_file_saved_on_windows_is_the_same(file):
    path = file(RUNBOOKS)
    [clean] = custom.load(path)
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(RUNBOOKS, encoding, newline="\r\n")
        assert custom.load(path) == [clean]


def test_null_is_absent_unless_it_is_quoted(file):
    entry = f"{{{LISTING}, defaults: {{collection: null, filterMeta: ~, keyPrefix: 'null'}}}}"
    [tool] = custom.load(file(f"custom_tools: [{entry}]"))
    assert tool.defaults == {**SEARCH_DOCUMENTS.defaults, "key_prefix": "null"}
    assert custom.load(file("custom_tools: null")) == []
