"""What handlers return. None of it depends on the client's revision.

What a handler can ask of its client, and what comes back.

How the server introduces itself.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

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


Answer_co = TypeVar("Answer_co", covariant=True)

Capability = Literal["elicitation", "sampling", "roots"]


class Question(Generic[Answer_co]):
    """An `Elicit`, a `Sample` or a `ListRoots`."""

    capability: ClassVar[Capability]
    """What a client declares if it can answer."""


@dataclass(frozen=True, slots=True)
class Elicited:
    """What the user did with a form. `content` is empty unless they accepted.

    Like a tool's arguments, it comes from the client and is not checked against the schema.
    """

    action: Literal["accept", "decline", "cancel"]
    content: Mapping[str, Any]

    @property
    def accepted(self) -> bool:
        return self.action == "accept"


@dataclass(frozen=True)
class Elicit(Question[Elicited]):
    """A form for the user. `schema` is the JSON Schema of a flat object."""

    capability = "elicitation"

    message: str
    schema: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Sampled:
    """What the client's model said."""

    content: Sequence[Text | Image | Audio]
    model: str
    stop_reason: str | None = None

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.content if isinstance(block, Text))


@dataclass(frozen=True)
class Sample(Question[Sampled]):
    """A turn of the client's model. Messages hold text, images or audio."""

    capability = "sampling"

    prompt: str | Sequence[PromptMessage]
    _: KW_ONLY
    max_tokens: int
    system_prompt: str | None = None
    temperature: float | None = None
    stop_sequences: Sequence[str] | None = None


@dataclass(frozen=True, slots=True)
class Root:
    """A folder or file that the client works in."""

    uri: str
    name: str | None = None


@dataclass(frozen=True)
class ListRoots(Question[Sequence[Root]]):
    """The client's roots."""

    capability = "roots"


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """Every stateless result carries the name and version. `initialize` and discovery say all."""

    name: str
    version: str
    description: str | None = None
    vendor: str | None = None
    homepage: str | None = None
