"""Render Markdown as sanitized HTML, which is safe to embed in a page."""

import re
from html import escape
from typing import NamedTuple

import nh3
import pyromark

from storage.convert.dialects import CommonMarkText
from storage.markdown import sections
from storage.markdown.commonmark import OPTIONS
from storage.markdown.parse import parse_document

MAX_BYTES = 2 * 1024 * 1024
_MAX_HEADINGS = 5000

_OPTIONS = OPTIONS | pyromark.Options.ENABLE_WIKILINKS | pyromark.Options.ENABLE_GFM
_ALIGNMENT = re.compile(r'<(t[hd]) style="text-align: (\w+)">')
_CHECKBOX = re.compile(r'<input disabled="" type="checkbox"( checked="")?/>')
_SANITIZER = nh3.Cleaner(
    # Omit the tags with which a document could imitate the page around it.
    tags=nh3.ALLOWED_TAGS - {"area", "article", "aside", "footer", "header", "map", "nav"},
    attributes=nh3.ALLOWED_ATTRIBUTES | {"*": {"id", "title"}},
    url_schemes={"http", "https", "mailto"},
    id_prefix="md-",
)


class RenderRequest(NamedTuple):
    """A request to render a Markdown body."""

    body: bytes


class Rendered(NamedTuple):
    html: str
    sections: list[tuple[int, sections.Section]]
    """Each section, after the number of headings above it. Nested headings count too."""


def render(request: RenderRequest) -> Rendered:
    """Render and sanitize a body. Run it in a worker: sanitizing is quadratic in nesting depth."""
    model = parse_document(request.body)
    if model.plain_text_reason:
        return Rendered(f"<pre>{escape(request.body[model.content_start :].decode())}</pre>", [])
    text = CommonMarkText(model)
    html = text.fill_placeholders(pyromark.html(text.source, options=_OPTIONS))
    # The sanitizer removes styles and form controls, so replace them first.
    html = _ALIGNMENT.sub(r'<\1 align="\2">', html)
    html = _CHECKBOX.sub(lambda box: "☑" if box[1] else "☐", html)
    indexes = (index for index, heading in enumerate(model.headings) if not heading.is_nested)
    outline = list(zip(indexes, sections.list_sections(model), strict=True))
    return Rendered(_SANITIZER.clean(html), outline[:_MAX_HEADINGS])
