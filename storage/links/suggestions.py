"""Document suggestions: the documents whose file name, title, alias or key resembles some text."""

import asyncio
import heapq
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
_SEPARATORS = re.compile(r"[\s/_.,:()-]+")
_MIN_SIMILARITY = 80


class Suggestion(NamedTuple):
    """A suggested document, with its alias if that is the name that matched."""

    document: Document
    alias: str | None = None


class _Name(NamedTuple):
    number: int
    key: str
    text: str
    is_alias: bool = False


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
    best = await asyncio.to_thread(_best_names, headings, fields, typed, limit)
    return [
        Suggestion(document, name.text if (name := best[document.number]).is_alias else None)
        for document in await documents.by_number(best, with_body=False)
    ]


def _best_names(
    headings: Sequence[Row], fields: Sequence[Row], typed: str, limit: int
) -> dict[int, _Name]:
    """Return the best name of each of the best documents. Typos count only if nothing matches."""
    if not (words := _to_words(paths.without_extension(typed.strip())).split()):
        return {}
    longest = max(words, key=len)
    ranked = [
        (rank, name)
        for name in _list_names(headings, fields)
        if longest in _fold(f"{name.key} {name.text}") and (rank := _rank(name, words))
    ] or _rank_by_similarity(list(_list_names(headings, fields)), " ".join(words))
    best: dict[int, _Name] = {}
    heapq.heapify(ranked)
    while ranked and len(best) < limit:
        _, name = heapq.heappop(ranked)
        best.setdefault(name.number, name)
    return best


def _list_names(headings: Iterable[Row], fields: Iterable[Row]) -> Iterator[_Name]:
    for number, key, file_name, heading in headings:
        yield _Name(number, key, file_name)
        if heading:
            yield _Name(number, key, heading)
    for number, key, field, value in fields:
        yield _Name(number, key, value, field in _ALIAS_FIELDS)


def _rank(name: _Name, words: Sequence[str]) -> tuple[float, ...] | None:
    """Return a sort key that is lower for a closer match, or None if a word is missing."""
    text, phrase = f" {_to_words(name.text)} ", f" {' '.join(words)}"
    path = f" {_to_words(paths.without_extension(name.key))} "
    if not all(word in text or word in path for word in words):
        return None
    is_in_name = all(word in text for word in words)
    tiers = (
        f"{phrase} " in (text, path),
        text.startswith(phrase),
        all(f" {word}" in text for word in words),
        all(f" {word}" in text or f" {word}" in path for word in words),
        is_in_name,
        True,
    )
    missed = sum(word not in text for word in words)
    return tiers.index(True), missed, name.is_alias, len(text) * is_in_name, len(name.key)


def _rank_by_similarity(
    names: Sequence[_Name], phrase: str
) -> list[tuple[tuple[float, ...], _Name]]:
    """Compare the phrase with the start of each name, since it may be unfinished."""
    starts = [_fold(name.text[: len(phrase) + 1]) for name in names]
    similar = process.extract(
        phrase, starts, scorer=fuzz.ratio, score_cutoff=_MIN_SIMILARITY, limit=None
    )
    return [
        ((-score, names[index].is_alias, len(names[index].text)), names[index])
        for _, score, index in similar
    ]


def _fold(text: str) -> str:
    """Remove case and accents."""
    if text.isascii():
        return text.lower()
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))


def _to_words(text: str) -> str:
    return _SEPARATORS.sub(" ", _fold(text)).strip()
