"""The anchors that each site generator gives to headings."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple

from storage.markdown.model import Heading

_WORD_CATEGORIES = frozenset(("Lu", "Ll", "Lt", "Lm", "Lo", "Mn", "Mc", "Me", "Nd", "Nl", "Pc"))
_NOT_IN_PYTHON_WORDS = re.compile(r"[^\w\s-]")
_SEPARATORS = re.compile(r"[-\s]+")
_NOT_IN_KRAMDOWN = re.compile(r"\A[^a-zA-Z]+|[^a-zA-Z0-9 -]")
_NOT_IN_OBSIDIAN = re.compile(r"[:#|^\\]|%%|\[\[|\]\]")
_TYPED_DASH = re.compile(r"(?<= )-{2,3}(?= )|(?<=\w)-{2,3}(?=\w)")
"""Hyphens that a typographer turns into a dash. Those of an `--option` are usually code."""
_NUMBERED = re.compile(r"(.*)_([0-9]{1,9})", re.S)


class Generator(StrEnum):
    """A program that publishes Markdown as web pages."""

    GITHUB = "github"
    HUGO = "hugo"
    MKDOCS = "mkdocs"
    MKDOCS_UNICODE = "mkdocs-unicode"
    """MkDocs with the `slugify` of PyMdown Extensions, which Material for MkDocs recommends."""
    DOCUSAURUS = "docusaurus"
    JEKYLL = "jekyll"
    JEKYLL_KRAMDOWN = "jekyll-kramdown"
    """Jekyll with kramdown's own parser, in place of the default one for GFM."""
    OBSIDIAN = "obsidian"


def _github_slug(text: str) -> str:
    kept = (
        char
        for char in text.lower()
        if char in " -" or unicodedata.category(char) in _WORD_CATEGORIES
    )
    return "".join(kept).replace(" ", "-")


def _hugo_slug(text: str) -> str:
    """Hugo drops combining marks, and lowers each letter without regard to its neighbours."""
    kept = (
        char.lower()[0]
        for char in _TYPED_DASH.sub("", text)
        if char.isalpha() or char.isdecimal() or char in " -_"
    )
    return "".join(kept).replace(" ", "-") or "heading"


def _python_markdown_slug(text: str) -> str:
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return _SEPARATORS.sub("-", _NOT_IN_PYTHON_WORDS.sub("", ascii_text).strip().lower())


def _pymdown_slug(text: str) -> str:
    words = _NOT_IN_PYTHON_WORDS.sub("", unicodedata.normalize("NFC", text).lower())
    return "".join(words.replace(" ", "-").split())


def _kramdown_gfm_slug(text: str) -> str:
    """Ruby lowers a sigma in the same way at the end of a word as elsewhere."""
    return _github_slug(_TYPED_DASH.sub("", text).replace("Σ", "σ"))


def _kramdown_slug(text: str) -> str:
    return _NOT_IN_KRAMDOWN.sub("", text).replace(" ", "-").lower() or "section"


def _obsidian_slug(text: str) -> str:
    return " ".join(_NOT_IN_OBSIDIAN.sub(" ", text).split())


class _UsedAnchors:
    """The anchors of a page so far. Each method is a way to number a repeated slug."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def repeat(self, slug: str) -> str:
        return slug

    def count(self, slug: str) -> str:
        """Give `a`, `a-1`, `a-2`, even if another heading has that anchor."""
        count = self._counts[slug] = self._counts.get(slug, -1) + 1
        return f"{slug}-{count}" if count else slug

    def first_free(self, slug: str) -> str:
        """Give the first of `a`, `a-1`, `a-2` that is not taken."""
        anchor = slug
        while anchor in self.taken:
            count = self._counts[slug] = self._counts.get(slug, 0) + 1
            anchor = f"{slug}-{count}"
        self.taken.add(anchor)
        return anchor

    def increment(self, slug: str) -> str:
        """Give the first of `a`, `a_1`, `a_2` that is not taken. A repeated `a_7` becomes `a_8`."""
        anchor = slug
        numbered = _NUMBERED.fullmatch(slug)
        stem, count = (numbered[1], int(numbered[2])) if numbered else (slug, 0)
        while not anchor or anchor in self.taken:
            count = self._counts[slug] = self._counts.get(slug, count) + 1
            anchor = f"{stem}_{count}"
        self.taken.add(anchor)
        return anchor


class _SlugRules(NamedTuple):
    slugify: Callable[[str], str]
    number: Callable[[_UsedAnchors, str], str]
    avoids_earlier_explicit: bool = False
    """Whether a slug is numbered if an earlier heading has it as its explicit anchor."""
    avoids_later_explicit: bool = False
    reads_html: bool = False
    """Whether HTML headings get slugs too."""


_RULES = {
    Generator.GITHUB: _SlugRules(_github_slug, _UsedAnchors.first_free, reads_html=True),
    Generator.HUGO: _SlugRules(_hugo_slug, _UsedAnchors.first_free, avoids_earlier_explicit=True),
    Generator.MKDOCS: _SlugRules(_python_markdown_slug, _UsedAnchors.increment, True, True),
    Generator.MKDOCS_UNICODE: _SlugRules(_pymdown_slug, _UsedAnchors.increment, True, True),
    Generator.DOCUSAURUS: _SlugRules(_github_slug, _UsedAnchors.first_free),
    Generator.JEKYLL: _SlugRules(_kramdown_gfm_slug, _UsedAnchors.count),
    Generator.JEKYLL_KRAMDOWN: _SlugRules(_kramdown_slug, _UsedAnchors.count),
    Generator.OBSIDIAN: _SlugRules(_obsidian_slug, _UsedAnchors.repeat),
}


def slugify(text: str, generator: Generator) -> str:
    """Return the anchor of the first heading with this text."""
    return _RULES[generator].slugify(text)


def anchors_for(headings: Sequence[Heading], generator: Generator) -> list[str]:
    """Return the anchor of each heading, or "". Pass all of a page's, nested ones included."""
    rules, used = _RULES[generator], _UsedAnchors()
    if rules.avoids_later_explicit:
        used.taken.update(
            heading.anchor for heading in headings if heading.anchor and not heading.is_html
        )
    anchors = []
    for heading in headings:
        if heading.is_html and not rules.reads_html:
            anchors.append(heading.anchor or "")
            continue
        if heading.anchor and rules.avoids_earlier_explicit:
            used.taken.add(heading.anchor)
        anchors.append(heading.anchor or rules.number(used, rules.slugify(heading.text)))
    return anchors
