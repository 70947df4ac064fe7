"""`mddbd search` and `mddbd get`: read documents from the terminal."""

import asyncio
import re
import sys

import click

from mddbd.cli.common import (
    build_request,
    json_option,
    load_settings_of_existing,
    print_json,
    printable,
    printable_text,
    settings_options,
    warn,
    with_database,
)
from mddbd.operations.base import Caller, Database
from mddbd.operations.documents.read import DocumentContent, GetDocument, get_document
from mddbd.operations.fulltext import (
    FullTextHit,
    FullTextSearch,
    FullTextSearchResult,
    full_text_search,
)
from mddbd.operations.passages import READ_MORE_HINT, PassageHit, PassageResult, ResultFormat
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
    request = build_request(
        FullTextSearch,
        {"query": " ".join(map(str.strip, words)), **options, **snippet_options, **display_options},
    )

    async def search(database: Database, caller: Caller) -> FullTextSearchResult | PassageResult:
        while True:
            try:
                return await database.call(full_text_search, request, caller)
            except Indexing as progress:
                if sys.stderr.isatty():
                    click.echo(f"{progress}\x1b[K\r", err=True, nl=False)
                await asyncio.sleep(_INDEX_POLL_SECONDS)

    hits = with_database(settings, search, read_only=True)
    hint = (hits.hint or "").removesuffix(READ_MORE_HINT).removesuffix("; ")
    for warning in (*(hits.warnings or ()), *filter(None, [hint])):
        warn(warning)
    if as_json:
        print_json(hits)
        return
    for hit in hits.results:
        if isinstance(hit, PassageHit):
            _print_passages(hit)
        else:
            _print_hit(hit)
    click.echo(f"{hits.total:,} of {hits.total_matches:,} matches")
    if hits.suggestion:
        click.echo(f"Did you mean: {printable(hits.suggestion)}")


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
    request = build_request(GetDocument, {"collection": ref[0], "key": ref[1], **options})

    async def get(database: Database, caller: Caller) -> DocumentContent:
        document = await database.call(get_document, request, caller)
        while document.outline and document.next_line:
            next_request = request.model_copy(
                update={"start_line": document.next_line, "revision": document.revision}
            )
            page = await database.call(get_document, next_request, caller)
            document.outline += page.outline or ()
            document.end_line, document.next_line = page.end_line, page.next_line
        return document

    document = with_database(settings, get, read_only=True)
    text = document.content_md or ""
    if document.hint:
        warn(document.hint)
    if as_json:
        print_json(document)
    elif request.outline:
        for entry in document.outline or ():
            lines = click.style(f"{f'{entry.start_line}-{entry.end_line}':>11}", dim=True)
            click.echo(
                f"{lines}  {'#' * entry.level} {printable(entry.heading)}  ({entry.size:,} B)"
            )
    elif sys.stdout.isatty():
        click.echo(printable_text(text), nl=not text.endswith("\n"))
    else:
        click.echo(text.encode(), nl=False)


def _print_passages(hit: PassageHit) -> None:
    location = click.style(printable(f"{hit.document.collection} {hit.document.key}"), fg="cyan")
    for passage in hit.highlights:
        heading = click.style(printable(passage.heading or hit.document.title or ""), bold=True)
        click.echo(f"{location}:{passage.start_line}-{passage.end_line}  {heading}")
        if passage.fragment:
            click.echo(f"{printable_text(passage.fragment)}\n")


def _print_hit(hit: FullTextHit) -> None:
    document = hit.document
    location = click.style(printable(f"{document.collection} {document.key}"), fg="cyan")
    click.echo(f"{click.style(printable(document.title), bold=True)}  {location}")
    for snippet in hit.highlights or ():
        pieces = printable(" ".join(snippet.fragment.split())).split(_HIGHLIGHT_MARKER)
        pieces[1::2] = [click.style(match, fg="yellow", bold=True) for match in pieces[1::2]]
        click.echo(f"{click.style(f'{snippet.start_line:>6}', dim=True)}  {''.join(pieces)}")
    click.echo()
