"""Checking the live database, while reads and writes go on."""

from storage.checks import derived
from storage.checks.invariants import INVARIANTS, Fault, breaches_in, damage_in, describe
from storage.engines import sqlite
from storage.engines.engine import Engine, Transaction
from storage.writer import Writer


class Checker:
    def __init__(self, engine: Engine, writer: Writer) -> None:
        self._engine = engine
        self._writer = writer

    async def faults(self) -> list[Fault]:
        """Each step needs the one before it to have found nothing lost."""
        try:
            async with self._engine.frozen() as database:
                if damage := await damage_in(database):
                    if self._engine.peers:
                        return [Fault(f"the tables are damaged ({damage})", is_mendable=False)]
                    raise self._engine.damaged(damage)
                faults = await breaches_in(database)
                is_whole = all(each.is_mendable for each in faults)
                if is_whole and (stale := await derived.stale_in(database)):
                    fault = await describe(database, "stale filter rows or links", stale)
                    faults.append(Fault(fault, is_mendable=True))
                return faults
        except sqlite.Corrupt as corrupt:
            return [Fault(f"the file {corrupt.problem}", is_mendable=False)]

    async def mend(self) -> None:
        """Only if every fault is mendable: otherwise what looks stray may be all that is left."""
        async with self._engine.frozen() as database:
            stale = await derived.stale_in(database)

        async def mend(transaction: Transaction) -> None:
            await derived.rebuild(transaction, stale)
            for statement in filter(None, (each.mend for each in INVARIANTS)):
                await transaction.execute(statement)

        await self._writer.run(mend)
