"""`mddbd import`: load a folder, a single file or an NDJSON export into a collection."""

import asyncio
import io
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, nullcontext, suppress
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path, PurePosixPath
from typing import Any, cast

import click

from config.settings import Settings
from mddbd.cli import ndjson
from mddbd.cli.common import json_option, load_settings, printable, settings_options
from mddbd.cli.database import build_request, with_database
from mddbd.cli.import_attachments import AttachmentImporter
from mddbd.cli.import_report import ImportReport, Pruner
from mddbd.limits import conversion_limits
from mddbd.operations.base import Caller, Database
from mddbd.operations.transfer.imports import (
    ExportedDocument,
    ImportDocuments,
    ImportFiles,
    ImportRequest,
    import_documents,
    import_files,
)
from storage.analysis.translations import detect_markers
from storage.attachments import media_type_of
from storage.concurrency import batched
from storage.convert.formats import PARSED, SourceFile, find_format
from storage.convert.pool import Converter
from storage.documents import DOCUMENT_EXTENSIONS, DocumentRef, check_name, has_expired
from storage.errors import Failure, Invalid
from storage.files import NO_SIGNATURE
from storage.folders.gitignore import is_hidden
from storage.folders.provenance import normalize_key, source_name
from storage.folders.scan import FileTree, Listing, is_document

_BATCH_DOCUMENTS = 1000
_BATCH_CHARACTERS = 4 * 1024 * 1024
_BATCH_SECONDS = 5

_PathsByKey = dict[str, str]
"""The path of each file relative to its tree, by document key."""
_Loader = Callable[[Database, Caller], Awaitable[None]]


@click.command("import")
@click.argument("path", type=click.Path(exists=True, allow_dash=True, path_type=Path))
@click.option("--collection", required=True, help="The collection to import into.")
@click.option("--lang", help="Language of all the documents.  [default: detected from paths]")
@click.option(
    "--convert",
    is_flag=True,
    help="Also convert a folder's HTML, PDF, DOCX, ODT, RTF, LaTeX, text, YAML and log files.",
)
@click.option(
    "--prune", is_flag=True, help="Delete documents imported from this folder whose files are gone."
)
@click.option(
    "--overwrite", is_flag=True, help="Also undo edits, moves and deletes made through the API."
)
@click.option(
    "--source",
    "source_name",
    help="Stable source name, for a folder whose path changes.  [default: its real path]",
)
@click.option(
    "--adopt",
    is_flag=True,
    help="Treat documents with no recorded source as imported from this folder.",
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
    prune: bool,
    overwrite: bool,
    source_name: str | None,
    adopt: bool,
    as_json: bool,
) -> None:
    """Import a folder, a file or an export into a collection.

    From a folder, each Markdown file is imported with its path as its key, and so are the images,
    PDFs and media that the collection links to. A single file may be in any format that can be
    converted. An export from MDDB or mddbd is a file that ends in .ndjson, .jsonl or .json, or -
    for stdin. Importing again changes only what differs, and undoes no change made through the API.
    """
    settings = load_settings(context)
    try:
        DocumentRef(collection, "any", lang).check()
    except Failure as failure:
        raise click.UsageError(str(failure)) from None
    if settings.mode == "read":
        raise click.ClickException("read-only mode: import is refused (MDDB_MODE)")
    is_folder = str(path) != "-" and path.is_dir()
    if (prune or adopt) and not is_folder:
        raise click.UsageError("--prune and --adopt need a folder")
    is_export = str(path) == "-" or (path.suffix.lower() in ndjson.EXTENSIONS and not is_folder)
    name = source_name or _source_name(
        path, is_own_source=is_folder or is_export, settings=settings
    )
    arguments = {"collection": collection, "source": name, "lang": lang, "overwrite": overwrite}
    source, report = build_request(ImportRequest, arguments), ImportReport(collection=collection)
    if is_export:
        with_database(settings, partial(_load_export, path, source, settings, report))
    else:
        pruner = Pruner(prune, adopt, _batch_count(settings))
        with_database(settings, _make_file_loader(path, source, convert, pruner, settings, report))
    report.show(as_json)
    context.exit(1 if report.failed else 0)


def _source_name(path: Path, *, is_own_source: bool, settings: Settings) -> str:
    """Return a path's source name.

    A single file has its folder's name, unless importing that folder would skip the file.
    """
    if str(path) == "-":
        return "stdin"
    if is_own_source:
        return source_name(path.resolve())
    folder = path.parent.resolve()
    rules = FileTree(folder, settings.path, settings.max_document_bytes).ignore_rules()
    with suppress(Failure):
        if not (is_hidden(path.name) or rules.match_file(path.name)):
            return source_name(folder)
    return source_name(folder / path.name)


