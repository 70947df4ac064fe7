"""Requests and settings of programs that were written for MDDB."""

import asyncio
import math
import re
import subprocess

import pytest

from tests.support.processes import Workspace
from tests.support.semantic import add_all
from tests.support.wire import PROJECT_ROOT


async def list_tools(client):
    return {tool["name"] for tool in (await client.rpc("tools/list"))["result"]["tools"]}


async def test_a_revision_may_be_sent_as_a_string(start):
    client = await start()
    first = (await client.add())["revision"]
    ref = {"collection": "notes", "key": "a.md"}

    second = (await client.add(expectedRevision=str(first)))["revision"]
    stale = await client.rest("delete", ref | {"expectedRevision": str(first)})
    await client.tool("update_document", **ref, content_md="new", expected_revision=str(second))
    await client.ok("update", **ref, contentMd="newer", expectedRevision="")

    assert stale.status == 409
    for revision in ("abc", "-1", "1.5", "9" * 5000):
        assert (await client.rest("delete", ref | {"expectedRevision": revision})).status == 400


async def test_a_cache_buster_is_ignored_and_a_misspelt_field_is_not(start):
    client = await start()
    await client.add(meta={"tag": ["a"]})

    plain = await client.ok("meta-keys?collection=notes")

    assert await client.ok("meta-keys?collection=notes&_=123") == plain
    assert len(await client.ok("search?_=123", collection="notes")) == 1
    assert (await client.rest("meta-keys?collection=notes&_=123&limt=1")).status == 400
    assert (await client.rest("search?_=1&limit=1", {"collection": "notes"})).status == 400


async def test_options_without_effect_are_named_in_warnings(start):
    client = await start(mcp_toolsets="all")
    pages = [{"key": "a", "contentMd": "text"}]
    config = {"collection": "notes", "responsePrompt": "Be brief."}

    ingested = await client.ok(
        "ingest", collection="n", documents=pages, options={"profile": "fast"}
    )
    configured = await client.rest("collection-config", config, method="PUT")
    by_tool = await client.tool("set_collection_config", collection="n", response_prompt="Hi.")

    assert ingested["added"] == 1
    assert ingested["warnings"][0].startswith("profile has no effect")
    assert configured.json["warnings"][0].startswith("responsePrompt has no effect")
    assert by_tool["warnings"][0].startswith("response_prompt has no effect")
    listing = str(await client.rpc("tools/list"))
    for name in ("response_prompt", "profile", "wait_for_keys", "read_level", "if_absent"):
        assert f"'{name}'" not in listing


@pytest.mark.parametrize(
    ("toolsets", "present", "absent"),
    [
        ("search,code", "full_text_search search_documents hybrid_search", "add_document"),
        ("search,memory,documents", "add_document set_ttl memory_recall", "import_url"),
        ("ingest,webhooks,geo", "import_url list_webhooks", "delete_documents_batch"),
        ("admin", "get_stats add_synonym create_backup", "get_document"),
        ("core,admin,ingest", "create_backup import_url", "add_synonym"),
    ],
)
async def test_mddbs_toolset_names_select_its_tools(start, toolsets, present, absent):
    client = await start(mcp_toolsets=toolsets)

    tools = await list_tools(client)

    assert tools >= set(present.split())
    assert absent not in tools


@pytest.mark.parametrize("probe", ["_gh_action_probe", "_airbyte_probe"])
async def test_the_github_action_and_airbyte_probe_and_then_add(start, probe):
    client = await start()
    document = {"key": "42", "lang": "en_US", "meta": {"id": ["42"], "ids": []}, "contentMd": "{}"}

    assert await client.ok("search", collection=probe, query="*", limit=1) == []
    assert (await client.ok("add", collection="records", **document))["key"] == "42"


async def test_duplicates_and_cross_search_hits_have_mddbs_fields(start, provider):
    client = await start(**provider.settings(), mcp_toolsets="search")
    await add_all(client, {"a.md": "the sea", "b.md": "the sea"})

    [group] = (await client.ok("find-duplicates", collection="notes", mode="exact"))["exactGroups"]
    [similar] = (
        await client.ok("find-duplicates", collection="notes", mode="similar", threshold=0.1)
    )["similarGroups"]
    found = await client.tool(
        "cross_search", target_collections=["notes"], query="sea", include_content=True
    )

    assert [part["score"] for part in (group, *group["documents"])] == [1, 1, 1]
    assert similar["documents"][0]["contentHash"] == group["documents"][0]["contentHash"]
    assert [hit["collection"] for hit in found["results"]] == ["notes", "notes"]


