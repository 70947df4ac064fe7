import pytest

from storage.errors import Conflict, Invalid
from storage.git.commits import CommitBuilder
from storage.git.outbox import FileChange, PendingChangeSet
from storage.git.program import Git
from tests.support.client import ToolFailed
from tests.support.git import GUIDE, Upstream, git
from tests.support.git_clients import (
    get_problems,
    get_revisions,
    get_texts,
    send_webhook,
    sync,
    wait_for_git,
)
from tests.support.samples import IMAGE
from tests.support.waiting import eventually

OURS = GUIDE.replace("Run the installer.", "Use the package.")
THEIRS = GUIDE.replace("floods", "drains")
BOTH = OURS.replace("floods", "drains")


async def test_without_write_back_a_write_is_refused(follow):
    client = await follow(write_back=False)
    with pytest.raises(ToolFailed, match=r"follows a git repository.*--write-back"):
        await client.tool("add_document", collection="docs", key="a.md", content_md="x")


async def test_each_change_set_is_one_commit_by_its_caller(follow, upstream, server):
    upstream.push({"old/a.md": "![](a.png)", "old/a.png": IMAGE})
    client = await follow(f"http://{server.host}/remote.git")
    server.is_down = True
    client.headers["User-Agent"] = "writer/1"
    await client.ok("move", collection="docs", key="guide.md", newKey='a "b"\\é.md')
    await client.ok("move", collection="docs", key="old/", newKey="middle/")
    await client.ok("move", collection="docs", key="middle/", newKey="new/")
    assert (await client.rest("attachment?collection=docs&key=new/a.png")).body == IMAGE
    await client.ok("add-batch", collection="docs", documents=[{"key": "x.md"}, {"key": "y.md"}])
    await client.ok("update", collection="docs", key="x.md", meta={"only": ["here"]})
    await client.ok("delete", collection="docs", key="y.md")
    texts = await get_texts(client)
    server.is_down = False
    await sync(client, upstream)
    assert upstream.log("%an: %s")[:-2] == [
        "writer: Delete y.md",
        "writer: Change 2 files",
        "writer: Move 'middle/' to 'new/'",
        "writer: Move 'old/' to 'middle/'",
        "writer: Move 'guide.md' to 'a \"b\"\\\\é.md'",
    ]
    assert sorted(upstream.paths()) == sorted([*texts, "new/a.png"])
    assert {key: upstream.read(key) for key in texts} == texts == await get_texts(client)
    latest = (await get_revisions(client, "index.md"))[0]
    assert (latest["transport"], latest["commit"]["hash"]) == ("rest", upstream.log("%H")[4])
    git(upstream.bare, "fsck", "--strict")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_change_is_merged_with_upstream_as_one_commit(follow, upstream, encoding):
    def saved(text):
        return text.replace("\n", "\r\n").encode(encoding)

    upstream.push({"guide.md": saved(GUIDE)})
    client = await follow()
    theirs = upstream.push({"guide.md": saved(THEIRS)})
    await client.add("guide.md", OURS.replace("\n", "\r\n"), "docs")
    await sync(client, upstream)
    upstream.pull()
    assert (upstream.work / "guide.md").read_bytes() == saved(BOTH)
    assert upstream.log("%P")[0] == theirs
    assert (await get_texts(client))["guide.md"] == BOTH.replace("\n", "\r\n")


async def test_an_edit_follows_a_file_that_upstream_renamed(follow, upstream):
    client = await follow()
    upstream.push({"guide.md": None, "manual.md": THEIRS})
    await client.add("guide.md", OURS, "docs")
    await sync(client, upstream)
    assert upstream.read("manual.md") == BOTH
    assert sorted(await get_texts(client)) == upstream.paths() == ["index.md", "manual.md"]


@pytest.mark.parametrize(
    ("key", "theirs"), [("guide.md", "Rewritten.\n"), ("guide.md", None), ("new.md", "Added.\n")]
)
async def test_a_conflict_keeps_both_texts_until_it_is_resolved(follow, upstream, key, theirs):
    client = await follow()
    upstream.push({key: theirs})
    await client.add(key, OURS, "docs")
    [copy] = (await sync(client, upstream))["conflicts"]
    texts = await get_texts(client)
    assert (texts.get(key), texts[copy], upstream.read(copy)) == (theirs, OURS, OURS)
    assert await get_problems(client) == ["git_conflict"]
    await client.ok("delete", collection="docs", key=copy)
    await sync(client, upstream)
    assert not await get_problems(client)


