"""Jobs are run by one replica at a time, whichever accepted them."""

import asyncio

from tests.support.jobs import STEP, cancel, documents, stored, submit, wait_for_job
from tests.support.waiting import TIMEOUT


async def test_jobs_share_one_queue_and_any_replica_can_cancel(replica, brake):
    one, two = await replica(), await replica()
    first = await submit(one, documents(9))
    await brake.is_reached.wait()
    second = await submit(two, documents(3), "other")
    assert (await two.ok(f"bulk-ingest-job/{first['id']}"))["processed"] == STEP
    assert (await one.ok(f"bulk-ingest-job/{second['id']}"))["status"] == "pending"

    assert (await cancel(two, first)).json["status"] == "cancelled"
    brake.is_off.set()
    await wait_for_job(one, second)
    assert await stored(two) == STEP + 3


async def test_another_replica_resumes_the_job_of_one_that_stopped(
    replica, brake, callback_receiver
):
    url, calls, _ = callback_receiver
    leaving = await replica(outbound_allow_private=True)
    await submit(leaving, documents(9), callbackUrl=url)
    await brake.is_reached.wait()
    staying = await replica(outbound_allow_private=True)
    await leaving.stop()
    brake.is_off.set()

    *_, callback = await asyncio.wait_for(calls.get(), TIMEOUT)
    assert (callback["status"], callback["added"], callback["updated"]) == ("completed", 9, 0)
    assert await stored(staying) == 9
