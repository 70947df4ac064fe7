"""Custom tools from `MDDB_MCP_CONFIG`: a built-in read tool, renamed, with preset arguments."""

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
from mddbd.operations.arguments import Dialect, parse_fields, public_fields, validate
from mddbd.operations.base import Access, Request
from mddbd.tools.proposals import MY_PROPOSALS
from mddbd.tools.spec import ToolSpec
from mddbd.tools.toolsets import BUILTIN_TOOLS, TOOLSET_BY_TOOL
from storage.errors import Failure, Invalid

_ACTIONS = {tool.name: tool for tool in BUILTIN_TOOLS if tool.operation.access is Access.READ}
_LOCKED_WHEN_PRESET = {
    "collection",
    "filter",
    "filter_meta",
    "key_prefix",
    "include_content",
    "fields",
}
"""Arguments that limit what a tool reveals, so a model may not override their presets."""
_DIALECT = Dialect(spell=to_camel, fold=lambda name: name.replace("_", "").lower())
_TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_MAX_ITEMS = 100


class _ParameterConfig(Request):
    name: str
    type: Literal["string", "integer", "number", "boolean", "object", "array"] = "string"
    """Validated but unused: the input schema gives the type that the action really takes."""
    required: bool = False
    description: str = ""


class _CustomToolConfig(Request):
    model_config = ConfigDict(str_strip_whitespace=True)

    name: str
    description: str = Field(min_length=1)
    action: str
    defaults: dict[str, Any] = {}
    parameters: list[_ParameterConfig] = []


def load(file: Path) -> list[ToolSpec[Any, Any]]:
    """Load the tools from a YAML file. Raises `BadSettings` with the line of the first error."""
    tools: dict[str, ToolSpec[Any, Any]] = {}
    for node in _read_tool_nodes(file):
        with _with_line_number(file, node):
            given = parse_fields(
                _CustomToolConfig, _to_python(node), _DIALECT, max_items=_MAX_ITEMS
            )
            tool = _build_spec(validate(_CustomToolConfig, given, _DIALECT, from_text=True))
            if tool.name in tools or tool.name in (*TOOLSET_BY_TOOL, MY_PROPOSALS.name):
                raise Invalid(f"the name {tool.name!r} is taken")
        tools[tool.name] = tool
    return list(tools.values())


def _read_tool_nodes(file: Path) -> list[yaml.Node]:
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
            with _with_line_number(file, name):
                if not isinstance(value, yaml.SequenceNode):
                    raise Invalid("custom_tools should be a list")
            return list(value.value)
    raise BadSettings(f"{file}, of MDDB_MCP_CONFIG, has no list named custom_tools")


@contextmanager
def _with_line_number(file: Path, node: yaml.Node) -> Iterator[None]:
    try:
        yield
    except (Failure, RecursionError) as error:
        raise BadSettings(f"{file}, line {node.start_mark.line + 1}: {error}") from None


def _to_python(node: yaml.Node) -> object:
    """Convert a YAML node. Scalars stay text until validated, so `1.10` does not become 1.1."""
    if isinstance(node, yaml.MappingNode):
        return {str(name.value): _to_python(value) for name, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [_to_python(item) for item in node.value]
    return None if _is_null(node) else node.value or None


def _is_null(node: yaml.Node) -> bool:
    is_unquoted = isinstance(node, yaml.ScalarNode) and not node.style
    return is_unquoted and node.value in ("", "~", "null", "Null", "NULL")


def _build_spec(config: _CustomToolConfig) -> ToolSpec[Any, Any]:
    if not _TOOL_NAME.fullmatch(config.name):
        raise Invalid(f"the name {config.name!r} may hold only letters, digits and _ . -")
    if config.action not in _ACTIONS:
        raise Invalid(f"there is no action {config.action!r}: choose from {', '.join(_ACTIONS)}")
    action = _ACTIONS[config.action]
    schema = action.full_schema()
    defaults = _parse_defaults(config, action.operation.request_type, schema.get("required", []))
    parameters = {parameter.name: parameter for parameter in config.parameters}
    if unknown := sorted(parameters.keys() - schema["properties"].keys()):
        raise Invalid(
            f"{config.action} has no parameter {unknown[0]!r}: "
            f"choose from {', '.join(schema['properties'])}"
        )
    for name in schema.get("required", ()):
        if name not in defaults and name not in parameters:
            raise Invalid(f"{config.action} needs {name}: make it a default or a parameter")

    locked = _LOCKED_WHEN_PRESET & defaults.keys()
    exposed = {name: parameter for name, parameter in parameters.items() if name not in locked}
    return replace(
        action,
        name=config.name,
        title=None,
        description=config.description,
        defaults={**action.defaults, **defaults},
        required=[name for name, parameter in exposed.items() if parameter.required],
        hidden=set(public_fields(action.operation.request_type)) - exposed.keys(),
        unlisted=(),
        listed={name: parameter.description or None for name, parameter in exposed.items()},
    )


def _parse_defaults(
    config: _CustomToolConfig, request_type: type[Request], required: list[str]
) -> dict[str, object]:
    given = parse_fields(request_type, config.defaults, _DIALECT, max_items=_MAX_ITEMS)
    placeholders = dict.fromkeys(required, "a parameter")
    request = validate(request_type, placeholders | given, _DIALECT, from_text=True)
    return request.model_dump(mode="json", include=set(given))
