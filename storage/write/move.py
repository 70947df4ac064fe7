"""Moving a document or a folder: the writes that change keys and rewrite the affected links."""

import secrets
from collections.abc import Container, Mapping, Sequence, Set
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from storage.analysis.translations import fold_lang
from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, in_chunks
from storage.documents import KEEP, Document, DocumentRef, Move, Update, Write, check_name
from storage.errors import Invalid, NotFound
from storage.links import paths
from storage.links.outlines import model_of, read_with_pending
from storage.links.queries import LinkReader
from storage.links.targets import LinkTarget
from storage.options import StoreOptions
from storage.read.records import RefResolver, key_variants
from storage.read.selection import Selection
from storage.write import attachments
from storage.write.attachments import FolderMove, Rename
from storage.write.change_sets import check_size
from storage.write.link_updates import LinkUpdater, RewrittenText
from storage.write.parsing import TextParser
from storage.write.plan import check_expected_revision, key_in_use_error


class FolderFiles(NamedTuple):
    """The paths on disk under one folder of a watched collection."""

    attachments: Set[str] = frozenset()
    files: Set[str] = frozenset()
    """Every file, including attachments, documents, and hidden and ignored files."""
    directories: Set[str] = frozenset()
    """The directories that are neither hidden nor ignored."""


class PlannedFolderMove(NamedTuple):
    writes: list[Write]
    """The moves, and then an update for each other document whose links change."""
    folder_move: FolderMove
    warnings: list[str]


