"""Link extraction: what the destinations in a document model mean, and the links in its strings.

Each link has the byte span and the escaping style of its path, so that a move can rewrite the path
and nothing else.
"""

import re
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import chain, pairwise
from typing import NamedTuple

from storage.attachments import MEDIA_TYPES
from storage.links.paths import PathKind
from storage.links.spelling import Spelling, decode, unescape_string
from storage.markdown import canvas, front_matter
from storage.markdown.fields.reader import Scalar
from storage.markdown.model import BlockKind, DocumentModel, LinkSyntax
from storage.markdown.parse import parse_document
from storage.patterns import compile_lazily

MAX_LINKS = 50_000
MAX_URLS = 5000
MAX_TARGET_BYTES = 8192

_EXTERNAL = compile_lazily(rb"[A-Za-z][A-Za-z0-9+.-]{0,31}:|//|www\.")
_ORIGIN = compile_lazily(rb"https?://[\w.:-]++(?![^/?#])", re.I)
_TEMPLATE_START = compile_lazily(rb"\{[{%]|<%|\$\{")
_PATH_END = compile_lazily(rb"\\?#(?<!&#)|\?(?=[\w-]+(?:=|\Z)|\{)")
_LITERAL_END = compile_lazily(rb"(?:\}|%>)(/[^{}<>#?]++)(?:[#?][^/]*+)?\Z")

_SITE_ROOT = (
    rb"(?:\{\{-?\s*+(?:site\.(?:url|baseurl|github\.url)|\.Site\.BaseURL|base_?(?:url|path))"
    rb"\s*+(?:\|[^{}]*?)?-?\}\}|\{\{[<%]\s*+baseurl\s*+[>%]\}\})"
)
_PREFIX = compile_lazily(rb"%b++" % _SITE_ROOT)
_QUOTED = rb"""["'`](?P<path>[^"'`#?]*+)(?:\?[^"'`#]*+)?(?:#(?P<anchor>[^"'`]*+))?["'`]"""
_REF = rb"%b*+\{\{[<%%]\s*+(?:rel)?ref\s++" % _SITE_ROOT
_LIQUID = rb"%b*+/?\{%%-?\s*+" % _SITE_ROOT
_LIQUID_PATH = rb"""\s++["']?(?P<path>[^{}"'%]*[^{}"'%\s-])["']?\s*+-?%\}"""


class _Template(NamedTuple):
    """A template that computes a URL from a literal path."""

    pattern: re.Pattern[bytes]
    kind: PathKind
    syntax: LinkSyntax = LinkSyntax.TEMPLATE
    is_rooted: bool = False
    """Whether the path starts at the site's root even without a slash."""


_TEMPLATES = (
    _Template(
        compile_lazily(
            _REF + rb"""(?:(?:lang|outputFormat)=\S++\s++)*+(?:path=)?["`]"""
            rb"""(?P<path>[^"`#]*+)(?:#(?P<anchor>[^"`]*+))?["`]"""
        ),
        PathKind.REF,
    ),
    _Template(
        compile_lazily(_REF + rb"""(?P<path>[^\s"`#=>%]*+)(?:#(?P<anchor>[^\s>%]*+))?\s*+[>%]"""),
        PathKind.REF,
    ),
    _Template(compile_lazily(_LIQUID + b"link" + _LIQUID_PATH), PathKind.FILE),
    _Template(compile_lazily(_LIQUID + b"post_url" + _LIQUID_PATH), PathKind.POST),
    _Template(
        compile_lazily(
            rb"%b*+\{\{-?\s*+%b\s*+\|\s*+(?:(?:relative|absolute)_url|url|prepend:\s*+site\.\w*url)"
            % (_SITE_ROOT, _QUOTED)
        ),
        PathKind.HTML,
        LinkSyntax.ATTRIBUTE,
        is_rooted=True,
    ),
)
_FROM_SITE_FOLDER = compile_lazily(rb"@(?:site)?/")
"""Docusaurus starts a file's path with `@site/`, and Zola with `@/`."""

_INCLUDE = compile_lazily(
    rb"""(?:\{\{[<%]\s*+(?:include|readfile)\s++(?:file=)?"""
    rb"""|\{%-?\s*+include(?:_relative|_cached|-markdown)?\s++|-8<-++[ \t]++)"""
    rb"""(?P<quote>["'])?(?P<path>(?(quote)[^\n"'{}:]|[^\s"'{}:]){1,2048}\.(?:mdx?|markdown))\b"""
)

