"""A bug in the task that feeds the local model fails one request, and not all that follow."""

import asyncio

import pytest

from mddbd.embedding.local import LocalEncoder
from mddbd.embedding.providers import resolve_spec
from storage.semantic.types import ModelFailed
from storage.supervisor import Supervisor
from storage.worker_process import WorkerProcess
from tests.support.waiting import TIMEOUT, eventually


@pytest.mark.needs_extra("embeddings")
async def test_the_worker_of_the_local_model_is_restarted(monkeypatch):
    with Supervisor().as_current() as supervisor:
        encoder = LocalEncoder(resolve_spec("local", None, None, None, None, None), "document")
    try:
        with monkeypatch.context() as patch:
            patch.setattr(WorkerProcess, "request", lambda *_: 1 / 0)
            with pytest.raises(ModelFailed, match="ZeroDivisionError"):
                await asyncio.wait_for(encoder.embed(["car"]), TIMEOUT)
        await eventually(lambda: supervisor.failing == ["local embedding model"])
        assert (await encoder.embed(["car"])).shape == (1, 384)
    finally:
        await encoder.close()
