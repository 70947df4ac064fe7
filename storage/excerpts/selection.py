"""Spends a budget of characters on the units that are most likely to answer a query.

A unit's value is the product of three factors, each at most 1: its passage's score relative to the
best passage of any hit, its own relevance within that passage, and a discount for its length and
kind. Units are taken greedily by value. So a clear winner is shown whole, and close rivals each
show their best.
"""

import heapq
import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import orjson

from storage.excerpts.units import ELLIPSIS, Unit, UnitCutter, load_cutter
from storage.fulltext.types import Hit, ScoredPassage, TermMatch
from storage.markdown.model import BlockKind

_SCORE_EXPONENT = 7
"""How sharply value follows the score: a passage that scores a tenth less is worth about half."""
_MIN_RELEVANCE = 0.15
"""The relevance of a unit that is far from any match, where its passage's best unit has 1."""
_UNDISCOUNTED_CHARACTERS = 200
"""A longer unit's value falls with the square root of its length."""
_CODE_DISCOUNT = 0.6
_LINK_DISCOUNT = 0.3
"""Code and a lone link or image match a question's words more often than they answer it."""
_ONLY_A_LINK = re.compile(r"[\s>*+\-\d.]*+!?\[(?:\\.|\[?[^\[\]\\])*+\](?:\]|\([^()]*+\))")
_FOLLOWING_SHARE = 0.6
_PRECEDING_SHARE = 0.4
"""How much of a unit's relevance passes to the unit after it, and to the one before it."""
_INTRODUCED_SHARE = 0.9
"""How much of a lead-in's relevance passes to all of the list, table or code that it introduces."""

_MAX_UNIT_CHARACTERS = 700
_MIN_UNIT_CHARACTERS = 40
_MAX_ANNOUNCED_CHARACTERS = 300
"""A longer block does not come along with the sentence that announces it."""
_MAX_READ_FACTOR = 3
"""Passages are cut, best first, until they hold this many times the budget."""
_MAX_MISFITS = 4
"""Selection ends once this many units have been too long for what remains of the budget."""
_MAX_GAP_LINES = 30
"""Passages of one section share an excerpt if they are at most this far apart."""
_SEPARATOR_CHARACTERS = 5
"""The cost in JSON of an ellipsis on a line of its own, the longest usual separator of units."""
_EXCERPT_CHARACTERS = len('{"fragment":"","heading":"","startLine":100,"endLine":100},')


class Excerpt(NamedTuple):
    """Text from one section. It starts on `start_line` and ends on `end_line`."""

    text: str
    heading: str | None
    start_line: int
    end_line: int


@dataclass(slots=True, eq=False)
class _Draft:
    """The units chosen so far from a passage, and from those near it in its section."""

    passage: ScoredPassage
    units: dict[int, Unit] = field(default_factory=dict)
    """The units by their start."""

    def is_near(self, other: ScoredPassage) -> bool:
        own = self.passage
        gap = max(other.start_line - own.end_line, own.start_line - other.end_line)
        return gap <= _MAX_GAP_LINES and other.heading_path == own.heading_path

    def finish(self, body: bytes) -> Excerpt:
        units = [self.units[start] for start in sorted(self.units)]
        pieces = [units[0].text]
        for previous, unit in pairwise(units):
            pieces += (_separator(body[previous.end : unit.start]), unit.text)
        if (last := units[-1]).is_continued:
            is_at_line_end = body[last.end : last.end + 80].lstrip(b" \t\r").startswith(b"\n")
            pieces += ("\n" if is_at_line_end else "", ELLIPSIS)
        return Excerpt(
            "".join(pieces),
            self.passage.heading,
            self._line_at(body, units[0].start),
            self._line_at(body, last.end - 1),
        )

    def _line_at(self, body: bytes, offset: int) -> int:
        start, line = self.passage.start_offset, self.passage.start_line
        return line + body.count(b"\n", start, offset) - body.count(b"\n", offset, start)


