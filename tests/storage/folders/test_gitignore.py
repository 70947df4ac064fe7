"""Which files are ignored, compared with real git."""

import asyncio
import os
import random
import re
import shutil
import subprocess

import pytest

from storage.errors import Invalid
from storage.folders.reconciler import Reconciler
from storage.folders.scan import FileTree
from tests.support.folders import wait_for_texts, watched, write
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

CLASSES = "alnum alpha blank cntrl digit graph lower print punct space upper xdigit nope"
PIECES = [
    *("a", "b", "A", "x", "X", "1", "é", "docs", "pw", ".md", ".md", "/", "/", "/", " ", "\\ "),
    *("*", "*", "*", "**", "***", "**/", "/**", "?", "\\", "\\/", "\\*", "\\X", "!", "#", "-"),
    *("[", "]", "[ab]", "[!a]", "[^x]", "[a-x]", "[x-a]", "[A-Z]", "[X]", "[]a]", "[a-]", "[/]"),
    *("[\\]]", "[+-\\]]", "[[:x]", "[[:]", "[[::]]", "[a-b-x]", "[[:digit:]-x]", "[!-a]", "\r"),
    *(f"[[:{name}:]]" for name in CLASSES.split()),
]
SHAPES = ["{}", "{}*", "*{}*", "{}.md", "{}.md", "{}/", "**/{}*", "/{}*", "!{}*", "!{}.md", "!{}/"]
FOLDERS = ["", "a/", "A/b/", "a/b/", "a/b/a/", "b/", "b /", "docs/"]
STEMS = ["a", "ab", "x", "X", "1", "pw1", "é", "-", "]", "[", "*", " ", "\t", "\v", "!a", "#", ":"]
# Versions of git disagree on two stars right after a literal prefix.
DISPUTED = re.compile(r"!?[^*?\[\\]*[^*?\[\\/!]\*\*|!!+\*\*|[^*?\[\\]+!\*\*")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_CONFIG"))]:
        monkeypatch.delenv(name)
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(home / "system"))
    return home


@pytest.fixture
def repo(tmp_path):
    git(tmp_path, "init", "-q", "-b", "main", "repo")
    return tmp_path / "repo"


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return os.fsdecode(subprocess.check_output(["git", *identity, *arguments], cwd=folder))


def kept_by_git(folder):
    return sorted(git(folder, "ls-files", "-oz", "--exclude-standard", "*.md").split("\0")[:-1])


def listed(folder):
    listing = FileTree(folder, folder / "none.db", 10**6).list()
    assert not listing.errors
    return sorted(listing.signatures)


def add_worktree(repo, where):
    git(repo, "commit", "-q", "--allow-empty", "-m", "first")
    git(repo, "worktree", "add", "-q", "--detach", where)


def generated_rules(choose):
    lines = [
        choose.choice(SHAPES).format("".join(choose.choices(PIECES, k=choose.choice((1, 1, 2, 4)))))
        for _ in range(choose.randrange(5))
    ]
    return "\n".join(line for line in lines if not DISPUTED.match(line))


def test_generated_rules_from_every_source_agree_with_git(repo, home):
    docs = repo / "x/docs"
    keys = [f"{folder}{stem}.md" for folder in FOLDERS for stem in STEMS]
    write(docs, dict.fromkeys(keys, ""))
    sources = [repo / ".git/info/exclude", home / ".config/git/ignore"]
    sources += [folder / ".gitignore" for folder in (repo, docs.parent, docs, docs / "a")]
    choose, partial = random.Random(1), 0
    for _ in range(200):
        rules = {source: generated_rules(choose) for source in sources}
        rules[repo / ".git/config"] = f"[core]\nignoreCase = {choose.random() < 0.3}"
        write(repo, rules)
        if not (expected := kept_by_git(docs)):
            continue  # The named folder may be ignored, and is then served on purpose.
        assert listed(docs) == expected, rules
        matcher = FileTree(docs, docs / "none.db", 10**6).ignore_rules()
        assert sorted(key for key in keys if not matcher.match_file(key)) == expected, rules
        partial += len(expected) < len(keys)
    assert partial > 50


@pytest.mark.parametrize(
    ("rule", "ignored"),
    [("pw[[:digit:]].md", "pw1.md"), ("***/deep.md", "a/b/deep.md"), ("a**/x.md", "ab/c/x.md")],
)
def test_rare_pattern_forms(root, rule, ignored):
    write(root, {".gitignore": rule, ignored: "", "kept.md": ""})
    assert listed(root) == ["kept.md"]


