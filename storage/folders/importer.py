"""Import documents without overwriting edits, and prune those that their source no longer has."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from storage.analysis.translations import Marker, fold_lang, language_of
from storage.db.engine import Reader, Transaction
from storage.documents import (
    KEEP,
    Author,
    ChangeKind,
    Delete,
    DocumentRef,
    Meta,
    Move,
    Put,
    WriteResult,
)
from storage.errors import Failure, Invalid
from storage.folders import state
from storage.folders.languages import set_markers
from storage.folders.provenance import (
    UNKNOWN_SOURCE,
    Origin,
    Provenance,
    find_moved_keys,
    list_imported_keys,
    load_provenance,
    normalize_key,
    save_origins,
)
from storage.folders.state import Bindings
from storage.options import StoreOptions
from storage.read.records import key_variants, load_markers
from storage.write import idempotency
from storage.write.prepare import PreparedWrite, resolve_refs
from storage.write.writer import Writer

_PAGE_SIZE = 1000


class ImportSource(NamedTuple):
    """The source of an import, and the collection and language that it goes to."""

    name: str
    collection: str
    lang: str | None = None
    overwrite: bool = False
    """Whether edits made through the API may be replaced or deleted."""


class ImportResult(NamedTuple):
    """The result of importing one document of a batch."""

    kind: ChangeKind | None = None
    is_kept: bool = False
    """Whether the document was skipped, because importing it would undo an edit, delete or move."""
    error: str | None = None
    warning: str | None = None


class ImportedKey(NamedTuple):
    """A document that came from a source, as listed for pruning."""

    key: str
    """The key as the source spells it, which a moved document no longer has."""
    is_live: bool
    """Whether the document is live under that key."""
    is_source_known: bool


class PruneResult(NamedTuple):
    """The keys that a prune deleted, and those that it kept."""

    deleted: list[str]
    edited: list[str]
    """The keys that were kept because they were edited through the API."""
    shared: dict[str, str]
    """The keys that were kept because another source has them, each with that source."""


class Importer:
    """Stores, lists and prunes imported documents, and maintains their provenance."""

    def __init__(
        self, database: Reader, writer: Writer, bindings: Bindings, options: StoreOptions
    ) -> None:
        self._database = database
        self._writer = writer
        self._bindings = bindings
        self._options = options

    async def store(
        self, source: ImportSource, puts: Sequence[Put | Failure], author: Author
    ) -> list[ImportResult]:
        """Make the writes that overwrite no edit, and record their origins, in one commit."""
        await self._writer.hook.before_write([source.collection], author)
        prepared_writes = await self._writer.prepare(puts, author)

        async def procedure(
            transaction: Transaction,
        ) -> tuple[list[ImportResult], dict[int, WriteResult]]:
            if (saved := await self._writer.find_previous_result(transaction, author)) is not None:
                return [ImportResult(kind and ChangeKind(kind), *rest) for kind, *rest in saved], {}
            if folder := self._bindings.get(source.collection):
                folder.check_writable(author)
            import_results, write_results = await self._store(transaction, source, prepared_writes)
            await idempotency.save(
                transaction, [(author, list(map(tuple, import_results)))], self._options
            )
            return import_results, write_results

        import_results, write_results = await self._writer.run(procedure)
        written_back = self._writer.hook.with_warnings(list(write_results.values()))
        for index, result in zip(write_results, written_back, strict=True):
            if result.warning:
                import_results[index] = import_results[index]._replace(warning=result.warning)
        return import_results

    async def add_markers(self, collection: str, markers: Set[Marker]) -> None:
        """Add the language markers of a source's files, unless the collection has a watcher to."""

        async def procedure(transaction: Transaction) -> None:
            if not self._bindings.get(collection):
                combined = await load_markers(transaction, collection) | markers
                default = self._options.default_language
                await set_markers(transaction, self._writer, collection, combined, default)

        await self._writer.run(procedure)

    async def list_page(
        self, source: ImportSource, after: str
    ) -> tuple[list[ImportedKey], str | None]:
        """List the documents that came from the source or from an unknown one, unless hidden.

        Returns one page, and the cursor of the next. A watched collection has none.
        """
        if self._bindings.get(source.collection):
            return [], None
        names = (source.name, UNKNOWN_SOURCE)
        keys = await list_imported_keys(self._database, source.collection, names, after, _PAGE_SIZE)
        page = [
            ImportedKey(
                origin.key,
                document.is_live and not document.is_moved_from(origin),
                origin.source == source.name,
            )
            for document, origin in await self._load_imported(self._database, source, keys)
            if not document.is_ignored
        ]
        return page, keys[-1] if len(keys) == _PAGE_SIZE else None

    async def prune(
        self, source: ImportSource, removed: Mapping[str, bool], author: Author
    ) -> PruneResult:
        """Delete the source's documents with those keys, unless edited or shared with another.

        `removed` says for each key whether its file is ignored, so that its history must be hidden.
        Such a document is deleted even if it was edited or moved.
        """

        async def procedure(transaction: Transaction) -> PruneResult:
            if earlier := await self._writer.find_previous_result(transaction, author):
                return PruneResult(*earlier)
            if self._bindings.get(source.collection):
                raise Invalid(
                    f"{source.collection!r} is a watched collection, so it cannot be pruned"
                )
            pruned = await self._prune(transaction, source, removed, author)
            await idempotency.save(transaction, [(author, tuple(pruned))], self._options)
            return pruned

        return await self._writer.run(procedure)

    async def _store(
        self,
        transaction: Transaction,
        source: ImportSource,
        prepared_writes: Sequence[PreparedWrite | Failure],
    ) -> tuple[list[ImportResult], dict[int, WriteResult]]:
        folder = self._bindings.get(source.collection)
        default_lang = folder.lang if folder else self._options.default_language
        resolved = await resolve_refs(transaction, prepared_writes, self._options)
        writes = [prepared for prepared in resolved if isinstance(prepared, PreparedWrite)]
        keys = [prepared.write.ref.key for prepared in writes]
        markers = await load_markers(transaction, source.collection)
        moved = {} if folder else await self._find_moved(transaction, source, keys, markers)
        moved_back = (
            await self._move_back(transaction, moved, writes, markers) if source.overwrite else ()
        )
        known = await load_provenance(transaction, source.collection, keys, self._options.clock())

        import_results = [ImportResult()] * len(prepared_writes)
        admitted: dict[int, _ImportWrite] = {}
        revealed = []
        for index, (original, prepared) in enumerate(zip(prepared_writes, resolved, strict=True)):
            if isinstance(original, Failure) or isinstance(prepared, Failure):
                import_results[index] = ImportResult(error=str(prepared))
                continue
            ref = prepared.write.ref
            old = known.get(ref._replace(lang=ref.lang or default_lang))
            if old and folder:  # The user wrote that text in the watched file.
                old = old._replace(is_text_from_watcher=False)
            elsewhere = moved.get(self._canonical_ref(ref, markers))
            if elsewhere and not (old and (old.is_live or source.name in old.origins)):
                if elsewhere.is_deleted_by_rule:  # Restore it under the key it was moved to.
                    old = elsewhere
                    prepared = prepared._replace(write=replace(prepared.write, ref=old.ref))
                elif elsewhere.is_removed_through_api(source.name) and not source.overwrite:
                    old = elsewhere
            write = _ImportWrite(prepared, _build_origin(original, source), old)
            if old and write.reveals:
                revealed.append(old.number)
            undoes_removal = not folder and write.undoes_removal
            if (write.overwrites_edit or undoes_removal) and not source.overwrite:
                import_results[index] = ImportResult(is_kept=True)
            else:
                admitted[index] = write

        hidden = [write.old.number for write in admitted.values() if write.old and write.reveals]
        await state.set_hidden(transaction, dict.fromkeys(revealed, state.NOT_HIDDEN))
        applied = await self._writer.apply_prepared(
            transaction, [write.prepared for write in admitted.values()]
        )
        # This reaches only the documents whose write failed, since the rest are no longer deleted.
        await state.set_hidden(transaction, dict.fromkeys(hidden, state.HIDDEN_UNTIL_FILE_RETURNS))

        write_results, new_origins = {}, {}
        for (index, write), result in zip(admitted.items(), applied, strict=True):
            if isinstance(result, Failure):
                import_results[index] = ImportResult(error=str(result))
                continue
            write_results[index] = result
            kind = ChangeKind.UPDATED if result.document.number in moved_back else result.kind
            import_results[index] = ImportResult(kind, warning=write.warning)
            if changed := write.origins_at(result.document.revision):
                new_origins[result.document.number] = changed
        await save_origins(transaction, new_origins)
        return import_results, write_results

    async def _find_moved(
        self, database: Reader, source: ImportSource, keys: Iterable[str], markers: Set[Marker]
    ) -> dict[DocumentRef, Provenance]:
        """Return the source's documents that were moved from those keys, by their old identity."""
        variants = (variant for key in keys for variant in key_variants(key))
        new_keys = await find_moved_keys(database, source.collection, variants)
        documents = await load_provenance(
            database, source.collection, new_keys, self._options.clock()
        )
        return {
            self._canonical_ref(ref, markers, origin.key): document
            for ref, document in sorted(documents.items(), key=lambda pair: pair[1].number)
            if (origin := document.origin_in(source.name)) and document.is_moved_from(origin)
        }

    async def _move_back(
        self,
        transaction: Transaction,
        moved: Mapping[DocumentRef, Provenance],
        writes: Iterable[PreparedWrite],
        markers: Set[Marker],
    ) -> set[int]:
        """Undo the moves whose old keys are free, and return the numbers of those documents."""
        default = self._options.default_language
        moves = [
            PreparedWrite(
                Move(document.ref, ref.key, new_lang=ref.lang or default), prepared.author
            )
            for prepared in writes
            if (document := moved.get(self._canonical_ref(ref := prepared.write.ref, markers)))
        ]
        applied = await self._writer.apply_prepared(transaction, moves) if moves else []
        return {result.document.number for result in applied if isinstance(result, WriteResult)}

    def _canonical_ref(
        self, ref: DocumentRef, markers: Set[Marker], origin_key: str | None = None
    ) -> DocumentRef:
        """Return the form that all the spellings of a ref share, under the key in its source.

        A language that comes from a marker in either key counts as the default language.
        """
        default, key = self._options.default_language, origin_key or ref.key
        implied = {fold_lang(language_of(marked, markers, default)) for marked in {key, ref.key}}
        lang = fold_lang(ref.lang or default)
        return DocumentRef(
            ref.collection, normalize_key(key), fold_lang(default) if lang in implied else lang
        )

    async def _prune(
        self,
        transaction: Transaction,
        source: ImportSource,
        removed: Mapping[str, bool],
        author: Author,
    ) -> PruneResult:
        deletes: list[tuple[Provenance, str]] = []
        edited, shared, hidden, new_origins = [], {}, [], {}
        keys = [variant for key in removed for variant in key_variants(key)]
        keys += await find_moved_keys(transaction, source.collection, keys)
        for document, origin in await self._load_imported(transaction, source, keys):
            if origin.key not in removed:
                continue
            is_ignored = removed[origin.key]
            if document.is_moved_from(origin) and not is_ignored:
                continue
            others = [other for other in document.all_origins.values() if other is not origin]
            if document.is_live and (sources := document.sources_besides(source.name)):
                shared[origin.key] = sources[0]
                new_origins[document.number] = others
                continue
            if document.is_live and document.is_edited and not (is_ignored or source.overwrite):
                edited.append(origin.key)
                continue
            if document.is_live:
                deletes.append((document, origin.key))
            if is_ignored:
                hidden.append(document.number)
            # The origin stays, so that a rule that is added later still hides this history.
            # It keeps its digest if the API deleted the document, so that this is not undone.
            digest = None if document.is_live else origin.digest
            tombstone = origin._replace(source=source.name, digest=digest)
            new_origins[document.number] = [*others, tombstone]
        prepared_writes = [PreparedWrite(Delete(document.ref), author) for document, _ in deletes]
        await self._writer.apply_prepared(transaction, prepared_writes)
        by_rule = (document.number for document, key in deletes if removed[key])
        await state.mark_deleted_by_rule(transaction, by_rule)
        await state.set_hidden(transaction, dict.fromkeys(hidden, state.HIDDEN_UNTIL_FILE_RETURNS))
        await save_origins(transaction, new_origins)
        return PruneResult([key for _, key in deletes], edited, shared)

    async def _load_imported(
        self, database: Reader, source: ImportSource, keys: Iterable[str]
    ) -> list[tuple[Provenance, Origin]]:
        lang = fold_lang(source.lang or self._options.default_language)
        known = await load_provenance(database, source.collection, keys, self._options.clock())
        markers = await load_markers(database, source.collection)
        return [
            (document, origin)
            for ref, document in sorted(known.items())
            if (origin := document.origin_in(source.name))
            and lang
            in (fold_lang(ref.lang or ""), self._canonical_ref(ref, markers, origin.key).lang)
            # A live document that this source had deleted was added again through the API.
            and (origin.digest or not document.is_live)
        ]


