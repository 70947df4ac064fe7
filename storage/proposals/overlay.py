"""The documents as a proposer sees them: its open proposal, rebased and laid over the live ones."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, in_chunks, placeholders
from storage.documents import Document, DocumentRef, choose_language
from storage.errors import NotFound
from storage.links.loader import PendingChanges
from storage.options import StoreOptions
from storage.proposals.changes import ProposedChange, is_live, rebase
from storage.proposals.table import Proposal, Proposals
from storage.read import records
from storage.read.records import DocumentRecord, ParsedText, RefResolver, key_variants
from storage.write.parsing import Source, TextParser


class Pending(NamedTuple):
    """A document as its proposer sees it, with its text and its model."""

    document: Document
    change: ProposedChange


class Overlay(NamedTuple):
    """Some keys' documents, as stored and as the proposer sees them. All are by number.

    A document that the proposal adds has the negative of its item as its number.
    """

    stored: dict[int, DocumentRecord]
    changes: dict[int, ProposedChange]
    seen: dict[int, DocumentRecord]
    resolver: RefResolver


class OverlayReader:
    """Reads documents under one proposal, for one request."""

    def __init__(
        self,
        proposals: Proposals,
        proposal: Proposal,
        database: Reader,
        parser: TextParser,
        options: StoreOptions,
        now: int,
    ) -> None:
        self._proposals = proposals
        self._proposal = proposal
        self._database = database
        self._parser = parser
        self._options = options
        self._now = now

    async def find(self, ref: DocumentRef) -> Pending | None:
        """Return a pending document, or raise `NotFound` if the proposal vacates its key."""
        ref.check()
        if not (items := await self.find_items([ref])):
            return None
        overlay = await self.load([ref], items)
        stored = overlay.resolver.resolve(ref)
        translations = {
            record.lang: record
            for record in overlay.seen.values()
            if (record.collection, record.key) == stored[:2] and record.deleted_at is None
        }
        try:
            lang = choose_language(stored, translations, self._options.default_language)
        except NotFound as error:
            for change in overlay.changes.values():
                if change.vacates_key and change.old and change.old.key == stored.key:
                    effect = f"moves it to {change.new.key!r}" if change.new else "deletes it"
                    raise NotFound(f"{error}: your open proposal {effect}") from None
            return None
        record = translations[lang]
        found = overlay.changes.get(record.number)
        return found and Pending(record.document(with_model=True), found)

    async def load_collection(self, collection: str) -> PendingChanges:
        rows = await self._proposals.list_keys(self._proposal)
        overlay = await self.load([], [item for item, name, *_ in rows if name == collection])
        kept = [overlay.seen[number] for number, change in overlay.changes.items() if change.new]
        return PendingChanges(
            await map_cooperatively(lambda record: record.document(with_model=True), kept),
            {number: DocumentRef(*record[1:4]) for number, record in overlay.stored.items()},
            {
                rename.old_key: rename.new_key
                for move in self._proposal.folder_moves
                if move.collection == collection
                for rename in move.renames
            },
        )

    async def find_items(self, refs: Iterable[DocumentRef]) -> list[int]:
        """Find the open changes that concern some keys."""
        if not self._proposal.version:
            return []
        wanted = {(ref.collection, _normalize(ref.key)) for ref in refs}
        return [
            item
            for item, collection, *keys in await self._proposals.list_keys(self._proposal)
            if any((collection, _normalize(key)) in wanted for key in keys if key)
        ]

    async def load(self, refs: Sequence[DocumentRef], items: list[int] | None = None) -> Overlay:
        """Load the documents at some keys, and the changes `items` or else those of the keys."""
        items = await self.find_items(refs) if items is None else items
        proposed = await self._proposals.load_changes(self._proposal, items)
        rebased, stored = await rebase(self._database, proposed, self._now)
        stored |= await self._load_stored(refs)
        changes = {(change.old and change.document) or -change.item: change for change in rebased}
        seen = {
            number: record
            for number, record in stored.items()
            if is_live(record, self._now) and number not in changes
        }
        sources = [
            Source(change.ref.key, change.new.text if change.new else b"", is_stored=True)
            for change in changes.values()
        ]
        parsed = await self._parser.parse(sources)
        resolver = await RefResolver.load(self._database, refs, self._options)
        for (number, change), content in zip(changes.items(), parsed, strict=True):
            assert isinstance(content, ParsedText)
            seen[number] = self._pending_record(number, change, content, stored.get(number))
            resolver.add(change.ref)
        return Overlay(stored, changes, seen, resolver)

    async def _load_stored(self, refs: Iterable[DocumentRef]) -> dict[int, DocumentRecord]:
        keys: dict[str, set[str]] = {}
        for ref in refs:
            keys.setdefault(ref.collection, set()).update(key_variants(ref.key))
        rows = []
        for collection, wanted in keys.items():
            for chunk in in_chunks(list(wanted)):
                rows += await self._database.fetch(
                    f"""{records.select(with_body=True)}
                    WHERE d.collection = ? AND d.key IN ({placeholders(chunk)})""",
                    (collection, *chunk),
                )
        found = await map_cooperatively(DocumentRecord.from_row, rows)
        return {record.number: record for record in found}

    def _pending_record(
        self, number: int, change: ProposedChange, content: ParsedText, live: DocumentRecord | None
    ) -> DocumentRecord:
        """Build a pending document. It has the live one's revision, or 0 if there is none."""
        expires_at = live and live.expires_at
        if change.ttl is not None:
            expires_at = self._now + change.ttl if change.ttl else None
        return DocumentRecord(
            number=number,
            collection=change.collection,
            key=change.ref.key,
            lang=change.lang,
            revision=live.revision if live else 0,
            added_at=live.added_at if live else self._proposal.created_at,
            updated_at=self._proposal.updated_at,
            expires_at=expires_at,
            deleted_at=None if change.new else self._now,
            revision_count=0,
            given_meta=change.new.meta if change.new else {},
            body=0,
            content=content,
        )


def _normalize(key: str) -> str:
    return unicodedata.normalize("NFC", key)
