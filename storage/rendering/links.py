"""Links, pictures, media and embeds as HTML, from their resolved targets."""

import re
from base64 import b64encode
from bisect import bisect_left
from collections.abc import Callable, Iterator
from html import escape, unescape
from typing import NamedTuple
from urllib.parse import quote, unquote, urlencode, urljoin

from storage.attachments import media_type_of
from storage.links import extract
from storage.links.paths import PathKind
from storage.markdown.model import DocumentModel, Link
from storage.rendering.anchors import ElementIds
from storage.rendering.placeholders import MARK, Placeholders, opening_tag
from storage.rendering.sanitizer import ATTACHMENT_ROUTE
from storage.rendering.types import Page, Reference, Target

_NUMBERED = rf"(?:{MARK}|{quote(MARK)})(\d{{1,9}})~"
_DESTINATION = re.compile(_NUMBERED)
_LINK_IN_HTML = re.compile(rf"(!)?\[([^\[\]\n]*+)\]\({_NUMBERED}\)")
_TAG = re.compile(
    r"""<(a|audio|iframe|img|source|video)(\s(?:[^<>"']++|"[^"]*+"|'[^']*+')*+)>"""
    r"(?:[^<]*+</iframe>)?|</(?:audio|video)>",
    re.I,
)
_ATTRIBUTE = re.compile(r"""([\w-]++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s"']++))""")
_INLINE_SVG = re.compile(r"<svg\b((?:(?!<svg\b).)*?)</svg>", re.S)
_SIZE = re.compile(r"(?:\A|\\?\|)\s*+(\d{1,5})(?:x(\d{1,5}))?\s*+\Z")
_HAS_SCHEME = re.compile(r"[A-Za-z][A-Za-z\d+.-]*+:|//")
_ONE_THEME = re.compile(r"#(?:only-(dark|light)|gh-(dark|light)-mode-only)\Z")


class Destination(NamedTuple):
    """A link's destination as it is written, with its meaning if it may be internal."""

    written: str
    reference: Reference | None = None


def find_references(model: DocumentModel) -> Iterator[tuple[Link, Reference | None]]:
    """Pair each link in the text with what it names. A template's include counts as an embed."""
    found = [link for link in extract.find(model) if link.kind is not PathKind.INCLUDE]
    for link in model.links():
        index = bisect_left(found, link.start, key=lambda candidate: candidate.start)
        is_inside = index < len(found) and found[index].end <= link.end
        yield link, Reference.from_link(found[index]) if is_inside else None
    for include in extract.find_includes(model):
        link = Link(include.start, include.end, include.spelling.syntax, is_embed=True)
        yield link, Reference.from_link(include)


