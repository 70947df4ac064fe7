"""Two hundred clients at once: all are served, or told when to retry."""

import asyncio
import random
import statistics
import time
from collections import Counter

import aiohttp
import psutil

from tests.support import wire
from tests.support.client import Client
from tests.support.storage import assert_consistent
from tests.support.waiting import TIMEOUT

CLIENTS = 200
DOCUMENTS = 10
"""The number of documents per client."""
WORDS = [f"word{n}" for n in range(5000)]
MIB = 1024 * 1024


class Worker:
    """A client that works on documents of its own, so it knows what each must hold."""

    def __init__(self, client, number):
        self.client = client
        self.random = random.Random(number)
        self.texts = {f"{number}/{n}.md": None for n in range(DOCUMENTS)}

    def words(self, count):
        return " ".join(self.random.choices(WORDS, k=count))

    async def step(self):
        key = self.random.choice(list(self.texts))
        kinds = [self.put, self.edit, self.read, self.search, self.search_in_a_session, self.browse]
        [act] = self.random.choices(kinds, [2, 2, 8, 6, 1, 1]) if self.texts[key] else [self.put]
        await act(key)

    async def put(self, key):
        self.texts[key] = f"# {self.words(3)}\n\n{self.words(150)}\n"
        await self.client.add(key, self.texts[key])

    async def edit(self, key):
        edits = [{"action": "append", "text": (line := self.words(5))}]
        await self.stateless("edit_document", collection="notes", key=key, edits=edits)
        self.texts[key] += line + "\n"

    async def read(self, key):
        read = await self.stateless("get_document", collection="notes", key=key)
        assert read["content_md"] == self.texts[key]

    async def search(self, key):
        query = f'"{" ".join(self.texts[key].split()[4:7])}"'
        found = await self.client.ok("fts", query=query, limit=10, highlight=True)
        assert key in [hit["document"]["key"] for hit in found["results"]]

    async def search_in_a_session(self, key):
        url = f"{self.client.mcp_url}/mcp"
        opened = await self.client.send("POST", url, wire.initialize())
        session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
        call = wire.request("tools/call", wire.tool("full_text_search", query=self.words(2)))
        response = await self.client.send("POST", url, call, headers=session)
        assert not response.json["result"].get("isError"), response.json
        assert (await self.client.send("DELETE", url, headers=session)).status == 204

    async def browse(self, key):
        listed = await self.client.ok("search", keyPrefix=key.partition("/")[0] + "/")
        assert len(listed) == sum(map(bool, self.texts.values()))

    async def stateless(self, name, **arguments):
        message = wire.stateless("tools/call", wire.tool(name, **arguments))
        url, headers = f"{self.client.mcp_url}/mcp", wire.mirrored_headers(message)
        result = (await self.client.send("POST", url, message, headers=headers)).json["result"]
        assert not result.get("isError"), result
        return result["structuredContent"]


def client_of(daemon, session):
    return Client(session, daemon.rest_url.removesuffix("/v1"), daemon.mcp_url.removesuffix("/mcp"))


def unlimited_session():
    timeout = aiohttp.ClientTimeout(total=2 * TIMEOUT)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)


async def test_all_are_served_and_memory_stays_flat(workspace, length, figures):
    daemon = workspace.serve(MDDB_FTS_TIMEOUT=str(TIMEOUT))  # Latency is reported, not judged.
    process, seconds = psutil.Process(daemon.process.pid), length(quick=0, full=600)
    ends_at, waits, memory = time.monotonic() + seconds, [], []

    async def work(worker):
        steps = 0
        while steps < DOCUMENTS or time.monotonic() < ends_at:
            started = time.monotonic()
            await worker.step()
            waits.append(time.monotonic() - started)
            steps += 1

    async with unlimited_session() as session, asyncio.TaskGroup() as group:
        client = client_of(daemon, session)
        workers = [group.create_task(work(Worker(client, n))) for n in range(CLIENTS)]
        while (await asyncio.wait(workers, timeout=1))[1]:
            memory.append(process.memory_info().rss / MIB)
    assert daemon.stop() == 0
    assert daemon.log.read_text().count("Traceback") == 0
    assert_consistent(workspace.folder / "mddb.db")

    percentiles = statistics.quantiles(waits, n=100)
    figures(clients=CLIENTS, seconds=seconds, steps=len(waits))
    figures(median_ms=round(percentiles[49] * 1000), p99_ms=round(percentiles[98] * 1000))
    if seconds >= 60:  # Until then, caches are still filling.
        part = len(memory) // 4
        quarters = [round(statistics.mean(memory[n * part : (n + 1) * part])) for n in range(4)]
        figures(mib_by_quarter=quarters)
        assert quarters[3] <= 1.1 * quarters[1]


async def test_overload_is_refused_with_retry_after(workspace, length, figures):
    daemon = workspace.serve(MDDB_MAX_REQUESTS="20", MDDB_MAX_QUEUED_WRITES="10")
    stored, statuses = set(), Counter()

    async def flood(client, number):
        for n in range(length(quick=3, full=100)):
            document = {"collection": "notes", "key": f"{number}/{n}.md", "contentMd": "text"}
            response = await client.rest("add", document)
            statuses[response.status] += 1
            if response.status == 200:
                stored.add(document["key"])
            else:
                assert (response.json["code"], response.headers["Retry-After"]) == (
                    "overloaded",
                    "1",
                )

    async with unlimited_session() as session:
        client = client_of(daemon, session)
        await asyncio.gather(*(flood(client, n) for n in range(CLIENTS)))
        assert (await client.ok("stats"))["totalDocuments"] == len(stored)
    figures(flood_by_status=dict(statuses))
    assert statuses.keys() == {200, 503}
