"""The scope of a search: a selection of documents, narrowed by a glob on their keys."""

import re
import unicodedata
from dataclasses import dataclass

import re2

from storage import filters
from storage.analysis.translations import fold_lang
from storage.documents import Document
from storage.errors import Invalid, TooLarge
from storage.folders import wildmatch
from storage.read.records import key_variants
from storage.read.selection import Selection

_MAX_GLOB_LENGTH = 1000
_MAX_ALTERNATIVES = 100
_INNERMOST_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_LITERAL_FOLDERS = re.compile(r"[^*?\[{\\]*/")


class Glob:
    """A glob on keys, as in ripgrep.

    Without a `/` before its end, it matches at any depth. `{a,b}` lists alternatives, a final `/`
    selects what is in a folder, and a leading `!` selects the keys that the rest does not.
    """

    def __init__(self, source: str) -> None:
        if len(source) > _MAX_GLOB_LENGTH:
            raise TooLarge(f"a glob takes at most {_MAX_GLOB_LENGTH:,} characters")
        self._is_negated = source.startswith("!")
        glob = unicodedata.normalize("NFC", re.sub(r"\A!?(?:\.(?=/))?", "", source))
        folders = None if self._is_negated else _LITERAL_FOLDERS.match(glob.removesuffix("/"))
        self.key_prefix = folders[0] if folders and not glob.startswith("/") else ""
        """The folders that every matching key starts with."""
        self._alternatives = re2.Set.FullMatchSet(wildmatch.options())
        try:
            for alternative in _expand_braces(glob):
                self._alternatives.Add(self._to_regex(alternative.encode()))
            self._alternatives.Compile()
        except ValueError as error:
            raise Invalid(f"the glob is invalid: {error}") from None
        except re2.error:
            raise TooLarge("the glob is too large: use fewer alternatives") from None

    def matches(self, key: str) -> bool:
        is_match = self._alternatives.Match(unicodedata.normalize("NFC", key).encode())
        return bool(is_match) != self._is_negated

    def _to_regex(self, glob: bytes) -> bytes:
        above = b"/?" if glob.startswith(b"/") else b"" if b"/" in glob[:-1] else b"(?:.*/)?"
        below = b"/.*" if glob.endswith(b"/") else b"(?:/.*)?" if self._is_negated else b""
        return above + wildmatch.to_regex(glob.strip(b"/"), ignore_case=False) + below


@dataclass(frozen=True, slots=True)
class Scope:
    selection: Selection
    glob: Glob | None = None
    start: tuple[str, str] = ("", "")
    """The collection and key at which a resumed scan starts."""

    def includes(self, document: Document) -> bool:
        """Whether a document that is not stored passes the filters on keys, languages and meta."""
        selection, lang = self.selection, f"{fold_lang(document.lang)}-"
        conditions = (*filters.from_filter_meta(selection.filter_meta), *selection.conditions)
        return (
            document.key.startswith(tuple(key_variants(selection.key_prefix)))
            and (self.glob is None or self.glob.matches(document.key))
            and any(lang.startswith(f"{fold_lang(tag)}-") for tag in selection.langs or [lang[:-1]])
            and all(condition.holds_for(document) for condition in conditions)
        )


def _expand_braces(glob: str) -> list[str]:
    pending, expanded = [glob], []
    while pending:
        glob = pending.pop()
        if braces := _INNERMOST_BRACES.search(glob):
            before, after = glob[: braces.start()], glob[braces.end() :]
            pending += [before + choice + after for choice in braces[1].split(",")]
        else:
            expanded.append(glob)
        if len(pending) + len(expanded) > _MAX_ALTERNATIVES:
            raise TooLarge(f"a glob takes at most {_MAX_ALTERNATIVES} alternatives")
    return expanded
