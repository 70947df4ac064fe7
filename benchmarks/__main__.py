"""The benchmark command: `python -m benchmarks`."""

import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import click

from benchmarks import (
    audit,
    commands,
    grep,
    history,
    moves,
    quality,
    scale,
    semantic,
    speed,
    workloads,
)
from benchmarks.datasets import DataSets, Unavailable
from benchmarks.measures import Figures, Table
from benchmarks.processes import SCRATCH
from benchmarks.report import figures_table, targets_table

_DEFAULT = (
    "aws",
    "xquad",
    "relevance",
    "opensearch",
    "generated",
    "grep",
    "commands",
    "audit",
    "history",
    "move",
    "hybrid",
)
_EXTRA = ("whoosh", "postgres", "large", "scale", "embedding", "vectors")


@click.command()
@click.option(
    "--only",
    type=click.Choice(_DEFAULT + _EXTRA),
    multiple=True,
    help="Run only this benchmark. Repeatable.",
)
@click.option("--all", "runs_all", is_flag=True, help=f"Also run {', '.join(_EXTRA)}.")
@click.option(
    "--url",
    help="Also measure the server at this URL, which must have MDDB's REST API. It is written to.",
)
@click.option("--documents", default=20_000, type=click.IntRange(2000), show_default=True)
@click.option("--queries", default=1000, type=click.IntRange(100, 10_000), show_default=True)
@click.option(
    "--copies",
    default=10,
    type=click.IntRange(1),
    show_default=True,
    help="How many copies of the AWS corpus `scale` loads.",
)
@click.option(
    "--meilisearch", "program", default="meilisearch", help="Path of the Meilisearch binary."
)
@click.option(
    "--data",
    "data_folder",
    envvar="MDDBD_TEST_DATA",
    type=click.Path(path_type=Path),
    help="The folder of data sets. Default: MDDBD_TEST_DATA.",
)
@click.option(
    "--cache",
    "cache_folder",
    default=SCRATCH / "benchmark-cache",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="The folder that keeps the embeddings of `hybrid` and `vectors` between runs.",
)
def main(
    only: tuple[str, ...],
    runs_all: bool,
    url: str | None,
    documents: int,
    queries: int,
    copies: int,
    program: str,
    data_folder: Path | None,
    cache_folder: Path,
) -> None:
    """Measure mddbd and its peers, one at a time. Leave the machine otherwise idle."""
    data = DataSets(data_folder)

    @cache
    def generated() -> speed.Workload:
        return speed.Workload(workloads.generated(documents), queries)

    def compare(workload: speed.Workload, *, with_writes: bool = False) -> Table:
        servers: dict[str, Callable[[], Figures]] = {
            "mddbd": partial(speed.mddbd, workload, with_writes=with_writes),
            "meilisearch": partial(speed.meilisearch, workload, program),
        }
        if url:
            servers[url] = partial(speed.at_url, workload, url, with_writes=with_writes)
        table = {}
        for server, measure in servers.items():
            try:
                table[server] = measure()
            except Unavailable as reason:
                click.echo(f"Skipping {server}: {reason}", err=True)
        return table

    def ten_times_larger() -> Table:
        workload = speed.Workload(workloads.generated(10 * documents), queries)
        workload.queries = generated().queries
        return {"mddbd-10x": speed.mddbd(workload)}

    benchmarks: dict[str, Callable[[], Table]] = {
        "aws": lambda: quality.aws(data),
        "xquad": lambda: quality.xquad(data),
        "relevance": lambda: quality.relevance(data),
        "opensearch": lambda: compare(speed.Workload(data.opensearch(), queries)),
        "generated": lambda: (
            compare(generated(), with_writes=True) | {"sdk": speed.sdk(generated())}
        ),
        "grep": lambda: grep.compare(data.aws().documents),
        "commands": lambda: commands.compare(workloads.generated(2000)),
        "audit": lambda: audit.compare(workloads.generated(2000)),
        "history": lambda: history.measure(data.opensearch()),
        "move": lambda: moves.measure(documents // 2),
        "hybrid": lambda: quality.hybrid(data, cache_folder),
        "whoosh": lambda: {"whoosh": speed.stock_whoosh(generated())},
        "postgres": lambda: {"mddbd-postgres": speed.mddbd_on_postgres(generated())},
        "large": ten_times_larger,
        "scale": lambda: scale.compare(data.aws(), copies, queries),
        "embedding": lambda: semantic.embedding(data),
        "vectors": lambda: semantic.vectors(data, 10 * documents, cache_folder),
    }
    tables = {}
    for name in only or (_DEFAULT + _EXTRA if runs_all else _DEFAULT):
        click.echo(f"Measuring {name}", err=True)
        started = time.monotonic()
        try:
            tables[name] = benchmarks[name]()
        except Unavailable as reason:
            click.echo(f"Skipping {name}: {reason}", err=True)
        else:
            click.echo(f"Measured {name} in {time.monotonic() - started:.0f} s", err=True)
            click.echo(figures_table(name, tables[name]))
    click.echo(targets_table(tables))


main()
