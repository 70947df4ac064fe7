"""The declaration of a tool: an operation, and how it is shown to a model."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic

from mcp_endpoint import Image
from mddbd.operations.arguments import Schema, input_schema
from mddbd.operations.base import Caller, Database, Operation, RequestT, ResultT
from mddbd.tools.budget import Json
from mddbd.tools.confirmations import Confirmation


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolSpec(Generic[RequestT, ResultT]):
    """How one operation is exposed as an MCP tool."""

    name: str
    title: str | None
    """The name that a client shows to people."""
    description: str
    operation: Operation[RequestT, ResultT]
    present: Callable[[RequestT, ResultT, int], Json]
    """The presenter, which turns the result into JSON within a budget of bytes."""
    images: Callable[[ResultT], Sequence[Image]] = lambda result: ()
    """Returns the result's images, which follow its JSON and do not count against the budget."""
    is_core_with_embeddings: bool = False
    """Whether the tool joins the `core` toolset when an embedding model is configured."""
    destructive: bool = False
    """Whether the tool can replace or remove anything, even if that can be undone. As in MCP, a
    tool that is not destructive only adds.
    """
    idempotent: bool = True
    open_world: bool = False
    """Whether the tool may reach another service."""
    long_running: bool = False
    """Whether the tool runs as a task, under `MDDB_MCP_TASKS`."""
    confirm: Callable[[RequestT, Database, Caller], Awaitable[Confirmation[RequestT]]] | None = None
    """Describes what a call would erase permanently, under `MDDB_MCP_CONFIRM_DESTRUCTIVE`."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    """Argument defaults that override the request type's."""
    conditional_defaults: Mapping[str, str] = field(default_factory=dict)
    """Arguments whose default the presenter chooses, each with a description that says how."""
    plugin_defaults: Mapping[str, object] = field(default_factory=dict)
    """Further defaults for a call from a plugin, which has no context window to save."""
    required: Collection[str] = ()
    """Arguments that the tool requires, although the request type does not."""
    hidden: Collection[str] = ()
    """Request fields that the tool neither lists nor accepts."""
    unlisted: Collection[str] = ()
    """Arguments that are accepted, as in MDDB, but omitted from the schema to save model context.

    A dotted name refers to a field of a nested object, or of the objects in a list.
    """
    listed: Mapping[str, str | None] | None = None
    """If set, the only arguments that the schema lists, in order. The others are still accepted.

    Every conversation pays for the core tools' schemas, so each argument has a brief description
    here, or an empty one if its name says enough. None keeps the request type's.
    """

    def full_schema(self, *, include_unlisted: bool = True) -> Schema:
        """Return the input schema of every argument that the tool accepts."""
        schema = input_schema(
            self.operation.request_type,
            hidden=self.hidden,
            required=self.required,
            defaults=self.defaults,
            include_unlisted=include_unlisted,
        )
        for name in self.conditional_defaults.keys() & schema["properties"].keys():
            del schema["properties"][name]["default"]
            schema["properties"][name]["description"] = self.conditional_defaults[name]
        return schema

    def schema(self) -> Schema:
        """Return the input schema that `tools/list` shows."""
        schema = self.full_schema(include_unlisted=False)
        if self.listed is not None:
            _keep_listed(schema, self.listed)
        for path in self.unlisted:
            parent_name, _, name = path.rpartition(".")
            parent = schema["properties"][parent_name] if parent_name else schema
            del parent.get("items", parent)["properties"][name]
        return schema


def _keep_listed(schema: Schema, listed: Mapping[str, str | None]) -> None:
    """Reduce an object's schema to the listed fields. A dotted name is a field of a nested one."""
    fields, schema["properties"] = schema["properties"], {}
    for name, description in listed.items():
        if "." in name:
            continue
        kept = schema["properties"][name] = fields[name]
        if description:
            kept["description"] = description
        elif description is not None:
            kept.pop("description", None)
        prefix = f"{name}."
        if nested := {
            path.removeprefix(prefix): text
            for path, text in listed.items()
            if path.startswith(prefix)
        }:
            _keep_listed(kept.get("items", kept), nested)
