"""The disk is a real one: a small tmpfs, in a user namespace, which takes no privileges."""

import random
import shlex
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.processes import COMMAND
from tests.support.random_writers import (
    ErrorResponse,
    acknowledged,
    ask,
    check_everything,
    make_writers,
    wait_for_writes,
    writing,
)
from tests.support.waiting import eventually_sync

ON_THE_DISK = {"MDDB_PATH": "disk/mddb.db"}
MOUNT = "mount -t tmpfs -o size=192m tmpfs disk && echo mounted && exec cat"


@pytest.fixture
def disk(workspace):
    """The disk's path from outside its namespace. The workspace's commands see it as `disk`."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs unshare and nsenter")
    (workspace.folder / "disk").mkdir()
    holder = workspace.enter_context(
        subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT],
            cwd=workspace.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
    )
    if not holder.stdout.readline():
        pytest.skip("this system lets no user mount a tmpfs in a namespace")
    enter = f"nsenter --target {holder.pid} --user --mount --preserve-credentials --wd"
    workspace.write({"inside": f'#!/bin/sh\nexec {enter} {shlex.quote(COMMAND)} "$@"\n'})
    workspace.command = workspace.folder / "inside"
    workspace.command.chmod(0o700)
    return Path(f"/proc/{holder.pid}/cwd/disk")


def fill(disk, leaving):
    with suppress(OSError), (disk / "ballast").open("ab", buffering=0) as ballast:
        remaining = shutil.disk_usage(disk).free - leaving
        while remaining > 0:
            remaining -= ballast.write(bytes(min(remaining, 1 << 20)))


def write_until_refused(daemon, writer):
    while True:
        try:
            writer.write(daemon)
        except ErrorResponse as refused:
            return refused


def check_reads(daemon, writers):
    for writer in writers:
        writer.reconcile(daemon)
        hits = ask(daemon, "fts", collection=writer.name, query="common", limit=1)
        assert hits["totalMatches"] == len(writer.texts)


def test_a_full_disk_refuses_writes_serves_reads_and_recovers_with_free_space(
    workspace, disk, length, figures
):
    rng, writers = random.Random(5), make_writers(seed=5, size=2)
    rounds, slowest = length(quick=1, full=20), 0
    daemon = workspace.serve(**ON_THE_DISK)
    for _ in range(rounds):
        with writing(daemon, writers, until=ErrorResponse):
            wait_for_writes(writers, 40)
            fill(disk, leaving=rng.randrange(1 << 20))
        for writer in writers:
            refused = write_until_refused(daemon, writer)
            assert (refused.status, refused.body["code"]) == (503, "unavailable")
            assert "disk is full" in refused.body["error"]
        assert "writes_failing" in ask(daemon, "health")["problems"]
        check_reads(daemon, writers)

        fill(disk, leaving=0)
        with pytest.raises(
            ErrorResponse, match=r"no backup was made.*(No space left|disk is full)"
        ):
            ask(daemon, "backup")
        assert not list(disk.glob("backups/*"))

        daemon.process.kill()
        daemon.process.wait()
        fill(disk, leaving=0)
        daemon = workspace.serve(**ON_THE_DISK)
        check_reads(daemon, writers)

        (disk / "ballast").unlink()
        freed = time.monotonic()
        for writer in writers:
            writer.write(daemon)
            writer.check_search(daemon)
        slowest = max(slowest, time.monotonic() - freed)
        eventually_sync(lambda daemon=daemon: ask(daemon, "health")["status"] == "healthy")
        check_everything(workspace, daemon, writers, **ON_THE_DISK)
    figures(
        times_full=rounds,
        writes=acknowledged(writers),
        longest_recovery=f"{slowest:.2f} s",
    )
