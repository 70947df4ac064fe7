"""`mddbd grep` and `mddbd ls`: find lines and keys from the terminal."""

from collections.abc import AsyncIterator, Iterator

import click

from mddbd.cli.common import (
    PatternCommand,
    build_request,
    call,
    json_option,
    load_settings_of_existing,
    print_json,
    printable,
    printable_text,
    settings_options,
    warn,
    with_database,
)
from mddbd.operations.base import Caller, Database, EmptyRequest
from mddbd.operations.browse import BrowseDocuments, FolderListing, browse_documents
from mddbd.operations.documents.listings import list_collections
from mddbd.operations.grep import GrepDocument, GrepDocuments, GrepResult, grep_documents


@click.command("grep", cls=PatternCommand)
@click.argument("pattern")
@click.option("--collection", help="Search only this collection.")
@click.option("-E", "--regex", is_flag=True, help="Read the pattern as an RE2 regular expression.")
@click.option("-i", "--ignore-case", is_flag=True, help="Match letters in either case.")
@click.option("-C", "--context", type=int, help="Lines to show before and after each match.")
@click.option("-l", "--keys", "output", flag_value="keys", help="Print only the matching keys.")
@click.option("--counts", "output", flag_value="counts", help="Count each key's matching lines.")
@click.option("--key-prefix", help="Search only documents whose keys have this prefix.")
@click.option("-g", "--glob", help="Search only documents whose keys match this glob.")
@click.option("--filter", help='Search only documents with this meta, as in {"tags": "draft"}.')
@click.option("--langs", multiple=True, help="Search only this language. It can be repeated.")
@click.option("--limit", type=int, help="Print one page of this many results, and not all of them.")
@click.option("--offset", type=int, help="Number of results to skip.")
@json_option
@settings_options()
@click.pass_context
def grep_command(
    click_context: click.Context, /, langs: tuple[str, ...], as_json: bool, **options: object
) -> None:
    """Print every line that has a string or matches a regex.

    The exit status is 1 if there is none. Put -- before a pattern that looks like an option.
    """
    settings = load_settings_of_existing(click_context)
    request = build_request(GrepDocuments, options | {"langs": list(langs)})

    async def search(database: Database, caller: Caller) -> bool:
        names = (await database.call(list_collections, EmptyRequest(), caller)).names
        has_match = False
        async for page in _grep_pages(request, database, caller):
            has_match = has_match or bool(page.documents)
            if page.hint:
                warn(page.hint)
            if as_json:
                print_json(page)
            else:
                lines = (_format_matches(each, len(names) > 1) for each in page.documents)
                click.echo("".join(line for group in lines for line in group), nl=False)
            if as_json or request.limit:
                break
        return has_match

    if not with_database(settings, search, read_only=True):
        click_context.exit(1)


@click.command("ls")
@click.argument("collection", required=False)
@click.argument("key_prefix", metavar="[FOLDER]", required=False)
@click.option("--collection", "named", help="The collection, if it is not given as an argument.")
@click.option("--depth", type=int, default=1, show_default=True, help="Number of levels to list.")
@click.option("--offset", type=int, help="With --json, the number of entries to skip.")
@json_option
@settings_options()
@click.pass_context
def ls_command(
    context: click.Context, /, named: str | None, as_json: bool, **options: object
) -> None:
    """List a collection's keys, and its folders with counts.

    With no collection, list the collections.
    """
    if named is not None:
        if options["key_prefix"] is not None:
            raise click.UsageError("give one collection and one folder, as in: mddbd ls docs api/")
        options |= {"collection": named, "key_prefix": options["collection"]}
    settings = load_settings_of_existing(context)
    if options["collection"] is None:
        collections = call(settings, list_collections, EmptyRequest())
        if as_json:
            print_json(collections)
        else:
            click.echo("".join(f"{printable(name)}\n" for name in collections.names), nl=False)
        return
    request = build_request(BrowseDocuments, options)

    async def list_pages(database: Database, caller: Caller) -> list[FolderListing]:
        pages = [await database.call(browse_documents, request, caller)]
        while (offset := pages[-1].next_offset) and not as_json:
            next_request = request.model_copy(update={"offset": offset})
            pages.append(await database.call(browse_documents, next_request, caller))
        return pages

    pages = with_database(settings, list_pages, read_only=True)
    if not pages[0].folders:
        raise click.ClickException(printable(pages[0].hint or "there are no more entries"))
    if pages[0].hint:
        warn(pages[0].hint)
    if as_json:
        print_json(pages[0])
    else:
        lines = sorted({entry for page in pages for entry in _format_tree(page)})
        click.echo("".join(f"{printable(path)}{note}\n" for path, note in lines if path), nl=False)


async def _grep_pages(
    request: GrepDocuments, database: Database, caller: Caller
) -> AsyncIterator[GrepResult]:
    """Yield every page. Each resumes at the last key, so that no scan repeats an earlier one."""
    while True:
        yield (page := await database.call(grep_documents, request, caller))
        if page.next_offset is None:
            return
        first, last = page.documents[0], page.documents[-1]
        update: dict[str, object] = {"offset": page.next_offset}
        if (first.collection, first.key) != (last.collection, last.key):
            seen = sum(
                sum(not line.is_context for line in document.lines) if document.lines else 1
                for document in page.documents
                if (document.collection, document.key) == (last.collection, last.key)
            )
            update = {"start": (last.collection or request.collection, last.key), "offset": seen}
        request = request.model_copy(update=update)


def _format_matches(document: GrepDocument, names_collection: bool) -> Iterator[str]:
    collection = f"{document.collection} " if document.collection and names_collection else ""
    lang = f" [{document.lang}]" if document.lang else ""
    location = click.style(printable(f"{collection}{document.key}{lang}"), fg="cyan")
    if not document.lines:
        yield f"{location}:{document.count}\n" if document.count else f"{location}\n"
    for line in document.lines or ():
        separator = "-" if line.is_context else ":"
        yield f"{location}{separator}{line.line}{separator}{printable_text(line.text)}\n"


def _format_tree(page: FolderListing) -> Iterator[tuple[str, str]]:
    """Yield each folder with its count, and each key with its languages if it has several."""
    for folder in page.folders:
        yield folder.key_prefix, click.style(f"  ({folder.document_count:,})", dim=True)
        for key in (folder.key_prefix + name for name in folder.names or ()):
            langs = (page.translations or {}).get(key)
            yield key, printable(f" [{','.join(langs)}]") if langs else ""
