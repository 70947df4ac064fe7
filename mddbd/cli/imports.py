"""`mddbd import`.

Reading an export, MDDB's or mddbd's own, a line at a time.

The files that `mddbd import` converts.
"""

import asyncio
import codecs
import io
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, nullcontext, suppress
from functools import partial
from itertools import chain, count, islice
from pathlib import Path, PurePosixPath
from typing import cast

import click
import webencodings

from config.settings import Settings
from mcp_endpoint import BadInput, Limits, parse_json
from mddbd.cli.common import (
    json_option,
    printable,
    request_from,
    settings_of,
    settings_options,
    with_database,
)
from mddbd.cli.import_report import Pruning, Report
from mddbd.limits import conversion_limits, limits_of
from mddbd.operations.arguments import from_camel_case
from mddbd.operations.base import Caller, Database
from mddbd.operations.transfer.imports import (
    Exported,
    FromSource,
    ImportDocuments,
    ImportFiles,
    import_documents,
    import_files,
)
from storage.convert.formats import PARSED, Source, format_named
from storage.convert.pool import Converter
from storage.documents import MARKDOWN_EXTENSIONS, DocumentRef, check_name, has_expired
from storage.errors import Failure, Invalid, TooLarge
from storage.files import NO_STAMP, check_start
from storage.folders.gitignore import is_hidden
from storage.folders.importer import normalized, source_of
from storage.folders.scan import Listing, Tree, is_markdown

EXTENSIONS = (".ndjson", ".jsonl", ".json")

_DERIVED = ("id", "collection", "title", "revision", "size")
"""The fields of a line that follow from the rest, or from where it is stored."""
_LONGEST_ESCAPE = len("\\u0000")

# A byte that cannot be decoded becomes a lone surrogate, and so spoils only its own line.
codecs.register_error("mddbd.mark", lambda error: ("\udc80", getattr(error, "end", 0)))


def read(file: io.BufferedReader, settings: Settings) -> Iterator[tuple[int, Exported | Failure]]:
    """Blocks. Each line that is not blank, with its number."""
    start, encoding = webencodings.decode(file.peek(4)[:4], "utf-8")
    check_start(start)
    text = io.TextIOWrapper(file, encoding.name, errors="mddbd.mark")
    most = _LONGEST_ESCAPE * (settings.max_document_bytes + 2 * settings.max_front_matter_bytes)
    limits = limits_of(settings)
    try:
        for number in count(1):
            if not (line := text.readline(most)):
                return
            if len(line) == most and not line.endswith("\n"):
                while line and not line.endswith("\n"):
                    line = text.readline(most)
                yield number, TooLarge("it is too long for a document (MDDB_MAX_DOCUMENT_BYTES)")
            elif line.strip("\ufeff \t\n"):
                try:
                    yield number, _document(line, encoding.name, limits)
                except Failure as failure:
                    yield number, failure
    finally:
        text.detach()


def _document(line: str, encoding: str, limits: Limits) -> Exported:
    try:
        fields = parse_json(line.rstrip("\n").encode(), limits)
    except UnicodeEncodeError:
        raise Invalid(f"its encoding is not {encoding.upper()}: save the file as UTF-8") from None
    except BadInput as bad:
        reason = bad.message.replace(": line 1 column", " at column")
        raise Invalid(f"{reason}; an export has one whole document on each line") from None
    if not isinstance(fields, dict):
        raise Invalid("it is not a JSON object; an export has one whole document on each line")
    if "error" in fields and "key" not in fields:
        raise Invalid(f"the export failed here, and lacks the rest: {str(fields['error'])[:200]}")
    stored = {name: value for name, value in fields.items() if name not in _DERIVED}
    return from_camel_case(Exported, stored)


def format_to_convert(path: str) -> str | None:
    """None for Markdown, and for what cannot become a document."""
    extension = PurePosixPath(path).suffix.lstrip(".")
    return format_named(extension) if extension and not is_markdown(path) else None


def tree_of_others(root: Path, settings: Settings) -> Tree:
    limit, setting = settings.max_upload_bytes, "MDDB_MAX_UPLOAD_BYTES"
    return Tree(root, settings.path, limit, wants=_is_wanted, size_setting=setting)


def _is_wanted(path: str) -> bool:
    # Word keeps a ~$ file beside each one that it has open.
    return bool(format_to_convert(path)) and not PurePosixPath(path).name.startswith("~$")


_BATCH_DOCUMENTS = 1000
_BATCH_CHARACTERS = 4 * 1024 * 1024
_BATCH_SECONDS = 5

_Files = dict[str, str]
"""By key, their paths in the tree."""
_Loader = Callable[[Database, Caller], Awaitable[None]]


