"""The plan step: compute what a group of writes does to its documents, without I/O.

Optimistic concurrency is enforced here, by `check_expected_revision`.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from storage.documents import (
    KEEP,
    Author,
    Change,
    ChangeKind,
    Delete,
    DocumentRef,
    Expire,
    Keep,
    Meta,
    Move,
    PriorState,
    Put,
    SetExpiry,
    Update,
    WriteResult,
    choose_language,
    has_expired,
)
from storage.errors import Conflict, Failure, Invalid, NotFound, TooLarge
from storage.read.records import DocumentRecord, ParsedText
from storage.write.meta_schema import MetaSchema
from storage.write.prepare import PreparedWrite

EXPIRY_AUTHOR = Author("mddbd", "expiry")
"""The author of the changes that expiry and retention make."""

_CHECKING_SECONDS = 2
"""The CPU time for which validation against one collection's schema may delay a commit."""


class Plan:
    """Applies writes in memory and in order, and collects the rows that must be saved.

    Each write sees those before it. A write runs all its checks before its first change, so one
    that fails leaves no trace.
    """

    def __init__(
        self,
        records: Iterable[DocumentRecord],
        head: int,
        now: int,
        default_lang: str,
        schemas: Mapping[str, MetaSchema],
    ) -> None:
        self.head = head
        self.changes: list[tuple[Change, PriorState]] = []
        self.revisions: list[tuple[DocumentRecord, Author]] = []
        self.touched: dict[int, DocumentRecord] = {}
        """The final state of each document that changed, by number."""
        self.originals = {record.number: record for record in records}
        """The state of each loaded document before the writes, by number."""
        self.purged: list[int] = []
        self.inherited: list[tuple[int, int]] = []
        """Pairs of numbers: a moved document, and the deleted one whose history it takes over."""
        self._now = now
        self._default_lang = default_lang
        self._schemas = schemas
        self._validation_seconds: dict[str, float] = defaultdict(float)
        self._translations: dict[tuple[str, str], dict[str, DocumentRecord]] = {}
        for record in self.originals.values():
            self._translations.setdefault((record.collection, record.key), {})[record.lang] = record

    def apply(self, prepared: PreparedWrite) -> WriteResult | Failure:
        """Apply one write to the plan, and return its result or the reason for rejecting it."""
        try:
            match write := prepared.write:
                case Put():
                    kind, record = self._put(write, prepared)
                case Update():
                    kind, record = self._update(write, prepared)
                case Move():
                    kind, record = self._move(write, prepared)
                case SetExpiry():
                    kind, record = self._set_expiry(write, prepared.author)
                case Delete():
                    kind, record = self._delete(write, prepared.author)
                case Expire():
                    kind, record = self._expire(write)
        except Failure as failure:
            return failure
        # An indexer may reach the head while the large write of this revision is still pending,
        # so an unchanged put waits for that revision.
        unchanged = kind is None and isinstance(write, Put)
        position = record.revision if unchanged else self.head
        return WriteResult(kind, record.document(), position, prepared.warning)

    def _put(self, put: Put, prepared: PreparedWrite) -> tuple[ChangeKind | None, DocumentRecord]:
        collection, key, lang = put.ref
        live = self._live_translations(put.ref)
        if lang is None:
            lang = self._default_lang
            if live and lang not in live:
                others = " and ".join(map(repr, sorted(live)))
                raise Conflict(
                    f"{put.ref} exists with lang {others}: set lang to replace a translation, "
                    f"or to {lang!r} to add one"
                )
        revision = live[lang].revision if lang in live else 0
        check_expected_revision(put.expected_revision, put.ref, revision)
        assert prepared.content is not None

        if current := live.get(lang):
            if put.text_omitted and current.content.size:
                raise Invalid(
                    f"missing text: this write would erase the text of {put.ref}. Send the "
                    "text, or an empty string to erase it; to change only meta, use an update"
                )
            revised = self._next_revision(current, put, prepared.content)
            if _is_skipped(put, current, revised):
                return None, current
            self._check_schema(revised)
            return self._add_revision(
                ChangeKind.UPDATED, _with_timestamps(revised, put), prepared.author
            )

        removed = self._translations_of(put.ref).get(lang)
        if removed and removed.is_deleted_by_rule and put.meta is KEEP:
            return self._reinstate(removed, put, prepared)
        if collection in self._schemas:
            given = {} if put.meta is KEEP else put.meta
            self._check_meta(collection, prepared.content.front_meta | given)
        if removed:
            _check_not_ignored(removed)
            if removed.deleted_at is None:
                self._remove(ChangeKind.EXPIRED, removed, EXPIRY_AUTHOR)
            blank = removed._replace(
                added_at=self._now,
                expires_at=None,
                deleted_at=None,
                given_meta={},
                content=removed.content._replace(front_meta={}),
                is_deleted_by_rule=False,
                last_front_meta=None,
            )
        else:
            number = self.head + 1
            blank = DocumentRecord(
                number, collection, key, lang, 0, self._now, self._now, None, None, 0, {}, number,
                prepared.content,
            )  # fmt: skip
        revised = self._next_revision(blank, put, prepared.content)
        return self._add_revision(ChangeKind.ADDED, _with_timestamps(revised, put), prepared.author)

    def _reinstate(
        self, removed: DocumentRecord, put: Put, prepared: PreparedWrite
    ) -> tuple[ChangeKind, DocumentRecord]:
        """Restore the document of a file that is no longer ignored, with what the API had set."""
        assert prepared.content is not None
        _check_not_ignored(removed)
        expires_at = None if has_expired(removed.expires_at, self._now) else removed.expires_at
        live = removed._replace(deleted_at=None, expires_at=expires_at, is_deleted_by_rule=False)
        revised = self._next_revision(live, put, prepared.content)
        self._check_schema(revised)
        return self._add_revision(ChangeKind.ADDED, revised, prepared.author)

    def _update(self, update: Update, prepared: PreparedWrite) -> tuple[ChangeKind, DocumentRecord]:
        current = self._require_live(update.ref, update.expected_revision)
        revised = self._next_revision(current, update, prepared.content or current.content)
        self._check_schema(revised, previous=current if update.meta is KEEP else None)
        return self._add_revision(ChangeKind.UPDATED, revised, prepared.author)

    def _move(self, move: Move, prepared: PreparedWrite) -> tuple[ChangeKind, DocumentRecord]:
        current = self._require_live(move.ref, move.expected_revision)
        lang = move.new_lang or current.lang
        target = DocumentRef(current.collection, move.new_key, lang)
        if lang in self._live_translations(target):
            raise key_in_use_error(target)
        if prepared.content:
            self._check_schema(current._replace(content=prepared.content), previous=current)
        if removed := self._translations_of(target).get(lang):
            _check_not_ignored(removed)
            if removed.deleted_at is None:
                self._remove(ChangeKind.EXPIRED, removed, EXPIRY_AUTHOR)
            self._purge(removed)
            self.inherited.append((current.number, removed.number))
            revisions = current.revision_count + removed.revision_count
            current = current._replace(revision_count=revisions)
        del self._translations_of(move.ref)[current.lang]
        if move.new_key == current.key and not (prepared.content or removed):
            relabeled = current._replace(lang=lang)
            return self._log_change(ChangeKind.RELABELED, relabeled, prepared.author, current)
        moved = self._next_revision(current, Update(move.ref), prepared.content or current.content)
        moved = moved._replace(key=move.new_key, lang=lang)
        self.revisions.append((moved, prepared.author))
        return self._log_change(ChangeKind.MOVED, moved, prepared.author, moved_from=current)

    def _set_expiry(self, write: SetExpiry, author: Author) -> tuple[ChangeKind, DocumentRecord]:
        current = self._require_live(write.ref, write.expected_revision)
        updated = current._replace(expires_at=self._expiry_time(write.ttl, current))
        return self._log_change(ChangeKind.RETIMED, updated, author)

    def _delete(self, delete: Delete, author: Author) -> tuple[ChangeKind | None, DocumentRecord]:
        if not delete.purge:
            current = self._require_live(delete.ref, delete.expected_revision)
            return self._remove(ChangeKind.DELETED, current, author)

        translations = self._translations_of(delete.ref)
        live = self._live_translations(delete.ref)
        if delete.ref.lang is None and translations and not live:
            # Otherwise a repeated purge would erase the history of one translation after another.
            deleted = " or ".join(map(repr, sorted(translations)))
            raise NotFound(
                f"{delete.ref} is already deleted: to erase its history, set lang to {deleted}"
            )
        candidates = translations if delete.ref.lang else live
        record = candidates[choose_language(delete.ref, candidates, self._default_lang)]
        check_expected_revision(delete.expected_revision, delete.ref, record.revision)
        kind = ChangeKind.PURGED if record.deleted_at is None else None
        if kind:
            _, record = self._remove(kind, record, author)
        self._purge(record)
        return kind, record

    def _purge(self, record: DocumentRecord) -> None:
        del self._translations[record.collection, record.key][record.lang]
        self.touched.pop(record.number, None)
        self.purged.append(record.number)

    def _expire(self, expire: Expire) -> tuple[ChangeKind, DocumentRecord]:
        record = self._translations_of(expire.ref).get(expire.ref.lang or "")
        if record is None or record.deleted_at is not None or self._is_live(record):
            raise NotFound(f"{expire.ref} is not waiting to expire")
        return self._remove(ChangeKind.EXPIRED, record, EXPIRY_AUTHOR)

    def _translations_of(self, ref: DocumentRef) -> dict[str, DocumentRecord]:
        return self._translations.setdefault((ref.collection, ref.key), {})

    def _live_translations(self, ref: DocumentRef) -> dict[str, DocumentRecord]:
        return {
            lang: record
            for lang, record in self._translations_of(ref).items()
            if self._is_live(record)
        }

    def _is_live(self, record: DocumentRecord) -> bool:
        return record.deleted_at is None and not has_expired(record.expires_at, self._now)

    def _require_live(self, ref: DocumentRef, expected_revision: int | None) -> DocumentRecord:
        live = self._live_translations(ref)
        record = live[choose_language(ref, live, self._default_lang)]
        check_expected_revision(expected_revision, ref, record.revision)
        return record

    def _check_schema(self, record: DocumentRecord, previous: DocumentRecord | None = None) -> None:
        """Validate a record's meta. Given `previous`, validate only the fields that changed.

        A write that sets no meta is not rejected for violations that were already there.
        """
        if record.collection in self._schemas:
            new, changed = record.meta, None
            if previous:
                old = previous.meta
                changed = {name for name in old | new if old.get(name) != new.get(name)}
            self._check_meta(record.collection, new, changed)

    def _check_meta(self, collection: str, meta: Meta, fields: set[str] | None = None) -> None:
        if self._validation_seconds[collection] > _CHECKING_SECONDS:
            raise TooLarge(
                "checking this batch against the schema takes too long: send fewer documents at "
                "once, or simplify its patterns"
            )
        started = time.thread_time()
        try:
            self._schemas[collection].check(meta, fields)
        finally:
            self._validation_seconds[collection] += time.thread_time() - started

    def _expiry_time(self, ttl: int | Keep | None, current: DocumentRecord) -> int | None:
        if ttl is KEEP:
            return current.expires_at
        return None if ttl is None else self._now + ttl

    def _next_revision(
        self, current: DocumentRecord, write: Put | Update, content: ParsedText
    ) -> DocumentRecord:
        """Return the record's next revision. An unchanged text keeps its row of `bodies`."""
        revision = self.head + 1
        return current._replace(
            revision=revision,
            revision_count=current.revision_count + 1,
            updated_at=self._now,
            expires_at=self._expiry_time(write.ttl, current),
            given_meta=_explicit_meta(current, write, content),
            body=current.body if content.digest == current.content.digest else revision,
            content=content,
            last_front_meta=_last_front_meta(current, content),
        )

    def _add_revision(
        self, kind: ChangeKind, record: DocumentRecord, author: Author
    ) -> tuple[ChangeKind, DocumentRecord]:
        self.revisions.append((record, author))
        return self._log_change(kind, record, author)

    def _remove(
        self, kind: ChangeKind, record: DocumentRecord, author: Author
    ) -> tuple[ChangeKind, DocumentRecord]:
        without_text = record.content._replace(text=None)
        return self._log_change(
            kind, record._replace(deleted_at=self._now, content=without_text), author
        )

    def _log_change(
        self,
        kind: ChangeKind,
        record: DocumentRecord,
        author: Author,
        moved_from: DocumentRecord | None = None,
    ) -> tuple[ChangeKind, DocumentRecord]:
        self.head += 1
        collection, key, lang = record.collection, record.key, record.lang
        old_key = moved_from.key if moved_from and kind is ChangeKind.MOVED else None
        change = Change(
            self.head, self._now, kind, record.number, collection, key, lang, author, old_key
        )
        old = moved_from or self._translations[collection, key].get(lang)
        if old is None or old.deleted_at is not None:
            self.changes.append((change, PriorState()))
        else:
            self.changes.append((change, PriorState(old.revision, old.lang, old.expires_at)))
        self._translations[collection, key][lang] = self.touched[record.number] = record
        return kind, record


