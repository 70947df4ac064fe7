"""The main use case: a real documentation folder, searched by real clients."""

import json
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from tests.support import wire
from tests.support.processes import COMMAND, Workspace

SEARCH = {"collection": "docs", "query": "replication"}


@pytest.fixture(scope="module")
def served(corpus, tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("served")) as workspace:
        report = workspace.json("import", corpus, "--collection", "docs")
        assert (report["added"], report["failed"], report["warnings"]) == (1758, 0, [])
        yield workspace, workspace.serve()


def assert_about_replication(found):
    assert len(found["results"]) == 10
    for hit in found["results"][:5]:
        assert "replica" in hit["document"]["key"]
    assert "replica" in found["results"][0]["highlights"][0]["fragment"].lower()


def test_curl(served, shell_tools):
    message = wire.stateless("tools/call", wire.tool("full_text_search", **SEARCH))
    headers = [f"-H{name}: {value}" for name, value in wire.mirrored_headers(message).items()]
    answer = subprocess.check_output(
        ["curl", "-s", served[1].mcp_url, *headers, "-d", json.dumps(message)]
    )
    assert len(answer) < 32 * 1024
    assert_about_replication(json.loads(answer)["result"]["structuredContent"])


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize("mode", ["legacy", "auto", wire.STATELESS])
async def test_the_official_client_lists_searches_and_reads(served, corpus, mode, transport):
    workspace, daemon = served
    stdio = StdioServerParameters(command=COMMAND, args=["stdio"], cwd=workspace.folder)
    async with Client(daemon.mcp_url if transport == "http" else stdio, mode=mode) as client:
        assert "full_text_search" in [tool.name for tool in (await client.list_tools()).tools]
        found = (await client.call_tool("full_text_search", SEARCH)).structured_content
        key = found["results"][0]["document"]["key"]
        resource = await client.read_resource(f"mddb://docs/{key}")
    assert_about_replication(found)
    assert resource.contents[0].text.encode() == (corpus / key).read_bytes()


def test_importing_again_changes_nothing(served, corpus):
    workspace, daemon = served
    assert workspace.json("import", corpus, "--collection", "docs")["unchanged"] == 1758
    assert daemon.rest("stats")["totalRevisions"] == 1758


@pytest.mark.parametrize(
    "query", ["replication", "role ARN backend mapping steps", "_shards total successful skipped"]
)
async def test_a_search_is_short_and_leads_straight_to_its_sections(served, query):
    async with Client(served[1].mcp_url) as client:
        found = await client.call_tool("full_text_search", {"query": query})
        assert len(found.content[0].text) <= 4000
        for hit in found.structured_content["results"]:
            address = {"collection": "docs", "key": hit["document"]["key"]}
            for passage in hit["highlights"]:
                where = address | {"section": passage.get("heading", ""), "outline": True}
                section = (await client.call_tool("get_document", where)).structured_content
                assert section["start_line"] <= passage["startLine"] <= section["end_line"]
