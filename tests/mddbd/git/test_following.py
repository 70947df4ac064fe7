import base64
import hmac
import os
import random
import shutil
import socket

import pytest

from storage.git.clone import Clone
from storage.git.program import RepositoryTooLarge
from storage.git.remotes import Remote
from tests.support.client import ToolFailed, restore
from tests.support.folders import write
from tests.support.git import FIRST_DATE, GUIDE, Upstream, commit, git, serving_git
from tests.support.git_clients import (
    SECRET,
    get_folder,
    get_problems,
    get_revisions,
    get_texts,
    send_webhook,
    sync,
    wait_for_git,
)
from tests.support.samples import IMAGE
from tests.support.waiting import eventually


async def test_each_file_has_the_last_commit_that_touched_it(follow, upstream):
    edit = upstream.push({"guide.md": "Neap"}, "Fix\n\nWhy.", author="editor", at=1_700_000_000)
    upstream.push({"other.txt": "x"}, at=1_800_000_000)
    client = await follow()
    [revision] = await get_revisions(client, "guide.md")
    assert (revision["author"], revision["transport"]) == ("editor", "git")
    assert revision["commit"] == {
        "hash": edit,
        "author": "editor",
        "date": "2023-11-14T22:13:20Z",
        "message": "Fix\n\nWhy.",
    }
    documents = await client.ok("search", collection="docs")
    assert {document["key"]: document["updatedAt"] for document in documents} == {
        "guide.md": 1_700_000_000,
        "index.md": FIRST_DATE,
    }
    found = await client.tool("full_text_search", query="neap")
    assert "guide.md" in str(found["results"])


async def test_edits_renames_and_deletions_are_listed_under_their_commits(follow, upstream):
    client = await follow()
    head = (await client.tool("list_changes"))["head"]
    upstream.push({"a.md": "A", "b.md": "B"}, "Add two", author="one")
    upstream.push({"guide.md": None, "moved.md": GUIDE}, "Rename", author="two")
    upstream.push({"index.md": None}, "Delete", author="three")
    await sync(client, upstream)
    changes = (await client.tool("list_changes", after=head))["changes"]
    assert [(c["kind"], c["count"], c["author"], c["commit"]["message"]) for c in changes] == [
        ("added", 2, "one", "Add two"),
        ("moved", 1, "two", "Rename"),
        ("deleted", 1, "three", "Delete"),
    ]


async def test_a_change_that_a_merge_discarded_is_not_the_last_commit(follow, upstream):
    work = upstream.work
    git(work, "checkout", "-qb", "side")
    commit(work, {"guide.md": "Discarded", "side.md": "Kept"}, "Side")
    git(work, "checkout", "-q", "main")
    git(work, "merge", "--no-ff", "--no-commit", "side")
    upstream.push({"guide.md": GUIDE, "index.md": "Resolved"}, "Merge")
    client = await follow()
    messages = {
        key: (await get_revisions(client, key))[0]["commit"]["message"]
        for key in await get_texts(client)
    }
    assert messages == {"guide.md": "Start", "side.md": "Side", "index.md": "Merge"}


async def test_versions_and_subfolders_are_served_side_by_side(follow, upstream):
    upstream.push({"site/a.md": "One", "site/draft.md": "x", ".gitignore": "draft.md"})
    git(upstream.bare, "tag", "-am", "First", "v1", "main")
    upstream.push({"site/a.md": "Two"})
    url = upstream.bare
    client = await follow(git={"docs": f"{url}#:site", "v1": f"file://{url}#v1:site/"})
    assert await get_texts(client) == {"a.md": "Two"}
    assert await get_texts(client, "v1") == {"a.md": "One"}
    with pytest.raises(ToolFailed, match="follows a git tag"):
        await client.tool("add_document", collection="v1", key="b.md", content_md="x")


async def test_a_head_that_names_no_branch_gives_way_to_the_branch_that_exists(follow, upstream):
    git(upstream.bare, "symbolic-ref", "HEAD", "refs/heads/master")
    git(upstream.bare, "branch", "feature", "main")
    upstream.push({"new.md": "New"})
    client = await follow()
    assert "new.md" in (texts := await get_texts(client))
    git(upstream.bare, "branch", "-D", "feature", "main")
    await send_webhook(client)
    await eventually(lambda: get_problems(client))
    assert await get_texts(client) == texts


