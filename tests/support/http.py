"""Reading metrics, and raw HTTP connections."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import TIMEOUT, eventually


async def scrape(client):
    """Return each metric's value, keyed by its name and its label values in label name order."""
    response = await client.send("GET", f"{client.rest_url}/metrics")
    assert response.status == 200, response.body
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(response.body.decode())
        for sample in family.samples
    }


async def wait_for_in_flight(client, port, count):
    async def in_flight():
        return (await scrape(client))["mddb_http_requests_in_flight", port]

    await eventually(in_flight, lambda found: found == count)


@asynccontextmanager
async def connected(url):
    parts = urlsplit(url)
    reader, writer = await asyncio.open_connection(parts.hostname, parts.port)
    try:
        async with asyncio.timeout(TIMEOUT):
            yield reader, writer
    finally:
        writer.close()


@asynccontextmanager
async def half_sent(url, body):
    """Post all but the last byte. Yield a function that sends it and reads the response head."""
    async with connected(url) as (reader, writer):
        head = f"POST {urlsplit(url).path} HTTP/1.1\r\nHost: localhost\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body[:-1])

        async def finish():
            writer.write(body[-1:])
            return (await reader.readuntil(b"\r\n\r\n")).decode()

        yield finish
