"""Value types of the handler API: content blocks, results, input requests and server info.

They are the same in every protocol version. `protocol.serialize` converts them for each client.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import orjson

Answer_co = TypeVar("Answer_co", covariant=True)

Capability = Literal["elicitation", "sampling", "roots"]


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
    """A link to a resource that the client may read."""

    uri: str
    name: str
    description: str | None = None
    mime_type: str | None = None


@dataclass(frozen=True, slots=True)
class ResourceContents:
    """The text or bytes of a resource, as a read result or as an embedded resource."""

    uri: str
    data: str | bytes
    mime_type: str | None = None


Content = Text | Image | Audio | ResourceLink | ResourceContents


@dataclass(frozen=True, slots=True)
class ToolResult:
    """A tool's result. `structured` is a JSON object, which may be already serialized."""

    content: Sequence[Content]
    structured: Mapping[str, Any] | orjson.Fragment | None = None
    is_error: bool = False

    @classmethod
    def text(cls, text: str, *, is_error: bool = False) -> Self:
        """Create a result with one text block."""
        return cls((Text(text),), is_error=is_error)

    @classmethod
    def json(cls, value: dict[str, Any] | bytes, *, is_error: bool = False) -> Self:
        """Create a result with one JSON object, both in `structuredContent` and as text.

        The object is serialized only once. Bytes must be the object as compact, one-line JSON.
        """
        encoded = value if isinstance(value, bytes) else orjson.dumps(value)
        return cls((Text(encoded.decode()),), orjson.Fragment(encoded), is_error)


@dataclass(frozen=True, slots=True)
class PromptMessage:
    content: Content
    role: Literal["user", "assistant"] = "user"


class Question(Generic[Answer_co]):
    """An input request to the client: an `Elicit`, a `Sample` or a `ListRoots`."""

    capability: ClassVar[Capability]
    """The client capability that this kind of input request needs."""


@dataclass(frozen=True, slots=True)
class Elicited:
    """The result of an elicitation. `content` is empty unless the user accepted.

    Like a tool's arguments, `content` is untrusted and is not validated against the schema.
    """

    action: Literal["accept", "decline", "cancel"]
    content: Mapping[str, Any]

    @property
    def accepted(self) -> bool:
        return self.action == "accept"


@dataclass(frozen=True)
class Elicit(Question[Elicited]):
    """A form-mode elicitation request. `schema` is the JSON Schema of a flat object."""

    capability = "elicitation"

    message: str
    schema: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Sampled:
    """The result of a sampling request: the message from the client's model."""

    content: Sequence[Text | Image | Audio]
    model: str
    stop_reason: str | None = None

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.content if isinstance(block, Text))


@dataclass(frozen=True)
class Sample(Question[Sampled]):
    """A sampling request to the client's model. Messages hold text, images or audio."""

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
    """A request for the client's roots."""

    capability = "roots"


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """The server's identity, which `initialize` and `server/discover` return in full.

    Every other stateless result carries only the name and version.
    """

    name: str
    version: str
    description: str | None = None
    vendor: str | None = None
    homepage: str | None = None
