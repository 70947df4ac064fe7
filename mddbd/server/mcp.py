"""Assembly of the MCP endpoint from the settings, and serving it on stdio."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from typing import Any

from config.settings import Settings
from mcp_endpoint import Catalogue, Endpoint, Observer, Served, ServerInfo, serve_stdio
from mddbd import __version__, plugins
from mddbd.database.election import SharedDatabase
from mddbd.limits import request_limits
from mddbd.logs import log_request
from mddbd.operations.base import Caller, Database, EmptyRequest
from mddbd.operations.folders import bind_configured_folders, wait_for_pushes
from mddbd.operations.mcp_state import ENDPOINT, get_state_key
from mddbd.operations.semantic.embeddings import get_model
from mddbd.tools import custom
from mddbd.tools.mcp_state import DatabaseSessionStore, DatabaseTaskStore
from mddbd.tools.prompts import build_instructions, build_prompts
from mddbd.tools.proposals import MY_PROPOSALS
from mddbd.tools.resources import build_resources, build_templates
from mddbd.tools.runner import ToolRunner, build_tool
from mddbd.tools.spec import ToolSpec
from mddbd.tools.subscriptions import (
    ChangeHandler,
    PermissionAudience,
    ResourcePublisher,
    follow_changes,
    task_owner,
)
from mddbd.tools.toolsets import BUILTIN_TOOLS, TOOLSET_BY_TOOL, is_selected
from storage.db import file_locks


@asynccontextmanager
async def open_endpoint(
    database: Database, settings: Settings, observer: Observer
) -> AsyncIterator[Endpoint]:
    """Open the MCP endpoint with its tools, plugins, subscriptions and stores."""
    stack = AsyncExitStack()

    @cache
    def instance_of(client_name: str) -> int:
        return stack.enter_context(
            file_locks.hold_instance_number(settings.local_path, client_name)
        )

    runner = ToolRunner(database, settings, instance_of=instance_of)
    model = await database.call(get_model, EmptyRequest(), ENDPOINT)
    catalogue = _build_catalogue(runner, settings, has_embeddings=model.enabled)
    change_handlers = _install_plugins(catalogue, runner, settings)
    if settings.mcp_subscriptions:
        change_handlers.append(ResourcePublisher(catalogue, runner).publish)
    # Under grants only some clients propose, and the results of their writes tell them so.
    everyones = [
        name for name in catalogue.tools if name != MY_PROPOSALS.name or runner.mode == "propose"
    ]
    default_instructions = build_instructions(everyones)
    async with stack:
        for handler in change_handlers:
            await stack.enter_async_context(follow_changes(database, handler))
        tasks = None
        if catalogue.has_tasks:
            runner_id = stack.enter_context(file_locks.hold_liveness_lock(settings.local_path))
            tasks = DatabaseTaskStore(database, runner_id)
        limits = request_limits(settings)
        async with Endpoint(
            catalogue,
            _server_info(settings),
            instructions=settings.mcp_instructions or default_instructions,
            pin=settings.mcp_protocol_version,
            limits=limits,
            state_key=await _state_key(database, settings),
            task_store=tasks,
            task_relay=tasks,
            session_store=DatabaseSessionStore(database, limits) if settings.database_url else None,
            owner_of=task_owner,
            observer=observer,
        ) as endpoint:
            yield endpoint


async def serve_on_stdio(settings: Settings) -> None:
    """Serve MCP on stdin and stdout until cancelled, or until stdin is closed."""

    def observe(served: Served) -> None:
        if settings.mcp_logging_enabled:
            log_request(served.seconds, served)

    async with (
        SharedDatabase.open(settings) as database,
        open_endpoint(database, settings, observe) as endpoint,
    ):
        await bind_configured_folders(database, settings)
        await serve_stdio(endpoint)
        if settings.write_back:  # No other process may be left to push the agent's last changes.
            await database.call(wait_for_pushes, EmptyRequest(), ENDPOINT)


def _server_info(settings: Settings) -> ServerInfo:
    return ServerInfo(
        name=settings.mcp_server_name,
        version=__version__,
        description=settings.mcp_server_description,
        vendor=settings.mcp_server_vendor,
        homepage=settings.mcp_server_homepage,
    )


async def _state_key(database: Database, settings: Settings) -> bytes:
    if settings.mcp_state_key:
        return os.fsencode(settings.mcp_state_key.get_secret_value())
    return (await database.call(get_state_key, EmptyRequest(), ENDPOINT)).key.encode()


def _build_catalogue(runner: ToolRunner, settings: Settings, *, has_embeddings: bool) -> Catalogue:
    reasons = {
        spec.name: _disabled_reason(spec, runner, settings, has_embeddings)
        for spec in BUILTIN_TOOLS
    }
    enabled = [spec for spec in BUILTIN_TOOLS if reasons[spec.name] is None]
    if settings.mcp_builtin_tools and _may_have_proposers(runner, settings):
        enabled.append(MY_PROPOSALS)
    if settings.mcp_config:
        enabled += custom.load(settings.mcp_config)
    return Catalogue(
        tools=[build_tool(spec, runner, settings) for spec in enabled],
        resources=build_resources(runner, live=settings.mcp_subscriptions),
        templates=build_templates(runner, live=settings.mcp_subscriptions),
        prompts=build_prompts(runner),
        explain_unknown_tool=reasons.get,
        audience=PermissionAudience(enabled, runner.mode) if settings.mcp_requires_auth else None,
    )


def _may_have_proposers(runner: ToolRunner, settings: Settings) -> bool:
    has_principals = settings.mcp_requires_auth and not settings.mcp_stdio
    return runner.mode == "propose" or (runner.mode != "read" and has_principals)


def _install_plugins(
    catalogue: Catalogue, runner: ToolRunner, settings: Settings
) -> list[ChangeHandler]:
    # Results are not truncated for a plugin: it has no context window, and might write one back.
    runner = runner.with_budget(settings.max_page_bytes)
    change_handlers: list[ChangeHandler] = []
    for entry in settings.mcp_plugins:
        plugins.install(entry, plugins.Server(catalogue, runner, change_handlers))
    return change_handlers


def _disabled_reason(
    tool: ToolSpec[Any, Any], runner: ToolRunner, settings: Settings, has_embeddings: bool
) -> str | None:
    """Return why a built-in tool is not served, or None if it is."""
    if not settings.mcp_builtin_tools:
        return f"the tool {tool.name} is built in, and MDDB_MCP_BUILTIN_TOOLS is off"
    toolset = TOOLSET_BY_TOOL[tool.name]
    joins_core = tool.is_core_with_embeddings and "core" in settings.mcp_toolsets
    if not is_selected(tool, settings.mcp_toolsets):
        if not joins_core:
            return (
                f"the tool {tool.name} is in the toolset {toolset}, which is off: "
                "add it to MDDB_MCP_TOOLSETS"
            )
        if not has_embeddings:
            return f"the tool {tool.name} needs an embedding model: set MDDB_EMBEDDING_PROVIDER"
    if not Caller("mcp", runner.mode).may_perform(tool.operation):
        mode = "propose" if runner.mode == "propose" else "read-only"
        return f"the tool {tool.name} is not available in {mode} mode (MDDB_MCP_MODE, MDDB_MODE)"
    return None
