"""`mddbd export`.

`mddbd copy`.
"""

import asyncio
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import click

from config.settings import Settings
from config.values import checked_postgres_url, without_credentials
from mddbd.cli.common import (
    json_option,
    print_json,
    printable,
    request_from,
    run,
    settings_of_existing,
    settings_options,
    warn,
    with_database,
)
from mddbd.operations.backup import as_text
from mddbd.operations.base import Caller, Database, Result
from mddbd.operations.transfer.export import Export, Exporter, export_documents
from storage.backup.copy import Place, copy
from storage.db.file_locks import SIDE_SUFFIXES, beside, is_backup
from storage.db.files import copy_access, private_opener, sync
from storage.errors import NotFound
from storage.files import fsync


class Report(Result):
    collection: str
    exported: int


@click.command("export")
@click.argument(
    "file", default="-", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path)
)
@click.option("--collection", required=True, help="The collection to export.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["ndjson", "zip"]),
    help="Default: zip if FILE ends in .zip, else ndjson.",
)
@click.option(
    "--meta", metavar="NAME=VALUE", multiple=True, help="Only documents with it. Repeatable."
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@json_option
@settings_options()
@click.pass_context
def export_command(
    context: click.Context,
    file: Path,
    collection: str,
    kind: str | None,
    meta: tuple[str, ...],
    force: bool,
    as_json: bool,
) -> None:
    """Write a collection to FILE, or to stdout.

    NDJSON has each document's meta and times, and `mddbd import` reads it. A zip has only texts.
    """
    settings = settings_of_existing(context)
    kind = kind or ("zip" if file.suffix.lower() == ".zip" else "ndjson")
    request = request_from(
        Export, {"collection": collection, "format": kind, "filter_meta": _filter_of(meta)}
    )
    to_stdout = str(file) == "-"
    if not to_stdout:
        _check_target(file, settings, force=force)
    elif as_json or (kind == "zip" and sys.stdout.isatty()):
        raise click.UsageError("name a FILE to export to")

    async def export(database: Database, caller: Caller) -> Report:
        first = await database.call(export_documents, request, caller)
        if first.hint and not first.documents:
            raise NotFound(first.hint)
        if first.hint:
            warn(first.hint)
        exporter = Exporter(request, database, caller)
        with nullcontext(sys.stdout.buffer) if to_stdout else _whole_or_absent(file) as output:
            async for chunk in exporter.chunks(first):
                await asyncio.to_thread(output.write, chunk)
                if sys.stderr.isatty() and not to_stdout:
                    click.echo(f"{exporter.documents:,}\r", nl=False, err=True)
            output.flush()
        return Report(collection=collection, exported=exporter.documents)

    report = with_database(settings, export, only_reads=True)
    if as_json:
        print_json(report)
    elif not to_stdout:
        click.echo(printable(f"{collection}: {report.exported:,} exported to {file}"))


def _filter_of(pairs: tuple[str, ...]) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or pair != printable(pair):
            raise click.UsageError(f"--meta takes NAME=VALUE in UTF-8, not {pair!a}")
        wanted.setdefault(name, []).append(value)
    return wanted


def _check_target(file: Path, settings: Settings, *, force: bool) -> None:
    name, real = printable(str(file)), file.resolve()
    if real in [beside(settings.path, suffix) for suffix in ("", *SIDE_SUFFIXES)]:
        raise click.ClickException(f"{name} belongs to the database: choose another name")
    if is_backup(real):
        raise click.ClickException(
            f"{name} is a backup, which is never replaced: name another file"
        )
    if not real.parent.is_dir():
        raise click.ClickException(f"there is no folder for {name}")
    if file.exists() and not file.is_file():
        raise click.ClickException(f"{name} is not a plain file: leave it out, and redirect stdout")
    if file.exists() and not force:
        raise click.ClickException(f"{name} exists: choose another name, or add --force")


@contextmanager
def _whole_or_absent(file: Path) -> Iterator[BinaryIO]:
    real = file.resolve()
    partial = real.with_name(f".mddbd-export-{secrets.token_hex(4)}")
    is_replacing = real.exists()
    try:
        with open(partial, "xb", opener=private_opener if is_replacing else None) as output:
            if is_replacing:
                copy_access(real, partial)
            yield output
            output.flush()
            fsync(output.fileno())
        partial.replace(real)
        with suppress(PermissionError):  # A folder may allow writing, and not reading.
            sync(real.parent)
    finally:
        partial.unlink(missing_ok=True)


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
