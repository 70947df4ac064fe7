"""What becomes of a link's anchor when a heading is renamed, and how it is written, without I/O."""

import re
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from storage.links.anchors import loosen
from storage.links.extract import Link
from storage.links.spelling import decode, unescape_string
from storage.markdown.editing.edits import HeadingRename
from storage.markdown.model import Heading, LinkSyntax
from storage.markdown.slugs import Generator, anchors_for, slugify

_PARTS = re.compile(r"(?s)(user-content-)?(.*?)(:~:.*)?")
"""GitHub's prefix, the anchor itself, and a browser's text fragment."""
_TEXT_FRAGMENT = ":~:"
_NOT_IN_WIKILINKS = re.compile(r"[\[\]`]")
_ANCHOR_START = re.compile(rb"(?:[^#]|(?<=&)#){0,1024}+#[ \t]*+")
_ANCHOR_END = re.compile(rb"""[\s"'`)>\]|\\%,}]|\Z""")
_MAX_LISTED_HEADINGS = 2000
_MAX_ESCAPE_BYTES = 12
"""The most bytes in which one character is written: four, each percent-encoded."""


class AnchorRename:
    """Translates the anchors of one page through one rename."""

    def __init__(
        self, rename: HeadingRename, generators: Sequence[Generator], *, is_site: bool
    ) -> None:
        """`generators` has those that are likely to publish the page, the likeliest first."""
        self._old, self._new = map(_Headings, rename)
        self._prefers_names = Generator.OBSIDIAN in generators[:1]
        self._is_site = is_site
        ranked = dict.fromkeys([*generators, *Generator])
        self._generators = [item for item in ranked if item is not Generator.OBSIDIAN]

    def translate(self, anchor: str, *, is_wiki: bool) -> str | None:
        """Return the anchor of the same heading, in the same style, or None if there is none.

        An anchor that names no heading, or an explicit ID, is returned as it is.
        """
        parts = _PARTS.fullmatch(anchor)
        assert parts is not None
        prefix, name, suffix = parts.groups("")
        translated = self._translate(name, is_wiki) if name[:1] not in "^" else name
        return translated if translated is None else prefix + translated + suffix

    def _translate(self, anchor: str, is_wiki: bool) -> str | None:
        path = self._old.find_by_names(anchor.split("#"))
        is_name = bool(path) and _fold(self._old.name(path[-1])) == _fold(anchor.split("#")[-1])
        if is_name and (is_wiki or self._prefers_names):
            return self._translate_names(anchor, path)
        # GitHub ignores the case of an anchor, but in Obsidian capitals show a name.
        for slug in (anchor,) if is_name and not self._is_site else (anchor, anchor.lower()):
            for generator in self._generators:
                if (index := self._old.find_by_slug(slug, generator)) is not None:
                    translated = self._new.slugs(generator)[index]
                    return anchor if translated == slug else translated or None
        if not path:
            return anchor
        if is_wiki or is_name or " " in anchor or "#" in anchor:
            return self._translate_names(anchor, path)
        if self._old.name(path[-1]) == self._new.name(path[-1]):
            return anchor
        return self._new.slugs(self._generators[0])[path[-1]] or None

    def _translate_names(self, anchor: str, path: list[int]) -> str | None:
        """Translate Obsidian's `Install#Linux`. A name that is now taken gets a parent's too."""
        old, new = self._old, self._new
        names = [
            written if old.name(index) == new.name(index) else new.name(index)
            for written, index in zip(anchor.split("#"), path, strict=True)
        ]
        for candidate in (names, *([new.name(above), *names] for above in new.ancestors(path[0]))):
            if new.find_by_names(candidate)[-1:] == path[-1:]:
                return "#".join(candidate)
        return None


