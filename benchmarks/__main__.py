import shutil
from collections.abc import Callable
from pathlib import Path

import click

from benchmarks import meaning, runs
from benchmarks.report import (
    LARGE,
    MEANING,
    MEILISEARCH,
    OURS,
    POSTGRES,
    SDK,
    VECTORS,
    WHOOSH,
    figures_table,
    targets_table,
)
from tests.support.postgres_cluster import postgres_programs

_RUNS = (OURS, MEILISEARCH, WHOOSH, SDK, LARGE, POSTGRES)
_RUNS_BY_MEANING = (MEANING, VECTORS)


@click.command()
@click.option(
    "--only", type=click.Choice(_RUNS + _RUNS_BY_MEANING), multiple=True, help="Measure only these."
)
@click.option(
    "--url", help="Also measure this server, which has MDDB's REST API. It is written to."
)
@click.option("--documents", default=20_000, type=click.IntRange(2000), show_default=True)
@click.option("--queries", default=1000, type=click.IntRange(100, 10_000), show_default=True)
@click.option("--meilisearch", "program", default="meilisearch", help="The path of its program.")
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
    found = shutil.which(program)
    available: dict[str, Callable[[], runs.Figures]] = {
        OURS: lambda: runs.mddbd(inputs),
        MEILISEARCH: lambda: runs.meilisearch(inputs, str(Path(found or program).absolute())),
        WHOOSH: lambda: runs.stock_whoosh(inputs),
        SDK: lambda: runs.sdk(inputs),
        LARGE: lambda: runs.mddbd_at_ten_times(inputs),
    }
    if postgres := postgres_programs():
        available[POSTGRES] = lambda: runs.mddbd_on_postgres(inputs, postgres)
    else:
        click.echo("Leaving out PostgreSQL: it is not installed", err=True)
    if data:
        available[MEANING] = lambda: meaning.relevance(data)
        available[VECTORS] = lambda: meaning.at_scale(data, 10 * documents)
    chosen = {name: run for name, run in available.items() if name in only or not only}
    if url:
        chosen[url] = lambda: runs.at_url(inputs, url)
    if not found and MEILISEARCH in chosen:
        del chosen[MEILISEARCH]
        click.echo(f"Leaving out Meilisearch: there is no program {program}", err=True)
    if data is None:
        click.echo(
            "Leaving out the corpus, Cranfield and meaning: MDDBD_TEST_DATA is unset", err=True
        )

    figures = {}
    for name, run in chosen.items():
        click.echo(f"Measuring {name}", err=True)
        figures[name] = run()
    for are_by_meaning in (False, True):
        if some := {n: f for n, f in figures.items() if (n in _RUNS_BY_MEANING) == are_by_meaning}:
            click.echo(figures_table(some))
    click.echo(targets_table(figures))


main()
