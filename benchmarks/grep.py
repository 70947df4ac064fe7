"""The benchmark of exact search: mddbd over HTTP, beside ripgrep on the same pages as files."""

import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import orjson

from benchmarks.clients import MddbClient
from benchmarks.datasets import Document, Unavailable
from benchmarks.measures import Figures, Table, health_milliseconds, time_seconds
from benchmarks.processes import SCRATCH, Mddbd, serving_mddbd

_COLLECTION = "pages"
_RUNS = 5
_MIB = 1 << 20


class Search(NamedTuple):
    pattern: str
    regex: bool = False
    ignore_case: bool = False
    output: str = "lines"


SEARCHES = {
    "literal ms": Search("MaxSessionDuration"),
    "common letters ms": Search("eventual consistency"),
    "ignore case ms": Search("session token", ignore_case=True),
    "regex ms": Search(r"arn:aws:[a-z0-9-]+:eu-central-1", regex=True),
    "regex with no prefix ms": Search(r"\w+NotEnabledException", regex=True),
    "alternation ms": Search("TODO|FIXME", regex=True),
    "keys of a common word ms": Search("instance", output="keys"),
}
"""Each search reads the whole corpus: its lines fit in one page, or it counts all documents."""


def compare(documents: Sequence[Document]) -> Table:
    if not shutil.which("rg"):
        raise Unavailable("ripgrep is not installed")
    with serving_mddbd() as server, tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        for key, text, _ in documents:
            (path := Path(folder, key)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
        server.client.load(_COLLECTION, server.client.batches(_COLLECTION, documents))
        server.process.wait_until_idle()
        return measure(server, Path(folder))


def measure(server: Mddbd, folder: Path) -> Table:
    """Time the two in turn, with warm caches, and check that they find the same number."""
    ours: Figures = {}
    theirs: Figures = {}
    server.client.reconnect()
    resident_before = server.process.resident_bytes()
    for name, search in SEARCHES.items():
        programs = (partial(_grep, server.client, search), partial(_ripgrep, folder, search))
        if len(counts := {program() for program in programs}) > 1:
            raise RuntimeError(f"mddbd and ripgrep disagree on {search}: {counts}")
        runs = [list(map(time_seconds, programs)) for _ in range(_RUNS)]
        ours[name], theirs[name] = (
            1000 * statistics.median(times) for times in zip(*runs, strict=True)
        )

    def search_all() -> None:
        for search in SEARCHES.values():
            _grep(server.client, search)

    health = health_milliseconds(server.client.url, search_all)
    ours["health p50 ms meanwhile"] = statistics.median(health)
    # With under 100 samples, the default method extrapolates beyond the largest.
    ours["health p99 ms meanwhile"] = statistics.quantiles(health, n=100, method="inclusive")[98]
    ours["longest health ms meanwhile"] = max(health)
    ours["memory growth MiB"] = (server.process.resident_bytes() - resident_before) / _MIB
    return {"mddbd": ours, "ripgrep": theirs}


def _grep(client: MddbClient, search: Search) -> int:
    pattern, regex, ignore_case, output = search
    request = {"pattern": pattern, "regex": regex, "ignoreCase": ignore_case, "output": output}
    result = client.call("/v1/grep", orjson.dumps(request | {"collection": _COLLECTION}))
    return int(result["totalLines" if output == "lines" else "totalDocuments"])


def _ripgrep(folder: Path, search: Search) -> int:
    flags = [
        *("--no-config", "--no-ignore", "--hidden"),
        "--no-fixed-strings" if search.regex else "--fixed-strings",
        "--ignore-case" if search.ignore_case else "--case-sensitive",
        "--line-number" if search.output == "lines" else "--files-with-matches",
    ]
    return subprocess.check_output(["rg", *flags, "--", search.pattern, folder]).count(b"\n")
