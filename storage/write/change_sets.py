"""Atomic writes to many documents, with optimistic concurrency control.

Composing such a write can take seconds, so it is done outside the transaction, which only verifies
that the collections have not changed meanwhile. If they have, it is composed again while clients'
writes to those collections are paused. Only if a watcher, a job or another replica still comes
between is it composed inside the transaction, where every other write must wait for it.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

from storage.changelog import ChangeLog
from storage.concurrency import KeyedLocks, run_shielded
from storage.db.engine import Reader, Transaction, placeholders
from storage.documents import Author, Write, WriteResult, unwrap_results, written_positions
from storage.errors import Failure, TooLarge
from storage.options import StoreOptions
from storage.read.documents import DocumentReader
from storage.write import commit, idempotency
from storage.write.attachments import FolderMove, PreparedFolderMove
from storage.write.prepare import PreparedWrite, text_size
from storage.write.writer import Writer

_MAX_QUOTED_LENGTH = 60


class ChangeSet(NamedTuple):
    """Writes that are applied in order, all or none. Their refs must be spelled as stored."""

    summary: str
    """One line that says what the writes do, in the imperative, as a commit message does."""
    writes: Sequence[Write]
    report: Any = None
    """Any JSON that the caller's response needs. A resent request gets it back."""
    folder_moves: Sequence[FolderMove] = ()
    in_transaction: Callable[[Transaction, range], Awaitable[None]] | None = None
    """Runs after the writes, with their positions. If it raises, nothing is committed."""


class ChangeSetResult(NamedTuple):
    """The outcome of a change set."""

    id: int | None
    """The position of its first change. None after a dry run, or if it had no writes."""
    results: list[WriteResult]
    report: Any
    folder_warnings: Sequence[str] = ()

    @property
    def warnings(self) -> list[str]:
        """The warnings of the writes, each with its key, and then those of the folder moves."""
        by_key = {result.document.key: result.warning for result in self.results}
        own = [f"{key}: {warning}" for key, warning in by_key.items() if warning]
        return [*own, *self.folder_warnings]


Compose = Callable[[], Awaitable[ChangeSet]]
"""Builds a change set from the committed state. It must not write, and may be called again."""
ApplyWrites = Callable[[Transaction], Awaitable[list[WriteResult | Failure]]]
Staging = Callable[
    [Collection[str], Sequence[PreparedWrite], Sequence[PreparedFolderMove]],
    AbstractAsyncContextManager[ApplyWrites],
]
"""Wraps a change set's transaction, to plan it and write any files outside that."""


class _Composed(NamedTuple):
    change_set: ChangeSet
    prepared_writes: list[PreparedWrite]
    folder_moves: list[PreparedFolderMove]
    folder_warnings: list[str]


class Outdated(Exception):
    """A collection changed while a change set was being composed from it."""