async def test_it_has_the_languages_attachments_and_skipped_files_of_a_folder(follow, upstream):
    files = {"ja/guide.md": "案内 ![](../a.png)", "ja/index.md": "目次", "a.png": IMAGE}
    upstream.push(files | {"latin.md": b"caf\xe9", "empty.md": ""})
    client = await follow()
    assert (await client.ok("get", collection="docs", key="ja/guide.md"))["lang"] == "ja"
    assert (await client.rest("attachment?collection=docs&key=a.png")).body == IMAGE
    assert list((await get_folder(client))["skipped"]) == ["latin.md"]
    assert (await get_texts(client))["empty.md"] == ""
    upstream.push({".gitignore": "ja/"})
    await sync(client, upstream)
    assert (
        await client.rest("revisions", {"collection": "docs", "key": "ja/guide.md"})
    ).status == 404


async def test_a_file_over_the_limit_is_skipped_and_takes_no_space(follow, upstream, tmp_path):
    upstream.push({"big.md": "x" * 2**21, "big.png": IMAGE + bytes(2**21), "a.md": "![](big.png)"})
    client = await follow(max_document_bytes=2**20)
    assert "MDDB_MAX_DOCUMENT_BYTES" in (await get_folder(client))["skipped"]["big.md"]
    assert (await client.rest("attachment?collection=docs&key=big.png")).body.startswith(IMAGE)
    [checked_out] = tmp_path.glob("*.derived/git/*/big.md")
    assert checked_out.stat().st_blocks * 512 < 2**20


@pytest.mark.parametrize("part", ["history", "files"])
async def test_a_repository_over_the_limit_is_served_as_it_was(follow, upstream, tmp_path, part):
    client = await follow(git_max_bytes=2**20, git_interval="200ms")
    content = random.Random(0).randbytes(2**21) if part == "history" else bytes(2**21)
    upstream.push({"big.png": content, "new.md": "New"})
    folder = await eventually(lambda: get_folder(client), lambda folder: "hint" in folder)
    assert f"{part} would take more than 1,048,576 bytes (MDDB_GIT_MAX_BYTES)" in folder["hint"]
    assert set(await get_texts(client)) == {"guide.md", "index.md"}
    assert not list(tmp_path.glob("*.derived/git/*/big.png"))

    git(upstream.work, "reset", "--hard", "HEAD~")
    smaller = commit(upstream.work, {"small.md": "Small"})
    git(upstream.work, "push", "--force", upstream.bare, "main")
    await wait_for_git(client, lambda git: git["commit"] == smaller)
    assert "small.md" in await get_texts(client)


async def test_an_endless_download_is_stopped_and_is_not_repeated(upstream, tmp_path):
    upstream.push({"big.bin": random.Random(0).randbytes(2**21)})
    # The server sends all but the end of the pack, and then stalls.
    stall = tmp_path / "stall"
    stall.write_text('#!/bin/sh\n"$@" | head -c 2000000\nexec cat "$0.fifo"\n')
    stall.chmod(0o755)
    os.mkfifo(f"{stall}.fifo")
    (tmp_path / "gitconfig").write_text(
        f"[uploadpack]\npackObjectsHook = {stall}\n[fetch]\nunpackLimit = 1\n"
    )
    clone = Clone(tmp_path / "clone", Remote(str(upstream.bare)), 60, 2**20)
    for _ in range(2):
        with pytest.raises(RepositoryTooLarge):
            await clone.fetch()
        assert not [path for path in (tmp_path / "clone").rglob("*") if path.is_file()]
        stall.unlink(missing_ok=True)  # Another download would fail with another error.


async def test_it_polls_and_keeps_serving_while_the_remote_is_down(follow, upstream, server):
    url = f"http://{server.host}/remote.git"
    await (await follow(url)).stop()
    server.is_down = True
    client = await follow(url, git_interval="50ms")
    await eventually(lambda: get_problems(client), lambda found: found == ["git_failing"])
    found = await client.tool("full_text_search", query="estuary")
    assert found["results"]
    assert "cannot be synced" in found["hint"]
    pushed = upstream.push({"new.md": "New"})
    server.is_down = False
    await wait_for_git(client, lambda git: git["commit"] == pushed)
    assert not await get_problems(client)
    assert len(await get_revisions(client, "guide.md")) == 1


