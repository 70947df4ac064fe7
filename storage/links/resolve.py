"""Link resolution: path arithmetic, and finding a link's target document, without I/O."""

import posixpath
import re
import unicodedata
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from storage.analysis.translations import fold_lang
from storage.documents import MARKDOWN_EXTENSIONS

_EXTENSION = re.compile(f"(?:{'|'.join(map(re.escape, MARKDOWN_EXTENSIONS))})\\Z", re.I)
_DOTS = (".", "..")
_OPTIONAL_EXTENSIONS = ("", *MARKDOWN_EXTENSIONS)
_ATTACHMENT = re.compile(r"\.(?!\d+\Z)[a-z\d]{1,12}\Z", re.I)
# A note's name often has a dot, as in `project.ideas`, so fewer extensions count here.
_WIKI_ATTACHMENT = re.compile(r"\.(?:(?!\d+\Z)[a-z\d]{1,4}|canvas|drawio|excalidraw)\Z", re.I)


def fold(path: str) -> str:
    """Case-fold a path and normalize it to NFC, since macOS may store a name in either form."""
    return unicodedata.normalize("NFC", path.casefold())


def without_extension(path: str) -> str:
    return _EXTENSION.sub("", path)


def link_name(path: str) -> str:
    """Return the link name: the folded file name without its Markdown extension.

    A key has the same link name as every path that could resolve to it.
    """
    return without_extension(fold(path.rpartition("/")[2]))


def folder_of(key: str) -> str:
    return key.rpartition("/")[0].lstrip("/")


def has_dot_prefix(path: str) -> bool:
    """Whether the path is explicitly relative: it starts with `.` or `..`."""
    return path.partition("/")[0] in _DOTS


def is_folder(path: str) -> bool:
    return bool(path) and path.rpartition("/")[2] in ("", *_DOTS)


def join(folder: str, path: str) -> str:
    """Join a path to a folder and normalize it. It starts with `..` if it leaves the collection."""
    return posixpath.normpath(posixpath.join(folder, path))


def relative_path(path: str, folder: str) -> str:
    """Return the relative path from a folder to a path, both given from the collection's root."""
    origin, destination = (
        location.split("/") if location not in ("", ".") else [] for location in (folder, path)
    )
    shared = 0
    while shared < min(len(origin), len(destination) - 1) and origin[shared] == destination[shared]:
        shared += 1
    return "/".join([".."] * (len(origin) - shared) + destination[shared:]) or "."


def with_dot_prefix(path: str) -> str:
    return path if has_dot_prefix(path) else f"./{path}"


class LinkTarget(NamedTuple):
    """The identity of a document at either end of a link."""

    number: int
    key: str
    lang: str


class MatchMode(IntEnum):
    """How a path was matched to a key. Lower values are understood by more programs."""

    FROM_SOURCE = 0
    FROM_ROOT = 1
    BY_SUFFIX = 2


class Resolution(NamedTuple):
    """The document that a link resolves to, and how it was matched."""

    target: LinkTarget
    mode: MatchMode
    is_exact: bool
    """Whether the path matches the key in case too."""


