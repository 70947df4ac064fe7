"""What handlers return. None of it depends on the client's revision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import orjson


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Image:
    data: bytes
    mime_type: str


@dataclass(frozen=True, slots=True)
class Audio:
    data: bytes
    mime_type: str


@dataclass(frozen=True, slots=True)
class ResourceLink:
    """Points to a resource that the client may read."""

    uri: str
    name: str
    description: str | None = None
    mime_type: str | None = None


@dataclass(frozen=True, slots=True)
class ResourceContents:
    """The text or bytes of a resource: an answer to a read, or embedded as content."""

    uri: str
    data: str | bytes
    mime_type: str | None = None


Content = Text | Image | Audio | ResourceLink | ResourceContents


@dataclass(frozen=True, slots=True)
class ToolResult:
    """A tool's answer. `structured` is a JSON object, or one already serialised."""

    content: Sequence[Content]
    structured: Mapping[str, Any] | orjson.Fragment | None = None
    is_error: bool = False

    @classmethod
    def text(cls, text: str, *, is_error: bool = False) -> Self:
        """One block of text."""
        return cls((Text(text),), is_error=is_error)

    @classmethod
    def json(cls, value: dict[str, Any] | bytes, *, is_error: bool = False) -> Self:
        """One JSON object, the same in `structuredContent` and in the text block.

        It is serialised once. Bytes are taken to be that object as compact JSON on one line.
        """
        encoded = value if isinstance(value, bytes) else orjson.dumps(value)
        return cls((Text(encoded.decode()),), orjson.Fragment(encoded), is_error)


@dataclass(frozen=True, slots=True)
class PromptMessage:
    content: Content
    role: Literal["user", "assistant"] = "user"
