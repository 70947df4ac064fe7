"""Document suggestions: the documents whose file name, title, alias or key resembles some text."""

import asyncio
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz import fuzz, process

from storage.db.engine import Reader, Row, placeholders
from storage.documents import Document
from storage.links import paths
from storage.read.documents import DocumentReader, DocumentSort, Selection

_ALIAS_FIELDS = ("aliases", "alias")
_NAME_FIELDS = ("title", "Title", "TITLE", *_ALIAS_FIELDS)
_ACCENTS = re.compile("[\u0300-\u036f]+")
_SEPARATORS = b"\t\r\n/_.,:()-"
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_MIN_SIMILARITY = 80


class Suggestion(NamedTuple):
    """A suggested document, with its alias if that is the name that matched."""

    document: Document
    alias: str | None = None


async def suggest(
    database: Reader, documents: DocumentReader, selection: Selection, typed: str, limit: int
) -> list[Suggestion]:
    """Return the best matches of a partly typed name, or for none the recently changed documents.

    It reads every selected name, and no text.
    """
    if not typed.strip():
        recent = await documents.list_documents(
            selection, DocumentSort.UPDATED_AT, ascending=False, limit=limit, offset=0
        )
        return list(map(Suggestion, recent))
    condition, parameters = await documents.where(selection, reads_meta=True)
    headings = await database.fetch(
        f"""SELECT d.number, d.key, d.link_name, r.heading FROM documents d
        JOIN revisions r ON r.revision = d.revision WHERE {condition}""",
        parameters,
    )
    fields = await database.fetch(
        f"""SELECT d.number, d.key, m.name, m.value FROM documents d
        JOIN document_meta m ON m.document = d.number
        WHERE {condition} AND m.name IN ({placeholders(_NAME_FIELDS)})""",
        (*parameters, *_NAME_FIELDS),
    )
    if not headings:
        return []
    best = await asyncio.to_thread(lambda: _Names(headings, fields).best(typed, limit))
    return [
        Suggestion(document, best[document.number])
        for document in await documents.by_number(best, with_body=False)
    ]


class _Names:
    """Every name of some documents, as parallel lists: file names, headings, titles, aliases."""

    def __init__(self, headings: Sequence[Row], fields: Sequence[Row]) -> None:
        titled = [row for row in headings if row[3]]
        aliases = [row for row in fields if row[2] in _ALIAS_FIELDS]
        titles = [row for row in fields if row[2] not in _ALIAS_FIELDS]
        others = [*titled, *titles, *aliases]
        self._rows = [*headings, *others]
        self._first_alias = len(self._rows) - len(aliases)
        self._names = _normalize([row[2] for row in headings] + [row[3] for row in others])

    def best(self, typed: str, limit: int) -> dict[int, str | None]:
        """Return the numbers of the best documents, each with its alias if that matched."""
        best: dict[int, str | None] = {}
        [phrase] = _normalize([paths.without_extension(typed.strip())])
        for index in self._rank(phrase) if phrase.strip() else ():
            number, _, _, name = self._rows[index]
            best.setdefault(number, name if index >= self._first_alias else None)
            if len(best) == limit:
                break
        return best

    def _rank(self, phrase: bytes) -> Iterator[int]:
        """Yield the matching names in tiers, each of which is computed only if it is reached."""
        names, words = self._names, sorted(set(phrase.split()), key=len, reverse=True)
        word_starts, start = [b" " + word for word in words], phrase.rstrip()
        in_name = _containing(words, names, range(len(names)))
        yield from self._shortest_first(index for index in in_name if names[index] == phrase)
        yield from self._shortest_first(i for i in in_name if names[i].startswith(start))
        yield from self._shortest_first(_containing(word_starts, names, in_name))

        with_keys = _normalize([row[1] for row in self._rows])
        with_keys = [key + name for key, name in zip(with_keys, names, strict=True)]
        anywhere = _containing(words, with_keys, range(len(names)))

        def by_missing_words(index: int) -> tuple[int, bool, int]:
            missing = len([word for word in words if word not in names[index]])
            return missing, index >= self._first_alias, len(self._rows[index][1])

        yield from sorted(_containing(word_starts, with_keys, anywhere), key=by_missing_words)
        yield from sorted(anywhere, key=by_missing_words)
        if not anywhere:  # Allow for a typo, in a name that may be unfinished.
            beginnings = [name[: len(phrase)] for name in names]
            similar = process.extract(
                start, beginnings, scorer=fuzz.ratio, score_cutoff=_MIN_SIMILARITY, limit=None
            )
            similar.sort(key=lambda found: (-found[1], len(names[found[2]])))
            yield from (index for _, _, index in similar)

    def _shortest_first(self, indexes: Iterable[int]) -> list[int]:
        names, rows, first_alias = self._names, self._rows, self._first_alias
        return sorted(indexes, key=lambda i: (i >= first_alias, len(names[i]), len(rows[i][1])))


def _containing(
    words: Iterable[bytes], texts: Sequence[bytes], among: Sequence[int]
) -> Sequence[int]:
    for word in words:
        among = [index for index in among if word in texts[index]]
    return among


def _normalize(texts: Iterable[str]) -> list[bytes]:
    """Return each text's words, without case or accents, and with one space around each.

    The texts are joined first, since a call for each would take several times as long.
    """
    folded = (text if text.isascii() else _fold(text) for text in texts)
    joined = " \0 ".join([text.replace("\0", "") for text in folded])
    spaced = f" {joined} ".encode().lower().translate(_TO_SPACES)
    while b"  " in spaced:
        spaced = spaced.replace(b"  ", b" ")
    return spaced.split(b"\0")


def _fold(text: str) -> str:
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