SET = "[core]\nexcludesFile = ~/rules\n"


@pytest.mark.parametrize(
    ("files", "applies"),
    [
        ({"home/.gitconfig": SET}, True),
        ({"home/system": SET}, True),
        ({"home/.config/git/config": SET}, True),
        ({"home/.config/git/config": SET, "home/.gitconfig": "[core]excludesfile="}, False),
        ({"home/.gitconfig": SET, "repo/.git/config": "[core]\nexcludesFile=/dev/null"}, False),
        ({"repo/.git/config": "[core]\nexcludesFile = ../home/rules"}, True),
        ({"home/.gitconfig": '\ufeff; c\r\n[CORE] x\r\n EXCLUDESfile = "~/ru"\\\r\nles # c'}, True),
        ({"home/.gitconfig": '[core "sub"]\nexcludesFile = ~/rules'}, False),
        ({"home/.gitconfig": '[alias]\nx = "a;\\"\\\n[core]"\nexcludesFile = ~/rules'}, False),
        ({"home/.gitconfig": "[include]\npath = more"}, True),
        ({"home/.gitconfig": '[includeIf "gitdir:repo/"]\npath = ~/more'}, True),
        ({"home/.gitconfig": '[includeIf "gitdir:REPO/"]\npath = more'}, False),
        ({"home/.gitconfig": '[includeIf "gitdir/i:REPO/"]\npath = more'}, True),
        ({"home/.gitconfig": '[includeIf "gitdir:~/"]\npath = more'}, False),
        ({"home/.gitconfig": '[includeIf "onbranch:ma*"]\npath = more'}, True),
        ({"home/.gitconfig": '[includeIf "onbranch:other"]\npath = more'}, False),
        (
            {
                "home/.gitconfig": '[includeIf "hasconfig:remote.*.url:/srv/**"]\npath = more',
                "repo/.git/config": '[remote "origin"]\nurl = /srv/a/b.git',
            },
            True,
        ),
        (
            {
                "repo/.git/config": "[core]\nrepositoryFormatVersion=1\n[extensions]worktreeConfig",
                "repo/.git/config.worktree": SET,
            },
            True,
        ),
    ],
)
def test_the_excludes_file_is_found_as_git_finds_it(repo, home, files, applies):
    write(home, {"rules": "secret.md", "more": SET})
    write(repo, {"docs/a.md": "", "docs/secret.md": ""})
    write(repo.parent, files)
    expected = ["a.md"] if applies else ["a.md", "secret.md"]
    assert listed(repo / "docs") == kept_by_git(repo / "docs") == expected


@pytest.mark.parametrize("config", ["[core", '[a]\nb = "c', "[include]\npath = .gitconfig"])
def test_nothing_is_listed_under_a_configuration_that_git_rejects(repo, home, path, config):
    write(repo.parent, {"home/.gitconfig": config, "repo/a.md": ""})
    listing = FileTree(repo, path, 1000).list()
    assert not listing.signatures
    assert ".gitconfig" in listing.errors[""]


def test_info_exclude_applies_where_dot_git_is_a_file(repo, tmp_path):
    add_worktree(repo, linked := tmp_path / "linked")
    (modules := repo / ".git/modules").mkdir()
    git(repo, "init", "-q", f"--separate-git-dir={modules}/sub", "sub")
    write(repo, {".git/info/exclude": "a.md", ".git/modules/sub/info/exclude": "b.md"})
    write(repo, {"sub/.git": "gitdir: ../.git/modules/sub\n"})
    for top, expected in ((linked, ["b.md", "c.md"]), (repo / "sub", ["a.md", "c.md"])):
        write(top / "docs", dict.fromkeys(("a.md", "b.md", "c.md"), ""))
        assert listed(top / "docs") == kept_by_git(top / "docs") == expected
    assert listed(repo) == ["sub/docs/c.md"]


@pytest.mark.parametrize("rule", ["build/", "docs", "build/**", "*", "/*"])
def test_a_named_folder_is_served_though_it_is_ignored(repo, rule):
    write(repo, {".gitignore": f"*.key.md\n{rule}"})
    write(repo / "build/docs", dict.fromkeys(("a.md", "x/b.md", "x/c.key.md"), ""))
    assert listed(repo / "build/docs") == ["a.md", "x/b.md"]


