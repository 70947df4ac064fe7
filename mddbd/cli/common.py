"""What all commands share: flags for settings, running the event loop, and safe printing.

A flag for a setting may come before or after the command's name. All output is escaped, so that a
document's text never reaches a terminal as control sequences.
"""

import asyncio
import logging
import os
import re
import signal
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import click

from config import sources
from config.settings import Settings, setting_names
from config.sources import BadSettings
from mddbd import logs
from storage.errors import Failure

logger = logging.getLogger(__name__)

_Command = TypeVar("_Command", bound=Callable[..., None])
_Result = TypeVar("_Result")

_FLAGS = "mddbd.flags"
_COMMON_SETTINGS = ("path", "mode")
_WATCH_SETTINGS = ("watch", "git", "git_push_branch", "watch_lang", "write_back")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_UNPRINTABLE_IN_TEXT = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class PatternCommand(click.Command):
    """Parses a list item, such as `- [ ] Call`, as an argument and not as short options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # No argument can have a NUL, so it can hide the dash.
        remaining = super().parse_args(ctx, ["\0" * arg.startswith("- ") + arg for arg in args])
        for name, value in ctx.params.items():
            ctx.params[name] = value.removeprefix("\0") if isinstance(value, str) else value
        return remaining


def settings_options(
    *, serving: bool = False, watching: bool = False, with_mcp: bool = False
) -> Callable[[_Command], _Command]:
    """Add flags for settings to a command.

    `watching` adds the folder flags, `with_mcp` adds `--mcp-mode`, and `serving` adds all.
    """
    offered = (*_COMMON_SETTINGS, "mcp_mode") if with_mcp else _COMMON_SETTINGS
    options = [
        _option("config", "-c", metavar="FILE", help_text="Read settings from this YAML file.")
    ]
    for setting, field in Settings.model_fields.items():
        if setting in _WATCH_SETTINGS:
            continue
        if (flag := setting_names(setting).flag) and (serving or setting in offered):
            is_switch = field.annotation is bool
            default = str(field.default).lower() if is_switch else field.default
            options.append(
                _option(
                    flag,
                    metavar="BOOL" if is_switch else setting.rpartition("_")[2].upper(),
                    help_text=f"{field.description}  [default: {default}]",
                    implicit_value="true" if is_switch else None,
                )
            )
    if serving or watching:
        options += _watching_options()
    if serving:
        options += [_option(flag) for flag in sources.UNSUPPORTED_FLAGS]

    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def load_settings(context: click.Context) -> Settings:
    """Load the effective settings, configure logging, and print any warnings."""
    flags = dict(context.meta.get(_FLAGS, {}))
    file = flags.pop("config", None)
    try:
        settings, warnings = sources.load(flags, os.environ, Path(file) if file else None)
    except sources.BadSettings as error:
        raise click.ClickException(str(error)) from None
    if settings.watch_lang and not (settings.watch or settings.git):
        warnings.append("--lang (MDDB_WATCH_LANG) has no effect without --watch or --git")
    if settings.git_push_branch and not settings.git:
        warnings.append("--git-push-branch (MDDB_GIT_PUSH_BRANCH) has no effect without --git")
    logs.configure(settings)
    for warning in warnings:
        if settings.log_format == "json":
            logger.warning("%s", warning)
        else:
            warn(warning)
    return settings


def load_settings_of_existing(context: click.Context) -> Settings:
    """Load the settings for a command that should not create an empty database."""
    settings = load_settings(context)
    if not (settings.path.exists() or settings.watch or settings.git or settings.database_url):
        raise click.ClickException(
            f"there is no database at {settings.path}: name one with --db or MDDB_PATH, or make "
            "one with `mddbd import`"
        )
    return settings


def settings_file_flag(context: click.Context) -> str | None:
    """Return the value of `--config`, if it was given."""
    flag: str | None = context.meta.get(_FLAGS, {}).get("config")
    return flag


def _watching_options() -> list[Callable[[Any], Any]]:
    def remember_all(context: click.Context, option: click.Parameter, values: tuple[str]) -> None:
        if values:
            context.meta.setdefault(_FLAGS, {}).setdefault(option.name, []).extend(values)

    def remember_switch(context: click.Context, _: click.Parameter, is_on: bool | None) -> None:
        if is_on is not None:
            context.meta.setdefault(_FLAGS, {})["write-back"] = is_on

    watch, git, push_branch, lang, write_back = (
        Settings.model_fields[setting].description for setting in _WATCH_SETTINGS
    )
    return [
        *(
            click.option(
                flag,
                metavar=metavar,
                multiple=True,
                help=f"{help_text} Repeatable.",
                expose_value=False,
                callback=remember_all,
            )
            for flag, metavar, help_text in (
                ("--watch", "NAME=FOLDER", watch),
                ("--git", "NAME=URL", git),
            )
        ),
        _option("git-push-branch", metavar="BRANCH", help_text=push_branch),
        _option("lang", metavar="LANG", help_text=lang),
        # This flag takes no value, or it would swallow the name of a command that follows it.
        click.option(
            "--write-back/--no-write-back",
            default=None,
            help=write_back,
            expose_value=False,
            callback=remember_switch,
        ),
    ]


def _option(
    flag: str,
    *short: str,
    metavar: str | None = None,
    help_text: str | None = None,
    implicit_value: str | None = None,
) -> Callable[[_Command], _Command]:
    def remember(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
        if value == "":
            raise click.BadParameter("it must not be empty")
        if value is not None:
            context.meta.setdefault(_FLAGS, {})[flag] = value

    without_value: dict[str, Any] = (
        {"is_flag": False, "flag_value": implicit_value} if implicit_value else {}
    )

    def option(*names: str, hidden: bool) -> Callable[[_Command], _Command]:
        return click.option(
            *names,
            metavar=metavar,
            help=help_text,
            hidden=hidden,
            expose_value=False,
            callback=remember,
            **without_value,
        )

    # MDDB, like any Go program, takes one dash as well as two.
    one_dash = option(f"-{flag}", f"{flag.replace('-', '_')}_with_one_dash", hidden=True)
    two_dashes = option(*short, f"--{flag}", hidden=help_text is None)
    return lambda command: two_dashes(one_dash(command))


def run(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Run a command's coroutine. A failure is raised as the cause of a `ClickException`."""
    try:
        return run_until_signal(work)
    except asyncio.CancelledError:
        raise click.Abort from None


def run_until_signal(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Run a coroutine, which SIGINT and SIGTERM cancel."""

    async def run_with_handlers() -> _Result:
        loop = asyncio.get_running_loop()
        task = asyncio.create_task(work)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            # Cancel only once: a second signal must not interrupt the closing of the database.
            loop.add_signal_handler(signal_number, lambda: task.cancelling() or task.cancel())
        return await task

    try:
        return asyncio.run(run_with_handlers())
    except (Failure, BadSettings, OSError) as error:
        raise click.ClickException(printable(str(error))) from error


def printable(label: str) -> str:
    """Escape all control characters, including line breaks, so that the text fits on one line."""
    return _UNPRINTABLE.sub(_escape, label)


def printable_text(text: str) -> str:
    """Escape control characters other than tabs and line breaks."""
    return _UNPRINTABLE_IN_TEXT.sub(_escape, text)


def warn(message: str) -> None:
    click.echo(f"Warning: {printable(message)}", err=True)


def _escape(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1]