async def test_a_deletion_does_not_remove_what_upstream_has_changed(follow, upstream):
    client = await follow()
    upstream.push({"guide.md": THEIRS})
    await client.ok("delete", collection="docs", key="guide.md")
    [copy] = (await sync(client, upstream))["conflicts"]
    assert upstream.read("guide.md") == THEIRS == (await get_texts(client))["guide.md"]
    assert "was deleted" in upstream.read(copy)
    assert await get_problems(client) == ["git_conflict"]


async def test_a_pushed_write_that_a_forced_push_removes_is_kept_as_a_conflict(follow, upstream):
    client = await follow()
    await client.add("guide.md", OURS, "docs")
    await sync(client, upstream)
    upstream.pull()
    git(upstream.work, "commit", "--quiet", "--amend", "--no-edit", "--reset-author")
    git(upstream.work, "push", "-qf", upstream.bare, "HEAD:main")
    assert not (await sync(client, upstream))["conflicts"]

    git(upstream.work, "push", "-qf", upstream.bare, "HEAD~:refs/heads/main")
    [copy] = (await sync(client, upstream))["conflicts"]
    texts = await get_texts(client)
    assert (texts["guide.md"], texts[copy], upstream.log()) == (GUIDE, OURS, ["Start"])
    assert await get_problems(client) == ["git_conflict"]
    await client.ok("delete", collection="docs", key=copy)
    await wait_for_git(client, lambda git: not git["conflicts"])


@pytest.mark.parametrize(("fragment", "branch"), [("", "trunk"), ("#pages:site", "pages")])
async def test_an_empty_repository_takes_its_first_commit(follow, tmp_path, fragment, branch):
    empty = Upstream(tmp_path / "empty", "--initial-branch=trunk")
    client = await follow(f"{empty.bare}{fragment}")
    assert not await get_problems(client)
    for write, fields in (("add", {"contentMd": "A"}), ("delete", {})):
        await client.ok(write, collection="docs", key="a.md", **fields)
        await sync(client, empty, branch)
    assert empty.log(ref=branch) == ["Delete a.md", "Add a.md"]
    assert not await get_problems(client)


@pytest.mark.parametrize("divider", ["---", f"# {'-' * 24} >8 {'-' * 24}"])
async def test_a_note_cannot_forge_a_trailer(upstream, divider):
    note = f"Fix\n\nReviewed-by: forged <f@example.test>\n{divider}\n"
    change = FileChange(1, None, "a.md", None, b"A")
    change_set = PendingChangeSet("token", "a>\ncommitter b", 1, "Fix", [change], note=note)
    builder = CommitBuilder(Git(upstream.bare, 60), "", 1000)
    made = await builder.commit(upstream.log("%H")[0], [change_set], None)
    message = upstream.log("%B", made)[0].encode()
    trailers = git(upstream.bare, "interpret-trailers", "--parse", stdin=message)
    assert trailers == "Mddbd-Change-Set: token\n"
    assert upstream.log("%an", made)[0] == "a committer b"


async def test_a_rejected_push_is_kept_across_restarts_and_retried(follow, upstream):
    client = await follow()
    pushed = upstream.push({"guide.md": THEIRS, "new.md": "New"})
    upstream.set_hook("pre-receive", "echo protected branch; exit 1")
    await client.add("guide.md", OURS, "docs")
    status = await wait_for_git(client, lambda git: git["commit"] == pushed)
    assert "protected branch" in status["pushError"]
    assert await get_problems(client) == ["git_failing"]
    texts = await get_texts(client)
    assert (texts["guide.md"], texts["new.md"]) == (OURS, "New")
    await client.stop()
    with pytest.raises(Conflict, match="yet to be pushed"):
        await follow(git={"docs": None})
    upstream.set_hook("pre-receive", "exit 0")
    await sync(await follow(), upstream)
    assert upstream.read("guide.md") == BOTH


async def test_a_push_whose_response_was_lost_is_not_repeated(follow, upstream, server):
    client = await follow(f"http://{server.host}/remote.git")
    server.drops_push_responses = True
    await client.add("guide.md", OURS, "docs")
    await eventually(lambda: get_problems(client))
    upstream.pull()
    upstream.push({"guide.md": GUIDE}, "Revert")
    server.is_down = server.drops_push_responses = False
    await sync(client, upstream)
    assert upstream.log() == ["Revert", "Update guide.md", "Start"]
    assert (await get_texts(client))["guide.md"] == GUIDE


