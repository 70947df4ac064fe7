"""`mddbd review`: show proposals as coloured diffs, and accept or reject them."""

import re
import sys
from collections.abc import Mapping

import click
import orjson

from config.settings import Settings
from mddbd.cli.common import (
    json_option,
    load_settings_of_existing,
    printable,
    printable_text,
    settings_options,
    warn,
)
from mddbd.cli.database import build_request, call, print_json
from mddbd.operations.proposals import (
    ListProposals,
    ProposalView,
    ProposedDocument,
    ReviewProposal,
    ReviewResult,
    accept_proposal,
    list_proposals,
    reject_proposal,
)

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_VERBS = ("list", "show", "accept", "reject")
_INVISIBLE = re.compile(r"[\u200b\u202a-\u202e\u2060-\u2069\U000e0000-\U000e01ef]")
"""Bidirectional controls, zero-width characters and tags, which can hide what a line says."""


@click.command("review")
@click.argument("words", metavar="[accept|reject] [ID]", nargs=-1)
@click.option("--accept", is_flag=True, help="Accept the proposal ID.")
@click.option("--reject", is_flag=True, help="Reject the proposal ID.")
@click.option("--key", "keys", multiple=True, help="Decide only this document. Repeatable.")
@click.option("-m", "--comment", help="A comment for the proposer.")
@click.option("--version", help="Fail unless the proposal is still at this version.")
@click.option(
    "--ask/--no-ask", default=None, help="Ask about each proposal.  [default: in a terminal]"
)
@click.option(
    "--color/--no-color", default=None, help="Colour the diffs.  [default: in a terminal]"
)
@json_option
@settings_options(watching=True)
@click.pass_context
def review_command(
    context: click.Context,
    /,
    words: tuple[str, ...],
    accept: bool,
    reject: bool,
    keys: tuple[str, ...],
    ask: bool | None,
    color: bool | None,
    as_json: bool,
    **options: str | None,
) -> None:
    """Show the open proposals, and accept or reject them."""
    verb, *ids = words if words and words[0] in _VERBS else (None, *words)
    accept, reject = accept or verb == "accept", reject or verb == "reject"
    proposal_id, is_decided = next(iter(ids), None), accept or reject
    if len(ids) > 1 or (accept and reject) or (is_decided and not proposal_id):
        raise click.UsageError("give one ID, with either --accept or --reject")
    if not is_decided and (keys or any(options.values())):
        raise click.UsageError("--key, --comment and --version need --accept or --reject")
    context.color = color
    settings = load_settings_of_existing(context)
    listed = call(settings, list_proposals, build_request(ListProposals, {"id": proposal_id}))
    if proposal_id and not listed.proposals:
        raise click.ClickException(f"there is no proposal {printable(proposal_id)}")
    if is_decided:
        [proposal] = listed.proposals
        if not as_json:
            _print_proposal(proposal)
        fields = {"keys": list(keys) or None, "version": options["version"] or proposal.version}
        result = _decide(settings, proposal, accept, options | fields)
        return print_json(result) if as_json else _print_outcome(result, accept)
    if as_json:
        return print_json(listed)
    for proposal in listed.proposals:
        _print_proposal(proposal)
        if proposal.status != "open":
            continue
        if not (sys.stdin.isatty() if ask is None else ask):
            click.echo(f"mddbd review accept {proposal.id} --version {proposal.version}\n")
        elif not _ask(settings, proposal):
            break
    if not listed.proposals:
        click.echo("No proposal is waiting for review.")
    elif listed.next_offset:
        warn(f"only {len(listed.proposals):,} of {listed.total:,} proposals are shown")
    return None


def _ask(settings: Settings, proposal: ProposalView) -> bool:
    """Ask what to do with a proposal, and do it. Return whether to go on to the next."""
    choices = click.Choice(["a", "r", "d", "s", "q"], case_sensitive=False)
    question = "[a]ccept, [r]eject, choose [d]ocuments, [s]kip or [q]uit"
    answer = click.prompt(question, type=choices, show_choices=False)
    items = None
    if answer == "d":
        undecided = [document for document in proposal.documents if document.status == "open"]
        items = [item.item for item in undecided if click.confirm(f"Accept {_name(item)}?")]
    if answer in "sq" or items == []:
        return bool(answer != "q")
    comment = click.prompt("Comment", default="", show_default=False)
    fields = {"items": items, "comment": comment, "version": proposal.version}
    try:
        _print_outcome(_decide(settings, proposal, answer != "r", fields), answer != "r")
    except click.ClickException as error:
        error.show()
    return True


def _decide(
    settings: Settings, proposal: ProposalView, accepts: bool, fields: Mapping[str, object]
) -> ReviewResult:
    request = build_request(ReviewProposal, {**fields, "id": proposal.id})
    return call(settings, accept_proposal if accepts else reject_proposal, request)


def _print_outcome(result: ReviewResult, is_accepted: bool) -> None:
    for warning in result.warnings or ():
        warn(warning)
    parts = [f"Documents {'accepted' if is_accepted else 'rejected'}: {len(result.keys):,}."]
    if result.status == "open":
        parts.append("The others stay open.")
    if result.change_set:
        parts.append(f"To take it back: mddbd undo --change-set {result.change_set}")
    click.echo(" ".join(parts))


def _print_proposal(proposal: ProposalView) -> None:
    author = printable(proposal.author) + " (not signed in)" * bool(proposal.self_reported)
    _print_line(f"proposal {proposal.id} by {author}: {proposal.status}", "yellow")
    # The bar keeps a note from passing for a part of the diff.
    for label, text in (("note", proposal.note), ("comment", proposal.comment)):
        for line in text.split("\n") if text else ():
            _print_line(f"    {label} | {line}")
    for document in proposal.documents:
        _print_document(document)
    for move in proposal.attachment_moves or ():
        path = printable(f"{move.collection}: {move.old_key} => {move.key}")
        _print_line(f"attachments moved ({move.attachments:,}) {path}", bold=True)
    click.echo()


def _print_document(document: ProposedDocument) -> None:
    click.echo()
    status = "" if document.status == "open" else f": {document.status}"
    _print_line(f"{document.kind} {_name(document)}{status}", bold=True)
    if document.conflict:
        _print_line(f"conflict: {printable(document.conflict)}", "red", bold=True)
    if document.meta is not None:
        _print_line(f"old meta: {orjson.dumps(document.old_meta).decode()}", "red")
        _print_line(f"new meta: {orjson.dumps(document.meta).decode()}", "green")
    if document.ttl is not None:
        expiry = f"{document.ttl:,} seconds after it is accepted" if document.ttl else "never"
        _print_line(f"expires: {expiry}", "yellow")
    for line in document.diff.removesuffix("\n").split("\n") if document.diff else ():
        _print_line(line, _COLOURS.get(line[:1]))


def _name(document: ProposedDocument) -> str:
    path = " => ".join(filter(None, (document.old_key, document.key)))
    return printable(f"{document.collection}: {path} [{document.lang}]")


def _print_line(text: str, colour: str | None = None, *, bold: bool | None = None) -> None:
    text = printable_text(text.removesuffix("\r"))
    text = _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)
    click.echo(click.style(text, fg=colour, bold=bold) if colour or bold else text)
