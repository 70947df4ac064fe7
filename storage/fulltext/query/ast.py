"""The abstract syntax tree of a query."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple


class Word(NamedTuple):
    """A normalized word in any of its forms, and the words within edit distance `edits` of it.

    A search looks words up a hundred times, and a tuple hashes faster than a dataclass.
    """

    text: str
    edits: int = 0


@dataclass(frozen=True, slots=True)
class Pattern:
    """A wildcard pattern over unstemmed words: `*` is any run of characters, and `?` is one."""

    text: str


Term = Word | Pattern


@dataclass(frozen=True, slots=True)
class Phrase:
    """Terms at fixed positions relative to one another."""

    terms: tuple[tuple[int, Term], ...]
    """Each term, with its offset in positions from the first."""


@dataclass(frozen=True, slots=True)
class Near:
    """A proximity query: terms in any order, spanning at most `distance` positions."""

    terms: tuple[Term, ...]
    distance: int


Leaf = Term | Phrase | Near


@dataclass(frozen=True, slots=True)
class BooleanClause:
    """A boolean query, whose score is the sum of its clauses' scores.

    It matches documents that have all of `must` or, if that is empty, any of `should`, and none of
    `must_not`. With only `must_not`, it matches every other document.
    """

    must: tuple["Clause", ...] = ()
    should: tuple[tuple["Clause", float], ...] = ()
    """Each optional clause, with the weight that multiplies its score."""
    must_not: tuple["Clause", ...] = ()


@dataclass(frozen=True, slots=True)
class Synonyms:
    """A word or phrase of the query and its synonyms, which are scored as forms of one word."""

    typed: Leaf
    others: tuple[Leaf, ...]


Clause = Leaf | Synonyms | BooleanClause

NOTHING = BooleanClause()


def all_of(*clauses: Clause) -> Clause:
    return clauses[0] if len(clauses) == 1 else BooleanClause(must=clauses)


def any_of(*clauses: Clause) -> Clause:
    return (
        clauses[0]
        if len(clauses) == 1
        else BooleanClause(should=tuple((clause, 1.0) for clause in clauses))
    )


def positive_leaves(clause: Clause) -> Iterator[Leaf]:
    """Yield the leaves that add to a document's score, which are those not under `must_not`."""
    if isinstance(clause, BooleanClause):
        for child in (*clause.must, *(child for child, _ in clause.should)):
            yield from positive_leaves(child)
    elif isinstance(clause, Synonyms):
        yield from (clause.typed, *clause.others)
    else:
        yield clause


def weighted_leaves(clause: Clause, weight: float = 1.0) -> Iterator[tuple[Leaf | Synonyms, float]]:
    """Yield what adds to a document's score, each with the weight that multiplies its score."""
    if isinstance(clause, BooleanClause):
        for child in clause.must:
            yield from weighted_leaves(child, weight)
        for child, factor in clause.should:
            yield from weighted_leaves(child, weight * factor)
    else:
        yield clause, weight


def leaf_terms(leaf: Leaf) -> tuple[Term, ...]:
    if isinstance(leaf, Phrase):
        return tuple(term for _, term in leaf.terms)
    return leaf.terms if isinstance(leaf, Near) else (leaf,)
