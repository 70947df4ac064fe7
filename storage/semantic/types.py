"""The value types of semantic search, and the interface of an embedding model.

NumPy is not imported here, so commands can use these types without loading it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from storage.documents import Document
from storage.errors import Unavailable
from storage.fulltext.types import ScoredPassage
from storage.read.selection import Selection
from storage.semantic.chunking import Chunk, ChunkSource

if TYPE_CHECKING:
    from storage.semantic.arrays import Vectors


SearchMethod = Literal["flat", "bq"]
"""The search method: exact (flat), or binary quantization with rescoring (bq)."""


@dataclass(frozen=True, slots=True)
class VectorQuery:
    """A nearest-neighbor search for the `count` best matches."""

    vector: Sequence[float]
    selection: Selection
    count: int
    by_document: bool = True
    """Whether each document is returned at most once, with its nearest chunk."""
    min_score: float = -1
    is_exact: bool = False
    diversity: float = 0
    """The MMR weight, from 0 to 1: how much a match loses for resembling a better one."""
    excluded: Collection[int] = ()
    """The numbers of the documents to skip."""
    among: Collection[int] | None = None
    """The numbers of the only documents to search. If set, it replaces the selection's filters."""
    waits_for_recent_writes: bool = True
    """False if the caller has already waited as long as it wants to."""


class ChunkMatch(NamedTuple):
    """A chunk that a search found, before its text is read."""

    document: int
    revision: int
    chunk_index: int
    score: float
    """The cosine similarity of the chunk and the query."""


class ChunkMatches(NamedTuple):
    best: Sequence[ChunkMatch]
    method: SearchMethod
    pending: int
    """How many documents of the searched collections were missed, being not yet embedded."""


class ChunkExcerpt(NamedTuple):
    """The text of a matching chunk, with any neighboring chunks that were requested."""

    chunk_index: int
    headings: Sequence[str]
    start_line: int
    end_line: int
    text: str
    start_offset: int
    end_offset: int

    def to_passage(self, score: float) -> ScoredPassage:
        return ScoredPassage(
            self.start_offset,
            self.end_offset,
            self.start_line,
            self.end_line,
            heading_path=self.headings,
            table_header=None,
            score=score,
            matches=(),
        )


class ChunkHit(NamedTuple):
    """A match with its document and its text."""

    document: Document
    """The document, loaded without its body."""
    score: float
    excerpt: ChunkExcerpt


class Coverage(NamedTuple):
    """How much of one collection is embedded."""

    documents: int
    embedded: int
    failed: int
    chunks: int


class VectorIndexStatus(NamedTuple):
    is_ready: bool
    """False while the stored vectors are being loaded."""
    dimensions: int | None
    backlog: int
    error: str | None
    """The error that has stalled embedding, if any."""


class ReindexSummary(NamedTuple):
    embedded: int
    skipped: int
    chunks: int
    problems: Sequence[str]


class Projection(NamedTuple):
    """A sample of a collection's chunks, as points in a plane."""

    chunks: dict[tuple[int, int], tuple[float, float]]
    """Each chunk's coordinates, by its document's number and its index."""
    query: tuple[float, float] | None
    total: int
    """The number of chunks that were sampled from."""
    dimensions: int


class Clusters(NamedTuple):
    """Groups of similar documents, with the counts of similar pairs and of compared documents."""

    groups: Sequence[dict[int, float]]
    """Each group maps a document's number to its similarity to its nearest neighbor."""
    pairs: int
    compared: int


class ModelFailed(Unavailable):
    """The model cannot be reached or loaded, or its response is unusable."""


class InputRejected(ModelFailed):
    """The model rejected this input. Other inputs may succeed."""


@dataclass(frozen=True, slots=True)
class ModelSpec:
    """An embedding model and how to reach it."""

    provider: str
    name: str
    max_tokens: int
    url: str | None = None
    dimensions: int | None = None
    """The requested vector length. None accepts the model's default."""
    key: str | None = field(default=None, repr=False)

    @property
    def identity(self) -> bytes:
        """The bytes that identify the vector space. They go into every stored digest.

        Vectors are comparable only if they share an identity. The URL is part of it because some
        servers ignore the model's name.
        """
        return ascii((self.provider, self.name, self.url, self.dimensions)).encode()


class Encoder(Protocol):
    """Chunks and embeds texts for one model. Both operations may raise `ModelFailed`."""

    @property
    def batch_size(self) -> int:
        """The best number of texts for the next call of `embed`."""
        ...

    async def chunk(self, sources: Sequence[ChunkSource], text_bytes: int) -> list[list[Chunk]]: ...

    async def embed(self, texts: Sequence[str]) -> "Vectors":
        """Return one vector for each text, not necessarily normalized."""
        ...

    async def close(self) -> None: ...


class EmbeddingModel(NamedTuple):
    """An embedding model, with separate encoders for documents and for queries.

    A query then never waits behind documents, and some models embed the two differently.
    """

    spec: ModelSpec
    for_documents: Encoder
    for_queries: Encoder
