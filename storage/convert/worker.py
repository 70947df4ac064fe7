"""The worker process that parses untrusted files. It receives their bytes, and never a path."""

import importlib
import logging
import os
import sys
import warnings
from types import ModuleType

from storage import worker_process
from storage.convert.formats import PARSED, Converted, SourceFile
from storage.convert.pool import ConversionLimits, Job
from storage.errors import Failure, Invalid, TooLarge, missing_extra_message
from storage.rendering.types import Rendered, RenderRequest, Scanned, ScanRequest

_RECURSION_LIMIT = 5000
"""Old pages leave hundreds of tags open, and each costs a few frames."""


def main() -> None:
    os.environ["RAYON_NUM_THREADS"] = "1"
    sys.setrecursionlimit(_RECURSION_LIMIT)
    # A library's warnings would quote the file in the daemon's log.
    logging.disable()
    warnings.simplefilter("ignore")
    worker_process.serve(lambda job: _handle_request(*job))


def _handle_request(
    source: Job, limits: ConversionLimits, max_bytes: int
) -> Converted | Scanned | Rendered | Failure:
    try:
        with worker_process.resource_limits(limits.seconds, limits.memory_bytes):
            if isinstance(source, SourceFile):
                return _validate(_convert(source), max_bytes)
            return _render(source)
    except Failure as failure:
        return failure
    except MemoryError:
        pass  # Until this block is left, the traceback holds the memory.
    except RecursionError:
        return TooLarge("it is nested too deeply to be converted")
    except BaseException as error:  # A panic in Rust is no `Exception`.
        kind = source.format if isinstance(source, SourceFile) else "Markdown"
        return Invalid(f"it is broken, and cannot be read as {kind}: {str(error)[:200]!r}")
    return TooLarge(
        f"converting it needs more than {limits.memory_bytes:,} bytes of memory "
        "(MDDB_CONVERT_MEMORY_BYTES)"
    )


def _render(request: ScanRequest | RenderRequest) -> Scanned | Rendered:
    """A process that only converts files never loads the renderer's libraries."""
    from storage.rendering.render import render, scan

    return scan(request) if isinstance(request, ScanRequest) else render(request)


def _convert(source: SourceFile) -> Converted:
    if not source.data:
        raise Invalid("it is empty")
    converter = _import_converter(PARSED[source.format], source)
    _import_converter("office", source).check_format(source)
    converted: Converted = converter.convert(source)
    return converted


def _import_converter(name: str, source: SourceFile) -> ModuleType:
    try:
        return importlib.import_module(f"{__package__}.{name}")
    except ModuleNotFoundError:
        raise Invalid(missing_extra_message(f"converting {source.format}", "convert")) from None


def _validate(converted: Converted, max_bytes: int) -> Converted:
    """Normalize the converted text. Raises a `Failure` if it is empty or too large."""
    text = converted.markdown.replace("\0", "").strip()
    if not text:
        raise Invalid("; ".join(("it has no text", *converted.warnings)))
    encoded = f"{text}\n".encode(errors="replace")
    if len(encoded) > max_bytes:
        raise TooLarge(
            f"as Markdown it is {len(encoded):,} bytes long, and the limit is {max_bytes:,} "
            "(MDDB_MAX_DOCUMENT_BYTES)"
        )
    return converted._replace(markdown=encoded.decode())
