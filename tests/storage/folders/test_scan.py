import os
import random
import shutil
import subprocess
import time
from types import SimpleNamespace

import pytest

from storage.errors import Invalid, TooLarge
from storage.files import NO_SIGNATURE, file_signature, stable_file_signature
from storage.folders import gitignore
from storage.folders.scan import FileTree
from tests.support.folders import write

PATTERNS = [
    "*",
    "!*/",
    "!*.md",
    "*.md",
    "a",
    "a/",
    "/a",
    "!a",
    "!a/",
    "a/*",
    "a/**",
    "a/**/",
    "**/b",
    "**/b/",
    "a/**/x.md",
    "!x.md",
    "/x.md",
    "b/x.md",
    "!b/",
    "!a/x.md",
    "*/",
    "*/x.md",
    "[xy].md",
    "?.md",
    "# x.md",
    "x.md  ",
    "x.md/",
    "!",
    "\\",
    "[z-a]",
    "**",
    "/",
    "!/a/b",
    "!**/y.md",
    "a//",
    "**/*",
    "é?.md",
    "??.md",
]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_scan_ignores_what_git_ignores(root, path):
    folders = ("", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/")
    names = ("x.md", "y.md", "é.md", "é .md")
    write(root, {folder + name: "" for folder in folders for name in names})
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    choose = random.Random(0)
    for _ in range(300):
        rules = {
            f"{folder}.gitignore": choose.choice(("", "\ufeff"))
            + choose.choice(("\n", "\r\n")).join(choose.sample(PATTERNS, choose.randrange(4)))
            for folder in ("", "a/", "a/b/")
        }
        write(root, rules)
        command = ["git", "ls-files", "-oz", "--exclude-per-directory=.gitignore", "*.md"]
        kept = subprocess.check_output(command, cwd=root, text=True).split("\0")[:-1]
        assert sorted(FileTree(root, path, 1000).list().signatures) == sorted(kept), rules


@pytest.mark.parametrize(
    ("rules", "kept"),
    [("Icon\r\r\n", "Icon/a.md"), ("Icon[\r]\n", "]/a.md"), ("# one\u2028two\n", "two/a.md")],
)
def test_only_a_line_feed_ends_a_rule(root, path, rules, kept):
    write(root, {".gitignore": rules.encode(), kept: ""})
    assert list(FileTree(root, path, 1000).list().signatures) == [kept]


def test_a_rule_with_many_wildcards_does_not_backtrack(root, path):
    """An engine that backtracks would never finish."""
    kept, left_out = "a" * 200 + ".md", "a" * 200 + "b.md"
    write(root, {".gitignore": "*a" * 40 + "*b.md", kept: "", left_out: ""})
    assert list(FileTree(root, path, 1000).list().signatures) == [kept]


@pytest.mark.parametrize(("max_bytes", "cause"), [(10**6, "too many patterns"), (100, "100")])
def test_a_folder_with_an_unusable_gitignore_is_neither_synced_nor_deleted(
    root, path, monkeypatch, max_bytes, cause
):
    monkeypatch.setattr(gitignore, "_MAX_MATCHER_BYTES", 10_000)
    rules = "\n".join(f"draft-{number}.md" for number in range(1000))
    write(root, {"a.md": "", "b/.gitignore": rules, "b/draft-1.md": "", "b/c/kept.md": ""})

    listing = FileTree(root, path, max_bytes).list()

    assert (list(listing.signatures), list(listing.errors)) == (["a.md"], ["b"])
    assert cause in listing.errors["b"]
    assert not listing.is_missing("b/c/kept.md")


@pytest.fixture
def saved_as_it_is_opened(root, monkeypatch):
    write(root, {"a.md": "short", "a.tmp": "much longer"})
    open_file = os.open

    def save_and_open(file, *arguments, **options):
        if file == root / "a.md":
            (root / "a.tmp").replace(file)
        return open_file(file, *arguments, **options)

    monkeypatch.setattr(os, "open", save_and_open)


def test_a_file_saved_as_it_is_opened_is_read_whole(root, path, saved_as_it_is_opened):
    assert FileTree(root, path, 1000).read("a.md").text == "much longer"


def test_a_file_saved_as_it_is_opened_is_held_to_the_limit(root, path, saved_as_it_is_opened):
    with pytest.raises(TooLarge):
        FileTree(root, path, len("short")).read("a.md")


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("suffix", ["", "-wal", "-shm", ".lock"])
def test_the_database_is_not_opened_under_any_name(root, link, suffix):
    write(root, {f"a.db{suffix}": "text"})
    link(root / f"a.db{suffix}", root / "a.md")
    with pytest.raises(Invalid, match="database's own"):
        FileTree(root, root / "a.db", 1000).read("a.md")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_an_encoding_that_would_be_misread_is_named(root, path, encoding):
    write(root, {"a.md": "# Title".encode(encoding)})
    with pytest.raises(Invalid, match="save it as UTF-8"):
        FileTree(root, path, 1000).read("a.md")


@pytest.mark.parametrize(
    ("changed_at", "is_trusted"),
    [(100.49, False), (100.25, True), (99, False), (97, True), (500.25, True)],
)
def test_a_file_signature_is_not_trusted_within_a_clock_tick_of_the_change(
    monkeypatch, changed_at, is_trusted
):
    monkeypatch.setattr(time, "time_ns", lambda: int(100.5e9))
    status = SimpleNamespace(st_ino=1, st_size=1, st_mtime_ns=1, st_ctime_ns=int(changed_at * 1e9))
    assert stable_file_signature(status) == (file_signature(status) if is_trusted else NO_SIGNATURE)