@pytest.mark.parametrize(
    "rules", ["notes/*\n!notes/.gitkeep", "notes/**", "!a.md\nnotes/*\n!*.py\n!other/a.md"]
)
def test_a_named_folder_is_served_though_all_its_contents_are_ignored(repo, rules):
    write(repo, {".gitignore": f"*.key.md\n{rules}"})
    write(repo / "notes", dict.fromkeys(("a.md", "x/b.md", "x/c.key.md"), ""))
    assert listed(repo / "notes") == ["a.md", "x/b.md"]


@pytest.mark.parametrize("rules", ["notes/*\n!notes/a.md", "notes/*\n!notes/x/", "*\n!*/\n!a.md"])
def test_an_allowlist_from_above_a_named_folder_applies(repo, rules):
    write(repo, {".gitignore": rules})
    write(repo / "notes", dict.fromkeys(("a.md", "private.md", "x/b.md"), ""))
    assert listed(repo / "notes") == kept_by_git(repo / "notes") != []


def test_a_tracked_file_that_matches_a_rule_is_ignored(repo):
    write(repo, {"a.md": "", "secret.md": ""})
    git(repo, "add", ".")
    write(repo, {".gitignore": "secret.md"})
    assert listed(repo) == ["a.md"]


def test_dependencies_nested_worktrees_and_links_to_private_files_are_ignored(repo, path):
    add_worktree(repo, "copy")
    private = [".env", ".hidden/a.md", "secret.txt", "out/a.md", "x/node_modules/a.md", "copy/a.md"]
    write(repo, dict.fromkeys([*private, "a.md"], "") | {".gitignore": "secret.txt\nout/"})
    for number, target in enumerate([*private, "0.md"]):
        (repo / f"{number}.md").symlink_to(target)
        with pytest.raises(Invalid, match="hidden or ignored"):
            FileTree(repo, path, 1000).read(f"{number}.md")
    (repo / "link.md").symlink_to("a.md")
    assert listed(repo) == ["a.md", "link.md"]
    assert listed(repo / "copy") == listed(repo / "x/node_modules") == ["a.md"]


@pytest.mark.sqlite_only("only SQLite follows folders")
@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("repo/.gitignore", "b.md"),
        ("repo/.git/info/exclude", "b.md"),
        ("home/.config/git/ignore", "b.md"),
        ("home/.gitconfig", SET),
    ],
)
async def test_a_watcher_notices_a_change_to_any_source_of_rules(repo, home, path, source, text):
    write(home, {"rules": "b.md"})
    write(repo / "docs", files := {"a.md": "a", "b.md": "b"})
    async with watched(path, repo / "docs") as store:
        write(repo / "docs", files := files | {"a.md": "after the first scans"})
        await wait_for_texts(store, files)
        write(repo.parent, {source: text})
        await wait_for_texts(store, {"a.md": files["a.md"]})
        (repo.parent / source).unlink()
        await wait_for_texts(store, files)


@pytest.mark.sqlite_only("only SQLite follows folders")
async def test_a_rule_that_lasts_for_one_sync_hides_nothing_for_good(repo, home, path, monkeypatch):
    rules, list_files, sync = home / ".config/git/ignore", FileTree.list, Reconciler.sync
    is_applied = asyncio.Event()

    def list_with_rule(tree, paths, *arguments):
        if paths and not is_applied.is_set():
            write(home, {rules: "b.md"})
        return list_files(tree, paths, *arguments)

    async def sync_and_remove_rule(*arguments, **options):
        sync_pass = await sync(*arguments, **options)
        if rules.exists():
            rules.unlink()
            is_applied.set()
        return sync_pass

    def edit_until_applied():
        if not is_applied.is_set():
            write(repo / "docs", {"b.md": "b"})
        return is_applied.is_set()

    write(repo / "docs", {"b.md": "b"})
    async with watched(path, repo / "docs") as store:
        monkeypatch.setattr(FileTree, "list", list_with_rule)
        monkeypatch.setattr(Reconciler, "sync", sync_and_remove_rule)
        await eventually(edit_until_applied, interval=0.2)
        await wait_for_texts(store, {"b.md": "b"})


@pytest.mark.sqlite_only("only SQLite follows folders")
async def test_a_link_follows_the_rules_for_its_target(root, path):
    write(root, {"x/a.md": "a", "x/.gitignore": "a.md", "b.md": "b"})
    (root / "link.md").symlink_to("x/a.md")
    async with watched(path, root) as store:
        write(root, {"x/.gitignore": ""})
        await wait_for_texts(store, {"b.md": "b", "link.md": "a", "x/a.md": "a"})
        write(root, {"x/.gitignore": "a.md"})
        await wait_for_texts(store, {"b.md": "b"})
