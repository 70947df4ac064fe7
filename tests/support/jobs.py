"""Submitting and following bulk ingest jobs over REST."""

from tests.support.waiting import eventually

STEP = 2


def documents(count, text="text", prefix=""):
    return [{"key": f"{prefix}{n}.md", "contentMd": text} for n in range(count)]


async def submit(client, some, collection="notes", **fields):
    body = {"collection": collection, "documents": some} | fields
    answer = await client.rest("bulk-ingest-job", body)
    assert answer.status == 202, answer.json
    return answer.json


def cancel(client, job):
    return client.rest(f"bulk-ingest-job/{job['id']}", method="DELETE")


async def stored(client):
    return (await client.ok("stats"))["totalDocuments"]


async def wait_for_job(client, job, field="completedAt"):
    """Returns the job's status once it has `field`."""
    route = f"bulk-ingest-job/{job['id']}"
    return await eventually(lambda: client.ok(route), lambda status: field in status)
