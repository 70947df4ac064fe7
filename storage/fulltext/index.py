"""The way into search.

async with TextIndex.open(store, folder, IndexOptions()) as index:
    result = await index.search(Query("write-ahead log"))
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self

from storage.documents import Document
from storage.errors import Invalid, Overloaded, TimedOut, TooLarge
from storage.fulltext.deadline import PYTHON_STEP, Deadline, SearchExecutor
from storage.fulltext.indexer import indexer
from storage.fulltext.indexer.indexer import TextIndexer
from storage.fulltext.query.ast import Word
from storage.fulltext.search import searcher
from storage.fulltext.search.highlight import Marked, QueryTerms, highlight
from storage.fulltext.search.searcher import Match, Ranker, Ranking
from storage.fulltext.search.snapshot import Snapshot
from storage.fulltext.search.suggest import (
    MAX_CORRECTED_WORDS,
    can_be_misspelt,
    completions,
    corrected,
    weights_of_field,
)
from storage.fulltext.segment.format import IndexCorrupt
from storage.fulltext.types import (
    Algorithm,
    Completion,
    Highlight,
    HighlightOptions,
    Hit,
    IndexOptions,
    IndexStatus,
    Query,
    SearchResult,
)
from storage.integrity import Fault
from storage.store import Store
from storage.supervisor import supervised

_GROUP_BYTES = 4 << 20
_SUGGESTION_SHARE = 0.2
"""How much of a search's time may go on correcting its spelling."""


class TextIndex:
    def __init__(self, store: Store, follower: TextIndexer, options: IndexOptions) -> None:
        self._store = store
        self._follower = follower
        self._options = options
        self._runner = SearchExecutor()

    @classmethod
    @asynccontextmanager
    async def open(
        cls, store: Store, folder: Path, options: IndexOptions | None = None
    ) -> AsyncIterator[Self]:
        """Returns at once. The index is checked, and rebuilt if need be, in the background."""
        options = options or IndexOptions()
        follower = TextIndexer(store, folder, options)
        index = cls(store, follower, options)
        store.writer.index_barrier = index.wait_until_indexed
        try:
            async with supervised("text index", follower.run):
                yield index
        finally:
            store.writer.index_barrier = None
            index._runner.close()
            follower.close()

    @property
    def status(self) -> IndexStatus:
        return self._follower.status

    @property
    def is_failing(self) -> bool:
        """Whether repeated attempts to build the index have failed."""
        return self._follower.is_failing

    @property
    def is_warm(self) -> bool:
        return self._follower.is_warm

    async def wait_until_indexed(self, *positions: int) -> None:
        """The writer's index barrier: return once a search would see the writes at those positions.

        Waits only if the write is large, or small writes are arriving faster than they are indexed.
        """
        await self._follower.wait_until_indexed(positions)

    async def search(self, query: Query) -> SearchResult:
        """Sees every write acknowledged before it began.

        Raises `Indexing` while there is no usable index, `Invalid` and `TimedOut`.
        """
        if query.limit < 0 or query.offset < 0:
            raise Invalid("limit and offset must not be negative")
        async with self._searching() as search:
            return await search.run(query)

    async def complete(
        self, collection: str, text: str, field: str | None, limit: int
    ) -> list[Completion]:
        """The collection's words that start with the text's last, the commonest first."""
        async with self._searching() as search:
            return await search.complete(collection, text, field, limit)

    async def reindex(self, collection: str) -> int:
        """Indexes a collection's documents afresh, while searches carry on. Returns how many."""
        await self._snapshot()
        return await self._follower.reindex(collection)

    async def faults(self) -> list[Fault]:
        """Where the index and the database disagree. It waits for a rebuild in progress."""
        return await indexer.faults_of(self._follower, self._store)

    async def rebuild(self) -> None:
        self._follower.distrust()
        await self._follower.until_ready()

    async def _snapshot(self) -> Snapshot:
        try:
            async with asyncio.timeout(self._options.patience_seconds):
                return await self._follower.snapshot()
        except TimeoutError:
            raise self._follower.not_ready() from None

    @asynccontextmanager
    async def _searching(self) -> AsyncIterator["_Search"]:
        search = _Search(self._store, await self._snapshot(), self._options, self._runner)
        try:
            async with asyncio.timeout(search.budget.seconds):
                yield search
        except TimeoutError:
            raise search.budget.timed_out() from None
        except (IndexCorrupt, OSError) as damage:
            self._follower.report(damage)
            raise self._follower.not_ready() from damage


