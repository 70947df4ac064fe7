"""While a watched file is ignored, nothing returns its text, its meta or its history."""

from contextlib import suppress

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.base import Caller
from mddbd.operations.folders import bind_configured_folders
from storage.errors import Failure
from tests.support import samples
from tests.support.folders import write
from tests.support.waiting import eventually

pytestmark = pytest.mark.sqlite_only("only SQLite follows folders")

SECRET = "hunter2"
TEXT = f"---\npassword: {SECRET}\n---\n# {SECRET}\n\nA swarm. See [{SECRET}](a.md#{SECRET})."
NOTES = {"collection": "notes"}
BEES = NOTES | {"key": "bees.md"}
REVEALING = {
    "include_content": True,
    "diff": True,
    "deleted": True,
    "highlight": True,
    "dry_run": True,
    "revision": 1,
    "after": 0,
    "format": "ndjson",
}
"""The fields that make an operation return more."""


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "notes", {"bees.md": TEXT})
    return tmp_path / "notes"


@pytest.fixture
async def client(start, tmp_path, root):
    client = await start()
    settings = Settings(path=tmp_path / "test.db", watch={"notes": root})
    async with SharedDatabase.open(settings) as client.database:
        await bind_configured_folders(client.database, settings)
        await wait_for_history(client, 1)
        write(root, {"bees.md": f"{TEXT} More.", "a.md": "A swarm of [[bees]]."})
        await wait_for_history(client, 2)
        yield client


async def wait_for_history(client, length, deleted=False, key="bees.md"):
    async def get_history():
        history = (await client.rest("revisions", NOTES | {"key": key})).json
        return history.get("total", 0), history.get("deleted", deleted)

    await eventually(get_history, lambda found: found == (length, deleted))


async def operations_that_leak(client):
    """Calls every operation that takes a collection and only reads, and those that write a key."""
    caller, leaks = Caller("python", "wr", write_back=True), set()
    for name, operation in sorted(samples.OPERATIONS.items(), key=lambda pair: pair[1].writes):
        fields = operation.request_type.model_fields
        if "collection" not in fields or (operation.writes and "key" not in fields):
            continue
        plain = samples.sample(operation) | {key: BEES[key] for key in BEES if key in fields}
        more = {field: REVEALING[field] for field in REVEALING if field in fields}
        for request in (plain, plain | more, *(plain | {field: more[field]} for field in more)):
            try:
                with suppress(ValueError):  # The field takes other values here.
                    answer = await samples.call(client.database, name, caller, **request)
                    leaks |= {name} if SECRET in repr(answer) else set()
            except Failure as failure:
                leaks |= {name} if SECRET in str(failure) else set()
    return leaks


@pytest.mark.parametrize("was_deleted", [False, True])
async def test_nothing_returns_the_text_until_the_rule_is_removed(client, root, was_deleted):
    uri = "mddb://notes/bees.md"
    assert SECRET in str(await client.rpc("resources/read", uri=uri))
    if was_deleted:
        (root / "bees.md").unlink()
        await wait_for_history(client, 2, deleted=True)
    write(root, {".gitignore": "bees.md"})
    await wait_for_history(client, 0)

    assert await operations_that_leak(client) == set()
    answers = [
        await client.rpc("resources/read", uri=uri),
        await client.rpc("resources/list"),
        await client.tool("search_documents", **NOTES, deleted=True, include_content=True),
        await client.tool("full_text_search", query="hunter1"),
        (await client.rest("export", NOTES | {"format": "ndjson"})).body,
        (await client.rest("move", NOTES | {"key": "a.md", "newKey": "bees.md"})).body,
    ]
    assert SECRET not in repr(answers)

    write(root, {".gitignore": ""})
    await wait_for_history(client, 2 if was_deleted else 3, deleted=was_deleted)
    assert {"get_document", "list_revisions", "list_history"} <= await operations_that_leak(client)


async def test_an_ignored_file_can_be_purged_without_write_back(client, root):
    write(root, {".gitignore": "bees.md"})
    await wait_for_history(client, 0)
    batch = [{"key": "bees.md"}, {"key": "a.md"}]
    answer = await client.ok("delete-batch", **NOTES, documents=batch, purge=True)
    assert (answer["deleted"], answer["failed"]) == (1, 1)
    write(root, {".gitignore": ""})
    await wait_for_history(client, 1)


async def test_a_history_stays_hidden_when_the_rule_goes_only_with_its_folder_or_link(client, root):
    write(root, {"x/b.md": SECRET, "target.txt": SECRET})
    (root / "link.md").symlink_to("target.txt")
    keys = ("x/b.md", "link.md")
    for key in keys:
        await wait_for_history(client, 1, key=key)
    write(root, {"x/.gitignore": "b.md", ".gitignore": "target.txt"})
    for key in keys:
        await wait_for_history(client, 0, key=key)
    (root / "x").rename(root.with_name("away"))
    (root / "link.md").unlink()
    write(root, {".gitignore": "bees.md"})
    await wait_for_history(client, 0)
    assert not (await client.tool("search_documents", **NOTES, deleted=True))["documents"]
