"""The cost of the audit log: the server's CPU time for a read, with the log on and off."""

import secrets
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice

import orjson

from benchmarks import workloads
from benchmarks.clients import PASSAGES
from benchmarks.datasets import Document
from benchmarks.measures import Table
from benchmarks.processes import Mddbd, serving_mddbd

_COLLECTION = "pages"
_ROUNDS = 5
_REQUESTS = {"get": 2000, "search": 500}
_PASSWORD = secrets.token_hex(16)


def compare(documents: Sequence[Document]) -> Table:
    """Measure both servers in alternating rounds, so that a busy machine slows both alike."""
    reads: dict[str, tuple[str, list[dict[str, object]]]] = {
        "get": ("/v1/get", [{"key": key, "lang": lang} for key, _, lang in documents]),
        "search": (
            "/v1/fts",
            [{"query": query, **PASSAGES} for query in workloads.queries(documents, 1000)],
        ),
    }
    samples = defaultdict[tuple[str, str], list[float]](list)
    with _serving(documents, audits=True) as on, _serving(documents, audits=False) as off:
        for name, (path, requests) in reads.items():
            bodies = [orjson.dumps({"collection": _COLLECTION, **each}) for each in requests]
            for _ in range(_ROUNDS):
                for column, (server, headers) in {"audit on": on, "audit off": off}.items():
                    send = partial(server.client.call, path, headers=headers)
                    server.client.reconnect()
                    before = server.process.cpu_seconds()
                    for body in islice(cycle(bodies), _REQUESTS[name]):
                        send(body)
                    if column == "audit on":  # A query writes the events that are still buffered.
                        server.client.call("/v1/audit?limit=1", method="GET", headers=headers)
                    seconds = server.process.cpu_seconds() - before
                    samples[column, f"{name} CPU µs"].append(seconds / _REQUESTS[name] * 1e6)
    table: Table = {}
    for (column, name), values in samples.items():
        table.setdefault(column, {})[name] = statistics.median(values)
    return table


@contextmanager
def _serving(
    documents: Sequence[Document], *, audits: bool
) -> Iterator[tuple[Mddbd, dict[str, str]]]:
    """Yield a loaded server, and the headers of an API key, the cheapest credential to check."""
    settings = {
        "MDDB_AUTH_ENABLED": "true",
        "MDDB_AUTH_JWT_SECRET": secrets.token_hex(32),
        "MDDB_AUTH_ADMIN_PASSWORD": _PASSWORD,
        "MDDB_AUDIT_ENABLED": str(audits),
    }
    with serving_mddbd(settings) as server:
        client = server.client
        login = orjson.dumps({"username": "admin", "password": _PASSWORD})
        bearer = {"Authorization": f"Bearer {client.call('/v1/auth/login', login)['token']}"}
        headers = {"X-API-Key": client.call("/v1/auth/api-key", b"{}", headers=bearer)["key"]}
        for batch in client.batches(_COLLECTION, documents):
            client.call("/v1/add-batch", batch, headers=headers)
        server.process.wait_until_idle()
        yield server, headers
