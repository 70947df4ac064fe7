"""How an operation is offered as a tool."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Generic

from mddbd.operations.arguments import Schema, input_schema
from mddbd.operations.base import Caller, Database, Operation, RequestT, ResultT
from mddbd.tools.budget import Json
from mddbd.tools.confirmations import Confirmation


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolSpec(Generic[RequestT, ResultT]):
    name: str
    description: str
    operation: Operation[RequestT, ResultT]
    present: Callable[[RequestT, ResultT, int], Json]
    """Shapes the result, within a budget of bytes."""
    is_core_with_embeddings: bool = False
    destructive: bool = False
    """Whether it can replace or remove anything, even if that can be undone. As in MCP, a tool
    that is not destructive only adds.
    """
    idempotent: bool = True
    open_world: bool = False
    """Whether it may reach another service."""
    is_long: bool = False
    """Whether it runs as a task, under `MDDB_MCP_TASKS`."""
    loss: Callable[[RequestT, Database, Caller], Awaitable[Confirmation[RequestT]]] | None = None
    """Says what a call would erase for good, under `MDDB_MCP_CONFIRM_DESTRUCTIVE`."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    required: Collection[str] = ()
    hidden: Collection[str] = ()
    unlisted: Collection[str] = ()
    """Taken, as MDDB takes them, but not worth their place in every model's context.

    A dot leads into an object, or into the objects of a list.
    """
    descriptions: Mapping[str, str] = field(default_factory=dict)
    """Replace those of the request's fields."""

    def schema(self, *, in_full: bool = False) -> Schema:
        schema = input_schema(
            self.operation.request_type,
            hidden=self.hidden,
            required=self.required,
            defaults=self.defaults,
        )
        for name, description in self.descriptions.items():
            schema["properties"][name]["description"] = description
        for path in () if in_full else self.unlisted:
            outer, _, name = path.rpartition(".")
            holder = schema["properties"][outer] if outer else schema
            del holder.get("items", holder)["properties"][name]
        return schema