def check_expected_revision(expected: int | None, ref: DocumentRef, revision: int) -> None:
    """Optimistic concurrency check: raise `Conflict` unless the revision is the expected one.

    A document that does not exist is at revision 0. None expects nothing.
    """
    if expected is None or expected == revision:
        return
    # As in MDDB, these are strings, and an empty one stands for no document.
    details = {"expectedRevision": str(expected or ""), "currentRevision": str(revision or "")}
    if revision == 0:
        raise Conflict(
            f"expected revision {expected}, but {ref} does not exist (revision 0)", details=details
        )
    wanted = f"revision {expected}" if expected else "no document"
    raise Conflict(
        f"expected {wanted}, but {ref} is at revision {revision}: read it again, then retry",
        details=details,
    )


def key_in_use_error(target: DocumentRef) -> Conflict:
    """Return the error for a move to a key that is in use."""
    return Conflict(f"{target} exists, and a move never replaces: choose another key")


def _check_not_ignored(removed: DocumentRecord) -> None:
    """Refuse to reuse an ignored file's key, which would inherit and reveal its hidden history."""
    if removed.is_ignored:
        ref = DocumentRef(removed.collection, removed.key, removed.lang)
        raise Conflict(
            f"{ref} holds the hidden history of an ignored file: choose another key, or delete it "
            "with purge first"
        )


