"""The `tasks/` methods. The table of eras says which of them a client has.

Calling a tool that may turn into a task.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from mcp_endpoint.api.context import UNLINKED, ClientChannel, Context
from mcp_endpoint.api.entries import Tool
from mcp_endpoint.api.types import Question
from mcp_endpoint.concurrency import first_of, stop
from mcp_endpoint.errors import (
    InternalError,
    InvalidParams,
    MethodNotFound,
    MissingCapability,
    RecordedError,
    Unanswered,
)
from mcp_endpoint.input_requests import NoResponse, SessionInput
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol import jsonrpc
from mcp_endpoint.protocol.jsonrpc import JsonObject
from mcp_endpoint.protocol.session import Invocation, Method
from mcp_endpoint.tasks.registry import RunsElsewhere, Tasks, could_be_id
from mcp_endpoint.tasks.runner import OpenQuestion, RunningTask, TaskCommand
from mcp_endpoint.tasks.state import TaskState
from mcp_endpoint.versions import TASKS_EXTENSION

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


class DetachableCall(ClientChannel):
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
    ttl = jsonrpc.optional_object(call_params, "task").get("ttl")
    if ttl is not None and (type(ttl) not in (int, float) or ttl < 0):
        raise InvalidParams('the "ttl" of "task" must be a number of milliseconds')
    return ttl


RELATED_TASK = "io.modelcontextprotocol/related-task"

_PAGE_TASKS = 50


def may_list_tasks(context: Context) -> bool:
    """Anonymous HTTP callers are all one owner, and only the secrecy of ids keeps them apart."""
    return context.principal is not None or context.transport == "stdio"


class TaskMethods:
    def __init__(self, tasks: Tasks, limits: Limits) -> None:
        self._tasks = tasks
        self._limits = limits
        self.by_name: Mapping[str, Method] = {
            "tasks/get": self._get,
            "tasks/update": self._update,
            "tasks/cancel": self._cancel,
            "tasks/result": self._result,
            "tasks/list": self._list,
        }

    async def _get(self, call: Invocation) -> JsonObject:
        return (await self._find(call)).details(call.revision.era.tasks)

    async def _update(self, call: Invocation) -> JsonObject:
        state = await self._find(call)
        responses = jsonrpc.required_object(call.params, "inputResponses")
        if not state.finished:
            await self._tasks.grant(state.id, TaskCommand(responses))
        return {}

    async def _cancel(self, call: Invocation) -> JsonObject:
        rules = call.revision.era.tasks
        before = await self._find(call)
        if not before.finished:
            await self._tasks.grant(before.id, TaskCommand())
        if not rules.cancel_reports:
            return {}
        state = await self._find(call)
        if before.finished or state.status != "cancelled":
            stage = state.status if state.finished else "past the point of no return"
            raise InvalidParams(f"the task cannot be cancelled: it is already {stage}")
        return state.summary(rules)

    async def _result(self, call: Invocation) -> JsonObject:
        state = await self._find(call)
        if not state.finished:
            state = await first_of(self._see_through(state, call), _refuse_on(call.channel.closing))
        if state.error is not None:
            raise RecordedError(state.error)
        if state.result is None:
            raise InvalidParams("the task was cancelled, and has no result")
        return {**state.result, "_meta": _related_to(state.id)}

    async def _list(self, call: Invocation) -> JsonObject:
        if not may_list_tasks(call.context):
            raise MethodNotFound("tasks/list needs a caller with credentials: use tasks/get")
        cursor = jsonrpc.optional_text(call.params, "cursor") or ""
        if cursor and not could_be_id(cursor):
            raise InvalidParams("unknown cursor: start again without one, and follow nextCursor")
        states, last = await self._tasks.page(call, cursor, _PAGE_TASKS)
        page = {"tasks": [state.summary(call.revision.era.tasks) for state in states]}
        return page if last is None else {**page, "nextCursor": last}

    async def _find(self, call: Invocation) -> TaskState:
        if call.revision.era.tasks.server_decides:
            require_extension(call.context, call.request.method)
        return await self._tasks.find(jsonrpc.required_text(call.params, "taskId"), call)

    async def _see_through(self, state: TaskState, call: Invocation) -> TaskState:
        """Wait for the last state. Meanwhile the task's questions travel on this request."""
        task = self._tasks.running(state.id, call)
        async for latest in self._tasks.follow(state.id, call):
            state = latest
            if task is not None:
                await self._relay_questions(task, call)
            elif state.input_requests:
                raise RunsElsewhere
        return state

    async def _relay_questions(self, task: RunningTask, call: Invocation) -> None:
        for key, asked in list(task.questions.items()):
            if not asked.answer.done():
                settled_otherwise = asyncio.wait((asked.answer,))
                await first_of(self._relay(key, asked, task, call), settled_otherwise)

    async def _relay(
        self, key: str, asked: OpenQuestion, task: RunningTask, call: Invocation
    ) -> None:
        if not call.context.declares(asked.question.capability):
            raise MissingCapability.of([asked.question.capability])
        bridge = SessionInput(call, self._limits.answer_seconds)
        try:
            task.answer({key: await bridge.put(asked.question, _related_to(task.state.id))})
        except NoResponse:
            raise  # The question stays open, for the next `tasks/result`.
        except Unanswered as error:
            task.answer({key: error})


def _related_to(task_id: str) -> JsonObject:
    return {RELATED_TASK: {"taskId": task_id}}


async def _refuse_on(closing: asyncio.Event) -> NoReturn:
    await closing.wait()
    raise InternalError("the server is stopping: ask for the result again later")
