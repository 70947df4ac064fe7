"""PostgreSQL is replaced by a physical copy of itself that lacks the latest commits."""

import shutil
import subprocess

from tests.support.postgres import installed_postgres
from tests.support.postgres_cluster import running_postgres
from tests.support.searching import count_matches, fill


async def test_a_replica_that_was_down_during_a_lossy_failover_rebuilds(start, tmp_path):
    with running_postgres(installed_postgres(), syncs=False) as cluster:
        primary, standby = cluster.folder / "data", cluster.folder / "standby"

        async def write_on(replica, word, count):
            client = await start(path=tmp_path / replica, database_url=cluster.url)
            await fill(client, word, count)
            await client.stop()

        await write_on("down", "shared", 1)
        cluster.stop()
        subprocess.run(["cp", "-a", primary, standby], check=True)
        cluster.start()
        await write_on("down", "amber", 200)
        cluster.stop()
        shutil.rmtree(primary)
        standby.rename(primary)
        cluster.start()
        await write_on("other", "birch", 250)

        client = await start(path=tmp_path / "down", database_url=cluster.url)
        found = [await count_matches(client, word) for word in ("shared", "amber", "birch")]
        await client.stop()
    assert found == [1, 0, 250]