async def _load_export(
    path: Path,
    source: ImportRequest,
    settings: Settings,
    report: ImportReport,
    database: Database,
    caller: Caller,
) -> None:
    async def store_documents(lines: Iterator[tuple[int, ExportedDocument | Failure]]) -> None:
        batches = batched(
            _importable_lines(lines, report), _line_size, _BATCH_CHARACTERS, _batch_count(settings)
        )
        while batch := dict(await asyncio.to_thread(next, batches, [])):
            request = ImportDocuments(**dict(source), documents=list(batch.values()))
            names = [f"line {number}" for number in batch]
            imported = await database.call(import_documents, request, caller)
            for index in imported.kept:
                names[index] += f" ({request.documents[index].key})"
            report.add_batch(imported, names)
            if sys.stderr.isatty():
                click.echo(f"{names[-1]}\r", nl=False, err=True)

    attachments = AttachmentImporter(source, settings, report, database, caller)
    opening = nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")
    with opening as file:
        lines: Iterator[Any] = ndjson.read_export(cast(io.BufferedReader, file), settings)
        runs = groupby(lines, lambda line: isinstance(line[1], ndjson.ExportedAttachment))
        while run := await asyncio.to_thread(next, runs, None):
            are_attachments, run_lines = run
            if are_attachments:
                await attachments.store(attachment for _, attachment in run_lines)
            else:
                await store_documents(run_lines)
    if report == ImportReport(collection=report.collection):
        raise Invalid("the export is empty: MDDB before 2.12 exports nothing while its auth is on")


def _importable_lines(
    lines: Iterator[tuple[int, ExportedDocument | Failure]], report: ImportReport
) -> Iterator[tuple[int, ExportedDocument]]:
    """Yield the lines that hold a valid document that has not expired, and report the others."""
    for number, document in lines:
        if isinstance(document, Failure):
            report.skip(f"line {number}", str(document))
        elif has_expired(document.expires_at, time.time()):
            report.expired = (report.expired or 0) + 1
        else:
            yield number, document


def _line_size(line: tuple[int, ExportedDocument]) -> int:
    _, document = line
    return len(document.content_md) + sum(map(len, chain(*document.meta.values())))


def _make_file_loader(
    path: Path,
    source: ImportRequest,
    convert: bool,
    pruner: Pruner,
    settings: Settings,
    report: ImportReport,
) -> _Loader:
    """Return the function that imports the files at `path`.

    The files are listed now, so that no database is created if there are none.
    """
    tree, files, convertible, listing = _find_files(path, convert, settings)
    may_delete = pruner.prune or listing.ignored_count > 0
    # A folder or a file with no Markdown may hold the attachments of an earlier import.
    may_attach = bool(listing.attachments or media_type_of(path.name)) and (
        settings.path.exists() or bool(settings.database_url)
    )
    nothing_found = click.ClickException(
        f"found no Markdown file ({', '.join(DOCUMENT_EXTENSIONS)}) at {printable(str(path))}"
        f"{' that is not ignored' if listing.ignored_count else ''}"
        f"{', and no file that a document links to' if may_attach else ''}"
        f", and an export's name ends in {', '.join(ndjson.EXTENSIONS)}"
    )
    # Pruning considers files of every format, so it keeps what an earlier --convert imported.
    complete = Listing(
        signatures=dict.fromkeys([*files, *convertible], NO_SIGNATURE), errors=listing.errors
    )
    if path.is_dir() and not convert:
        if skipped := [key for key in convertible if _conversion_format(key) in PARSED]:
            hint = printable(
                f"skipped {len(skipped):,} in formats other than Markdown, such as {skipped[0]}: "
                "add --convert to import them"
            )
            if not (files or may_delete):
                nothing_found = click.ClickException(f"found no Markdown file, and {hint}")
            report.warnings.append(hint)
        convertible = {}
    is_empty = not (files or convertible or listing.errors)
    if is_empty and not (may_delete or may_attach):
        raise nothing_found
    _skip_equivalent_names(files, report)
    _skip_equivalent_names(convertible, report)
    report.warnings += [
        printable(f"{folder}: not followed: it is a link to a folder")
        for folder in sorted(listing.linked_folders)
    ]
    for unread, reason in sorted(listing.errors.items()):
        report.skip(unread or ".", reason)
    markers: dict[str, list[str]] = {}
    for scope, lang in () if source.lang else detect_markers(files | convertible):
        markers.setdefault(scope, []).append(lang)

    async def load(database: Database, caller: Caller) -> None:
        async def store(texts: dict[str, str]) -> None:
            request = ImportFiles(**dict(source), texts=texts, markers=markers)
            report.add_batch(await database.call(import_files, request, caller), list(texts))

        hidden, all_files = not sys.stderr.isatty(), (files | convertible).items()
        with click.progressbar(all_files, file=sys.stderr, hidden=hidden, show_pos=True) as bar:
            pending = iter(bar)
            read = _read_files(islice(pending, len(files)), tree, report)
            batches = batched(
                read, lambda file: len(file[1]), _BATCH_CHARACTERS, _batch_count(settings)
            )
            while texts := dict(await asyncio.to_thread(next, batches, [])):
                await store(texts)
            async with aclosing(_convert_files(pending, tree.root, settings, report)) as converted:
                async for texts in converted:
                    await store(texts)
        if await asyncio.to_thread(path.is_dir):
            await pruner.run(source, tree, complete, report, database, caller)
        attachments = AttachmentImporter(source, settings, report, database, caller)
        await attachments.import_path(path, listing, prune=pruner.prune)
        if is_empty and not (pruner.prune or report.deleted or report.kept or report.attachments):
            raise nothing_found

    return load