class Resolver:
    """An in-memory index of link targets. For each link name it holds all documents or none."""

    def __init__(self, default_lang: str, targets: Iterable[LinkTarget] = ()) -> None:
        self._default_lang = default_lang
        self._by_path: dict[str, list[LinkTarget]] = {}
        self._by_tail: dict[str, list[str]] = {}
        """Sorted paths by both `name` and `folder/name`, since thousands may be named `index`."""
        for target in targets:
            self.add(target)

    def __len__(self) -> int:
        return len(self._by_path)

    def __iter__(self) -> Iterator[LinkTarget]:
        return (target for targets in self._by_path.values() for target in targets)

    def add(self, target: LinkTarget) -> None:
        path = fold(target.key).lstrip("/")
        if path not in self._by_path:
            for tail in {link_name(path), _tail(path)}:
                insort(self._by_tail.setdefault(tail, []), path)
        self._by_path.setdefault(path, []).append(target)

    def resolve(self, source: LinkTarget, path: str, *, is_wiki: bool) -> Resolution | None:
        """Resolve a path in Obsidian's order, but try a Markdown link first as a relative URL."""
        if not path:
            return Resolution(source, MatchMode.FROM_SOURCE, True)
        if is_folder(path) or link_name(path) not in self._by_tail:
            return None
        folder = folder_of(source.key)
        if path.startswith("/"):
            return self._match_path(join("", path.lstrip("/")), source, MatchMode.FROM_ROOT)
        if has_dot_prefix(path):
            return self._match_path(join(folder, path), source, MatchMode.FROM_SOURCE)
        beside = (
            None if is_wiki else self._match_path(join(folder, path), source, MatchMode.FROM_SOURCE)
        )
        return (
            beside
            or self._match_path(path, source, MatchMode.FROM_ROOT)
            or self._match_suffix(path, source)
        )

    def is_bare_name(self, path: str) -> bool:
        """Whether the path is a document's bare name: a fast test that it always resolves."""
        return (name := link_name(path)) in self._by_tail and name == fold(path)

    def _match_path(self, path: str, source: LinkTarget, mode: MatchMode) -> Resolution | None:
        folded = fold(path)
        targets = [
            target
            for extension in _OPTIONAL_EXTENSIONS
            for target in self._by_path.get(folded + extension, ())
        ]
        targets = [target for target in targets if link_name(target.key) == link_name(path)]
        return self._choose_best(targets, path, source, mode) if targets else None

    def _match_suffix(self, path: str, source: LinkTarget) -> Resolution | None:
        """Match by path suffix. Prefer the source's own folder, and then the shortest path."""
        folded = fold(path)
        suffixes = tuple(f"/{folded}{extension}" for extension in _OPTIONAL_EXTENSIONS)
        same_tail = self._by_tail.get(_tail(folded), [])
        if len(same_tail) == 1 and same_tail[0].endswith(suffixes):
            return self._choose_best(self._by_path[same_tail[0]], path, source, MatchMode.BY_SUFFIX)
        folder = fold(folder_of(source.key))
        # "0" is the character after "/".
        below = same_tail[
            bisect_left(same_tail, f"{folder}/") : bisect_left(same_tail, f"{folder}0")
        ]
        for candidates in (below, same_tail):
            if matching := [candidate for candidate in candidates if candidate.endswith(suffixes)]:
                shortest = min(map(len, matching))
                targets = [
                    target
                    for candidate in matching
                    if len(candidate) == shortest
                    for target in self._by_path[candidate]
                ]
                return self._choose_best(targets, path, source, MatchMode.BY_SUFFIX)
        return None

    def _choose_best(
        self, targets: list[LinkTarget], path: str, source: LinkTarget, mode: MatchMode
    ) -> Resolution:
        def is_exact(target: LinkTarget) -> bool:
            return target.key.endswith(path) or without_extension(target.key).endswith(path)

        def rank(target: LinkTarget) -> tuple[object, ...]:
            is_other_lang = fold_lang(target.lang) != fold_lang(source.lang)
            language = (is_other_lang, target.lang != self._default_lang, target.lang)
            return not is_exact(target), len(target.key), target.key, language

        best = min(targets, key=rank) if len(targets) > 1 else targets[0]
        return Resolution(best, mode, is_exact(best))


def _tail(folded: str) -> str:
    return without_extension("/".join(folded.rsplit("/", 2)[-2:]))


def could_be_document(source: LinkTarget, path: str, *, is_wiki: bool) -> bool:
    """Whether the path could name a document: not an attachment, a folder or an outside path."""
    if is_folder(path) or join(folder_of(source.key), path).startswith("../"):
        return False
    is_markdown = without_extension(path) != path
    return is_markdown or not (_WIKI_ATTACHMENT if is_wiki else _ATTACHMENT).search(path)
