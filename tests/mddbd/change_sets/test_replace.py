import pytest

from storage.errors import Invalid, TooLarge
from tests.support.client import ToolFailed
from tests.support.links import NOTES, add_all


async def test_a_replace_is_previewed_and_then_written_as_one_change_set(either_client):
    client = either_client
    long_line = f"{'Before. ' * 20}A hive.{' After.' * 20}\n"
    excerpt = long_line[137:217]
    await add_all(client, {"a.md": "hive, hive\n", "b.md": long_line, "c.md": "Hive"})
    arguments = NOTES | {"find": "hive", "text": "nest"}
    totals = {"total_matches": 3, "total_documents": 2, "documents": {"a.md": 2, "b.md": 1}}
    preview = await client.tool("replace_text", **arguments, dry_run=True)
    assert preview.pop("diffs") == {
        "a.md": "@@ -1,1 +1,1 @@\n-hive, hive\n+nest, nest",
        "b.md": f"@@ -1,1 +1,1 @@\n-…{excerpt}…\n+…{excerpt.replace('hive', 'nest')}…",
    }
    assert preview == totals | {"changed": False}
    assert await client.tool("replace_text", **arguments) == totals | {
        "changed": True,
        "change_set": 4,
    }
    found = await client.tool("full_text_search", query="nest")
    assert len(found["results"]) == 2
    entry, _ = (await client.tool("list_changes"))["changes"]
    assert (entry["summary"], entry["count"]) == ("replace 'hive' with 'nest'", 2)
    assert "would change" in (await client.ok("replace", **arguments))["hint"]
    with pytest.raises(ToolFailed, match="missing field text"):
        await client.tool("replace_text", **NOTES, find="nest")


async def test_what_a_replace_writes(notes_of):
    notes = await notes_of()
    regex = {"regex": True}
    for before, find, text, options, after in [
        ("a.b axb", "a.b", r"$1\1", {}, r"$1\1 axb"),
        ("Café CAFÉ cafe\u0301", "café", "", {"ignore_case": True}, "  "),
        (
            "x=1",
            r"(?P<name>\w)=(\d)",
            r"$2 ${name} $name \1 \g<2> ${1}0 $0",
            regex,
            "1 x x x 1 x0 x=1",
        ),
        ("x", "(x)", r"$$1 $HOME \\1 \nabla $ $1st", regex, r"$1 $HOME \1 \nabla $ xst"),
        ("ab", "(x)?b", "[$1]", regex, "a[]"),
        ("\ufeffa\r\nb\r\n", "^(.)$", "- $1\n", regex, "\ufeff- a\r\n\r\n- b\r\n\r\n"),
        ("a\r\nb\r\nc", "a\nb", "a b", {}, "a b\r\nc"),
        ("a\r\nb\r\n", r"\r\n", "\n", regex, "a\nb\n"),
    ]:
        await notes.put("a.md", before)
        await notes("replace_text", find=find, text=text, **options)
        assert await notes.texts() == {"a.md": after}


async def test_a_replace_keeps_to_its_scope_and_keeps_meta_and_ttl(notes_of):
    notes = await notes_of({"a/x.md": "old", "a/y.txt.md": "old", "b/x.md": "old"})
    kept = await notes.put("a/z.md", "old", meta={"state": ["draft"]}, ttl=5000)
    for scope, keys in [
        ({"key_prefix": "b/"}, ["b/x.md"]),
        ({"glob": "**/x.md"}, ["a/x.md"]),
        ({"filter": {"state": "draft"}}, ["a/z.md"]),
    ]:
        replaced = await notes("replace_text", find="old", text="new", **scope)
        assert [document.key for document in replaced.documents] == keys
    document = await notes("get_document", key="a/z.md")
    assert (document.meta, document.expires_at) == (kept.meta, kept.expires_at)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"find": "a(b", "regex": True}, "character 2"),
        ({"find": "(a)", "text": "costs $5", "regex": True}, "group '5' at character 7"),
        ({"find": ""}, "empty"),
        ({"find": r"\C", "regex": True, "key_prefix": "é"}, "inside a character"),
        ({"find": "a"}, "MDDB_MAX_CHANGE_SET_DOCUMENTS"),
        ({"find": "b", "text": "x" * 60}, r"'c\.md'.*MDDB_MAX_DOCUMENT_BYTES"),
        ({"find": "done", "text": "lost"}, r"state.*'d\.md'"),
    ],
)
async def test_a_replace_that_cannot_be_made_changes_nothing(notes_of, fields, message):
    files = {
        "a.md": "a done",
        "b.md": "ab",
        "c.md": "abb",
        "d.md": "---\nstate: done\n---\n",
        "é.md": "é",
    }
    notes = await notes_of(files, max_change_set_documents=2, max_document_bytes=100)
    await notes("set_schema", schema={"properties": {"state": {"enum": ["done"]}}})
    for dry_run in (True, False):
        with pytest.raises((Invalid, TooLarge), match=message):
            await notes("replace_text", **{"text": "x", "dry_run": dry_run} | fields)
    assert await notes.texts() == files


async def test_a_replace_warns_of_the_links_that_it_breaks(notes_of):
    notes = await notes_of({"hive.md": "", "a.md": "[[hive]]", "b.md": "[[hive]]"})
    [warning] = (await notes("replace_text", find="hive", text="nest")).warnings
    assert warning.startswith("at least 2 of the documents broke links, such as a.md: a link in")


@pytest.mark.parametrize(
    ("operation", "fields"),
    [("truncate_revisions", {"keep_revs": 1}), ("delete_document", {"key": "a.md", "purge": True})],
)
async def test_erasing_history_erases_a_replaced_secret_from_the_log(notes_of, operation, fields):
    notes = await notes_of({"a.md": "hunter2"})
    await notes("replace_text", find="hunter2", text="***")
    assert "hunter2" in str(await notes("list_changes", group=True))
    await notes(operation, **fields)
    assert "hunter2" not in str(await notes("list_changes", group=True))
