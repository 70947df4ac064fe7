"""From a model's arguments, through an operation, to the JSON that the model reads."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import orjson
from pydantic.alias_generators import to_snake

from config.settings import Settings
from mcp_endpoint import BadInput, Context, Limits, parse_json
from mddbd.limits import limits_of
from mddbd.operations.arguments import Dialect, given_fields, validate
from mddbd.operations.operation import Caller, Database, RequestT, ResultT
from mddbd.operations.schemas import json_types
from mddbd.tools.definition import Definition
from mddbd.tools.results.budget import size_of
from storage.access.rights import Principal
from storage.concurrency.offload import offload_if
from storage.errors import Invalid

DIALECT = Dialect(spell=str)

_INLINE_BYTES = 64 * 1024
_CAMEL = r"[a-z]+(?:[A-Z][a-z]+)+"
_FIELD_IN_A_WARNING = re.compile(rf"^{_CAMEL}(?= has no effect: )|(?<= \(){_CAMEL}(?=\)$)")
_WORDS_FOR_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Gateway:
    """The database as MCP's clients reach it."""

    def __init__(self, database: Database, settings: Settings, budget: int) -> None:
        self.database = database
        self.mode = settings.mcp_mode or settings.mode
        self._write_back = settings.write_back
        self._budget = budget
        self._max_items = settings.max_batch_documents
        self._limits = limits_of(settings)

    def caller(self, context: Context) -> Caller:
        transport = "stdio" if context.transport == "stdio" else "mcp"
        principal = context.principal if isinstance(context.principal, Principal) else None
        return Caller(transport, self.mode, principal, self._write_back)

    async def call(
        self, tool: Definition[RequestT, ResultT], arguments: Mapping[str, Any], context: Context
    ) -> bytes:
        """Raises `Failure`, as do the two steps that it is made of."""
        return await self.perform(tool, await self.read(tool, arguments), context)

    async def read(
        self, tool: Definition[RequestT, ResultT], arguments: Mapping[str, Any]
    ) -> RequestT:
        is_long = size_of(arguments) > _INLINE_BYTES
        return await offload_if(is_long, lambda: self._request(tool, arguments))

    async def perform(
        self, tool: Definition[RequestT, ResultT], request: RequestT, context: Context
    ) -> bytes:
        result = await self.database.call(tool.operation, request, self.caller(context))
        return orjson.dumps(tool.present(request, _respelt(result), self._budget))

    def _request(
        self, tool: Definition[RequestT, ResultT], arguments: Mapping[str, Any]
    ) -> RequestT:
        request_type = tool.operation.request_type
        types = json_types(request_type)
        mended = {n: _mend(value, types.get(n), self._limits) for n, value in arguments.items()}
        given = given_fields(
            request_type, mended, DIALECT, max_items=self._max_items, hidden=tool.hidden
        )
        for name in tool.required:
            if name not in given:
                raise Invalid(f"missing field {name}")
        given = {**tool.defaults, **given}
        if "content_budget" in request_type.model_fields:
            given["content_budget"] = self._budget
        if given.get("fields"):
            given.setdefault("include_content", False)
        return validate(request_type, given, DIALECT)


def _respelt(result: ResultT) -> ResultT:
    """An operation's warnings name a field as REST does, and a model knows it as an argument."""
    if not (warnings := getattr(result, "warnings", None)):
        return result
    respelt = [_FIELD_IN_A_WARNING.sub(lambda name: to_snake(name[0]), each) for each in warnings]
    return result.model_copy(update={"warnings": respelt})


def _mend(value: object, wanted: str | None, limits: Limits) -> object:
    """Undo what clients do to a value on its way here, where the meaning is beyond doubt."""
    if (
        wanted in ("object", "array")
        and isinstance(value, str)
        and value.lstrip()[:1] in ("{", "[")
    ):
        with suppress(BadInput):
            return parse_json(value.encode(), limits)
    if wanted == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    if wanted == "boolean" and isinstance(value, str | int):
        return _WORDS_FOR_FLAGS.get(str(value).lower(), value)
    return value
