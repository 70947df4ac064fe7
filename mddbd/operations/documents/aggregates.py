"""Aggregations: facet counts by meta, date histograms, and the meta names in a collection."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.fields import (
    AnyCollection,
    Collection,
    DocumentFilters,
    Offset,
    fair_share,
)
from mddbd.operations.hints import hint_if_unknown
from mddbd.operations.paging import CappedPage, SearchLimit, cap_limit
from mddbd.operations.passages import FacetValue
from storage.errors import Invalid, TimedOut
from storage.read.aggregates import FacetOrder, HistogramInterval, TimestampField
from storage.read.facets import choose_facets
from storage.read.selection import Selection

_MAX_FACETS = 32
_MAX_LISTED_VALUES = 20_000


class FacetRequest(Request):
    field: Annotated[str, FieldMark.SHORTHAND] = Field(description="A meta field.")
    order_by: Annotated[FacetOrder, FieldMark.BLANK_IS_ABSENT] = Field(
        FacetOrder.COUNT, strict=False, description="The order of its values."
    )


class HistogramRequest(Request):
    field: Annotated[TimestampField, FieldMark.SHORTHAND] = Field(
        strict=False, description="The timestamp to count by."
    )
    interval: Annotated[HistogramInterval, FieldMark.BLANK_IS_ABSENT] = Field(
        HistogramInterval.MONTH, strict=False, description="The width of a bucket."
    )


class AggregateDocuments(DocumentFilters):
    collection: Collection
    facets: list[FacetRequest] = Field([], max_length=_MAX_FACETS, description="Counts by meta.")
    histograms: list[HistogramRequest] = Field(
        [], max_length=len(TimestampField), description="Counts by date."
    )
    max_facet_size: SearchLimit = Field(50, description="Maximum values per facet.")
    offset: Offset = Field(0, description="Number of values and buckets to skip.")


class GetMetaKeys(Request):
    collection: Collection
    limit: Annotated[int, FieldMark.BLANK_IS_ABSENT] = Field(
        1000, ge=1, description="Maximum values per name."
    )
    offset: Offset = Field(0, description="Number of names to skip.")


class SuggestFacets(Request):
    collection: AnyCollection = None


class FacetNames(Result):
    facets: list[str]


class HistogramBucket(Result):
    key: str
    start: int = Field(serialization_alias="from")
    end: int = Field(serialization_alias="to")
    count: int


class AggregationResult(CappedPage):
    collection: str
    total_docs: int
    facets: dict[str, list[FacetValue]] | None
    histograms: dict[str, list[HistogramBucket]] | None
    duration_ms: float
    hint: str | None


class MetaKeys(Result):
    meta: dict[str, list[str]]
    value_counts: dict[str, int] | None
    """The total number of values of each name whose list is truncated."""
    next_offset: int | None
    hint: str | None


@operation(Access.READ)
async def aggregate(request: AggregateDocuments, context: OperationContext) -> AggregationResult:
    """Count a collection's documents by the values of their meta, or by date."""
    _check_distinct("facets", [facet.field for facet in request.facets])
    _check_distinct("histograms", [histogram.field for histogram in request.histograms])
    request, cap = cap_limit(request, "max_facet_size", context)
    started = time.perf_counter()
    selection = request.selection([request.collection])
    async with counting_timeout("ask for fewer facets, or filter by meta", context):
        selection = await context.store.documents.resolve(selection)
        total = await context.store.documents.count(selection)
        facets = {
            facet.field: await _count_facet(facet, selection, request, context)
            for facet in request.facets
        }
        histograms = {
            histogram.field.value: (await _count_histogram(histogram, selection, context))[
                request.offset :
            ]
            for histogram in request.histograms
        }
    return AggregationResult(
        collection=request.collection,
        total_docs=total,
        limit=cap.limit,
        limit_capped=cap.limit_capped,
        facets=facets or None,
        histograms=histograms or None,
        duration_ms=round((time.perf_counter() - started) * 1000, 3),
        hint=None if total else await hint_if_unknown(request.collection, context),
    )


@operation(Access.READ)
async def get_meta_keys(request: GetMetaKeys, context: OperationContext) -> MetaKeys:
    """List the meta field names in a collection, each with its values."""
    page_size = context.settings.max_page_size
    selection, aggregates = Selection([request.collection]), context.store.aggregates
    async with counting_timeout("aggregate one meta field", context):
        counts = await aggregates.meta_names(selection, limit=page_size + 1, offset=request.offset)
        names = list(counts)[:page_size]
        limit = min(request.limit, fair_share([counts[name] for name in names], _MAX_LISTED_VALUES))
        values = await aggregates.meta_values(selection, names, limit=limit)
    return MetaKeys(
        meta=values,
        value_counts={name: counts[name] for name in names if counts[name] > limit} or None,
        next_offset=request.offset + page_size if len(counts) > page_size else None,
        hint=None if names else await hint_if_unknown(request.collection, context),
    )


@operation(Access.READ)
async def suggest_facets(request: SuggestFacets, context: OperationContext) -> FacetNames:
    """List the meta fields that make useful facets, best first."""
    store, selection = context.store, Selection(context.readable(request.collection))
    async with counting_timeout("name one collection", context):
        names = await choose_facets(store.reader, store.documents, selection)
    return FacetNames(facets=names[:_MAX_FACETS])


@asynccontextmanager
async def counting_timeout(suggestion: str, context: OperationContext) -> AsyncIterator[None]:
    """Limit the time of a query that reads a whole collection."""
    seconds = context.settings.fts_timeout
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise TimedOut(
            f"counting took more than {seconds:g} seconds: {suggestion}, or raise MDDB_FTS_TIMEOUT"
        ) from None


def _check_distinct(name: str, fields: list[str]) -> None:
    if len(set(fields)) < len(fields):
        raise Invalid(f"{name} names a field twice, and the response has one list for each field")


async def _count_facet(
    facet: FacetRequest,
    selection: Selection,
    request: AggregateDocuments,
    context: OperationContext,
) -> list[FacetValue]:
    counts = await context.store.aggregates.facet(
        selection, facet.field, facet.order_by, limit=request.max_facet_size, offset=request.offset
    )
    return [FacetValue(value=value, count=count) for value, count in counts]


async def _count_histogram(
    histogram: HistogramRequest, selection: Selection, context: OperationContext
) -> list[HistogramBucket]:
    counts = await context.store.aggregates.histogram(
        selection, histogram.field, histogram.interval
    )
    return [HistogramBucket(**period._asdict(), count=count) for period, count in counts]
