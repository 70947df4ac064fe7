"""The choice of facets: which meta fields divide documents into groups that a reader can use."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from storage.db.engine import Reader
from storage.read.documents import DocumentReader
from storage.read.selection import Selection
from storage.tags import TAG, TAGS

_MAX_GROUPS = 10_000
_MIN_GROUP = 1 / 200
"""The share of a collection that must have a value for it to count as a group."""
_MAX_LABEL_LENGTH = 40
_MIN_COVERAGE = 1 / 3
"""The share of a collection that a field's groups must hold together."""
_MIN_SPREAD = 1 / 10
"""The share that they must hold without the largest, which is often a default."""
_NOT_A_LABEL = re.compile(r"(?i)[\W\d_tz]*|true|false|(?=\S*\d)[\da-f-]{7,}\b.*|(?:\w+:|\.*)/.*")
"""Matches numbers, dates, flags, hashes, paths and URLs."""


async def choose_facets(
    database: Reader, documents: DocumentReader, selection: Selection
) -> list[str]:
    """Return tags, and then the fields that sort much of a collection under shared, short labels.

    Only values are judged, so a field that configures a tool drops out whatever its name.
    """
    condition, parameters = await documents.where(selection, reads_meta=True)
    sizes = {each.name: each.documents for each in await documents.collection_stats(selection)}
    rows = await database.fetch(
        f"""SELECT d.collection, m.name, m.value, count(*) FROM documents d
        JOIN document_meta m ON m.document = d.number
        WHERE {condition} AND length(m.value) <= {_MAX_LABEL_LENGTH}
        GROUP BY d.collection, m.name, m.value HAVING count(*) > 1
        ORDER BY count(*) DESC, m.name, m.value LIMIT {_MAX_GROUPS}""",
        parameters,
    )
    groups: dict[tuple[str, str], list[tuple[str, int]]] = defaultdict(list)
    for collection, name, value, count in rows:
        if name.lower() not in (TAG, TAGS, "title") and collection in sizes:
            groups[collection, name].append((value, count))
    scores: Counter[str] = Counter()
    for (collection, name), values in groups.items():
        scores[name] += _score(values, sizes[collection])
    return [TAGS, *(name for name, score in scores.most_common() if score)]


def _score(groups: Sequence[tuple[str, int]], size: int) -> int:
    """Count the documents in a field's groups, other than the largest, or return 0 if too few."""
    counts = [
        count
        for value, count in groups
        if count >= size * _MIN_GROUP and not _NOT_A_LABEL.fullmatch(value)
    ]
    spread = min(sum(counts[1:]), size)
    return spread if sum(counts) >= size * _MIN_COVERAGE and spread >= size * _MIN_SPREAD else 0
