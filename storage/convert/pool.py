"""Converting files in child processes, of which only so many run and only so many are awaited."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

from storage.concurrency import offload_if
from storage.convert import render
from storage.convert.formats import FENCED, PARSED, Converted, Source
from storage.convert.render import Page, Rendered
from storage.errors import Failure, Invalid, Overloaded, TimedOut, TooLarge
from storage.files import fenced, text_of
from storage.supervisor import supervised
from storage.worker_process import WorkerDied, WorkerProcess

_IDLE_SECONDS = 30
_INLINE_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class ConversionLimits:
    seconds: float = 60
    memory_bytes: int = 1024**3
    processes: int = 2
    waiting: int = 32


class Converter:
    def __init__(self, limits: ConversionLimits, max_document_bytes: int) -> None:
        self._limits = limits
        self._max_document_bytes = max_document_bytes
        self._turns = asyncio.Semaphore(limits.processes)
        self._places_taken = 0
        self._idle: list[WorkerProcess] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Stop idle worker processes periodically, and all of them at the end."""

        async def rest_periodically() -> None:
            while True:
                await asyncio.sleep(_IDLE_SECONDS)
                await self.stop_idle_workers()

        try:
            async with supervised("idle converters", rest_periodically):
                yield self
        finally:
            await self.stop_idle_workers()

    async def convert(self, source: Source) -> Converted:
        """Raises a `Failure` that says why the file cannot become a document."""
        if source.format not in PARSED:
            return await offload_if(len(source.data) > _INLINE_BYTES, lambda: _as_text(source))
        converted: Converted = await self._in_turn(source)
        return converted

    async def render(self, body: bytes) -> Rendered:
        if len(body) > render.MAX_BYTES:
            raise TooLarge(
                f"the text is {len(body):,} bytes long, and {render.MAX_BYTES:,} can be rendered"
            )
        rendered: Rendered = await self._in_turn(Page(body))
        return rendered

    @contextmanager
    def place(self) -> Iterator[None]:
        """In the queue, which a file may join while it is still arriving."""
        if self._places_taken >= self._limits.processes + self._limits.waiting:
            raise Overloaded(
                "too many files are waiting to be fetched or converted (MDDB_MAX_QUEUED_CONVERSIONS"
                "): try again soon"
            )
        self._places_taken += 1
        try:
            yield
        finally:
            self._places_taken -= 1

    async def stop_idle_workers(self) -> None:
        """Ends the processes that have no work. The next file starts another."""
        while self._idle:
            await self._idle.pop().stop()

    async def _in_turn(self, source: Source | Page) -> Any:
        with self.place():
            async with self._turns:
                return await self._in_child(source)

    async def _in_child(self, source: Source | Page) -> Any:
        limits = self._limits
        try:
            async with asyncio.timeout(limits.seconds):
                answer = await self._ask((source, limits, self._max_document_bytes))
        except TimeoutError:
            raise TimedOut(
                f"converting it took more than {limits.seconds:g} seconds (MDDB_CONVERT_TIMEOUT)"
            ) from None
        except WorkerDied as died:
            raise Invalid(
                f"it could not be converted, as {died}: it is broken, or needs more than "
                f"{limits.memory_bytes:,} bytes of memory (MDDB_CONVERT_MEMORY_BYTES)"
            ) from None
        if isinstance(answer, Failure):
            raise answer
        return answer

    async def _ask(self, job: object) -> Any:
        """Only the death of a new process is the file's fault: an idle one may have been killed."""
        if self._idle:
            with suppress(WorkerDied):
                return await self._ask_of(self._idle.pop(), job)
        return await self._ask_of(WorkerProcess("storage.convert.worker"), job)

    async def _ask_of(self, child: WorkerProcess, job: object) -> Any:
        answer = await child.ask(job)
        self._idle.append(child)
        return answer


def _as_text(source: Source) -> Converted:
    text = text_of(source.data, source.charset)
    return Converted(fenced(FENCED[source.format], text) if source.format in FENCED else text)
