"""What is asked of the vectors and what they give, as plain values that need no NumPy.

What the index needs of a model, wherever that runs.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from storage.documents import Document
from storage.errors import Unavailable
from storage.read.documents import Selection
from storage.semantic.chunking import Chunk, Source

if TYPE_CHECKING:
    from storage.semantic.arrays import Vectors


Method = Literal["flat", "bq"]
"""Comparing every vector, or every vector's signs and then the nearest vectors."""


@dataclass(frozen=True, slots=True)
class VectorQuery:
    vector: Sequence[float]
    selection: Selection
    count: int
    by_document: bool = True
    """Whether each document counts once, by its nearest chunk."""
    least_score: float = -1
    is_exact: bool = False
    diversity: float = 0
    """From 0 to 1: how much a match loses for being like a better one."""
    excluded: Collection[int] = ()
    among: Collection[int] | None = None
    """Both are documents, by number. This one stands in for the selection's filters."""


class Match(NamedTuple):
    document: int
    revision: int
    place: int
    score: float
    """The cosine of the angle between the chunk and the question."""


class Matches(NamedTuple):
    best: Sequence[Match]
    method: Method
    pending: int
    """The documents in those collections that were left out, as not yet embedded."""


class Excerpt(NamedTuple):
    place: int
    headings: Sequence[str]
    start_line: int
    end_line: int
    text: str


class ChunkHit(NamedTuple):
    document: Document
    """Without its body."""
    score: float
    excerpt: Excerpt


class Coverage(NamedTuple):
    documents: int
    embedded: int
    failed: int
    chunks: int


class Status(NamedTuple):
    is_ready: bool
    """False while the stored vectors are being read."""
    dimensions: int | None
    backlog: int
    trouble: str | None
    """Why embedding is at a standstill."""


class Reindexed(NamedTuple):
    embedded: int
    skipped: int
    chunks: int
    problems: Sequence[str]


class Clusters(NamedTuple):
    groups: Sequence[dict[int, float]]
    """In each, every document's number with the score of the one most like it."""
    pairs: int
    compared: int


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
