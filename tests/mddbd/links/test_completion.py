import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.base import Caller
from mddbd.operations.folders import bind_configured_folders
from storage.auth.permissions import Principal, Rights
from tests.support.folders import write
from tests.support.sample_images import png
from tests.support.samples import CALLER, call, form
from tests.support.waiting import eventually

PAGE = "# Apiary\n\n## Set up (first)\n\n### Tools\n\n## Care\n\n### Tools\n\nSmoke. ^tip\n"
VAULT = ["in/Note.md", "out/Bee hives.md", "old/deep/Bee hives.md", "out/C# hives.md"]
HUGO = ["content/en/_index.md", "content/en/docs/a.md", "content/en/docs/Bee hives/_index.md"]


@pytest.mark.parametrize(
    ("keys", "syntax", "typed", "expected"),
    [
        (VAULT, "wiki", "hive", {"Bee hives", "deep/Bee hives"}),
        (VAULT, "markdown", "../out/", {"../out/Bee%20hives.md", "../out/C%23%20hives.md"}),
        (VAULT, "wiki", "Bee hives#to", {"Bee hives#Tools", "Bee hives#Care#Tools"}),
        (VAULT, "wiki", "#^", {"#^tip"}),
        (VAULT, "markdown", "Note.md#tools", {"Note.md#tools", "Note.md#tools-1"}),
        (VAULT, "wiki", "Absent#", set()),
        (HUGO, "markdown", "bee", {"/docs/bee-hives/"}),
        (HUGO, "markdown", "/docs/bee-hives/#set", {"/docs/bee-hives/#set-up-first"}),
    ],
)
async def test_a_completed_link_has_the_collections_form_and_resolves(
    client, keys, syntax, typed, expected
):
    for key in keys:
        await client.add(key, PAGE)
    source = keys[keys is HUGO]
    place = {"collection": "notes", "key": source}
    found = await client.ok("complete-link", **place, q=typed, syntax=syntax)
    destinations = {completion["destination"] for completion in found["completions"]}
    assert destinations == expected
    link = "[[{}]]\n" if syntax == "wiki" else "[text]({})\n"
    await client.add(source, PAGE + "\n" + "".join(map(link.format, destinations)))
    links = (await client.ok("links", **place, kind="outgoing"))["outgoing"]
    assert [link.get("missing") for link in links] == [None] * len(expected)


async def test_attachments_follow_documents_unless_the_link_is_an_embed(client):
    await client.add("in/Hive.md", "")
    body, headers = form({"img/Old hive.png": png(), "img/bee.png": png()}, collection="notes")
    await client.rest("upload", body, headers=headers)

    async def complete(**fields):
        found = await client.ok("complete-link", collection="notes", key="in/a.md", **fields)
        return [completion["destination"] for completion in found["completions"]]

    assert await complete(q="HIVE", syntax="wiki") == ["Hive", "Old hive.png"]
    assert await complete(q="hive", embed=True) == ["../img/Old%20hive.png", "Hive.md"]


@pytest.mark.sqlite_only("only SQLite follows folders")
async def test_only_an_admin_is_offered_a_folders_unlinked_files(tmp_path):
    files = dict.fromkeys(["linked.png", "unlinked.png", "ignored.png"], png())
    write(tmp_path / "in", files | {"a.md": "![](linked.png)", ".gitignore": "ignored.png"})
    notes = frozenset(["notes"])
    writer = Caller("rest", "wr", Principal("ann", "1", Rights(notes, notes)))
    settings = Settings(path=tmp_path / "a.db", watch={"notes": tmp_path / "in"})
    async with SharedDatabase.open(settings) as database:

        async def offered(caller):
            found = await call(database, "complete_link", caller, collection="notes", embed=True)
            return [completion.key for completion in found.completions]

        await bind_configured_folders(database, settings)
        everything = ["linked.png", "unlinked.png", "a.md"]
        await eventually(lambda: offered(CALLER), lambda keys: keys == everything)
        assert await offered(writer) == ["linked.png", "a.md"]
