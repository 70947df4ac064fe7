"""Markdown tables of the measured figures, and of how they compare with the targets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from benchmarks.runs import Figures

OURS, LARGE, MEILISEARCH, WHOOSH, SDK = "mddbd", "mddbd-10x", "meilisearch", "whoosh", "sdk"
POSTGRES, SEMANTIC, VECTORS = "mddbd-postgres", "meaning", "vectors"

_P50, _P99 = "search p50 ms", "search p99 ms"
_HYBRID = "hybrid nDCG@10"


class Target(NamedTuple):
    figure: tuple[str, str]
    """The name of a run, and of one of its figures."""
    divisor: tuple[str, str] | None
    at_most: float | None = None
    at_least: float | None = None


def _ratio(run: str, other: str, name: str, **bound: float) -> Target:
    return Target((run, name), (other, name), **bound)


TARGETS = (
    *(_ratio(OURS, MEILISEARCH, name, at_most=1) for name in (_P50, _P99)),
    *(_ratio(WHOOSH, OURS, name, at_least=25) for name in (_P50, _P99)),
    *(_ratio(OURS, MEILISEARCH, f"corpus {name}", at_most=0.25) for name in (_P50, _P99)),
    _ratio(OURS, MEILISEARCH, "load documents/s", at_least=5),
    Target((OURS, "search p99 ms during a load"), (OURS, _P99), at_most=5),
    Target((OURS, "single writes/s"), None, at_least=1000),
    _ratio(OURS, SDK, "tool calls/s", at_least=2),
    Target((OURS, "memory MiB"), None, at_most=200),
    Target((OURS, "disk / text"), None, at_most=4),
    *(_ratio(LARGE, OURS, name, at_most=7) for name in (_P50, _P99)),
    _ratio(LARGE, OURS, "load s", at_most=12),
    _ratio(LARGE, OURS, "memory MiB", at_most=3),
    *(Target((run, "restart s"), None, at_most=1.5) for run in (OURS, LARGE)),
    Target((OURS, "Cranfield nDCG@10"), None, at_least=0.385),
    Target((SEMANTIC, _HYBRID), None, at_least=0.41),
    *(
        Target((SEMANTIC, _HYBRID), (SEMANTIC, f"{method} nDCG@10"), at_least=1)
        for method in ("words", "meaning")
    ),
    Target((VECTORS, "recall@10"), None, at_least=0.95),
    Target((VECTORS, "default p50 ms"), (VECTORS, "exact p50 ms"), at_most=0.2),
)


def figures_table(runs: Mapping[str, Figures]) -> str:
    names = dict.fromkeys(name for figures in runs.values() for name in figures)
    rows = ([name, *(_number(figures.get(name)) for figures in runs.values())] for name in names)
    return _table(["", *runs], rows)


def targets_table(runs: Mapping[str, Figures]) -> str:
    known = {(run, name): value for run, figures in runs.items() for name, value in figures.items()}
    rows = []
    for figure, divisor, at_most, at_least in TARGETS:
        if figure in known and (divisor is None or divisor in known):
            value = known[figure] / (known[divisor] if divisor else 1)
            is_met = (at_least or 0) <= value <= (at_most or value)
            bound = f"at most {at_most:g}" if at_most else f"at least {at_least:g}"
            rows.append([_label(figure, divisor), _number(value), bound, "yes" if is_met else "NO"])
    return _table(["Measure", "Measured", "Target", "Met"], rows)


def _label(figure: tuple[str, str], divisor: tuple[str, str] | None) -> str:
    run, name = figure
    if divisor is None:
        return f"{name}: {run}"
    return f"{name}: {run} ÷ {divisor[0] if divisor[1] == name else divisor[1]}"


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
