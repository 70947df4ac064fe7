"""Find a git repository and read the settings that decide what it ignores. Everything blocks.

Git is not run for this: it may not be installed, and it refuses other users' repositories.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import re2

from storage.errors import Invalid
from storage.folders import wildmatch

GIT_NAME = ".git"

ReadFile = Callable[[Path], bytes | None]
"""Reads a regular file, or returns None if there is none. Raises a `Failure` if unreadable."""

_Setting = tuple[str, str | None]
"""A full name, such as `core.ignorecase`, and its value. A name without `=` has None."""

_MAX_INCLUDE_DEPTH = 10
_MAX_INCLUDES = 1000
_BLANK = re.compile(r"(?:[ \t\r\n]+|[#;][^\n]*)*+")
_SECTION = re.compile(r'\[([A-Za-z0-9.-]+)(?:[ \t]+"((?:[^"\\\n]|\\.)*+)")?\]')
_VARIABLE = re.compile(r"([A-Za-z][A-Za-z0-9-]*)[ \t]*(?:(=)|(?=\n))")
_ESCAPES = {"\n": "", "n": "\n", "t": "\t", "b": "\b", '"': '"', "\\": "\\"}


class Repository(NamedTuple):
    """The locations of a git repository or of one of its worktrees."""

    top: Path
    """The top folder of the working tree."""
    git_dir: Path
    common_dir: Path
    """The folder that all worktrees share, which holds `config` and `info/exclude`."""

    @property
    def is_linked_worktree(self) -> bool:
        # The name shows this even if the main repository is not mounted, as in a container.
        return self.git_dir != self.common_dir or self.git_dir.parent.name == "worktrees"


class IgnoreSettings(NamedTuple):
    """The git settings that affect which files are ignored."""

    exclude_files: tuple[Path, ...] = ()
    """The rule files besides `.gitignore`, from the lowest precedence to the highest."""
    ignore_case: bool = False
    precompose_unicode: bool = False


def find_repository(folder: Path, read: ReadFile) -> Repository | None:
    """Return the repository whose working tree has exactly this folder as its top."""
    git_dir = folder / GIT_NAME
    if (pointer := read(git_dir)) and pointer.startswith(b"gitdir: "):
        git_dir = _resolve(folder, pointer.removeprefix(b"gitdir: "))
    elif read(git_dir / "HEAD") is None:
        return None
    common = read(git_dir / "commondir")
    return Repository(folder, git_dir, _resolve(git_dir, common) if common else git_dir)


def read_ignore_settings(repository: Repository, read: ReadFile) -> IgnoreSettings:
    """Read a repository's ignore settings. Raises a `Failure` for an unusable config file."""
    settings = _ConfigLoader(repository, read).load()
    default = str(_xdg_folder() / "ignore")
    excludes = settings.get("core.excludesfile", default)
    global_file = (repository.top / _expand_home(excludes),) if excludes else ()
    return IgnoreSettings(
        (*global_file, repository.common_dir / "info/exclude"),
        _is_true(settings.get("core.ignorecase", "")),
        _is_true(settings.get("core.precomposeunicode", "")),
    )


