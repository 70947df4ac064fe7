"""The `tasks/` methods, and tool calls that may become tasks."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from mcp_endpoint.api.context import NULL_CHANNEL, ClientChannel, Context
from mcp_endpoint.api.entries import Tool
from mcp_endpoint.api.types import Question
from mcp_endpoint.concurrency import cancel_and_wait, first_of
from mcp_endpoint.errors import (
    InternalError,
    InvalidParams,
    MethodNotFound,
    MissingCapability,
    StoredTaskError,
    Unanswered,
)
from mcp_endpoint.input_requests import NoResponse, SessionInput
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol import jsonrpc
from mcp_endpoint.protocol.jsonrpc import JsonObject
from mcp_endpoint.protocol.session import Invocation, Method
from mcp_endpoint.tasks.registry import TaskNotLocal, TaskRegistry, is_valid_task_id
from mcp_endpoint.tasks.runner import PendingInput, RunningTask, TaskCommand
from mcp_endpoint.tasks.state import TaskState
from mcp_endpoint.versions import TASKS_EXTENSION

RELATED_TASK = "io.modelcontextprotocol/related-task"

_PAGE_SIZE = 50

BoundHandler = Callable[[Context], Awaitable[JsonObject]]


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
    """Return whether a call may run as a task.

    Raises a `ProtocolError` if the tool or the client requires a task and the other cannot.
    """
    if call.revision.era.tasks.server_decides:
        if tool.task_support == "required":
            require_extension(call.context, f"the tool {tool.name!r}")
        return tool.task_support is not None and declares_extension(call.context)
    requested = call.revision.has("tasks") and call.params.get("task") is not None
    if requested and tool.task_support is None:
        raise MethodNotFound(f'the tool {tool.name!r} does not run as a task: leave out "task"')
    if not requested and tool.task_support == "required":
        hint = 'add "task"' if call.revision.has("tasks") else "this revision of MCP has none"
        raise MethodNotFound(f"the tool {tool.name!r} runs only as a task: {hint}")
    return requested


def may_list_tasks(context: Context) -> bool:
    """Return whether the caller may use `tasks/list`.

    Anonymous HTTP callers may not: they share one owner, and only secret ids isolate them.
    """
    return context.principal is not None or context.transport == "stdio"


class DetachableCall(ClientChannel):
    """A tool call that may become a task.

    The handler runs in its own asyncio task, and uses the request's channel until it detaches.
    """

    def __init__(self, call: Invocation, tasks: TaskRegistry, work: BoundHandler) -> None:
        self._call = call
        self._tasks = tasks
        self._rules = call.revision.era.tasks
        self._requested_ttl_ms = None if self._rules.server_decides else _parse_ttl_ms(call.params)
        # Copy the context: the original loses its channel when the request ends.
        self._context = replace(call.context, link=self)
        self._task: RunningTask | None = None
        self._detached: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        self._work = asyncio.create_task(self._run_handler(work))

    async def wait_for_result(self) -> JsonObject:
        """Return the tool's result or, if the handler detaches first, the new task."""
        try:
            await asyncio.wait((self._work, self._detached), return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            # The client will never get the task's id, so cancel even a task that has started.
            if self._task is not None:
                self._task.cancel()
            await cancel_and_wait(self._work)
            raise
        if not self._detached.done():
            return self._work.result()
        summary = self._detached.result()
        return (
            {"resultType": "task", **summary} if self._rules.server_decides else {"task": summary}
        )

    async def detach(self) -> bool:
        task = self._task = self._task or self._tasks.start(
            self._call, self._work, self._requested_ttl_ms
        )
        try:
            await task.wait_until_created()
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

    async def _run_handler(self, work: BoundHandler) -> JsonObject:
        try:
            if not self._rules.server_decides:
                await self.detach()
            return await work(self._context)
        finally:
            self._context.link = NULL_CHANNEL


def _parse_ttl_ms(call_params: JsonObject) -> float | None:
    ttl = jsonrpc.optional_object(call_params, "task").get("ttl")
    if ttl is not None and (type(ttl) not in (int, float) or ttl < 0):
        raise InvalidParams('the "ttl" of "task" must be a number of milliseconds')
    return ttl


class TaskMethods:
    """The `tasks/` methods of both eras. `TaskRules.methods` says which an era has."""

    def __init__(self, tasks: TaskRegistry, limits: Limits) -> None:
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
            await self._tasks.apply_command(state.id, TaskCommand(responses))
        return {}

    async def _cancel(self, call: Invocation) -> JsonObject:
        rules = call.revision.era.tasks
        before = await self._find(call)
        if not before.finished:
            await self._tasks.apply_command(before.id, TaskCommand())
        if not rules.cancel_returns_task:
            return {}
        state = await self._find(call)
        if before.finished or state.status != "cancelled":
            stage = state.status if state.finished else "past the point of no return"
            raise InvalidParams(f"the task cannot be cancelled: it is already {stage}")
        return state.summary(rules)

    async def _result(self, call: Invocation) -> JsonObject:
        state = await self._find(call)
        if not state.finished:
            state = await first_of(
                self._wait_until_finished(state, call), _fail_on_shutdown(call.channel.closing)
            )
        if state.error is not None:
            raise StoredTaskError(state.error)
        if state.result is None:
            raise InvalidParams("the task was cancelled, and has no result")
        return {**state.result, "_meta": _related_task_meta(state.id)}

    async def _list(self, call: Invocation) -> JsonObject:
        if not may_list_tasks(call.context):
            raise MethodNotFound("tasks/list needs a caller with credentials: use tasks/get")
        cursor = jsonrpc.optional_string(call.params, "cursor") or ""
        if cursor and not is_valid_task_id(cursor):
            raise InvalidParams("unknown cursor: start again without one, and follow nextCursor")
        states, next_cursor = await self._tasks.list_page(call, cursor, _PAGE_SIZE)
        page = {"tasks": [state.summary(call.revision.era.tasks) for state in states]}
        return page if next_cursor is None else {**page, "nextCursor": next_cursor}

    async def _find(self, call: Invocation) -> TaskState:
        if call.revision.era.tasks.server_decides:
            require_extension(call.context, call.request.method)
        return await self._tasks.find(jsonrpc.required_string(call.params, "taskId"), call)

    async def _wait_until_finished(self, state: TaskState, call: Invocation) -> TaskState:
        """Wait for the terminal state, and send the task's input requests on this stream."""
        task = self._tasks.find_local(state.id, call)
        async for latest in self._tasks.watch(state.id, call):
            state = latest
            if task is not None:
                await self._forward_input_requests(task, call)
            elif state.input_requests:
                raise TaskNotLocal
        return state

    async def _forward_input_requests(self, task: RunningTask, call: Invocation) -> None:
        for key, pending in list(task.pending_inputs.items()):
            if not pending.response.done():
                resolved_elsewhere = asyncio.wait((pending.response,))
                await first_of(
                    self._forward_input_request(key, pending, task, call), resolved_elsewhere
                )

    async def _forward_input_request(
        self, key: str, pending: PendingInput, task: RunningTask, call: Invocation
    ) -> None:
        if not call.context.declares(pending.question.capability):
            raise MissingCapability.of([pending.question.capability])
        session_input = SessionInput(call, self._limits.answer_seconds)
        try:
            result = await session_input.request_input(
                pending.question, _related_task_meta(task.state.id)
            )
            task.resolve_inputs({key: result})
        except NoResponse:
            raise  # The input request stays pending, for the next `tasks/result`.
        except Unanswered as error:
            task.resolve_inputs({key: error})


def _related_task_meta(task_id: str) -> JsonObject:
    return {RELATED_TASK: {"taskId": task_id}}


async def _fail_on_shutdown(closing: asyncio.Event) -> NoReturn:
    await closing.wait()
    raise InternalError("the server is stopping: ask for the result again later")
