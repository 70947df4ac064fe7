"""Search dictionaries: each collection's synonyms and stop words, which outlive its documents."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from storage.analysis import tokenizer
from storage.db.engine import Reader, Transaction
from storage.documents import check_name
from storage.errors import Invalid, NotFound, TooLarge
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

MAX_ENTRY_LENGTH = 100
MAX_SYNONYMS_OF_TERM = 50
MAX_WORDS_AT_ONCE = 1000
MAX_COLLECTION_ENTRIES = 10_000
MAX_ENTRIES = 100_000
"""The limit across all collections, which bounds the cache. A word, term or synonym counts 1."""


@dataclass(frozen=True, eq=False)
class Dictionary:
    """One collection's synonyms and stop words."""

    synonyms: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The synonyms of each term. A term and its synonyms are all interchangeable."""
    stop_words: frozenset[str] = frozenset()

    @property
    def size(self) -> int:
        return len(self.stop_words) + len(self.synonyms) + sum(map(len, self.synonyms.values()))


_EMPTY = Dictionary()


class Dictionaries:
    """Every collection's dictionary, cached in memory so that a search needs no query."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._size = 0
        self.by_collection: Mapping[str, Dictionary] = {}
        """The non-empty dictionaries. It is copy-on-write, so any thread may read it."""
        writer.caches.register(CacheName.DICTIONARIES, self._load)

    def get(self, collection: str) -> Dictionary:
        check_name("collection", collection)
        return self.by_collection.get(collection, _EMPTY)

    async def set_synonyms(self, collection: str, term: str, synonyms: Sequence[str]) -> None:
        """Replace the synonyms of a term."""
        _check_count("synonyms", synonyms, MAX_SYNONYMS_OF_TERM)
        term = normalize_phrase(term)
        others = [
            phrase for phrase in dict.fromkeys(map(normalize_phrase, synonyms)) if phrase != term
        ]
        if not others:
            raise Invalid(f"give {term!r} a synonym other than itself")
        await self._update(
            collection, lambda old: replace(old, synonyms={**old.synonyms, term: others})
        )

    async def delete_synonyms(self, collection: str, term: str) -> None:
        term = normalize_phrase(term)

        def without_term(old: Dictionary) -> Dictionary:
            if term not in old.synonyms:
                raise NotFound(f"{term!r} is not a term in {collection!r}: list the synonyms")
            remaining = dict(old.synonyms)
            del remaining[term]
            return replace(old, synonyms=remaining)

        await self._update(collection, without_term)

    async def add_stop_words(self, collection: str, words: Sequence[str]) -> int:
        """Add stop words, and return how many were new."""
        added = await _normalize_stop_words(words)
        before = await self._update(
            collection, lambda old: replace(old, stop_words=old.stop_words | added)
        )
        return len(added - before.stop_words)

    async def delete_stop_words(
        self, collection: str, words: Sequence[str]
    ) -> tuple[int, list[str]]:
        """Delete stop words. Return how many were deleted, and the words that were not found."""
        unwanted = await _normalize_stop_words(words)
        before = await self._update(
            collection, lambda old: replace(old, stop_words=old.stop_words - unwanted)
        )
        return len(unwanted & before.stop_words), sorted(unwanted - before.stop_words)

    async def _load(self, database: Reader) -> None:
        synonyms: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for collection, term, synonym in await database.fetch(
            "SELECT collection, term, synonym FROM synonyms ORDER BY collection, term, place"
        ):
            synonyms[collection].setdefault(term, []).append(synonym)
        words: dict[str, list[str]] = defaultdict(list)
        for collection, word in await database.fetch("SELECT collection, word FROM stop_words"):
            words[collection].append(word)
        names = {*synonyms, *words}
        self.by_collection = {
            name: Dictionary(synonyms[name], frozenset(words[name])) for name in names
        }
        self._size = sum(dictionary.size for dictionary in self.by_collection.values())

    async def _update(
        self, collection: str, revise: Callable[[Dictionary], Dictionary]
    ) -> Dictionary:
        """Apply `revise` to a collection's dictionary, and return the previous dictionary."""

        # The cache is read and replaced under the writer's lock, so it always matches the tables.
        async def update(transaction: Transaction) -> Dictionary:
            old = self.get(collection)
            new = revise(old)
            size = self._size - old.size + new.size
            _check_capacity(new.size, size)
            await _save(transaction, collection, old, new)

            async def update_cache() -> None:
                by_collection = {**self.by_collection, collection: new}
                if not new.size:
                    del by_collection[collection]
                self.by_collection, self._size = by_collection, size

            await self._writer.caches.invalidate(transaction, CacheName.DICTIONARIES, update_cache)
            return old

        return await self._writer.run(update)


async def _save(
    transaction: Transaction, collection: str, old: Dictionary, new: Dictionary
) -> None:
    before, after = old.synonyms, new.synonyms
    terms = [term for term in {*before, *after} if before.get(term) != after.get(term)]
    await transaction.execute_many(
        "DELETE FROM synonyms WHERE collection = ? AND term = ?",
        [(collection, term) for term in terms],
    )
    await transaction.execute_many(
        "INSERT INTO synonyms VALUES (?, ?, ?, ?)",
        [
            (collection, term, position, synonym)
            for term in terms
            for position, synonym in enumerate(after.get(term, ()))
        ],
    )
    await transaction.execute_many(
        "DELETE FROM stop_words WHERE collection = ? AND word = ?",
        [(collection, word) for word in old.stop_words - new.stop_words],
    )
    await transaction.execute_many(
        "INSERT INTO stop_words VALUES (?, ?)",
        [(collection, word) for word in new.stop_words - old.stop_words],
    )


def _check_capacity(in_collection: int, in_all: int) -> None:
    if in_collection > MAX_COLLECTION_ENTRIES or in_all > MAX_ENTRIES:
        raise TooLarge(
            f"a collection holds at most {MAX_COLLECTION_ENTRIES:,} stop words, terms and "
            f"synonyms, and the database {MAX_ENTRIES:,}: delete some first"
        )


def _check_count(name: str, texts: Sequence[str], limit: int) -> None:
    if not texts:
        raise Invalid(f"{name} must not be empty")
    if len(texts) > limit:
        raise TooLarge(f"there are {len(texts):,} {name}, and the limit is {limit:,} at a time")


def normalize_phrase(text: str) -> str:
    """Normalize a term or synonym as the tokenizer would. Raises if it is not searchable."""
    if len(text) > MAX_ENTRY_LENGTH:
        raise TooLarge(
            f"{text[:20]!r}… is {len(text):,} characters long, and the limit is {MAX_ENTRY_LENGTH}"
        )
    phrase = " ".join(map(tokenizer.normalize, text.split()))
    if "\0" in phrase or not any(tokenizer.tokenize_runs(phrase)):
        raise Invalid(f"{text!r} is not a word or a phrase that can be searched for")
    return phrase


async def _normalize_stop_words(texts: Sequence[str]) -> frozenset[str]:
    _check_count("words", texts, MAX_WORDS_AT_ONCE)
    return await asyncio.to_thread(frozenset, map(_normalize_stop_word, texts))


def _normalize_stop_word(text: str) -> str:
    run, *others = tokenizer.tokenize_runs(normalize_phrase(text))
    if others or run.spelling is None:
        raise Invalid(
            f"{text!r} cannot be a stop word: give one word or, in a script without spaces, one "
            "or two characters"
        )
    return run.spelling
