"""`mddbd search` and `mddbd get`."""

import asyncio
import re
import sys

import click

from mddbd.cli.common import (
    json_option,
    print_json,
    printable,
    printable_text,
    request_from,
    settings_of_existing,
    settings_options,
    warn,
    with_database,
)
from mddbd.operations.base import Caller, Database
from mddbd.operations.documents.read import Excerpt, GetDocument, get_document
from mddbd.operations.fulltext import FullTextSearch, Hit, Hits, full_text_search
from storage.errors import Indexing

_MARK = "\ufdd0"  # A noncharacter, which text does not hold.
_INDEX_POLL_SECONDS = 0.25
_DASHED_WORD = re.compile(r'-[^\W\d]|-["(]')


class _SearchCommand(click.Command):
    """Takes the `-java` of `rust -java` as part of the query, and not as four short options."""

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
@click.option("--key-prefix", help="Search only keys that start with this.")
@click.option("--limit", type=int, default=10, show_default=True, help="The most hits to show.")
@click.option("--offset", type=int, help="How many hits to skip.")
@click.option("--fuzzy", type=click.IntRange(0, 2), help="Typing errors to forgive in a word.")
@json_option
@settings_options()
@click.pass_context
def search_command(
    context: click.Context, /, words: tuple[str, ...], as_json: bool, **options: object
) -> None:
    """Search the documents, and show the best passages of each hit.

    Put -- before a query that has a long option in it, such as --dry-run.
    """
    settings = settings_of_existing(context)
    passages = {"highlight": True, "include_content": False}
    for_people = {} if as_json else {"highlight_tag": _MARK, "max_highlights": 2}
    request = request_from(
        FullTextSearch,
        {"query": " ".join(map(str.strip, words)), **options, **passages, **for_people},
    )

    async def search(database: Database, caller: Caller) -> Hits:
        while True:
            try:
                return await database.call(full_text_search, request, caller)
            except Indexing as progress:
                if sys.stderr.isatty():
                    click.echo(f"{progress}\x1b[K\r", err=True, nl=False)
                await asyncio.sleep(_INDEX_POLL_SECONDS)

    hits = with_database(settings, search, only_reads=True)
    for warning in (*(hits.warnings or ()), *filter(None, [hits.hint])):
        warn(warning)
    if as_json:
        print_json(hits)
        return
    for hit in hits.results:
        _print_hit(hit)
    click.echo(f"{hits.total:,} of {hits.total_matches:,} matches")
    if hits.suggestion:
        click.echo(f"Did you mean: {printable(hits.suggestion)}")


@click.command("get")
@click.argument("names", metavar="[COLLECTION] KEY", nargs=-1, required=True)
@click.option("--collection", help="The collection, unless it comes before the key.")
@click.option("--lang", help="The translation. Needed only if the key has several.")
@click.option("--section", help="Print only this section: a heading, a path of them or an anchor.")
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
    """Print a document. Into a file or a pipe, it comes byte for byte."""
    address = names if collection is None else (collection, *names)
    if len(address) != 2:
        raise click.UsageError("give one collection and one key, as in: mddbd get docs index.md")
    settings = settings_of_existing(context)
    request = request_from(GetDocument, {"collection": address[0], "key": address[1], **options})

    async def get(database: Database, caller: Caller) -> Excerpt:
        whole = await database.call(get_document, request, caller)
        while whole.outline and whole.next_line:
            rest = request.model_copy(
                update={"start_line": whole.next_line, "revision": whole.revision}
            )
            page = await database.call(get_document, rest, caller)
            whole.outline += page.outline or ()
            whole.end_line, whole.next_line = page.end_line, page.next_line
        return whole

    document = with_database(settings, get, only_reads=True)
    text = document.content_md or ""
    if document.hint:
        warn(document.hint)
    if as_json:
        print_json(document)
    elif request.outline:
        for each in document.outline or ():
            lines = click.style(f"{f'{each.start_line}-{each.end_line}':>11}", dim=True)
            click.echo(f"{lines}  {'#' * each.level} {printable(each.heading)}  ({each.size:,} B)")
    elif sys.stdout.isatty():
        click.echo(printable_text(text), nl=not text.endswith("\n"))
    else:
        click.echo(text.encode(), nl=False)


def _print_hit(hit: Hit) -> None:
    document = hit.document
    place = click.style(printable(f"{document.collection} {document.key}"), fg="cyan")
    click.echo(f"{click.style(printable(document.title), bold=True)}  {place}")
    for passage in hit.highlights or ():
        pieces = printable(" ".join(passage.fragment.split())).split(_MARK)
        pieces[1::2] = [click.style(match, fg="yellow", bold=True) for match in pieces[1::2]]
        click.echo(f"{click.style(f'{passage.start_line:>6}', dim=True)}  {''.join(pieces)}")
    click.echo()
