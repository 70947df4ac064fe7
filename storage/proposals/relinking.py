"""Correcting the links that others wrote to or in a document while its move waited for review."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from storage.documents import KEEP, ChangeKind, Document, DocumentRef, Update
from storage.folders.manager import FolderManager
from storage.links.outlines import model_of, read_in_batches
from storage.links.queries import LinkReader
from storage.links.targets import LinkTarget
from storage.options import StoreOptions
from storage.proposals.changes import ProposedChange
from storage.write.attachments import FolderMove
from storage.write.change_sets import check_size
from storage.write.link_updates import LinkUpdater
from storage.write.parsing import TextParser


class Relinked(NamedTuple):
    changes: dict[int, ProposedChange]
    """The accepted changes by item, with the links in their merged texts corrected."""
    updates: list[Update]
    """An update of each linking document that the proposal does not change."""
    warnings: list[str]


class Relinker:
    """Completes the moves of an acceptance, so that they keep every link's target."""

    def __init__(
        self,
        link_reader: Callable[[str], LinkReader],
        parser: TextParser,
        folders: FolderManager,
        options: StoreOptions,
    ) -> None:
        self._link_reader = link_reader
        self._parser = parser
        self._folders = folders
        self._options = options

    async def relink(
        self,
        proposed: Sequence[ProposedChange],
        rebased: Sequence[ProposedChange],
        folder_moves: Sequence[FolderMove],
        excluded: Container[DocumentRef],
    ) -> Relinked:
        """Plan the corrections for some changes, given both as stored and as rebased.

        `excluded` are the documents whose changes the reviewer has not accepted.
        """
        result = Relinked({change.item: change for change in rebased}, [], [])
        bases = {change.document: change for change in proposed if change.old}
        for collection, new_keys in (await self._collect_moves(rebased, folder_moves)).items():
            reader, linked = self._link_reader(collection), self._folders.linked_files(collection)
            updater = await LinkUpdater.for_moves(new_keys, reader, self._parser, self._options)
            moved = (target.number for target in new_keys)
            sizes = await reader.documents.sizes({*await updater.find_affected(), *moved})
            check_size(len(sizes), sum(sizes.values()), self._options)
            async for documents in read_in_batches(reader.documents, sizes):
                for document in documents:
                    if document.key in linked:
                        continue
                    if base := bases.get(document.number):
                        change = result.changes[base.item]
                        result.changes[base.item] = await self._relink_merged(
                            document, base, change, updater
                        )
                    elif document.ref not in excluded:
                        source = LinkTarget.from_document(document)
                        text, packed_model = await updater.rewrite(source, model_of(document))
                        if text is not KEEP:
                            result.updates.append(
                                Update(document.ref, text, packed_model=packed_model)
                            )
            result.warnings.extend(filter(None, [updater.warning]))
        return result

    async def _collect_moves(
        self, changes: Sequence[ProposedChange], folder_moves: Sequence[FolderMove]
    ) -> Mapping[str, Mapping[LinkTarget, str]]:
        """Return the new key of each document and attachment that moves, by collection."""
        rows = defaultdict(list)
        for change in changes:
            if change.old and change.kind is ChangeKind.MOVED:
                row = (change.document, change.old.key, change.lang, change.ref.key)
                rows[change.collection].append(row)
        new_keys: dict[str, dict[LinkTarget, str]] = defaultdict(dict)
        for collection, moved in rows.items():
            targets = await self._link_reader(collection).loader.targets(moved)
            new_keys[collection].update(zip(targets, (row[3] for row in moved), strict=True))
        for move in folder_moves:
            new_keys[move.collection] |= {
                LinkTarget(0, old, ""): new for old, new, _ in move.renames
            }
        return new_keys

    async def _relink_merged(
        self, live: Document, base: ProposedChange, change: ProposedChange, updater: LinkUpdater
    ) -> ProposedChange:
        """Correct only the links that others added. The proposer's own are already right."""
        if not (base.old and change.new) or live.body == base.old.text:
            return change
        added = await updater.paths_in(live.body or b"") - await updater.paths_in(base.old.text)
        model = await self._parser.parse_model(change.new.text)
        text, _ = await updater.rewrite(LinkTarget.from_document(live), model, added)
        return change if text is KEEP else change._replace(new=change.new._replace(text=text))