async def test_a_damaged_clone_or_a_restore_is_repaired_from_the_remote(follow, upstream, tmp_path):
    client = await follow()
    await client.ok("backup?to=old.db")
    upstream.push({"new.md": "New", "index.md": None})
    await sync(client, upstream)
    await restore(client, "old.db")
    expected = {"guide.md": GUIDE, "new.md": "New"}
    await eventually(lambda: get_texts(client), lambda texts: texts == expected)
    await client.stop()
    [top] = tmp_path.glob("*.derived/git/*")
    write(top, {"guide.md": "", "stray.md": "x", ".git/refs/mddbd/upstream.lock": ""})
    for folder in top.glob(".git/objects/??"):
        shutil.rmtree(folder)
    upstream.push({"new.md": "Newer"})
    client = await follow()
    await sync(client, upstream)
    assert await get_texts(client) == expected | {"new.md": "Newer"}


async def test_a_sha256_repository_is_read_and_written(follow, tmp_path):
    upstream = Upstream(tmp_path / "sha256", "--object-format=sha256")
    first = upstream.push({"a.md": "A"})
    client = await follow(upstream.bare)
    assert (await get_revisions(client, "a.md"))[0]["commit"]["hash"] == first
    await client.add("a.md", "B", "docs")
    await sync(client, upstream)
    assert upstream.read("a.md") == "B"


async def test_only_a_signed_webhook_is_accepted(follow):
    client, body = await follow(auth_enabled=True, auth_jwt_secret="j" * 32), b"payload=%7B%7D"
    signature = hmac.digest(SECRET.encode(), body, "sha256").hex()
    standard = hmac.digest(base64.b64decode(SECRET[6:]), b"id.1." + body, "sha256")
    common = {"webhook-id": "id", "webhook-timestamp": "1"}
    for name, value in {
        "X-Hub-Signature-256": f"sha256={signature}",
        "X-Gitea-Signature": signature,
        "X-Gitlab-Token": SECRET,
        "webhook-signature": f"v1,old v1,{base64.b64encode(standard).decode()}",
    }.items():
        for sent, status in ((value, 202), (value[:-2], 401), ("", 401), ("é", 401)):
            response = await client.rest("git/webhook", body, headers=common | {name: sent})
            assert response.status == status, (name, sent)


async def test_a_credential_is_used_and_is_shown_and_stored_nowhere(
    follow, upstream, tmp_path, caplog, monkeypatch
):
    config = f"[credential]\nhelper = store --file {tmp_path}/stored\n"
    spy = f'#!/bin/sh\necho "$@" >> {tmp_path}/arguments\nexec {shutil.which("git")} "$@"\n'
    write(tmp_path, {"gitconfig": config, "bin/git": spy})
    (tmp_path / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    with serving_git(upstream.bare.parent, "bot:hunter2/'$x") as server:
        client = await follow(f"http://bot:hunter2%2F'$x@{server.host}/remote.git")
        await client.add("new.md", "New", "docs")
        await sync(client, upstream)
        server.is_down = True
        await client.add("late.md", "Late", "docs")
        await eventually(lambda: get_problems(client))
        shown = str([await client.ok("stats"), await client.ok("config"), caplog.text])
        await client.stop()
    assert f"http://{server.host}/remote.git" in shown
    assert "hunter2" not in shown
    assert "push" in (tmp_path / "arguments").read_text()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


async def test_it_never_prompts_for_a_missing_credential(follow, upstream, tmp_path, monkeypatch):
    write(tmp_path, {"ask": f"#!/bin/sh\ntouch {tmp_path}/asked\n"})
    (tmp_path / "ask").chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(tmp_path / "ask"))
    with serving_git(upstream.bare.parent, "bot:secret") as server:
        client = await follow(f"http://{server.host}/remote.git")
        assert "prompts disabled" in (await get_folder(client))["hint"]
    assert not (tmp_path / "asked").exists()


