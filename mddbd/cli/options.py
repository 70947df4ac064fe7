"""The flags that are settings. They may come before a command's name, or after it."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from config import sources
from config.settings import Settings, names_of
from mddbd import logs
from mddbd.cli.terminal import warn

logger = logging.getLogger(__name__)

_Command = TypeVar("_Command", bound=Callable[..., None])

_FLAGS = "mddbd.flags"
_FOR_EVERY_COMMAND = ("path", "mode")
_FOR_WATCHING = ("watch", "watch_lang", "write_back")

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def settings_options(
    *, serving: bool = False, watching: bool = False
) -> Callable[[_Command], _Command]:
    """`watching` adds the flags for folders, and `serving` adds every flag."""
    options = [_option("config", "-c", metavar="FILE", help_text="A YAML file of settings.")]
    for setting, field in Settings.model_fields.items():
        if setting in _FOR_WATCHING:
            continue
        if (flag := names_of(setting).flag) and (serving or setting in _FOR_EVERY_COMMAND):
            is_switch = field.annotation is bool
            default = str(field.default).lower() if is_switch else field.default
            options.append(
                _option(
                    flag,
                    metavar="BOOL" if is_switch else setting.rpartition("_")[2].upper(),
                    help_text=f"{field.description}  [default: {default}]",
                    bare="true" if is_switch else None,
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


def settings_of(context: click.Context) -> Settings:
    """The settings in force. It prints their warnings, and starts the log."""
    flags = dict(context.meta.get(_FLAGS, {}))
    file = flags.pop("config", None)
    try:
        settings, warnings = sources.load(flags, os.environ, Path(file) if file else None)
    except sources.BadSettings as error:
        raise click.ClickException(str(error)) from None
    if settings.watch_lang and not settings.watch:
        warnings.append("--lang (MDDB_WATCH_LANG) has no effect without --watch")
    logs.start(settings)
    for warning in warnings:
        if settings.log_format == "json":
            logger.warning("%s", warning)
        else:
            warn(warning)
    return settings


def settings_file_flag(context: click.Context) -> str | None:
    flag: str | None = context.meta.get(_FLAGS, {}).get("config")
    return flag


def _watching_options() -> list[Callable[[Any], Any]]:
    def remember_folders(context: click.Context, _: click.Parameter, more: tuple[str]) -> None:
        if more:
            context.meta.setdefault(_FLAGS, {}).setdefault("watch", []).extend(more)

    def remember_switch(context: click.Context, _: click.Parameter, is_on: bool | None) -> None:
        if is_on is not None:
            context.meta.setdefault(_FLAGS, {})["write-back"] = is_on

    watch, lang, write_back = (Settings.model_fields[each].description for each in _FOR_WATCHING)
    return [
        click.option(
            "--watch",
            metavar="NAME=FOLDER",
            multiple=True,
            help=f"{watch} Repeatable.",
            expose_value=False,
            callback=remember_folders,
        ),
        _option("lang", metavar="LANG", help_text=lang),
        # It takes no value, or it would swallow the name of a command that follows it.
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
    bare: str | None = None,
) -> Callable[[_Command], _Command]:
    def remember(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
        if value == "":
            raise click.BadParameter("it must not be empty")
        if value is not None:
            context.meta.setdefault(_FLAGS, {})[flag] = value

    without_value: dict[str, Any] = {"is_flag": False, "flag_value": bare} if bare else {}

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


def settings_of_existing(context: click.Context) -> Settings:
    settings = settings_of(context)
    if not (settings.path.exists() or settings.watch or settings.database_url):
        raise click.ClickException(
            f"there is no database at {settings.path}: name one with --db or MDDB_PATH, or make "
            "one with `mddbd import`"
        )
    return settings
