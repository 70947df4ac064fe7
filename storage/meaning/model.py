"""What the index needs of a model, wherever that runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from storage.errors import Unavailable
from storage.vectors.chunking import Chunk, Source

if TYPE_CHECKING:
    from storage.meaning.arrays import Vectors


class ModelFailed(Unavailable):
    """The model cannot be reached or loaded, or its answer is of no use."""


class Rejected(ModelFailed):
    """The model would not take this request. It may take others."""


@dataclass(frozen=True, slots=True)
class ModelSpec:
    provider: str
    name: str
    max_tokens: int
    url: str | None = None
    dimensions: int | None = None
    """None takes what the model gives."""
    key: str | None = field(default=None, repr=False)

    @property
    def identity(self) -> bytes:
        """Vectors are compared only if they share it. Some servers ignore the model's name."""
        return ascii((self.provider, self.name, self.url, self.dimensions)).encode()


class Encoder(Protocol):
    """Either method may raise `ModelFailed`."""

    @property
    def batch_size(self) -> int:
        """How many texts are best embedded in the next call."""
        ...

    async def cut(self, sources: Sequence[Source], text_bytes: int) -> list[list[Chunk]]: ...

    async def embed(self, texts: Sequence[str]) -> "Vectors":
        """A row for each text, of any length."""
        ...

    async def close(self) -> None: ...


class Model(NamedTuple):
    """A query never waits behind documents, and some models read the two differently."""

    spec: ModelSpec
    for_documents: Encoder
    for_queries: Encoder
