"""`mddbd export`: write a collection as NDJSON or as a zip archive."""

import asyncio
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import click

from config.settings import Settings
from mddbd.cli.common import (
    json_option,
    load_settings_of_existing,
    printable,
    settings_options,
    warn,
)
from mddbd.cli.database import build_request, print_json, with_database
from mddbd.operations.base import Caller, Database, Result
from mddbd.operations.transfer.export import ExportDocuments, Exporter, export_documents
from storage.db.file_locks import SIDE_SUFFIXES, is_backup, side_path
from storage.db.files import copy_access, fsync_path, private_opener
from storage.errors import NotFound
from storage.files import fsync


class ExportReport(Result):
    collection: str
    exported: int
    attachments: int | None


@click.command("export")
@click.argument(
    "file", default="-", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path)
)
@click.option("--collection", required=True, help="The collection to export.")
@click.option(
    "--format",
    "export_format",
    type=click.Choice(["ndjson", "zip"]),
    help="Output format.  [default: zip if FILE ends in .zip, otherwise ndjson]",
)
@click.option(
    "--meta",
    metavar="NAME=VALUE",
    multiple=True,
    help="Export only documents with this meta value. Repeatable.",
)
@click.option("--no-attachments", is_flag=True, help="Leave out the files that documents link to.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@json_option
@settings_options()
@click.pass_context
def export_command(
    context: click.Context,
    file: Path,
    collection: str,
    export_format: str | None,
    meta: tuple[str, ...],
    no_attachments: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Export a collection to FILE, or to stdout.

    NDJSON includes each document's meta and timestamps, and `mddbd import` can read it. A zip
    archive holds no meta. Both include the attachments that the documents link to.
    """
    settings = load_settings_of_existing(context)
    export_format = export_format or ("zip" if file.suffix.lower() == ".zip" else "ndjson")
    request = build_request(
        ExportDocuments,
        {
            "collection": collection,
            "format": export_format,
            "filter_meta": _parse_meta_filter(meta),
            "attachments": not no_attachments,
        },
    )
    to_stdout = str(file) == "-"
    if not to_stdout:
        _check_target(file, settings, force=force)
    elif as_json or (export_format == "zip" and sys.stdout.isatty()):
        raise click.UsageError("name a FILE to export to")

    async def export(database: Database, caller: Caller) -> ExportReport:
        first_page = await database.call(export_documents, request, caller)
        if first_page.hint and not first_page.documents:
            raise NotFound(first_page.hint)
        if first_page.hint:
            warn(first_page.hint)
        exporter = Exporter(request, database, caller)
        with nullcontext(sys.stdout.buffer) if to_stdout else _atomic_write(file) as output:
            async for chunk in exporter.chunks(first_page):
                await asyncio.to_thread(output.write, chunk)
                if sys.stderr.isatty() and not to_stdout:
                    click.echo(f"{exporter.documents:,}\r", nl=False, err=True)
            output.flush()
        return ExportReport(
            collection=collection,
            exported=exporter.documents,
            attachments=exporter.attachments or None,
        )

    report = with_database(settings, export, read_only=True)
    if as_json:
        print_json(report)
    elif not to_stdout:
        files = f", with {report.attachments:,} attached" if report.attachments else ""
        click.echo(printable(f"{collection}: {report.exported:,} exported to {file}{files}"))


def _parse_meta_filter(pairs: tuple[str, ...]) -> dict[str, list[str]]:
    values_by_name: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or pair != printable(pair):
            raise click.UsageError(f"--meta takes NAME=VALUE in UTF-8, not {pair!a}")
        values_by_name.setdefault(name, []).append(value)
    return values_by_name


def _check_target(file: Path, settings: Settings, *, force: bool) -> None:
    name, real = printable(str(file)), file.resolve()
    if real in [side_path(settings.path, suffix) for suffix in ("", *SIDE_SUFFIXES)]:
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
def _atomic_write(file: Path) -> Iterator[BinaryIO]:
    """Write to a temporary file and rename it, so that a failure leaves no partial export."""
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
            fsync_path(real.parent)
    finally:
        partial.unlink(missing_ok=True)
