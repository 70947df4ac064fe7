import asyncio
import json

import pytest

from storage.write import plan
from tests.support.client import ToolFailed
from tests.support.samples import form

NOTES = {"collection": "notes"}
A = NOTES | {"key": "a.md"}
NEEDS_OWNER = {"required": ["owner"], "properties": {"stage": {"enum": ["draft", "final"]}}}
MISSING = 'schema validation failed: missing required field "owner"'


@pytest.fixture
async def client(start):
    return await start(mcp_toolsets="all")


@pytest.mark.parametrize("given", [NEEDS_OWNER, json.dumps(NEEDS_OWNER, indent=1)])
async def test_a_schema_is_set_listed_enforced_and_deleted(either_client, given):
    client = either_client
    assert await client.ok("schema/set", **NOTES, schema=given) == {"status": "ok", **NOTES}
    found = await client.ok("schema/get", **NOTES)
    assert (json.loads(found["schema"]), found["enabled"]) == (NEEDS_OWNER, True)
    assert isinstance(given, dict) or found["schema"] == given
    listed = (await client.rest("schema/list", method="POST")).json
    assert listed["schemas"] == [NOTES | {"schema": found["schema"]}]
    await client.add(collection="other")

    await client.ok("delete-collection", **NOTES)
    assert (await client.rest("add", A)).json == {"error": MISSING, "code": "invalid_request"}
    await client.ok("schema/delete", **NOTES)
    assert await client.ok("schema/get", **NOTES) == NOTES | {"schema": "", "enabled": False}
    await client.add()


@pytest.mark.parametrize(
    ("rule", "good", "bad", "message"),
    [
        ({"type": "integer"}, ["-3", "+4"], ["1.0"], 'value "1.0" is not a valid integer'),
        ({"type": "integer"}, ["3"], ["٣"], "is not a valid integer"),
        ({"type": "number"}, ["1.5e3", ".5", "2"], ["NaN"], "is not a valid number"),
        ({"type": "boolean"}, ["true", "false"], ["yes"], "is not a valid boolean"),
        ({"enum": [1, True, "x"]}, ["1", "true"], ["y"], 'allowed values ["1", "true", "x"]'),
        ({"pattern": r"\d{3}"}, ["a123b"], ["12"], "does not match pattern"),
        ({"pattern": r"^\pL+$"}, ["żółć"], ["a\n"], "does not match pattern"),
        ({"pattern": "^(a+)+$"}, ["aa"], ["a" * 100_000 + "!"], "does not match pattern"),
        ({"pattern": "a[ab]{999}c|x"}, ["x"], ["ab" * 50_000], "too long for so large a pattern"),
        ({"minItems": 2}, ["a", "b"], ["a"], "has 1 values, minimum 2 required"),
        ({"maxItems": 1}, ["a"], ["a", "b"], "has 2 values, maximum 1 allowed"),
    ],
)
async def test_validating_and_writing_agree(client, rule, good, bad, message):
    await client.ok("schema/set", **NOTES, schema={"properties": {"x": rule}})
    assert await client.ok("validate", **NOTES, meta={"x": good}) == {"valid": True, "errors": []}
    await client.add(meta={"x": good, "unlisted": "passes"})
    validation = await client.tool("validate_document", **NOTES, meta={"x": bad})
    [error] = validation["errors"]
    assert (validation["valid"], message in error) == (False, True)
    refused = await client.rest("add", A | {"contentMd": "text", "meta": {"x": bad}})
    assert refused.json["error"] == f"schema validation failed: {error}"


@pytest.mark.parametrize(
    ("schema", "status", "cause"),
    [
        ("", 400, "not JSON"),
        ("[]", 400, "should be a JSON object"),
        ({"required": "title"}, 400, "required should be a list"),
        ({"required": [1]}, 400, "list of strings"),
        ({"properties": {"x": "string"}}, 400, "should be an object"),
        ({"properties": {"x": {"type": "array"}}}, 400, 'unsupported type "array" of "x"'),
        ({"properties": {"x": {"enum": [[]]}}}, 400, "strings, numbers or booleans"),
        ({"properties": {"x": {"minItems": 2, "maxItems": 1}}}, 400, "in order"),
        ({"properties": {"x": {"pattern": "(?=a)"}}}, 400, "RE2"),
        ({"properties": {"x": {"pattern": r"\pL{1000}"}}}, 400, "too large"),
        ({"properties": {"x": {"pattern": "a" * 1001}}}, 413, "1,000 characters"),
        ({"properties": {f"x{n}": {"pattern": "a"} for n in range(33)}}, 413, "32 patterns"),
        ({"title": "x" * 70_000}, 413, "65,536"),
    ],
)
async def test_a_bad_schema_leaves_the_old_one(client, schema, status, cause):
    await client.ok("schema/set", **NOTES, schema=NEEDS_OWNER)
    response = await client.rest("schema/set", NOTES | {"schema": schema})
    assert (response.status, cause in response.json["error"]) == (status, True), response.json
    assert json.loads((await client.tool("get_schema", **NOTES))["schema"]) == NEEDS_OWNER


