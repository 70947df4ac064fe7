"""The settings that bound conversions, as storage takes them."""

from config.settings import Settings
from storage.conversion.converter import ConversionLimits


def conversion_limits(settings: Settings) -> ConversionLimits:
    return ConversionLimits(
        seconds=settings.convert_timeout,
        memory_bytes=settings.convert_memory_bytes,
        processes=settings.convert_processes,
        waiting=settings.max_queued_conversions,
    )
