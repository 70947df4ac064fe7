"""The tables of semantic search: chunks, their vectors, and the embedding configs.

Vectors are stored because computing them again costs time or money. A vector is keyed by the digest
of the model and its input, so it survives edits elsewhere in its document. A document's chunks are
valid only while their revision and fingerprint are the current ones.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import orjson

from storage.concurrency import batched, map_cooperatively, run_shielded
from storage.db.engine import Reader, Transaction, in_chunks, placeholders
from storage.errors import TooLarge
from storage.read import records
from storage.read.records import DocumentRecord
from storage.semantic.chunking import Chunk
from storage.semantic.types import ChunkExcerpt, ChunkHit, ChunkMatch, Coverage
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

MAX_CONFIGS = 100
_BATCH_BYTES = 4 << 20


_PAGE_SIZE = 2000
_SMALL_BODY_BYTES = 16 * 1024
"""Loading a body of this size once per hit costs less than a second query."""
_IS_CURRENT = "e.document = d.number AND e.revision = d.revision AND e.recipe = ?"
_JOIN_VECTORS = "JOIN vectors v ON v.document = c.document AND v.digest = c.digest"

_Text = str | None
_ModelArguments = tuple[str, _Text, int | None, int | None, _Text, _Text, _Text, _Text]


class Span(NamedTuple):
    """A byte range of a stored body."""

    body: int
    start: int
    stop: int


class ChunkLayout(NamedTuple):
    """The chunks of one revision with their digests, or the reason why it has none."""

    document: int
    revision: int
    chunks: Sequence[Chunk]
    digests: Sequence[bytes]
    problem: str | None = None


class VectorRow(NamedTuple):
    """The serialized vector of one chunk."""

    collection: str
    document: int
    revision: int
    chunk_index: int
    vector: bytes


class EmbeddingConfig(NamedTuple):
    """A stored choice of embedding model. The default config overrides the settings."""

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
    def spec_arguments(self) -> _ModelArguments:
        """The fields that select the model, in the order in which `resolve_spec` takes them."""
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


ConfigsById = dict[str, EmbeddingConfig]


class VectorTables:
    """Reads and writes the tables `embedded`, `chunks` and `vectors`."""

    def __init__(self, database: Reader, writer: Writer) -> None:
        self._database = database
        self._writer = writer

    async def iter_unembedded(self, fingerprint: str) -> AsyncIterator[list[tuple[int, str]]]:
        """Yield pages of the number and collection of each document with no current chunks."""
        after = 0
        while rows := await self._database.fetch(
            f"""SELECT number, collection FROM documents d WHERE number > ? AND deleted_at IS NULL
            AND NOT EXISTS (SELECT 1 FROM embedded e WHERE {_IS_CURRENT})
            ORDER BY number LIMIT {_PAGE_SIZE}""",
            (after, fingerprint),
        ):
            yield rows
            after = rows[-1][0]

    async def iter_vectors(
        self, fingerprint: str, numbers: Sequence[int] | None = None
    ) -> AsyncIterator[list[VectorRow]]:
        """Yield pages of the current vectors of those documents, or of all documents."""
        for group in [()] if numbers is None else in_chunks(sorted(numbers)):
            among = f"AND c.document IN ({placeholders(group)})" if group else ""
            after = (0, 0)
            while rows := await self._database.fetch(
                f"""SELECT d.collection, c.document, d.revision, c.place, v.vector FROM chunks c
                CROSS JOIN documents d JOIN embedded e ON {_IS_CURRENT} {_JOIN_VECTORS}
                WHERE d.number = c.document AND d.deleted_at IS NULL
                AND (c.document, c.place) > (?, ?)
                {among} ORDER BY c.document, c.place LIMIT {_PAGE_SIZE}""",
                (fingerprint, *after, *group),
            ):
                yield list(map(VectorRow._make, rows))
                after = rows[-1][1], rows[-1][3]

    async def read_vectors(
        self, fingerprint: str, labels: Sequence[Sequence[int]]
    ) -> list[tuple[int, int, int, bytes]]:
        """Add its vector to each document, revision and chunk index, or omit it if it is stale."""
        rows = []
        for group in in_chunks(labels):
            rows += await self._database.fetch(
                f"""WITH wanted (document, revision, place) AS {_integer_values_sql(len(group), 3)}
                SELECT w.document, w.revision, w.place, v.vector
                FROM wanted w CROSS JOIN embedded e CROSS JOIN chunks c CROSS JOIN vectors v
                WHERE e.document = w.document AND e.revision = w.revision AND e.recipe = ?
                AND c.document = w.document AND c.place = w.place
                AND v.document = c.document AND v.digest = c.digest""",
                (*chain.from_iterable(group), fingerprint),
            )
        return rows

    async def find_embedded_in(self, batches: range, fingerprint: str) -> dict[int, str]:
        """Map each document whose current chunks were saved in those batches to its collection."""
        rows = await self._database.fetch(
            f"""SELECT d.number, d.collection FROM embedded e JOIN documents d ON {_IS_CURRENT}
            WHERE e.batch >= ? AND e.batch < ? AND d.deleted_at IS NULL""",
            (fingerprint, batches.start, batches.stop),
        )
        return dict(rows)

    async def load_vectors(self, numbers: Sequence[int]) -> dict[tuple[int, bytes], bytes]:
        """Return the documents' stored vectors, by document number and chunk digest."""
        rows = await self._database.fetch(
            f"""SELECT document, digest, vector FROM vectors
            WHERE document IN ({placeholders(numbers)})""",
            numbers,
        )
        return {(document, digest): vector for document, digest, vector in rows}

    async def save(
        self,
        vectors: Mapping[tuple[int, bytes], bytes],
        layouts: Sequence[ChunkLayout],
        fingerprint: str,
    ) -> None:
        """Store vectors and chunk layouts in one transaction.

        A document that was purged meanwhile gets nothing, and one that has changed gets no chunks.
        """

        async def save(transaction: Transaction) -> None:
            await transaction.execute_many(
                """INSERT INTO vectors
                SELECT number, ?, ? FROM documents WHERE number = ?
                ON CONFLICT (document, digest) DO UPDATE SET vector = excluded.vector""",
                [(digest, vector, number) for (number, digest), vector in vectors.items()],
            )
            if layouts:
                batch = await self._writer.caches.invalidate(transaction, CacheName.VECTORS)
                current = await _filter_current(transaction, layouts)
                await _replace_chunks(transaction, current, fingerprint, batch)

        # A cancelled save could otherwise commit after the next model has started.
        await run_shielded(self._writer.run(save))

    async def read_hits(
        self, matches: Sequence[ChunkMatch], context_chunks: int, fingerprint: str
    ) -> list[ChunkHit]:
        """Read the matches that are still current, each with `context_chunks` on either side."""
        columns = f""", c.place, c.headings, first.start_line, last.end_line, r.body, first.start,
            last.stop, CASE WHEN r.size <= {_SMALL_BODY_BYTES} THEN
            (SELECT {_body_slice_sql("first.start", "last.stop")}
            FROM bodies b WHERE b.body = r.body) END"""
        rows = []
        for group in in_chunks(matches):
            # CROSS JOIN fixes the order. Given a long list, SQLite would read every chunk.
            rows += await self._database.fetch(
                f"""WITH wanted (document, place) AS {_integer_values_sql(len(group), 2)}
                {records.select(with_body=False, extra_columns=columns)}
                JOIN wanted w ON w.document = d.number CROSS JOIN embedded e
                    CROSS JOIN chunks c CROSS JOIN chunks first CROSS JOIN chunks last
                WHERE {_IS_CURRENT} AND c.document = d.number AND c.place = w.place
                AND first.document = c.document AND last.document = c.document
                AND first.place = CASE WHEN c.place > ? THEN c.place - ? ELSE 0 END
                AND last.place = CASE WHEN c.place + ? < e.chunk_count THEN c.place + ?
                    ELSE e.chunk_count - 1 END""",
                (
                    *chain.from_iterable((match.document, match.chunk_index) for match in group),
                    fingerprint,
                    *[context_chunks] * 4,
                ),
            )
        texts = await read_spans(
            self._database, [Span(*row[-4:-1]) for row in rows if row[-1] is None]
        )
        excerpts = {}
        for *record, chunk_index, path, first, last, body, start, stop, part in rows:
            text = texts.get(Span(body, start, stop)) if part is None else part.decode()
            if text is not None:
                document = DocumentRecord.from_row(tuple(record)).document()
                excerpt = ChunkExcerpt(
                    chunk_index, orjson.loads(path), first, last, text, start, stop
                )
                excerpts[document.number, document.revision, chunk_index] = document, excerpt
        return [
            ChunkHit(pair[0], match.score, pair[1])
            for match in matches
            if (pair := excerpts.get((match.document, match.revision, match.chunk_index)))
        ]

    async def first_expiry(self) -> int | None:
        """Return the earliest expiry of any document that is not deleted."""
        [(first,)] = await self._database.fetch(
            """SELECT min(expires_at) FROM documents
            WHERE expires_at IS NOT NULL AND deleted_at IS NULL"""
        )
        return None if first is None else int(first)

    async def coverage(self, fingerprint: str, now: int) -> dict[str, Coverage]:
        rows = await self._database.fetch(
            f"""SELECT d.collection, count(*), count(e.document) - count(e.problem),
                count(e.problem), CAST(coalesce(sum(e.chunk_count), 0) AS BIGINT)
            FROM documents d LEFT JOIN embedded e ON {_IS_CURRENT}
            WHERE d.deleted_at IS NULL AND (d.expires_at IS NULL OR d.expires_at >= ?)
            GROUP BY d.collection ORDER BY d.collection""",
            (fingerprint, now),
        )
        return {name: Coverage(*counts) for name, *counts in rows}

    async def list_failures(self, collection: str, fingerprint: str) -> list[tuple[int, str, str]]:
        """Return the number, key and error of each document that could not be embedded."""
        return await self._database.fetch(
            f"""SELECT d.number, d.key, e.problem FROM documents d JOIN embedded e ON {_IS_CURRENT}
            WHERE d.collection = ? AND d.deleted_at IS NULL AND e.problem IS NOT NULL
            ORDER BY d.key""",
            (fingerprint, collection),
        )


