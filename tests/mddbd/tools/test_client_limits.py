"""VS Code hides a result of more than 8,192 characters from its model."""

import json

import pytest

from tests.support import wire

LIMIT = 8192
VS_CODE = "Visual Studio Code"
A = {"collection": "notes", "key": "a.md"}
TEXT = "A line of a long page, with “quotes”.\n" * 600


async def call(client, name, tool, era=wire.STATELESS, /, **arguments):
    url, info = f"{client.mcp_url}/mcp", {"name": name, "version": "1"}
    if era == wire.STATELESS:
        message = wire.stateless(
            "tools/call", wire.tool(tool, **arguments), meta={wire.CLIENT_INFO: info}
        )
        headers = wire.mirrored_headers(message)
    else:
        opened = await client.send("POST", url, wire.initialize(clientInfo=info))
        headers = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
        message = wire.request("tools/call", wire.tool(tool, **arguments))
    return wire.text_of((await client.send("POST", url, message, headers=headers)).json["result"])


@pytest.mark.parametrize("era", [wire.STATELESS, wire.HANDSHAKE])
async def test_vs_code_reads_a_long_page_in_pieces_that_it_shows(client, era):
    await client.add(text=TEXT)
    for name in (VS_CODE, f"{VS_CODE} - Insiders", "Code - OSS", "github-copilot-developer"):
        pieces, line = [], 1
        while line:
            shown = await call(client, name, "get_document", era, **A, start_line=line)
            assert len(shown.encode()) <= LIMIT
            pieces.append(json.loads(shown)["content_md"])
            line = json.loads(shown).get("next_line")
        assert "".join(pieces) == TEXT
    assert json.loads(await call(client, "other", "get_document", era, **A))["content_md"] == TEXT


async def test_an_explicit_limit_holds_for_vs_code_too(start):
    client = await start(mcp_max_result_bytes=32 * 1024)
    await client.add(text=TEXT)
    assert json.loads(await call(client, VS_CODE, "get_document", **A))["content_md"] == TEXT


async def test_one_oversized_item_or_error_is_truncated_too(start):
    client = await start(mcp_toolsets="all")
    await client.add(text=" ".join(f"word{n}" for n in range(3000)))
    synonyms = [f"{n}" + "語" * 95 for n in range(50)]
    await client.ok("synonyms", collection="notes", term="long", synonyms=synonyms)
    for tool, arguments, kept in [
        ("full_text_search", {"query": "word*", "highlight": True}, '"key":"a.md"'),
        ("list_synonyms", {}, '"term":"long"'),
    ]:
        shown = await call(client, VS_CODE, tool, collection="notes", **arguments)
        assert len(shown.encode()) <= LIMIT
        assert json.loads(shown)["truncated"]
        assert kept in shown
    error = await call(client, VS_CODE, "full_text_search", query="a", boost={"x" * 9000: 2})
    assert len(error.encode()) <= LIMIT
    assert error.endswith("…")
