"""The parser, which computes a text's document model in time and memory linear in its length.

It has three passes: `preprocess` translates dialects into CommonMark, `commonmark` reads what
pyromark makes of that, and `inlines` finds the syntax that pyromark took for text.
"""

import re
from codecs import BOM_UTF8

from storage.markdown import canvas, front_matter, inlines
from storage.markdown.builder import ModelBuilder, TooComplex
from storage.markdown.commonmark import EventReader
from storage.markdown.model import BlockKind, DocumentModel
from storage.markdown.preprocess import preprocess, with_lf

_PLAIN_BLOCK = re.compile(rb"\S.{0,511}+[^\n]{0,2048}+\S{0,256}+[\x80-\xbf]*+\n?", re.S)
"""Some lines of plain text. A very long line is cut between words, or else between characters."""


def parse_document(body: bytes) -> DocumentModel:
    """Compute the model of a UTF-8 text. One that exceeds a limit is read as plain text."""
    if canvas.is_canvas(body):
        return canvas.read_canvas(body, parse_document)
    start = content_start(body)
    builder = ModelBuilder(body, with_lf(body), start)
    dialect = preprocess(builder.text, start)
    try:
        EventReader(builder, dialect, dialect.parser_input[start:], start).read()
    except TooComplex as error:
        return read_as_plain_text(body, str(error))
    builder.hide(builder.shown_to, len(body))
    builder.literal_spans += dialect.literals
    # Only MDX shows a heading in `<div>`, `# a`, `</div>`, if no blank line is among these lines.
    builder.enclosures += ((block.html_end, block.enclosed_end) for block in dialect.mixed_blocks)
    inlines.add_all(builder, dialect.constructs)
    return builder.finish()


def load_model(body: bytes, packed: bytes | None) -> DocumentModel:
    """Return a text's model, from its stored form if there is one."""
    return parse_document(body) if packed is None else DocumentModel.unpack(body, packed)


def read_as_plain_text(body: bytes, reason: str) -> DocumentModel:
    """Return a model with no headings, links or markup. `reason` completes "The text …"."""
    model = DocumentModel(body, content_start(body), plain_text_reason=reason)
    model.hidden_spans.extend((0, model.content_start))
    for block in _PLAIN_BLOCK.finditer(body, model.content_start):
        model.block_table.extend((BlockKind.PARAGRAPH, *block.span(), 0, 0))
    return model


def content_start(body: bytes) -> int:
    """Return the offset at which Markdown begins, after the byte order mark and front matter."""
    if block := front_matter.locate(body):
        return block.end
    return len(BOM_UTF8) if body.startswith(BOM_UTF8) else 0
