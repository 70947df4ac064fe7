"""`mddbd import`."""

import asyncio
import io
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, nullcontext
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import cast

import click

from config.settings import Settings
from mddbd.cli import ndjson
from mddbd.cli.options import json_option, settings_of, settings_options
from mddbd.cli.other_formats import format_to_convert, tree_of_others
from mddbd.cli.running import with_database
from mddbd.cli.terminal import print_json, printable, warn
from mddbd.converting import conversion_limits
from mddbd.operations.operation import Caller, Database, Result
from mddbd.operations.transfer.importing import (
    Exported,
    ImportDocuments,
    Imported,
    ImportFiles,
    import_documents,
    import_files,
)
from storage.conversion.converter import Converter
from storage.conversion.formats import PARSED, Source
from storage.documents import MARKDOWN_EXTENSIONS, Address, check_name, has_expired
from storage.errors import Failure, Invalid
from storage.folders.tree import Listing, Tree, is_markdown

_BATCH_DOCUMENTS = 1000
_BATCH_CHARACTERS = 4 * 1024 * 1024
_BATCH_SECONDS = 5
_MESSAGES = 10_000

_Files = dict[str, str]
"""By key, their paths in the tree."""
_Loader = Callable[[Database, Caller], Awaitable[None]]


class Report(Result):
    collection: str
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    expired: int | None = None
    failed: int = 0
    errors: list[str] = []
    warnings: list[str] = []

    def skip(self, key: str, reason: str) -> None:
        self.failed += 1
        _note(self.errors, f"{key}: skipped: {reason}")

    def count(self, batch: Imported, names: Sequence[str]) -> None:
        self.added += batch.added
        self.updated += batch.updated
        self.unchanged += batch.unchanged
        for place, warning in batch.warnings.items():
            _note(self.warnings, f"{names[place]}: {warning}")
        for place, reason in batch.errors.items():
            self.skip(names[place], reason)


def _note(messages: list[str], message: str) -> None:
    if len(messages) <= _MESSAGES:
        messages.append(printable(message) if len(messages) < _MESSAGES else "more are not listed")


@click.command("import")
@click.argument("path", type=click.Path(exists=True, allow_dash=True, path_type=Path))
@click.option("--collection", required=True, help="The collection to put the documents in.")
@click.option("--lang", help="Their language, if it is not the default one.")
@click.option(
    "--convert",
    is_flag=True,
    help="Also take a folder's HTML, PDF, DOCX, ODT, RTF, LaTeX, text, YAML and log files.",
)
@json_option
@settings_options()
@click.pass_context
def import_command(
    context: click.Context,
    path: Path,
    collection: str,
    lang: str | None,
    convert: bool,
    as_json: bool,
) -> None:
    """Load a folder, a file or an export into a collection.

    Of a folder it takes the Markdown files, each with its path as its key. A single file may be of
    any format that converts. An export, MDDB's or mddbd's, is a file that ends in .ndjson, .jsonl
    or .json, or - for stdin. Importing again changes only what differs.
    """
    settings = settings_of(context)
    try:
        Address(collection, "any", lang).check()
    except Failure as failure:
        raise click.UsageError(str(failure)) from None
    if settings.mode == "read":
        raise click.ClickException("read-only mode: import is refused (MDDB_MODE)")
    report = Report(collection=collection)
    if str(path) == "-" or (path.suffix.lower() in ndjson.EXTENSIONS and not path.is_dir()):
        with_database(settings, partial(_load_export, path, lang, settings, report))
    else:
        with_database(settings, _loader_of_files(path, lang, convert, settings, report))
    _print(report, as_json)
    context.exit(1 if report.failed else 0)


async def _load_export(
    path: Path,
    lang: str | None,
    settings: Settings,
    report: Report,
    database: Database,
    caller: Caller,
) -> None:
    opening = nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")
    with opening as file:
        lines = ndjson.read(cast(io.BufferedReader, file), settings)
        batches = _batches_of_lines(lines, lang, settings, report)
        while batch := await asyncio.to_thread(next, batches, None):
            request = ImportDocuments(collection=report.collection, documents=list(batch.values()))
            names = [f"line {number}" for number in batch]
            report.count(await database.call(import_documents, request, caller), names)
            if sys.stderr.isatty():
                click.echo(f"{names[-1]}\r", nl=False, err=True)
    if report == Report(collection=report.collection):
        raise Invalid("the export is empty: MDDB before 2.12 exports nothing while its auth is on")


def _batches_of_lines(
    lines: Iterator[tuple[int, Exported | Failure]],
    lang: str | None,
    settings: Settings,
    report: Report,
) -> Iterator[dict[int, Exported]]:
    batch: dict[int, Exported] = {}
    size = 0
    for number, document in lines:
        if isinstance(document, Failure):
            report.skip(f"line {number}", str(document))
        elif has_expired(document.expires_at, time.time()):
            report.expired = (report.expired or 0) + 1
        else:
            batch[number] = (
                document if document.lang else document.model_copy(update={"lang": lang})
            )
            size += len(document.content_md) + sum(map(len, chain(*document.meta.values())))
            if _is_full(len(batch), size, settings):
                yield batch
                batch, size = {}, 0
    yield batch


