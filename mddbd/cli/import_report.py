"""What `mddbd import` did, for people and as JSON.

The last step of importing a folder: the documents whose files are gone or ignored.
"""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass

import click

from mddbd.cli.common import print_json, printable, warn
from mddbd.operations.base import Caller, Database, Result
from mddbd.operations.transfer.imports import (
    FromSource,
    Imported,
    ImportedDocument,
    ListImported,
    PruneImported,
    list_imported,
    prune_imported,
)
from storage.errors import Failure
from storage.folders.gitignore import is_hidden
from storage.folders.importer import normalized
from storage.folders.scan import Listing, Tree

_MAX_MESSAGES = 10_000


class Report(Result):
    collection: str
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    expired: int | None = None
    deleted: int | None = None
    kept: int | None = None
    """How many were left as they are, because they were changed through the API."""
    gone: int | None = None
    """How many have lost their files, and were left for `--prune`."""
    failed: int = 0
    errors: list[str] = []
    warnings: list[str] = []

    def warn(self, message: str) -> None:
        _note(self.warnings, message)

    def skip(self, key: str, reason: str) -> None:
        self.failed += 1
        _note(self.errors, f"{key}: skipped: {reason}")

    def keep(self, key: str, remedy: str) -> None:
        self.kept = (self.kept or 0) + 1
        self.warn(f"{key}: kept, since it was edited, moved or deleted through the API: {remedy}")

    def count(self, batch: Imported, names: Sequence[str]) -> None:
        self.added += batch.added
        self.updated += batch.updated
        self.unchanged += batch.unchanged
        for place in batch.kept:
            self.keep(names[place], "add --overwrite to undo that")
        for place, warning in batch.warnings.items():
            self.warn(f"{names[place]}: {warning}")
        for place, reason in batch.errors.items():
            self.skip(names[place], reason)

    def show(self, as_json: bool) -> None:
        for warning in (*self.warnings, *self.errors):
            warn(warning)
        if as_json:
            print_json(self)
            return
        counts = self.model_dump(exclude_none=True, exclude={"collection", "errors", "warnings"})
        summary = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        click.echo(f"{printable(self.collection)}: {summary}")


def _note(messages: list[str], message: str) -> None:
    if len(messages) < _MAX_MESSAGES:
        messages.append(printable(message))
    elif len(messages) == _MAX_MESSAGES:
        messages.append("more are not listed")


@dataclass(frozen=True, slots=True)
class Pruning:
    prune: bool
    """Whether to delete the documents whose files are gone. Those of ignored files always go."""
    adopt: bool
    """Whether documents with no recorded source count as this folder's."""
    batch_size: int

    async def run(
        self,
        source: FromSource,
        tree: Tree,
        listing: Listing,
        report: Report,
        database: Database,
        caller: Caller,
    ) -> None:
        """The listing must hold the files of every format, whether or not they were imported."""
        listed = set(map(normalized, listing.stamps))
        of_unknown_source: list[str] = []
        after: str | None = ""
        while after is not None:
            request = ListImported(**dict(source), after=after)
            page = await database.call(list_imported, request, caller)
            after = page.next_after
            unlisted = [
                document
                for document in page.documents
                if normalized(document.key) not in listed and listing.lacks(document.key)
            ]
            lost = await asyncio.to_thread(self._lost, unlisted, tree, report, of_unknown_source)
            keys = list(lost)
            # With --prune, even an empty request is sent: a watched collection refuses it.
            for start in range(0, max(len(keys), self.prune), self.batch_size):
                batch = {key: lost[key] for key in keys[start : start + self.batch_size]}
                await _delete(source, batch, report, database, caller)
        if of_unknown_source:
            report.warn(
                f"{len(of_unknown_source):,} with no file here, such as {of_unknown_source[0]}, "
                "were imported before sources were recorded: import the collection's other "
                "sources again, then add --prune --adopt to delete the rest"
            )

    def _lost(
        self,
        unlisted: Sequence[ImportedDocument],
        tree: Tree,
        report: Report,
        of_unknown_source: list[str],
    ) -> dict[str, bool]:
        """Return the keys to delete, each with whether it is ignored. Report the rest. Blocks."""
        rules = tree.ignore_rules()
        lost = {}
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
                    of_unknown_source.append(key)
            elif is_ignored or (document.is_live and self.prune):
                lost[key] = is_ignored
            elif document.is_live:
                report.gone = (report.gone or 0) + 1
                report.warn(f"{key}: its file is gone: add --prune to delete it")
        return lost


async def _delete(
    source: FromSource, lost: dict[str, bool], report: Report, database: Database, caller: Caller
) -> None:
    ignored = [key for key, is_ignored in lost.items() if is_ignored]
    gone = [key for key, is_ignored in lost.items() if not is_ignored]
    request = PruneImported(**dict(source), gone=gone, ignored=ignored)
    pruned = await database.call(prune_imported, request, caller)

    def cause(key: str) -> str:
        return "its file is ignored" if lost[key] else "its file is gone"

    for key in pruned.deleted:
        report.deleted = (report.deleted or 0) + 1
        report.warn(f"{key}: deleted, since {cause(key)}")
    for key in pruned.edited:
        report.keep(key, f"{cause(key)}, so add --overwrite to delete it")
    for key, other in pruned.shared.items():
        report.warn(f"{key}: {cause(key)}, but it stays, since it was also imported from {other}")
