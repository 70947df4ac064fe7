"""Gathering the settings: a flag beats a variable, a variable the file, the file the default."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from config.settings import Settings, is_secret, names_of, variable_of

FILE_VARIABLE = "MDDB_CONFIG"

UNSUPPORTED_FLAGS = ("grpc-enabled", "grpc-addr", "http3-enabled", "http3-addr")
"""MDDB's deployments pass these, so they must not stop start-up."""

_PREFIXES = ("embedding_query_prefix", "embedding_document_prefix")
"""White space at the end of these is significant, and so is an empty value in the file."""
_VERBATIM_VARIABLES = {variable_of(setting) for setting in _PREFIXES}
_VERBATIM_FILE_KEYS = {names_of(setting).file_key for setting in _PREFIXES}

# Ignoring one of these would leave open what its operator believes closed.
_UNSUPPORTED_SAFEGUARDS = {
    "MDDB_ENCRYPTION_KEY": "encryption at rest: keep the database on an encrypted disk",
    "MDDB_MCP_OAUTH_ENABLED": "OAuth: close the port with MDDB_MCP_API_KEY_ENABLED",
}


class BadSettings(Exception):
    """The message names each setting that is wrong, and what it takes."""


class Loaded(NamedTuple):
    settings: Settings
    warnings: list[str]


class _Given(NamedTuple):
    value: object
    source: str


def load(flags: Mapping[str, object], environment: Mapping[str, str], file: Path | None) -> Loaded:
    """`flags` are named without their dashes. `file` beats the one that the environment names."""
    variables = {
        name: value if name in _VERBATIM_VARIABLES else value.strip()
        for name, value in environment.items()
        if name.startswith("MDDB_") and value.strip()
    }
    if named_file := variables.pop(FILE_VARIABLE, None):
        file = file or Path(named_file)

    given: dict[str, _Given] = {}
    warnings: list[str] = []
    for values, settings_by_name, describe in (
        (_read_file(file) if file else {}, _by_file_key(), lambda key: f"{key} in {file}"),
        (variables, _by_variable(), str),
        (flags, _by_flag(), lambda flag: f"--{flag}"),
    ):
        for name, setting in settings_by_name.items():
            if name in values:
                given[setting] = _Given(values[name], describe(name))
        for name in sorted(values.keys() - settings_by_name.keys()):
            _refuse_safeguard(name, values[name], describe(name))
            warnings.append(_ignored(describe(name), name, settings_by_name))
    for listener in ("http", "mcp"):
        if f"{listener}-addr" in flags:
            given.pop(f"{listener}_port", None)
    return Loaded(_validate(given), warnings)


def _by_file_key() -> dict[str, str]:
    return {key: each for each in Settings.model_fields if (key := names_of(each).file_key)}


def _by_flag() -> dict[str, str]:
    return {flag: each for each in Settings.model_fields if (flag := names_of(each).flag)}


def _by_variable() -> dict[str, str]:
    """A setting's own variable comes after its old ones, and so wins."""
    return {
        variable: each
        for each in Settings.model_fields
        for variable in (*names_of(each).old_variables, variable_of(each))
    }


def _read_file(file: Path) -> dict[str, object]:
    try:
        with file.open("rb") as stream:
            tree = yaml.load(stream, Loader=yaml.BaseLoader)  # Keeps 2025-11-25 and `no` as text.
        if not isinstance(tree or {}, dict):
            raise BadSettings(f"the settings file {file} must hold `name: value` fields")
        return dict(_leaves(tree or {}, ""))
    except OSError as error:
        raise BadSettings(f"cannot read the settings file {file}: {error.strerror}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise BadSettings(f"the settings file {file} is not valid YAML: {error}") from None


def _leaves(tree: Mapping[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for name, value in tree.items():
        if isinstance(value, dict) and prefix + name != names_of("watch").file_key:
            yield from _leaves(value, f"{prefix}{name}.")
        elif value != "" or prefix + name in _VERBATIM_FILE_KEYS:
            yield prefix + name, value


def _refuse_safeguard(name: str, value: object, source: str) -> None:
    is_off = str(value).lower() in ("0", "f", "false", "n", "no", "off")
    if name in _UNSUPPORTED_SAFEGUARDS and not is_off:
        raise BadSettings(f"unset {source}, since mddbd has no {_UNSUPPORTED_SAFEGUARDS[name]}")


def _ignored(source: str, name: str, known: Mapping[str, str]) -> str:
    near = difflib.get_close_matches(name, known, n=1, cutoff=0.88)
    suggestion = f" (did you mean {near[0]}?)" if near else ""
    return f"{source} is not a setting of mddbd, and is ignored{suggestion}"


def _validate(given: Mapping[str, _Given]) -> Settings:
    try:
        return Settings.model_validate({setting: each.value for setting, each in given.items()})
    except ValidationError as error:
        faults = (_explain(fault, given) for fault in error.errors())
        raise BadSettings("; ".join(faults)) from None


def _explain(fault: ErrorDetails, given: Mapping[str, _Given]) -> str:
    rule = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not fault["loc"]:  # It concerns several settings.
        return rule
    setting = str(fault["loc"][0])
    value, source = given[setting]
    if is_secret(setting):
        return f"{source} is not valid: {rule}"
    shown = ", ".join(map(repr, value)) if value and isinstance(value, list) else repr(value)
    return f"{source} is {shown}, and {rule}"
