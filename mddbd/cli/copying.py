"""`mddbd copy`."""

import re
import sys
from pathlib import Path

import click

from config.values import checked_postgres_url, without_credentials
from mddbd.cli.options import json_option
from mddbd.cli.running import run
from mddbd.cli.terminal import print_json, printable, warn
from mddbd.operations.operation import Result
from mddbd.operations.server.backups import as_text
from storage.copying.copier import copy
from storage.copying.ends import Place

# Whatever may hold a password must not be taken for a path, which errors quote.
_MEANT_AS_URL = re.compile(r"://|^postgres(ql)?:|password=", re.IGNORECASE)
_STEPS = 100


class CopyReport(Result):
    source: str
    target: str
    tables: dict[str, int]
    """The rows of each."""
    warnings: list[str] | None


def _place(_context: click.Context, _parameter: click.Parameter, given: str) -> Place:
    if not given:
        raise click.BadParameter("it must not be empty")
    if not _MEANT_AS_URL.search(given):
        return Path(given)
    try:
        return checked_postgres_url(given)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("copy", context_settings={"allow_extra_args": True})
@click.argument("source", metavar="FROM", callback=_place)
@click.argument("target", metavar="TO", callback=_place)
@json_option
@click.pass_context
def copy_command(context: click.Context, source: Place, target: Place, as_json: bool) -> None:
    """Copy a whole database, between SQLite and PostgreSQL.

    Each is a path or a postgresql:// URL, whose password may be left to PGPASSWORD or ~/.pgpass.
    The target must be new, and is verified.
    """
    if context.args:  # click's own complaint would quote them.
        raise click.UsageError("it takes only FROM and TO: put a URL in quotes")
    with click.progressbar(length=_STEPS, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        rows, warnings = run(
            copy(source, target, lambda share: bar.update(int(share * _STEPS) - bar.pos))
        )
    report = CopyReport(
        source=_shown(source), target=_shown(target), tables=rows, warnings=warnings or None
    )
    for warning in warnings:
        warn(warning)
    if as_json:
        print_json(report)
    else:
        click.echo(
            f"copied {rows['documents']:,} documents to {printable(report.target)}, and verified "
            f"{sum(rows.values()):,} rows"
        )


def _shown(place: Place) -> str:
    return as_text(place if isinstance(place, Path) else without_credentials(place))
