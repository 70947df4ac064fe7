"""A document as its tables hold it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import orjson

from storage.documents import Document, Meta, title_of
from storage.engines.engine import Row

_COLUMNS = """d.number, d.collection, d.key, d.lang, r.revision, d.added_at, r.at, d.expires_at,
    d.deleted_at, d.revision_count, r.given_meta, r.body, r.size, r.digest, r.heading,
    r.front_meta, d.is_ignored, d.is_deleted_by_rule, d.last_front_meta"""


class LinkRow(NamedTuple):
    name: str
    line: int
    is_wiki: bool
    path: str
    anchor: str


class Content(NamedTuple):
    """A text, and what is worked out from it once, as it is written."""

    size: int
    digest: bytes
    heading: str | None
    front_meta: Meta
    text: bytes | None
    """None if it was not read."""
    links: Sequence[LinkRow] | None = None
    """Present only while the text is being written."""
    has_invalid_front_matter: bool = False
    """Known only while the text is being written."""


class Record(NamedTuple):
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
    body: int
    """The row of `bodies` that holds the text."""
    content: Content
    is_ignored: bool = False
    """Whether it is deleted and its history is hidden, because its file is ignored."""
    is_deleted_by_rule: bool = False
    """Whether an ignore rule deleted it, even if that rule has since been removed."""
    last_front_meta: Meta | None = None
    """While the text is empty or its front matter is invalid, the meta of the last valid text."""

    @classmethod
    def from_row(cls, row: Row) -> Self:
        given_meta, body, size, digest, heading, front_meta = row[10:16]
        is_ignored, is_deleted_by_rule, last_front_meta, text = row[16:]
        content = Content(size, digest, heading, orjson.loads(front_meta), text)
        rest = (orjson.loads(given_meta), body, content, bool(is_ignored), bool(is_deleted_by_rule))
        return cls._make((*row[:10], *rest, last_front_meta and orjson.loads(last_front_meta)))

    @property
    def valid_front_meta(self) -> Meta:
        """The front matter of the latest text that was neither empty nor invalid."""
        return self.content.front_meta if self.last_front_meta is None else self.last_front_meta

    @property
    def meta(self) -> Meta:
        return self.content.front_meta | self.given_meta

    def document(self) -> Document:
        meta = self.meta
        return Document(
            number=self.number,
            collection=self.collection,
            key=self.key,
            lang=self.lang,
            revision=self.revision,
            meta=meta,
            title=title_of(self.key, meta, self.content.heading),
            body=self.content.text,
            size=self.content.size,
            added_at=self.added_at,
            updated_at=self.updated_at,
            expires_at=self.expires_at,
            deleted_at=self.deleted_at,
        )


def select(*, with_body: bool, revision: str = "r.revision = d.revision", also: str = "") -> str:
    """The start of a query whose rows suit `Record.from_row`. It names `documents` d."""
    text = "(SELECT text FROM bodies b WHERE b.body = r.body)" if with_body else "NULL"
    return f"SELECT {_COLUMNS}, {text}{also} FROM documents d JOIN revisions r ON {revision}"
