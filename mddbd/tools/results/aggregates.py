"""Counts and lists of meta as tools return them."""

from mddbd.operations.search.aggregation import (
    Aggregate,
    Aggregation,
    Bucket,
    GetMetaKeys,
    MetaKeys,
)
from mddbd.tools.results.budget import Json, marked, most_that_fit
from mddbd.tools.results.documents import clipped, rfc_3339

_FEWEST_VALUES = 3
"""Names are left for the next page before their values are cut below this."""


def aggregation(request: Aggregate, result: Aggregation, budget: int) -> Json:
    summary = result.model_dump(by_alias=True, exclude_none=True, exclude={"facets", "histograms"})
    facets = {
        name: [{"value": clipped(each.value), "count": each.count} for each in values]
        for name, values in (result.facets or {}).items()
    }
    histograms = {
        name: list(map(_bucket, each)) for name, each in (result.histograms or {}).items()
    }
    longest = max(map(len, (*facets.values(), *histograms.values())), default=0)

    def page(count: int) -> Json:
        cut = summary | {
            kind: {name: items[:count] for name, items in lists.items()}
            for kind, lists in (("facets", facets), ("histograms", histograms))
            if lists
        }
        if count >= longest:
            return cut
        hint = "the lists are cut: call again with next_offset as offset"
        return marked(cut | {"next_offset": request.offset + count}, hint)

    return page(max(1, most_that_fit(longest, page, budget)))


def meta_keys(request: GetMetaKeys, result: MetaKeys, budget: int) -> Json:
    names = list(result.meta)
    totals = {name: len(each) for name, each in result.meta.items()} | (result.value_counts or {})
    values = {name: list(map(clipped, each)) for name, each in result.meta.items()}

    def page(name_count: int, value_count: int) -> Json:
        meta = {name: values[name][:value_count] for name in names[:name_count]}
        cut: Json = {"meta": meta} | ({"hint": result.hint} if result.hint else {})
        if counts := {name: totals[name] for name in meta if totals[name] > len(meta[name])}:
            hint = "the names in valueCounts have more values: page through them with aggregate"
            cut = marked(cut | {"valueCounts": counts}, hint)
        if name_count < len(names) or result.next_offset:
            hint = "there are more names: call again with next_offset as offset"
            cut = marked(cut | {"next_offset": request.offset + name_count}, hint)
        return cut

    fitting = most_that_fit(len(names), lambda count: page(count, _FEWEST_VALUES), budget)
    name_count = min(max(1, fitting), len(names))
    longest = max(map(len, values.values()), default=0)
    return page(name_count, most_that_fit(longest, lambda count: page(name_count, count), budget))


def _bucket(bucket: Bucket) -> Json:
    span = {"from": rfc_3339(bucket.start), "to": rfc_3339(bucket.end)}
    return {"key": bucket.key, **span, "count": bucket.count}
