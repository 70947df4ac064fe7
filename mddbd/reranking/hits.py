"""Rerank the hits of a search by their best passages.

The same hits are reranked whichever page is requested, so pages neither overlap nor skip a hit.
Passages trade ranks and the scores stay with the ranks, so scores still descend past those hits.
"""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from mddbd.reranking.types import Candidate
from storage.documents import Document
from storage.fulltext.types import Hit, Query, ScoredPassage, SearchResult
from storage.markdown.model import DocumentModel
from storage.markdown.parse import load_model

if TYPE_CHECKING:
    from mddbd.reranking.reranker import Reranker
    from storage.fulltext.index import TextIndex
    from storage.store import Store

DEPTH = 20
"""How many passages are reranked, and so the most hits that can move."""
PASSAGES_PER_HIT = 2
_MAX_FOLDER_CHARACTERS = 100
_SEPARATORS = re.compile(r"[/_-]+")


class _Choice(NamedTuple):
    """A passage that is to be reranked."""

    hit: int
    """The index of its hit."""
    passage: ScoredPassage
    score: float


async def search_and_rerank(
    query: Query, index: "TextIndex", store: "Store", reranker: "Reranker | None"
) -> SearchResult:
    """Run a full-text search, and rerank it if there is a reranker. A fallback adds a notice."""
    if reranker is None or query.offset >= DEPTH or not query.limit:
        return await index.search(query)
    end = query.offset + query.limit
    result = await index.search(
        replace(
            query,
            offset=0,
            limit=max(end, DEPTH),
            max_passages=max(query.max_passages, PASSAGES_PER_HIT),
            with_model=True,
            with_restriction=True,
        )
    )
    hits, warnings = await rerank_hits(text_for_model(query, result), result.hits, store, reranker)
    page = [
        hit._replace(passages=hit.passages[: query.max_passages])
        for hit in hits[query.offset : end]
    ]
    return replace(result, hits=page, notices=[*result.notices, *warnings])


def text_for_model(query: Query, result: SearchResult) -> str:
    """Return a query's text with its typos corrected, and without operators or excluded words."""
    plain_text = result.restriction and result.restriction.plain_text.strip()
    return plain_text or result.corrected_text or query.text


async def rerank_hits(
    query: str, hits: Sequence[Hit], store: "Store", reranker: "Reranker"
) -> tuple[list[Hit], list[str]]:
    """Return the hits in their new order, and a warning if they could not be reranked.

    `hits` starts at the best hit, and has at least `DEPTH` if that many match.
    """
    choices = _choose_passages(hits[:DEPTH])
    candidates = await _read_candidates(hits, choices, store)
    if candidates is None:
        return list(hits), ["the results are not reranked, since a document has just been purged"]
    order, warning = await reranker.rerank(query, candidates)
    if warning:
        return list(hits), [warning]
    reranked: dict[int, list[ScoredPassage]] = {}
    for rank, position in enumerate(order):
        hit, passage, _ = choices[position]
        reranked.setdefault(hit, []).append(passage._replace(score=choices[rank].score))
    moved = [_with_passages(hits[hit], passages) for hit, passages in reranked.items()]
    return [*moved, *(hit for position, hit in enumerate(hits) if position not in reranked)], []


def _choose_passages(hits: Sequence[Hit]) -> list[_Choice]:
    """Choose the best passages, best first, scaled so that a hit's best has the hit's score."""
    choices = []
    for position, hit in enumerate(hits):
        for passage in hit.passages[:PASSAGES_PER_HIT]:
            share = passage.score / best if (best := hit.passages[0].score) > 0 else 1
            choices.append(_Choice(position, passage, hit.score * share))
    return sorted(choices, key=lambda choice: -choice.score)[:DEPTH]


async def _read_candidates(
    hits: Sequence[Hit], choices: Sequence[_Choice], store: "Store"
) -> list[Candidate] | None:
    """Read the text of each passage, one document at a time. Return None if one is gone."""
    candidates: dict[int, Candidate] = {}
    for position in {choice.hit for choice in choices}:
        document = hits[position].document
        if document.packed_model is None or document.body is None:
            found = await store.documents.at_revisions([document.revision], with_model=True)
            if not found:
                return None
            [document] = found
        own = {rank: choice for rank, choice in enumerate(choices) if choice.hit == position}
        candidates |= await asyncio.to_thread(_make_candidates, document, own)
    return [candidates[rank] for rank in range(len(choices))]


def _make_candidates(document: Document, choices: dict[int, _Choice]) -> dict[int, Candidate]:
    model = load_model(document.body or b"", document.packed_model)
    return {
        rank: Candidate(_passage_text(document, model, passage), document.lang, score)
        for rank, (_, passage, score) in choices.items()
    }


def _passage_text(document: Document, model: DocumentModel, passage: ScoredPassage) -> str:
    """Return what a reader sees of a passage, after its folder, title and headings."""
    folder = _SEPARATORS.sub(" ", document.key.rpartition("/")[0])[-_MAX_FOLDER_CHARACTERS:]
    names = dict.fromkeys([folder, document.title, *passage.heading_path])
    context = " > ".join(filter(None, names))
    text = model.visible_text(passage.start_offset, passage.end_offset).decode(errors="replace")
    return " ".join(f"{context or document.key}: {text}".split())


def _with_passages(hit: Hit, reranked: list[ScoredPassage]) -> Hit:
    """Put a hit's reranked passages, which were its best, before the rest."""
    rest = [
        passage._replace(score=min(passage.score, reranked[-1].score))
        for passage in hit.passages[len(reranked) :]
    ]
    return hit._replace(score=reranked[0].score, passages=[*reranked, *rest])