@click.command("import")
@click.argument("path", type=click.Path(exists=True, allow_dash=True, path_type=Path))
@click.option("--collection", required=True, help="The collection to put the documents in.")
@click.option("--lang", help="Their language, if it is not the default one.")
@click.option(
    "--convert",
    is_flag=True,
    help="Also take a folder's HTML, PDF, DOCX, ODT, RTF, LaTeX, text, YAML and log files.",
)
@click.option("--prune", is_flag=True, help="Delete the folder's documents whose files are gone.")
@click.option(
    "--overwrite", is_flag=True, help="Also undo edits, moves and deletes made through the API."
)
@click.option(
    "--source",
    "source_name",
    help="A lasting name for a folder whose path changes. The default is its real path.",
)
@click.option(
    "--adopt", is_flag=True, help="Count documents with no recorded source as this folder's."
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
    """Load a folder, a file or an export into a collection.

    Of a folder it takes the Markdown files, each with its path as its key. A single file may be of
    any format that converts. An export, MDDB's or mddbd's, is a file that ends in .ndjson, .jsonl
    or .json, or - for stdin. Importing again changes only what differs, and undoes no change made
    through the API.
    """
    settings = settings_of(context)
    try:
        DocumentRef(collection, "any", lang).check()
    except Failure as failure:
        raise click.UsageError(str(failure)) from None
    if settings.mode == "read":
        raise click.ClickException("read-only mode: import is refused (MDDB_MODE)")
    is_folder = str(path) != "-" and path.is_dir()
    if (prune or adopt) and not is_folder:
        raise click.UsageError("--prune and --adopt need a folder")
    is_export = str(path) == "-" or (path.suffix.lower() in EXTENSIONS and not is_folder)
    name = source_name or _source_name(path, is_whole=is_folder or is_export, settings=settings)
    given = {"collection": collection, "source": name, "lang": lang, "overwrite": overwrite}
    source, report = request_from(FromSource, given), Report(collection=collection)
    if is_export:
        with_database(settings, partial(_load_export, path, source, settings, report))
    else:
        pruning = Pruning(prune, adopt, min(_BATCH_DOCUMENTS, settings.max_batch_documents))
        with_database(settings, _loader_of_files(path, source, convert, pruning, settings, report))
    report.show(as_json)
    context.exit(1 if report.failed else 0)


def _source_name(path: Path, *, is_whole: bool, settings: Settings) -> str:
    """A single file counts as its folder's, unless importing that folder would leave it out."""
    if str(path) == "-":
        return "stdin"
    if is_whole:
        return source_of(path.resolve())
    folder = path.parent.resolve()
    rules = Tree(folder, settings.path, settings.max_document_bytes).ignore_rules()
    with suppress(Failure):
        if not (is_hidden(path.name) or rules.match_file(path.name)):
            return source_of(folder)
    return source_of(folder / path.name)


async def _load_export(
    path: Path,
    source: FromSource,
    settings: Settings,
    report: Report,
    database: Database,
    caller: Caller,
) -> None:
    opening = nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")
    with opening as file:
        lines = read(cast(io.BufferedReader, file), settings)
        batches = _batches_of_lines(lines, settings, report)
        while batch := await asyncio.to_thread(next, batches, None):
            request = ImportDocuments(**dict(source), documents=list(batch.values()))
            names = [f"line {number}" for number in batch]
            imported = await database.call(import_documents, request, caller)
            for place in imported.kept:
                names[place] += f" ({request.documents[place].key})"
            report.count(imported, names)
            if sys.stderr.isatty():
                click.echo(f"{names[-1]}\r", nl=False, err=True)
    if report == Report(collection=report.collection):
        raise Invalid("the export is empty: MDDB before 2.12 exports nothing while its auth is on")


def _batches_of_lines(
    lines: Iterator[tuple[int, Exported | Failure]],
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
            batch[number] = document
            size += len(document.content_md) + sum(map(len, chain(*document.meta.values())))
            if _is_full(len(batch), size, settings):
                yield batch
                batch, size = {}, 0
    yield batch


def _loader_of_files(
    path: Path,
    source: FromSource,
    convert: bool,
    pruning: Pruning,
    settings: Settings,
    report: Report,
) -> _Loader:
    """Looks for the files now, so that no database is made if there are none."""
    tree, files, others, listing = _find(path, convert, settings)
    may_delete = pruning.prune or listing.ignored_count > 0
    # Pruning goes by the files of every format, so that it spares what --convert brought earlier.
    complete = Listing(stamps=dict.fromkeys([*files, *others], NO_STAMP), errors=listing.errors)
    if path.is_dir() and not convert:
        if left := [key for key in others if format_to_convert(key) in PARSED]:
            offer = printable(
                f"passed over {len(left):,} in other formats than Markdown, such as {left[0]}: "
                "add --convert to import them"
            )
            if not (files or may_delete):
                raise click.ClickException(f"found no Markdown file, and {offer}")
            report.warnings.append(offer)
        others = {}
    nothing_found = click.ClickException(
        f"found no Markdown file ({', '.join(MARKDOWN_EXTENSIONS)}) at {printable(str(path))}"
        f"{' that is not ignored' if listing.ignored_count else ''}"
        f", and an export's name ends in {', '.join(EXTENSIONS)}"
    )
    is_empty = not (files or others or listing.errors)
    if is_empty and not may_delete:
        raise nothing_found
    _skip_equivalent_names(files, report)
    _skip_equivalent_names(others, report)
    report.warnings += [
        printable(f"{folder}: not followed: it is a link to a folder")
        for folder in sorted(listing.linked_folders)
    ]
    for unread, reason in sorted(listing.errors.items()):
        report.skip(unread or ".", reason)

    async def load(database: Database, caller: Caller) -> None:
        async def store(texts: dict[str, str]) -> None:
            request = ImportFiles(**dict(source), texts=texts)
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
        if await asyncio.to_thread(path.is_dir):
            await pruning.run(source, tree, complete, report, database, caller)
        if is_empty and not (pruning.prune or report.deleted or report.kept):
            raise nothing_found

    return load


def _skip_equivalent_names(files: _Files, report: Report) -> None:
    """Names that differ only in Unicode normalization would overwrite the same document."""
    first_spellings: dict[str, str] = {}
    for key in list(files):
        if (first := first_spellings.setdefault(normalized(key), key)) != key:
            report.skip(key, f"its name differs from {first!a} only in Unicode normalization")
            del files[key]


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
                report.warn(f"{key}: {warning}")
            size += len(texts[key])
            if _is_full(len(texts), size, settings) or time.monotonic() > due:
                yield texts
                texts, size, due = {}, 0, time.monotonic() + _BATCH_SECONDS
    finally:
        await converter.stop_idle_workers()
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