async def test_unenforced_keywords_give_a_warning(client):
    schema = {"title": "T", "additionalProperties": False, "properties": {"x": {"minLength": 1}}}
    [warning] = (await client.tool("set_schema", **NOTES, schema=schema))["warnings"]
    assert warning.endswith("not 'additionalProperties', 'minLength'")
    assert "has no schema" in (await client.ok("validate", collection="nots"))["warnings"][0]


async def test_front_matter_and_given_meta_count_together(client):
    await client.ok("schema/set", **NOTES, schema=NEEDS_OWNER)
    text = "---\nowner: ops\nstage: wrong\n---\n"
    assert not (await client.ok("validate", **NOTES, contentMd=text))["valid"]
    assert (await client.ok("validate", **NOTES, contentMd=text, meta={"stage": "final"}))["valid"]
    await client.add(text=text, meta={"stage": "final"})


async def test_no_kind_of_write_bypasses_the_schema(client):
    await client.add(text="Before the schema.")
    await client.add(text="---\nowner: ops\n---\n")
    await client.ok("schema/set", **NOTES, schema=NEEDS_OWNER)
    head = (await client.ok("changes"))["head"]
    body, headers = form({"b.md": b"text"}, **NOTES)
    edit = {"action": "replace", "find": "owner", "text": "other"}
    for response in [
        await client.rest("add", A | {"contentMd": "No front matter."}),
        await client.rest("update", A | {"contentMd": "No front matter."}),
        await client.rest("update", A | {"meta": {"owner": []}}),
        await client.rest("edit", A | {"edits": [edit]}),
        await client.rest("revisions/restore", A | {"revision": 1}),
        await client.rest("add-batch", NOTES | {"documents": [{"key": "b.md"}]}),
        await client.rest("ingest", NOTES | {"documents": [{"key": "b.md"}]}),
        await client.rest("upload", body, headers=headers),
    ]:
        assert MISSING in str(response.json.get("error") or response.json["errors"][0])
    with pytest.raises(ToolFailed, match="owner"):
        await client.tool("add_document", **A, content_md="")
    assert (await client.ok("changes"))["head"] == head


async def test_an_older_document_is_validated_only_when_its_meta_changes(client):
    await client.add(text="[b](b.md)", meta={"stage": "old"})
    await client.add("b.md")
    await client.ok("schema/set", **NOTES, schema=NEEDS_OWNER)
    moved = await client.ok("move", **NOTES, key="b.md", newKey="c.md")
    assert [document["key"] for document in moved["rewritten"]] == ["a.md"]
    await client.ok("set-ttl", **A, ttl=100)
    await client.ok("edit", **A, edits=[{"action": "append", "text": "More."}])
    assert (await client.rest("update", A | {"meta": {"stage": "old"}})).status == 400
    await client.ok("delete", **A)


async def test_schema_validation_cannot_block_a_commit_for_long(client, monkeypatch):
    monkeypatch.setattr(plan, "_CHECKING_SECONDS", 0)
    await client.ok("schema/set", **NOTES, schema={"properties": {"x": {"pattern": "a"}}})
    documents = [{"key": f"{n}", "meta": {"x": "a"}} for n in range(1000)]
    result = await client.ok("add-batch", **NOTES, documents=documents)
    assert result["added"] + result["failed"] == len(documents)
    assert "send fewer documents" in result["errors"][-1]


async def test_a_list_of_long_schemas_is_paged_within_the_budget(start):
    client = await start(mcp_toolsets="all", mcp_max_result_bytes=1024)
    for name, length in zip("abcde", (400, 400, 5000, 400, 10), strict=True):
        await client.ok("schema/set", collection=name, schema={"title": "x" * length})
    seen, offset = [], 0
    while offset is not None:
        page = await client.tool("list_schemas", offset=offset)
        assert client.result_bytes <= 1024
        seen += [(entry["collection"], "schema" in entry) for entry in page["schemas"]]
        offset = page.get("next_offset")
    assert seen == [(name, name != "c") for name in "abcde"]


async def test_a_list_of_many_schemas_is_paged(start):
    client = await start(max_page_size=200)
    names, schema = [f"{n:03}" for n in range(201)], {"required": ["a"]}
    await asyncio.gather(*(client.ok("schema/set", collection=n, schema=schema) for n in names))
    first = await client.ok("schema/list")
    rest = await client.ok("schema/list", offset=first["nextOffset"])
    assert [entry["collection"] for entry in first["schemas"] + rest["schemas"]] == names


@pytest.mark.parametrize("body", [b"[]", b"null", b"{}"])
async def test_the_list_takes_any_empty_body(client, body):
    assert (await client.rest("schema/list", body)).json == {"schemas": [], "total": 0}


@pytest.mark.parametrize("properties", [[], {"owner": []}])
async def test_an_empty_list_is_accepted_as_an_empty_object_for_php(client, properties):
    await client.ok("schema/set", **NOTES, schema={"required": ["owner"], "properties": properties})
    assert (await client.rest("add", A)).json["error"] == MISSING


async def test_validating_without_a_schema_still_enforces_the_limits(start):
    client = await start(max_front_matter_bytes=1024)
    refused = await client.rest("validate", NOTES | {"meta": {"a": "x" * 2000}})
    assert (refused.status, "MDDB_MAX_FRONT_MATTER_BYTES" in refused.json["error"]) == (413, True)
