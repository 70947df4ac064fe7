import itertools
import random
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from tests.support.random_writers import (
    NoResponse,
    acknowledged,
    ask,
    check_everything,
    fingerprint,
    make_writers,
    search,
    wait_for_writes,
    writing,
)
from tests.support.storage import assert_consistent
from tests.support.waiting import eventually_sync

BATCH = 3


def texts_in(path, collection):
    with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True)) as connection:
        rows = connection.execute(
            """SELECT key, text FROM documents JOIN revisions USING (revision)
            JOIN bodies USING (body) WHERE collection = ? AND deleted_at IS NULL""",
            (collection,),
        )
        return {key: text.decode() for key, text in rows}


class SequenceWriter:
    """A writer that only adds numbered documents, so its writes are valid after any restore."""

    def __init__(self, name):
        self.name = name
        self.states = [0]
        self.slowest = 0

    def write(self, daemon):
        number, started = len(self.states), time.monotonic()
        documents = [{"key": f"{number}/{n}", "contentMd": str(number)} for n in range(BATCH)]
        ask(daemon, "add-batch", collection=self.name, documents=documents)
        self.slowest = max(self.slowest, time.monotonic() - started)
        self.states.append(number)

    def numbers_in(self, path):
        numbers = sorted(map(int, texts_in(path, self.name).values()))
        assert numbers == sorted(numbers[::BATCH] * BATCH), "half a batch"
        return numbers[::BATCH]


def test_a_backup_under_load_is_a_consistent_snapshot(workspace, length, figures):
    rng, writers, daemon = random.Random(6), make_writers(seed=6), workspace.serve()
    rounds, during, slowest = length(quick=3, full=50), 0, 0
    with writing(daemon, writers):
        for _ in range(rounds):
            wait_for_writes(writers, rng.randrange(10, 40))
            before, started = [len(writer.states) for writer in writers], time.monotonic()
            made = ask(daemon, "backup")
            slowest = max(slowest, time.monotonic() - started)
            after = [len(writer.states) for writer in writers]
            during += sum(after) - sum(before)
            assert_consistent(Path(made["backup"]))
            for writer, first, last in zip(writers, before, after, strict=True):
                eventually_sync(
                    lambda w=writer, last=last: len(w.states) > last
                )  # One write was in flight.
                held = fingerprint(texts_in(made["backup"], writer.name))
                assert held in writer.states[first - 1 : last + 1]
            Path(made["backup"]).unlink()
    check_everything(workspace, daemon, writers)
    figures(
        backups=rounds,
        writes=acknowledged(writers),
        writes_during_a_backup=during,
        last_size=f"{int(made['size']) / 1e6:.1f} MB",
        slowest_backup=f"{slowest:.2f} s",
    )


def backed_up_and_then_changed(daemon, writers):
    with writing(daemon, writers):
        wait_for_writes(writers, 60)
    backup, old_texts = ask(daemon, "backup")["backup"], [writer.texts for writer in writers]
    with writing(daemon, writers):
        wait_for_writes(writers, 20)
    return backup, old_texts


def reset_texts(writers, old_texts):
    for writer, texts in zip(writers, old_texts, strict=True):
        writer.texts = texts


def test_each_write_during_a_restore_is_in_the_kept_copy_or_after_it(workspace, length, figures):
    writers, daemon = make_writers(seed=7, size=2), workspace.serve()
    backup, old_texts = backed_up_and_then_changed(daemon, writers)
    reset_texts(writers, old_texts)
    rounds, writes, slowest = length(quick=4, full=50), 0, 0
    for number in range(rounds):
        sequence_writers = [SequenceWriter(f"round{number}n{n}") for n in range(3)]
        head = ask(daemon, "changes")["head"]
        with writing(daemon, sequence_writers):
            wait_for_writes(sequence_writers, 10)
            kept = ask(daemon, "restore", **{"from": backup})["kept"]
            for writer in writers:
                writer.reconcile(daemon)
                writer.check_search(daemon)
            wait_for_writes(sequence_writers, 10)
        assert_consistent(Path(kept))
        for writer in sequence_writers:
            earlier, later = (
                writer.numbers_in(kept),
                writer.numbers_in(workspace.folder / "mddb.db"),
            )
            assert earlier + later == writer.states[1:]
            if later:
                hits = search(daemon, writer.name, str(later[-1]))
                assert [hit["revision"] > head for hit in hits] == [True] * BATCH
            slowest = max(slowest, writer.slowest)
        writes += acknowledged(sequence_writers)
        Path(kept).unlink()
    check_everything(workspace, daemon, writers)
    figures(restores=rounds, writes=writes, longest_wait_of_a_write=f"{slowest:.2f} s")


def test_a_kill_during_a_backup_or_a_restore_is_atomic(workspace, length, figures):
    rng, writers, daemon = random.Random(8), make_writers(seed=8, size=2), workspace.serve()
    backup, old_texts = backed_up_and_then_changed(daemon, writers)
    requests = {"restore": {"from": backup}, "backup": {}}
    seconds = {}
    for route, body in requests.items():
        started = time.monotonic()
        ask(daemon, route, **body)
        seconds[route] = time.monotonic() - started
    reset_texts(writers, old_texts)

    kills, cut_off, swapped = length(quick=2, full=60), 0, 0
    for route in itertools.islice(itertools.cycle(["restore", "backup", "restore"]), kills):
        for writer in writers * 5:
            writer.write(daemon)
        with ThreadPoolExecutor(1) as pool:
            asked = pool.submit(ask, daemon, route, **requests[route])
            time.sleep(seconds[route] * rng.random())
            daemon.process.kill()
        daemon.process.wait()
        assert isinstance(asked.exception(), NoResponse | None)
        cut_off += bool(asked.exception())
        daemon = workspace.serve()
        if texts_in(workspace.folder / "mddb.db", writers[0].name) == old_texts[0]:
            reset_texts(writers, old_texts)
            swapped += 1
        else:
            assert route == "backup" or asked.exception(), "an acknowledged restore was lost"
        check_everything(workspace, daemon, writers)
        assert not list(workspace.folder.rglob(".mddbd-scratch-*"))
        for path in {*(workspace.folder / "backups").iterdir()} - {Path(backup)}:
            assert_consistent(path)
            path.unlink()
    figures(kills=kills, before_the_answer=cut_off, restores_that_held=swapped)