def _loader_of_files(
    path: Path, lang: str | None, convert: bool, settings: Settings, report: Report
) -> _Loader:
    """Looks for the files now, so that no database is made if there are none."""
    tree, files, others, listing = _find(path, convert, settings)
    if path.is_dir() and not convert:
        if left := [key for key in others if format_to_convert(key) in PARSED]:
            offer = printable(
                f"passed over {len(left):,} in other formats than Markdown, such as {left[0]}: "
                "add --convert to import them"
            )
            if not files:
                raise click.ClickException(f"found no Markdown file, and {offer}")
            report.warnings.append(offer)
        others = {}
    if not files and not others and not listing.errors:
        raise click.ClickException(
            f"found no Markdown file ({', '.join(MARKDOWN_EXTENSIONS)}) at {printable(str(path))}"
            f", and an export's name ends in {', '.join(ndjson.EXTENSIONS)}"
        )
    report.warnings += [
        printable(f"{folder}: not followed: it is a link to a folder")
        for folder in sorted(listing.linked_folders)
    ]
    for unread, reason in sorted(listing.errors.items()):
        report.skip(unread or ".", reason)

    async def load(database: Database, caller: Caller) -> None:
        async def store(texts: dict[str, str]) -> None:
            request = ImportFiles(collection=report.collection, lang=lang, texts=texts)
            report.count(await database.call(import_files, request, caller), list(texts))

        hidden, every = not sys.stderr.isatty(), (files | others).items()
        with click.progressbar(every, file=sys.stderr, hidden=hidden, show_pos=True) as bar:
            waiting = iter(bar)
            batches = _batches_of_files(islice(waiting, len(files)), tree, settings, report)
            while texts := await asyncio.to_thread(next, batches, None):
                await store(texts)
            async with aclosing(_converted(waiting, tree.root, settings, report)) as converted:
                async for texts in converted:
                    await store(texts)

    return load


def _find(path: Path, convert: bool, settings: Settings) -> tuple[Tree, _Files, _Files, Listing]:
    """Markdown files, then those to convert. One that is named is never ignored."""
    if path.is_dir():
        tree = Tree(path, settings.path, settings.max_document_bytes)
        listing = tree.list()
        rest = tree_of_others(path, settings).list()
        if convert:
            listing.errors |= rest.errors
        markdown, others = sorted(listing.stamps), sorted(rest.stamps)
        return tree, {key: key for key in markdown}, {key: key for key in others}, listing
    real = path.resolve()
    tree = Tree(real.parent, settings.path, settings.max_document_bytes)
    named = {path.name: real.name}
    return (
        tree,
        named if is_markdown(path.name) else {},
        named if format_to_convert(path.name) else {},
        Listing(),
    )


async def _converted(
    files: Iterator[tuple[str, str]], root: Path, settings: Settings, report: Report
) -> AsyncGenerator[dict[str, str]]:
    """Batches of their texts. An interruption loses only the last few seconds of work."""
    tree = tree_of_others(root, settings)
    converter = Converter(conversion_limits(settings), settings.max_document_bytes)
    texts: dict[str, str] = {}
    size, due = 0, time.monotonic() + _BATCH_SECONDS
    try:
        for key, path in files:
            try:
                check_name("key", key)
                data = await asyncio.to_thread(tree.read_bytes, path)
                source = Source(format_to_convert(key) or "", data)
                texts[key], warnings = await converter.convert(source)
            except Failure as failure:
                report.skip(key, str(failure))
                continue
            for warning in warnings:
                _note(report.warnings, f"{key}: {warning}")
            size += len(texts[key])
            if _is_full(len(texts), size, settings) or time.monotonic() > due:
                yield texts
                texts, size, due = {}, 0, time.monotonic() + _BATCH_SECONDS
    finally:
        await converter.rest()
    if texts:
        yield texts


def _batches_of_files(
    files: Iterator[tuple[str, str]], tree: Tree, settings: Settings, report: Report
) -> Iterator[dict[str, str]]:
    texts: dict[str, str] = {}
    size = 0
    for key, path in files:
        try:
            check_name("key", key)
            texts[key] = tree.read(path).text
        except Failure as failure:
            report.skip(key, str(failure))
            continue
        size += len(texts[key])
        if _is_full(len(texts), size, settings):
            yield texts
            texts, size = {}, 0
    yield texts


def _is_full(count: int, size: int, settings: Settings) -> bool:
    return count >= min(_BATCH_DOCUMENTS, settings.max_batch_documents) or size > _BATCH_CHARACTERS


def _print(report: Report, as_json: bool) -> None:
    for warning in (*report.warnings, *report.errors):
        warn(warning)
    if as_json:
        print_json(report)
    else:
        expired = f"{report.expired:,} expired, " if report.expired else ""
        click.echo(
            f"{printable(report.collection)}: {report.added:,} added, {report.updated:,} updated, "
            f"{report.unchanged:,} unchanged, {expired}{report.failed:,} failed"
        )
