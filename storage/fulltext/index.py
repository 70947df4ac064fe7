"""The full-text index, which is the entry point to search.

`TextIndex.open` starts the indexer, and its methods search the latest snapshot:

    async with TextIndex.open(store, folder, IndexOptions()) as index:
        result = await index.search(Query("write-ahead log"))
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Self

from storage.concurrency import batched
from storage.documents import Document
from storage.errors import Invalid, Overloaded, TimedOut, TooLarge
from storage.fulltext.check import check_index
from storage.fulltext.deadline import PYTHON_STEP, Deadline, SearchExecutor
from storage.fulltext.indexer.indexer import TextIndexer
from storage.fulltext.query.ast import Word
from storage.fulltext.search.expansion import FEEDBACK_DOCUMENTS, find_expansion_terms
from storage.fulltext.search.highlight import (
    MatchedBody,
    extract_snippets,
    locate_passages,
)
from storage.fulltext.search.matches import QueryTerms
from storage.fulltext.search.searcher import RankedMatch, Ranker, Ranking
from storage.fulltext.search.snapshot import IndexSnapshot
from storage.fulltext.search.suggest import (
    MAX_CORRECTED_WORDS,
    can_be_misspelled,
    correct_spelling,
    find_completions,
    single_field_weights,
)
from storage.fulltext.segment.files import IndexCorrupt
from storage.fulltext.types import (
    Completion,
    Highlight,
    Hit,
    IndexOptions,
    IndexStatus,
    Query,
    RankingAlgorithm,
    SearchResult,
)
from storage.integrity import IntegrityProblem
from storage.store import Store
from storage.supervisor import supervised

_BODY_BATCH_BYTES = 4 << 20
"""The most bytes of document bodies that are loaded at once for snippets."""
_MAX_INLINE_DOCUMENTS = 100_000
"""In a larger index, most searches would only start on the event loop and then start again."""
_SUGGESTION_SHARE = 0.2
"""The fraction of a search's time limit that spelling correction may use."""


class TextIndex:
    """Full-text search over a store, kept up to date in the background."""

    def __init__(self, store: Store, indexer: TextIndexer, options: IndexOptions) -> None:
        self._store = store
        self._indexer = indexer
        self._options = options
        self._executor = SearchExecutor()

    @classmethod
    @asynccontextmanager
    async def open(
        cls, store: Store, folder: Path, options: IndexOptions | None = None
    ) -> AsyncIterator[Self]:
        """Open the index at once. It is verified, and rebuilt if necessary, in the background.

        Closing it flushes the memtable to disk.
        """
        options = options or IndexOptions()
        indexer = TextIndexer(store, folder, options)
        index = cls(store, indexer, options)
        store.writer.index_barrier = index.wait_until_indexed
        store.writer.on_group_committed = indexer.route_commit
        store.parser.on_writes_parsed = indexer.expect_write
        try:
            async with supervised("text index", indexer.run):
                yield index
                await indexer.catch_up_before_stop()
        finally:
            store.writer.index_barrier = store.writer.on_group_committed = None
            store.parser.on_writes_parsed = None
            index._executor.close()
            indexer.close()

    @property
    def status(self) -> IndexStatus:
        return self._indexer.status

    @property
    def is_failing(self) -> bool:
        """Whether repeated attempts to build the index have failed."""
        return self._indexer.is_failing

    @property
    def is_warm(self) -> bool:
        """Whether the index has caught up with all that was written before it was opened."""
        return self._indexer.is_warm

    async def wait_until_indexed(self, *positions: int) -> None:
        """Wait until a search would see the writes at these positions: the writer's index barrier.

        It waits only if a write is large, or small writes arrive faster than they are indexed.
        """
        await self._indexer.wait_until_indexed(positions)

    async def search(self, query: Query) -> SearchResult:
        """Run a search, which sees every write that was acknowledged before it began.

        Raises `Indexing` while there is no usable index, `Invalid` and `TimedOut`.
        """
        if query.limit < 0 or query.offset < 0:
            raise Invalid("limit and offset must not be negative")
        async with self._searching(query.collections) as search:
            return await search.run(query)

    async def complete(
        self, collection: str, text: str, field: str | None, limit: int
    ) -> list[Completion]:
        """Autocomplete the text's last word from a collection, the most common word first."""
        async with self._searching([collection]) as search:
            return await search.complete(collection, text, field, limit)

    async def reindex(self, collection: str) -> int:
        """Reindex a collection while searches continue, and return its number of documents."""
        await self._snapshot([collection])
        return await self._indexer.reindex(collection)

    async def check(self) -> list[IntegrityProblem]:
        """Check the index against the database. This waits for a rebuild in progress."""
        return await check_index(self._indexer, self._store)

    async def rebuild(self) -> None:
        """Rebuild the index from the database, and wait until it is ready."""
        self._indexer.force_rebuild()
        await self._indexer.until_ready()

    async def _snapshot(self, collections: Collection[str] | None) -> IndexSnapshot:
        if snapshot := self._indexer.snapshot_if_caught_up():
            return snapshot
        try:
            async with asyncio.timeout(self._options.ready_timeout_seconds):
                return await self._indexer.snapshot(collections)
        except TimeoutError:
            raise self._indexer.not_ready_error() from None

    @asynccontextmanager
    async def _searching(self, collections: Collection[str] | None) -> AsyncIterator["_Search"]:
        snapshot = await self._snapshot(collections)
        search = _Search(self._store, snapshot, self._options, self._executor)
        try:
            async with asyncio.timeout(search.deadline.seconds):
                yield search
        except TimeoutError:
            raise search.deadline.timeout_error() from None
        except (IndexCorrupt, OSError) as error:
            self._indexer.report_corruption(error)
            raise self._indexer.not_ready_error() from error


