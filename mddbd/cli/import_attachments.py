"""The attachments of `mddbd import`: storing the files that documents link to, and pruning."""

import asyncio
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path

from config.settings import Settings
from mddbd.cli.import_report import ImportReport
from mddbd.operations.base import Caller, Database
from mddbd.operations.transfer.attachments import (
    FindLinkedFiles,
    ImportAttachments,
    find_linked_files,
    import_attachments,
    list_imported_attachments,
)
from mddbd.operations.transfer.imports import ImportRequest, ListImported
from storage.attachments import attachment_name, media_type_of
from storage.concurrency import batched
from storage.errors import Failure, Watched
from storage.files import content_digest
from storage.folders.provenance import normalize_key
from storage.folders.scan import FileTree, Listing, is_document
from storage.links import extract
from storage.markdown.parse import parse_document

_BATCH_FILES = 1000
_BATCH_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class AttachmentImporter:
    """Imports the attachments of one source, after its documents."""

    source: ImportRequest
    settings: Settings
    report: ImportReport
    database: Database
    caller: Caller

    async def import_path(self, path: Path, listing: Listing, *, prune: bool) -> None:
        """Import the linked files of a listed folder, or those of a single file."""
        is_folder = await asyncio.to_thread(path.is_dir)
        tree = FileTree(
            path if is_folder else path.parent,
            self.settings.path,
            self.settings.max_attachment_bytes,
            size_setting="MDDB_MAX_ATTACHMENT_BYTES",
        )
        if not is_folder:
            listing = await asyncio.to_thread(_list_beside, path, tree)
        # Gone files go first, since one could take the links that are meant for its successor.
        if is_folder:
            await self._prune(tree, listing, listing.attachments, prune)
        linked = await self._find_linked(listing.attachments)
        await self.store(self._read_changed(linked, tree))
        if prune:
            await self._prune(tree, listing, linked, prune)

    async def store(self, files: Iterator[tuple[str, bytes]]) -> None:
        """Store files in batches. The iterator may block."""
        count = min(_BATCH_FILES, self.settings.max_batch_documents)
        batches = batched(files, lambda file: len(file[1]), _BATCH_BYTES, count)
        while contents := dict(await asyncio.to_thread(next, batches, [])):
            request = ImportAttachments(**dict(self.source), contents=contents)
            try:
                imported = await self.database.call(import_attachments, request, self.caller)
            except Watched as refusal:
                self.report.warn(f"attachments were skipped: {refusal}")
                return
            counts, keys = self.report.attachment_counts(), list(contents)
            counts.added += imported.added
            counts.updated += imported.updated
            counts.unchanged += imported.unchanged
            for index in imported.kept:
                self.report.keep(keys[index], "add --overwrite to undo that")
            for index, warning in imported.warnings.items():
                self.report.warn(f"{keys[index]}: {warning}")
            for index, reason in imported.errors.items():
                self._skip(keys[index], reason)

    async def _find_linked(self, keys: Iterable[str]) -> dict[str, str | None]:
        """Files of one name are sent together, since they compete for the same links."""
        by_name = groupby(sorted(keys, key=attachment_name), attachment_name)
        versions: dict[str, str | None] = {}
        for groups in batched((list(group) for _, group in by_name), len, _BATCH_FILES):
            request = FindLinkedFiles(**dict(self.source), keys=list(chain(*groups)))
            versions |= (await self.database.call(find_linked_files, request, self.caller)).versions
        return versions

    def _read_changed(
        self, versions: Mapping[str, str | None], tree: FileTree
    ) -> Iterator[tuple[str, bytes]]:
        for key in {normalize_key(key): key for key in versions}.values():
            try:
                content = tree.read_bytes(key)
            except Failure as failure:
                self._skip(key, str(failure))
                continue
            if content_digest(content).hex() == versions[key]:
                self.report.attachment_counts().unchanged += 1
            else:
                yield key, content

    def _skip(self, key: str, reason: str) -> None:
        """Report a file that is not stored. The documents are whole, so the import succeeds."""
        self.report.attachment_counts().skipped += 1
        self.report.warn(f"{key}: attachment skipped: {reason}")

    async def _prune(
        self, tree: FileTree, listing: Listing, kept: Iterable[str], prune: bool
    ) -> None:
        wanted, keys = set(map(normalize_key, kept)), [""]
        while keys:
            page = ListImported(**dict(self.source), after=keys[-1])
            keys = (await self.database.call(list_imported_attachments, page, self.caller)).keys
            unused = [
                key for key in keys if normalize_key(key) not in wanted and listing.is_missing(key)
            ]
            if removed := await asyncio.to_thread(self._select_deletions, unused, tree, prune):
                request = ImportAttachments(**dict(self.source), removed=removed)
                await self.database.call(import_attachments, request, self.caller)
                self.report.attachment_counts().deleted += len(removed)

    def _select_deletions(self, keys: Iterable[str], tree: FileTree, prune: bool) -> list[str]:
        """An ignored file's attachment is always deleted, as its document would be. Blocks."""
        rules, deletions = tree.ignore_rules(), []
        for key in keys:
            with suppress(Failure):  # It stays while its rules cannot be read.
                if prune or rules.match_file(key):
                    deletions.append(key)
                elif not os.path.lexists(tree.root / key):
                    self.report.warn(f"{key}: its file is gone: add --prune to delete it")
        return deletions


def _list_beside(file: Path, tree: FileTree) -> Listing:
    """List a file and those that it links to by a path, without scanning its folder. Blocks."""
    paths = {file.name}
    if is_document(file.name):
        with suppress(Failure):
            links = extract.find(parse_document(tree.read(file.name).text.encode()))
            paths |= {posixpath.normpath(link.path).lstrip("/") for link in links}
    candidates = set(filter(media_type_of, paths))
    return tree.list(candidates) if candidates else Listing()
