"""Decide which paths under a folder are ignored: by gitignore rules, and a few built-in ones."""

import codecs
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import re2

from storage.documents import DOCUMENT_EXTENSIONS
from storage.errors import Failure, TooLarge
from storage.files import NO_SIGNATURE, file_signature
from storage.folders import git_config, wildmatch
from storage.folders.git_config import GIT_NAME, IgnoreSettings, Repository

FILE_NAME = ".gitignore"
_NODE_MODULES = "node_modules"
_MAX_MATCHER_BYTES = 64 * 2**20
_ARBITRARY_NAME = "\x01" * 32
"""A file name that only a catch-all pattern matches."""
_LITERAL_PREFIX = re.compile(rb"[^*?\[\\]*")
_LITERAL_EXTENSION = re.compile(rb"\.\w+\Z")


class Ignored(NamedTuple):
    """Why a path is ignored."""

    reason: str
    depth: int = 0
    """How many leading parts of the path name the location of the cause.

    That location is the folder with the rule, the worktree or the link. The depth is 0 for a rule
    in the root or outside it.
    """


class _Rule(NamedTuple):
    ignores: bool
    is_for_folders: bool
    glob: bytes


class _RuleFile:
    """One file of patterns. RE2 tries them all in one pass, in time linear in the path."""

    def __init__(self, data: bytes, settings: IgnoreSettings, base: str) -> None:
        self.base = base
        """The prefix of the paths that the patterns apply to."""
        self.root_prefix = ""
        """For a rule file above the root, the path from its folder to the root."""
        self._settings = settings
        options = wildmatch.options()
        options.max_mem = _MAX_MATCHER_BYTES
        self._patterns = re2.Set.FullMatchSet(options)
        self._rules: dict[int, _Rule] = {}
        try:
            for line in _parse_patterns(data):
                with suppress(ValueError):  # To git, a malformed pattern matches nothing.
                    regex, rule = _translate(line, settings.ignore_case)
                    self._rules[self._patterns.Add(regex)] = rule
            self._patterns.Compile()
        except re2.error:
            raise TooLarge("it has too many patterns") from None

    def find_rule(self, path: str, *, is_folder: bool) -> _Rule | None:
        last_first = (self._rules[index] for index in sorted(self._matches(path), reverse=True))
        return next((rule for rule in last_first if is_folder or not rule.is_for_folders), None)

    def drop_catch_alls(self) -> None:
        """Drop the patterns that match whatever is in the root, such as `*`."""
        for index in self._matches(_ARBITRARY_NAME):
            del self._rules[index]

    def rules_last_first(self) -> Iterator[tuple[_Rule, bool]]:
        """Yield each rule, with whether it matches every file in the root."""
        # The second name rules out a class, such as `[!a-z]*`, that matches only the first.
        catch_alls = set(self._matches(_ARBITRARY_NAME)).intersection(self._matches("a"))
        for index, rule in reversed(self._rules.items()):
            yield rule, index in catch_alls and not rule.is_for_folders

    def may_match_documents(self, rule: _Rule) -> bool:
        """Whether a rule could match a Markdown file, or a folder, under the root."""
        glob = rule.glob.lower()
        if glob.rpartition(b"/")[2].startswith(b"."):
            return False
        extension = None if rule.is_for_folders else _LITERAL_EXTENSION.search(glob)
        if extension and extension[0].decode() not in DOCUMENT_EXTENSIONS:
            return False
        literal = _LITERAL_PREFIX.match(glob.removeprefix(b"/")) if b"/" in glob else None
        prefix, root_prefix = literal[0] if literal else b"", os.fsencode(self.root_prefix).lower()
        return prefix.startswith(root_prefix) or root_prefix.startswith(prefix)

    def _matches(self, path: str) -> list[int]:
        path = self.root_prefix + path.removeprefix(self.base)
        if self._settings.precompose_unicode:
            path = unicodedata.normalize("NFC", path)
        subject = os.fsencode(path).lower() if self._settings.ignore_case else os.fsencode(path)
        return [index for index in self._patterns.Match(subject) or () if index in self._rules]


