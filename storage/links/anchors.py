"""Whether the anchor of a link exists in the document that it points to."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable

from storage.markdown.model import DocumentModel
from storage.markdown.slugs import Generator, anchors_for

_WORD = re.compile(r"[^\W_]+")
_FOOTNOTE = re.compile(r"(?:user-content-)?fn(?:ref\d*)?[:-]?(.+)|\[(\^.+)\]", re.S)
_TEXT_FRAGMENT = ":~:"
_GITHUB_PREFIX = "user-content-"
_GITHUB_LINES = re.compile(r"L\d+(?:C\d+)?(?:-L\d+(?:C\d+)?)?")
_LENIENT = (None, Generator.OBSIDIAN)


class PageAnchors:
    """The anchors of one document.

    With a site's generator, a link must have the exact anchor, as in a browser. Without one, it may
    follow any generator's rules, and case and punctuation are ignored, as in Obsidian.
    """

    def __init__(self, model: DocumentModel, generator: Generator | None = None) -> None:
        self._generator = generator
        self._is_unparsed = model.plain_text_reason is not None
        self._exact = {anchor.name for anchor in model.anchors}
        for candidate in Generator if generator in _LENIENT else filter(None, [generator]):
            self._exact.update(anchors_for(model.headings, candidate))
        names = {heading.text for heading in model.headings} | self._exact
        self._loose = set(map(loosen, names))
        labels = [item.label for item in model.definitions if item.label.startswith("^")]
        # Hugo and Docusaurus number footnotes, whatever their labels are.
        self._footnotes = {*labels, *(f"^{number + 1}" for number in range(len(labels)))}

    def __len__(self) -> int:
        return len(self._exact) + len(self._loose) + len(self._footnotes)

    def has(self, anchor: str, *, is_wiki: bool = False) -> bool:
        """Whether a link's decoded anchor exists. In a text read as plain text, any anchor may."""
        anchor = anchor.partition(_TEXT_FRAGMENT)[0]
        # Browsers take an empty anchor, and `top`, as the top of any page.
        if anchor in self._exact or anchor.lower() in ("", "top") or self._is_unparsed:
            return True
        if self._has_footnote(anchor):
            return True
        if self._generator in (None, Generator.GITHUB) and (
            _GITHUB_LINES.fullmatch(anchor)
            or anchor.lower().removeprefix(_GITHUB_PREFIX) in self._exact
        ):
            return True
        if not is_wiki and self._generator not in _LENIENT:
            return False
        # Obsidian writes the anchor of a subheading as `Install#Linux`.
        return loosen(anchor) in self._loose or all(
            loosen(part) in self._loose for part in anchor.split("#")
        )

    def _has_footnote(self, anchor: str) -> bool:
        footnote = _FOOTNOTE.fullmatch(anchor.lower())
        return footnote is not None and (footnote[2] or f"^{footnote[1]}") in self._footnotes


def keeps_anchors(old: DocumentModel, new: DocumentModel) -> bool:
    """Whether a new text has everything that gave the old one its anchors. No slug is computed."""

    def count_sources(model: DocumentModel) -> Counter[Hashable]:
        counts = Counter[Hashable](
            heading._replace(start=0, end=0, line=0) for heading in model.headings
        )
        counts.update(("anchor", anchor.name) for anchor in model.anchors)
        counts.update(("label", definition.label) for definition in model.definitions)
        return counts

    return old.plain_text_reason is None and count_sources(old) <= count_sources(new)


def loosen(name: str) -> str:
    """Drop the case and punctuation of a name. A block ID keeps its `^`, and so stays distinct."""
    folded = unicodedata.normalize("NFC", name.casefold())
    return folded if name.startswith("^") else " ".join(_WORD.findall(folded)) or folded
