"""Document records as the tables store them, and resolving a ref to its stored spelling.

Keys and languages are stored as they were first written, since a key may be a file's name. Two keys
are equivalent if they differ only in Unicode normalization (NFC or NFD), and two languages if they
differ only in case, surrounding spaces or separator. An exact match always comes first.

A key with one of its collection's language markers, such as `ja/page.md`, has that language as its
default. Its document is therefore still found by a caller that knew it in the default language.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from itertools import product
from math import prod
from typing import NamedTuple, Self

import orjson

from storage.analysis.translations import Marker, fold_lang, language_of, possible_markers
from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Row, in_chunks, placeholders
from storage.documents import Document, DocumentRef, Meta, derive_title, has_expired
from storage.markdown.model import VERSION
from storage.options import StoreOptions
from storage.tags import INLINE, TextTags, filterable_meta

_CURRENT_MODEL = f"FROM models WHERE document = d.number AND version = {VERSION}"
HAS_CURRENT_MODEL = f"EXISTS (SELECT 1 {_CURRENT_MODEL})"
"""The SQL condition that the document `d` is not stale."""

_COLUMNS = """d.number, d.collection, d.key, d.lang, r.revision, d.added_at, r.at, d.expires_at,
    d.deleted_at, d.revision_count, r.given_meta, r.body, r.size, r.digest, r.heading,
    r.front_meta, r.text_tags, d.is_ignored, d.is_deleted_by_rule, d.last_front_meta"""

_MAX_VARIANTS = 32
"""Above this many spellings of a key, only its fully NFC and fully NFD forms are tried."""


class LinkRow(NamedTuple):
    """A link as the table `links` stores it. `name` is the link name of its path."""

    name: str
    line: int
    kind: int
    """A `PathKind`."""
    path: str
    anchor: str


class ParsedText(NamedTuple):
    """A document's text, with the values that are derived from it once, at write time."""

    size: int
    digest: bytes
    heading: str | None
    front_meta: Meta
    tags: TextTags
    text: bytes | None
    """The text in UTF-8, or None if it was not read."""
    packed_model: bytes | None = None
    """The packed `DocumentModel`, or None if it was not read."""
    links: Sequence[LinkRow] | None = None
    """The text's links. They are set only while the text is being written."""
    has_invalid_front_matter: bool = False
    """Whether the front matter failed to parse. It is set only while the text is written."""
    guessed_names: Set[str] = frozenset()
    """The front matter fields whose values come from an invalid line."""
    warning: str | None = None
    """What parsing could not do. It is set only while the text is written."""


