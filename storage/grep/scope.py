"""The scope of a search: a selection of documents, narrowed by a glob on their keys."""

import unicodedata
from dataclasses import dataclass

import re2

from storage.errors import Invalid
from storage.folders import wildmatch
from storage.read.documents import Selection


class Glob:
    """A glob on keys, with the rules of `.gitignore`: without a `/`, it matches at any depth."""

    def __init__(self, source: str) -> None:
        glob = unicodedata.normalize("NFC", source).encode()
        try:
            expression = wildmatch.to_regex(glob.strip(b"/"), ignore_case=False)
        except ValueError as error:
            raise Invalid(f"the glob is invalid: {error}") from None
        prefix = b"" if b"/" in glob.rstrip(b"/") else b"(?:.*/)?"
        self._regex = re2.compile(prefix + expression + b"(?:/.*)?", wildmatch.options())

    def matches(self, key: str) -> bool:
        return bool(self._regex.fullmatch(unicodedata.normalize("NFC", key).encode()))


@dataclass(frozen=True, slots=True)
class Scope:
    selection: Selection
    glob: Glob | None = None
