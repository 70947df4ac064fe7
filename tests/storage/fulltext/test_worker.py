"""The lifecycle of the worker process that builds segments."""

import asyncio
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fulltext import filler, put

OWNER = """
import asyncio, pathlib, sys
from tests.support.fulltext import IndexedStore

async def main():
    async with IndexedStore(pathlib.Path(sys.argv[1])) as indexed:
        await indexed.write_to_disk()
        print("built", flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.mark.sqlite_only("on a replica, searches wait for every large write")
async def test_killing_the_worker_loses_nothing(indexed):
    await indexed.write_to_disk(put("before", "kiln"))
    worker = indexed.worker
    worker.send_signal(signal.SIGSTOP)
    position = await indexed.commit(put("during", "kiln"), *filler(collection="notes"))
    waiting = asyncio.create_task(indexed.index.wait_until_indexed(position))
    assert await indexed.found("kiln") == {"before"}

    worker.kill()
    await waiting

    assert await indexed.found("kiln") == {"before", "during"}


async def test_an_idle_worker_stops(indexed):
    await indexed.reopen_index(builder_idle_seconds=0)
    await indexed.write_to_disk(put("first", "kiln"))

    await indexed.worker.wait()

    await indexed.write_to_disk(put("second", "kiln"))
    assert await indexed.found("kiln") == {"first", "second"}


async def test_closing_the_index_stops_the_worker(indexed):
    await indexed.write_to_disk()
    worker = indexed.worker

    await indexed.close_index()

    assert worker.returncode is not None


def test_the_worker_dies_with_its_parent_and_prints_nothing(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, tmp_path],
        cwd=Path(__file__).parents[3],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as owner:
        first_line = owner.stdout.readline()
        owner.kill()
        # The worker shares the owner's stderr, which therefore ends only when both have.
        output = owner.communicate(timeout=60)

    assert (first_line, *output) == (b"built\n", b"", b"")


async def test_the_working_directory_cannot_shadow_the_workers_imports(
    indexed, tmp_path, monkeypatch
):
    for name in ("storage", "config", "numpy"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])

    await indexed.write_to_disk(put("n", "kiln"))

    assert await indexed.keys("kiln") == ["n"]


def test_compiling_whoosh_afresh_warns_of_nothing(tmp_path):
    no_cache = f"pycache_prefix={tmp_path}"
    command = [
        sys.executable,
        "-W",
        "always",
        "-X",
        no_cache,
        "-c",
        "import storage.fulltext.segment.whoosh_codec",
    ]

    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, check=True)

    assert done.stderr == b""
