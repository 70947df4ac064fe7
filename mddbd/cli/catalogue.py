"""The table of commands. A command's module is imported only when that command is used."""

from collections import UserDict
from importlib import import_module
from typing import Any

import click

from mddbd.late_imports import importing

COMMANDS = {
    "backup": ("admin", "Create a verified backup, and print its path."),
    "check": ("admin", "Check the integrity of the database and its index."),
    "connect": ("connect", "Print the configuration that connects an MCP client."),
    "copy": ("copy", "Copy a whole database between SQLite and PostgreSQL."),
    "export": ("export", "Export a collection to FILE, or to stdout."),
    "get": ("read", "Print a document."),
    "grants": ("grants", "Give, list and revoke the permissions of users and groups."),
    "grep": ("find", "Print every line that has a string or matches a regex."),
    "health": ("health", "Check the health of the process that has the database open."),
    "import": ("imports", "Import a folder, a file or an export into a collection."),
    "keys": ("keys", "Create, list and revoke API keys."),
    "ls": ("find", "List a collection's keys, and its folders with counts."),
    "replace": ("change_sets", "Replace FIND with TEXT in many documents, all or none."),
    "restore": ("admin", "Restore the database from a backup."),
    "review": ("review", "Show the open proposals, and accept or reject them."),
    "search": ("read", "Run a full-text search, and show snippets or passages."),
    "undo": ("change_sets", "Reverse the changes since a revision or a time."),
    "users": ("users", "Manage users, their passwords and their groups."),
}
"""The module of each `<name>_command`, and the first paragraph of its help, for `mddbd --help`."""


class _LazyCommands(UserDict[str, click.Command]):
    """Holds a placeholder for each command of the table, and returns the real one in its place."""

    def __getitem__(self, name: str) -> click.Command:
        if name not in COMMANDS:
            return self.data[name]
        with importing():
            module = import_module(f"mddbd.cli.{COMMANDS[name][0]}")
        command: click.Command = getattr(module, f"{name}_command")
        return command


class LazyGroup(click.Group):
    """A group that has the commands of the table, and lists them without importing them."""

    def __init__(self, name: str, **attributes: Any) -> None:
        self._lazy = _LazyCommands(
            {word: click.Command(word, help=summary) for word, (_, summary) in COMMANDS.items()}
        )
        super().__init__(name, self._lazy, **attributes)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        click.Group(commands=self._lazy.data).format_commands(ctx, formatter)
