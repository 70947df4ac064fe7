"""The worker process that runs the local reranking model, and its message."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import orjson

from mddbd.inference.worker import load_tokenizer, locate_file, serve_model

_MAX_PAIR_TOKENS = 256
_MAX_QUERY_TOKENS = 64
_MAX_THREADS = 4


class ScoreRequest(NamedTuple):
    model: str
    """A local folder, or a repository on the Hugging Face Hub."""
    query: str
    texts: list[str]


class _Model:
    def __init__(self, name: str) -> None:
        from safetensors.numpy import load_file

        from mddbd.reranking.bert import BertCrossEncoder

        config = orjson.loads(Path(locate_file(name, "config.json")).read_bytes())
        self._encoder = BertCrossEncoder(config, load_file(locate_file(name, "model.safetensors")))
        self._tokenizer = load_tokenizer(name)
        self._threads = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))

    def score(self, request: ScoreRequest) -> list[float]:
        """Score each text on one thread, which scales better than threads within an operator."""
        query = self._tokenize(request.query, _MAX_QUERY_TOKENS)
        # A pair is `[CLS] query [SEP] text [SEP]`, so each text loses its own `[CLS]`.
        room = _MAX_PAIR_TOKENS - len(query) + 1
        texts = [self._tokenize(text, room)[1:] for text in request.texts]
        return list(self._threads.map(partial(self._encoder.score, query), texts))

    def _tokenize(self, text: str, max_tokens: int) -> list[int]:
        from tokenizers import Truncation

        encoding = self._tokenizer.encode(
            text, encode_special_tokens=True, padding=None, truncation=Truncation(max_tokens)
        )
        return list(encoding.ids)


def main() -> None:
    serve_model(_Model, _Model.score)
