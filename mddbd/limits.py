"""The limits on what arrives, which REST and MCP share, each with the name of its setting.

The settings that bound conversions, as storage takes them.
"""

import sys
from typing import Any

from config.settings import Settings, variable_of
from mcp_endpoint import Limit, Limits
from storage.convert.pool import ConversionLimits


def limits_of(settings: Settings) -> Limits:
    def set_by(setting: str) -> Limit[Any]:
        return Limit(getattr(settings, setting) or sys.maxsize, variable_of(setting))

    return Limits(
        message_bytes=set_by("max_body_bytes"),
        json_depth=set_by("max_json_depth"),
        json_values=set_by("max_json_values"),
        body_seconds=set_by("body_timeout"),
        send_seconds=set_by("send_timeout"),
        sessions=set_by("mcp_max_sessions"),
        session_idle_seconds=set_by("mcp_session_timeout"),
        streams=set_by("mcp_max_streams"),
        answer_seconds=set_by("mcp_answer_timeout"),
        tasks=set_by("mcp_max_tasks"),
        task_seconds=set_by("mcp_task_ttl"),
    )


def conversion_limits(settings: Settings) -> ConversionLimits:
    return ConversionLimits(
        seconds=settings.convert_timeout,
        memory_bytes=settings.convert_memory_bytes,
        processes=settings.convert_processes,
        waiting=settings.max_queued_conversions,
    )