class _Headings:
    """Finds the index of a page's heading by slug or by name."""

    def __init__(self, headings: Sequence[Heading]) -> None:
        self._headings = headings
        self._slugs: dict[Generator, list[str]] = {}
        self._by_slug: dict[Generator, dict[str, int]] = {}

    def name(self, index: int) -> str:
        """Return a heading's text as Obsidian writes it in a link."""
        return slugify(_NOT_IN_WIKILINKS.sub(" ", self._headings[index].text), Generator.OBSIDIAN)

    def slugs(self, generator: Generator) -> list[str]:
        if generator not in self._slugs:
            self._slugs[generator] = anchors_for(self._headings, generator)
        return self._slugs[generator]

    def find_by_slug(self, slug: str, generator: Generator) -> int | None:
        if generator not in self._by_slug:
            numbered = reversed(list(enumerate(self.slugs(generator))))
            self._by_slug[generator] = {slug: index for index, slug in numbered}
        return self._by_slug[generator].get(slug)

    def find_by_names(self, names: Sequence[str]) -> list[int]:
        """Find for each name the first heading after the last one, and of a deeper level."""
        path: list[int] = []
        after, level = -1, 0
        for name in names:
            indexes = self._by_name.get(loosen(name), [])
            later = (indexes[at] for at in range(bisect_right(indexes, after), len(indexes)))
            after = next((index for index in later if self._headings[index].level > level), -1)
            if after < 0:
                return []
            path.append(after)
            level = self._headings[after].level
        return path

    def ancestors(self, index: int) -> list[int]:
        """List the headings above one, the nearest first."""
        chain = [index]
        for above in reversed(range(index)):
            if self._headings[above].level < self._headings[chain[-1]].level:
                chain.append(above)
        return chain[1:]

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        by_name = defaultdict(list)
        for index, heading in enumerate(self._headings):
            if heading.text:
                by_name[loosen(heading.text)].append(index)
        return by_name


def wiki_anchors(headings: Sequence[Heading]) -> list[str]:
    """Return each heading's anchor in a wikilink, or "". A repeated name gets a parent's too."""
    page = _Headings(headings)

    def anchor(index: int) -> str:
        if page.find_by_names([name := page.name(index)]) == [index]:
            return name
        paths = ([page.name(above), name] for above in page.ancestors(index))
        return next(
            ("#".join(path) for path in paths if page.find_by_names(path)[1:] == [index]), ""
        )

    return list(map(anchor, range(min(len(headings), _MAX_LISTED_HEADINGS))))


def respell_anchor(body: bytes, link: Link, anchor: str) -> tuple[int, int, bytes] | None:
    """Return the span of a link's anchor, and another anchor with the same kind of escapes."""
    if not (opening := _ANCHOR_START.match(body, link.end)):
        return None
    start, spelling = opening.end(), link.spelling._replace(implied="")
    if spelling.syntax is LinkSyntax.TEMPLATE and b"}" in opening[0]:
        spelling = spelling._replace(syntax=LinkSyntax.BARE, is_word=False)
    has_escapes = spelling.syntax not in (LinkSyntax.WIKI, LinkSyntax.TEMPLATE)
    limit = start + _MAX_ESCAPE_BYTES * len(link.anchor) + 1
    for ending in _ANCHOR_END.finditer(body, start + len(link.anchor), limit):
        try:
            written = unescape_string(body[start : ending.start()], spelling.quote)
        except UnicodeDecodeError:
            continue
        if link.anchor in (written, decode(written) if has_escapes else written):
            # The path shows the style too, as when only it has a letter to percent-encode.
            style = spelling._replace(text="/".join([spelling.text, *written.split("#")]))
            parts = [style.encode(part) for part in anchor.partition(_TEXT_FRAGMENT)[0].split("#")]
            if None in parts:
                return None
            fragment = body.find(_TEXT_FRAGMENT.encode(), start, ending.start())
            return start, max(fragment, 0) or ending.start(), b"#".join(filter(None, parts))
    return None


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name.casefold()).split())
