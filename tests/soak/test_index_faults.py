import random
import shutil
import time
from contextlib import suppress

import psutil

from tests.support.random_writers import (
    acknowledged,
    check_everything,
    make_writers,
    search,
    wait_for_writes,
    writing,
)
from tests.support.waiting import eventually_sync


def delete_the_folder(folder, rng):
    shutil.rmtree(folder.parent, ignore_errors=True)


def delete_a_file(folder, rng):
    any_file(folder, rng).unlink()


def truncate(folder, rng):
    path = any_file(folder, rng)
    with path.open("r+b") as file:
        file.truncate(rng.randrange(path.stat().st_size or 1))


def garble(folder, rng):
    path = any_file(folder, rng)
    with path.open("r+b") as file:
        file.seek(rng.randrange(path.stat().st_size or 1))
        file.write(rng.randbytes(rng.choice([1, 100, 10_000])))


def any_file(folder, rng):
    """Pick an index file: usually a segment, which is what a running daemon reads."""
    pattern = rng.choice(["*.arrays", "*.arrays", "*"])
    return rng.choice(eventually_sync(lambda: sorted(folder.glob(pattern))))


CORRUPTIONS = [delete_the_folder, delete_a_file, truncate, garble]


def corrupt(workspace, number, rng):
    folder = workspace.folder / "mddb.db.derived" / "text"
    while True:
        with suppress(FileNotFoundError):  # A merge may take the file first.
            return CORRUPTIONS[number % len(CORRUPTIONS)](folder, rng)


def wait_for_index_files(workspace):
    eventually_sync(lambda: any(workspace.folder.glob("mddb.db.derived/text/checkpoint.json")))
    eventually_sync(lambda: any(workspace.folder.glob("mddb.db.derived/text/*.arrays")))


def test_an_index_corrupted_in_use_recovers_and_fails_no_write(workspace, length, figures):
    rng, writers, daemon = random.Random(2), make_writers(seed=2, size=2), workspace.serve()
    rounds, slowest = length(quick=4, full=100), 0
    for number in range(rounds):
        with writing(daemon, writers):
            wait_for_index_files(workspace)
            corrupt(workspace, number, rng)
            corrupted_at = time.monotonic()
            search(daemon, "writer0", "common")
            slowest = max(slowest, time.monotonic() - corrupted_at)
            wait_for_writes(writers, rng.randrange(1, 20))
        for writer in writers:
            writer.reconcile(daemon)
            writer.check_search(daemon)
    check_everything(workspace, daemon, writers)
    figures(
        corruptions=rounds, writes=acknowledged(writers), longest_without_search=f"{slowest:.2f} s"
    )


def test_an_index_corrupted_while_stopped_is_rebuilt(workspace, length, figures):
    rng, writers, daemon = random.Random(3), make_writers(seed=3, size=2), workspace.serve()
    rounds = length(quick=2, full=40)
    for number in range(rounds):
        with writing(daemon, writers):
            wait_for_writes(writers, 20)
            wait_for_index_files(workspace)
        assert daemon.stop() == 0
        corrupt(workspace, 3 * number, rng)
        daemon = workspace.serve()
        check_everything(workspace, daemon, writers)
    figures(corruptions=rounds)


def test_killing_the_builder_fails_no_write_and_loses_no_word(workspace, length, figures):
    rng, writers, daemon = random.Random(4), make_writers(seed=4, size=2), workspace.serve()
    kills = length(quick=2, full=100)
    for _ in range(kills):
        with writing(daemon, writers):
            builder, *_ = eventually_sync(psutil.Process(daemon.process.pid).children)
            time.sleep(rng.uniform(0, 0.4))
            with suppress(psutil.NoSuchProcess):
                builder.kill()
            wait_for_writes(writers, 10)
        for writer in writers:
            writer.reconcile(daemon)
            writer.check_search(daemon)
    check_everything(workspace, daemon, writers)
    figures(kills=kills, writes=acknowledged(writers))
