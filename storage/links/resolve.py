"""Which document a link leads to. No I/O happens here.

Keys and the targets of links, as paths.
"""

import posixpath
import re
import unicodedata
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from storage.documents import MARKDOWN_EXTENSIONS
from storage.read.records import fold_lang

_EXTENSION = re.compile(f"(?:{'|'.join(map(re.escape, MARKDOWN_EXTENSIONS))})\\Z", re.I)
_DOTS = (".", "..")


def fold(path: str) -> str:
    """Without case, and with accents composed, since macOS may store a name either way."""
    return unicodedata.normalize("NFC", path.casefold())


def without_extension(path: str) -> str:
    return _EXTENSION.sub("", path)


def name_of(path: str) -> str:
    """What a key shares with every target that could lead to it."""
    return without_extension(fold(path.rpartition("/")[2]))


def folder_of(key: str) -> str:
    return key.rpartition("/")[0].lstrip("/")


def is_dotted(path: str) -> bool:
    """Whether the path says that it starts from its document's folder."""
    return path.partition("/")[0] in _DOTS


def is_folder(path: str) -> bool:
    return bool(path) and path.rpartition("/")[2] in ("", *_DOTS)


def joined(folder: str, path: str) -> str:
    """From the root. It starts with `..` if it leads out of the collection."""
    return posixpath.normpath(posixpath.join(folder, path))


def relative(path: str, folder: str) -> str:
    """The way from a folder to a path, both from the root."""
    here, there = (each.split("/") if each not in ("", ".") else [] for each in (folder, path))
    shared = 0
    while shared < min(len(here), len(there) - 1) and here[shared] == there[shared]:
        shared += 1
    return "/".join([".."] * (len(here) - shared) + there[shared:]) or "."


def dotted(path: str) -> str:
    return path if is_dotted(path) else f"./{path}"


_ENDINGS = ("", *MARKDOWN_EXTENSIONS)
_FILE = re.compile(r"\.(?!\d+\Z)[a-z\d]{1,12}\Z", re.I)
# A note's name often has a dot, as in `project.ideas`, so fewer endings count in a wikilink.
_WIKI_FILE = re.compile(r"\.(?:(?!\d+\Z)[a-z\d]{1,4}|canvas|drawio|excalidraw)\Z", re.I)


class LinkTarget(NamedTuple):
    """A document, as links see it."""

    number: int
    key: str
    lang: str


class Way(IntEnum):
    """How a path was read. The earlier ways are the ones that more programs understand."""

    FROM_SOURCE = 0
    FROM_ROOT = 1
    BY_ENDING = 2


class Found(NamedTuple):
    entry: LinkTarget
    way: Way
    is_exact: bool
    """Whether the case agrees."""


class Resolver:
    """Knows some of a collection's documents: for each name, all or none."""

    def __init__(self, default_lang: str, entries: Iterable[LinkTarget] = ()) -> None:
        self._default_lang = default_lang
        self._by_path: dict[str, list[LinkTarget]] = {}
        self._by_tail: dict[str, list[str]] = {}
        """Sorted, under both `name` and `folder/name`, since thousands may be called `index`."""
        for entry in entries:
            self.add(entry)

    def __len__(self) -> int:
        return len(self._by_path)

    def __iter__(self) -> Iterator[LinkTarget]:
        return (entry for entries in self._by_path.values() for entry in entries)

    def add(self, entry: LinkTarget) -> None:
        path = fold(entry.key).lstrip("/")
        if path not in self._by_path:
            for tail in {name_of(path), _tail(path)}:
                insort(self._by_tail.setdefault(tail, []), path)
        self._by_path.setdefault(path, []).append(entry)

    def resolve(self, source: LinkTarget, path: str, *, is_wiki: bool) -> Found | None:
        """In Obsidian's order, but a Markdown link first looks beside its source, as URLs do."""
        if not path:
            return Found(source, Way.FROM_SOURCE, True)
        if is_folder(path) or name_of(path) not in self._by_tail:
            return None
        folder = folder_of(source.key)
        if path.startswith("/"):
            return self._at(joined("", path.lstrip("/")), source, Way.FROM_ROOT)
        if is_dotted(path):
            return self._at(joined(folder, path), source, Way.FROM_SOURCE)
        beside = None if is_wiki else self._at(joined(folder, path), source, Way.FROM_SOURCE)
        return beside or self._at(path, source, Way.FROM_ROOT) or self._ending_with(path, source)

    def is_a_name(self, path: str) -> bool:
        """A document's bare name leads somewhere from any source, and this is quick to tell."""
        return (name := name_of(path)) in self._by_tail and name == fold(path)

    def _at(self, path: str, source: LinkTarget, way: Way) -> Found | None:
        folded = fold(path)
        entries = [entry for end in _ENDINGS for entry in self._by_path.get(folded + end, ())]
        entries = [each for each in entries if name_of(each.key) == name_of(path)]
        return self._best(entries, path, source, way) if entries else None

    def _ending_with(self, path: str, source: LinkTarget) -> Found | None:
        folded = fold(path)
        endings = tuple(f"/{folded}{end}" for end in _ENDINGS)
        alike = self._by_tail.get(_tail(folded), [])
        if len(alike) == 1 and alike[0].endswith(endings):
            return self._best(self._by_path[alike[0]], path, source, Way.BY_ENDING)
        folder = fold(folder_of(source.key))
        # "0" is the character after "/".
        below = alike[bisect_left(alike, f"{folder}/") : bisect_left(alike, f"{folder}0")]
        for candidates in (below, alike):
            if fitting := [each for each in candidates if each.endswith(endings)]:
                shortest = min(map(len, fitting))
                entries = [
                    e for each in fitting if len(each) == shortest for e in self._by_path[each]
                ]
                return self._best(entries, path, source, Way.BY_ENDING)
        return None

    def _best(self, entries: list[LinkTarget], path: str, source: LinkTarget, way: Way) -> Found:
        def is_exact(entry: LinkTarget) -> bool:
            return entry.key.endswith(path) or without_extension(entry.key).endswith(path)

        def rank(entry: LinkTarget) -> tuple[object, ...]:
            is_other_lang = fold_lang(entry.lang) != fold_lang(source.lang)
            language = (is_other_lang, entry.lang != self._default_lang, entry.lang)
            return not is_exact(entry), len(entry.key), entry.key, language

        best = min(entries, key=rank) if len(entries) > 1 else entries[0]
        return Found(best, way, is_exact(best))


def _tail(folded: str) -> str:
    return without_extension("/".join(folded.rsplit("/", 2)[-2:]))


def could_be_a_document(source: LinkTarget, path: str, *, is_wiki: bool) -> bool:
    """False for an attachment, a folder, and whatever lies outside the collection."""
    if is_folder(path) or joined(folder_of(source.key), path).startswith("../"):
        return False
    is_markdown = without_extension(path) != path
    return is_markdown or not (_WIKI_FILE if is_wiki else _FILE).search(path)
