"""`mddbd grep` and `mddbd ls`: find lines and keys from the terminal."""

from collections.abc import AsyncIterator, Iterator

import click

from mddbd.cli.common import (
    PatternCommand,
    json_option,
    load_settings_of_existing,
    printable,
    printable_text,
    settings_options,
    warn,
)
from mddbd.cli.reader import Json, Reader, echo_json, with_reader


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
    arguments = options | {"langs": list(langs)}

    async def search(reader: Reader) -> bool:
        names: list[str] = []
        has_match = False
        async for page in _grep_pages(arguments, reader):
            has_match = has_match or bool(page["documents"])
            if hint := page.get("hint"):
                warn(hint)
            if as_json:
                echo_json(page)
            else:
                names = names or (await reader.read("list_collection_names", {}))["names"]
                lines = (_format_matches(each, len(names) > 1) for each in page["documents"])
                click.echo("".join(line for group in lines for line in group), nl=False)
            if as_json or options["limit"]:
                break
        return has_match

    if not with_reader(settings, search):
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
        collections = with_reader(settings, lambda reader: reader.read("list_collection_names", {}))
        if as_json:
            echo_json(collections)
        else:
            click.echo("".join(f"{printable(name)}\n" for name in collections["names"]), nl=False)
        return

    async def list_pages(reader: Reader) -> list[Json]:
        pages = [await reader.read("browse_documents", options)]
        while (offset := pages[-1].get("nextOffset")) and not as_json:
            pages.append(await reader.read("browse_documents", options | {"offset": offset}))
        return pages

    pages = with_reader(settings, list_pages)
    hint = pages[0].get("hint")
    if not pages[0]["folders"]:
        raise click.ClickException(printable(hint or "there are no more entries"))
    if hint:
        warn(hint)
    if as_json:
        echo_json(pages[0])
    else:
        lines = sorted({entry for page in pages for entry in _format_tree(page)})
        click.echo("".join(f"{printable(path)}{note}\n" for path, note in lines if path), nl=False)


async def _grep_pages(arguments: dict[str, object], reader: Reader) -> AsyncIterator[Json]:
    """Yield every page. Each resumes at the last key, so that no scan repeats an earlier one."""

    def locate(document: Json) -> list[object]:
        return [document.get("collection", arguments["collection"]), document["key"]]

    while True:
        yield (page := await reader.read("grep_documents", arguments))
        if "nextOffset" not in page:
            return
        documents, update = page["documents"], {"offset": page["nextOffset"]}
        if locate(documents[0]) != (last := locate(documents[-1])):
            seen = sum(_count_results(each) for each in documents if locate(each) == last)
            update = {"start": last, "offset": seen}
        arguments = arguments | update


def _count_results(document: Json) -> int:
    lines = document.get("lines")
    return sum(not line.get("isContext") for line in lines) if lines else 1


def _format_matches(document: Json, names_collection: bool) -> Iterator[str]:
    has_collection = names_collection and "collection" in document
    collection = f"{document['collection']} " if has_collection else ""
    lang = f" [{document['lang']}]" if document.get("lang") else ""
    location = click.style(printable(f"{collection}{document['key']}{lang}"), fg="cyan")
    if not document.get("lines"):
        yield f"{location}:{document['count']}\n" if document.get("count") else f"{location}\n"
    for line in document.get("lines", ()):
        separator = "-" if line.get("isContext") else ":"
        yield f"{location}{separator}{line['line']}{separator}{printable_text(line['text'])}\n"


def _format_tree(page: Json) -> Iterator[tuple[str, str]]:
    """Yield each folder with its count, and each key with its languages if it has several."""
    for folder in page["folders"]:
        prefix = folder["keyPrefix"]
        yield prefix, click.style(f"  ({folder['documentCount']:,})", dim=True)
        for key in (prefix + name for name in folder.get("names", ())):
            langs = page.get("translations", {}).get(key)
            yield key, printable(f" [{','.join(langs)}]") if langs else ""
