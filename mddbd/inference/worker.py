"""The worker's side of a local model: finding its files, loading them and answering requests."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from storage import worker_process

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

_ModelT = TypeVar("_ModelT")


class WorkerResponse(NamedTuple):
    """The result of a request, or its error."""

    result: Any = None
    error: str | None = None
    is_input_error: bool = False
    """Whether the model was loaded before the error, so that the input is the likely cause."""


def serve_model(load: Callable[[Any], _ModelT], run: Callable[[_ModelT, Any], object]) -> NoReturn:
    """Run a worker's main loop. Each request's `model` is passed to `load`, until that succeeds."""
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    load_once = cache(load)

    def handle(request: Any) -> WorkerResponse:
        model = None
        try:
            model = load_once(request.model)
            return WorkerResponse(run(model, request))
        except Exception as error:
            message = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            return WorkerResponse(error=message, is_input_error=model is not None)

    worker_process.serve(handle)


def locate_file(model: str, name: str) -> str:
    """Return the path of a model's file, in its folder or downloaded from the Hugging Face Hub.

    A cached file is never checked for updates, so a model cannot change under its vectors.
    """
    if (folder := Path(model).expanduser()).is_dir() or folder.is_absolute():
        return str(folder / name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, name)
    return cached if isinstance(cached, str) else hf_hub_download(model, name)


def load_tokenizer(model: str) -> "CompiledTokenizer":
    import tokenizers

    tokenizers.set_max_threads(1)
    return tokenizers.Tokenizer.from_file(locate_file(model, "tokenizer.json")).compile()


def open_session(graph: str | bytes, threads: int) -> Any:
    """Open an ONNX Runtime session on a file's path or a serialized graph."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options)
