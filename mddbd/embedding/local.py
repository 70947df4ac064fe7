"""The local embedding provider: an encoder whose model runs in a worker process."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from mddbd.embedding import local_worker
from mddbd.embedding.local_worker import ChunkRequest, EmbedRequest, LocalModelSpec, WorkerResponse
from mddbd.embedding.providers import PrefixedSpec, Purpose
from storage.errors import Overloaded
from storage.semantic.arrays import Vectors
from storage.semantic.chunking import Chunk, ChunkSource
from storage.semantic.types import InputRejected, ModelFailed
from storage.supervisor import supervise
from storage.worker_process import WorkerDied, WorkerProcess

_QUERY_TIMEOUT_SECONDS = 30
_IDLE_SECONDS = 60
"""The document worker stops after this long idle, to free its memory. The query worker stays."""
_COOLDOWN_SECONDS = 5
"""After the model fails, requests get the same error for this long, without another attempt."""
_MAX_QUEUED_REQUESTS = 256


class LocalEncoder:
    """Queues requests for one worker process, and sends them to it one at a time."""

    batch_size = 32

    def __init__(self, spec: PrefixedSpec, purpose: Purpose) -> None:
        self._model = LocalModelSpec(
            spec.name, spec.max_tokens, is_background=purpose == "document"
        )
        self._prefix = spec.prefix_for(purpose)
        self._worker = WorkerProcess(local_worker.__name__)
        self._requests = asyncio.Queue[
            tuple[ChunkRequest | EmbedRequest, asyncio.Future[WorkerResponse]]
        ](_MAX_QUEUED_REQUESTS)
        self._serving = asyncio.create_task(supervise("local embedding model", self._serve))

    async def chunk(self, sources: Sequence[ChunkSource], text_bytes: int) -> list[list[Chunk]]:
        return list(
            await self._request(ChunkRequest(self._model, list(sources), text_bytes, self._prefix))
        )

    async def embed(self, texts: Sequence[str]) -> Vectors:
        inputs = [self._prefix + text for text in texts]
        vectors: Vectors = await self._request(EmbedRequest(self._model, inputs))
        return vectors

    async def close(self) -> None:
        self._serving.cancel()
        await asyncio.wait([self._serving])
        await self._worker.stop()

    async def _request(self, request: ChunkRequest | EmbedRequest) -> Any:
        """Queue a request and wait for its result.

        A caller that gives up does not stop the worker, which may be downloading the model.
        """
        if self._requests.full():
            raise Overloaded("too many queries are waiting for the model: try again shortly")
        future = asyncio.get_running_loop().create_future()
        self._requests.put_nowait((request, future))
        try:
            await asyncio.wait(
                [future, self._serving],
                timeout=None if self._model.is_background else _QUERY_TIMEOUT_SECONDS,
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            future.cancel()
        reason = (
            "it is being changed or closed" if self._serving.done() else "it may be downloading"
        )
        response = (
            WorkerResponse(error=f"{reason}, so try again")
            if future.cancelled()
            else future.result()
        )
        if response.is_input_error:
            raise InputRejected(
                f"the model {self._model.name!r} failed on this text: {response.error}"
            )
        if response.error:
            raise ModelFailed(f"the model {self._model.name!r} cannot be used: {response.error}")
        return response.result

    async def _serve(self) -> None:
        response, cooldown_ends = WorkerResponse(), 0.0
        while True:
            try:
                async with asyncio.timeout(_IDLE_SECONDS):
                    request, future = await self._requests.get()
            except TimeoutError:
                if self._model.is_background:
                    await self._worker.stop()
                continue
            if not future.done() and time.monotonic() >= cooldown_ends:
                try:
                    response = await self._send_to_worker(request)
                except Exception as error:
                    if not future.done():  # Otherwise the caller would wait forever.
                        future.set_result(WorkerResponse(error=f"its worker failed: {error!r}"))
                    await self._worker.stop()
                    raise
                if response.error and not response.is_input_error:
                    cooldown_ends = time.monotonic() + _COOLDOWN_SECONDS
            if not future.done():
                future.set_result(response)

    async def _send_to_worker(self, request: ChunkRequest | EmbedRequest) -> WorkerResponse:
        try:
            response: WorkerResponse = await self._worker.request_with_retry(request)
        except (WorkerDied, OSError) as error:
            return WorkerResponse(error=str(error))
        return response
