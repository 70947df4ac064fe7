"""Loading of settings. Precedence is flag, then environment variable, then file, then default."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from config.settings import Settings, is_secret, setting_names, variable_name

FILE_VARIABLE = "MDDB_CONFIG"

UNSUPPORTED_FLAGS = ("grpc-enabled", "grpc-addr", "http3-enabled", "http3-addr")
"""Flags that MDDB deployments pass. They are ignored, so that they do not prevent startup."""

_PREFIXES = ("embedding_query_prefix", "embedding_document_prefix")
"""Settings in which trailing white space is significant, as is an empty value in the file."""
_VERBATIM_VARIABLES = {variable_name(setting) for setting in _PREFIXES}
_VERBATIM_FILE_KEYS = {setting_names(setting).file_key for setting in _PREFIXES}
_MAPPING_FILE_KEYS = {setting_names(setting).file_key for setting in ("watch", "git")}

# Security features of MDDB. Ignoring one would expose what the operator believes is protected.
_UNSUPPORTED_SAFEGUARDS = {
    "MDDB_ENCRYPTION_KEY": "encryption at rest: keep the database on an encrypted disk",
    "MDDB_MCP_OAUTH_ENABLED": "OAuth without users: set MDDB_AUTH_ENABLED, which includes OAuth",
}


class BadSettings(Exception):
    """The configuration is invalid. The message names each bad setting and what it accepts."""


class LoadedSettings(NamedTuple):
    settings: Settings
    warnings: list[str]


class _SourcedValue(NamedTuple):
    """A raw value, and the flag, variable or file key that it came from."""

    value: object
    source: str


def load(
    flags: Mapping[str, object], environment: Mapping[str, str], file: Path | None
) -> LoadedSettings:
    """Merge and validate the settings from every source. Raises `BadSettings`.

    `flags` are named without their dashes. `file` takes precedence over `MDDB_CONFIG`.
    """
    variables = {
        name: value if name in _VERBATIM_VARIABLES else value.strip()
        for name, value in environment.items()
        if name.startswith("MDDB_") and value.strip()
    }
    if named_file := variables.pop(FILE_VARIABLE, None):
        file = file or Path(named_file)

    provided: dict[str, _SourcedValue] = {}
    warnings: list[str] = []
    for values, settings_by_name, describe in (
        (_read_file(file) if file else {}, _settings_by_file_key(), lambda key: f"{key} in {file}"),
        (variables, _settings_by_variable(), str),
        (flags, _settings_by_flag(), lambda flag: f"--{flag}"),
    ):
        for name, setting in settings_by_name.items():
            if name in values:
                provided[setting] = _SourcedValue(values[name], describe(name))
        for name in sorted(values.keys() - settings_by_name.keys()):
            _reject_unsupported_safeguard(name, values[name], describe(name))
            warnings.append(_unknown_setting_warning(describe(name), name, settings_by_name))
    for listener in ("http", "mcp"):
        if f"{listener}-addr" in flags:
            provided.pop(f"{listener}_port", None)
    return LoadedSettings(_validate(provided), warnings)


def _settings_by_file_key() -> dict[str, str]:
    return {
        key: setting
        for setting in Settings.model_fields
        if (key := setting_names(setting).file_key)
    }


def _settings_by_flag() -> dict[str, str]:
    return {
        flag: setting for setting in Settings.model_fields if (flag := setting_names(setting).flag)
    }


def _settings_by_variable() -> dict[str, str]:
    """Map variables to settings. A setting's own variable follows its old ones, and so wins."""
    return {
        variable: setting
        for setting in Settings.model_fields
        for variable in (*setting_names(setting).old_variables, variable_name(setting))
    }


def _read_file(file: Path) -> dict[str, object]:
    import yaml  # Imported late, since most commands have no settings file.

    try:
        with file.open("rb") as stream:
            tree = yaml.load(stream, Loader=yaml.BaseLoader)  # Keeps 2025-11-25 and `no` as text.
        if not isinstance(tree or {}, dict):
            raise BadSettings(f"the settings file {file} must hold `name: value` fields")
        return dict(_flatten(tree or {}, ""))
    except OSError as error:
        raise BadSettings(f"cannot read the settings file {file}: {error.strerror}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise BadSettings(f"the settings file {file} is not valid YAML: {error}") from None


def _flatten(tree: Mapping[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for name, value in tree.items():
        if isinstance(value, dict) and prefix + name not in _MAPPING_FILE_KEYS:
            yield from _flatten(value, f"{prefix}{name}.")
        elif value != "" or prefix + name in _VERBATIM_FILE_KEYS:
            yield prefix + name, value


def _reject_unsupported_safeguard(name: str, value: object, source: str) -> None:
    is_off = str(value).lower() in ("0", "f", "false", "n", "no", "off")
    if name in _UNSUPPORTED_SAFEGUARDS and not is_off:
        raise BadSettings(f"unset {source}, since mddbd has no {_UNSUPPORTED_SAFEGUARDS[name]}")


def _unknown_setting_warning(source: str, name: str, known: Mapping[str, str]) -> str:
    matches = difflib.get_close_matches(name, known, n=1, cutoff=0.88)
    suggestion = f" (did you mean {matches[0]}?)" if matches else ""
    return f"{source} is not a setting of mddbd, and is ignored{suggestion}"


def _validate(provided: Mapping[str, _SourcedValue]) -> Settings:
    try:
        return Settings.model_validate(
            {setting: sourced.value for setting, sourced in provided.items()}
        )
    except ValidationError as error:
        problems = (_describe_error(problem, provided) for problem in error.errors())
        raise BadSettings("; ".join(problems)) from None


def _describe_error(problem: ErrorDetails, provided: Mapping[str, _SourcedValue]) -> str:
    rule = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not problem["loc"]:  # The error comes from a check across several settings.
        return rule
    setting = str(problem["loc"][0])
    value, source = provided[setting]
    if is_secret(setting):
        return f"{source} is not valid: {rule}"
    shown = ", ".join(map(repr, value)) if value and isinstance(value, list) else repr(value)
    return f"{source} is {shown}, and {rule}"
