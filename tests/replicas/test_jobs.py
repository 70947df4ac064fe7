"""Jobs are run by one replica at a time, whichever accepted them."""

import asyncio

from tests.support.jobs import BATCH_SIZE, cancel, count_documents, documents, submit, wait_for_job
from tests.support.waiting import TIMEOUT


async def test_jobs_share_one_queue_and_any_replica_can_cancel(replica, job_pause):
    one, two = await replica(), await replica()
    first = await submit(one, documents(9))
    await job_pause.is_reached.wait()
    second = await submit(two, documents(3), "other")
    assert (await two.ok(f"bulk-ingest-job/{first['id']}"))["processed"] == BATCH_SIZE
    assert (await one.ok(f"bulk-ingest-job/{second['id']}"))["status"] == "pending"

    assert (await cancel(two, first)).json["status"] == "cancelled"
    job_pause.is_released.set()
    await wait_for_job(one, second)
    assert await count_documents(two) == BATCH_SIZE + 3


async def test_another_replica_resumes_the_job_of_one_that_stopped(
    replica, job_pause, callback_receiver
):
    url, calls, _ = callback_receiver
    leaving = await replica(outbound_allow_private=True)
    await submit(leaving, documents(9), callbackUrl=url)
    await job_pause.is_reached.wait()
    staying = await replica(outbound_allow_private=True)
    await leaving.stop()
    job_pause.is_released.set()

    *_, callback = await asyncio.wait_for(calls.get(), TIMEOUT)
    assert (callback["status"], callback["added"], callback["updated"]) == ("completed", 9, 0)
    assert await count_documents(staying) == 9
