"""What a handler can ask of its client, and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

from mcp_endpoint.handlers.content import Audio, Image, PromptMessage, Text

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