def select_excerpts(hits: Sequence[Hit], budget: int) -> list[list[Excerpt]]:
    """Return the excerpts of each hit, best first. A hit without a body gets none.

    They take about `budget` characters in JSON, besides each hit's first heading and lines.
    """
    drafts: list[list[_Draft]] = [[] for _ in hits]
    remaining, misfits = budget, 0
    max_characters = max(min(_MAX_UNIT_CHARACTERS, budget // 200 * 100), _MIN_UNIT_CHARACTERS)
    for hit_index, passage, unit in _rank_units(hits, max_characters, budget):
        own_drafts = drafts[hit_index]
        draft = next((draft for draft in own_drafts if draft.is_near(passage)), None)
        chosen = draft.units if draft else {}
        if unit.start in chosen:
            continue
        added = [other for other in _with_companions(unit) if other.start not in chosen]
        cost = sum(map(_cost, added))
        if draft is None and own_drafts:
            cost += _EXCERPT_CHARACTERS + len(passage.heading or "")
        if cost <= remaining:
            if draft is None:
                own_drafts.append(draft := _Draft(passage))
            for unit in added:
                draft.units[unit.start] = unit
            remaining -= cost
        else:
            misfits += 1
        if remaining < _MIN_UNIT_CHARACTERS or misfits == _MAX_MISFITS:
            break
    return [
        [draft.finish(hit.document.body or b"") for draft in own_drafts]
        for hit, own_drafts in zip(hits, drafts, strict=True)
    ]


def _rank_units(
    hits: Sequence[Hit], max_characters: int, budget: int
) -> Iterator[tuple[int, ScoredPassage, Unit]]:
    """Yield each unit, best first, with the index of its hit and its passage.

    A passage is cut only when its turn comes, so most hits' documents are never looked at.
    """
    passages = [
        (hit_index, passage)
        for hit_index, hit in enumerate(hits)
        if hit.document.body
        for passage in hit.passages
    ]
    passages.sort(key=lambda entry: -entry[1].score)
    top_score = passages[0][1].score if passages else 0
    weights = [
        (max(passage.score, 0) / top_score) ** _SCORE_EXPONENT if top_score > 0 else 0
        for _, passage in passages
    ]
    unread = _MAX_READ_FACTOR * budget
    cutters: dict[int, UnitCutter] = {}
    waiting: list[tuple[float, int, int, Unit]] = []
    for rank, (weight, next_weight) in enumerate(pairwise([*weights, 0])):
        hit_index, passage = passages[rank]
        if hit_index not in cutters:
            cutters[hit_index] = load_cutter(hits[hit_index].document, max_characters)
        units = cutters[hit_index].cut(passage.start_offset, passage.end_offset)
        for unit, relevance in zip(units, _rate_units(units, passage.matches), strict=True):
            value = weight * relevance * _discount(unit)
            heapq.heappush(waiting, (-value, rank, unit.start, unit))
            unread -= len(unit.text)
        while waiting and (unread <= 0 or -waiting[0][0] >= next_weight):
            _, unit_rank, _, unit = heapq.heappop(waiting)
            yield *passages[unit_rank], unit
        if unread <= 0:
            return


def _rate_units(units: Sequence[Unit], matches: Sequence[TermMatch]) -> list[float]:
    """Return the relevance of each unit within its passage, from `_MIN_RELEVANCE` to 1.

    A term counts for less the more units have it, so the rare word picks the row of a table.
    """
    if len(units) < 2:
        return [1.0] * len(units)
    later_starts = [unit.start for unit in units[1:]]
    found: defaultdict[tuple[str, float], set[int]] = defaultdict(set)
    for offset, term, weight in matches:
        found[term, weight].add(bisect_right(later_starts, offset))
    scores = [0.0] * len(units)
    for (_, weight), positions in found.items():
        for position in positions:
            scores[position] += weight / len(positions)
    if not any(scores):  # The title, a heading or an embedding matched, so the start is best.
        scores[0] = 1.0

    introduced: dict[Unit | None, float] = {}
    carried = 0.0
    for position, unit in enumerate(units):
        inherited = introduced.get(unit.lead_in, 0.0)
        carried = scores[position] = max(scores[position], carried * _FOLLOWING_SHARE, inherited)
        introduced[unit] = carried * _INTRODUCED_SHARE
    for position in range(len(units) - 1, 0, -1):
        scores[position - 1] = max(scores[position - 1], scores[position] * _PRECEDING_SHARE)
    best = max(scores)
    return [_MIN_RELEVANCE ** (1 - score / best) for score in scores]


def _discount(unit: Unit) -> float:
    """Return a factor of at most 1, which is lower for a long unit, for code and for a link."""
    factor = math.sqrt(min(_UNDISCOUNTED_CHARACTERS / len(unit.text), 1))
    if unit.kind == BlockKind.CODE:
        return factor * _CODE_DISCOUNT
    return factor * _LINK_DISCOUNT if _ONLY_A_LINK.fullmatch(unit.text) else factor


def _with_companions(unit: Unit) -> Iterator[Unit]:
    """Yield a unit, and those without which it makes little sense.

    A row needs its table's header. A sentence that ends with a colon and what it announces need
    each other.
    """
    yield unit
    if (lead_in := unit.lead_in) and (lead_in.announced or unit.kind == BlockKind.TABLE_ROW):
        yield lead_in
    if unit.announced and len(unit.announced.text) <= _MAX_ANNOUNCED_CHARACTERS:
        yield unit.announced


def _cost(unit: Unit) -> int:
    return len(orjson.dumps(unit.text).decode()) - len('""') + _SEPARATOR_CHARACTERS


def _separator(gap: bytes) -> str:
    """Return the text between two units if it is only spacing, and otherwise an ellipsis."""
    if gap.strip(b" \t\r\n>"):
        return f"\n{ELLIPSIS}\n" if b"\n" in gap else f" {ELLIPSIS} "
    if len(gap) > 4 * _SEPARATOR_CHARACTERS:
        return "\n" if b"\n" in gap else " "
    return gap.decode().replace("\r\n", "\n")
