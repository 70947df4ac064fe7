"""Every collection's shelf, behind one thread, which does things in the order asked."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from storage.errors import Overloaded, Unavailable
from storage.meaning import arrays, likeness
from storage.meaning.arrays import Ints, Vectors
from storage.meaning.shelf import Shelf
from storage.vectors.results import Match, Method, Question
from storage.vectors.tables import Row

_Result = TypeVar("_Result")

_MAX_WAITING = 256
_CHOICE_FOR_DIVERSITY = 4


class Shelves:
    def __init__(self) -> None:
        self._shelves: dict[str, Shelf] = {}
        self._thread: ThreadPoolExecutor | None = ThreadPoolExecutor(1, "vectors")
        self._waiting = 0

    def replace(self, gone: Iterable[tuple[str, int]], rows: Sequence[Row]) -> asyncio.Future[None]:
        """Takes out documents, by collection and number, and puts in rows.

        Every later search sees that, whether or not it is awaited.
        """
        return self._start(lambda: self._replace(gone, rows))

    def clear(self) -> None:
        self._start(self._shelves.clear)

    async def nearest(self, question: Question) -> tuple[list[Match], Method]:
        return await self._ask(lambda: self._nearest(question))

    async def meanings(self, collection: str, documents: Collection[int]) -> tuple[Ints, Vectors]:
        """Those of the documents that have chunks, and for each the mean of them."""

        def meanings() -> tuple[Ints, Vectors]:
            numbers, sums = self._shelves.get(collection, Shelf(1)).sums(documents)
            return numbers, arrays.unit(sums)

        return await self._ask(meanings)

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False)
        self._thread = None

    def _start(self, work: Callable[[], _Result]) -> asyncio.Future[_Result]:
        if self._thread is None:
            raise Unavailable("the embedding model is being changed or closed: try again")
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _ask(self, work: Callable[[], _Result]) -> _Result:
        if self._waiting >= _MAX_WAITING:
            raise Overloaded("too many searches by meaning are waiting: try again shortly")
        self._waiting += 1
        try:
            return await self._start(work)
        finally:
            self._waiting -= 1

    def _replace(self, gone: Iterable[tuple[str, int]], rows: Sequence[Row]) -> None:
        removed, added = defaultdict(list), defaultdict(list)
        for collection, number in gone:
            removed[collection].append(number)
        for row in rows:
            added[row.collection].append(row)
        for collection in removed.keys() & self._shelves.keys():
            self._shelves[collection].remove(removed[collection])
            if not self._shelves[collection].size:
                del self._shelves[collection]
        for collection, own in added.items():
            vectors = arrays.unpacked([row.vector for row in own])
            shelf = self._shelves.setdefault(collection, Shelf(vectors.shape[1]))
            shelf.add(np.array([(row.document, row.revision, row.place) for row in own]), vectors)

    def _nearest(self, question: Question) -> tuple[list[Match], Method]:
        vector = arrays.unit(question.vector)
        names = question.selection.collections
        wanted = self._shelves if names is None else dict.fromkeys(names)
        shelves = [self._shelves[name] for name in wanted if name in self._shelves]
        depth = question.count * (_CHOICE_FOR_DIVERSITY if question.diversity else 1)
        found = [shelf.nearest(vector, question, depth) for shelf in shelves]
        if not found:
            return [], "flat"
        *columns, methods = zip(*found, strict=True)
        labels, scores, vectors = map(np.concatenate, columns)
        best = arrays.highest(scores, depth)
        best = best[scores[best] >= question.least_score]
        if question.diversity:
            best = best[likeness.varied(vectors[best], scores[best], question)]
        # Rounding in storage can take a score just past 1.
        pairs = zip(labels[best].tolist(), scores[best].clip(-1, 1).tolist(), strict=True)
        return [
            Match._make((*label, score)) for label, score in pairs
        ], "bq" if "bq" in methods else "flat"
