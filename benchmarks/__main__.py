"""The benchmark command: `python -m benchmarks`."""

import shutil
from collections.abc import Callable
from pathlib import Path

import click

from benchmarks import runs, semantic
from benchmarks.report import (
    LARGE,
    MEILISEARCH,
    OURS,
    POSTGRES,
    SDK,
    SEMANTIC,
    VECTORS,
    WHOOSH,
    figures_table,
    targets_table,
)
from tests.support.postgres_cluster import postgres_programs

_RUNS = (OURS, MEILISEARCH, WHOOSH, SDK, LARGE, POSTGRES)
_SEMANTIC_RUNS = (SEMANTIC, VECTORS)


@click.command()
@click.option(
    "--only",
    type=click.Choice(_RUNS + _SEMANTIC_RUNS),
    multiple=True,
    help="Run only this benchmark. Repeatable.",
)
@click.option(
    "--url",
    help="Also measure the server at this URL, which must have MDDB's REST API. It is written to.",
)
@click.option("--documents", default=20_000, type=click.IntRange(2000), show_default=True)
@click.option("--queries", default=1000, type=click.IntRange(100, 10_000), show_default=True)
@click.option(
    "--meilisearch", "program", default="meilisearch", help="Path of the Meilisearch binary."
)
@click.option("--data", envvar="MDDBD_TEST_DATA", type=click.Path(exists=True, path_type=Path))
def main(
    only: tuple[str, ...],
    url: str | None,
    documents: int,
    queries: int,
    program: str,
    data: Path | None,
) -> None:
    """Measure mddbd and its peers, one at a time. Leave the machine otherwise idle."""
    inputs = runs.Inputs(documents, queries, data)
    program_path = shutil.which(program)
    available: dict[str, Callable[[], runs.Figures]] = {
        OURS: lambda: runs.mddbd(inputs),
        MEILISEARCH: lambda: runs.meilisearch(
            inputs, str(Path(program_path or program).absolute())
        ),
        WHOOSH: lambda: runs.stock_whoosh(inputs),
        SDK: lambda: runs.sdk(inputs),
        LARGE: lambda: runs.mddbd_at_ten_times(inputs),
    }
    if postgres := postgres_programs():
        available[POSTGRES] = lambda: runs.mddbd_on_postgres(inputs, postgres)
    else:
        click.echo("Skipping PostgreSQL: it is not installed", err=True)
    if data:
        available[SEMANTIC] = lambda: semantic.relevance(data)
        available[VECTORS] = lambda: semantic.at_scale(data, 10 * documents)
    chosen = {name: run for name, run in available.items() if name in only or not only}
    if url:
        chosen[url] = lambda: runs.at_url(inputs, url)
    if not program_path and MEILISEARCH in chosen:
        del chosen[MEILISEARCH]
        click.echo(f"Skipping Meilisearch: there is no program {program}", err=True)
    if data is None:
        click.echo(
            "Skipping the corpus, Cranfield and semantic search: MDDBD_TEST_DATA is unset", err=True
        )

    figures = {}
    for name, run in chosen.items():
        click.echo(f"Measuring {name}", err=True)
        figures[name] = run()
    for is_semantic in (False, True):
        if group := {
            name: measured
            for name, measured in figures.items()
            if (name in _SEMANTIC_RUNS) == is_semantic
        }:
            click.echo(figures_table(group))
    click.echo(targets_table(figures))


main()
