import os
import random
import shutil
import subprocess
import time
from types import SimpleNamespace

import pytest

from storage.errors import Invalid
from storage.files import NO_STAMP, lasting_stamp_of, stamp_of
from storage.folders.tree import Tree
from tests.storage.folders.support import write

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
]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_it_leaves_out_what_git_does(root, path):
    folders = ("", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/")
    write(root, {folder + name: "" for folder in folders for name in ("x.md", "y.md")})
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    choose = random.Random(0)
    for _ in range(300):
        rules = {
            f"{folder}.gitignore": choose.choice(("", "\ufeff"))
            + choose.choice(("\n", "\r\n")).join(choose.sample(PATTERNS, choose.randrange(4)))
            for folder in ("", "a/", "a/b/")
        }
        write(root, rules)
        command = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore", "*.md"]
        kept = subprocess.check_output(command, cwd=root, text=True).split()
        assert sorted(Tree(root, path, 1000).list().stamps) == sorted(kept), rules


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("suffix", ["", "-wal", "-shm", ".lock"])
def test_the_database_is_not_opened_under_any_name(root, link, suffix):
    write(root, {f"a.db{suffix}": "text"})
    link(root / f"a.db{suffix}", root / "a.md")
    with pytest.raises(Invalid, match="database's own"):
        Tree(root, root / "a.db", 1000).read("a.md")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_an_encoding_that_would_be_misread_is_named(root, path, encoding):
    write(root, {"a.md": "# Title".encode(encoding)})
    with pytest.raises(Invalid, match="save it as UTF-8"):
        Tree(root, path, 1000).read("a.md")


@pytest.mark.parametrize(
    ("changed_at", "is_trusted"),
    [(100.49, False), (100.25, True), (99, False), (97, True), (500.25, True)],
)
def test_a_stamp_is_not_trusted_within_a_tick_of_the_change(monkeypatch, changed_at, is_trusted):
    monkeypatch.setattr(time, "time_ns", lambda: int(100.5e9))
    status = SimpleNamespace(st_ino=1, st_size=1, st_mtime_ns=1, st_ctime_ns=int(changed_at * 1e9))
    assert lasting_stamp_of(status) == (stamp_of(status) if is_trusted else NO_STAMP)
