import random
import subprocess
import time

from tests.support.processes import FREE_PORTS
from tests.support.random_writers import (
    NoResponse,
    acknowledged,
    check_everything,
    make_writers,
    wait_for_writes,
    writing,
)
from tests.support.storage import assert_consistent


def kill_while_it_starts(workspace, seconds):
    with subprocess.Popen(
        [workspace.command],
        cwd=workspace.folder,
        env=workspace.environment(**FREE_PORTS),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        time.sleep(seconds)
        process.kill()


def test_no_acknowledged_write_is_lost_to_kill_9_and_none_is_half_made(workspace, length, figures):
    rng, writers = random.Random(1), make_writers(seed=1)
    kills, early_kills, in_doubt, made = length(quick=3, full=200), 0, 0, 0
    daemon = workspace.serve()
    start_seconds = 0
    for _ in range(kills):
        with writing(daemon, writers, until=NoResponse):
            wait_for_writes(writers, rng.randrange(1, 100))
            time.sleep(rng.uniform(0, 0.05))
            daemon.process.kill()
        daemon.process.wait()
        in_doubt += sum(writer.in_doubt is not None for writer in writers)
        if start_seconds and rng.random() < 0.25:
            kill_while_it_starts(workspace, start_seconds * rng.uniform(0.7, 1.2))
            early_kills += 1
        started = time.monotonic()
        daemon = workspace.serve()
        start_seconds = time.monotonic() - started
        made += check_everything(workspace, daemon, writers)
    assert daemon.stop() == 0
    assert_consistent(workspace.folder / "mddb.db")
    assert in_doubt, "no kill met a write"
    figures(
        kills_under_load=kills,
        kills_during_recovery=early_kills,
        acknowledged_writes=acknowledged(writers) - made,
        writes_cut_off=in_doubt,
        of_which_made_whole=made,
    )
