"""Three replicas behind a round-robin proxy, whose writers meet each of them in turn."""

import random
import signal
import time

import psutil
import pytest

from tests.support.fleet import Fleet, get_health
from tests.support.postgres import installed_postgres
from tests.support.postgres_cluster import running_postgres
from tests.support.random_writers import (
    ErrorResponse,
    NoResponse,
    acknowledged,
    ask,
    make_writers,
    wait_for_writes,
    writing,
)
from tests.support.waiting import eventually_sync


@pytest.fixture(scope="module")
def cluster():
    with running_postgres(installed_postgres(), syncs=False) as cluster:
        yield cluster


@pytest.fixture
def fleet(tmp_path, postgres):
    with Fleet(tmp_path, postgres.url()) as fleet:
        yield fleet
    for replica in fleet.replicas.values():
        assert postgres.cluster.password not in (log := replica.log.read_text())
        assert "Traceback" not in log


def wait_for_fleet_status(status, fleet):
    eventually_sync(
        lambda: all(get_health(replica)["status"] == status for replica in fleet.replicas.values())
    )


def check_that_all_agree(fleet, writers):
    """Returns how many of the writes in doubt were made."""
    replicas = list(fleet.replicas.values())
    made = sum(writer.reconcile(replica) for replica in replicas for writer in writers)
    for writer in writers:
        for replica in replicas:
            writer.check_search(replica)
    first, *others = (
        ask(replica, "fts", query="word1 word22 word333", limit=30)["results"]
        for replica in replicas
    )
    assert first
    assert others == [first] * len(others)
    return made


def test_no_acknowledged_write_is_lost_with_a_replica_or_postgres(fleet, cluster, length, figures):
    rng, writers = random.Random(2), make_writers(seed=2)
    rounds, in_doubt, made = length(quick=1, full=40), 0, 0
    fleet.start(1, 2, 3)
    proxy = fleet.proxy()
    for target in ("replica", "postgres") * rounds:
        victim = rng.choice([1, 2, 3])
        with writing(proxy, writers, until=(NoResponse, ErrorResponse)):
            wait_for_writes(writers, rng.randrange(20, 100))
            time.sleep(rng.uniform(0, 0.05))
            if target == "replica":
                fleet.replicas[victim].process.kill()
                time.sleep(rng.uniform(0, 0.3))  # The others write on without it.
            else:
                cluster.stop()
        in_doubt += sum(writer.in_doubt is not None for writer in writers)
        if target == "replica":
            fleet.replicas[victim].process.wait()
            fleet.start(victim)
        else:
            cluster.start()
        wait_for_fleet_status("healthy", fleet)
        made += check_that_all_agree(fleet, writers)
    assert fleet.workspace(1).json("check", **fleet.variables) == {"faults": []}
    figures(
        replicas_killed=rounds,
        crashes_of_postgres=rounds,
        acknowledged_writes=acknowledged(writers) - made,
        writes_cut_off=in_doubt,
        of_which_made_whole=made,
    )


def test_while_postgres_is_down_requests_are_refused_and_health_says_why(fleet, cluster):
    [replica] = fleet.start(1)
    ask(replica, "add", collection="notes", key="a", contentMd="before")
    assert cluster.password not in str(ask(replica, "config")) + str(ask(replica, "stats"))

    cluster.stop()
    try:
        eventually_sync(lambda: "connection refused" in get_health(replica).get("error", ""))
        for route, body in [("add", {"key": "b", "contentMd": "x"}), ("fts", {"query": "before"})]:
            with pytest.raises(ErrorResponse, match="PostgreSQL cannot be reached") as raised:
                ask(replica, route, collection="notes", **body)
            assert raised.value.status == 503
        refused = fleet.workspace(2).run(**fleet.variables)
        assert refused.returncode == 1
        assert refused.stderr == b"Error: PostgreSQL cannot be reached: connection refused\n"
    finally:
        cluster.start()

    wait_for_fleet_status("healthy", fleet)
    ask(replica, "add", collection="notes", key="c", contentMd="after")
    assert ask(replica, "fts", query="before after x")["totalMatches"] == 2


def test_a_postgres_that_hangs_counts_as_down(fleet, cluster):
    [replica] = fleet.start(1)
    server = psutil.Process(cluster.process.pid)
    server.send_signal(signal.SIGSTOP)  # First, so that it neither starts nor reaps a child.
    processes = [server, *server.children()]
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(ErrorResponse, match="PostgreSQL cannot be reached"):
            ask(replica, "get", collection="notes", key="a")
        assert "did not respond" in get_health(replica)["error"]
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)
    wait_for_fleet_status("healthy", fleet)
