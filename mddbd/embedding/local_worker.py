"""The child process that runs a model on ONNX Runtime, and the messages that it takes."""

import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from storage import worker_process
from storage.semantic.arrays import Vectors
from storage.semantic.chunking import ChunkLimits, Source, chunks_of

_WEIGHTS = "onnx/model_quantized.onnx"
_BACKGROUND_NICENESS = 19


class Load(NamedTuple):
    name: str
    """Of a folder, or of a repository on the Hugging Face Hub."""
    max_tokens: int
    is_background: bool


class Cut(NamedTuple):
    model: Load
    sources: list[Source]
    text_bytes: int
    prefix: str
    """Counted towards the limit of each chunk."""


class Embed(NamedTuple):
    model: Load
    texts: list[str]


class Report(NamedTuple):
    result: Any = None
    failure: str | None = None
    is_of_the_input: bool = False
    """Whether the model was loaded before it failed."""


class _Model:
    def __init__(self, load: Load) -> None:
        if load.is_background:
            os.nice(_BACKGROUND_NICENESS)  # Before there are threads, which inherit it.
        import onnxruntime
        import tokenizers

        tokenizers.set_max_threads(1)
        self._tokenizer = tokenizers.Tokenizer.from_file(_file(load, "tokenizer.json")).compile()
        self._truncation = tokenizers.Truncation(load.max_tokens)
        options = onnxruntime.SessionOptions()
        spare_cores = max(1, (os.cpu_count() or 1) // 2)
        options.intra_op_num_threads = min(spare_cores, 4) if load.is_background else 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(_file(load, _WEIGHTS), options)
        self._inputs = [each.name for each in self._session.get_inputs()]

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text, padding=None, truncation=None))

    def embed(self, text: str) -> Vectors:
        """One at a time: padding only adds work, and in a quantised model changes the result."""
        ids = np.array(
            [self._tokenizer.encode(text, padding=None, truncation=self._truncation).ids]
        )
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        [by_token], *_ = self._session.run(None, {name: given[name] for name in self._inputs})
        return np.asarray(by_token.mean(axis=0), np.float32)


def _file(load: Load, name: str) -> str:
    """Once it is downloaded it is never looked up again, so it cannot change under its vectors."""
    if (folder := Path(load.name).expanduser()).is_dir() or folder.is_absolute():
        return str(folder / name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(load.name, name)
    return cached if isinstance(cached, str) else hf_hub_download(load.name, name)


_loaded = cache(_Model)


def _answer(request: Cut | Embed) -> Report:
    model = None
    try:
        model = _loaded(request.model)
        if isinstance(request, Embed):
            return Report(np.stack([model.embed(text) for text in request.texts]))
        count_tokens, prefix = model.count_tokens, request.prefix
        room = ChunkLimits(
            request.text_bytes, request.model.max_tokens, lambda text: count_tokens(prefix + text)
        )
        return Report([chunks_of(source, room) for source in request.sources])
    except Exception as error:
        failure = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        return Report(failure=failure, is_of_the_input=model is not None)


def main() -> None:
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    worker_process.serve(_answer)