class EmbeddingConfigs:
    """Reads and writes the table `embedding_configs`."""

    def __init__(self, database: Reader, writer: Writer) -> None:
        self._database = database
        self._writer = writer

    async def list_all(self) -> ConfigsById:
        return await _read_configs(self._database)

    async def change(self, revise: Callable[[ConfigsById], ConfigsById]) -> ConfigsById:
        """Replace all configs with the result of `revise`, in one transaction."""

        async def change(transaction: Transaction) -> ConfigsById:
            if len(configs := revise(await _read_configs(transaction))) > MAX_CONFIGS:
                raise TooLarge(f"there may be {MAX_CONFIGS} embedding configs: delete one first")
            await transaction.execute("DELETE FROM embedding_configs")
            await transaction.execute_many(
                "INSERT INTO embedding_configs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                list(configs.values()),
            )
            await self._writer.caches.invalidate(transaction, CacheName.EMBEDDING_CONFIGS)
            return configs

        return await self._writer.run(change)


async def read_spans(database: Reader, spans: Iterable[Span]) -> dict[Span, str]:
    """Read the text of each span, omitting those whose body has been erased.

    SQLite loads a whole body to return any part of it, so each body is requested only once.
    """
    by_body = defaultdict(list)
    for span in spans:
        by_body[span.body].append(span)
    covers = [
        Span(body, min(span.start for span in body_spans), max(span.stop for span in body_spans))
        for body, body_spans in by_body.items()
    ]
    texts = {}
    for batch in chain.from_iterable(
        batched(group, lambda span: span.stop - span.start, _BATCH_BYTES)
        for group in in_chunks(covers)
    ):
        rows = await database.fetch(
            f"""WITH wanted (body, start, stop) AS {_integer_values_sql(len(batch), 3)}
            SELECT w.body, w.start, {_body_slice_sql("w.start", "w.stop")}
            FROM wanted w CROSS JOIN bodies b WHERE b.body = w.body""",
            list(chain.from_iterable(batch)),
        )
        for body, offset, text in rows:
            for span in by_body[body]:
                texts[span] = text[span.start - offset : span.stop - offset].decode()
    return texts


