"""`mddbd search` and `mddbd get`: read documents from the terminal."""

import asyncio
import re
import sys

import click

from mddbd.cli.common import (
    json_option,
    load_settings_of_existing,
    printable,
    printable_text,
    settings_options,
    warn,
)
from mddbd.cli.reader import Json, Reader, echo_json, with_reader
from mddbd.constants import READ_MORE_HINT, ResultFormat
from storage.errors import Indexing

_HIGHLIGHT_MARKER = "\ufdd0"  # A Unicode noncharacter, which does not occur in text.
_INDEX_POLL_SECONDS = 0.25
_DASHED_WORD = re.compile(r'-[^\W\d]|-["(]')


class _SearchCommand(click.Command):
    """Parses the `-java` of `rust -java` as part of the query, not as four short options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        names = {name for option in options for name in option.opts}
        with_value = {name for option in options if not option.is_flag for name in option.opts}

        def as_positional(previous: str, argument: str) -> str:
            is_word = _DASHED_WORD.match(argument) and argument not in names
            return f" {argument}" if is_word and previous not in with_value else argument

        return super().parse_args(ctx, list(map(as_positional, ["", *args], args)))


@click.command("search", cls=_SearchCommand)
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
@click.option("--collection", help="Search only this collection.")
@click.option("--key-prefix", help="Search only documents whose keys have this prefix.")
@click.option("--langs", multiple=True, help="Search only this language. It can be repeated.")
@click.option(
    "--limit", type=int, default=10, show_default=True, help="Maximum number of hits to show."
)
@click.option("--offset", type=int, help="Number of hits to skip.")
@click.option(
    "--fuzzy",
    type=click.IntRange(0, 2),
    help="Maximum edit distance for fuzzy matching of each word.",
)
@click.option(
    "--format",
    type=click.Choice([choice.value for choice in ResultFormat]),
    help="passages prints the text that answers, as the search tools do. The default is documents.",
)
@click.option("--max-chars", type=int, help="Print passages within this many characters of JSON.")
@json_option
@settings_options()
@click.pass_context
def search_command(
    context: click.Context,
    /,
    words: tuple[str, ...],
    langs: tuple[str, ...],
    as_json: bool,
    **options: object,
) -> None:
    """Run a full-text search, and show snippets or passages.

    Put -- before a query that has a long option in it, such as --dry-run.
    """
    settings = load_settings_of_existing(context)
    options["langs"] = list(langs)
    snippet_options = {"highlight": True, "include_content": False}
    display_options = {} if as_json else {"highlight_tag": _HIGHLIGHT_MARKER, "max_highlights": 2}
    query = " ".join(map(str.strip, words))
    arguments = {"query": query, **options, **snippet_options, **display_options}

    async def search(reader: Reader) -> Json:
        while True:
            try:
                return await reader.read("full_text_search", arguments)
            except Indexing as progress:
                if sys.stderr.isatty():
                    click.echo(f"{progress}\x1b[K\r", err=True, nl=False)
                await asyncio.sleep(_INDEX_POLL_SECONDS)

    hits = with_reader(settings, search)
    hint = hits.get("hint", "").removesuffix(READ_MORE_HINT).removesuffix("; ")
    for warning in (*hits.get("warnings", ()), *filter(None, [hint])):
        warn(warning)
    if as_json:
        echo_json(hits)
        return
    for hit in hits["results"]:
        if "matchedTerms" in hit:
            _print_hit(hit)
        else:
            _print_passages(hit)
    click.echo(f"{hits['total']:,} of {hits['totalMatches']:,} matches")
    if suggestion := hits.get("suggestion"):
        click.echo(f"Did you mean: {printable(suggestion)}")


@click.command("get")
@click.argument("names", metavar="[COLLECTION] KEY", nargs=-1, required=True)
@click.option("--collection", help="The collection, if it is not given before the key.")
@click.option(
    "--lang", help="Language of the document. Needed only if the key has several translations."
)
@click.option("--section", help="Print only this section: a heading, a heading path or an anchor.")
@click.option("--outline", is_flag=True, help="Print the headings, with their lines and sizes.")
@click.option("--revision", type=int, help="Print this past revision.")
@click.option("--start-line", type=int, help="The first line to print, counting from 1.")
@click.option("--end-line", type=int, help="The last line to print.")
@json_option
@settings_options()
@click.pass_context
def get_command(
    context: click.Context,
    /,
    names: tuple[str, ...],
    collection: str | None,
    as_json: bool,
    **options: object,
) -> None:
    """Print a document.

    Output to a file or a pipe is the exact text, byte for byte.
    """
    ref = names if collection is None else (collection, *names)
    if len(ref) != 2:
        raise click.UsageError("give one collection and one key, as in: mddbd get docs index.md")
    settings = load_settings_of_existing(context)
    arguments = {"collection": ref[0], "key": ref[1], **options}

    async def get(reader: Reader) -> Json:
        document = await reader.read("get_document", arguments)
        while document.get("outline") and document.get("nextLine"):
            position = {"start_line": document.pop("nextLine"), "revision": document["revision"]}
            page = await reader.read("get_document", arguments | position)
            document["outline"] += page.get("outline", ())
            document |= {name: page[name] for name in ("endLine", "nextLine") if name in page}
        return document

    document = with_reader(settings, get)
    text = document.get("contentMd", "")
    if hint := document.get("hint"):
        warn(hint)
    if as_json:
        echo_json(document)
    elif options["outline"]:
        for entry in document.get("outline", ()):
            lines = click.style(f"{entry['startLine']}-{entry['endLine']}".rjust(11), dim=True)
            heading = f"{'#' * entry['level']} {printable(entry['heading'])}"
            click.echo(f"{lines}  {heading}  ({entry['size']:,} B)")
    elif sys.stdout.isatty():
        click.echo(printable_text(text), nl=not text.endswith("\n"))
    else:
        click.echo(text.encode(), nl=False)


def _print_passages(hit: Json) -> None:
    document = hit["document"]
    for passage in hit["highlights"]:
        heading = printable(passage.get("heading") or document.get("title", ""))
        lines = f"{passage['startLine']}-{passage['endLine']}"
        click.echo(f"{_format_location(document)}:{lines}  {click.style(heading, bold=True)}")
        if fragment := passage.get("fragment"):
            click.echo(f"{printable_text(fragment)}\n")


def _print_hit(hit: Json) -> None:
    title = click.style(printable(hit["document"]["title"]), bold=True)
    click.echo(f"{title}  {_format_location(hit['document'])}")
    for snippet in hit.get("highlights", ()):
        pieces = printable(" ".join(snippet["fragment"].split())).split(_HIGHLIGHT_MARKER)
        pieces[1::2] = [click.style(match, fg="yellow", bold=True) for match in pieces[1::2]]
        line = click.style(f"{snippet['startLine']:>6}", dim=True)
        click.echo(f"{line}  {''.join(pieces)}")
    click.echo()


def _format_location(document: Json) -> str:
    return click.style(printable(f"{document['collection']} {document['key']}"), fg="cyan")
