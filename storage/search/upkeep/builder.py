"""Has segments built and merged by the child process."""

from storage.concurrency.children import Child, Died
from storage.search.upkeep import worker


class BuildFailed(Exception):
    """The worker died or gave up. The next message starts another."""


class Builder:
    """Starts the worker when there is work for it. For one task at a time."""

    def __init__(self) -> None:
        self._child = Child(worker.__name__)

    async def send(self, message: worker.Message) -> None:
        """Returns once a `Build` or `Merge` has been carried out."""
        if isinstance(message, worker.Add):
            await self._child.tell(message)
            return
        try:
            report: worker.Report = await self._child.ask(message)
        except Died:
            raise BuildFailed("the index builder died") from None
        if report.failure:
            await self.stop()
            raise BuildFailed(report.failure)

    async def stop(self) -> None:
        await self._child.stop()