async def test_the_manuals_paging_recipe_gives_a_file_that_imports(start, tmp_path, shell_tools):
    client = await start()
    documents = [{"key": f"{n}.md", "contentMd": f"# {n}\n\ntext\n"} for n in range(201)]
    await client.ok("add-batch", collection="blog", documents=documents)
    page = (PROJECT_ROOT / "docs/from-mddb.md").read_text()
    [recipe] = re.findall(r"```sh\n(: > blog.*?)```", page, re.S)

    script = f"mddb={client.rest_url}\n{recipe}"
    await asyncio.to_thread(subprocess.run, ["bash", "-ec", script], cwd=tmp_path, check=True)

    with Workspace(tmp_path) as workspace:
        assert workspace.json("import", "blog.ndjson", "--collection", "blog")["added"] == 201


async def test_grafanas_aggregation_has_the_values_that_it_draws(either_client):
    for key, tags in {"a.md": ["x", "y"], "b.md": ["y"]}.items():
        await either_client.add(key, meta={"tag": tags})

    found = await either_client.ok("aggregate", collection="notes", key="tag", topN=1)
    both = await either_client.rest("aggregate", {"collection": "n", "key": "a", "facets": ["b"]})

    assert (found["key"], found["values"]) == ("tag", [{"value": "y", "count": 2}])
    assert both.status == 400


async def test_oversized_pages_of_memory_and_of_the_audit_log_are_capped(start):
    client = await start(audit_enabled=True)
    session = (await client.ok("memory/session", userId="ann"))["sessionId"]

    for page in (
        await client.ok("memory/sessions", limit=5000),
        await client.ok("memory/history", sessionId=session, limit=5000),
        await client.ok("audit?limit=5000"),
    ):
        assert (page["limit"], page["limitCapped"]) == (1000, True)


async def test_a_fetched_document_can_be_updated_and_deleted(start):
    client = await start()
    for key in ("a.md", "b.md", "c.md"):
        await client.add(key, "---\nstate: draft\n---\none\ntwo\n", meta={"owner": ["ann"]})
    ref = {"collection": "notes", "key": "a.md"}
    fetched, excerpt = await client.ok("get", **ref), await client.ok("get", **ref, startLine=5)

    updated = await client.ok("update", **fetched | {"contentMd": "---\nstate: done\n---\n"})
    assert updated["meta"] == {"state": ["done"], "owner": ["ann"]}
    assert "only some lines" in (await client.rest("update", excerpt)).json["error"]
    assert (await client.rest("delete", ref | {"revision": 1})).status == 400
    assert "expiresAt" in await client.ok("set-ttl", **updated, ttl=3600)
    await client.ok("delete", **excerpt)
    rest = await client.ok("search", collection="notes")
    assert (await client.ok("delete-batch", collection="notes", documents=rest))["deleted"] == 2


async def test_a_projection_places_a_query_near_its_best_matches(start, provider):
    client = await start(**provider.settings())
    empty = await client.ok("vector-projection", collection="notes")
    await add_all(client, {"a.md": "the sea", "b.md": "a red car", "c.md": "the sea at night"})
    nearest = await client.ok("vector-search", collection="notes", query="the sea")

    whole = await client.ok("vector-projection", collection="notes", query="the sea")

    assert (empty["points"], empty["total"]) == ([], 0)
    assert (whole["total"], whole["sampled"], whole["points"][0]["id"]) == (3, 3, "notes|a.md|en#0")
    query = whole["query"]["x"], whole["query"]["y"]
    distances = {item["key"]: math.dist(query, (item["x"], item["y"])) for item in whole["points"]}
    assert sorted(distances, key=distances.get) == [
        hit["document"]["key"] for hit in nearest["results"]
    ]
    for size in (1, 2):
        sample = await client.ok("vector-projection", collection="notes", sample=size)
        assert (sample["total"], len(sample["points"])) == (3, size)
    too_short = {"collection": "notes", "queryVector": [1.0]}
    assert (await client.rest("vector-projection", too_short)).status == 400


async def test_recall_completions_and_statistics_have_mddbs_fields(start, provider):
    client = await start(**provider.settings(), mcp_toolsets="all")
    session = (await client.ok("memory/session", userId="ann"))["sessionId"]
    await client.ok("memory/message", sessionId=session, role="user", content="the sea")
    await client.ok("vector-reindex", collection="memory_messages")

    [hit] = (await client.tool("memory_recall", query="sea"))["results"]
    completions = await client.tool("autocomplete", collection="memory_messages", q="se")
    stats = (await client.ok("vector-stats"))["collections"]["memory_messages"]

    assert min(hit["ftsScore"], hit["vecScore"]) > 0
    assert (completions["field"], stats["quantization"]) == ("", "float16")


async def test_the_compliance_status_names_what_production_mode_would_refuse(start):
    client = await start(rate_limit_enabled=True, tls_insecure_ok=True)

    status = await client.ok("compliance-status")

    assert (status["production"], status["compliant"], status["missingCount"]) == (False, False, 3)
    assert [item["envVar"] for item in status["missing"]] == [
        "MDDB_AUTH_ENABLED",
        "MDDB_AUTH_JWT_SECRET",
        "MDDB_MCP_RATE_LIMIT_ENABLED",
    ]
