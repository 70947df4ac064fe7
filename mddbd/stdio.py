"""Serving MCP on stdin and stdout."""

from config.settings import Settings
from mcp_endpoint import Served, serve_stdio
from mddbd.database.shared import SharedDatabase
from mddbd.endpoint import open_endpoint
from mddbd.logs import log_request
from mddbd.operations.collections.folders import bind_as_set


async def serve_on_stdio(settings: Settings) -> None:
    """Runs until it is cancelled, or stdin ends."""

    def observe(served: Served) -> None:
        if settings.mcp_logging_enabled:
            log_request(served.seconds, served)

    async with (
        SharedDatabase.open(settings) as database,
        open_endpoint(database, settings, observe) as endpoint,
    ):
        await bind_as_set(database, settings)
        await serve_stdio(endpoint)
