"""The cost of history: the size of many edits, the time to read one, and the space returned."""

import hashlib
import random
import statistics
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import orjson

from benchmarks.datasets import Document
from benchmarks.measures import Table, time_seconds
from benchmarks.processes import Mddbd, serving_mddbd

_COLLECTION = "pages"
_PAGE_BYTES = 50_000
_EDITS = 1000
_SETTLING_SECONDS = 5


def measure(documents: Sequence[Document]) -> Table:
    """Edit a page that is made of the documents' lines, and then load and purge the documents."""
    lines = [line for _, text, _ in documents for line in text.splitlines() if line]
    with serving_mddbd() as server:
        empty = _file_megabytes(server)
        digests, edit_seconds = _edit_page(server, lines)
        _settle(server)
        edited = _file_megabytes(server)
        read_seconds = [_time_read(server, *revision) for revision in digests.items()]
        _post(server, "truncate", keepRevs=1)
        _settle(server)
        truncated = _file_megabytes(server)

        server.client.load("purged", server.client.batches("purged", documents))
        _settle(server)
        loaded = _file_megabytes(server)
        _post(server, "delete-collection", collection="purged")
        longest_write = max(_settle(server))
        figures = {
            "empty MB": empty,
            "MB after the edits": edited,
            "edit p50 ms": statistics.median(edit_seconds) * 1000,
            "revision read p50 ms": statistics.median(read_seconds) * 1000,
            "slowest revision read ms": max(read_seconds) * 1000,
            "MB after truncating": truncated,
            "MB before a purge": loaded,
            "MB after the purge": _file_megabytes(server),
            "slowest write while shrinking ms": longest_write * 1000,
        }
    return {"mddbd": figures}


def _edit_page(server: Mddbd, lines: Sequence[str]) -> tuple[dict[int, bytes], list[float]]:
    """Replace one random line at a time. Return each revision's digest, and each write's time."""
    chooser = random.Random(1)
    page: list[str] = []
    size = 0
    while size < _PAGE_BYTES:
        page.append(lines[len(page)])
        size += len(page[-1].encode()) + 1
    digests, seconds = {}, []
    for number in range(_EDITS + 1):
        text = "\n".join(page)
        started = time.perf_counter()
        written = _post(server, "add", key="page.md", contentMd=text)
        seconds.append(time.perf_counter() - started)
        digests[written["revision"]] = hashlib.sha256(text.encode()).digest()
        place = chooser.randrange(len(page))
        # New words of the same length, so that the page keeps its size.
        words = " ".join(chooser.choices(lines, k=20))
        page[place] = f"{number} {words}"[: max(len(page[place]), 5)]
    return digests, seconds


def _time_read(server: Mddbd, revision: int, digest: bytes) -> float:
    started = time.perf_counter()
    text = _post(server, "get", key="page.md", revision=revision)["contentMd"]
    seconds = time.perf_counter() - started
    if hashlib.sha256(text.encode()).digest() != digest:
        raise RuntimeError(f"revision {revision} is not the text that was written")
    return seconds


def _settle(server: Mddbd) -> list[float]:
    """Write a line ten times a second for a while, and then rest. Return each write's time."""
    seconds = []
    for number in range(10 * _SETTLING_SECONDS):
        write = partial(_post, server, "add", key="other.md", contentMd=str(number))
        seconds.append(time_seconds(write))
        time.sleep(0.1)
    time.sleep(_SETTLING_SECONDS)
    server.client.reconnect()
    return seconds


def _post(server: Mddbd, route: str, **fields: object) -> Any:
    return server.client.call(f"/v1/{route}", orjson.dumps({"collection": _COLLECTION, **fields}))


def _file_megabytes(server: Mddbd) -> float:
    files = (server.process.folder / name for name in ("mddb.db", "mddb.db-wal"))
    return sum(file.stat().st_size for file in files) / 1e6
