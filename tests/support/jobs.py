"""Submitting and following bulk ingest jobs over REST."""

import asyncio

import pytest
from aiohttp import web

from mddbd.operations import jobs as operations_jobs
from mddbd.workers import jobs
from storage.jobs import Jobs
from tests.support.waiting import eventually

BATCH_SIZE = 2


def documents(count, text="text", prefix=""):
    return [{"key": f"{prefix}{n}.md", "contentMd": text} for n in range(count)]


async def submit(client, items, collection="notes", **fields):
    body = {"collection": collection, "documents": items} | fields
    response = await client.rest("bulk-ingest-job", body)
    assert response.status == 202, response.json
    return response.json


def cancel(client, job):
    return client.rest(f"bulk-ingest-job/{job['id']}", method="DELETE")


async def count_documents(client):
    return (await client.ok("stats"))["totalDocuments"]


async def wait_for_job(client, job, field="completedAt"):
    """Return the job's status once it has `field`."""
    route = f"bulk-ingest-job/{job['id']}"
    return await eventually(lambda: client.ok(route), lambda status: field in status)


class JobPause:
    """Pauses every job after its first batch."""

    def __init__(self):
        self.is_reached, self.is_released = asyncio.Event(), asyncio.Event()


@pytest.fixture
async def job_pause(monkeypatch, start):
    job_pause, take = JobPause(), Jobs.commit_batch

    async def write_then_pause(*arguments):
        await take(*arguments)
        job_pause.is_reached.set()
        await job_pause.is_released.wait()

    monkeypatch.setattr(operations_jobs, "BATCH_DOCUMENTS", BATCH_SIZE)
    monkeypatch.setattr(Jobs, "commit_batch", write_then_pause)
    yield job_pause
    job_pause.is_released.set()


@pytest.fixture
async def callback_receiver(aiohttp_server, monkeypatch):
    monkeypatch.setattr(jobs, "CALLBACK_DELAYS", (0, 0, 0))
    calls, statuses = asyncio.Queue(), []

    async def receive(request):
        calls.put_nowait((request.headers, request.query_string, await request.json()))
        return web.Response(status=statuses.pop() if statuses else 200)

    app = web.Application()
    app.router.add_post("/done", receive)
    return str((await aiohttp_server(app)).make_url("/done")), calls, statuses
