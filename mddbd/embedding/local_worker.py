"""The worker process that runs a local embedding model on ONNX Runtime, and its messages."""

import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from storage import worker_process
from storage.semantic.arrays import Vectors
from storage.semantic.chunking import ChunkLimits, ChunkSource, split_into_chunks

_WEIGHTS = "onnx/model_quantized.onnx"
_BACKGROUND_NICENESS = 19


class LocalModelSpec(NamedTuple):
    """Identifies the model that the worker loads, and how it is run."""

    name: str
    """A local folder, or a repository on the Hugging Face Hub."""
    max_tokens: int
    is_background: bool


class ChunkRequest(NamedTuple):
    model: LocalModelSpec
    sources: list[ChunkSource]
    text_bytes: int
    prefix: str
    """The task prefix, whose tokens count towards the limit of each chunk."""


class EmbedRequest(NamedTuple):
    model: LocalModelSpec
    texts: list[str]


class WorkerResponse(NamedTuple):
    """The result of a request, or its error."""

    result: Any = None
    error: str | None = None
    is_input_error: bool = False
    """Whether the model was loaded before the error, so that the input is the likely cause."""


class _Model:
    def __init__(self, spec: LocalModelSpec) -> None:
        if spec.is_background:
            os.nice(_BACKGROUND_NICENESS)  # Set before any thread starts, so all inherit it.
        import onnxruntime
        import tokenizers

        tokenizers.set_max_threads(1)
        self._tokenizer = tokenizers.Tokenizer.from_file(
            _locate_file(spec, "tokenizer.json")
        ).compile()
        self._truncation = tokenizers.Truncation(spec.max_tokens)
        options = onnxruntime.SessionOptions()
        spare_cores = max(1, (os.cpu_count() or 1) // 2)
        options.intra_op_num_threads = min(spare_cores, 4) if spec.is_background else 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(_locate_file(spec, _WEIGHTS), options)
        self._inputs = [model_input.name for model_input in self._session.get_inputs()]

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text, padding=None, truncation=None))

    def embed(self, text: str) -> Vectors:
        """Embed one text, by mean pooling over its tokens.

        Texts are not batched: padding only adds work, and in a quantized model changes the result.
        """
        ids = np.array(
            [self._tokenizer.encode(text, padding=None, truncation=self._truncation).ids]
        )
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        [by_token], *_ = self._session.run(None, {name: inputs[name] for name in self._inputs})
        return np.asarray(by_token.mean(axis=0), np.float32)


def _locate_file(spec: LocalModelSpec, name: str) -> str:
    """Return the path of one of the model's files, downloading it if necessary.

    A cached file is never checked for updates, so the model cannot change under its vectors.
    """
    if (folder := Path(spec.name).expanduser()).is_dir() or folder.is_absolute():
        return str(folder / name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(spec.name, name)
    return cached if isinstance(cached, str) else hf_hub_download(spec.name, name)


_load_model = cache(_Model)


def _handle_request(request: ChunkRequest | EmbedRequest) -> WorkerResponse:
    model = None
    try:
        model = _load_model(request.model)
        if isinstance(request, EmbedRequest):
            return WorkerResponse(np.stack([model.embed(text) for text in request.texts]))
        count_tokens, prefix = model.count_tokens, request.prefix
        limits = ChunkLimits(
            request.text_bytes, request.model.max_tokens, lambda text: count_tokens(prefix + text)
        )
        return WorkerResponse([split_into_chunks(source, limits) for source in request.sources])
    except Exception as error:
        message = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        return WorkerResponse(error=message, is_input_error=model is not None)


def main() -> None:
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    worker_process.serve(_handle_request)