class DocumentRecord(NamedTuple):
    """A row of `documents` joined with one of its revisions."""

    number: int
    collection: str
    key: str
    lang: str
    revision: int
    added_at: int
    updated_at: int
    expires_at: int | None
    deleted_at: int | None
    revision_count: int
    given_meta: Meta
    """The explicit meta, which overrides the front matter field by field."""
    body: int
    """The row of `bodies` that holds the text, or of `deltas` once it has been replaced."""
    content: ParsedText
    is_ignored: bool = False
    """Whether it is deleted and its history is hidden, because its file is ignored."""
    is_deleted_by_rule: bool = False
    """Whether an ignore rule deleted it, even if that rule has since been removed."""
    last_front_meta: Meta | None = None
    """The last valid front matter, kept while the text is empty or its front matter invalid."""

    @classmethod
    def from_row(cls, row: Row) -> Self:
        given_meta, body, size, digest, heading, front_meta, tags = row[10:17]
        is_ignored, is_deleted_by_rule, last_front_meta, text, packed_model = row[17:]
        tags = orjson.loads(tags) if tags else {}
        front_meta = orjson.loads(front_meta)
        content = ParsedText(size, digest, heading, front_meta, tags, text, packed_model)
        rest = (orjson.loads(given_meta), body, content, bool(is_ignored), bool(is_deleted_by_rule))
        return cls._make((*row[:10], *rest, last_front_meta and orjson.loads(last_front_meta)))

    @property
    def valid_front_meta(self) -> Meta:
        """The front matter of the latest text that was neither empty nor invalid."""
        return self.content.front_meta if self.last_front_meta is None else self.last_front_meta

    @property
    def meta(self) -> Meta:
        return self.content.front_meta | self.given_meta

    @property
    def text_tags(self) -> TextTags:
        """The text's tags, without those of a front matter field that explicit meta overrides."""
        return {
            source: tags
            for source, tags in self.content.tags.items()
            if source == INLINE or source not in self.given_meta
        }

    @property
    def filterable_meta(self) -> Meta:
        return filterable_meta(self.meta, self.text_tags)

    def with_reparsed(self, content: ParsedText) -> Self:
        """Return the record with what a later parse derived from the same text."""
        if content.size and not content.has_invalid_front_matter:
            return self._replace(content=content, last_front_meta=None)
        # The limit on front matter may be lower than it was when the text was written.
        front_meta = content.front_meta or self.content.front_meta
        return self._replace(content=content._replace(front_meta=front_meta))

    def document(self, *, with_model: bool = False) -> Document:
        meta = self.meta
        return Document(
            number=self.number,
            collection=self.collection,
            key=self.key,
            lang=self.lang,
            revision=self.revision,
            meta=meta,
            title=derive_title(self.key, meta, self.content.heading),
            body=self.content.text,
            size=self.content.size,
            added_at=self.added_at,
            updated_at=self.updated_at,
            expires_at=self.expires_at,
            deleted_at=self.deleted_at,
            text_tags=self.text_tags if self.content.tags else None,
            packed_model=self.content.packed_model if with_model else None,
            given_meta=self.given_meta or None,
        )


def select(
    *,
    with_body: bool,
    with_model: bool = False,
    revision: str = "r.revision = d.revision",
    extra_columns: str = "",
) -> str:
    """Return the SELECT and FROM clauses for `Record.from_row`. `documents` has the alias `d`.

    A past revision's text may be NULL even `with_body`, until `deltas.with_texts` rebuilds it.
    """
    text = "(SELECT text FROM bodies b WHERE b.body = r.body)" if with_body else "NULL"
    model = f"(SELECT packed {_CURRENT_MODEL} AND body = r.body)" if with_model else "NULL"
    return f"""SELECT {_COLUMNS}, {text}, {model}{extra_columns}
        FROM documents d JOIN revisions r ON {revision}"""


async def load_markers(database: Reader, collection: str) -> frozenset[Marker]:
    """Load the language markers that were detected in a collection, such as its `ja/` folder."""
    rows = await database.fetch(
        "SELECT scope, lang FROM language_markers WHERE collection = ?", (collection,)
    )
    return frozenset(map(Marker._make, rows))


def key_variants(key: str) -> list[str]:
    """Return the key and then its equivalents. Each path segment may be in either normal form."""
    if key.isascii():
        return [key]
    segments = [_normal_forms(segment) for segment in key.split("/")]
    if prod(map(len, segments)) > _MAX_VARIANTS:
        return _normal_forms(key)
    return ["/".join(variant) for variant in product(*segments)]


def _normal_forms(text: str) -> list[str]:
    forms = (text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text))
    return list(dict.fromkeys(forms))


def has_equivalents(ref: DocumentRef) -> bool:
    """Whether the ref's document could be stored under another spelling or a marker's language."""
    return ref.lang is not None or len(key_variants(ref.key)) > 1 or bool(possible_markers(ref.key))


class _Translation(NamedTuple):
    key: str
    lang: str
    is_live: bool


