"""Semantic search with the real local model, which is downloaded on first use."""

import psutil
import pytest
from mcp import Client

from mddbd.embedding.local import LocalEncoder
from mddbd.embedding.providers import LOCAL_MODEL, resolve_spec
from storage.semantic.chunking import ChunkSource
from storage.semantic.types import InputRejected, ModelFailed

pytestmark = pytest.mark.needs_extra("embeddings")

PAGES = {
    "boiler.md": "# Boiler\n\n## Winter\n\nBleed radiators yearly; top up pressure below 1 bar.",
    "bread.md": "# Sourdough\n\nFeed your starter, knead flour with water, bake until brown.",
    "tax.md": "# Returns\n\nFile before April. Keep receipts for seven years.",
    "vet.md": "# Rex\n\n## Health\n\nOur puppy vomited twice, so we phoned a veterinarian.",
}
QUESTIONS = {
    "what to do when the dog is sick?": "vet.md",
    "why is the house cold?": "boiler.md",
    "recipe to make a loaf": "bread.md",
}


@pytest.fixture(scope="module")
def tokenizer():
    """Fetches the weights too, so that no test waits for them."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    hf_hub_download(LOCAL_MODEL, "onnx/model_quantized.onnx")
    return Tokenizer.from_file(hf_hub_download(LOCAL_MODEL, "tokenizer.json")).compile()


async def test_a_question_finds_an_answer_that_shares_no_word_with_it(workspace, tokenizer):
    workspace.write({f"notes/{name}": text for name, text in PAGES.items()})
    workspace.run("import", "notes", "--collection", "notes")
    daemon = workspace.serve(MDDB_EMBEDDING_PROVIDER="local")
    daemon.rest("vector-reindex", collection="notes")
    async with Client(daemon.mcp_url) as client:
        for question, key in QUESTIONS.items():
            answer = await client.call_tool(
                "hybrid_search", {"query": question, "format": "documents"}
            )
            best = answer.structured_content["results"][0]
            assert (best["document"]["key"], best["ftsScore"]) == (key, 0)

    children = psutil.Process(daemon.process.pid).children()
    for child in children:
        child.kill()
    daemon.rest("add", collection="notes", key="car.md", contentMd="Change the tyres.")
    assert daemon.rest("vector-reindex", collection="notes")["failed"] == 0
    assert daemon.rest("vector-search", query="automobile")["results"][0]["chunkText"] == (
        "Change the tyres."
    )
    children = psutil.Process(daemon.process.pid).children()
    assert daemon.stop() == 0
    assert not any(child.is_running() for child in children)


async def test_chunks_fit_the_model_and_fill_its_input(tokenizer):
    encoder = LocalEncoder(resolve_spec("local", None, None, None, None, None), "document")
    texts = ["a.b,c;" * 2000, "蜂蜜很甜。" * 1000, "Plain words go a long way. " * 500]
    cuts = await encoder.chunk([ChunkSource("Title", text.encode()) for text in texts], 1500)
    await encoder.close()
    for chunks in cuts:
        counts = [len(tokenizer.encode(c.input, padding=None, truncation=None)) for c in chunks]
        assert max(counts) <= 256
        assert sum(counts) / len(counts) > 128


async def test_only_the_text_that_the_model_fails_on_is_rejected(tokenizer):
    encoder = LocalEncoder(resolve_spec("local", None, None, 1000, None, None), "document")
    with pytest.raises(InputRejected, match="failed on this text"):
        await encoder.embed(["a, " * 400])  # The model accepts 512 tokens.
    assert (await encoder.embed(["text"])).shape == (1, 384)
    await encoder.close()
    with pytest.raises(ModelFailed, match="being changed or closed"):
        await encoder.embed(["text"])


async def test_a_folder_without_a_model_is_named(tmp_path):
    encoder = LocalEncoder(resolve_spec("local", str(tmp_path), None, None, None, None), "query")
    with pytest.raises(ModelFailed, match=f"the model '{tmp_path}' cannot be used: .*No such file"):
        await encoder.embed(["text"])
    await encoder.close()