async def _filter_current(database: Reader, layouts: Sequence[ChunkLayout]) -> list[ChunkLayout]:
    """Keep the layouts whose revision is current and whose vectors are all stored.

    While the model worked, a write may have changed the text, or a restore removed vectors.
    """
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
    transaction: Transaction, layouts: Sequence[ChunkLayout], fingerprint: str, batch: int
) -> None:
    run, numbers = transaction.execute_many, [(layout.document,) for layout in layouts]
    await run("DELETE FROM embedded WHERE document = ?", numbers)
    await run(
        "INSERT INTO embedded VALUES (?, ?, ?, ?, ?, ?)",
        [
            (
                layout.document,
                layout.revision,
                fingerprint,
                len(layout.chunks),
                layout.problem,
                batch,
            )
            for layout in layouts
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


def _chunk_rows(layout: ChunkLayout) -> Iterator[tuple[object, ...]]:
    for chunk_index, (chunk, digest) in enumerate(zip(layout.chunks, layout.digests, strict=True)):
        yield (
            layout.document,
            chunk_index,
            digest,
            *chunk[:4],
            orjson.dumps(chunk.headings).decode(),
        )


async def _read_configs(database: Reader) -> ConfigsById:
    rows = await database.fetch("SELECT * FROM embedding_configs ORDER BY id")
    configs = map(EmbeddingConfig._make, rows)
    return {config.id: config._replace(is_default=bool(config.is_default)) for config in configs}


def _body_slice_sql(start: str, stop: str) -> str:
    """Return the SQL for a byte range of `bodies b`."""
    return f"substr(b.text, CAST({start} + 1 AS INTEGER), CAST({stop} - {start} AS INTEGER))"


def _integer_values_sql(count: int, width: int) -> str:
    """Return the SQL for a `VALUES` table of integer parameters."""
    row = f"({', '.join(['CAST(? AS BIGINT)'] * width)})"
    return f"(VALUES {', '.join([row] * count)})"