class RefResolver:
    """Resolves refs to their stored spellings, which it loads in one pass."""

    def __init__(self, default_lang: str) -> None:
        self._default_lang = default_lang
        self._translations: dict[tuple[str, str], list[_Translation]] = defaultdict(list)
        self._markers: dict[str, frozenset[Marker]] = {}

    @classmethod
    async def load(
        cls, database: Reader, refs: Iterable[DocumentRef], options: StoreOptions
    ) -> Self:
        resolver, now = cls(options.default_language), options.clock()
        keys: dict[str, set[str]] = defaultdict(set)
        marked: set[str] = set()

        def add_row(row: Row) -> None:
            collection, key, lang, expires_at, deleted_at = row
            is_live = deleted_at is None and not has_expired(expires_at, now)
            resolver._equivalent_to(collection, key).append(_Translation(key, lang, is_live))

        def add_ref(ref: DocumentRef) -> None:
            keys[ref.collection].update(key_variants(ref.key))
            if ref.collection not in marked and possible_markers(ref.key):
                marked.add(ref.collection)

        await map_cooperatively(add_ref, refs)
        for collection in marked:
            resolver._markers[collection] = await load_markers(database, collection)
        for collection, wanted in keys.items():
            for chunk in in_chunks(list(wanted)):
                rows = await database.fetch(
                    f"""SELECT collection, key, lang, expires_at, deleted_at FROM documents
                    WHERE collection = ? AND key IN ({placeholders(chunk)})""",
                    (collection, *chunk),
                )
                await map_cooperatively(add_row, rows)
        return resolver

    def resolve(self, ref: DocumentRef, *, prefer_live: bool = True) -> DocumentRef:
        """Return the ref's stored spelling or, if there is none, the spelling to store.

        Without `prefer_live`, a deleted document that matches exactly comes before a live one that
        is only equivalent.
        """
        collection, key, _ = ref
        given = self._marked_language(ref) or ref.lang
        lang = (given and given.strip()) or None
        wanted = fold_lang(lang or self._default_lang)
        if lang and wanted == fold_lang(self._default_lang):
            lang = self._default_lang

        def rank(stored: _Translation) -> tuple[bool, ...]:
            is_exact = stored.key == key and given in (None, stored.lang)
            return (
                is_exact and not prefer_live,
                lang is None or fold_lang(stored.lang) == wanted,
                stored.is_live,
                is_exact,
                stored.key == key,
                stored.lang == lang,
            )

        best = max(self._equivalent_to(collection, key), key=rank, default=None)
        if best is None:
            return DocumentRef(collection, key, lang)
        if best.lang == given or (lang and fold_lang(best.lang) == wanted):
            lang = best.lang
        return DocumentRef(collection, best.key, lang)

    def live_languages(self, ref: DocumentRef) -> list[str]:
        """List the languages in which a resolved ref's key has a live document."""
        equivalent = self._equivalent_to(ref.collection, ref.key)
        return [stored.lang for stored in equivalent if stored.key == ref.key and stored.is_live]

    def add(self, ref: DocumentRef) -> None:
        """Record a document that is about to be written, so that later refs resolve to it."""
        equivalent = self._equivalent_to(ref.collection, ref.key)
        translation = _Translation(ref.key, ref.lang or self._default_lang, is_live=True)
        if translation not in equivalent:
            equivalent.append(translation)

    def _marked_language(self, ref: DocumentRef) -> str | None:
        """Return the language of the key's marker, if the ref stands for that translation."""
        if not (markers := self._markers.get(ref.collection)):
            return None
        marked = language_of(ref.key, markers, self._default_lang)
        stored = self._equivalent_to(ref.collection, ref.key)
        others = [other for other in stored if fold_lang(other.lang) != fold_lang(marked)]
        is_stored, default = len(others) < len(stored), fold_lang(self._default_lang)
        if ref.lang is None:
            applies = not stored or (is_stored and not any(other.is_live for other in others))
        else:
            has_default = any(fold_lang(other.lang) == default for other in others)
            applies = is_stored and fold_lang(ref.lang) == default and not has_default
        return marked if applies and marked != self._default_lang else None

    def _equivalent_to(self, collection: str, key: str) -> list[_Translation]:
        return self._translations[collection, unicodedata.normalize("NFC", key)]
