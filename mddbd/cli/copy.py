"""`mddbd copy`: copy a whole database between SQLite and PostgreSQL."""

import re
import sys
from pathlib import Path

import click

from config.values import validate_postgres_url, without_credentials
from mddbd.cli.common import json_option, printable, run, warn
from mddbd.cli.database import print_json
from mddbd.operations.backup import path_to_text
from mddbd.operations.base import Result
from storage.backup.copy import DatabaseLocation, copy_database

# An argument that may hold a password must not be treated as a path, since errors quote paths.
_LOOKS_LIKE_URL = re.compile(r"://|^postgres(ql)?:|password=", re.IGNORECASE)
_PROGRESS_STEPS = 100


class CopyReport(Result):
    source: str
    target: str
    tables: dict[str, int]
    """The number of rows copied, by table."""
    warnings: list[str] | None


def _parse_location(
    _context: click.Context, _parameter: click.Parameter, argument: str
) -> DatabaseLocation:
    if not argument:
        raise click.BadParameter("it must not be empty")
    if not _LOOKS_LIKE_URL.search(argument):
        return Path(argument)
    try:
        return validate_postgres_url(argument)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("copy", context_settings={"allow_extra_args": True})
@click.argument("source", metavar="FROM", callback=_parse_location)
@click.argument("target", metavar="TO", callback=_parse_location)
@json_option
@click.pass_context
def copy_command(
    context: click.Context, source: DatabaseLocation, target: DatabaseLocation, as_json: bool
) -> None:
    """Copy a whole database between SQLite and PostgreSQL.

    FROM and TO are each a file path or a postgresql:// URL, whose password may come from PGPASSWORD
    or ~/.pgpass. The target must be new, and is verified after the copy.
    """
    if context.args:  # click's own error would quote the arguments, which may hold a password.
        raise click.UsageError("it takes only FROM and TO: put a URL in quotes")
    with click.progressbar(
        length=_PROGRESS_STEPS, file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:
        rows, warnings = run(
            copy_database(
                source,
                target,
                lambda fraction: bar.update(int(fraction * _PROGRESS_STEPS) - bar.pos),
            )
        )
    report = CopyReport(
        source=_display_name(source),
        target=_display_name(target),
        tables=rows,
        warnings=warnings or None,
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


def _display_name(location: DatabaseLocation) -> str:
    return path_to_text(location if isinstance(location, Path) else without_credentials(location))
