"""What a query means, once its syntax is gone."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Word:
    """A normalised word in any of its forms, and the words within `edits` typing errors of it."""

    text: str
    edits: int = 0


@dataclass(frozen=True, slots=True)
class Pattern:
    """The words that fit a pattern, in which `*` is any run of characters and `?` is one."""

    text: str


Term = Word | Pattern


@dataclass(frozen=True, slots=True)
class Phrase:
    terms: tuple[tuple[int, Term], ...]
    """Each with its distance from the first."""


@dataclass(frozen=True, slots=True)
class Near:
    """Terms in any order, the first and last at most `distance` positions apart."""

    terms: tuple[Term, ...]
    distance: int


Leaf = Term | Phrase | Near


@dataclass(frozen=True, slots=True)
class Group:
    """Matches what has all of `must` or, if that is empty, any of `should`; less `must_not`.

    With only `must_not`, it matches everything else. The score is the sum of the clauses' scores.
    """

    must: tuple["Clause", ...] = ()
    should: tuple[tuple["Clause", float], ...] = ()
    """Each with a factor of its score."""
    must_not: tuple["Clause", ...] = ()


@dataclass(frozen=True, slots=True)
class Synonyms:
    """What was typed and its synonyms, which are scored as forms of one word."""

    typed: Leaf
    others: tuple[Leaf, ...]


Clause = Leaf | Synonyms | Group

NOTHING = Group()


def all_of(*clauses: Clause) -> Clause:
    return clauses[0] if len(clauses) == 1 else Group(must=clauses)


def any_of(*clauses: Clause) -> Clause:
    return clauses[0] if len(clauses) == 1 else Group(should=tuple((c, 1.0) for c in clauses))


def sought(clause: Clause) -> Iterator[Leaf]:
    """The leaves that count in a document's favour."""
    if isinstance(clause, Group):
        for child in (*clause.must, *(child for child, _ in clause.should)):
            yield from sought(child)
    elif isinstance(clause, Synonyms):
        yield from (clause.typed, *clause.others)
    else:
        yield clause


def terms_of(leaf: Leaf) -> tuple[Term, ...]:
    if isinstance(leaf, Phrase):
        return tuple(term for _, term in leaf.terms)
    return leaf.terms if isinstance(leaf, Near) else (leaf,)
