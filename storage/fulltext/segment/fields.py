"""What the index holds of one document: the text of each field, and its passages."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from storage.analysis.translations import translation_key
from storage.documents import MARKDOWN_EXTENSIONS, Document
from storage.fulltext.segment.format import (
    CONTENT,
    HEADINGS,
    LINKS,
    META_PREFIX,
    PATH,
    TITLE,
    BodyLayout,
)
from storage.markdown.model import HIDDEN, DocumentModel
from storage.markdown.parse import load_model
from storage.markdown.passages import Passage, split_into_passages
from storage.markdown.sections import unique_names

POSITION_GAP = b"\xff"
"""A position gap between two values of a field, so that no phrase spans them. It is not UTF-8."""

_URL = re.compile(rb"(?i)(?:https?:|ftp:)?//|mailto:|tel:")
_DUNDER_NAME = re.compile(rb"__([a-z][a-z0-9_]{0,60}?)__")
_NULLS = re.compile(HIDDEN + HIDDEN + b"*")  # With a literal first byte, the search is fast.
_MAX_URL_BYTES = 2048
_VALUE_SEPARATOR = b" %s " % POSITION_GAP


class IndexedDocument(NamedTuple):
    """A document, ready to be tokenized."""

    texts: dict[str, bytes]
    """The text of each field. The content is first, with every byte at its offset in the body."""
    passages: list[Passage]
    section_sizes: list[int]
    """For each passage, its value of `PassageTable.section_sizes`."""
    layout: BodyLayout


def extract_fields(document: Document) -> IndexedDocument:
    """Extract what is indexed of a document, which must include its body."""
    model = load_model(document.body or b"", document.packed_model)
    values = {META_PREFIX + name: values for name, values in document.meta.items()}
    values[TITLE] = list(dict.fromkeys([document.title, *values.pop(META_PREFIX + TITLE, ())]))
    values[HEADINGS] = [
        heading.text for heading in model.headings if heading.text != document.title
    ]
    values[PATH] = [_without_extension(document.key).replace("/", " ")]
    texts = {CONTENT: _content(model)}
    for field, field_values in values.items():
        if field_values:
            texts[field] = _VALUE_SEPARATOR.join([value.encode() for value in field_values])
    if urls := _VALUE_SEPARATOR.join(_linked_urls(model)):
        texts[LINKS] = urls
    end = len(model.body)
    passages = list(split_into_passages(model)) or [Passage(end, end, end, 1, 1, (), None, 0.0)]
    return IndexedDocument(texts, passages, _section_sizes(passages), _layout(model, passages))


def page_id(document: Document) -> int:
    """Return a hash that is the same for a document and its translations."""
    key = translation_key(document.key, document.lang)
    page = f"{len(document.collection)}:{document.collection}{key}"
    digest = hashlib.blake2b(page.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _content(model: DocumentModel) -> bytes:
    """Return the aligned text, in which `__init__` is a name although Markdown makes it bold."""
    body = model.body
    text = bytearray(model.aligned_text)
    for name in _DUNDER_NAME.finditer(body):
        if text[name.start(1)] != ord(HIDDEN):
            text[name.start() : name.end()] = name[0]
    for nulls in _NULLS.finditer(body):  # The author's own nulls separate words.
        text[nulls.start()] = ord(" ")
    return bytes(text)


def _without_extension(key: str) -> str:
    return key.rpartition(".")[0] if key.lower().endswith(MARKDOWN_EXTENSIONS) else key


def _linked_urls(model: DocumentModel) -> Iterable[bytes]:
    """Return the distinct URLs of a document's links, cut at slashes to keep their terms few."""
    body = model.body
    urls = {
        body[start : min(end, start + _MAX_URL_BYTES)]: None
        for start, end, _, _ in model.links()
        if _URL.match(body, start)
    }
    return (url.replace(b"/", b" ") for url in urls)


def _section_sizes(passages: Sequence[Passage]) -> list[int]:
    sizes = [0] * len(passages)
    first_passages: dict[int, int] = {}
    for number, passage in enumerate(passages):
        for heading in passage.heading_path:
            sizes[first_passages.setdefault(heading, number)] += 1
    return sizes


def _layout(model: DocumentModel, passages: Sequence[Passage]) -> BodyLayout:
    numbers: dict[tuple[int, ...], int] = {(): 0}
    spans: list[int] = []
    for start, text_start, end, start_line, end_line, path, table_header, _ in passages:
        number = numbers.setdefault(path, len(numbers))
        spans += (text_start if text_start < end else start, end, start_line, end_line, number)
        spans += table_header or (0, 0)
    paths = list(numbers)[1:]
    headings = [model.headings[path[-1]] for path in paths]
    return BodyLayout(
        body_start=model.content_start,
        heading_starts=[heading.start for heading in headings],
        headings=unique_names([heading.text for heading in headings]),
        parent_numbers=[numbers[path[:-1]] for path in paths],
        spans=np.array(spans, np.uint16 if len(model.body) < 0xFFFF else np.uint32),
    )