class _ConfigLoader:
    """The system, global, repository and environment configuration, with their includes."""

    def __init__(self, repository: Repository, read: ReadFile) -> None:
        self._repository = repository
        self._read = read
        self._remote_urls: list[str] = []
        self._includes = 0

    def load(self) -> dict[str, str | None]:
        settings = list(self._read_all())
        # An include may depend on a remote that a later file defines, which takes a second pass.
        self._remote_urls = [
            url for name, url in settings if url and re.fullmatch(r"remote\..*\.url", name)
        ]
        return dict(self._read_all() if self._remote_urls else settings)

    def _read_all(self) -> Iterator[_Setting]:
        environment = os.environ
        if not _is_true(environment.get("GIT_CONFIG_NOSYSTEM", "")):
            yield from self._read_file(Path(environment.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig")))
        if "GIT_CONFIG_GLOBAL" in environment:
            yield from self._read_file(Path(environment["GIT_CONFIG_GLOBAL"]))
        else:
            yield from self._read_file(_xdg_folder() / "config")
            yield from self._read_file(_expand_home("~/.gitconfig"))
        local = list(self._read_file(self._repository.common_dir / "config"))
        yield from local
        if _is_true(dict(local).get("extensions.worktreeconfig", "")):
            yield from self._read_file(self._repository.git_dir / "config.worktree")
        with suppress(ValueError, KeyError):
            for index in range(int(environment.get("GIT_CONFIG_COUNT", "0"))):
                name = environment[f"GIT_CONFIG_KEY_{index}"].lower()
                yield name, environment[f"GIT_CONFIG_VALUE_{index}"]

    def _read_file(self, path: Path, depth: int = 0) -> Iterator[_Setting]:
        if (data := self._read(path)) is None:
            return
        self._includes += bool(depth)
        if depth > _MAX_INCLUDE_DEPTH or self._includes > _MAX_INCLUDES:
            raise Invalid(f"git's configuration has too many includes, at {str(path)!a}")
        try:
            settings = list(_parse(os.fsdecode(data)))
        except ValueError:
            raise Invalid(f"git's configuration file {str(path)!a} is malformed") from None
        for name, value in settings:
            yield name, value
            conditional = re.fullmatch(r"includeif\.(.*)\.path", name)
            if value and (
                name == "include.path"
                or (conditional and self._is_condition_met(conditional[1], path))
            ):
                yield from self._read_file(path.parent / _expand_home(value), depth + 1)

    def _is_condition_met(self, condition: str, config_file: Path) -> bool:
        """Evaluate the condition of an `includeIf` section."""
        kind, _, glob = condition.partition(":")
        git_dir = self._repository.git_dir
        if kind == "hasconfig" and glob.startswith("remote.*.url:"):
            return any(_matches(glob.partition(":")[2], url) for url in self._remote_urls)
        if glob.endswith("/"):
            glob += "**"
        if kind == "onbranch":
            head = os.fsdecode(self._read(git_dir / "HEAD") or b"").strip()
            branch = head.removeprefix("ref: refs/heads/")
            return branch != head and _matches(glob, branch)
        if kind not in ("gitdir", "gitdir/i"):
            return False
        if glob.startswith(("~", "./")):
            first, slash, rest = glob.partition("/")
            base = config_file.resolve().parent if first == "." else _expand_home(first).resolve()
            glob = re.sub(r"[*?\[\\]", r"\\\g<0>", str(base)) + slash + rest
        elif not glob.startswith("/"):
            glob = f"**/{glob}"
        spellings = (str(git_dir), os.path.realpath(git_dir))
        return any(_matches(glob, path, ignore_case=kind == "gitdir/i") for path in spellings)


def _parse(text: str) -> Iterator[_Setting]:
    """Parse git's configuration syntax. Raises `ValueError` if it is malformed."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n") + "\n\n"
    section, position = "", 0
    while (blank := _BLANK.match(text, position)) and (position := blank.end()) < len(text):
        if header := _SECTION.match(text, position):
            section, position = header[1].lower(), header.end()
            if header[2] is not None:
                section += "." + re.sub(r"\\(.)", r"\1", header[2])
        elif variable := _VARIABLE.match(text, position):
            value, position = (
                _parse_value(text, variable.end()) if variable[2] else (None, variable.end())
            )
            yield f"{section}.{variable[1].lower()}", value
        else:
            raise ValueError("expected a section or a variable")


def _parse_value(text: str, position: int) -> tuple[str, int]:
    """Parse a value from after its `=`. Return it, and the position where it ends."""
    characters: list[str] = []
    length, is_quoted = 0, False
    while (character := text[position]) != "\n" and (is_quoted or character not in "#;"):
        position += 1
        if character in " \t\r" and not is_quoted:
            if length:
                characters.append(character)
            continue
        if character == '"':
            is_quoted = not is_quoted
        elif character != "\\":
            characters.append(character)
        elif text[position] in _ESCAPES:
            characters += _ESCAPES[text[position]]
            position += 1
        else:
            raise ValueError("unknown escape sequence")
        length = len(characters)
    if is_quoted:
        raise ValueError("unclosed quotation")
    return "".join(characters[:length]).partition("\0")[0], position


def _matches(glob: str, text: str, *, ignore_case: bool = False) -> bool:
    subject = os.fsencode(text).lower() if ignore_case else os.fsencode(text)
    with suppress(ValueError, re2.error):
        regex = wildmatch.to_regex(os.fsencode(glob), ignore_case=ignore_case)
        return re2.fullmatch(regex, subject, wildmatch.options()) is not None
    return False


def _is_true(value: str | None) -> bool:
    return value is None or value.lower() not in ("", "0", "false", "no", "off")


def _resolve(base: Path, line: bytes) -> Path:
    path = os.fsdecode(line.rstrip(b"\r\n").partition(b"\0")[0])
    return Path(os.path.realpath(base / path))


def _xdg_folder() -> Path:
    return _expand_home(os.environ.get("XDG_CONFIG_HOME") or "~/.config") / "git"


def _expand_home(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - pathlib raises for an unknown user
