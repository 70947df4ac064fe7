"""The worker process that runs a local embedding model on ONNX Runtime, and its messages."""

import os
from typing import NamedTuple

import numpy as np

from mddbd.inference.worker import load_tokenizer, locate_file, open_session, serve_model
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


class _Model:
    def __init__(self, spec: LocalModelSpec) -> None:
        if spec.is_background:
            os.nice(_BACKGROUND_NICENESS)  # Set before any thread starts, so all inherit it.
        import tokenizers

        self._tokenizer = load_tokenizer(spec.name)
        self._truncation = tokenizers.Truncation(spec.max_tokens)
        spare_cores = max(1, (os.cpu_count() or 1) // 2)
        threads = min(spare_cores, 4) if spec.is_background else 1
        self._session = open_session(locate_file(spec.name, _WEIGHTS), threads)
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


def _run(model: _Model, request: ChunkRequest | EmbedRequest) -> object:
    if isinstance(request, EmbedRequest):
        return np.stack([model.embed(text) for text in request.texts])
    limits = ChunkLimits(
        request.text_bytes,
        request.model.max_tokens,
        lambda text: model.count_tokens(request.prefix + text),
    )
    return [split_into_chunks(source, limits) for source in request.sources]


def main() -> None:
    serve_model(_Model, _run)
