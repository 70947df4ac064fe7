"""Reading parts of bodies. SQLite loads a whole body for any part, so each is asked for once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from storage.engines.engine import Reader, in_chunks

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
