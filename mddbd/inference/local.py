"""The server's side of a local model: a bounded queue of requests for its worker process."""

import asyncio
import time
from importlib.util import find_spec
from typing import Any

from mddbd.inference.worker import WorkerResponse
from storage.errors import Invalid, Overloaded, missing_extra_message
from storage.semantic.types import InputRejected, ModelFailed
from storage.supervisor import supervise
from storage.worker_process import WorkerDied, WorkerProcess

COOLDOWN_SECONDS = 5
"""After a model fails, requests get the same error for this long, without another attempt."""

_PACKAGES = ("onnxruntime", "tokenizers", "huggingface_hub")


def require_packages(feature: str, *others: str) -> None:
    """Raise `Invalid` unless the packages of every local model, and `others`, are installed."""
    if not all(map(find_spec, (*_PACKAGES, *others))):
        raise Invalid(missing_extra_message(feature, "embeddings"))


class LocalModel:
    """Queues requests for one worker process, and sends them to it one at a time."""

    def __init__(
        self,
        name: str,
        module: str,
        *,
        worker_name: str,
        max_queued: int,
        idle_seconds: float | None = None,
    ) -> None:
        """`module` is the worker's. It stops after `idle_seconds`, if given, to free its memory."""
        self._name = name
        self._idle_seconds = idle_seconds
        self._worker = WorkerProcess(module)
        self._requests = asyncio.Queue[tuple[object, asyncio.Future[WorkerResponse]]](max_queued)
        self._serving = asyncio.create_task(supervise(worker_name, self._serve))

    async def request(self, request: object, seconds: float | None = None) -> Any:
        """Queue a request and wait for its result. Raises `Overloaded` and `ModelFailed`.

        A caller that gives up does not stop the worker, which may be downloading the model.
        """
        if self._requests.full():
            raise Overloaded("too many queries are waiting for the model: try again shortly")
        future = asyncio.get_running_loop().create_future()
        self._requests.put_nowait((request, future))
        try:
            await asyncio.wait(
                [future, self._serving], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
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
            raise InputRejected(f"the model {self._name!r} failed on this text: {response.error}")
        if response.error:
            raise ModelFailed(f"the model {self._name!r} cannot be used: {response.error}")
        return response.result

    async def close(self) -> None:
        self._serving.cancel()
        await asyncio.wait([self._serving])
        await self._worker.stop()

    async def _serve(self) -> None:
        response, cooldown_ends = WorkerResponse(), 0.0
        while True:
            try:
                async with asyncio.timeout(self._idle_seconds):
                    request, future = await self._requests.get()
            except TimeoutError:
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
                    cooldown_ends = time.monotonic() + COOLDOWN_SECONDS
            if not future.done():
                future.set_result(response)

    async def _send_to_worker(self, request: object) -> WorkerResponse:
        try:
            response: WorkerResponse = await self._worker.request_with_retry(request)
        except (WorkerDied, OSError) as error:
            return WorkerResponse(error=str(error))
        return response
