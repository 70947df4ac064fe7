"""Requests and canned input responses for the interactive sample server."""

from mcp_endpoint import Resource
from tests.support import sample_server
from tests.support.wire import (
    CAPABILITIES,
    INPUT_CAPABILITIES,
    TASKS_EXTENSION,
    accept,
    notification,
    request,
    tool,
)

SURVEY_ANSWERS = {
    "who": accept(name="Ada"),
    "what": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "A pixel"}},
    "where": {"roots": [{"uri": "file:///work"}]},
}
SURVEY_RESULT = {
    "who": {"name": "Ada"},
    "what": "A pixel",
    "where": [{"uri": "file:///work", "name": None}],
}
BY_METHOD = {
    "elicitation/create": SURVEY_ANSWERS["who"],
    "sampling/createMessage": SURVEY_ANSWERS["what"],
    "roots/list": SURVEY_ANSWERS["where"],
}
NEW_TOOL = sample_server.tool(sample_server.echo, name="new")
NEW_RESOURCE = Resource(uri="sample://new", name="new", handler=sample_server.read_greeting)
DECLARED = {CAPABILITIES: TASKS_EXTENSION | INPUT_CAPABILITIES}


def notes(*names):
    return {"resourceSubscriptions": [f"note://{name}" for name in names]}


def subscribe(name, method="resources/subscribe"):
    return request(method, {"uri": f"note://{name}"})


def updated(name):
    return notification("notifications/resources/updated", {"uri": f"note://{name}"})


def job(*steps, name="job"):
    return tool(name, steps=steps)


async def start_task(http, *steps, **details):
    created = await http.ask("tools/call", job(*steps), meta=DECLARED, **details)
    assert created.result["resultType"] == "task"
    return created.result["taskId"]


async def ask_about_task(http, task_id, method="tasks/get", headers=None, **params):
    return await http.ask(method, {"taskId": task_id, **params}, meta=DECLARED, headers=headers)


async def wait_for_task(http, task_id, *statuses):
    async with http.listen({"taskIds": [task_id]}, meta=DECLARED) as events:
        while (await events.next())["params"].get("status") not in statuses:
            pass
    return (await ask_about_task(http, task_id)).result


class TaskClient:
    """A 2025-11-25 session that runs tasks."""

    def __init__(self, http, session):
        self.http = http
        self.session = session

    async def send(self, method, **params):
        return await self.http.post(request(method, params), self.session)

    async def begin(self, *steps, **task):
        return (await self.send("tools/call", **job(*steps), task=task)).result["task"]["taskId"]

    async def status(self, task_id):
        return (await self.send("tasks/get", taskId=task_id)).result["status"]

    def awaiting(self, task_id):
        return self.http.stream(self.session, request("tasks/result", {"taskId": task_id}))


async def connect(http, user="ann", capabilities=INPUT_CAPABILITIES):
    headers = {"X-User": user} if user else {}
    return TaskClient(http, await http.open_session(headers=headers, capabilities=capabilities))
