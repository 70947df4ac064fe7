"""From a model's arguments, through an operation, to the JSON that the model reads.

A definition as a tool of the endpoint, with as much of the protocol as the settings turn on.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import orjson
from pydantic.alias_generators import to_snake

from config.settings import Settings
from mcp_endpoint import (
    BadInput,
    Context,
    Limits,
    Tool,
    ToolAnnotations,
    ToolError,
    ToolResult,
    parse_json,
)
from mddbd.limits import limits_of
from mddbd.operations.arguments import Dialect, Schema, given_fields, input_schema, validate
from mddbd.operations.base import Caller, Database, Request, RequestT, ResultT
from mddbd.tools.budget import cut_text, cut_to_fit, size_of
from mddbd.tools.confirmations import Confirmation
from mddbd.tools.spec import ToolSpec
from storage.auth.permissions import Principal
from storage.concurrency import offload_if
from storage.errors import Failure, Invalid

DIALECT = Dialect(spell=str)

_INLINE_BYTES = 64 * 1024
_CAMEL = r"[a-z]+(?:[A-Z][a-z]+)+"
_FIELD_IN_A_WARNING = re.compile(rf"^{_CAMEL}(?= has no effect: )|(?<= \(){_CAMEL}(?=\)$)")
_CAMEL_OR_QUOTED = re.compile(r"""['"].*|\b[a-z]+(?:[A-Z][a-z]*)+\b""", re.S)
_WORDS_FOR_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


# VS Code shows the model a file's path instead of any result over 8,192 UTF-16 code units, and its
# Copilot CLI sessions do so over 8,192 bytes. It serialises the JSON again, hence the margin.
_VS_CODE_BYTES = 8000
_VS_CODE = re.compile(r"^(visual studio code|code - oss|code-server|vscod)|copilot", re.I)
"""Matches the `clientInfo.name` of VS Code's builds and of Copilot."""

_schema_of = cache(input_schema)


class ToolRunner:
    """The database as MCP's clients reach it."""

    def __init__(self, database: Database, settings: Settings, budget: int | None = None) -> None:
        """`budget` is the most bytes in a result for any client, in place of the setting."""
        self.database = database
        self.mode = settings.mcp_mode or settings.mode
        self._write_back = settings.write_back
        self._budget = budget or settings.mcp_max_result_bytes
        self._fits_client = not budget and "mcp_max_result_bytes" not in settings.model_fields_set
        self._max_items = settings.max_batch_documents
        self._limits = limits_of(settings)

    def caller(self, context: Context) -> Caller:
        transport = "stdio" if context.transport == "stdio" else "mcp"
        principal = context.principal if isinstance(context.principal, Principal) else None
        return Caller(transport, self.mode, principal, self._write_back)

    def budget(self, context: Context) -> int:
        """The most bytes in a result for this request's client."""
        if self._fits_client and context.client and _VS_CODE.search(context.client.name):
            return min(self._budget, _VS_CODE_BYTES)
        return self._budget

    async def call(
        self, tool: ToolSpec[RequestT, ResultT], arguments: Mapping[str, Any], context: Context
    ) -> bytes:
        """Raises `Failure`, as do the two steps that it is made of."""
        return await self.perform(tool, await self.read(tool, arguments, context), context)

    async def read(
        self, tool: ToolSpec[RequestT, ResultT], arguments: Mapping[str, Any], context: Context
    ) -> RequestT:
        is_long = size_of(arguments) > _INLINE_BYTES
        return await offload_if(
            is_long, lambda: self._request(tool, arguments, self.budget(context))
        )

    async def perform(
        self, tool: ToolSpec[RequestT, ResultT], request: RequestT, context: Context
    ) -> bytes:
        try:
            result = await self.database.call(tool.operation, request, self.caller(context))
        except Invalid as invalid:
            raise _naming_arguments(invalid, request) from None
        budget = self.budget(context)
        shaped = tool.present(request, _respelt(result), budget)
        encoded = orjson.dumps(shaped)
        return encoded if len(encoded) <= budget else orjson.dumps(cut_to_fit(shaped, budget))

    def _request(
        self, tool: ToolSpec[RequestT, ResultT], arguments: Mapping[str, Any], budget: int
    ) -> RequestT:
        request_type = tool.operation.request_type
        mended = _mend(dict(arguments), _schema_of(request_type), self._limits)
        given = given_fields(
            request_type, mended, DIALECT, max_items=self._max_items, hidden=tool.hidden
        )
        for name in tool.required:
            if name not in given:
                raise Invalid(f"missing field {name}")
        given = {**tool.defaults, **given}
        if "content_budget" in request_type.model_fields:
            given["content_budget"] = budget
        if given.get("fields"):
            given.setdefault("include_content", False)
        return validate(request_type, given, DIALECT)


def _respelt(result: ResultT) -> ResultT:
    """An operation's warnings name a field as REST does, and a model knows it as an argument."""
    if not (warnings := getattr(result, "warnings", None)):
        return result
    respelt = [_FIELD_IN_A_WARNING.sub(lambda name: to_snake(name[0]), each) for each in warnings]
    return result.model_copy(update={"warnings": respelt})


def _naming_arguments(failure: Failure, request: Request) -> Failure:
    """The failure, with REST's field names in snake case. From its first quote on, it is data."""

    def respell(found: re.Match[str]) -> str:
        name = to_snake(found[0])
        return name if name in type(request).model_fields else found[0]

    message = _CAMEL_OR_QUOTED.sub(respell, str(failure))
    return failure if message == str(failure) else type(failure)(message)


def _mend(value: object, schema: Schema, limits: Limits) -> object:
    """Undo what clients do to a value on its way here, where the meaning is beyond doubt."""
    wanted = schema.get("type")
    if wanted in ("object", "array") and isinstance(value, str):
        value = _decoded(value, schema, limits)
    if wanted == "object" and isinstance(value, dict):
        named, others = schema.get("properties", {}), schema.get("additionalProperties", {})
        return {name: _mend(item, named.get(name, others), limits) for name, item in value.items()}
    if wanted == "array" and isinstance(value, list) and "properties" in schema["items"]:
        return [_mend(item, schema["items"], limits) for item in value]
    if wanted == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    if wanted == "boolean" and isinstance(value, str | int):
        return _WORDS_FOR_FLAGS.get(str(value).lower(), value)
    return value


def _decoded(text: str, schema: Schema, limits: Limits) -> object:
    """The object or list that the text spells in JSON, if the schema takes it. Else the text."""
    if text.lstrip()[:1] not in ("{", "["):
        return text
    with suppress(BadInput):
        decoded = parse_json(text.encode(), limits)
        is_flat = isinstance(decoded, list) and all(
            isinstance(item, str | int | float) for item in decoded
        )
        if is_flat or schema.get("items", {}).get("type") != "string":
            return decoded
    return text


_CONFIRMATION = {
    "type": "object",
    "properties": {"confirm": {"type": "boolean", "title": "Go ahead"}},
    "required": ["confirm"],
}


def tool_for(tool: ToolSpec[RequestT, ResultT], gateway: ToolRunner, settings: Settings) -> Tool:
    describe_loss = tool.loss if settings.mcp_confirm_destructive else None
    runs_as_task = tool.is_long and settings.mcp_tasks

    async def handle(arguments: dict[str, Any], context: Context) -> ToolResult:
        try:
            request = await gateway.read(tool, arguments, context)
            if describe_loss:
                caller = gateway.caller(context)
                # Nobody is asked to agree to what would then be refused.
                tool.operation.permit(caller, getattr(request, "collection", None))
                loss = await describe_loss(request, gateway.database, caller)
                request = await _confirmed(loss, context)
            if runs_as_task:
                await context.detach()
                context.commit()  # A write cannot be called back once it is queued.
            return ToolResult.json(await gateway.perform(tool, request, context))
        except Failure as failure:
            raise ToolError(cut_text(str(failure), gateway.budget(context))) from None

    schema = tool.schema()
    if settings.mcp_mirror_collection and "collection" in schema["properties"]:
        schema["properties"]["collection"]["x-mcp-header"] = "Collection"
    return Tool(
        name=tool.name,
        description=tool.description,
        input_schema=schema,
        annotations=ToolAnnotations(
            read_only=not tool.operation.writes,
            destructive=tool.destructive,
            idempotent=tool.idempotent,
            open_world=tool.open_world,
        ),
        task_support="optional" if runs_as_task else None,
        handler=handle,
    )


async def _confirmed(loss: Confirmation[RequestT], context: Context) -> RequestT:
    """A client that cannot ask its user is refused by `elicit`, and so erases nothing."""
    if loss.question is not None:
        # The key names the revision, so a yes never counts for what was written after it.
        answer = await context.elicit(f"erase-{loss.revision}", loss.question, _CONFIRMATION)
        if not (answer.accepted and answer.content.get("confirm") is True):
            raise ToolError("the user did not confirm, so nothing was erased")
    return loss.request
