"""The worker's part of rendering. It runs in a process, since some steps can be quadratic."""

import re
import textwrap
from html import escape, unescape

import pyromark

from storage.errors import NotFound, TooLarge
from storage.links.embeds import MAX_EMBEDS
from storage.markdown import dialects, sections
from storage.markdown.commonmark import OPTIONS
from storage.markdown.model import DocumentModel, LinkSyntax
from storage.rendering import containers, footnotes
from storage.rendering.anchors import ElementIds, find_section
from storage.rendering.autolinks import link_text
from storage.rendering.code import CodeWriter
from storage.rendering.formulas import FormulaWriter
from storage.rendering.links import LinkWriter, find_references
from storage.rendering.normalize import parse_normalized
from storage.rendering.placeholders import MARK, Placeholders
from storage.rendering.sanitizer import PREFIX, sanitize
from storage.rendering.source import SourceRewriter
from storage.rendering.types import (
    MAX_BYTES,
    OutlineEntry,
    Page,
    Rendered,
    RenderRequest,
    Scanned,
    ScanRequest,
)

_MAX_HEADINGS = 5000
_MAX_HTML_CHARACTERS = 8 * MAX_BYTES
"""A short text can repeat a long variable or embed, and the owner must encode the result."""

_ALIGNMENT = re.compile(r'<(t[hd]) style="text-align: (\w+)">')
_CODE_BLOCK = re.compile(r'<pre><code(?: class="language-([^"]*+)")?>([^<]*+)</code></pre>')
_FENCE_OPTIONS = re.compile(r"(?:(?:title|collapse|icon|color):.*\n)*+")
_SIZED_IMAGE = re.compile(rf"<img\b([^<>]*+)><!--{MARK}size([^<>]*?)-->")
_MARKED_HEADING = re.compile(r'<(h[1-6])([^<>]*+)><span( id="[^"]*+")></span>')


def scan(request: ScanRequest) -> Scanned:
    """List what a text links to and embeds. Raises `NotFound` if it lacks the anchor."""
    body, model = request.body, parse_normalized(request.body)
    if request.anchor:
        body = _extract(request.anchor, model)
        model = parse_normalized(body)
    found = [(link, reference) for link, reference in find_references(model) if reference]
    references = list(dict.fromkeys(reference for _, reference in found))
    return Scanned(body, references, [reference for link, reference in found if link.is_embed])


def render(request: RenderRequest) -> Rendered:
    return _Renderer().render(request, PREFIX)


def _extract(anchor: str, model: DocumentModel) -> bytes:
    """Return a section or a block as a text of its own, with the definitions that it may use."""
    if not (section := find_section(anchor, model)):
        raise NotFound("there is no such section or block")
    outside = (
        model.body[start:end]
        for _, start, end in model.definitions
        if not section.start <= start < section.end
    )
    part = textwrap.dedent(model.body[section.start : section.end].decode()).encode()
    return b"\n\n".join([b"<!---->", part, *outside])  # The comment rules out front matter.


class _Renderer:
    """Renders the page of one request, and the pages that it embeds."""

    def __init__(self) -> None:
        self._formulas = FormulaWriter()
        self._code = CodeWriter(self._formulas)
        self._embed_count = 0

    def render(self, request: RenderRequest, id_prefix: str) -> Rendered:
        page, is_embedded = request.page, id_prefix != PREFIX
        model = parse_normalized(page.body)
        if model.plain_text_reason:
            return Rendered(f"<pre>{escape(model.body[model.content_start :].decode())}</pre>", [])
        ids, placeholders = ElementIds(model, id_prefix), Placeholders()
        links = LinkWriter(page, ids, placeholders, self._render_embedded, is_embedded=is_embedded)
        rewriter = SourceRewriter(model, ids, placeholders, links, self._code, self._formulas)
        has_ids = page.collection is not None and not is_embedded
        if has_ids:
            rewriter.mark_headings()
        if page.collection and not (page.is_site and _lacks_wikilinks(model)):
            rewriter.keep_line_breaks()
        target_id = ids.find(request.anchor) if request.anchor else None
        if request.line and not target_id:
            target_id = rewriter.mark_line(request.line)

        html = self._to_html(rewriter.rewrite(), placeholders)
        html = footnotes.gather(html, id_prefix, keeps_unused=not is_embedded)
        html = placeholders.fill(links.complete(containers.convert_blocks(html)))
        if len(html) > _MAX_HTML_CHARACTERS:
            raise TooLarge(f"its HTML would have more than {_MAX_HTML_CHARACTERS:,} characters")
        html = _SIZED_IMAGE.sub(r"<img\2\1>", _MARKED_HEADING.sub(_move_id_to_heading, html))
        html = _ALIGNMENT.sub(r'<\1 align="\2">', links.restore(html)).replace(MARK, "")
        html = link_text(html, set(model.tags) if page.collection else ())
        outline = [] if is_embedded else _outline(model, ids if has_ids else None)
        return Rendered(sanitize(html, id_prefix), outline, target_id)

    def _render_embedded(self, page: Page) -> str:
        """An embedded page is sanitized alone, so its stray tags cannot affect the outer one."""
        self._embed_count += 1
        if self._embed_count > MAX_EMBEDS:  # One definition can serve many `![text][label]`.
            return ""
        return self.render(RenderRequest(page), f"{PREFIX}embed-{self._embed_count}-").html

    def _to_html(self, source: str, placeholders: Placeholders) -> str:
        def write_code(block: re.Match[str]) -> str:
            info, code = unescape(block[1] or "").replace(MARK, " "), unescape(block[2])
            if info.startswith(dialects.ADMONITION_FENCE):
                return self._write_admonition_fence(info, code, placeholders)
            if not info and MARK in code:  # The model read these indented lines as Markdown.
                return self._to_html(textwrap.dedent(code), placeholders)
            return placeholders.block(self._code.write(code, info))

        return _CODE_BLOCK.sub(write_code, pyromark.html(source, options=OPTIONS))

    def _write_admonition_fence(self, info: str, text: str, placeholders: Placeholders) -> str:
        found = _FENCE_OPTIONS.match(text)
        header = found[0] if found else ""
        options = dict(line.split(":", 1) for line in header.split("\n") if line)
        fold = {"none": "", "open": "+"}.get(options.get("collapse", "none").strip(), "-")
        kind = info.removeprefix(dialects.ADMONITION_FENCE)
        container = containers.Container(kind, escape(options.get("title", "")), fold)
        return container.around(self._to_html(text[len(header) :], placeholders))


def _lacks_wikilinks(model: DocumentModel) -> bool:
    return all(link.syntax != LinkSyntax.WIKI for link in model.links())


def _move_id_to_heading(found: re.Match[str]) -> str:
    return f"<{found[1]}{found[3]}{found[2]}>"


def _outline(model: DocumentModel, ids: ElementIds | None) -> list[OutlineEntry]:
    positions = (index for index, heading in enumerate(model.headings) if not heading.is_nested)
    return [
        OutlineEntry(
            section.level,
            section.heading,
            section.name,
            section.anchors,
            section.start_line,
            position,
            ids.of_headings[section.start] if ids else None,
        )
        for position, section in zip(positions, sections.list_sections(model), strict=True)
    ][:_MAX_HEADINGS]
