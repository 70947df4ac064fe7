"""Markdown tables of the measured figures, and of how they compare with the targets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from benchmarks.commands import BASELINE, COMMANDS
from benchmarks.grep import SEARCHES
from benchmarks.measures import Table
from benchmarks.scale import MANY, ONE


class Figure(NamedTuple):
    """Identifies one measured number."""

    benchmark: str
    column: str
    name: str


class Target(NamedTuple):
    """A bound on a figure, or on its ratio to another."""

    figure: Figure
    divisor: Figure | None = None
    at_most: float | None = None
    at_least: float | None = None


def _ratio(benchmark: str, column: str, other: str, name: str, **bound: float) -> Target:
    return Target(Figure(benchmark, column, name), Figure(benchmark, other, name), **bound)


def _speedup(benchmark: str, name: str, at_least: float) -> Target:
    """Compare a latency with that of Meilisearch, whose only format is snippets."""
    peer = Figure(benchmark, "meilisearch", name.replace("passages", "snippets"))
    return Target(peer, Figure(benchmark, "mddbd", name), at_least=at_least)


def _ours(name: str) -> Figure:
    return Figure("generated", "mddbd", name)


def _growth(name: str, at_most: float) -> Target:
    return Target(Figure("large", "mddbd-10x", name), _ours(name), at_most=at_most)


_P50, _P99 = "snippets p50 ms", "snippets p99 ms"

TARGETS = (
    Target(Figure("aws", "full-text", "answered %"), at_least=78),
    Target(Figure("aws", "full-text", "median characters"), at_most=4000),
    Target(Figure("aws", "full-text", "nDCG@10"), at_least=0.78),
    Target(Figure("aws", "reranked", "nDCG@10"), at_least=0.81),
    Target(Figure("aws", "reranked", "median ms"), at_most=500),
    Target(Figure("aws", "full-text", "index / text"), at_most=0.6),
    Target(Figure("xquad", "worst", "answered %"), at_least=92),
    Target(Figure("xquad", "worst", "most characters"), at_most=4000),
    Target(Figure("relevance", "mean", "nDCG@10 / BM25"), at_least=1.04),
    Target(Figure("relevance", "worst", "nDCG@10 / BM25"), at_least=1),
    Target(Figure("hybrid", "mean", "nDCG@10 / BM25"), at_least=1.15),
    _speedup("opensearch", "passages p50 ms", 8),
    _speedup("opensearch", "passages p99 ms", 8),
    _speedup("opensearch", "load s", 7),
    *(_speedup("generated", name, 1) for name in ("passages p50 ms", _P50, _P99)),
    _speedup("generated", "load s", 5),
    _ratio("generated", "mddbd", "sdk", "tool calls/s", at_least=2.5),
    *(Target(_ours(name), at_most=0.44) for name in ("get p50 ms", "repeated get p50 ms")),
    Target(_ours("snippets p99 ms during a load"), _ours(_P99), at_most=5),
    Target(_ours("single writes/s"), at_least=1800),
    Target(_ours("memory MiB"), at_most=200),
    Target(_ours("disk / text"), at_most=4),
    Target(_ours("restart s"), at_most=1.5),
    *(_ratio("commands", name, BASELINE, "ms", at_most=3) for name in COMMANDS),
    *(_ratio("grep", "mddbd", "ripgrep", name, at_most=2) for name in SEARCHES),
    *(
        _ratio("audit", "audit on", "audit off", f"{name} CPU µs", at_most=1.1)
        for name in ("get", "search")
    ),
    Target(Figure("history", "mddbd", "MB after the edits"), at_most=3),
    Target(Figure("history", "mddbd", "slowest revision read ms"), at_most=20),
    Target(
        Figure("history", "mddbd", "MB after the purge"),
        Figure("history", "mddbd", "MB before a purge"),
        at_most=0.1,
    ),
    Target(Figure("grep", "mddbd", "health p99 ms meanwhile"), at_most=20),
    *(Target(Figure("whoosh", "whoosh", name), _ours(name), at_least=25) for name in (_P50, _P99)),
    *(_growth(name, 7) for name in (_P50, _P99)),
    _growth("load s", 12),
    _growth("memory MiB", 3),
    Target(Figure("large", "mddbd-10x", "restart s"), at_most=1.5),
    *(
        Target(Figure("move", column, "longest other write ms"), at_most=500)
        for column in ("stored", "write-back")
    ),
    Target(
        Figure("postgres", "mddbd-postgres", "snippets p99 ms beside a load"),
        Figure("postgres", "mddbd-postgres", _P99),
        at_most=5,
    ),
    _ratio("scale", MANY, ONE, "load s", at_most=12),
    _ratio("scale", MANY, ONE, "passages p50 ms", at_most=5),
    _ratio("scale", MANY, ONE, "questions p50 ms", at_most=5),
    _ratio("scale", MANY, ONE, "memory MiB", at_most=3),
    Target(Figure("scale", MANY, "longest health ms in the load"), at_most=100),
    Target(Figure("scale", "longest health ms", "any operation"), at_most=100),
    Target(Figure("scale", "failures", "any operation"), at_most=0),
    Target(Figure("vectors", "mddbd", "recall@10"), at_least=0.95),
    Target(Figure("vectors", "mddbd", "out-of-domain recall@10"), at_least=0.95),
    Target(Figure("vectors", "mddbd", "memory MiB"), at_most=250),
    Target(Figure("vectors", "mddbd", "restart s"), at_most=1.5),
    Target(
        Figure("vectors", "mddbd", "default p50 ms"),
        Figure("vectors", "mddbd", "exact p50 ms"),
        at_most=0.2,
    ),
)


def figures_table(benchmark: str, table: Table) -> str:
    names = dict.fromkeys(name for figures in table.values() for name in figures)
    rows = ([name, *(_number(figures.get(name)) for figures in table.values())] for name in names)
    return _markdown_table([benchmark, *table], rows)


def targets_table(tables: Mapping[str, Table]) -> str:
    """List the targets whose figures were measured."""
    known = {
        Figure(benchmark, column, name): value
        for benchmark, table in tables.items()
        for column, figures in table.items()
        for name, value in figures.items()
    }
    rows = []
    for figure, divisor, at_most, at_least in TARGETS:
        if figure in known and (divisor is None or divisor in known):
            value = known[figure] / (known[divisor] if divisor else 1)
            is_met = (at_least or 0) <= value <= (value if at_most is None else at_most)
            bound = f"at least {at_least:g}" if at_most is None else f"at most {at_most:g}"
            label = " ÷ ".join(f"{part.column} {part.name}" for part in (figure, divisor) if part)
            rows.append([figure.benchmark, label, _number(value), bound, "yes" if is_met else "NO"])
    return _markdown_table(["Benchmark", "Measure", "Measured", "Target", "Met"], rows)


def _number(value: float | None) -> str:
    if value is None:
        return ""
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.4g}" if 1 <= value < 2 else f"{value:.3g}"


def _markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
