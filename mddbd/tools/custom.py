"""MDDB's custom tools: a search under a name of its own, with some of its arguments settled."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_camel

from config.sources import BadSettings
from mddbd.operations.arguments import Dialect, given_fields, offered_fields, validate
from mddbd.operations.base import Access, Request
from mddbd.tools.spec import ToolSpec
from mddbd.tools.toolsets import DEFINITIONS
from storage.errors import Failure, Invalid

_ACTIONS = {tool.name: tool for tool in DEFINITIONS if tool.operation.access is Access.READ}
_LOCKED_BY_A_DEFAULT = {"collection", "filter_meta", "key_prefix", "include_content", "fields"}
_DIALECT = Dialect(spell=to_camel, fold=lambda name: name.replace("_", "").lower())
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_MAX_ITEMS = 100


class _Parameter(Request):
    name: str
    type: Literal["string", "integer", "number", "boolean", "object", "array"] = "string"
    """Only checked. The schema gives the type that the action really takes."""
    required: bool = False
    description: str = ""


class _Entry(Request):
    model_config = ConfigDict(str_strip_whitespace=True)

    name: str
    description: str = Field(min_length=1)
    action: str
    defaults: dict[str, Any] = {}
    parameters: list[_Parameter] = []


def load(file: Path) -> list[ToolSpec[Any, Any]]:
    """Raises `BadSettings`, naming the line of the first entry that is wrong."""
    tools: dict[str, ToolSpec[Any, Any]] = {}
    for node in _entries(file):
        with _blaming(file, node):
            given = given_fields(_Entry, _plain(node), _DIALECT, max_items=_MAX_ITEMS)
            tool = _definition(validate(_Entry, given, _DIALECT, from_text=True))
            if tool.name in tools or any(tool.name == each.name for each in DEFINITIONS):
                raise Invalid(f"the name {tool.name!r} is taken")
        tools[tool.name] = tool
    return list(tools.values())


def _entries(file: Path) -> list[yaml.Node]:
    try:
        with file.open("rb") as stream:
            root = yaml.compose(stream, Loader=yaml.BaseLoader)
    except OSError as error:
        raise BadSettings(f"cannot read {file}, of MDDB_MCP_CONFIG: {error.strerror}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise BadSettings(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    for name, value in root.value if isinstance(root, yaml.MappingNode) else ():
        if name.value == "custom_tools":
            if _is_null(value):
                return []
            with _blaming(file, name):
                if not isinstance(value, yaml.SequenceNode):
                    raise Invalid("custom_tools should be a list")
            return list(value.value)
    raise BadSettings(f"{file}, of MDDB_MCP_CONFIG, has no list named custom_tools")


@contextmanager
def _blaming(file: Path, node: yaml.Node) -> Iterator[None]:
    try:
        yield
    except (Failure, RecursionError) as error:
        raise BadSettings(f"{file}, line {node.start_mark.line + 1}: {error}") from None


def _plain(node: yaml.Node) -> object:
    """Scalars stay text, so that `1.10` is not 1.1, until a field's type says what they are."""
    if isinstance(node, yaml.MappingNode):
        return {str(name.value): _plain(value) for name, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item) for item in node.value]
    return None if _is_null(node) else node.value or None


def _is_null(node: yaml.Node) -> bool:
    is_unquoted = isinstance(node, yaml.ScalarNode) and not node.style
    return is_unquoted and node.value in ("", "~", "null", "Null", "NULL")


def _definition(entry: _Entry) -> ToolSpec[Any, Any]:
    if not _NAME.fullmatch(entry.name):
        raise Invalid(f"the name {entry.name!r} may hold only letters, digits and _ . -")
    if entry.action not in _ACTIONS:
        raise Invalid(f"there is no action {entry.action!r}: choose from {', '.join(_ACTIONS)}")
    action = _ACTIONS[entry.action]
    offered = action.schema(in_full=True)
    defaults = _defaults(entry, action.operation.request_type, offered.get("required", []))
    parameters = {each.name: each for each in entry.parameters}
    if unknown := sorted(parameters.keys() - offered["properties"].keys()):
        raise Invalid(
            f"{entry.action} has no parameter {unknown[0]!r}: "
            f"choose from {', '.join(offered['properties'])}"
        )
    for name in offered.get("required", ()):
        if name not in defaults and name not in parameters:
            raise Invalid(f"{entry.action} needs {name}: make it a default or a parameter")

    locked = _LOCKED_BY_A_DEFAULT & defaults.keys()
    free = {name: each for name, each in parameters.items() if name not in locked}
    return replace(
        action,
        name=entry.name,
        description=entry.description,
        defaults={**action.defaults, **defaults},
        required=[name for name, each in free.items() if each.required],
        hidden={name for name in offered_fields(action.operation.request_type) if name not in free},
        unlisted=(),
        descriptions={name: each.description for name, each in free.items() if each.description},
    )


def _defaults(entry: _Entry, request_type: type[Request], needed: list[str]) -> dict[str, object]:
    given = given_fields(request_type, entry.defaults, _DIALECT, max_items=_MAX_ITEMS)
    stand_ins = dict.fromkeys(needed, "a parameter")
    typed = validate(request_type, stand_ins | given, _DIALECT, from_text=True)
    return typed.model_dump(mode="json", include=set(given))