def _skip_equivalent_names(files: _PathsByKey, report: ImportReport) -> None:
    """Names that differ only in Unicode normalization would overwrite the same document."""
    first_spellings: dict[str, str] = {}
    for key in list(files):
        if (first := first_spellings.setdefault(normalize_key(key), key)) != key:
            report.skip(key, f"its name differs from {first!a} only in Unicode normalization")
            del files[key]


def _find_files(
    path: Path, convert: bool, settings: Settings
) -> tuple[FileTree, _PathsByKey, _PathsByKey, Listing]:
    """List the Markdown files and the convertible files. A file given by name is never ignored."""
    if path.is_dir():
        tree = FileTree(path, settings.path, settings.max_document_bytes)
        listing = tree.list()
        convertible_listing = _convertible_tree(path, settings).list()
        if convert:
            listing.errors |= convertible_listing.errors
        markdown, convertible = sorted(listing.signatures), sorted(convertible_listing.signatures)
        return tree, {key: key for key in markdown}, {key: key for key in convertible}, listing
    real = path.resolve()
    tree = FileTree(real.parent, settings.path, settings.max_document_bytes)
    named = {path.name: real.name}
    return (
        tree,
        named if is_document(path.name) else {},
        named if _conversion_format(path.name) else {},
        Listing(),
    )


def _conversion_format(path: str) -> str | None:
    """Return a file's format, or None if it is Markdown or cannot be converted."""
    extension = PurePosixPath(path).suffix.lstrip(".")
    return find_format(extension) if extension and not is_document(path) else None


def _convertible_tree(root: Path, settings: Settings) -> FileTree:
    limit, setting = settings.max_upload_bytes, "MDDB_MAX_UPLOAD_BYTES"
    return FileTree(root, settings.path, limit, wants=_is_convertible, size_setting=setting)


def _is_convertible(path: str) -> bool:
    # Word keeps a ~$ file beside each one that it has open.
    return bool(_conversion_format(path)) and not PurePosixPath(path).name.startswith("~$")


async def _convert_files(
    files: Iterator[tuple[str, str]], root: Path, settings: Settings, report: ImportReport
) -> AsyncGenerator[dict[str, str]]:
    """Convert files, and yield their texts in batches by size and by time.

    An interruption therefore loses only the last few seconds of work.
    """
    tree = _convertible_tree(root, settings)
    converter = Converter(conversion_limits(settings), settings.max_document_bytes)
    texts: dict[str, str] = {}
    size, deadline = 0, time.monotonic() + _BATCH_SECONDS
    try:
        for key, path in files:
            try:
                check_name("key", key)
                data = await asyncio.to_thread(tree.read_bytes, path)
                source = SourceFile(_conversion_format(key) or "", data)
                texts[key], warnings = await converter.convert(source)
            except Failure as failure:
                report.skip(key, str(failure))
                continue
            for warning in warnings:
                report.warn(f"{key}: {warning}")
            size += len(texts[key])
            is_full = len(texts) >= _batch_count(settings) or size > _BATCH_CHARACTERS
            if is_full or time.monotonic() > deadline:
                yield texts
                texts, size, deadline = {}, 0, time.monotonic() + _BATCH_SECONDS
    finally:
        await converter.stop_idle_workers()
    if texts:
        yield texts


def _read_files(
    files: Iterator[tuple[str, str]], tree: FileTree, report: ImportReport
) -> Iterator[tuple[str, str]]:
    """Yield the key and text of each file that can be read, and report the others."""
    for key, path in files:
        try:
            check_name("key", key)
            yield key, tree.read(path).text
        except Failure as failure:
            report.skip(key, str(failure))


def _batch_count(settings: Settings) -> int:
    return min(_BATCH_DOCUMENTS, settings.max_batch_documents)