_PATH_FIELD = (
    r"links?|href|to|redirect(?:_to)?|prev(?:ious)?|next|related|see_?also|(?<=\.)url|pageref"
)
_FILE_EXTENSION = rf"\.(?:mdx?|markdown|{'|'.join(MEDIA_TYPES)})"
_IS_PATH_FIELD = compile_lazily(rf"(?:\A|\.)(?:{_PATH_FIELD})\Z", re.I)
_IS_FILE = compile_lazily(rf"{_FILE_EXTENSION}(?:#[^#]*+)?\Z", re.I)
_IN_TEXT = compile_lazily(rb"\[\[|\]\(|\b(?:href|src)=")
_IN_FRONT_MATTER = compile_lazily(
    rb"%b|\b(?:%b|url)[\"']?\s*+[:=]|%b\b"
    % (_IN_TEXT.pattern, _PATH_FIELD.encode(), _FILE_EXTENSION.encode()),
    re.I,
)
_NOT_LINK_FIELDS = ("title", "aliases", "alias", "redirect_from", "permalink", "url", "slug")
_INDENTATION = compile_lazily(rb"(?m)^ {4,}")


class Link(NamedTuple):
    """A link in a text."""

    start: int
    end: int
    """The end of the span, which covers only the path. It is empty in a same-document link."""
    spelling: Spelling
    anchor: str
    kind: PathKind

    @property
    def path(self) -> str:
        return self.spelling.path


def find(model: DocumentModel) -> list[Link]:
    """Return the first `MAX_LINKS` internal links and the first `MAX_URLS` URLs, in order.

    Any web URL may be the collection's own, since its base URL can be set later. A reference link
    is reported at its definition.
    """
    if model.plain_text_reason:
        return []
    if canvas.is_canvas(model.body):
        links: Iterable[Link] = merge(_links_in_model(model, 0, '"'), _files_in_canvas(model.body))
    else:
        in_text: Iterable[Link] = _links_in_model(model, 0, "")
        if includes := list(find_includes(model)):
            in_text = merge(in_text, includes)
        links = chain(_links_in_front_matter(model), in_text)
    return list(_within_limits(links))


def _within_limits(links: Iterable[Link]) -> Iterator[Link]:
    internal = urls = 0
    for link in links:
        if link.kind is PathKind.URL:
            if (urls := urls + 1) <= MAX_URLS:
                yield link
        elif (internal := internal + 1) <= MAX_LINKS:
            yield link
        else:
            return


def find_includes(model: DocumentModel) -> Iterator[Link]:
    """Yield the template tags that include a Markdown file. Those shown as code are left out."""
    body = model.body
    if b"include" not in body and b"-8<-" not in body and b"readfile" not in body:
        return
    for block in model.blocks():
        if block.kind == BlockKind.MARKUP:
            for match in _INCLUDE.finditer(body, block.start, block.end):
                path, is_word = match["path"].decode(), not match["quote"]
                spelling = Spelling(path, LinkSyntax.TEMPLATE, is_word=is_word)
                yield Link(*match.span("path"), spelling, "", PathKind.INCLUDE)


def _links_in_model(model: DocumentModel, base: int, quote: str) -> Iterator[Link]:
    for start, end, syntax, _ in model.links():
        if link := _interpret(model.body[start:end], base + start, LinkSyntax(syntax), quote):
            yield link


def _links_in_front_matter(model: DocumentModel) -> Iterator[Link]:
    body = model.body
    if not _IN_FRONT_MATTER.search(body, 0, model.content_start):
        return
    for scalar in front_matter.scalars(body):
        written = body[scalar.start : scalar.end]
        if scalar.quote == "[[":  # Logseq's page reference.
            link = _interpret(written, scalar.start, LinkSyntax.WIKI, "")
            yield from [link] if link and scalar.name not in _NOT_LINK_FIELDS else ()
        elif _IN_TEXT.search(written):
            yield from _links_in_string(written, scalar.start, scalar.quote)
        elif _is_path(scalar):
            link = _interpret(written, scalar.start, LinkSyntax.ANGLED, scalar.quote)
            if link:
                yield link if link.kind is PathKind.URL else link._replace(kind=PathKind.FIELD)


def _is_path(scalar: Scalar) -> bool:
    """Whether a whole value may be a path: a file's name, or a URL in a field for links."""
    name, value = scalar.name.lower(), scalar.value
    if name in _NOT_LINK_FIELDS or scalar.quote in ("|", ">") or "\n" in value:
        return False
    return bool(_IS_FILE.search(value) or ("/" in value and _IS_PATH_FIELD.search(name)))


