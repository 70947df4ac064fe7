"""Regenerate the reference tables in docs/ from the settings, the routes and the tools."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import orjson

from config.settings import Settings, is_owner_setting, setting_names, variable_name
from mddbd.operations.arguments import CAMEL_CASE, Schema, input_schema
from mddbd.rest.routes import ROUTES
from mddbd.tools.toolsets import BUILTIN_TOOLS, TOOLSET_BY_TOOL

DOCS = Path(__file__).parents[1] / "docs"

_GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def render_settings() -> str:
    rows = []
    for setting, field in Settings.model_fields.items():
        names = setting_names(setting)
        variables = [variable_name(setting), *names.old_variables]
        other_names = filter(None, [names.flag and f"--{names.flag}", names.file_key])
        description = f"{field.description}{' †' if is_owner_setting(setting) else ''}"
        rows.append(
            [_code_list(variables), _code_list(other_names), _default(field.default), description]
        )
    return _table(["Variable", "Flag, file key", "Default", "Description"], rows)


def render_routes() -> str:
    return "\n".join(
        _section(
            f"{route.method} {route.path}",
            route.summary,
            input_schema(route.operation.request_type),
            CAMEL_CASE.spell,
        )
        for route in ROUTES
    )


def render_tools() -> str:
    return "\n".join(
        _section(
            tool.name,
            f"{tool.description} Toolset: `{TOOLSET_BY_TOOL[tool.name]}`.",
            tool.full_schema(),
            str,
        )
        for tool in BUILTIN_TOOLS
    )


_RENDERERS: Mapping[str, Callable[[], str]] = {
    "settings": render_settings,
    "routes": render_routes,
    "tools": render_tools,
}


def regenerate(page: str) -> str:
    """Return a page with each `<!-- generated: NAME -->` block rendered afresh."""
    return _GENERATED.sub(lambda match: f"{match[1]}\n{_RENDERERS[match[2]]()}\n{match[3]}", page)


def _section(title: str, summary: str, schema: Schema, spell: Callable[[str], str]) -> str:
    rows = list(_field_rows(schema, spell, ""))
    table = "\n" + _table(["Field", "Type", "Default", "Description"], rows) if rows else ""
    return f"### {title}\n\n{summary}\n{table}"


def _field_rows(schema: Schema, spell: Callable[[str], str], prefix: str) -> Iterable[list[str]]:
    for name, field in schema.get("properties", {}).items():
        default = (
            "required" if name in schema.get("required", ()) else _default(field.get("default"))
        )
        kind = _code_list(field["enum"]) if "enum" in field else field["type"]
        yield [f"`{prefix}{spell(name)}`", kind, default, field["description"].replace("*", r"\*")]
        yield from _field_rows(field, spell, f"{prefix}{spell(name)}.")
        yield from _field_rows(field.get("items", {}), spell, f"{prefix}{spell(name)}[].")


def _default(value: object) -> str:
    if value is None or value == ():
        return ""
    return f"`{value if isinstance(value, str) else orjson.dumps(value).decode()}`"


def _code_list(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(regenerate(path.read_text("utf-8")), "utf-8")
