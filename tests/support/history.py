"""Pages with many revisions, and reading every revision of a store."""

import random

from storage.db import sqlite
from storage.db.engine import placeholders
from storage.files import content_digest


def line(chooser):
    words = (chooser.randbytes(chooser.randint(1, 4)).hex() for _ in range(8))
    return f"{' '.join(words)} é\r\n".encode()


def page(chooser, lines):
    return b"".join(line(chooser) for _ in range(lines))


def edited(chooser, text):
    """Return the text with one line replaced."""
    lines = text.splitlines(keepends=True) or [b""]
    lines[chooser.randrange(len(lines))] = line(chooser)
    return b"".join(lines)


async def read_history(store):
    """Return the text of every revision, by key and then by revision."""
    rows = await store.reader.fetch("SELECT revision FROM revisions ORDER BY revision")
    history = {}
    for revision, record in sorted(
        (await store.histories.load_revisions(n for (n,) in rows)).items()
    ):
        history.setdefault(record.key, {})[revision] = record.content.text
    return history


def format_1_rows():
    """Return two documents' rows in format 1, by table, and the history that they hold.

    The second has the interleaved history that a move onto a deleted document leaves.
    """
    chooser = random.Random(0)
    texts = {1: page(chooser, 40)}
    for body in range(2, 64):
        texts[body] = edited(chooser, texts[body - 1])
    bodies = {
        "a.md": {revision: revision for revision in range(1, 60)},
        "b.md": {60: 60, 61: 61, 62: 62, 63: 60, 64: 64},
    }
    texts[64] = texts.pop(63)
    rows = {"bodies": list(texts.items()), "revisions": [], "documents": []}
    for key, by_revision in bodies.items():
        number, times = min(by_revision), (1, 1, None, None)
        rows["documents"].append(
            (number, "notes", key, "en", max(by_revision), *times, len(by_revision), 0, 0, key[0])
        )
        for revision, body in by_revision.items():
            content = (body, len(texts[body]), content_digest(texts[body]), None, "{}", "{}")
            rows["revisions"].append((revision, number, 1, "tester", "rest", *content))
    return rows, {
        key: {revision: texts[body] for revision, body in by_revision.items()}
        for key, by_revision in bodies.items()
    }


async def fill_format_1(database):
    """Fill empty tables of format 1, and return their history."""
    rows, history = format_1_rows()
    for table, values in rows.items():
        await database.execute_many(
            f"INSERT INTO {table} VALUES ({placeholders(values[0])})", values
        )
    await database.execute("UPDATE store SET head = 64")
    return history


async def create_format_1(path, *, is_live):
    """Create a database or a backup of format 1, and return its history."""
    path.parent.mkdir(exist_ok=True)
    path.touch()
    async with sqlite.open_connection(path, writes=True) as database:
        async with database.transaction():
            await sqlite.apply_migrations(database, 0, 1)
            history = await fill_format_1(database)
        if is_live:
            await sqlite.enable_wal(database)
    return history
