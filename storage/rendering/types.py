"""The messages between the owner and the worker process that renders."""

from collections.abc import Mapping
from typing import NamedTuple

from storage.links.extract import Link
from storage.links.paths import PathKind

MAX_BYTES = 2 * 1024 * 1024
"""The most text that is rendered at once, with all that it embeds."""


class Reference(NamedTuple):
    """What a link names, wherever in its text it stands."""

    kind: PathKind
    path: str
    anchor: str

    @classmethod
    def from_link(cls, link: Link) -> "Reference":
        return cls(link.kind, link.path, link.anchor)


class Target(NamedTuple):
    """The document or attachment that a reference resolves to."""

    key: str
    lang: str = ""
    is_attachment: bool = False


class Page(NamedTuple):
    """A text to render. Without a collection, its links stay as they are written."""

    body: bytes
    collection: str | None = None
    targets: Mapping[Reference, Target] = {}
    embeds: Mapping[Reference, "Page | str"] = {}
    """What each embed of a note shows, or the reason why it cannot be shown."""
    base_url: str | None = None
    """The URL of the collection's site, which may have pages that the collection lacks."""
    is_site: bool = True
    """Whether it seems to be a page of a site, where the end of a line is only a space."""


class ScanRequest(NamedTuple):
    """A request for the links in a text, or in the section or block that an anchor names."""

    body: bytes
    anchor: str = ""


class Scanned(NamedTuple):
    body: bytes
    """The text, or the part of it that was asked for."""
    references: list[Reference]
    embeds: list[Reference]


class RenderRequest(NamedTuple):
    """A request to render a page, and to find the element at an anchor or else at a line."""

    page: Page
    anchor: str = ""
    line: int | None = None


class OutlineEntry(NamedTuple):
    level: int
    text: str
    name: str
    anchors: tuple[str, ...]
    line: int
    position: int
    """The number of headings above it. Nested headings count too."""
    element_id: str | None


class Rendered(NamedTuple):
    html: str
    outline: list[OutlineEntry]
    target_id: str | None = None
