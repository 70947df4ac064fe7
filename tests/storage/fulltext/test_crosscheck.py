"""The index check cross-checks sampled queries through Whoosh, and finds what checksums cannot."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from storage.fulltext import crosscheck
from storage.fulltext.search.postings import PostingsReader
from storage.fulltext.segment.files import read_segment, write_segment
from tests.support.fulltext import LARGE, delete, put
from tests.support.waiting import TIMEOUT

ALPHABET = str.maketrans("0123456789", "bcdfghjklm")


@pytest.fixture(autouse=True)
def _time_for_every_query(monkeypatch):
    monkeypatch.setattr(crosscheck, "_TIME_LIMIT_SECONDS", TIMEOUT)


@pytest.fixture
async def indexed(indexed):
    """Each document has words of its own, and one that they all share."""
    names = [str(number).translate(ALPHABET) for number in range(LARGE)]
    await indexed.write(*(put(name, f"kiln{name} glaze{name} firing") for name in names))
    return indexed


async def check(indexed):
    return [tuple(fault) for fault in await indexed.index.check()]


async def test_an_intact_index_passes_with_tombstones_and_a_memtable(indexed):
    await indexed.write(
        *map(delete, "bcdfg"), put("h", "Häuser 大阪府 AND not C++ x:y ½", lang="de"), put("j", "")
    )

    assert await check(indexed) == []


def point_at_other_documents(segment):
    texts = segment.postings.texts[:].astype(np.int64)
    return {"texts": (texts + 2) % len(segment.texts.rows)}


def point_past_the_last_document(segment):
    return {"texts": segment.postings.texts[:].astype(np.int64) + len(segment.texts.rows)}


def zero_the_positions(segment):
    return {"positions": np.zeros_like(segment.postings.positions[:])}


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (point_at_other_documents, "the text index does not find"),
        (point_past_the_last_document, "the text index cannot answer the query"),
        (zero_the_positions, "the query '\""),
    ],
)
async def test_corrupt_postings_behind_a_valid_checksum_are_found_and_repaired(
    indexed, corrupt, message
):
    await indexed.close_index()
    [path] = indexed.folder.glob("*.arrays")
    segment = read_segment(path)
    corrupted = replace(segment, postings=replace(segment.postings, **corrupt(segment)))
    write_segment(corrupted, temporary := path.with_name("corrupted"))
    temporary.replace(path)
    await indexed.open_index()

    [(description, is_repairable)] = await check(indexed)

    assert message in description
    assert is_repairable
    assert await check(indexed) == [(description, True)]
    await indexed.index.rebuild()
    assert await check(indexed) == []


async def test_a_broken_term_lookup_disagrees_with_whoosh(indexed, monkeypatch):
    await indexed.write(
        *(put(f"{word}{n}", word) for word in ("backup", "backups") for n in range(LARGE))
    )
    monkeypatch.setattr(PostingsReader, "_stem_keys", lambda self, term: [])

    [(description, is_repairable)] = await check(indexed)

    assert description.startswith("mddbd and Whoosh disagree on the query 'backup")
    assert is_repairable


async def test_queries_run_off_the_event_loop_and_only_within_the_time_limit(indexed, monkeypatch):
    threads, search = [], crosscheck._search_with_whoosh

    def record_thread(*arguments):
        threads.append(threading.current_thread())
        return search(*arguments)

    monkeypatch.setattr(crosscheck, "_search_with_whoosh", record_thread)
    assert await check(indexed) == []
    assert threads
    assert threading.current_thread() not in threads

    threads.clear()
    monkeypatch.setattr(crosscheck, "_TIME_LIMIT_SECONDS", 0)
    assert await check(indexed) == []
    assert threads == []
