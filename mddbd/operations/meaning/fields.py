"""What the requests and results of search by meaning share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field

from mddbd.operations.fields import Mark
from mddbd.operations.operation import Result, Scope
from mddbd.operations.search.text_search import check_query
from mddbd.operations.views import check_page_size
from storage.errors import Invalid
from storage.vectors.results import Excerpt

if TYPE_CHECKING:
    from storage.meaning.index import VectorIndex


class Metric(StrEnum):
    """Every vector has length 1, so all three give the same order."""

    COSINE = "cosine"
    DOT_PRODUCT = "dot_product"
    EUCLIDEAN = "euclidean"

    def score(self, cosine: float) -> float:
        return 1 / (1 + math.sqrt(2 - 2 * cosine)) if self is Metric.EUCLIDEAN else cosine

    def cosine(self, threshold: float) -> float:
        """The least that reaches the threshold. 0 sets none."""
        if self is Metric.EUCLIDEAN and threshold > 0:
            return 1 - (1 / max(threshold, 1 / 4) - 1) ** 2 / 2
        return -2 if self is Metric.EUCLIDEAN else threshold or -2


class VectorAlgorithm(StrEnum):
    """All but `flat` allow the one approximate method that there is."""

    AUTO = "auto"
    FLAT = "flat"
    BQ = "bq"
    HNSW = "hnsw"
    IVF = "ivf"
    PQ = "pq"
    OPQ = "opq"
    SQ = "sq"
    QUANTIZED = "quantized"


MetricField = Annotated[
    Metric, Mark.BLANK_IS_ABSENT, Field(strict=False, description="The scale of the scores.")
]
AlgorithmField = Annotated[
    VectorAlgorithm,
    Mark.BLANK_IS_ABSENT,
    Field(strict=False, description="flat is always exact. The others are faster on much text."),
]
Threshold = Annotated[float, Field(ge=-1, le=1, description="The least score by meaning, up to 1.")]
TopK = Annotated[int, Mark.BLANK_IS_ABSENT, Field(ge=1, description="The most results to return.")]
QueryVector = Annotated[
    list[Annotated[float, Field(ge=-1e30, le=1e30)]] | None,
    Field(max_length=16_384, description="The query as a vector of the same model."),
]
Oversample = Annotated[float | None, Field(description="Has no effect.")]

NO_OVERSAMPLING = {"oversample": "enough candidates are always compared"}


class ChunkView(Result):
    chunk_index: int | None = None
    chunk_text: str | None = None
    heading: str | None = None
    heading_path: list[str] | None = None
    start_line: int | None = None
    end_line: int | None = None

    @classmethod
    def with_chunk(cls, excerpt: Excerpt | None, **fields: object) -> Self:
        if excerpt:
            fields |= {
                "chunk_index": excerpt.place,
                "chunk_text": excerpt.text,
                "heading": excerpt.headings[-1] if excerpt.headings else None,
                "heading_path": list(excerpt.headings),
                "start_line": excerpt.start_line,
                "end_line": excerpt.end_line,
            }
        return cls.model_validate(fields)


@dataclass(frozen=True, slots=True)
class Meaning:
    """A vector means nothing to another model, which may take this one's place at any time."""

    vector: Sequence[float]
    index: "VectorIndex"


async def meaning_of(query: str, given: Sequence[float] | None, scope: Scope) -> Meaning:
    index = scope.embeddings.required()
    if not given:
        check_query(query, scope)
        [vector] = await index.meanings_of([query])
        return Meaning(vector, index)
    if not any(given):
        raise Invalid("queryVector is all zeros, and so points nowhere")
    return Meaning(given, index)


def check_depth(offset: int, top_k: int, scope: Scope) -> int:
    """Returns how many hits must be ranked to fill the page."""
    check_page_size(offset + top_k, scope, "offset plus topK" if offset else "topK")
    return offset + top_k


def about_pending(count: int) -> list[str]:
    what = "1 document is" if count == 1 else f"{count:,} documents are"
    return [f"{what} not embedded yet, and so not found by meaning"] if count else []