async def test_an_unpushed_write_survives_rewritten_history(follow, upstream):
    client = await follow()
    git(upstream.work, "checkout", "-q", "--orphan", "rewritten")
    (upstream.work / "guide.md").write_text(THEIRS)
    git(upstream.work, "rm", "-qf", "index.md")
    git(upstream.work, "commit", "-qam", "Start again")
    git(upstream.work, "push", "-qf", upstream.bare, "HEAD:main")
    await client.add("guide.md", OURS, "docs")
    await sync(client, upstream)
    assert upstream.log() == ["Update guide.md", "Start again"]
    assert await get_texts(client) == {"guide.md": BOTH}


async def test_a_push_branch_collects_the_commits_and_upstream_is_still_followed(follow, upstream):
    client = await follow(git_push_branch="edits/{name}")
    await client.add("guide.md", OURS, "docs")
    await sync(client, upstream, "edits/docs")
    first = upstream.log("%H", "edits/docs")[0]
    upstream.push({"guide.md": THEIRS}, "Upstream")
    await send_webhook(client)
    await eventually(lambda: get_texts(client), lambda texts: texts["guide.md"] == BOTH)
    await client.add("new.md", "New", "docs")
    await sync(client, upstream, "edits/docs")
    assert upstream.log() == ["Upstream", "Start"]
    assert upstream.read("guide.md", "edits/docs") == BOTH
    assert first in upstream.log("%H", "edits/docs")

    git(upstream.bare, "branch", "-D", "edits/docs")
    await sync(client, upstream)
    assert (await get_texts(client))["guide.md"] == THEIRS


async def test_two_versions_cannot_share_a_push_branch(follow, upstream):
    versions = {"docs": f"{upstream.bare}#main", "old": f"{upstream.bare}#v1"}
    with pytest.raises(Invalid, match=r"\{name\}"):
        await follow(git=versions, git_push_branch="edits")


async def test_a_proposal_waits_and_arrives_as_one_commit_with_both_changes(
    follow, upstream, server
):
    client = await follow(f"http://{server.host}/remote.git", mcp_mode="propose")
    await client.tool("add_document", collection="docs", key="guide.md", content_md=OURS)
    await client.tool("add_document", collection="docs", key="new.md", content_md="New")
    [proposal] = (await client.ok("proposals"))["proposals"]
    upstream.push({"guide.md": THEIRS}, "Upstream")
    await sync(client, upstream)
    assert (await get_texts(client))["guide.md"] == THEIRS

    client.headers["User-Agent"] = "reviewer/1"
    await client.ok("proposals/accept", id=proposal["id"])
    await sync(client, upstream)
    assert upstream.log()[1:] == ["Upstream", "Start"]
    assert (upstream.read("guide.md"), upstream.read("new.md")) == (BOTH, "New")
    assert upstream.log("%an")[0] == proposal["author"]
    assert upstream.log("%(trailers:key=Reviewed-by,valueonly)")[0].startswith("reviewer <")


async def test_an_undo_is_a_commit_and_spares_what_came_from_upstream(follow, upstream):
    client = await follow()
    await client.add("guide.md", OURS, "docs")
    await sync(client, upstream)
    await client.ok("undo", collection="docs", since="1h")
    await sync(client, upstream)
    assert (upstream.paths(), upstream.read("guide.md")) == (["guide.md", "index.md"], GUIDE)
    assert len(upstream.log()) == 3


async def test_a_move_warns_of_the_navigation_file_beside_the_subfolder(follow, upstream):
    pages = {f"docs/{key}": key for key in ("a.md", "b.md", "g/c.md")}
    upstream.push(pages | {"mkdocs.yml": "nav:\n  - A: a.md\n  - g/c.md\n"})
    client = await follow(f"{upstream.bare}#main:docs")

    async def move(key, new_key):
        moved = await client.tool("move_document", collection="docs", key=key, new_key=new_key)
        return [warning.partition(":")[0] for warning in moved.get("warnings", ())]

    assert await move("a.md", "x.md") == ["'../mkdocs.yml' still names 'a.md'"]
    assert await move("g/", "h/") == ["'../mkdocs.yml' still names 'g/c.md'"]
    assert await move("b.md", "y.md") == []
