"""The benchmark of a move with many backlinks, and of how long it holds up other writes."""

import tempfile
import time
from functools import partial
from pathlib import Path

import orjson

from benchmarks import measures, workloads
from benchmarks.clients import MddbClient
from benchmarks.datasets import Document
from benchmarks.measures import Figures, Table
from benchmarks.processes import SCRATCH, Mddbd, serving_mddbd

_COLLECTION = "notes"


def measure(backlinks: int) -> Table:
    """Move a page that all others link to: in a plain collection, and in a folder of files."""
    documents = [Document("hub.md", "# Hub\n")] + [
        Document(f"{number % 100}/{key}", f"{text}\nSee the [hub](../hub.md).\n")
        for number, (key, text, _) in enumerate(workloads.generated(backlinks))
    ]
    with serving_mddbd() as server:
        measures.load_seconds(server.client, _COLLECTION, documents)
        stored = _move(server, backlinks)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        for key, text, _ in documents:
            (path := Path(folder, key)).parent.mkdir(exist_ok=True)
            path.write_text(text)
        settings = {"MDDB_WATCH": f"{_COLLECTION}={folder}", "MDDB_WRITE_BACK": "true"}
        with serving_mddbd(settings) as server:
            written_back = _move(server, backlinks)
            if (
                sum("(../center.md)" in path.read_text() for path in Path(folder).glob("*/*"))
                != backlinks
            ):
                raise RuntimeError("the move did not rewrite every file")
    return {"stored": stored, "write-back": written_back}


def _move(server: Mddbd, backlinks: int) -> Figures:
    server.process.wait_until_idle()
    server.client.reconnect()

    def move() -> None:
        request = {"collection": _COLLECTION, "key": "hub.md", "newKey": "center.md"}
        result = server.client.call("/v1/move", orjson.dumps(request))
        if len(result["rewritten"]) != backlinks or any(
            "warnings" in each for each in result["rewritten"]
        ):
            raise RuntimeError("the move did not rewrite every backlink")

    other = orjson.dumps({"collection": "other", "key": "a.md", "contentMd": "text"})
    write = partial(MddbClient(server.client.url).call, "/v1/add", other)
    started = time.perf_counter()
    longest = max(measures.probe_milliseconds(write, move))
    return {"move s": time.perf_counter() - started, "longest other write ms": longest}