class _Rules(NamedTuple):
    """The rules in force in one folder."""

    files: tuple[_RuleFile, ...] = ()
    """The rule files, from the lowest precedence to the highest."""
    settings: IgnoreSettings = IgnoreSettings()

    def match(self, path: str, *, is_folder: bool) -> Ignored | None:
        for file in reversed(self.files):
            if rule := file.find_rule(path, is_folder=is_folder):
                return (
                    Ignored("a gitignore rule matches it", file.base.count("/"))
                    if rule.ignores
                    else None
                )
        return None

    def ignores_every_document(self) -> bool:
        """Whether a catch-all ignores the root's files, and is not the start of an allowlist."""
        for file in reversed(self.files):
            for rule, is_catch_all in file.rules_last_first():
                if is_catch_all:
                    return rule.ignores
                if not rule.ignores and file.may_match_documents(rule):
                    return False
        return False


class IgnoreRules:
    """The ignore rules for one pass over a folder. Each rule file is read once.

    Paths are relative to the root. Every method blocks, and raises a `Failure` if a rule file
    cannot be used.
    """

    def __init__(self, root: Path, read: Callable[[Path], bytes]) -> None:
        self.sources: dict[Path, str] = {}
        """The signatures of the files that affect the rules but cause no event in the folder."""
        self._root = Path(os.path.realpath(root))
        self._read = read
        self._rules: dict[str, _Rules | Failure] = {}
        self._repositories: dict[str, Repository | None] = {}
        self._folders: dict[str, Ignored | None] = {"": None}

    def load(self, folder: str) -> None:
        """Read the rules in force in the folder, to learn whether they can be used."""
        self._rules_in(folder)

    def match_name(self, path: str, *, is_folder: bool) -> Ignored | None:
        """Check the last part of a path, whose parent folders are known not to be ignored."""
        parent, _, name = path.rpartition("/")
        if is_folder and name == _NODE_MODULES:
            return Ignored(f"it is in {_NODE_MODULES}")
        if ignored := self._rules_in(parent).match(path, is_folder=is_folder):
            return ignored
        if is_folder and (nested := self._repository_in(path)) and nested.is_linked_worktree:
            return Ignored("it is in a nested git worktree", path.count("/") + 1)
        return None

    def match_link(self, path: str) -> Ignored | None:
        """Check the target of a symbolic link. One outside the root is refused on reading."""
        if not os.path.islink(self._root / path):  # noqa: PTH114 - it never raises
            return None
        target = Path(os.path.realpath(self._root / path))
        if self._root not in target.parents:
            return None
        key = target.relative_to(self._root).as_posix()
        if is_hidden(key) or self._match_path(key):
            return Ignored("it is a link to a hidden or ignored file", path.count("/") + 1)
        return None

    def match_file(self, key: str) -> Ignored | None:
        """Check a file, which need not exist, with its parent folders and any link target."""
        if is_hidden(key):
            return None  # No file was ever read under such a key.
        return self.match_link(key) or self._match_path(key)

    def _match_path(self, key: str) -> Ignored | None:
        for folder in _folders_down_to(key.rpartition("/")[0]):
            if folder not in self._folders:
                self._folders[folder] = self.match_name(folder, is_folder=True)
            if ignored := self._folders[folder]:
                return ignored
        return self.match_name(key, is_folder=False)

    def _rules_in(self, folder: str) -> _Rules:
        if folder not in self._rules:
            try:
                self._rules[folder] = self._read_rules(folder)
            except Failure as failure:
                self._rules[folder] = failure
        if isinstance(rules := self._rules[folder], Failure):
            raise rules.with_traceback(None)
        return rules

    def _read_rules(self, folder: str) -> _Rules:
        base = folder and f"{folder}/"
        if not folder:
            rules = self._rules_above_root()
        else:
            rules = self._rules_in(folder.rpartition("/")[0])
            if repository := self._repository_in(folder):
                rules = self._with_repository(rules, repository, base)
        return self._with_gitignore(rules, self._root / folder, base)

    def _rules_above_root(self) -> _Rules:
        tops = (self._root, *self._root.parents)
        found = (git_config.find_repository(top, self._read_source) for top in tops)
        if not (repository := next(filter(None, found), None)):
            return _Rules()
        rules = self._with_repository(_Rules(), repository, "")
        folder, is_root_ignored = repository.top, False
        for name in self._root.relative_to(repository.top).parts:
            rules = self._with_gitignore(rules, folder, "")
            folder /= name
            is_root_ignored |= rules.match(name, is_folder=True) is not None
            for file in rules.files:
                file.root_prefix += f"{name}/"
        if self._root != repository.top:  # `notes/*` ignores a folder without matching its name.
            is_root_ignored |= rules.ignores_every_document()
        if is_root_ignored:
            # The user named this folder, so it is served. Narrower rules still apply inside it.
            for file in rules.files:
                file.drop_catch_alls()
        return rules

    def _with_repository(self, outer: _Rules, repository: Repository, base: str) -> _Rules:
        rules = outer._replace(
            settings=git_config.read_ignore_settings(repository, self._read_source)
        )
        for path in rules.settings.exclude_files:
            self.sources.setdefault(path, _read_signature(path))
            rules = self._with_file(rules, path, base)
        return rules

    def _with_gitignore(self, rules: _Rules, folder: Path, base: str) -> _Rules:
        path = folder / FILE_NAME
        if not base:
            self.sources.setdefault(path, _read_signature(path))
        is_link = os.path.islink(path)  # noqa: PTH114 - it never raises
        return rules if is_link else self._with_file(rules, path, base)  # Git follows no such link.

    def _with_file(self, rules: _Rules, path: Path, base: str) -> _Rules:
        if not os.path.isfile(path):  # noqa: PTH113 - it never raises
            return rules
        try:
            file = _RuleFile(self._read(path), rules.settings, base)
        except Failure as failure:
            raise self._unusable_error(path, failure) from None
        return rules._replace(files=(*rules.files, file))

    def _repository_in(self, folder: str) -> Repository | None:
        if folder not in self._repositories:
            top = self._root / folder
            is_top = os.path.lexists(top / GIT_NAME)
            found = git_config.find_repository(top, self._read_source) if is_top else None
            self._repositories[folder] = found
        return self._repositories[folder]

    def _read_source(self, path: Path) -> bytes | None:
        self.sources.setdefault(path, _read_signature(path))
        try:
            return self._read(path) if os.path.isfile(path) else None  # noqa: PTH113
        except Failure as failure:
            raise self._unusable_error(path, failure) from None

    def _unusable_error(self, path: Path, failure: Failure) -> Failure:
        shown = path.relative_to(self._root) if path.is_relative_to(self._root) else path
        name = bytes(shown).decode(errors="replace")
        return type(failure)(f"{name} cannot be used: {failure}")


