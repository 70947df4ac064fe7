"""The IDs of a page's elements, and the element that the anchor of a link names."""

import re
from contextlib import suppress
from functools import cached_property

from storage.errors import Invalid, NotFound
from storage.links.anchors import loosen
from storage.links.embeds import anchor_selectors
from storage.markdown import sections
from storage.markdown.model import DocumentModel
from storage.markdown.slugs import Generator, anchors_for

_FOOTNOTE = re.compile(r"fn(?:ref)?:.+", re.S)


class ElementIds:
    """The IDs in one page. A heading has its explicit anchor, or else GitHub's slug."""

    def __init__(self, model: DocumentModel, prefix: str) -> None:
        self.prefix = prefix
        self._model = model
        slugs = anchors_for(model.headings, Generator.GITHUB)
        self.of_headings = {
            heading.start: prefix + (heading.anchor or slug or f"L{heading.line}")
            for heading, slug in zip(model.headings, slugs, strict=True)
        }
        """The ID of the heading at each offset."""

    def find(self, anchor: str) -> str | None:
        """Return the ID that an anchor names under any generator's rules, or else Obsidian's."""
        anchor = anchor.partition(":~:")[0]
        if found := self._exact.get(anchor) or self._exact.get(anchor.lower()):
            return found
        if _FOOTNOTE.fullmatch(anchor):
            return self.prefix + anchor
        if "#" in anchor and (section := find_section(anchor, self._model)):
            return self.of_headings.get(section.start)
        return self._loose.get(loosen(anchor)) or self._loose.get(loosen(anchor.split("#")[-1]))

    @cached_property
    def _exact(self) -> dict[str, str]:
        ids = {found.removeprefix(self.prefix): found for found in self.of_headings.values()}
        for name, _ in self._model.anchors:
            ids.setdefault(name, self.prefix + name)
            ids.setdefault(name.lower(), self.prefix + name)
        for generator in Generator:
            slugs = anchors_for(self._model.headings, generator)
            for heading, slug in zip(self._model.headings, slugs, strict=True):
                ids.setdefault(slug, self.of_headings[heading.start])
        return ids

    @cached_property
    def _loose(self) -> dict[str, str]:
        return {loosen(name): found for name, found in reversed(self._exact.items())}


def find_section(anchor: str, model: DocumentModel) -> sections.Section | None:
    """Find the section or the block of an anchor. Of several with one heading, it is the first."""
    selectors = anchor_selectors(anchor)
    for selector in (*selectors, f"{selectors[-1]} (1)"):
        with suppress(Invalid, NotFound):
            return sections.find_section(selector, model)
    return None
