"""`mddbd replace` and `mddbd undo`: change many documents at once from the terminal."""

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
from mddbd.cli.database import build_request, call, print_json
from mddbd.operations.replace import ReplaceResult, ReplaceText, replace_text
from mddbd.operations.undo import UndoChanges, UndoResult, undo_changes

_dry_run_option = click.option(
    "-n", "--dry-run", is_flag=True, help="Show what would change, and change nothing."
)


@click.command("replace", cls=PatternCommand)
@click.argument("find")
@click.argument("text")
@click.option("--collection", required=True, help="The collection to change.")
@click.option("-E", "--regex", is_flag=True, help="Read FIND as RE2, and $1 in TEXT as a group.")
@click.option("-i", "--ignore-case", is_flag=True, help="Match letters in either case.")
@click.option("--key-prefix", help="Change only documents whose keys have this prefix.")
@click.option("-g", "--glob", help="Change only documents whose keys match this glob.")
@click.option("--filter", help='Change only documents with this meta, as in {"tags": "draft"}.')
@click.option("--langs", multiple=True, help="Change only this language. It can be repeated.")
@_dry_run_option
@json_option
@settings_options(watching=True)
@click.pass_context
def replace_command(
    context: click.Context, /, langs: tuple[str, ...], as_json: bool, **options: object
) -> None:
    """Replace FIND with TEXT in many documents, all or none.

    Put -- before a FIND or a TEXT that looks like an option.
    """
    settings = load_settings_of_existing(context)
    request = build_request(ReplaceText, options | {"langs": list(langs)})
    result = call(settings, replace_text, request)
    if as_json:
        return print_json(result)
    for document in result.documents:
        click.echo(f"{printable(document.key)} | {document.matches:,}")
        click.echo(printable_text(document.diff or ""), nl=False)
    return _print_totals(f"matches: {result.total_matches:,}", result)


@click.command("undo")
@click.argument("point", metavar="[SINCE]", required=False)
@click.option("--since", help="Undo all after this revision, time or age, such as 10m.")
@click.option("--change-set", type=int, help="Undo only this change set.")
@click.option("--author", help="Undo only this author's changes.")
@click.option("--collection", help="Undo only in this collection.")
@_dry_run_option
@json_option
@settings_options(watching=True)
@click.pass_context
def undo_command(
    context: click.Context,
    /,
    point: str | None,
    since: str | None,
    as_json: bool,
    **options: object,
) -> None:
    """Reverse the changes since a revision or a time.

    With --author or --change-set, other people's later edits are kept.
    """
    if (point and since) or not (point or since or options["change_set"]):
        raise click.UsageError("say once what to undo, as in: mddbd undo --since 10m")
    settings = load_settings_of_existing(context)
    request = build_request(UndoChanges, options | {"since": point or since})
    result = call(settings, undo_changes, request)
    if as_json:
        return print_json(result)
    for document in result.documents:
        path = " => ".join(filter(None, (document.old_key, document.key)))
        name = printable(" ".join(filter(None, (document.collection, path))))
        click.echo(f"{name} | {document.kind} +{document.lines_added} -{document.lines_removed}")
    return _print_totals(f"changes: {result.undone_changes:,}", result)


def _print_totals(counted: str, result: ReplaceResult | UndoResult) -> None:
    for warning in (*(result.warnings or ()), *filter(None, [result.hint])):
        warn(warning)
    outcome = (
        f"To take it back: mddbd undo --change-set {result.change_set}"
        if result.changed
        else "Nothing was changed."
    )
    click.echo(f"Documents: {result.total_documents:,}, {counted}. {outcome}")
