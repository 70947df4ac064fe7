"""The child process that parses other people's files. It is given their bytes, and no path."""

import importlib
import logging
import math
import os
import resource
import signal
import sys
import warnings
from types import ModuleType

from storage import worker_process
from storage.convert.formats import PARSED, Converted, Source
from storage.convert.pool import ConversionLimits
from storage.convert.render import Page, Rendered, render
from storage.errors import Failure, Invalid, TooLarge, needs_extra

_RECURSION_LIMIT = 5000
"""Old pages leave hundreds of tags open, and each costs a few frames."""
_GRACE_SECONDS = 5


def main() -> None:
    os.environ["RAYON_NUM_THREADS"] = "1"
    sys.setrecursionlimit(_RECURSION_LIMIT)
    # A library's complaints would quote the file in the daemon's log.
    logging.disable()
    warnings.simplefilter("ignore")
    worker_process.serve(lambda job: _answer(*job))


def _answer(
    source: Source | Page, limits: ConversionLimits, max_bytes: int
) -> Converted | Rendered | Failure:
    _confine(limits)
    try:
        if isinstance(source, Page):
            return render(source)
        return _checked(_convert(source), max_bytes)
    except Failure as failure:
        return failure
    except MemoryError:
        pass  # Until this block is left, the traceback holds the memory.
    except RecursionError:
        return TooLarge("it is nested too deeply to be converted")
    except BaseException as error:  # A panic in Rust is no `Exception`.
        kind = source.format if isinstance(source, Source) else "Markdown"
        return Invalid(f"it is broken, and cannot be read as {kind}: {str(error)[:200]!r}")
    finally:
        signal.alarm(0)
    return TooLarge(
        f"converting it needs more than {limits.memory_bytes:,} bytes of memory "
        "(MDDB_CONVERT_MEMORY_BYTES)"
    )


def _confine(limits: ConversionLimits) -> None:
    # The parent keeps the time. Should it die, native code would not notice.
    signal.alarm(min(math.ceil(limits.seconds) + _GRACE_SECONDS, 2**31 - 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # Elsewhere this limit leaves mapped memory out.
        _, most = resource.getrlimit(resource.RLIMIT_DATA)
        ceiling = sys.maxsize if most == resource.RLIM_INFINITY else most
        resource.setrlimit(resource.RLIMIT_DATA, (min(limits.memory_bytes, ceiling), most))


def _convert(source: Source) -> Converted:
    if not source.data:
        raise Invalid("it is empty")
    reader = _module(PARSED[source.format], source)
    _module("office", source).check_format(source)
    converted: Converted = reader.convert(source)
    return converted


def _module(name: str, source: Source) -> ModuleType:
    try:
        return importlib.import_module(f"{__package__}.{name}")
    except ModuleNotFoundError:
        raise Invalid(needs_extra(f"converting {source.format}", "convert")) from None


def _checked(converted: Converted, max_bytes: int) -> Converted:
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
