"""Each collection's synonyms and stop words. They outlive its documents."""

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
"""Bounds the copy in memory. Each stop word, term and synonym is an entry."""


@dataclass(frozen=True, eq=False)
class Dictionary:
    synonyms: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A term and its synonyms all stand for one another."""
    stop_words: frozenset[str] = frozenset()

    @property
    def size(self) -> int:
        return len(self.stop_words) + len(self.synonyms) + sum(map(len, self.synonyms.values()))


_EMPTY = Dictionary()


class Dictionaries:
    """All of them are kept in memory, so that a search asks the database nothing."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._size = 0
        self.by_collection: Mapping[str, Dictionary] = {}
        """Replaced and never changed, so any thread may read it. It holds no empty ones."""
        writer.caches.follow(CacheName.DICTIONARIES, self._load)

    def of(self, collection: str) -> Dictionary:
        check_name("collection", collection)
        return self.by_collection.get(collection, _EMPTY)

    async def set_synonyms(self, collection: str, term: str, synonyms: Sequence[str]) -> None:
        """Replaces those that the term had."""
        _check_count("synonyms", synonyms, MAX_SYNONYMS_OF_TERM)
        term = normalise_phrase(term)
        others = [each for each in dict.fromkeys(map(normalise_phrase, synonyms)) if each != term]
        if not others:
            raise Invalid(f"give {term!r} a synonym other than itself")
        await self._change(
            collection, lambda old: replace(old, synonyms={**old.synonyms, term: others})
        )

    async def delete_synonyms(self, collection: str, term: str) -> None:
        term = normalise_phrase(term)

        def without_term(old: Dictionary) -> Dictionary:
            if term not in old.synonyms:
                raise NotFound(f"{term!r} is not a term in {collection!r}: list the synonyms")
            return replace(old, synonyms={t: s for t, s in old.synonyms.items() if t != term})

        await self._change(collection, without_term)

    async def add_stop_words(self, collection: str, words: Sequence[str]) -> int:
        """Returns how many were new."""
        added = await _stop_words(words)
        before = await self._change(
            collection, lambda old: replace(old, stop_words=old.stop_words | added)
        )
        return len(added - before.stop_words)

    async def delete_stop_words(
        self, collection: str, words: Sequence[str]
    ) -> tuple[int, list[str]]:
        """Returns how many were deleted, and those that the collection did not have."""
        unwanted = await _stop_words(words)
        before = await self._change(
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
        self.by_collection = {n: Dictionary(synonyms[n], frozenset(words[n])) for n in names}
        self._size = sum(each.size for each in self.by_collection.values())

    async def _change(
        self, collection: str, revise: Callable[[Dictionary], Dictionary]
    ) -> Dictionary:
        """Returns the dictionary as it was."""

        # The copy is read and replaced in the writer's turn, so it never differs from the tables.
        async def change(transaction: Transaction) -> Dictionary:
            old = self.of(collection)
            new = revise(old)
            size = self._size - old.size + new.size
            _check_room(new.size, size)
            await _save(transaction, collection, old, new)

            async def remember() -> None:
                by_collection = {**self.by_collection, collection: new}
                if not new.size:
                    del by_collection[collection]
                self.by_collection, self._size = by_collection, size

            await self._writer.caches.announce(transaction, CacheName.DICTIONARIES, remember)
            return old

        return await self._writer.run(change)


async def _save(
    transaction: Transaction, collection: str, old: Dictionary, new: Dictionary
) -> None:
    before, after = old.synonyms, new.synonyms
    terms = [term for term in {*before, *after} if before.get(term) != after.get(term)]
    await transaction.execute_many(
        "DELETE FROM synonyms WHERE collection = ? AND term = ?", [(collection, t) for t in terms]
    )
    await transaction.execute_many(
        "INSERT INTO synonyms VALUES (?, ?, ?, ?)",
        [(collection, t, *each) for t in terms for each in enumerate(after.get(t, ()))],
    )
    await transaction.execute_many(
        "DELETE FROM stop_words WHERE collection = ? AND word = ?",
        [(collection, word) for word in old.stop_words - new.stop_words],
    )
    await transaction.execute_many(
        "INSERT INTO stop_words VALUES (?, ?)",
        [(collection, word) for word in new.stop_words - old.stop_words],
    )


def _check_room(in_collection: int, in_all: int) -> None:
    if in_collection > MAX_COLLECTION_ENTRIES or in_all > MAX_ENTRIES:
        raise TooLarge(
            f"a collection holds at most {MAX_COLLECTION_ENTRIES:,} stop words, terms and "
            f"synonyms, and the database {MAX_ENTRIES:,}: delete some first"
        )


def _check_count(name: str, texts: Sequence[str], most: int) -> None:
    if not texts:
        raise Invalid(f"{name} must not be empty")
    if len(texts) > most:
        raise TooLarge(f"there are {len(texts):,} {name}, and the limit is {most:,} at a time")


def normalise_phrase(text: str) -> str:
    if len(text) > MAX_ENTRY_LENGTH:
        raise TooLarge(
            f"{text[:20]!r}… is {len(text):,} characters long, and the limit is {MAX_ENTRY_LENGTH}"
        )
    phrase = " ".join(map(tokenizer.normalise, text.split()))
    if "\0" in phrase or not any(tokenizer.runs(phrase)):
        raise Invalid(f"{text!r} is not a word or a phrase that can be searched for")
    return phrase


async def _stop_words(texts: Sequence[str]) -> frozenset[str]:
    _check_count("words", texts, MAX_WORDS_AT_ONCE)
    return await asyncio.to_thread(frozenset, map(_stop_word, texts))


def _stop_word(text: str) -> str:
    run, *others = tokenizer.runs(normalise_phrase(text))
    if others or run.spelling is None:
        raise Invalid(
            f"{text!r} cannot be a stop word: give one word or, in a script without spaces, one "
            "or two characters"
        )
    return run.spelling
