"""Calling a tool that may turn into a task."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from mcp_endpoint.eras import TASKS_EXTENSION
from mcp_endpoint.errors import InvalidParams, MethodNotFound, MissingCapability
from mcp_endpoint.handlers.context import UNLINKED, Context, Link
from mcp_endpoint.handlers.entries import Tool
from mcp_endpoint.handlers.questions import Question
from mcp_endpoint.protocol import params
from mcp_endpoint.protocol.invocation import Invocation
from mcp_endpoint.protocol.messages import JsonObject
from mcp_endpoint.racing import stop
from mcp_endpoint.tasks.registry import Tasks
from mcp_endpoint.tasks.running import RunningTask

Work = Callable[[Context], Awaitable[JsonObject]]


def declares_extension(context: Context) -> bool:
    extensions = context.client_capabilities.get("extensions")
    return isinstance(extensions, dict) and isinstance(extensions.get(TASKS_EXTENSION), dict)


def require_extension(context: Context, subject: str) -> None:
    if not declares_extension(context):
        raise MissingCapability(
            f"{subject} needs a client that declares the extension {TASKS_EXTENSION}",
            {"extensions": {TASKS_EXTENSION: {}}},
        )


def may_become_task(tool: Tool, call: Invocation) -> bool:
    """Raises a `ProtocolError` if the tool and the client cannot agree."""
    if call.revision.era.tasks.server_decides:
        if tool.task_support == "required":
            require_extension(call.context, f"the tool {tool.name!r}")
        return tool.task_support is not None and declares_extension(call.context)
    wanted = call.revision.has("tasks") and call.params.get("task") is not None
    if wanted and tool.task_support is None:
        raise MethodNotFound(f'the tool {tool.name!r} does not run as a task: leave out "task"')
    if not wanted and tool.task_support == "required":
        advice = 'add "task"' if call.revision.has("tasks") else "this revision of MCP has none"
        raise MethodNotFound(f"the tool {tool.name!r} runs only as a task: {advice}")
    return wanted


class DetachableCall(Link):
    """Runs the handler apart from its request, and speaks through the request until it detaches."""

    def __init__(self, call: Invocation, tasks: Tasks, work: Work) -> None:
        self._call = call
        self._tasks = tasks
        self._rules = call.revision.era.tasks
        self._wanted_ttl_ms = None if self._rules.server_decides else _wanted_ttl_ms(call.params)
        # The request's context is unlinked when the request ends, and this one has to last.
        self._context = replace(call.context, link=self)
        self._task: RunningTask | None = None
        self._detached: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        self._work = asyncio.create_task(self._perform(work))

    async def outcome(self) -> JsonObject:
        """The tool's result, or the news of its task."""
        try:
            await asyncio.wait((self._work, self._detached), return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            # Nobody will learn the task's id, so even one that has begun is of no use.
            if self._task is not None:
                self._task.cancel()
            await stop(self._work)
            raise
        if not self._detached.done():
            return self._work.result()
        summary = self._detached.result()
        return (
            {"resultType": "task", **summary} if self._rules.server_decides else {"task": summary}
        )

    async def detach(self) -> bool:
        task = self._task = self._task or self._tasks.start(
            self._call, self._work, self._wanted_ttl_ms
        )
        try:
            await task.created()
        except Exception:
            self._task = None
            raise
        if not self._detached.done():
            self._context.link = task
            self._detached.set_result(task.state.summary(self._rules))
        return True

    async def notify(self, method: str, params: JsonObject) -> None:
        await self._call.context.link.notify(method, params)

    async def ask(self, questions: Mapping[str, Question[Any]]) -> Mapping[str, Any]:
        return await self._call.context.link.ask(questions)

    async def _perform(self, work: Work) -> JsonObject:
        try:
            if not self._rules.server_decides:
                await self.detach()
            return await work(self._context)
        finally:
            self._context.link = UNLINKED


def _wanted_ttl_ms(call_params: JsonObject) -> float | None:
    ttl = params.optional_object(call_params, "task").get("ttl")
    if ttl is not None and (type(ttl) not in (int, float) or ttl < 0):
        raise InvalidParams('the "ttl" of "task" must be a number of milliseconds')
    return ttl
