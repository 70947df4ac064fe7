"""A model on this machine, in a child process."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from mddbd.embedding import local_worker
from mddbd.embedding.local_worker import Cut, Embed, Load, Report
from mddbd.embedding.providers import PrefixedSpec, Purpose
from storage.errors import Overloaded
from storage.semantic.arrays import Vectors
from storage.semantic.chunking import Chunk, Source
from storage.semantic.types import ModelFailed, Rejected
from storage.supervisor import supervise
from storage.worker_process import WorkerDied, WorkerProcess

_QUERY_SECONDS = 30
_IDLE_SECONDS = 60
"""Then the process for documents gives its memory back. That for queries stays."""
_REST_SECONDS = 5
"""After a failure, for which every request gets the same one."""
_MAX_WAITING = 256


class LocalEncoder:
    batch_size = 32

    def __init__(self, spec: PrefixedSpec, purpose: Purpose) -> None:
        self._load = Load(spec.name, spec.max_tokens, is_background=purpose == "document")
        self._prefix = spec.prefix_for(purpose)
        self._child = WorkerProcess(local_worker.__name__)
        self._requests = asyncio.Queue[tuple[Cut | Embed, asyncio.Future[Report]]](_MAX_WAITING)
        self._serving = asyncio.create_task(supervise("local embedding model", self._serve))

    async def cut(self, sources: Sequence[Source], text_bytes: int) -> list[list[Chunk]]:
        return list(await self._ask(Cut(self._load, list(sources), text_bytes, self._prefix)))

    async def embed(self, texts: Sequence[str]) -> Vectors:
        inputs = [self._prefix + text for text in texts]
        vectors: Vectors = await self._ask(Embed(self._load, inputs))
        return vectors

    async def close(self) -> None:
        self._serving.cancel()
        await asyncio.wait([self._serving])
        await self._child.stop()

    async def _ask(self, request: Cut | Embed) -> Any:
        """A caller that gives up does not end the process, which may be downloading."""
        if self._requests.full():
            raise Overloaded("too many queries are waiting for the model: try again shortly")
        answer = asyncio.get_running_loop().create_future()
        self._requests.put_nowait((request, answer))
        try:
            await asyncio.wait(
                [answer, self._serving],
                timeout=None if self._load.is_background else _QUERY_SECONDS,
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            answer.cancel()
        why = "it is being changed or closed" if self._serving.done() else "it may be downloading"
        report = Report(failure=f"{why}, so try again") if answer.cancelled() else answer.result()
        if report.is_of_the_input:
            raise Rejected(f"the model {self._load.name!r} failed on this text: {report.failure}")
        if report.failure:
            raise ModelFailed(f"the model {self._load.name!r} cannot be used: {report.failure}")
        return report.result

    async def _serve(self) -> None:
        report, rests_until = Report(), 0.0
        while True:
            try:
                async with asyncio.timeout(_IDLE_SECONDS):
                    request, answer = await self._requests.get()
            except TimeoutError:
                if self._load.is_background:
                    await self._child.stop()
                continue
            if not answer.done() and time.monotonic() >= rests_until:
                try:
                    report = await self._report_on(request)
                except Exception as error:
                    if not answer.done():  # Or its caller would wait without end.
                        answer.set_result(Report(failure=f"its worker failed: {error!r}"))
                    await self._child.stop()
                    raise
                if report.failure and not report.is_of_the_input:
                    rests_until = time.monotonic() + _REST_SECONDS
            if not answer.done():
                answer.set_result(report)

    async def _report_on(self, request: Cut | Embed) -> Report:
        report: Report
        for _ in range(2):  # The process may have been killed while it was idle.
            try:
                report = await self._child.ask(request)
                break
            except (WorkerDied, OSError) as error:
                report = Report(failure=str(error))
        return report