async def test_no_content_of_a_repository_runs_code_or_reaches_another_file(
    follow, upstream, tmp_path
):
    ran, outside = tmp_path / "ran", tmp_path / "outside"
    hooks = {
        f"hooks/{name}": f"#!/bin/sh\ntouch {ran}" for name in ("reference-transaction", "pre-push")
    }
    config = f'[core]\nhooksPath = {tmp_path}/hooks\n[filter "x"]\nsmudge = touch {ran}\n'
    write(tmp_path, hooks | {"gitconfig": config, "outside/secret.md": "Secret"})
    for name in hooks:
        (tmp_path / name).chmod(0o755)
    bare = upstream.bare
    git(bare, "config", "core.hooksPath", str(bare / "hooks"))

    def blob(text):
        return git(bare, "hash-object", "-w", "--stdin", stdin=str(text).encode()).strip()

    def tree(*entries):
        raw = b"".join(
            f"{mode} {name}\0".encode() + bytes.fromhex(id) for mode, name, id in entries
        )
        return git(bare, "hash-object", "-wt", "tree", "--literally", "--stdin", stdin=raw).strip()

    planted = tree(("100644", "planted.md", blob("x")))
    top = tree(
        ("40000", "..", planted),
        ("40000", ".git", planted),
        ("100644", ".gitattributes", blob("* filter=x")),
        ("120000", "both", blob(outside)),
        ("40000", "both", planted),
        ("120000", "folder", blob(outside)),
        ("120000", "inside.md", blob("ok.md")),
        ("120000", "link.md", blob(outside / "secret.md")),
        ("160000", "module", "1" * 40),
        ("100644", "ok.md", blob("Fine")),
        ("120000", "own.md", blob(".git/config")),
    )
    git(bare, "update-ref", "refs/heads/main", git(bare, "commit-tree", top, "-m", "x").strip())
    client = await follow(git={"docs": str(bare), "linked": f"{bare}#:folder"})
    assert await get_texts(client) == {"inside.md": "Fine", "ok.md": "Fine"}
    assert "has no folder" in (await get_folder(client, "linked"))["hint"]
    for key in (".git/x.md", "../x.md", "a/../x.md", "/x.md", "folder/x.md", "module/x.md", "x.sh"):
        refused = await client.rest("add", {"collection": "docs", "key": key, "contentMd": "x"})
        assert refused.status == 400, key
    await client.add("ok.md", "Changed", "docs")
    await sync(client, upstream)
    assert not ran.exists()
    assert not list(tmp_path.rglob("planted.md"))


@pytest.mark.sqlite_only("only SQLite follows folders")
async def test_a_watched_folder_shows_its_commits_and_only_those(follow, upstream):
    work = upstream.work
    first = commit(work, {"docs/a.md": "A\n", "docs/b.md": "B\n"}, author="one")
    write(work, {"docs/a.md": "A\r\n", "docs/b.md": "Edited", "docs/c.md": "Untracked"})
    client = await follow(git={}, watch={"docs": work / "docs"})
    [[a], [b], [c]] = [await get_revisions(client, key) for key in ("a.md", "b.md", "c.md")]
    assert (a["commit"]["hash"], a["author"], a["updatedAt"]) == (first, "one", FIRST_DATE)
    assert "commit" not in b | c
    assert b["updatedAt"] > FIRST_DATE

    await client.add("d.md", "Written back", "docs")
    assert git(work, "rev-parse", "HEAD").strip() == first
    second = commit(work, {}, author="two", at=4_000_000_000)
    # A revision is read before its commit, so the author is the later of the two to change.
    [b] = await eventually(
        lambda: get_revisions(client, "b.md"), lambda all: all[0]["author"] == "two"
    )
    assert b["commit"]["hash"] == second
    assert (await client.ok("get", collection="docs", key="b.md"))["updatedAt"] == 4_000_000_000
    [d] = await get_revisions(client, "d.md")
    assert (d["commit"]["hash"], d["transport"]) == (second, "rest")


async def test_a_remote_that_never_responds_times_out(follow):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/remote.git"
        client = await follow(url, git_timeout="200ms")
        assert "timed out" in (await get_folder(client))["hint"]
        refused = await client.rest("add", {"collection": "docs", "key": "a.md", "contentMd": "x"})
        assert refused.status == 503
        await client.stop()