def _files_in_canvas(body: bytes) -> Iterator[Link]:
    members = chain(canvas.members(body), [canvas.Member(b"", 0, 0)])
    for (name, start, end), following in pairwise(members):
        written = body[start:end]
        subpath = body[following.start : following.end] if following.name == b"subpath" else b""
        if name in (b"file", b"background") and len(written + subpath) <= MAX_TARGET_BYTES:
            spelling = Spelling(unescape_string(written, '"'), LinkSyntax.WIKI, '"')
            anchor = unescape_string(subpath, '"').removeprefix("#")
            yield Link(start, end, spelling, anchor, PathKind.FILE)


def _links_in_string(written: bytes, base: int, quote: str) -> Iterator[Link]:
    """Yield the links in the Markdown that a YAML, TOML or JSON string holds."""
    text = _INDENTATION.sub(lambda spaces: b"." * len(spaces[0]), written)
    if quote.startswith('"'):
        text = canvas.as_markdown(text)
    return _links_in_model(parse_document(text), base, quote)


def _interpret(written: bytes, start: int, syntax: LinkSyntax, quote: str) -> Link | None:
    """Return the link that a destination makes, or None if it can name no page or file."""
    start += len(written) - len(written.lstrip())
    if len(written := written.strip()) > MAX_TARGET_BYTES:
        return None
    if syntax is LinkSyntax.WIKI:
        path, _, anchor = written.partition(b"#")
        if b"://" in path or _TEMPLATE_START.search(written) or not (path or anchor):
            return None
        path = path.rstrip(b" \t\\")
        spelling = Spelling(unescape_string(path, quote), syntax, quote)
        anchor_text = unescape_string(anchor, quote).strip()
        return Link(start, start + len(path), spelling, anchor_text, PathKind.WIKI)
    if _EXTERNAL.match(written):
        return _interpret_url(written, start, syntax, quote)
    prefix = _PREFIX.match(written)
    offset = prefix.end() if prefix else 0
    path = _PATH_END.split(written[offset:], maxsplit=1)[0]
    if _TEMPLATE_START.search(path) or path.startswith(b"{"):
        return _interpret_template(written, start, quote)
    anchor_text = _anchor_after(written[offset + len(path) :], quote)
    kind = PathKind.HTML if syntax is LinkSyntax.ATTRIBUTE else PathKind.MARKDOWN
    if folder := _FROM_SITE_FOLDER.match(path):
        offset, path, kind = offset + folder.end(), path[folder.end() :], PathKind.FILE
    implied = "/" if prefix and not path.startswith(b"/") else ""
    spelling = Spelling(unescape_string(path, quote), syntax, quote, implied)
    link = Link(start + offset, start + offset + len(path), spelling, anchor_text, kind)
    return link if path or anchor_text else None


def _interpret_url(written: bytes, start: int, syntax: LinkSyntax, quote: str) -> Link | None:
    if not (origin := _ORIGIN.match(written)):
        return None
    path = _PATH_END.split(written[origin.end() :], maxsplit=1)[0]
    end = origin.end() + len(path)
    spelling = Spelling(unescape_string(path, quote), syntax, quote, origin[0].decode())
    anchor = _anchor_after(written[end:], quote)
    return Link(start + origin.end(), start + end, spelling, anchor, PathKind.URL)


def _interpret_template(written: bytes, start: int, quote: str) -> Link | None:
    for pattern, kind, syntax, is_rooted in _TEMPLATES:
        if (match := pattern.match(written)) and not _EXTERNAL.match(path := match["path"]):
            own_anchor = match.groupdict().get("anchor") or b""
            rest = written[written.rfind(b"}") + 1 :]
            anchor = unescape_string(own_anchor, quote).strip() or _anchor_after(rest, quote)
            path = path.rstrip()
            implied = "/" if is_rooted and not path.startswith(b"/") else ""
            is_word = kind is PathKind.REF and written[match.start("path") - 1] not in b'"`'
            spelling = Spelling(unescape_string(path, quote), syntax, quote, implied, is_word)
            first = start + match.start("path")
            link = Link(first, first + len(path), spelling, anchor, kind)
            return link if path or anchor else None
    if ending := _LITERAL_END.search(written):
        spelling = Spelling(unescape_string(ending[1], quote), LinkSyntax.BARE, quote)
        return Link(start + ending.start(1), start + ending.end(1), spelling, "", PathKind.COMPUTED)
    return None


def _anchor_after(rest: bytes, quote: str) -> str:
    """Return the anchor in what follows a path, unless a template computes it."""
    anchor = rest.partition(b"#")[2]
    return "" if _TEMPLATE_START.search(anchor) else decode(unescape_string(anchor, quote))