class _Search:
    """One search: ranks against a snapshot, then loads the documents and cuts their snippets."""

    def __init__(
        self, store: Store, snapshot: IndexSnapshot, options: IndexOptions, executor: SearchExecutor
    ) -> None:
        self._store = store
        self._snapshot = snapshot
        self._options = options
        self._executor = executor
        self._dictionaries = store.dictionaries.by_collection
        self._now = int(store.options.clock())
        self.deadline = Deadline(options.query_seconds)

    async def run(self, query: Query) -> SearchResult:
        expansion = (
            await self._find_expansion(query)
            if query.algorithm is RankingAlgorithm.PMISPARSE
            else []
        )
        ranking = await self._executor.run(
            lambda: self._ranker(query).rank(expansion),
            self.deadline,
            is_long=self._snapshot.row_count > _MAX_INLINE_DOCUMENTS,
        )
        correction = None if ranking.total else await self._suggest_spelling(query, ranking.words)
        return SearchResult(
            hits=await self._load_hits(query, ranking),
            total_matches=ranking.total,
            mode=ranking.mode,
            query_terms=ranking.query_terms,
            facets=ranking.facets,
            notices=ranking.notices,
            suggestion=correction or ranking.suggestion,
            restriction=ranking.restriction,
            corrected_text=ranking.corrected_text,
        )

    async def complete(
        self, collection: str, text: str, field: str | None, limit: int
    ) -> list[Completion]:
        weights = single_field_weights(field)

        def complete() -> list[Completion]:
            stats = self._snapshot.corpus_stats(
                frozenset([collection]),
                weights,
                normalize_length=True,
                now=self._now,
                deadline=self.deadline,
            )
            return find_completions(text, limit, self._snapshot, stats, self.deadline)

        return await self._executor.run(complete, self.deadline)

    async def _suggest_spelling(self, query: Query, words: Sequence[str]) -> str | None:
        """Suggest a spelling correction. This is best effort, and never fails the search."""
        deadline = Deadline(
            min(self.deadline.seconds * _SUGGESTION_SHARE, self.deadline.remaining / 2)
        )

        def suggest() -> str | None:
            scorer = self._ranker(query, deadline).scorer
            candidates = filter(can_be_misspelled, words)
            unknown = (word for word in candidates if not len(scorer.score(Word(word)).rows))
            to_correct = islice(unknown, MAX_CORRECTED_WORDS)
            text = correct_spelling(query.text, to_correct, self._snapshot, scorer.stats, deadline)
            if text is None:
                return None
            trial = replace(query, text=text, limit=0, highlight=None, facet_by=())
            return text if self._ranker(trial, deadline).rank().total else None

        # `Invalid` is for a correction that happens to spell an operator.
        with suppress(TimeoutError, TimedOut, TooLarge, Overloaded, Invalid):
            async with asyncio.timeout(deadline.seconds):
                return await self._executor.run(suggest, deadline)
        return None

    def _ranker(self, query: Query, deadline: Deadline | None = None) -> Ranker:
        return Ranker(
            query,
            self._snapshot,
            self._dictionaries,
            self._options,
            self._now,
            deadline or self.deadline,
        )

    async def _find_expansion(self, query: Query) -> list[tuple[Word, float]]:
        """Find expansion terms in the query's top matches (pseudo-relevance feedback)."""
        trial = replace(
            query, offset=0, limit=FEEDBACK_DOCUMENTS, highlight=None, max_passages=0, facet_by=()
        )
        best = await self._executor.run(lambda: self._ranker(trial).rank(), self.deadline)
        documents = await self._load_documents(best.matches, with_body=True, with_model=True)
        return await self._executor.run(
            lambda: find_expansion_terms(
                list(documents.values()), best.query_terms, self._ranker(trial), self.deadline
            ),
            self.deadline,
        )

    async def _load_documents(
        self, matches: Sequence[RankedMatch], *, with_body: bool, with_model: bool
    ) -> dict[int, Document]:
        """Load, by row, the exact revisions that were indexed, so that offsets fit their bodies."""
        # A snapshot may lag behind a large write that has purged or hidden a document.
        cache, variant = self._snapshot.hit_cache, (self._store.log.head, with_body, with_model)
        may_cache = self._store.rederiver.is_complete
        documents = {match.row: cache.get((match.row, variant)) for match in matches}
        if rows := [row for row, document in documents.items() if document is None]:
            row_of = dict(zip(self._snapshot.revisions[rows].tolist(), rows, strict=True))
            for document in await self._store.documents.at_revisions(
                row_of, with_body=with_body, with_model=with_model
            ):
                documents[row := row_of[document.revision]] = document
                if may_cache:
                    cache.put((row, variant), document, _memory_used(document))
        return {row: document for row, document in documents.items() if document}

    async def _load_hits(self, query: Query, ranking: Ranking) -> list[Hit]:
        """Load the hits in batches. If there are several, bodies are dropped to bound memory."""
        with_body = bool(query.highlight or query.max_passages)
        batches = self._batch_by_size(ranking.matches) if with_body else [ranking.matches]
        hits: list[Hit] = []
        for matches in batches:
            documents = await self._load_documents(
                matches, with_body=with_body, with_model=with_body and query.with_model
            )
            # A document that is missing has just been purged.
            found = [(match, documents[match.row]) for match in matches if match.row in documents]
            loaded = await self._executor.run(
                partial(self._make_hits, found, ranking.highlight_terms, query), self.deadline
            )
            hits += loaded if len(batches) == 1 else map(_without_body, loaded)
        return hits

    def _batch_by_size(self, matches: Sequence[RankedMatch]) -> list[list[RankedMatch]]:
        sizes = self._snapshot.sizes.data
        return list(batched(matches, lambda match: sizes[match.row], _BODY_BATCH_BYTES))

    def _make_hits(
        self, found: Sequence[tuple[RankedMatch, Document]], query_terms: QueryTerms, query: Query
    ) -> list[Hit]:
        bodies: dict[int, MatchedBody] = {}
        max_snippets = query.highlight.max_count if query.highlight else 0
        for match, document in found:
            if match.positions or match.passages:
                count = len(match.positions.positions) if match.positions else 0
                excerpts = min(max_snippets, count) + len(match.passages)
                self.deadline.charge(
                    document.size // 8 + PYTHON_STEP * (30 * excerpts + count // 2)
                )
                bodies[match.row] = MatchedBody(
                    document.body or b"", self._snapshot.body_index(match.row), match.positions
                )
        snippets: dict[int, list[Highlight]] = {}
        if query.highlight and (rows := [match.row for match, _ in found if match.positions]):
            cut = extract_snippets([bodies[row] for row in rows], query_terms, query.highlight)
            snippets = dict(zip(rows, cut, strict=True))
        return [
            Hit(
                document,
                score,
                terms,
                snippets.get(row, ()),
                locate_passages(bodies[row], passages, query_terms) if passages else (),
            )
            for (row, score, terms, _, passages), document in found
        ]


def _without_body(hit: Hit) -> Hit:
    return hit._replace(document=hit.document._replace(body=None, packed_model=None))


def _memory_used(document: Document) -> int:
    values = chain.from_iterable(document.meta.values())
    text_bytes = len(document.body or b"") + len(document.packed_model or b"")
    return text_bytes + sum(map(sys.getsizeof, values))