def _last_front_meta(current: DocumentRecord, content: ParsedText) -> Meta | None:
    """Return the front matter to remember while a file is half saved or has an invalid line."""
    if content.has_invalid_front_matter or not content.size:
        fields = content.front_meta.items()
        return current.valid_front_meta | {
            name: values for name, values in fields if name not in content.guessed_names
        }
    return current.last_front_meta if content.digest == current.content.digest else None


def _explicit_meta(current: DocumentRecord, write: Put | Update, content: ParsedText) -> Meta:
    """Return the meta to store beside the front matter. For each field, the last write wins."""
    old, new = current.valid_front_meta, content.front_meta
    if write.meta is KEEP:
        if (remembered := _last_front_meta(current, content)) is not None:
            new = remembered
        explicit = current.given_meta.items()
        return {name: values for name, values in explicit if old.get(name) == new.get(name)}
    # A caller that sends back the meta that it read has not changed the names that repeat the
    # old front matter, so its edit of the front matter stands.
    is_verbatim = isinstance(write, Put) and write.verbatim
    echoed = {} if is_verbatim else current.content.front_meta
    return {
        name: values
        for name, values in write.meta.items()
        if values != new.get(name) and (name not in new or values != echoed.get(name))
    }


def _with_timestamps(record: DocumentRecord, put: Put) -> DocumentRecord:
    if put.timestamps is None:
        return record
    added_at, updated_at, expires_at = put.timestamps
    return record._replace(
        added_at=added_at or record.added_at,
        updated_at=updated_at or record.updated_at,
        expires_at=expires_at or record.expires_at,
    )


def _is_skipped(put: Put, current: DocumentRecord, revised: DocumentRecord) -> bool:
    if current.body != revised.body:
        return False
    if not put.skip_unchanged:
        return put.skip_same_text
    revised = _with_timestamps(revised._replace(updated_at=current.updated_at), put)
    return all(
        getattr(current, part) == getattr(revised, part)
        for part in ("meta", "added_at", "updated_at", "expires_at")
    )