class MovePlanner:
    """Plans one move in one collection."""

    def __init__(
        self,
        database: Reader,
        reader: LinkReader,
        parser: TextParser,
        options: StoreOptions,
        excluded_keys: Container[str] = (),
    ) -> None:
        """The links in documents whose keys are in `excluded_keys` are left unchanged."""
        self._pending = reader.loader.pending
        self._database = database
        self._reader = reader
        self._parser = parser
        self._options = options
        self._excluded_keys = excluded_keys

    async def move_document(self, move: Move, pending: Document | None = None) -> list[Write]:
        """Return the move, with its own links rewritten, and an update of each linking document.

        `pending` is the document to move, if a proposal has changed or added it.
        """
        check_name("key", move.new_key)
        document = pending or await self._reader.documents.get(move.ref)
        check_expected_revision(move.expected_revision, move.ref, document.revision)
        if move.new_key == document.key:
            raise Invalid(f"{move.ref} already has that key: give another as the new one")
        new_keys = await self._resolve_new_keys([document], [move.new_key])
        updater = await LinkUpdater.for_moves(new_keys, self._reader, self._parser, self._options)
        [own], updates = await self._rewrite_links(new_keys, updater)
        text = (document.body or b"") if own.text is KEEP else own.text
        return [replace(own, text=text, warning=updater.warning), *updates]

    async def move_folder(
        self, collection: str, old_prefix: str, new_prefix: str, on_disk: FolderFiles
    ) -> PlannedFolderMove:
        """Plan the move of every document and attachment whose key has a prefix."""
        check_name("key", old_prefix)
        spellings = tuple(key_variants(old_prefix))
        if new_prefix == old_prefix or (
            new_prefix.startswith(spellings) and new_prefix not in spellings
        ):
            raise Invalid(f"the folder {old_prefix!r} cannot be moved into itself")

        def new_key(key: str) -> str:
            return new_prefix + key.removeprefix(next(filter(key.startswith, spellings)))

        listed = await self._list_documents(collection, old_prefix)
        listed = [document for document in listed if document.number not in self._pending.replaced]
        listed += self._pending.documents
        documents = [document for document in listed if document.key.startswith(spellings)]
        stored = await attachments.list_under(self._database, collection, old_prefix)
        keys = sorted({*stored, *on_disk.attachments}, key=_shallow_first)
        if not documents and not keys:
            raise NotFound(f"folder not found: {old_prefix!r} in collection {collection!r}")
        check_size(len(documents) + len(keys), 0, self._options)
        renames = [Rename(key, new_key(key)) for key in keys]
        new_keys = await self._resolve_new_keys(
            documents, [new_key(document.key) for document in documents]
        )
        new_keys |= {LinkTarget(0, old, ""): new for old, new, _ in renames}

        moved = {target.key for target in new_keys}
        moved.update(ref.key for ref in self._pending.replaced.values())
        left = on_disk.files - moved
        staying = left | (_folders_of(left) - _folders_of(moved))

        def relocate(path: str) -> str | None:
            """Assume that a file which is neither stored nor on disk goes with its folder."""
            is_moved = f"{path}/".startswith(spellings) and path not in staying
            return new_key(f"{path}/").rstrip("/") if is_moved else None

        updater = await LinkUpdater.for_moves(
            new_keys, self._reader, self._parser, self._options, relocate
        )
        moves, updates = await self._rewrite_links(new_keys, updater)
        warnings = [updater.warning] if updater.warning else []
        if left:
            warnings.append(
                f"{len(left):,} of the files in {old_prefix!r} stayed there: only documents and "
                "attachments are moved, and nothing that is hidden or ignored"
            )
        folder_move = FolderMove(collection, old_prefix, new_prefix, renames, on_disk.directories)
        return PlannedFolderMove([*moves, *updates], folder_move, warnings)

    async def _list_documents(self, collection: str, prefix: str) -> list[Document]:
        numbers = await self._reader.documents.numbers(Selection([collection], key_prefix=prefix))
        check_size(len(numbers), 0, self._options)
        documents = []
        for chunk in in_chunks(numbers):
            documents += await self._reader.documents.by_number(chunk, with_body=False)
        return documents

    async def _resolve_new_keys(
        self, documents: Sequence[Document], keys: Sequence[str]
    ) -> dict[LinkTarget, str]:
        """Give each new key its stored spelling. Raises `Conflict` if one is not free."""
        wanted = [
            document.ref._replace(key=key) for document, key in zip(documents, keys, strict=True)
        ]
        resolver = await RefResolver.load(self._database, wanted, self._options)
        # The keys that a proposal takes are checked when its writes are planned.
        vacated = {(item.key, item.lang) for item in documents}
        vacated.update((ref.key, ref.lang or "") for ref in self._pending.replaced.values())

        def resolve(pair: tuple[Document, DocumentRef]) -> tuple[LinkTarget, str]:
            document, ref = pair
            check_name("key", ref.key)
            stored = resolver.resolve(ref)
            for lang in resolver.live_languages(stored):
                is_same = fold_lang(lang) in map(fold_lang, (document.lang, stored.lang or ""))
                if is_same and (stored.key, lang) not in vacated:
                    raise key_in_use_error(ref)
            # A document may move to another normal form of its own key.
            new_key = ref.key if stored.key == document.key else stored.key
            return LinkTarget.from_document(document), new_key

        return dict(await map_cooperatively(resolve, zip(documents, wanted, strict=True)))

    async def _rewrite_links(
        self, new_keys: Mapping[LinkTarget, str], updater: LinkUpdater
    ) -> tuple[list[Move], list[Update]]:
        moved = {target.number: key for target, key in new_keys.items() if target.number}
        sizes = await self._reader.documents.sizes({*moved, *await updater.find_affected()})
        check_size(len(sizes), sum(sizes.values()), self._options)
        moves, updates = [], []
        async for documents in read_with_pending(self._reader.documents, sizes, self._pending):
            for document in documents:
                text, packed_model = (
                    RewrittenText()
                    if document.key in self._excluded_keys
                    else await updater.rewrite(
                        LinkTarget.from_document(document), model_of(document)
                    )
                )
                if new_key := moved.get(document.number):
                    moves.append(Move(document.ref, new_key, text, packed_model=packed_model))
                elif text is not KEEP:
                    updates.append(Update(document.ref, text, packed_model=packed_model))
        if len(moves) < len(moved):
            raise NotFound("a document was deleted while it was being moved: try again")
        moves.sort(key=lambda move: _shallow_first(move.ref.key))
        return moves, sorted(updates, key=lambda update: update.ref)


def order_moves(moves: dict[DocumentRef, Move]) -> list[Move]:
    """Put each move after the one that frees its key. A cycle goes through a temporary key."""

    def destination(move: Move) -> DocumentRef:
        return DocumentRef(move.ref.collection, move.new_key, move.new_lang)

    ordered: list[Move] = []
    for start in list(moves):
        if start not in moves:
            continue
        chain = [moves.pop(start)]
        while blocker := moves.pop(destination(chain[-1]), None):
            chain.append(blocker)
        if destination(chain[-1]) == start:
            folder, slash, _ = start.key.rpartition("/")
            aside = f"{folder}{slash}moving{secrets.token_hex(8)}.md"
            ordered.append(Move(start, aside))
            chain[0] = replace(chain[0], ref=DocumentRef(start.collection, aside))
        ordered += reversed(chain)
    return ordered


def _shallow_first(key: str) -> tuple[int, str]:
    """Order the moves of a folder into an ancestor, so that each key is free when it is needed."""
    return key.count("/"), key


def _folders_of(keys: Set[str]) -> set[str]:
    return {folder.rstrip("/") for folder in chain.from_iterable(map(paths.ancestors, keys))}