class ChangeSetWriter:
    """Composes and commits change sets, one at a time in each collection."""

    def __init__(
        self,
        database: Reader,
        documents: DocumentReader,
        writer: Writer,
        staging: Staging,
        log: ChangeLog,
        options: StoreOptions,
    ) -> None:
        self._database = database
        self._documents = documents
        self._writer = writer
        self._staging = staging
        self._log = log
        self._options = options
        self._locks = KeyedLocks[str]()

    async def write(
        self,
        collections: Collection[str],
        compose: Compose,
        author: Author,
        *,
        dry_run: bool = False,
    ) -> ChangeSetResult:
        """Commit what `compose` builds from some collections, or raise and change nothing.

        The result is as if no other write had run meanwhile. No document of the collections is
        stale when `compose` runs. A dry run makes the same checks, and returns the same report.
        """
        names = sorted(collections)
        await self._writer.hook.before_write(names, author)
        await self._writer.rederiver.complete(names)
        async with AsyncExitStack() as locks:
            for name in names:
                await locks.enter_async_context(self._locks.get(name))
            result = await self.find_previous_result(author) or await self._write_with_retries(
                names, compose, author, dry_run
            )
        results = self._writer.hook.with_warnings(result.results)
        if result.id is not None:
            await self._writer.wait_until_searchable([result.id, *written_positions(results)])
        return result._replace(results=results)

    async def find_previous_result(self, author: Author) -> ChangeSetResult | None:
        """Return the result of an earlier attempt with the same idempotency key, if any."""
        if (saved := await idempotency.find(self._database, author)) is None:
            return None
        results = await idempotency.load_results(saved["results"], self._documents)
        return ChangeSetResult(saved["id"], unwrap_results(results), saved["report"])

    async def _write_with_retries(
        self, collections: list[str], compose: Compose, author: Author, dry_run: bool
    ) -> ChangeSetResult:
        attempt = partial(self._attempt, collections, compose, author, dry_run)
        with suppress(Outdated):
            return await attempt()
        async with self._writer.paused(collections):
            with suppress(Outdated):
                return await attempt()

            async def compose_and_apply(transaction: Transaction) -> ChangeSetResult:
                composed = await self._compose(compose, author)
                if dry_run:
                    return await self._check(composed)
                _, writes, folder_moves, _ = composed
                apply = partial(
                    self._writer.apply_prepared, prepared_writes=writes, folder_moves=folder_moves
                )
                return await self._apply(transaction, apply, composed, author)

            result, _ = await self._writer.commit(compose_and_apply)
            return result

    async def _attempt(
        self, collections: list[str], compose: Compose, author: Author, dry_run: bool
    ) -> ChangeSetResult:
        """Compose a change set outside the transaction, and commit it unless it is outdated."""
        head = self._log.head
        try:
            composed = await self._compose(compose, author)
            has_writes = composed.prepared_writes or composed.folder_moves
            if dry_run or not (has_writes or composed.change_set.in_transaction):
                return await self._check(composed)
        except TooLarge:
            raise
        except Failure:
            # The reads may have seen different commits, and so an error that does not exist.
            await _verify_unchanged(self._database, collections, head)
            raise
        await _verify_unchanged(self._database, collections, head)  # Staging may take long.
        return await run_shielded(self._commit(collections, composed, author, head))

    async def _commit(
        self, collections: list[str], composed: _Composed, author: Author, head: int
    ) -> ChangeSetResult:
        async def verify_and_apply(transaction: Transaction) -> ChangeSetResult:
            await _verify_unchanged(transaction, collections, head)
            return await self._apply(transaction, apply, composed, author)

        _, writes, folder_moves, _ = composed
        async with self._staging(collections, writes, folder_moves) as apply:
            result, _ = await self._writer.commit(verify_and_apply)
        return result

    async def _compose(self, compose: Compose, author: Author) -> _Composed:
        change_set = await compose()
        writes = change_set.writes
        check_size(len({write.ref for write in writes}), sum(map(text_size, writes)), self._options)
        prepared_writes = await self._writer.prepare(writes, author)
        raise_first_failure(writes, prepared_writes)
        valid = [prepared for prepared in prepared_writes if isinstance(prepared, PreparedWrite)]
        warnings: list[str] = []
        moves = [PreparedFolderMove(move, author, warnings) for move in change_set.folder_moves]
        return _Composed(change_set, valid, moves, warnings)

    async def _check(self, composed: _Composed) -> ChangeSetResult:
        change_set, prepared_writes, folder_moves, _ = composed
        results = await self._writer.hook.check(self._database, prepared_writes, folder_moves)
        raise_first_failure(change_set.writes, results)
        return ChangeSetResult(None, unwrap_results(results), change_set.report)

    async def _apply(
        self, transaction: Transaction, apply: ApplyWrites, composed: _Composed, author: Author
    ) -> ChangeSetResult:
        change_set, _, _, folder_warnings = composed
        summary, writes, report, _, in_transaction = change_set
        head = await commit.read_head(transaction)
        results = await apply(transaction)
        raise_first_failure(writes, results)
        self._writer.set_summary(summary)
        positions = range(head + 1, await commit.read_head(transaction) + 1)
        first = positions.start if positions else None
        if in_transaction:
            await in_transaction(transaction, positions)
        if author.idempotency_key:
            serialized = await idempotency.serialize_results(results)
            saved = {"id": first, "results": serialized, "report": report}
            await idempotency.save(transaction, [(author, saved)], self._options)
        return ChangeSetResult(first, unwrap_results(results), report, folder_warnings)


def check_size(documents: int, text_bytes: int, options: StoreOptions) -> None:
    """Raise `TooLarge` past the limits of a change set. A composer calls it as early as it can."""
    if documents > options.max_change_set_documents:
        limit = f"{options.max_change_set_documents:,} documents (MDDB_MAX_CHANGE_SET_DOCUMENTS)"
    elif text_bytes > options.max_queued_bytes:
        limit = f"{options.max_queued_bytes:,} bytes of text (MDDB_MAX_QUEUED_BYTES)"
    else:
        return
    raise TooLarge(
        f"nothing was changed, since a change set may write at most {limit}: do it in parts"
    )


def quote(text: str) -> str:
    """Quote a user's text for a summary: on one line, and cut to a fixed length."""
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else f"{text[:_MAX_QUOTED_LENGTH]}…")


async def _verify_unchanged(database: Reader, collections: Sequence[str], head: int) -> None:
    """Raise `Outdated` unless every position after `head` leaves the collections unchanged."""
    [(is_unchanged,)] = await database.fetch(
        f"""SELECT head - ? = (SELECT count(*) FROM changes
            WHERE position > ? AND (kind = 'proposed'
                OR collection NOT IN ({placeholders(collections)}))) FROM store""",
        (head, head, *collections),
    )
    if not is_unchanged:
        raise Outdated


def raise_first_failure(writes: Sequence[Write], results: Sequence[object]) -> None:
    """Raise the first `Failure` among the results, with the key of its write."""
    for write, result in zip(writes, results, strict=True):
        if isinstance(result, Failure):
            is_named = len(writes) == 1 or repr(write.ref.key) in str(result)
            raise result if is_named else type(result)(f"{result} (in {write.ref.key!r})")