def read_signatures(paths: Iterable[Path]) -> dict[Path, str]:
    """Return what `have_changed` needs to detect a change to some files. Blocks."""
    return {path: _read_signature(path) for path in paths}


def have_changed(sources: dict[Path, str]) -> bool:
    """Whether any of `IgnoreRules.sources` has changed, appeared or disappeared. Blocks."""
    return any(_read_signature(path) != signature for path, signature in sources.items())


def is_hidden(key: str) -> bool:
    """Whether a part of the path is empty or starts with a dot."""
    return any(name[:1] in ("", ".") for name in key.split("/"))


def _read_signature(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            return file_signature(path.stat())
    return NO_SIGNATURE


def _folders_down_to(folder: str) -> Iterator[str]:
    names = folder.split("/")
    return ("/".join(names[:count]) for count in range(1, len(names) + 1))


def _parse_patterns(data: bytes) -> Iterator[bytes]:
    """Yield the patterns of a rule file, without comments and unescaped trailing spaces."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # PowerShell writes UTF-16. Git cannot read it, but its author meant the rules to apply.
        data = data.decode("utf-16", errors="replace").encode()
    for raw_line in data.removeprefix(codecs.BOM_UTF8).split(b"\n"):
        line = raw_line.removesuffix(b"\r").partition(b"\0")[0]
        trimmed = line.rstrip(b" ")
        backslashes = len(trimmed) - len(trimmed.rstrip(b"\\"))
        if trimmed and not line.startswith(b"#"):
            yield line[: len(trimmed) + backslashes % 2]


def _translate(line: bytes, ignore_case: bool) -> tuple[bytes, _Rule]:
    """Return a pattern's expression and its effect. Raises `ValueError` if it is malformed."""
    glob = line.removeprefix(b"!").removesuffix(b"/")
    rule = _Rule(ignores=not line.startswith(b"!"), is_for_folders=line.endswith(b"/"), glob=glob)
    if b"/" not in glob:
        name = wildmatch.to_regex(glob, ignore_case=ignore_case, globstar=False)
        return b"(?:.*/)?" + name, rule
    glob = glob.removeprefix(b"/")
    # Git matches the literal prefix apart from the rest, so `a**/b` also matches `a/x/b`. Newer
    # versions do not. A file is ignored if either interpretation ignores it.
    prefix = _LITERAL_PREFIX.match(glob)
    split = prefix.end() if prefix and rule.ignores else 0
    parts = (
        wildmatch.to_regex(part, ignore_case=ignore_case) for part in (glob[:split], glob[split:])
    )
    return b"".join(parts), rule
