"""What `mddbd import` did, for people and as JSON."""

from collections.abc import Sequence

import click

from mddbd.cli.terminal import print_json, printable, warn
from mddbd.operations.operation import Result
from mddbd.operations.transfer.importing import Imported

_MAX_MESSAGES = 10_000


class Report(Result):
    collection: str
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    expired: int | None = None
    deleted: int | None = None
    kept: int | None = None
    """How many were left as they are, because they were changed through the API."""
    gone: int | None = None
    """How many have lost their files, and were left for `--prune`."""
    failed: int = 0
    errors: list[str] = []
    warnings: list[str] = []

    def warn(self, message: str) -> None:
        _note(self.warnings, message)

    def skip(self, key: str, reason: str) -> None:
        self.failed += 1
        _note(self.errors, f"{key}: skipped: {reason}")

    def keep(self, key: str, remedy: str) -> None:
        self.kept = (self.kept or 0) + 1
        self.warn(f"{key}: kept, since it was edited, moved or deleted through the API: {remedy}")

    def count(self, batch: Imported, names: Sequence[str]) -> None:
        self.added += batch.added
        self.updated += batch.updated
        self.unchanged += batch.unchanged
        for place in batch.kept:
            self.keep(names[place], "add --overwrite to undo that")
        for place, warning in batch.warnings.items():
            self.warn(f"{names[place]}: {warning}")
        for place, reason in batch.errors.items():
            self.skip(names[place], reason)

    def show(self, as_json: bool) -> None:
        for warning in (*self.warnings, *self.errors):
            warn(warning)
        if as_json:
            print_json(self)
            return
        counts = self.model_dump(exclude_none=True, exclude={"collection", "errors", "warnings"})
        summary = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        click.echo(f"{printable(self.collection)}: {summary}")


def _note(messages: list[str], message: str) -> None:
    if len(messages) < _MAX_MESSAGES:
        messages.append(printable(message))
    elif len(messages) == _MAX_MESSAGES:
        messages.append("more are not listed")
