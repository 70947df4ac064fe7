import random
import shutil
import time
from contextlib import suppress

import psutil

from tests.support.random_writers import (
    acknowledged,
    check_everything,
    search,
    team,
    wait_for_writes,
    writing,
)
from tests.support.waiting import eventually_sync


def delete_the_folder(folder, chance):
    shutil.rmtree(folder.parent, ignore_errors=True)


def delete_a_file(folder, chance):
    any_file(folder, chance).unlink()


def truncate(folder, chance):
    path = any_file(folder, chance)
    with path.open("r+b") as file:
        file.truncate(chance.randrange(path.stat().st_size or 1))


def garble(folder, chance):
    path = any_file(folder, chance)
    with path.open("r+b") as file:
        file.seek(chance.randrange(path.stat().st_size or 1))
        file.write(chance.randbytes(chance.choice([1, 100, 10_000])))


def any_file(folder, chance):
    """Mostly a segment, which is what a running daemon reads."""
    pattern = chance.choice(["*.arrays", "*.arrays", "*"])
    return chance.choice(eventually_sync(lambda: sorted(folder.glob(pattern))))


HARMS = [delete_the_folder, delete_a_file, truncate, garble]


def harm(workspace, number, chance):
    folder = workspace.folder / "mddb.db.derived" / "text"
    while True:
        with suppress(FileNotFoundError):  # A merge may take the file first.
            return HARMS[number % len(HARMS)](folder, chance)


def wait_for_index_files(workspace):
    eventually_sync(lambda: any(workspace.folder.glob("mddb.db.derived/text/checkpoint.json")))
    eventually_sync(lambda: any(workspace.folder.glob("mddb.db.derived/text/*.arrays")))


def test_an_index_harmed_in_use_comes_back_and_fails_no_write(workspace, length, figures):
    chance, writers, daemon = random.Random(2), team(seed=2, size=2), workspace.serve()
    rounds, slowest = length(quick=4, full=100), 0
    for number in range(rounds):
        with writing(daemon, writers):
            wait_for_index_files(workspace)
            harm(workspace, number, chance)
            harmed = time.monotonic()
            search(daemon, "writer0", "common")
            slowest = max(slowest, time.monotonic() - harmed)
            wait_for_writes(writers, chance.randrange(1, 20))
        for each in writers:
            each.settle(daemon)
            each.check_search(daemon)
    check_everything(workspace, daemon, writers)
    figures(harms=rounds, writes=acknowledged(writers), longest_without_search=f"{slowest:.2f} s")


def test_an_index_harmed_while_stopped_is_rebuilt(workspace, length, figures):
    chance, writers, daemon = random.Random(3), team(seed=3, size=2), workspace.serve()
    rounds = length(quick=2, full=40)
    for number in range(rounds):
        with writing(daemon, writers):
            wait_for_writes(writers, 20)
            wait_for_index_files(workspace)
        assert daemon.stop() == 0
        harm(workspace, 3 * number, chance)
        daemon = workspace.serve()
        check_everything(workspace, daemon, writers)
    figures(harms=rounds)


def test_killing_the_builder_fails_no_write_and_loses_no_word(workspace, length, figures):
    chance, writers, daemon = random.Random(4), team(seed=4, size=2), workspace.serve()
    kills = length(quick=2, full=100)
    for _ in range(kills):
        with writing(daemon, writers):
            builder, *_ = eventually_sync(psutil.Process(daemon.process.pid).children)
            time.sleep(chance.uniform(0, 0.4))
            with suppress(psutil.NoSuchProcess):
                builder.kill()
            wait_for_writes(writers, 10)
        for each in writers:
            each.settle(daemon)
            each.check_search(daemon)
    check_everything(workspace, daemon, writers)
    figures(kills=kills, writes=acknowledged(writers))
