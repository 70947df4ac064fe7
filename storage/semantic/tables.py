"""Chunks and their vectors in the database, since working them out again costs time or money.

A vector is found by the digest of the model and its input, so it outlives edits elsewhere in its
document. A document's chunks count only while their revision and recipe are the current ones.

Reading parts of bodies. SQLite loads a whole body for any part, so each is asked for once.

Stored choices of a model. The default one comes before the settings.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import orjson

from storage.concurrency import map_cooperatively, run_shielded
from storage.db.engine import Reader, Transaction, in_chunks, placeholders
from storage.errors import TooLarge
from storage.read import records
from storage.read.records import Record
from storage.semantic.chunking import Chunk
from storage.semantic.types import ChunkHit, Coverage, Excerpt, Match
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

_BATCH_BYTES = 4 << 20


class Span(NamedTuple):
    body: int
    start: int
    stop: int


async def texts_of(database: Reader, spans: Iterable[Span]) -> dict[Span, str]:
    """Leaves out those whose body has been erased."""
    by_body = defaultdict(list)
    for span in spans:
        by_body[span.body].append(span)
    covers = [
        Span(body, min(each.start for each in own), max(each.stop for each in own))
        for body, own in by_body.items()
    ]
    texts = {}
    for batch in chain.from_iterable(map(_batches, in_chunks(covers))):
        rows = await database.fetch(
            f"""WITH wanted (body, start, stop) AS {number_rows(len(batch), 3)}
            SELECT w.body, w.start, {part_of_body("w.start", "w.stop")}
            FROM wanted w CROSS JOIN bodies b WHERE b.body = w.body""",
            list(chain.from_iterable(batch)),
        )
        for body, offset, text in rows:
            for span in by_body[body]:
                texts[span] = text[span.start - offset : span.stop - offset].decode()
    return texts


def part_of_body(start: str, stop: str) -> str:
    """The SQL for those bytes of `bodies b`."""
    return f"substr(b.text, CAST({start} + 1 AS INTEGER), CAST({stop} - {start} AS INTEGER))"


def number_rows(count: int, width: int) -> str:
    """The SQL for a table of parameters, all of them integers."""
    row = f"({', '.join(['CAST(? AS BIGINT)'] * width)})"
    return f"(VALUES {', '.join([row] * count)})"


def _batches(spans: Sequence[Span]) -> Iterator[Sequence[Span]]:
    first = total = 0
    for end, span in enumerate(spans, 1):
        total += span.stop - span.start
        if total >= _BATCH_BYTES or end == len(spans):
            yield spans[first:end]
            first, total = end, 0


_PAGE = 2000
_IS_CURRENT = "e.document = d.number AND e.revision = d.revision AND e.recipe = ?"
_VECTOR = "JOIN vectors v ON v.document = c.document AND v.digest = c.digest"
_SMALL_BODY_BYTES = 16 * 1024
"""Loading a body of this size for each of its hits costs less than a further call."""
_EXCERPT = f""", c.place, c.headings, first.start_line, last.end_line, r.body, first.start,
    last.stop, CASE WHEN r.size <= {_SMALL_BODY_BYTES} THEN
    (SELECT {part_of_body("first.start", "last.stop")} FROM bodies b WHERE b.body = r.body) END"""


class Layout(NamedTuple):
    """The chunks of one revision, or why it has none."""

    document: int
    revision: int
    chunks: Sequence[Chunk]
    digests: Sequence[bytes]
    problem: str | None = None


class Row(NamedTuple):
    collection: str
    document: int
    revision: int
    place: int
    vector: bytes


class VectorTables:
    def __init__(self, database: Reader, writer: Writer) -> None:
        self._database = database
        self._writer = writer

    async def unembedded(self, recipe: str) -> AsyncIterator[list[tuple[int, str]]]:
        """The numbers and collections of the documents whose chunks are not current."""
        after = 0
        while rows := await self._database.fetch(
            f"""SELECT number, collection FROM documents d WHERE number > ? AND deleted_at IS NULL
            AND NOT EXISTS (SELECT 1 FROM embedded e WHERE {_IS_CURRENT})
            ORDER BY number LIMIT {_PAGE}""",
            (after, recipe),
        ):
            yield rows
            after = rows[-1][0]

    async def current(
        self, recipe: str, numbers: Sequence[int] | None = None
    ) -> AsyncIterator[list[Row]]:
        """Of those documents, or of all."""
        among = "" if numbers is None else f"AND c.document IN ({placeholders(numbers)})"
        after = (0, 0)
        while rows := await self._database.fetch(
            f"""SELECT d.collection, c.document, d.revision, c.place, v.vector FROM chunks c
            CROSS JOIN documents d JOIN embedded e ON {_IS_CURRENT} {_VECTOR}
            WHERE d.number = c.document AND d.deleted_at IS NULL AND (c.document, c.place) > (?, ?)
            {among} ORDER BY c.document, c.place LIMIT {_PAGE}""",
            (recipe, *after, *(numbers or ())),
        ):
            yield list(map(Row._make, rows))
            after = rows[-1][1], rows[-1][3]

    async def embedded_in(self, batches: range, recipe: str) -> dict[int, str]:
        """The collection of each document whose current chunks those commits saved."""
        rows = await self._database.fetch(
            f"""SELECT d.number, d.collection FROM embedded e JOIN documents d ON {_IS_CURRENT}
            WHERE e.batch >= ? AND e.batch < ? AND d.deleted_at IS NULL""",
            (recipe, batches.start, batches.stop),
        )
        return dict(rows)

    async def vectors_of(self, numbers: Sequence[int]) -> dict[tuple[int, bytes], bytes]:
        """By document and digest."""
        rows = await self._database.fetch(
            f"SELECT document, digest, vector FROM vectors WHERE document IN ({placeholders(numbers)})",
            numbers,
        )
        return {(document, digest): vector for document, digest, vector in rows}

    async def save(
        self, vectors: Mapping[tuple[int, bytes], bytes], layouts: Sequence[Layout], recipe: str
    ) -> None:
        """A document that was purged meanwhile gets nothing, and one that changed no chunks."""

        async def save(transaction: Transaction) -> None:
            await transaction.execute_many(
                """INSERT INTO vectors
                SELECT number, ?, ? FROM documents WHERE number = ?
                ON CONFLICT (document, digest) DO UPDATE SET vector = excluded.vector""",
                [(digest, each, number) for (number, digest), each in vectors.items()],
            )
            if layouts:
                batch = await self._writer.caches.announce(transaction, CacheName.VECTORS)
                still_true = await _still_true(transaction, layouts)
                await _replace_chunks(transaction, still_true, recipe, batch)

        await run_shielded(self._writer.run(save))  # Or it could land after the next model's start.

    async def found(self, matches: Sequence[Match], around: int, recipe: str) -> list[ChunkHit]:
        """Those that are still current, each with so many chunks on each side."""
        rows = []
        for some in in_chunks(matches):
            # CROSS JOIN fixes the order. Given a long list, SQLite would read every chunk.
            rows += await self._database.fetch(
                f"""WITH wanted (document, place) AS {number_rows(len(some), 2)}
                {records.select(with_body=False, also=_EXCERPT)}
                JOIN wanted w ON w.document = d.number CROSS JOIN embedded e
                    CROSS JOIN chunks c CROSS JOIN chunks first CROSS JOIN chunks last
                WHERE {_IS_CURRENT} AND c.document = d.number AND c.place = w.place
                AND first.document = c.document AND last.document = c.document
                AND first.place = CASE WHEN c.place > ? THEN c.place - ? ELSE 0 END
                AND last.place = CASE WHEN c.place + ? < e.chunk_count THEN c.place + ?
                    ELSE e.chunk_count - 1 END""",
                (*chain.from_iterable((m.document, m.place) for m in some), recipe, *[around] * 4),
            )
        texts = await texts_of(self._database, [Span(*r[-4:-1]) for r in rows if r[-1] is None])
        read = {}
        for *record, place, path, first, last, body, start, stop, part in rows:
            text = texts.get(Span(body, start, stop)) if part is None else part.decode()
            if text is not None:
                document = Record.from_row(tuple(record)).document()
                excerpt = Excerpt(place, orjson.loads(path), first, last, text)
                read[document.number, document.revision, place] = document, excerpt
        return [
            ChunkHit(pair[0], match.score, pair[1])
            for match in matches
            if (pair := read.get((match.document, match.revision, match.place)))
        ]

    async def first_expiry(self) -> int | None:
        """Of the documents that are not deleted."""
        [(first,)] = await self._database.fetch(
            """SELECT min(expires_at) FROM documents
            WHERE expires_at IS NOT NULL AND deleted_at IS NULL"""
        )
        return None if first is None else int(first)

    async def coverage(self, recipe: str, now: int) -> dict[str, Coverage]:
        rows = await self._database.fetch(
            f"""SELECT d.collection, count(*), count(e.document) - count(e.problem),
                count(e.problem), CAST(coalesce(sum(e.chunk_count), 0) AS BIGINT)
            FROM documents d LEFT JOIN embedded e ON {_IS_CURRENT}
            WHERE d.deleted_at IS NULL AND (d.expires_at IS NULL OR d.expires_at >= ?)
            GROUP BY d.collection ORDER BY d.collection""",
            (recipe, now),
        )
        return {name: Coverage(*counts) for name, *counts in rows}

    async def problems(self, collection: str, recipe: str) -> list[tuple[int, str, str]]:
        """The number and key of each document that could not be embedded, and why."""
        return await self._database.fetch(
            f"""SELECT d.number, d.key, e.problem FROM documents d JOIN embedded e ON {_IS_CURRENT}
            WHERE d.collection = ? AND d.deleted_at IS NULL AND e.problem IS NOT NULL
            ORDER BY d.key""",
            (recipe, collection),
        )


async def _still_true(database: Reader, layouts: Sequence[Layout]) -> list[Layout]:
    """While the model worked, a write may have changed the text, or a restore taken vectors."""
    numbers = [layout.document for layout in layouts]
    among = f"IN ({placeholders(numbers)})"
    revisions = set(
        await database.fetch(
            f"SELECT number, revision FROM documents WHERE number {among}", numbers
        )
    )
    stored = set(
        await database.fetch(
            f"SELECT document, digest FROM vectors WHERE document {among}", numbers
        )
    )
    return [
        layout
        for layout in layouts
        if (layout.document, layout.revision) in revisions
        and all((layout.document, digest) in stored for digest in layout.digests)
    ]


async def _replace_chunks(
    transaction: Transaction, layouts: Sequence[Layout], recipe: str, batch: int
) -> None:
    run, numbers = transaction.execute_many, [(layout.document,) for layout in layouts]
    await run("DELETE FROM embedded WHERE document = ?", numbers)
    await run(
        "INSERT INTO embedded VALUES (?, ?, ?, ?, ?, ?)",
        [
            (each.document, each.revision, recipe, len(each.chunks), each.problem, batch)
            for each in layouts
        ],
    )
    await run("DELETE FROM chunks WHERE document = ?", numbers)
    await run(
        "INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        await map_cooperatively(tuple, chain.from_iterable(map(_chunk_rows, layouts))),
    )
    await run(
        """DELETE FROM vectors WHERE document = ?
        AND digest NOT IN (SELECT digest FROM chunks WHERE document = ?)""",
        [number * 2 for number in numbers],
    )


def _chunk_rows(layout: Layout) -> Iterator[tuple[object, ...]]:
    for place, (chunk, digest) in enumerate(zip(layout.chunks, layout.digests, strict=True)):
        yield layout.document, place, digest, *chunk[:4], orjson.dumps(chunk.headings).decode()


MAX_CONFIGS = 100

_Text = str | None
_Choice = tuple[str, _Text, int | None, int | None, _Text, _Text, _Text, _Text]


class EmbeddingConfig(NamedTuple):
    id: str
    name: str
    provider: str
    model: str | None
    dimensions: int | None
    max_tokens: int | None
    api_url: str | None
    api_key: str | None
    is_default: bool
    created_at: int
    query_prefix: str | None = None
    document_prefix: str | None = None

    @property
    def choice(self) -> _Choice:
        return (
            self.provider,
            self.model,
            self.dimensions,
            self.max_tokens,
            self.api_url,
            self.api_key,
            self.query_prefix,
            self.document_prefix,
        )


ById = dict[str, EmbeddingConfig]


class EmbeddingConfigs:
    def __init__(self, database: Reader, writer: Writer) -> None:
        self._database = database
        self._writer = writer

    async def every(self) -> ById:
        return await _read(self._database)

    async def change(self, revise: Callable[[ById], ById]) -> ById:
        async def change(transaction: Transaction) -> ById:
            if len(configs := revise(await _read(transaction))) > MAX_CONFIGS:
                raise TooLarge(f"there may be {MAX_CONFIGS} embedding configs: delete one first")
            await transaction.execute("DELETE FROM embedding_configs")
            await transaction.execute_many(
                "INSERT INTO embedding_configs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                list(configs.values()),
            )
            await self._writer.caches.announce(transaction, CacheName.EMBEDDING_CONFIGS)
            return configs

        return await self._writer.run(change)


async def _read(database: Reader) -> ById:
    rows = await database.fetch("SELECT * FROM embedding_configs ORDER BY id")
    configs = map(EmbeddingConfig._make, rows)
    return {each.id: each._replace(is_default=bool(each.is_default)) for each in configs}