class LinkWriter:
    """Writes the links of one page."""

    def __init__(
        self,
        page: Page,
        ids: ElementIds,
        placeholders: Placeholders,
        render_embedded: Callable[[Page], str],
        *,
        is_embedded: bool,
    ) -> None:
        self._page = page
        self._ids = ids
        self._placeholders = placeholders
        self._render_embedded = render_embedded
        self._is_embedded = is_embedded
        self._destinations: list[Destination] = []

    def number(self, destination: Destination) -> str:
        """Return a URL that stands for a destination, until `complete` replaces it."""
        self._destinations.append(destination)
        return f"{MARK}{len(self._destinations) - 1}~"

    def opening(self, destination: Destination, attributes: dict[str, str] | None = None) -> str:
        """Write a link's start tag. A broken link has no `href`."""
        return opening_tag("a", {**(attributes or {}), **self._link_attributes(destination)})

    def embed(
        self, destination: Destination, label: str, attributes: dict[str, str] | None = None
    ) -> str:
        """Write a picture, a player or a note. `label` is text, and may end in a size: `a|300`."""
        written, reference = destination
        attributes = dict(attributes or {})
        if size := _SIZE.search(label):
            label = label[: size.start()]
            attributes |= {"width": size[1]} | ({"height": size[2]} if size[2] else {})
        if theme := _ONE_THEME.search(written):
            attributes["class"] = f"md-only-{theme[1] or theme[2]}"
        if reference in self._page.embeds:
            return self._embed_note(destination)
        target = self._target_of(destination)
        name = (reference.path if reference else unquote(written)).rpartition("/")[2]
        kind = (media_type_of(target.key if target else name) or "").partition("/")[0]
        if target and target.is_attachment and kind in ("audio", "image", "video"):
            attributes |= {"src": self._url_of(target), "data-attachment": target.key}
            if kind == "image":
                return opening_tag("img", {**attributes, "alt": label or name})
            player = opening_tag(kind, {**attributes, "title": label or name, "controls": ""})
            return f"{player}</{kind}>"
        url = self._outside_url(destination)
        if target or (url and kind in ("application", "audio", "video")):
            return f"{self.opening(destination, {'class': 'md-file'})}{escape(label or name)}</a>"
        if url:
            return opening_tag("img", {**attributes, "src": url, "alt": label})
        if reference and reference.kind is PathKind.INCLUDE:
            name = f"Included text: {reference.path}"
        missing = opening_tag("span", {"class": "md-missing", "title": f"Not found: {written}"})
        return f"{missing}{escape(label or name)}</span>"

    def complete(self, html: str) -> str:
        """Complete the tags that have a destination."""
        html = _TAG.sub(self._complete_tag, _INLINE_SVG.sub(_svg_as_image, html))
        return self.restore(_LINK_IN_HTML.sub(self._complete_link_in_html, html))

    def restore(self, html: str) -> str:
        """Put back the destinations, as they were written, that turned out to be text."""
        return _DESTINATION.sub(lambda found: escape(self._numbered(found[1]).written), html)

    def _numbered(self, number: str) -> Destination:
        return next(iter(self._destinations[int(number) : int(number) + 1]), Destination(""))

    def _complete_tag(self, tag: re.Match[str]) -> str:
        name = (tag[1] or "").lower()
        attributes = {
            key.lower(): unescape(self._placeholders.fill_as_text("".join(values)))
            for key, *values in _ATTRIBUTE.findall(tag[2] or "")
        }
        if name == "a" and "name" in attributes:
            attributes.setdefault("id", attributes["name"])
        url = attributes.pop("href" if name == "a" else "src", None)
        if url is None:
            return opening_tag(name, {**attributes}) if name == "a" else ""
        numbered = _DESTINATION.fullmatch(url)
        destination = self._numbered(numbered[1]) if numbered else Destination(url)
        if name == "a":
            return self.opening(destination, attributes)
        if name == "img" or (name != "iframe" and self._target_of(destination)):
            return self.embed(destination, attributes.pop("alt", ""), attributes)
        label = escape(attributes.get("title") or destination.written)
        return f"{self.opening(destination, {'class': 'md-file'})}{label}</a>"

    def _complete_link_in_html(self, link: re.Match[str]) -> str:
        destination = self._numbered(link[3])
        if link[1]:
            return self.embed(destination, unescape(link[2]))
        return f"{self.opening(destination)}{link[2]}</a>"

    def _link_attributes(self, destination: Destination) -> dict[str, str | None]:
        written, reference = destination
        anchor = reference.anchor if reference else ""
        is_here = self._page.collection and reference and not reference.path
        if is_here and (found := self._ids.find(anchor)) and not self._is_embedded:
            return {"href": f"#{quote(found)}"}
        if target := self._target_of(destination):
            if target.is_attachment:
                return {"href": self._url_of(target), "data-attachment": target.key}
            return {
                "href": f"/{quote(target.key.lstrip('/'))}{'#' * bool(anchor)}{quote(anchor)}",
                "data-key": target.key,
                "data-lang": target.lang,
                "data-anchor": anchor or None,
            }
        if url := self._outside_url(destination):
            return {"href": url}
        return {"class": "md-dead-link", "title": f"Not found: {written}"}

    def _target_of(self, destination: Destination) -> Target | None:
        return self._page.targets.get(destination.reference) if destination.reference else None

    def _outside_url(self, destination: Destination) -> str | None:
        """Return the URL of an unresolved destination, unless it is known to lead nowhere."""
        written, reference = destination
        if not self._page.collection:
            return quote(written.strip(), safe="/#%?&=:@+,;!*'()$[]")
        if not reference:
            return written if _HAS_SCHEME.match(written) or written.startswith("#") else None
        if reference.kind is PathKind.URL:
            return written
        if self._page.base_url and reference.kind is not PathKind.WIKI and written.startswith("/"):
            return urljoin(self._page.base_url, written)
        return None

    def _url_of(self, attachment: Target) -> str:
        fields = {"collection": self._page.collection, "key": attachment.key}
        return ATTACHMENT_ROUTE + urlencode(fields)

    def _embed_note(self, destination: Destination) -> str:
        reference = destination.reference
        assert reference is not None
        shown, link = self._page.embeds[reference], self.opening(destination)
        name = escape(name_of(reference))
        if isinstance(shown, str):
            return f'<span class="md-missing">{link}{name}</a> is not shown: {escape(shown)}</span>'
        if reference.kind is PathKind.INCLUDE:
            return self._render_embedded(shown)
        title = f'<p class="md-title">{link}{name}</a></p>'
        return f'<div class="md-embed">{title}{self._render_embedded(shown)}</div>'


def name_of(reference: Reference) -> str:
    """Return the text of a wikilink with no alias, as Obsidian shows it: `Note > Heading`."""
    headings = (part for part in reference.anchor.split("#") if not part.startswith("^"))
    return " > ".join(filter(None, [reference.path, *headings])) or reference.anchor.lstrip("^")


def _svg_as_image(svg: re.Match[str]) -> str:
    """Turn an `<svg>` element into an image, in which a browser runs and loads nothing."""
    namespace = "" if "xmlns=" in svg[1] else ' xmlns="http://www.w3.org/2000/svg"'
    content = b64encode(f"<svg{namespace}{svg[1]}</svg>".encode()).decode()
    return f'<img alt="" src="data:image/svg+xml;base64,{content}">'
