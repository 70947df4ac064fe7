"""The declaration of a tool: an operation, and how it is shown to a model."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic

from mcp_endpoint import Image
from mddbd.operations.arguments import Schema, input_schema
from mddbd.operations.base import Caller, Database, Operation, RequestT, ResultT
from mddbd.tools.budget import Json
from mddbd.tools.confirmations import Confirmation

_LEADING_ARGUMENTS = ("query", "pattern", "collection", "key")
"""The arguments that a schema lists first, whichever base class of the request declares them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolSpec(Generic[RequestT, ResultT]):
    """How one operation is exposed as an MCP tool."""

    name: str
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
    required: Collection[str] = ()
    """Arguments that the tool requires, although the request type does not."""
    hidden: Collection[str] = ()
    """Request fields that the tool neither lists nor accepts."""
    unlisted: Collection[str] = ()
    """Arguments that are accepted, as in MDDB, but omitted from the schema to save model context.

    A dotted name refers to a field of a nested object, or of the objects in a list.
    """
    descriptions: Mapping[str, str] = field(default_factory=dict)
    """Argument descriptions that override the request type's."""

    def schema(self, *, include_unlisted: bool = False) -> Schema:
        """Return the input schema. With `include_unlisted`, it includes the unlisted arguments."""
        schema = input_schema(
            self.operation.request_type,
            hidden=self.hidden,
            required=self.required,
            defaults=self.defaults,
        )
        for name, description in self.descriptions.items():
            schema["properties"][name]["description"] = description
        for path in () if include_unlisted else self.unlisted:
            parent_name, _, name = path.rpartition(".")
            parent = schema["properties"][parent_name] if parent_name else schema
            del parent.get("items", parent)["properties"][name]
        if properties := schema.get("properties"):
            leading = [name for name in _LEADING_ARGUMENTS if name in properties]
            schema["properties"] = dict.fromkeys(leading) | properties
        return schema
