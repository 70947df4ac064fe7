"""The `tasks/` methods. The table of eras says which of them a client has."""

import asyncio
from collections.abc import Mapping
from typing import NoReturn

from mcp_endpoint.asking.bridge import Bridge, NoResponse
from mcp_endpoint.errors import (
    InternalError,
    InvalidParams,
    MethodNotFound,
    MissingCapability,
    RecordedError,
    Unanswered,
)
from mcp_endpoint.handlers.context import Context
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol import params
from mcp_endpoint.protocol.invocation import Invocation, Method
from mcp_endpoint.protocol.messages import JsonObject
from mcp_endpoint.racing import first_of
from mcp_endpoint.tasks.detaching import require_extension
from mcp_endpoint.tasks.registry import RunsElsewhere, Tasks, could_be_id
from mcp_endpoint.tasks.running import OpenQuestion, RunningTask
from mcp_endpoint.tasks.state import TaskState
from mcp_endpoint.tasks.wishes import Wish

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
        responses = params.required_object(call.params, "inputResponses")
        if not state.finished:
            await self._tasks.grant(state.id, Wish(responses))
        return {}

    async def _cancel(self, call: Invocation) -> JsonObject:
        rules = call.revision.era.tasks
        before = await self._find(call)
        if not before.finished:
            await self._tasks.grant(before.id, Wish())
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
        cursor = params.optional_text(call.params, "cursor") or ""
        if cursor and not could_be_id(cursor):
            raise InvalidParams("unknown cursor: start again without one, and follow nextCursor")
        states, last = await self._tasks.page(call, cursor, _PAGE_TASKS)
        page = {"tasks": [state.summary(call.revision.era.tasks) for state in states]}
        return page if last is None else {**page, "nextCursor": last}

    async def _find(self, call: Invocation) -> TaskState:
        if call.revision.era.tasks.server_decides:
            require_extension(call.context, call.request.method)
        return await self._tasks.find(params.required_text(call.params, "taskId"), call)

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
        bridge = Bridge(call, self._limits.answer_seconds)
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
