"""The report of `mddbd import`, and the pruning of documents whose files are gone or ignored."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass

import click

from mddbd.cli.common import printable, warn
from mddbd.cli.database import print_json
from mddbd.operations.base import Caller, Database, Result
from mddbd.operations.transfer.imports import (
    ImportedDocument,
    ImportRequest,
    ImportResult,
    ListImported,
    PruneImported,
    list_imported,
    prune_imported,
)
from storage.errors import Failure
from storage.folders.gitignore import is_hidden
from storage.folders.provenance import normalize_key
from storage.folders.scan import FileTree, Listing

_MAX_MESSAGES = 10_000


class AttachmentCounts(Result):
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    deleted: int = 0
    skipped: int = 0


class ImportReport(Result):
    """The counts and messages of one import, printed as text or as JSON."""

    collection: str
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    expired: int | None = None
    deleted: int | None = None
    kept: int | None = None
    """The number of documents left as they are, because they were changed through the API."""
    gone: int | None = None
    """The number of documents whose files are gone, which `--prune` would delete."""
    failed: int = 0
    attachments: AttachmentCounts | None = None
    errors: list[str] = []
    warnings: list[str] = []

    def warn(self, message: str) -> None:
        _append_message(self.warnings, message)

    def skip(self, key: str, reason: str) -> None:
        self.failed += 1
        _append_message(self.errors, f"{key}: skipped: {reason}")

    def keep(self, key: str, remedy: str) -> None:
        self.kept = (self.kept or 0) + 1
        self.warn(f"{key}: kept, since it was edited, moved or deleted through the API: {remedy}")

    def attachment_counts(self) -> AttachmentCounts:
        """Return the counts of attachments, which the report shows from then on."""
        self.attachments = self.attachments or AttachmentCounts()
        return self.attachments

    def add_batch(self, batch: ImportResult, names: Sequence[str]) -> None:
        self.added += batch.added
        self.updated += batch.updated
        self.unchanged += batch.unchanged
        for index in batch.kept:
            self.keep(names[index], "add --overwrite to undo that")
        for index, warning in batch.warnings.items():
            self.warn(f"{names[index]}: {warning}")
        for index, reason in batch.errors.items():
            self.skip(names[index], reason)

    def show(self, as_json: bool) -> None:
        for warning in (*self.warnings, *self.errors):
            warn(warning)
        if as_json:
            print_json(self)
            return
        counts = self.model_dump(exclude_none=True, exclude={"collection", "errors", "warnings"})
        attachments = counts.pop("attachments", None)
        click.echo(f"{printable(self.collection)}: {_summarize(counts)}")
        if attachments:
            click.echo(f"attachments: {_summarize(attachments)}")


def _summarize(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _append_message(messages: list[str], message: str) -> None:
    if len(messages) < _MAX_MESSAGES:
        messages.append(printable(message))
    elif len(messages) == _MAX_MESSAGES:
        messages.append("more are not listed")


@dataclass(frozen=True, slots=True)
class Pruner:
    """Deletes the imported documents whose files are gone or ignored."""

    prune: bool
    """Whether to delete documents whose files are gone. Those of ignored files are always deleted.
    """
    adopt: bool
    """Whether documents with no recorded source count as this folder's."""
    batch_size: int

    async def run(
        self,
        source: ImportRequest,
        tree: FileTree,
        listing: Listing,
        report: ImportReport,
        database: Database,
        caller: Caller,
    ) -> None:
        """Prune one source. `listing` must hold the files of every format, imported or not."""
        listed = set(map(normalize_key, listing.signatures))
        unsourced_keys: list[str] = []
        after: str | None = ""
        while after is not None:
            request = ListImported(**dict(source), after=after)
            page = await database.call(list_imported, request, caller)
            after = page.next_after
            unlisted = [
                document
                for document in page.documents
                if normalize_key(document.key) not in listed and listing.is_missing(document.key)
            ]
            deletions = await asyncio.to_thread(
                self._select_deletions, unlisted, tree, report, unsourced_keys
            )
            keys = list(deletions)
            # With --prune, even an empty request is sent: a watched collection refuses it.
            for start in range(0, max(len(keys), self.prune), self.batch_size):
                batch = {key: deletions[key] for key in keys[start : start + self.batch_size]}
                await _delete_batch(source, batch, report, database, caller)
        if unsourced_keys:
            report.warn(
                f"{len(unsourced_keys):,} with no file here, such as {unsourced_keys[0]}, "
                "were imported before sources were recorded: import the collection's other "
                "sources again, then add --prune --adopt to delete the rest"
            )

    def _select_deletions(
        self,
        unlisted: Sequence[ImportedDocument],
        tree: FileTree,
        report: ImportReport,
        unsourced_keys: list[str],
    ) -> dict[str, bool]:
        """Map each key to delete to whether it is ignored, and report the rest. This blocks."""
        rules = tree.ignore_rules()
        deletions = {}
        for document in unlisted:
            key = document.key
            exists = not is_hidden(key) and os.path.lexists(tree.root / key)
            try:
                is_ignored = rules.match_file(key) is not None
            except Failure as failure:
                report.skip(key, str(failure))
                continue
            if not (document.is_source_known or self.adopt or (exists and is_ignored)):
                if document.is_live:
                    unsourced_keys.append(key)
            elif is_ignored or (document.is_live and self.prune):
                deletions[key] = is_ignored
            elif document.is_live:
                report.gone = (report.gone or 0) + 1
                report.warn(f"{key}: its file is gone: add --prune to delete it")
        return deletions


async def _delete_batch(
    source: ImportRequest,
    deletions: dict[str, bool],
    report: ImportReport,
    database: Database,
    caller: Caller,
) -> None:
    ignored = [key for key, is_ignored in deletions.items() if is_ignored]
    gone = [key for key, is_ignored in deletions.items() if not is_ignored]
    request = PruneImported(**dict(source), gone=gone, ignored=ignored)
    pruned = await database.call(prune_imported, request, caller)

    def cause(key: str) -> str:
        return "its file is ignored" if deletions[key] else "its file is gone"

    for key in pruned.deleted:
        report.deleted = (report.deleted or 0) + 1
        report.warn(f"{key}: deleted, since {cause(key)}")
    for key in pruned.edited:
        report.keep(key, f"{cause(key)}, so add --overwrite to delete it")
    for key, other in pruned.shared.items():
        report.warn(f"{key}: {cause(key)}, but it stays, since it was also imported from {other}")
