"""Telling a URL that a job has ended."""

import asyncio

from config.settings import Settings
from mddbd.operations.jobs.state import Job
from mddbd.outbound.guard import guarded_session
from mddbd.outbound.sending import Message, Undelivered, send

PAUSES = (0, 1, 5)
"""The seconds before each attempt."""
ATTEMPT_SECONDS = 10


async def call_back(url: str, job: Job, settings: Settings) -> str | None:
    """Returns why it failed, if it did."""
    body = job.model_dump_json(exclude_none=True).encode()
    message = Message(job.id, body, {"X-MDDB-Event": "bulk_ingest.completed"})
    async with guarded_session(settings) as session:
        for pause in PAUSES:
            await asyncio.sleep(pause)
            try:
                await send(session, url, message, seconds=ATTEMPT_SECONDS)
            except Undelivered as undelivered:
                error = str(undelivered)
            else:
                return None
    return error
