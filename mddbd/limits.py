"""Conversion of settings into the limits that the transports and the file converter take."""

import sys
from typing import Any

from config.settings import Settings, variable_name
from mcp_endpoint import Limit, Limits
from storage.convert.pool import ConversionLimits


def request_limits(settings: Settings) -> Limits:
    """Return the request limits that REST and MCP share, each with the name of its setting."""

    def limit_from(setting: str) -> Limit[Any]:
        return Limit(getattr(settings, setting) or sys.maxsize, variable_name(setting))

    return Limits(
        message_bytes=limit_from("max_body_bytes"),
        json_depth=limit_from("max_json_depth"),
        json_values=limit_from("max_json_values"),
        body_seconds=limit_from("body_timeout"),
        send_seconds=limit_from("send_timeout"),
        sessions=limit_from("mcp_max_sessions"),
        session_idle_seconds=limit_from("mcp_session_timeout"),
        streams=limit_from("mcp_max_streams"),
        answer_seconds=limit_from("mcp_answer_timeout"),
        tasks=limit_from("mcp_max_tasks"),
        task_seconds=limit_from("mcp_task_ttl"),
    )


def conversion_limits(settings: Settings) -> ConversionLimits:
    return ConversionLimits(
        seconds=settings.convert_timeout,
        memory_bytes=settings.convert_memory_bytes,
        processes=settings.convert_processes,
        waiting=settings.max_queued_conversions,
    )
