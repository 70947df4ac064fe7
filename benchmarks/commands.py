"""The time that commands take with a running daemon, compared with a bare Python process."""

import os
import resource
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks import measures, workloads
from benchmarks.datasets import Document
from benchmarks.measures import Table
from benchmarks.processes import serving_mddbd

COMMANDS = ("search", "get", "grep", "ls", "health", "--help", "--version")
BASELINE = "bare Python"

_ROUNDS = 7


def compare(documents: Sequence[Document]) -> Table:
    """Run every command once in each round, so that all see the same changes in load."""
    program = str(Path(sys.executable).with_name("mddbd"))
    query = workloads.queries(documents, 1)[0]
    arguments = {
        "search": [query],
        "get": ["pages", documents[0].key],
        "grep": [documents[0].text.splitlines()[0], "--limit=10"],
        "ls": ["pages"],
    }
    commands = {name: [program, name, *arguments.get(name, ())] for name in COMMANDS}
    commands[BASELINE] = [sys.executable, "-c", "import asyncio, click, json"]
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MDDB_", "PYTHONDONTWRITEBYTECODE"))
    }
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with serving_mddbd() as (process, client, _):
        measures.load_seconds(client, "pages", documents)
        process.wait_until_idle()
        run = partial(
            subprocess.run, cwd=process.folder, env=environment, check=True, capture_output=True
        )
        for _round in range(_ROUNDS):
            for name, command in commands.items():
                before = _children_cpu_seconds()
                samples[name]["ms"].append(1000 * measures.time_seconds(partial(run, command)))
                samples[name]["CPU ms"].append(1000 * (_children_cpu_seconds() - before))
    return {
        name: {measure: statistics.median(values) for measure, values in figures.items()}
        for name, figures in samples.items()
    }


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
