"""What a group of writes does to the documents that it names. No I/O happens here."""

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
    Put,
    SetExpiry,
    Update,
    WriteResult,
    choose_language,
    has_expired,
)
from storage.errors import Conflict, Failure, Invalid, NotFound, TooLarge
from storage.read.records import Content, Record
from storage.write.meta_schema import MetaSchema
from storage.write.prepare import PreparedWrite

CLOCK = Author("mddbd", "expiry")

_CHECKING_SECONDS = 2
"""The processor time for which one collection's schema may hold up a commit."""


class Plan:
    """Takes writes in order, each seeing those before it, and collects what must be saved.

    A write makes all its checks before its first change, so one that fails leaves no trace.
    """

    def __init__(
        self,
        records: Iterable[Record],
        head: int,
        now: int,
        default_lang: str,
        schemas: Mapping[str, MetaSchema],
    ) -> None:
        self.head = head
        self.changes: list[Change] = []
        self.revisions: list[tuple[Record, Author]] = []
        self.touched: dict[int, Record] = {}
        """The final state of each document that changed, by number."""
        self.purged: list[int] = []
        self.inherited: list[tuple[int, int]] = []
        """Each document that was moved onto a deleted one, and that one."""
        self._now = now
        self._default_lang = default_lang
        self._schemas = schemas
        self._checking_seconds: dict[str, float] = defaultdict(float)
        self._translations: dict[tuple[str, str], dict[str, Record]] = {}
        for record in records:
            self._translations.setdefault((record.collection, record.key), {})[record.lang] = record

    def take(self, draft: PreparedWrite) -> WriteResult | Failure:
        try:
            match write := draft.write:
                case Put():
                    kind, record = self._put(write, draft)
                case Update():
                    kind, record = self._update(write, draft)
                case Move():
                    kind, record = self._move(write, draft)
                case SetExpiry():
                    kind, record = self._retime(write, draft.author)
                case Delete():
                    kind, record = self._delete(write, draft.author)
                case Expire():
                    kind, record = self._expire(write)
        except Failure as failure:
            return failure
        # A follower may pass the head while the large write that made this revision is pending.
        unchanged = kind is None and isinstance(write, Put)
        position = record.revision if unchanged else self.head
        return WriteResult(kind, record.document(), position, draft.warning)

    def _put(self, put: Put, draft: PreparedWrite) -> tuple[ChangeKind | None, Record]:
        collection, key, lang = put.address
        live = self._live(put.address)
        if lang is None:
            lang = self._default_lang
            if live and lang not in live:
                others = " and ".join(map(repr, sorted(live)))
                raise Conflict(
                    f"{put.address} exists with lang {others}: set lang to replace a translation, "
                    f"or to {lang!r} to add one"
                )
        revision = live[lang].revision if lang in live else 0
        expect_revision(put.expected_revision, put.address, revision)
        assert draft.content is not None

        if current := live.get(lang):
            if put.text_omitted and current.content.size:
                raise Invalid(
                    f"missing text: this write would erase the text of {put.address}. Send the "
                    "text, or an empty string to erase it; to change only meta, use an update"
                )
            revised = self._revised(current, put, draft.content)
            if _is_skipped(put, current, revised):
                return None, current
            self._check_schema(revised)
            return self._add_revision(ChangeKind.UPDATED, _dated(revised, put), draft.author)

        removed = self._all(put.address).get(lang)
        if removed and removed.is_deleted_by_rule and put.meta is KEEP:
            return self._reinstate(removed, put, draft)
        if collection in self._schemas:
            given = {} if put.meta is KEEP else put.meta
            self._check_meta(collection, draft.content.front_meta | given)
        if removed:
            _check_not_ignored(removed)
            if removed.deleted_at is None:
                self._remove(ChangeKind.EXPIRED, removed, CLOCK)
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
            blank = Record(
                number, collection, key, lang, 0, self._now, self._now, None, None, 0, {}, number,
                draft.content,
            )  # fmt: skip
        revised = self._revised(blank, put, draft.content)
        return self._add_revision(ChangeKind.ADDED, _dated(revised, put), draft.author)

    def _reinstate(
        self, removed: Record, put: Put, draft: PreparedWrite
    ) -> tuple[ChangeKind, Record]:
        """Bring back the document of a file that is no longer ignored, with what the API set."""
        assert draft.content is not None
        _check_not_ignored(removed)
        expires_at = None if has_expired(removed.expires_at, self._now) else removed.expires_at
        live = removed._replace(deleted_at=None, expires_at=expires_at, is_deleted_by_rule=False)
        revised = self._revised(live, put, draft.content)
        self._check_schema(revised)
        return self._add_revision(ChangeKind.ADDED, revised, draft.author)

    def _update(self, update: Update, draft: PreparedWrite) -> tuple[ChangeKind, Record]:
        current = self._existing(update.address, update.expected_revision)
        revised = self._revised(current, update, draft.content or current.content)
        self._check_schema(revised, since=current if update.meta is KEEP else None)
        return self._add_revision(ChangeKind.UPDATED, revised, draft.author)

    def _move(self, move: Move, draft: PreparedWrite) -> tuple[ChangeKind, Record]:
        current = self._existing(move.address, move.expected_revision)
        target = DocumentRef(current.collection, move.new_key, current.lang)
        if current.lang in self._live(target):
            raise occupied(target)
        if draft.content:
            self._check_schema(current._replace(content=draft.content), since=current)
        if removed := self._all(target).get(current.lang):
            _check_not_ignored(removed)
            if removed.deleted_at is None:
                self._remove(ChangeKind.EXPIRED, removed, CLOCK)
            self._forget(removed)
            self.inherited.append((current.number, removed.number))
            revisions = current.revision_count + removed.revision_count
            current = current._replace(revision_count=revisions)
        del self._all(move.address)[current.lang]
        moved = self._revised(current, Update(move.address), draft.content or current.content)
        moved = moved._replace(key=move.new_key)
        self.revisions.append((moved, draft.author))
        return self._log(ChangeKind.MOVED, moved, draft.author, old_key=current.key)

    def _retime(self, retime: SetExpiry, author: Author) -> tuple[ChangeKind, Record]:
        current = self._existing(retime.address, retime.expected_revision)
        retimed = current._replace(expires_at=self._expiry(retime.ttl, current))
        return self._log(ChangeKind.RETIMED, retimed, author)

    def _delete(self, delete: Delete, author: Author) -> tuple[ChangeKind | None, Record]:
        if not delete.purge:
            current = self._existing(delete.address, delete.expected_revision)
            return self._remove(ChangeKind.DELETED, current, author)

        every = self._all(delete.address)
        live = self._live(delete.address)
        if delete.address.lang is None and every and not live:
            # Or repeating a purge would erase the history of one translation after another.
            deleted = " or ".join(map(repr, sorted(every)))
            raise NotFound(
                f"{delete.address} is already deleted: to erase its history, set lang to {deleted}"
            )
        among = every if delete.address.lang else live
        record = among[choose_language(delete.address, among, self._default_lang)]
        expect_revision(delete.expected_revision, delete.address, record.revision)
        kind = ChangeKind.PURGED if record.deleted_at is None else None
        if kind:
            _, record = self._remove(kind, record, author)
        self._forget(record)
        return kind, record

    def _forget(self, record: Record) -> None:
        del self._translations[record.collection, record.key][record.lang]
        self.touched.pop(record.number, None)
        self.purged.append(record.number)

    def _expire(self, expire: Expire) -> tuple[ChangeKind, Record]:
        record = self._all(expire.address).get(expire.address.lang or "")
        if record is None or record.deleted_at is not None or self._is_live(record):
            raise NotFound(f"{expire.address} is not waiting to expire")
        return self._remove(ChangeKind.EXPIRED, record, CLOCK)

    def _all(self, address: DocumentRef) -> dict[str, Record]:
        return self._translations.setdefault((address.collection, address.key), {})

    def _live(self, address: DocumentRef) -> dict[str, Record]:
        return {lang: each for lang, each in self._all(address).items() if self._is_live(each)}

    def _is_live(self, record: Record) -> bool:
        return record.deleted_at is None and not has_expired(record.expires_at, self._now)

    def _existing(self, address: DocumentRef, expected_revision: int | None) -> Record:
        live = self._live(address)
        record = live[choose_language(address, live, self._default_lang)]
        expect_revision(expected_revision, address, record.revision)
        return record

    def _check_schema(self, record: Record, since: Record | None = None) -> None:
        """A write that names no meta answers only for what it changes `since` the last."""
        if record.collection in self._schemas:
            new, changed = record.meta, None
            if since:
                old = since.meta
                changed = {name for name in old | new if old.get(name) != new.get(name)}
            self._check_meta(record.collection, new, changed)

    def _check_meta(self, collection: str, meta: Meta, among: set[str] | None = None) -> None:
        if self._checking_seconds[collection] > _CHECKING_SECONDS:
            raise TooLarge(
                "checking this batch against the schema takes too long: send fewer documents at "
                "once, or simplify its patterns"
            )
        started = time.thread_time()
        try:
            self._schemas[collection].check(meta, among)
        finally:
            self._checking_seconds[collection] += time.thread_time() - started

    def _expiry(self, ttl: int | Keep | None, current: Record) -> int | None:
        if ttl is KEEP:
            return current.expires_at
        return None if ttl is None else self._now + ttl

    def _revised(self, current: Record, write: Put | Update, content: Content) -> Record:
        revision = self.head + 1
        return current._replace(
            revision=revision,
            revision_count=current.revision_count + 1,
            updated_at=self._now,
            expires_at=self._expiry(write.ttl, current),
            given_meta=_explicit_meta(current, write, content),
            body=current.body if content.digest == current.content.digest else revision,
            content=content,
            last_front_meta=_last_front_meta(current, content),
        )

    def _add_revision(
        self, kind: ChangeKind, record: Record, author: Author
    ) -> tuple[ChangeKind, Record]:
        self.revisions.append((record, author))
        return self._log(kind, record, author)

    def _remove(
        self, kind: ChangeKind, record: Record, author: Author
    ) -> tuple[ChangeKind, Record]:
        bodiless = record.content._replace(text=None)
        return self._log(kind, record._replace(deleted_at=self._now, content=bodiless), author)

    def _log(
        self, kind: ChangeKind, record: Record, author: Author, old_key: str | None = None
    ) -> tuple[ChangeKind, Record]:
        self.head += 1
        collection, key, lang = record.collection, record.key, record.lang
        self.changes.append(
            Change(
                self.head, self._now, kind, record.number, collection, key, lang, author, old_key
            )
        )
        self._translations[collection, key][lang] = self.touched[record.number] = record
        return kind, record