class _ImportWrite(NamedTuple):
    """One write of an import, with the document that it would replace."""

    prepared: PreparedWrite
    origin: Origin
    old: Provenance | None

    @property
    def is_file(self) -> bool:
        """Whether the write comes from a file, which supplies only the text.

        A line of an export also sets the meta and the expiry.
        """
        return isinstance(self.prepared.write, Put) and self.prepared.write.meta is KEEP

    @property
    def changes(self) -> list[bool]:
        """A flag for each part of a live document that the write changes: whether it was edited."""
        old, origin = self.old, self.origin
        if not (old and old.is_live):
            return []
        parts = [(origin.digest != old.digest, old.is_text_edited)]
        if not self.is_file:
            parts.append((origin.given_meta != old.given_meta, old.is_meta_edited))
            parts.append((origin.expires_at != old.expires_at, old.is_expiry_edited))
        return [is_edited for differs, is_edited in parts if differs]

    @property
    def overwrites_edit(self) -> bool:
        return any(self.changes)

    @property
    def undoes_removal(self) -> bool:
        """Whether the write would restore a key that the API deleted, or moved a document from."""
        old, source = self.old, self.origin.source
        if not (old and old.is_removed_through_api(source)):
            return False
        origin = old.origin_in(source)
        assert origin is not None
        return normalize_key(origin.key) == normalize_key(self.origin.key)

    @property
    def reveals(self) -> bool:
        """Whether the write is a hidden document's file, which is therefore no longer ignored."""
        if not (self.old and self.old.is_ignored and self.is_file):
            return False
        sources = self.old.all_origins.keys() - {UNKNOWN_SOURCE}
        return not sources or bool(sources & {self.origin.source, self._parent_source})

    @property
    def warning(self) -> str | None:
        old = self.old
        if old and old.is_live and old.digest != self.origin.digest:
            holders = {origin.source for origin in old.suppliers if origin.digest == old.digest}
            if holders and not holders & {self.origin.source, UNKNOWN_SOURCE}:
                return f"it replaced the text that was imported from {min(holders)}"
        return None

    @property
    def _parent_source(self) -> str:
        """The source of the file's folder, for an ignored file that was imported by name."""
        return self.origin.source.removesuffix(f"/{self.origin.key}")

    def origins_at(self, revision: int) -> list[Origin] | None:
        """Return the document's origins after the write, or None if they stay as they are."""
        old, origin = self.old, self.origin._replace(revision=revision)
        if not old:
            return [origin]
        is_known = old.suppliers or old.is_text_from_watcher or origin.source in old.former_origins
        if old.is_live and not (self.changes or is_known):
            return None  # The document came through the API, and is equal only by chance.
        if old.origins.get(origin.source) == origin:
            return None
        replaced = (origin.source, UNKNOWN_SOURCE)
        others = (other for other in old.all_origins.values() if other.source not in replaced)
        return [*others, origin]


def _build_origin(prepared: PreparedWrite, source: ImportSource) -> Origin:
    put, content = prepared.write, prepared.content
    assert isinstance(put, Put)
    assert content is not None
    given: Meta = {} if put.meta is KEEP else put.meta
    explicit = {name: given[name] for name in given if given[name] != content.front_meta.get(name)}
    expires_at = put.timestamps.expires_at if put.timestamps else None
    return Origin(source.name, put.ref.key, 0, content.digest, explicit, expires_at)
