"""A client of the event stream, and a webhook receiver."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.accounts import PASSWORD, log_in
from tests.support.waiting import TIMEOUT, eventually

DOCUMENT_EVENTS = ["doc.added", "doc.updated", "doc.deleted"]


class EventStream:
    def __init__(self, response):
        self.response = response
        self.last_id = None

    async def block(self):
        text = (await self.response.content.readuntil(b"\n\n")).decode()
        fields = dict(line.split(": ", 1) for line in text.splitlines() if line)
        self.last_id = fields.get("id", self.last_id)
        return fields

    async def next(self):
        fields = await self.block()
        return {"event": fields["event"]} | json.loads(fields["data"])


@asynccontextmanager
async def following(client, last_id=None, url=None, **params):
    headers = client.headers | ({"Last-Event-ID": last_id} if last_id else {})
    opening = client.session.get(
        url or f"{client.rest_url}/v1/events", params=params, headers=headers
    )
    async with asyncio.timeout(TIMEOUT), opening as response:
        assert response.status == 200, await response.text()
        stream = EventStream(response)
        stream.greeting = await stream.next()
        try:
            yield stream
        finally:
            response.close()


class WebhookReceiver:
    """A webhook receiver. `status` is a code, None to hang, or a function of the body to either."""

    def __init__(self, status):
        self.status = status
        self.attempts = asyncio.Queue()
        self.accepted = asyncio.Queue()
        self._is_stopping = asyncio.Event()

    async def serve(self, aiohttp_server):
        app = web.Application(client_max_size=2**24)
        app.router.add_route("*", "/", self._receive)
        app.on_shutdown.append(self._release_requests)
        self.url = str((await aiohttp_server(app)).make_url("/"))
        return self

    async def next(self):
        self.headers, self.body = await asyncio.wait_for(self.accepted.get(), TIMEOUT)
        return json.loads(self.body)

    async def attempt(self):
        return await asyncio.wait_for(self.attempts.get(), TIMEOUT)

    async def _release_requests(self, app):
        self._is_stopping.set()

    async def _receive(self, request):
        body = await request.read()
        status = self.status(body) if callable(self.status) else self.status
        self.attempts.put_nowait(request.headers)
        if status is None:
            await self._is_stopping.wait()
        if status == 200:
            self.accepted.put_nowait((request.headers, body))
        return web.Response(status=status or 503, headers={"Location": "/"})


async def wait_for_webhook(client, **wanted):
    """Waits until a webhook has the `wanted` fields, and returns the first that does."""

    def find(webhooks):
        return next((webhook for webhook in webhooks if wanted.items() <= webhook.items()), None)

    return find(await eventually(lambda: client.ok("webhooks"), find))


async def grant(admin, name, collection="notes", **permissions):
    await admin.ok("auth/permissions", username=name, collection=collection, **permissions)


async def register_with_grant(admin, name, **permissions):
    await admin.rest("auth/register", {"username": name, "password": PASSWORD})
    await grant(admin, name, **permissions)
    return await log_in(admin, name)