def expect_revision(expected: int | None, address: DocumentRef, revision: int) -> None:
    """A document that does not exist is at revision 0."""
    if expected is None or expected == revision:
        return
    if revision == 0:
        raise Conflict(f"expected revision {expected}, but {address} does not exist (revision 0)")
    wanted = f"revision {expected}" if expected else "no document"
    raise Conflict(
        f"expected {wanted}, but {address} is at revision {revision}: read it again, then retry"
    )


def occupied(target: DocumentRef) -> Conflict:
    return Conflict(f"{target} exists, and a move never replaces: choose another key")


def _check_not_ignored(removed: Record) -> None:
    """A document that takes a deleted one's key takes its history, which would reveal it."""
    if removed.is_ignored:
        raise Conflict(
            f"{DocumentRef(removed.collection, removed.key, removed.lang)} holds the hidden history of "
            "an ignored file: choose another key, or delete it with purge first"
        )


def _last_front_meta(current: Record, content: Content) -> Meta | None:
    """The front matter to remember while a file is half saved, or has a typo in its YAML."""
    if content.has_invalid_front_matter or not content.size:
        return current.valid_front_meta
    return current.last_front_meta if content.digest == current.content.digest else None


def _explicit_meta(current: Record, write: Put | Update, content: Content) -> Meta:
    """The meta to store beside the front matter. For each name, the later change wins."""
    old, new = current.valid_front_meta, content.front_meta
    if write.meta is KEEP:
        if _last_front_meta(current, content) is not None:
            return current.given_meta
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


def _dated(record: Record, put: Put) -> Record:
    if put.times is None:
        return record
    added_at, updated_at, expires_at = put.times
    return record._replace(
        added_at=added_at or record.added_at,
        updated_at=updated_at or record.updated_at,
        expires_at=expires_at or record.expires_at,
    )


def _is_skipped(put: Put, current: Record, revised: Record) -> bool:
    if current.body != revised.body:
        return False
    if not put.skip_unchanged:
        return put.skip_same_text
    revised = _dated(revised._replace(updated_at=current.updated_at), put)
    return all(
        getattr(current, part) == getattr(revised, part)
        for part in ("meta", "added_at", "updated_at", "expires_at")
    )
