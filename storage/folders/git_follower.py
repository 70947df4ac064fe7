"""Keep one collection in sync with its git remote.

Each round of the leader fetches, pushes the outbox, checks out the tip and syncs the collection
from those files. A document with an unpushed change is left as it is, and gets upstream's changes
when the two have been merged. Other replicas only keep a checkout, for the attachments and the
ignore rules.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial

from storage.concurrency import wait_at_most
from storage.db.engine import Reader, Transaction
from storage.folders import git_conflicts, navigation, state
from storage.folders.commit_finder import CommitFinder
from storage.folders.reconciler import Reconciler
from storage.folders.state import Folder
from storage.git import objects, outbox, remotes
from storage.git.checkout import Checkout
from storage.git.clone import Clone, Fetched
from storage.git.commits import CommitBuilder
from storage.git.objects import NO_COMMIT
from storage.git.outbox import PendingChangeSet
from storage.git.program import GitError, RepositoryTooLarge
from storage.git.remotes import Credential, RemoteStatus
from storage.options import StoreOptions
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

logger = logging.getLogger(__name__)

RunAsLeader = Callable[[str, Callable[[], Awaitable[None]]], Coroutine[None, None, None]]

_FIRST_RETRY_SECONDS = 0.5
_MAX_RETRY_SECONDS = 60
_MAX_PUSH_ATTEMPTS = 5
_MAX_LISTED_CONFLICTS = 10


class GitFollower:
    """Fetches, pushes and syncs for one collection."""

    def __init__(
        self,
        folder: Folder,
        database: Reader,
        writer: Writer,
        options: StoreOptions,
        get_credential: Callable[[], Credential | None],
    ) -> None:
        assert folder.git
        self._folder, self._binding = folder, folder.git
        self._database = database
        self._writer = writer
        self._options = options
        self._get_credential = get_credential
        top, remote = folder.git.top, folder.git.remote
        self._clone = Clone(top, remote, options.git_timeout, options.git_max_bytes)
        self._checkout = Checkout(
            self._clone.git,
            top,
            remote.prefix,
            folder.tree.max_bytes,
            max_total_bytes=options.git_max_bytes,
            siblings=navigation.FILES,
        )
        self._builder = CommitBuilder(self._clone.git, remote.prefix, folder.tree.max_bytes)
        self._commits = CommitFinder(folder.tree)
        self._reconciler = Reconciler(folder, database, writer, options, self._commits)
        self._clone_lock = asyncio.Lock()
        self._is_leader = False
        self._checked_out: str | None = None
        self._tip: tuple[Fetched, str] | None = None

    async def run(self, run_as_leader: RunAsLeader | None) -> None:
        """Run until cancelled. Without `run_as_leader`, this process is the only one."""
        folder = self._folder
        folder.rules_applied.set()
        try:
            # An earlier checkout is enough to check writes while the remote is down.
            folder.identity = await asyncio.to_thread(folder.tree.identity)
            if not run_as_leader:
                return await self._lead()
            async with asyncio.TaskGroup() as group:
                group.create_task(run_as_leader(f"git {folder.collection}", self._lead))
                group.create_task(self._mirror())
        finally:
            folder.scanned.set()

    async def _lead(self) -> None:
        binding, retry_seconds = self._binding, _FIRST_RETRY_SECONDS
        self._is_leader = True
        try:
            while True:
                await self._writer.caches.catch_up()
                requests = binding.sync_requests
                async with self._clone_lock:
                    status = await self._sync()
                await self._save_status(status)
                self._folder.scanned.set()
                pause = self._options.git_interval
                if status.fetch_error or status.push_error:
                    pause = min(pause, retry_seconds)
                    retry_seconds = min(2 * retry_seconds, _MAX_RETRY_SECONDS)
                    await asyncio.sleep(min(pause, _FIRST_RETRY_SECONDS))
                else:
                    retry_seconds = _FIRST_RETRY_SECONDS
                await wait_at_most(pause, binding.wait_for_request(requests))
        finally:
            self._is_leader = False

    async def _mirror(self) -> None:
        """While another replica leads, fetch whenever it has synced a new commit."""
        binding, mirrored, retry_seconds = self._binding, None, _FIRST_RETRY_SECONDS
        while True:
            while (commit := binding.status.commit) == mirrored:
                if binding.status.fetch_error:
                    self._folder.scanned.set()
                await binding.changed.wait()
            try:
                async with self._clone_lock:
                    if commit != self._checked_out:
                        await self._check_out(await self._find_tip(await self._fetch()))
                mirrored, retry_seconds = commit, _FIRST_RETRY_SECONDS
                self._folder.scanned.set()
            except (GitError, OSError) as error:
                if retry_seconds == _FIRST_RETRY_SECONDS and not self._is_leader:
                    logger.warning("%a cannot be checked out: %s", self._folder.collection, error)
                self._folder.scanned.set()
                await asyncio.sleep(retry_seconds)
                retry_seconds = min(2 * retry_seconds, _MAX_RETRY_SECONDS)

    async def _sync(self) -> RemoteStatus:
        """Run one round. Nothing is synced unless the fetch succeeds, since a clone may be old."""
        status, push_error = self._binding.status, None
        try:
            fetched = await self._fetch()
            tip = await self._find_tip(fetched)
            attempts = 0
            while change_sets := await self._load_unpushed(tip):
                commit = await self._builder.commit(tip, change_sets, status.commit)
                try:
                    if commit != tip:
                        await self._clone.push(commit, fetched)
                except GitError as error:
                    attempts, rejected, fetched = attempts + 1, fetched, await self._fetch()
                    tip = await self._find_tip(fetched)
                    if fetched != rejected and attempts < _MAX_PUSH_ATTEMPTS:
                        continue
                    await self._load_unpushed(tip)  # The push may have arrived after all.
                    push_error = str(error)
                else:
                    await self._writer.run(partial(self._finish_batch, change_sets))
                    tip = commit
                break
            conflicts = await self._sync_documents(tip)
        except (GitError, OSError) as error:
            return status._replace(fetch_error=str(getattr(error, "strerror", None) or error))
        listed = tuple(conflicts[:_MAX_LISTED_CONFLICTS])
        return RemoteStatus(tip, fetched.is_tag, None, push_error, len(conflicts), listed)

    async def _fetch(self) -> Fetched:
        self._clone.credential = self._get_credential()
        try:
            fetched = await self._clone.fetch()
        except RepositoryTooLarge:
            self._tip = None  # A merge commit was deleted with the clone.
            raise
        has_been_emptied = fetched.upstream == NO_COMMIT != self._binding.status.commit
        if has_been_emptied and await self._has_files():
            raise GitError("the repository has no branch")
        return fetched

    async def _has_files(self) -> bool:
        return await state.has_any(self._database, self._folder.collection)

    async def _find_tip(self, fetched: Fetched) -> str:
        """Return upstream's commit, merged with whatever the push branch has besides."""
        _, upstream, branch = fetched
        if not branch:
            return upstream
        if not self._tip or self._tip[0] != fetched:
            name = self._binding.remote.push_branch
            if not (base := await self._clone.find_merge_base(upstream, branch)):
                raise GitError(f"the branch {name!r} shares no history with upstream: delete it")
            if base in (upstream, branch):
                self._tip = fetched, branch if base == upstream else upstream
            else:
                message = f"Merge {fetched.ref.split('/', 2)[-1]} into {name}\n"
                self._tip = fetched, await self._builder.merge(upstream, branch, base, message)
        return self._tip[1]

    async def _load_unpushed(self, tip: str) -> list[PendingChangeSet]:
        """Load the outbox's next batch, and remove what was pushed just before a crash."""
        collection = self._folder.collection
        while batch := await outbox.load_batch(self._database, collection):
            tokens = await self._builder.find_tokens(tip, self._binding.status.commit)
            if not (pushed := [change_set for change_set in batch if change_set.token in tokens]):
                break
            await self._writer.run(partial(self._finish_batch, pushed))
        return batch

    async def _finish_batch(
        self, change_sets: list[PendingChangeSet], transaction: Transaction
    ) -> None:
        collection = self._folder.collection
        await outbox.remove(transaction, collection, change_sets)
        if await outbox.count(transaction, collection):
            await remotes.request_sync(transaction, collection)
        await self._writer.caches.invalidate(transaction, CacheName.GIT_REMOTES)

    async def _check_out(self, tip: str) -> None:
        folder, remote = self._folder, self._binding.remote
        if tip != self._checked_out or not await asyncio.to_thread(folder.is_present):
            tree = await objects.list_tree(self._clone.git, tip)
            lacks_folder = remote.prefix and not any(p.startswith(remote.prefix) for p in tree)
            # Git has no empty folders, so deleting the last document removes the folder too.
            is_new = self._binding.status.commit is None
            if tip != NO_COMMIT and lacks_folder and (is_new or await self._has_files()):
                raise GitError(f"the repository has no folder {remote.subfolder!r} at {tip[:12]}")
            self._checked_out = None
            await self._checkout.update(tree)
            self._checked_out = tip
            folder.identity = await asyncio.to_thread(folder.tree.identity)

    async def _sync_documents(self, tip: str) -> list[str]:
        """Make the collection match a commit, and return the keys of its conflict copies."""
        folder, synced = self._folder, self._binding.status.commit
        await self._check_out(tip)
        if synced and synced != tip and not self._binding.remote.push_branch:
            await self._keep_dropped_writes(synced, tip)
        await self._commits.set_head(self._clone.git, self._binding.remote.prefix, tip, synced)
        listing = await asyncio.to_thread(folder.tree.list)
        sync_pass = await self._reconciler.sync(listing, None)
        await self._reconciler.remove(sync_pass)
        return await git_conflicts.list_copies(self._database, folder.collection)

    async def _keep_dropped_writes(self, synced: str, tip: str) -> None:
        """If upstream's history was rewritten, keep the pushed texts that it has lost."""
        folder = self._folder
        if await self._clone.find_merge_base(synced, tip) == synced:
            return
        logger.warning(
            "%a: upstream's history was rewritten, and the old texts stay in the revisions",
            folder.collection,
        )
        if texts := await self._builder.find_dropped_texts(synced, tip):
            keep = partial(git_conflicts.keep_dropped_texts, folder, self._writer, texts)
            await self._writer.run(keep)

    async def _save_status(self, status: RemoteStatus) -> None:
        collection, old = self._folder.collection, self._binding.status

        async def save(transaction: Transaction) -> None:
            if self._folder.is_bound:
                await remotes.save_status(transaction, collection, status)
                await self._writer.caches.invalidate(transaction, CacheName.GIT_REMOTES)

        if status.fetch_error and status.fetch_error != old.fetch_error:
            logger.warning("%a cannot be synced: %s", collection, status.fetch_error)
            async with self._clone_lock:
                if await self._clone.discard_if_corrupt():
                    self._tip = None
        if status.push_error and status.push_error != old.push_error:
            logger.warning(
                "%a has changes that cannot be pushed: %s", collection, status.push_error
            )
        for key in sorted(set(status.conflicts) - set(old.conflicts)):
            logger.warning("%a: a text that conflicts with upstream is kept as %a", collection, key)
        if status != old:
            await self._writer.run(save)
