"""Changes to a catalogue, and pagination of its lists."""

from dataclasses import replace

import pytest

from mcp_endpoint import Catalogue, Resource
from tests.support import sample_server
from tests.support.wire import request, tool

NEW = sample_server.tool(sample_server.echo, name="new", input_schema=sample_server.ROUTED_SCHEMA)
GREETING = Resource(uri="a://1", name="a", handler=sample_server.read_greeting, aliases=["a://2"])


async def list_pages(http, method, member, cursor=None):
    """Return the names on each page, from the cursor on."""
    page = (await http.ask(method, {"cursor": cursor})).result
    later = (
        await list_pages(http, method, member, page["nextCursor"]) if "nextCursor" in page else []
    )
    return [[entry["name"] for entry in page[member]], *later]


@pytest.mark.parametrize(
    ("method", "member"),
    [
        ("tools/list", "tools"),
        ("prompts/list", "prompts"),
        ("resources/list", "resources"),
        ("resources/templates/list", "resourceTemplates"),
    ],
)
async def test_pagination_returns_the_whole_list(http, start_http, method, member):
    (whole,) = await list_pages(http, method, member)

    pages = await list_pages(await start_http(page_entries=1), method, member)

    assert pages == [[name] for name in whole]


async def test_a_change_between_pages_skips_and_repeats_nothing(start_http):
    http = await start_http(page_entries=2)
    names = list(http.catalogue.tools)
    cursor = (await http.post(request("tools/list"))).result["nextCursor"]

    http.catalogue.remove(http.catalogue.tools[names[1]])
    http.catalogue.add(NEW)

    pages = await list_pages(http, "tools/list", "tools", cursor)
    assert [name for page in pages for name in page] == [*names[2:], "new"]


@pytest.mark.parametrize("cursor", ["prompts-1", "tools-999", "tools-", "tools-²", 1, ["tools-1"]])
async def test_an_invalid_cursor_is_rejected(http, cursor):
    assert (await http.ask("tools/list", {"cursor": cursor})).failure == (400, -32602)


async def test_a_tool_can_be_added_and_removed_while_serving(http):
    call, mirrored = tool("new", region="eu"), {"Mcp-Param-Region": "eu"}
    before = await list_pages(http, "tools/list", "tools")

    http.catalogue.add(NEW)
    assert await list_pages(http, "tools/list", "tools") == [[*before[0], "new"]]
    assert (await http.ask("tools/call", call)).failure == (400, -32020)
    assert (await http.ask("tools/call", call, headers=mirrored)).status == 200

    http.catalogue.remove(NEW)
    assert await list_pages(http, "tools/list", "tools") == before
    assert (await http.ask("tools/call", call)).failure == (400, -32602)


def test_a_rejected_change_leaves_the_catalogue_unchanged():
    catalogue = Catalogue(resources=[GREETING])

    with pytest.raises(ValueError, match="defined twice"):
        catalogue.add(replace(GREETING, uri="a://3"))
    with pytest.raises(ValueError, match="not in the catalogue"):
        catalogue.remove(NEW)
    with pytest.raises(ValueError, match="tools, prompts, resources"):
        catalogue.may_change("templates")

    assert list(catalogue.resources) == ["a://1"]
    assert catalogue.source_of("a://3") is None


def test_removing_a_resource_removes_its_aliases():
    catalogue = Catalogue(resources=[GREETING])

    catalogue.remove(GREETING)

    assert catalogue.source_of("a://2") is None