class _Search:
    """Joins the ranking of one snapshot to the documents that it names."""

    def __init__(
        self, store: Store, snapshot: Snapshot, options: IndexOptions, runner: SearchExecutor
    ) -> None:
        self._store = store
        self._snapshot = snapshot
        self._options = options
        self._runner = runner
        self._dictionaries = store.dictionaries.by_collection
        self._now = int(store.options.clock())
        self.budget = Deadline(options.query_seconds)

    async def run(self, query: Query) -> SearchResult:
        related = await self._related(query) if query.algorithm is Algorithm.PMISPARSE else []
        ranking = await self._runner.run(lambda: self._ranker(query).rank(related), self.budget)
        respelt = None if ranking.total else await self._suggestion(query, ranking.words)
        return SearchResult(
            hits=await self._hits(query, ranking),
            total_matches=ranking.total,
            mode=ranking.mode,
            query_terms=ranking.query_terms,
            facets=ranking.facets,
            notices=ranking.notices,
            suggestion=respelt or ranking.suggestion,
            restriction=ranking.restriction,
        )

    async def complete(
        self, collection: str, text: str, field: str | None, limit: int
    ) -> list[Completion]:
        weights = weights_of_field(field)

        def complete() -> list[Completion]:
            scope = self._snapshot.scope(
                frozenset([collection]), weights, by_length=True, now=self._now, budget=self.budget
            )
            return completions(text, limit, self._snapshot, scope, self.budget)

        return await self._runner.run(complete, self.budget)

    async def _suggestion(self, query: Query, words: Sequence[str]) -> str | None:
        """The search has its answer by now, so it does not fail for want of this."""
        budget = Deadline(min(self.budget.seconds * _SUGGESTION_SHARE, self.budget.remaining / 2))

        def suggest() -> str | None:
            scorer = self._ranker(query, budget).scorer
            candidates = filter(can_be_misspelt, words)
            unknown = (word for word in candidates if not len(scorer.score(Word(word)).rows))
            some = islice(unknown, MAX_CORRECTED_WORDS)
            text = corrected(query.text, some, self._snapshot, scorer.scope, budget)
            if text is None:
                return None
            trial = replace(query, text=text, limit=0, highlight=None, facet_by=())
            return text if self._ranker(trial, budget).rank().total else None

        # `Invalid` is for a correction that happens to spell an operator.
        with suppress(TimeoutError, TimedOut, TooLarge, Overloaded, Invalid):
            async with asyncio.timeout(budget.seconds):
                return await self._runner.run(suggest, budget)
        return None

    def _ranker(self, query: Query, budget: Deadline | None = None) -> Ranker:
        return Ranker(
            query,
            self._snapshot,
            self._dictionaries,
            self._options,
            self._now,
            budget or self.budget,
        )

    async def _related(self, query: Query) -> list[tuple[Word, float]]:
        trial = replace(
            query, offset=0, limit=searcher.SAMPLE_DOCUMENTS, highlight=None, facet_by=()
        )
        best = await self._runner.run(lambda: self._ranker(trial).rank(), self.budget)
        documents = await self._documents(best.matches, with_body=True)
        bodies = [document.body or b"" for document in documents.values()]
        return await self._runner.run(
            lambda: searcher.related_words(
                bodies, best.query_terms, self._ranker(trial), self.budget
            ),
            self.budget,
        )

    async def _documents(self, matches: Sequence[Match], *, with_body: bool) -> dict[int, Document]:
        """By row, the very revisions that were indexed, so that offsets fit their bodies."""
        rows = [match.row for match in matches]
        row_of = dict(zip(self._snapshot.revisions[rows].tolist(), rows, strict=True))
        documents = await self._store.documents.at_revisions(row_of, with_body=with_body)
        return {row_of[document.revision]: document for document in documents}

    async def _hits(self, query: Query, ranking: Ranking) -> list[Hit]:
        """Bodies are read a group at a time, and those of a page of several groups are let go."""
        options = query.highlight
        groups = list(self._in_groups(ranking.matches)) if options else [ranking.matches]
        hits: list[Hit] = []
        for matches in groups:
            documents = await self._documents(matches, with_body=options is not None)
            passages = await self._runner.run(
                partial(self._passages, matches, documents, ranking.kinds, options), self.budget
            )
            for row, score, terms, _ in matches:
                if document := documents.get(row):  # else it was purged a moment ago
                    kept = document if len(groups) == 1 else document._replace(body=None)
                    hits.append(Hit(kept, score, terms, passages.get(row, ())))
        return hits

    def _in_groups(self, matches: Sequence[Match]) -> Iterator[Sequence[Match]]:
        start = total = 0
        for end, size in enumerate(self._snapshot.sizes[[m.row for m in matches]].tolist(), 1):
            total += size
            if total >= _GROUP_BYTES or end == len(matches):
                yield matches[start:end]
                start, total = end, 0

    def _passages(
        self,
        matches: Sequence[Match],
        documents: Mapping[int, Document],
        kinds: QueryTerms,
        options: HighlightOptions | None,
    ) -> dict[int, list[Highlight]]:
        marked = {}
        for row, _, _, marks in matches:
            if options and marks and row in documents and (body := documents[row].body):
                count = len(marks.positions)
                passages = min(options.max_count, count)
                self.budget.spend(len(body) // 8 + PYTHON_STEP * (30 * passages + count // 2))
                segment, place = self._snapshot.find(row)
                marked[row] = Marked(body, segment.layout(place), marks)
        if not options or not marked:
            return {}
        return dict(zip(marked, highlight(list(marked.values()), kinds, options), strict=True))
