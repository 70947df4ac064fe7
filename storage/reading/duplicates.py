"""Documents whose texts are the same, byte for byte."""

from itertools import groupby
from typing import NamedTuple

from storage.engines.engine import Reader
from storage.reading.reads import DocumentReader, Selection


class Copies(NamedTuple):
    digest: bytes
    documents: list[int]


async def copies_in(
    database: Reader, documents: DocumentReader, collection: str, limit: int
) -> list[Copies]:
    """The largest groups first, of `limit` documents in all. The last may be cut."""
    condition, parameters = documents.condition(Selection([collection]))
    rows = await database.fetch(
        f"""SELECT digest, number FROM (
            SELECT r.digest, d.number, count(*) OVER (PARTITION BY r.digest) AS copies
            FROM documents d JOIN revisions r ON r.revision = d.revision WHERE {condition}
        ) AS counted WHERE copies > 1 ORDER BY copies DESC, digest, number LIMIT ?""",
        (*parameters, limit),
    )
    return [
        Copies(digest, [number for _, number in group])
        for digest, group in groupby(rows, lambda row: row[0])
    ]
