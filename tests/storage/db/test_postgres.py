import asyncio
import ssl
from contextlib import suppress
from itertools import product

import pytest
import trustme

from storage.db.connect import open_engine
from storage.errors import Unreachable
from tests.support.postgres import query_postgres
from tests.support.waiting import TIMEOUT


async def test_text_keeps_its_characters_and_their_order(postgres):
    words = sorted(set(map("".join, product(["", "\0", "\1", "\2", "B", "a", "é"], repeat=3))))
    async with open_engine(postgres.url()) as engine:
        async with engine.transaction() as transaction:
            rows = [(word,) for word in words]
            await transaction.execute_many("INSERT INTO stop_words VALUES ('', ?)", rows[::-1])
        assert await engine.fetch("SELECT word FROM stop_words ORDER BY word") == rows


@pytest.mark.parametrize(("given", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
async def test_a_commit_is_at_least_synced(postgres, given, used):
    url = f"{postgres.url()}&synchronous_commit={given}"
    async with open_engine(url) as engine, engine.transaction() as transaction:
        assert await transaction.fetch("SHOW synchronous_commit") == [(used,)]


async def test_leadership_is_lost_with_the_connection_and_regained(postgres):
    steps = asyncio.Queue()

    async def work():
        steps.put_nowait("begun")
        try:
            await asyncio.Future()
        finally:
            steps.put_nowait("dropped")

    async with open_engine(postgres.url()) as engine, asyncio.timeout(TIMEOUT):
        leader = asyncio.create_task(engine.cluster.run_as_leader("test", work))
        assert await steps.get() == "begun"
        query_postgres(
            postgres.url(),
            "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'",
        )
        assert [await steps.get(), await steps.get()] == ["dropped", "begun"]
        leader.cancel()
        await asyncio.wait([leader])


@pytest.mark.needs_extra("postgres")
async def test_a_certificate_of_another_authority_is_named_as_the_cause(tmp_path):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    trustme.CA().cert_pem.write_to_path(trusted := tmp_path / "trusted.pem")

    async def offer_tls(reader, writer):
        await reader.readexactly(8)
        writer.write(b"S")
        with suppress(OSError):
            await writer.start_tls(context)
        writer.close()

    async with await asyncio.start_server(offer_tls, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        url = f"postgresql://me@127.0.0.1:{port}/db?sslmode=verify-full&sslrootcert={trusted}"
        with pytest.raises(Unreachable, match="its certificate"):
            async with open_engine(url):
                pass
