"""Reads the text of a query in each of the modes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from storage.analysis.languages import stop_words
from storage.errors import Invalid
from storage.fulltext.query import terms
from storage.fulltext.query.ambiguity import Disambiguator
from storage.fulltext.query.ast import (
    NOTHING,
    Clause,
    Group,
    Near,
    Term,
    all_of,
    any_of,
    sought,
    terms_of,
)
from storage.fulltext.query.terms import MAX_EDITS, OPERATORS, TermOptions
from storage.fulltext.types import Mode

MAX_DEPTH = 32

_SUFFIX = r"(?:~(?P<number>[0-9]{1,6})(?![0-9]))?"
_QUOTED = r'"(?P<quoted>(?:[^"\\]|\\.)*+)"' + _SUFFIX
# A quote mark that touches a word from outside is an inch or a typing error, not a phrase.
_AUTO_ITEMS = re.compile(
    rf'(?P<sign>(?<!\S)\(?-)?(?<![A-Za-z0-9])["“](?P<quoted>[^"“”]++)["”]{_SUFFIX}|\S[^\s"“]*'
)
_BOOLEAN_ITEMS = re.compile(rf'(?P<sign>[+-](?=[\w"*?]))?(?:{_QUOTED}|[^\s"]+|")', re.S)
_EXPRESSION_ITEMS = re.compile(rf'(?P<sign>[+-](?=[\w"*?(]))?(?:{_QUOTED}|[^\s"()]+|["()])', re.S)
_PROXIMITY = re.compile(rf"\s*{_QUOTED}\s*", re.S)
_PREFIX = re.compile(r"[^*]*\w\*")
# The bracket in `foo(bar)` follows a name, and so is text.
_OPENS_GROUP = re.compile(r"(?:[+-]|AND|OR|NOT)?\(")
_DASHED_WORD = re.compile(r"-[^\W\d_]")

_MAX_NOTICES = 4
_QUOTED_LENGTH = 40
_UNGROUPED = (
    "Brackets were read as text. To group with them, balance them and use only keywords and "
    "operators."
)
_ONLY_EXCLUSIONS = "The query only excludes. Add a word to search for."


class ParsedQuery(NamedTuple):
    clause: Clause
    mode: Mode
    sequence: Sequence[Term] = ()
    """Words that rank a document higher if it has them close together."""
    can_relax: bool = False
    """Whether to search for the plain words if nothing matches. Only a sentence allows it."""
    notices: Sequence[str] = ()
    """How each ambiguous part of the query was read, and how to get the other reading."""
    restriction: Clause | None = None
    """In mode `auto`, what the query's phrases, operators and exclusions demand of every hit."""
    plain_text: str = ""
    """With a `restriction`, the query without its quotes, operators and excluded words."""
    literal_text: str = ""
    """If an excluded word may be a command's option, the query that searches for it instead."""


class _Item(NamedTuple):
    text: str
    column: int
    sign: str = ""
    quoted: bool = False
    number: int | None = None

    @property
    def symbol(self) -> str:
        """The text, if it could be an operator or a bracket."""
        return "" if self.quoted else self.text

    def phrase(self) -> Clause:
        if self.number is None:
            return terms.phrase(self.text)
        return terms.near(self.text, self.number)


def read(
    text: str, mode: Mode, words: TermOptions, distance: int, disambiguator: Disambiguator
) -> ParsedQuery:
    """Raises `Invalid` for bad syntax, except in the modes `auto` and `simple`, which have none."""
    match mode:
        case Mode.AUTO:
            return _read_auto(text, words, disambiguator)
        case Mode.SIMPLE:
            return _read_simple([text], words)
        case Mode.PHRASE:
            return ParsedQuery(terms.phrase(text), mode)
        case Mode.PROXIMITY:
            return ParsedQuery(_read_proximity(text, distance), mode)
        case Mode.WILDCARD:
            return ParsedQuery(any_of(*map(terms.pattern, text.split())), mode)
        case Mode.BOOLEAN:
            return ParsedQuery(_Parser(_items(_BOOLEAN_ITEMS, text), words).boolean(), mode)
        case Mode.EXPRESSION:
            return ParsedQuery(_Parser(_items(_EXPRESSION_ITEMS, text), words).expression(), mode)


def _read_simple(texts: Sequence[str], words: TermOptions) -> ParsedQuery:
    return ParsedQuery(Group(should=tuple(words.loose(texts))), Mode.SIMPLE, _sequence(texts))


def _items(grammar: re.Pattern[str], text: str) -> list[_Item]:
    strict = grammar is not _AUTO_ITEMS
    items = []
    for found in grammar.finditer(text):
        sign, quoted = found.groupdict().get("sign") or "", found["quoted"]
        number = int(found["number"]) if found["number"] else None
        body = found[0][len(sign) :] if quoted is None else quoted
        if strict and quoted is None and body == '"':
            raise Invalid(f"the quote at character {found.end()} is never closed")
        items.append(_Item(body, found.start() + 1, sign, quoted is not None, number))
    return items


def _sequence(texts: Sequence[str]) -> list[Term]:
    return [term for text in texts for _, term in terms.sequence(text)]


def _read_proximity(text: str, distance: int) -> Clause:
    if (quoted := _PROXIMITY.fullmatch(text)) and quoted["number"]:
        text, distance = quoted["quoted"], int(quoted["number"])
    clause = terms.near(text, distance)
    if not isinstance(clause, Near):
        raise Invalid('a proximity query needs two or more words, as in "backup restore"~5')
    return clause


def _read_auto(text: str, words: TermOptions, disambiguator: Disambiguator) -> ParsedQuery:
    items = _items(_AUTO_ITEMS, text)
    is_sentence = disambiguator.is_sentence([item.text for item in items if not item.quoted])
    notices: list[str] = []
    operands = list(_with_operators(items, disambiguator, notices, is_sentence=is_sentence))
    has_operators = any(operator or item.symbol.startswith("-(") for operator, item in operands)
    if has_operators and any(_OPENS_GROUP.match(item.symbol) for item in items):
        if not is_sentence:
            with suppress(Invalid):
                return _read_grouped(text, words)
        notices.append(_UNGROUPED)
    typed = [(operator, _without_brackets(item)) for operator, item in operands]
    operands = list(_with_exclusions(typed, disambiguator, notices))
    reading = _read_operands(operands, words)
    if operands and all(operator == "NOT" for operator, _ in operands):
        notices.insert(0, _ONLY_EXCLUSIONS)
    return reading._replace(
        can_relax=reading.can_relax and is_sentence,
        notices=list(dict.fromkeys(notices))[:_MAX_NOTICES],
        literal_text=_literal_text(typed, operands, disambiguator),
    )


def _without_brackets(item: _Item) -> _Item:
    """Turns `(-word)` into `-word`."""
    bare = item.symbol.lstrip("(").rstrip(")")
    return item._replace(text=bare) if _DASHED_WORD.match(bare) else item


def _literal_text(
    typed: Sequence[tuple[str, _Item]],
    operands: Sequence[tuple[str, _Item]],
    disambiguator: Disambiguator,
) -> str:
    """`ps "-aux"` for `ps -aux`, if `-aux` excludes although a document says `ps aux`."""
    texts: list[str] = []
    has_option = False
    for (_, as_typed), (operator, item) in zip(typed, operands, strict=True):
        if operator != "NOT":
            texts.append(item.text)
        elif item != as_typed and texts and disambiguator.follows(texts[-1], item.text):
            texts.append(f'"{as_typed.text}"')
            has_option = True
    return " ".join(texts) if has_option else ""


def _read_grouped(text: str, words: TermOptions) -> ParsedQuery:
    clause = _Parser(_items(_EXPRESSION_ITEMS, text), words).expression()
    plain = dict.fromkeys(term.text for leaf in sought(clause) for term in terms_of(leaf))
    return ParsedQuery(clause, Mode.EXPRESSION, restriction=clause, plain_text=" ".join(plain))


def _read_operands(operands: Sequence[tuple[str, _Item]], words: TermOptions) -> ParsedQuery:
    exact = replace(words, edits=0)  # Excluding `java` must not exclude `lava`.
    must_not = tuple(_excluded(item, exact) for operator, item in operands if operator == "NOT")
    must: list[Clause] = []
    should: list[Clause] = []
    plain: list[str] = []
    modes = {Mode.BOOLEAN} if must_not else set()
    for chain in _chains(operands):
        first = chain[0][1]
        if len(chain) > 1:
            modes.add(Mode.BOOLEAN)
            required = any(operator == "AND" or item.quoted for operator, item in chain)
            (must if required else should).append(_by_precedence(chain, words))
        elif first.quoted and (clause := first.phrase()) != NOTHING:
            must.append(clause)
            modes.add(Mode.PHRASE if first.number is None else Mode.PROXIMITY)
        elif _PREFIX.fullmatch(first.text):
            should.append(terms.prefix(first.text))
            modes.add(Mode.WILDCARD)
        else:
            plain.append(first.text)
            modes.add(Mode.SIMPLE)
    weighted = (*words.loose(plain), *((clause, 1.0) for clause in should))
    restriction = Group(tuple(must), (), must_not) if must or weighted else NOTHING
    return ParsedQuery(
        clause=Group(tuple(must), weighted, must_not) if must or weighted else NOTHING,
        mode=Mode.BOOLEAN if len(modes) > 1 else next(iter(modes), Mode.SIMPLE),
        sequence=_sequence(plain),
        can_relax=bool(must) and not any(operator for operator, _ in operands),
        restriction=restriction if must or must_not else None,
        plain_text=" ".join(item.text for operator, item in operands if operator != "NOT"),
    )


def _stretches(items: Sequence[_Item]) -> list[list[_Item]]:
    """By turns, items that spell operators and items that do not."""
    return [list(run) for _, run in groupby(items, lambda item: item.symbol in OPERATORS)]


def _operator(stretch: Sequence[_Item]) -> str:
    spelling = " ".join(item.symbol for item in stretch)
    return stretch[-1].text if spelling in (*OPERATORS, "AND NOT") else ""


def _chains(operands: Sequence[tuple[str, _Item]]) -> list[list[tuple[str, _Item]]]:
    """Groups the items that AND and OR join, each with the operator before it."""
    chains: list[list[tuple[str, _Item]]] = []
    for operator, item in operands:
        if operator == "NOT":
            continue
        if operator and chains:
            chains[-1].append((operator, item))
        else:
            chains.append([("", item)])
    return chains


def _with_operators(
    items: Sequence[_Item], disambiguator: Disambiguator, notices: list[str], *, is_sentence: bool
) -> Iterator[tuple[str, _Item]]:
    """Yields each item with the operator before it, and adds to `notices`."""
    stretches = _stretches(items)
    operator = ""
    for at, stretch in enumerate(stretches):
        candidate = _operator(stretch)
        if candidate and at + 1 < len(stretches) and (at or candidate == "NOT"):
            before, after = stretches[at - 1][-1] if at else None, stretches[at + 1][0]
            if _can_join(before, after):
                left = before.text if before else ""
                is_ambiguous = not (after.quoted or (before and before.quoted))
                if not (
                    is_ambiguous
                    and disambiguator.is_word(left, candidate, after.text, in_sentence=is_sentence)
                ):
                    operator = candidate
                    if is_ambiguous and (is_sentence or left.isupper() or after.text.isupper()):
                        notices.append(
                            f"{operator} was read as an operator. "
                            "To search for it as a word, write it in lower case."
                        )
                    continue
                notices.append(
                    f"{candidate} was read as a word. To use it as an operator, write "
                    f'{candidate} "{after.text[:_QUOTED_LENGTH]}".'
                )
        for item in stretch:
            yield operator, item
            operator = ""


def _can_join(before: _Item | None, after: _Item) -> bool:
    """False next to punctuation, and inside an upper-case phrase such as `IS NOT NULL`."""
    neighbours = [before, after] if before else [after]
    if all(item.symbol.isupper() for item in neighbours) and any(
        item.text.lower() in stop_words("english") for item in neighbours
    ):
        return False
    return all(terms.sequence(item.text) for item in neighbours)


def _with_exclusions(
    operands: Sequence[tuple[str, _Item]], disambiguator: Disambiguator, notices: list[str]
) -> Iterator[tuple[str, _Item]]:
    """Turns `-"phrase"`, and each `-word` that is no option, into NOT. Adds to `notices`."""
    before: list[str] = []
    after = [item.text for _, item in reversed(operands) if not item.text.startswith("-")]
    for operator, item in operands:
        if not item.text.startswith("-"):
            before.append(after.pop())
        if item.sign:
            yield "NOT", item
        elif operator in ("OR", "NOT") or not _DASHED_WORD.match(item.symbol):
            yield operator, item
        elif _PREFIX.fullmatch(item.text):
            prefix = item.text[1:_QUOTED_LENGTH].rstrip("*")
            notices.append(
                f"-{prefix}* excluded the documents with a word that starts with {prefix}. "
                f"To search for such words, write {prefix}*."
            )
            yield "NOT", item._replace(text=item.text[1:])
        else:
            word = item.text[1:_QUOTED_LENGTH]
            if disambiguator.is_option(item.text, before, after[::-1]):
                notices.append(
                    f"-{word} was searched for as text, like a command-line option. "
                    f'To exclude the word, write -"{word}".'
                )
                yield operator, item
            else:
                notices.append(
                    f"-{word} excluded the documents that contain {word}. "
                    f'To search for it as text, write "-{word}".'
                )
                yield "NOT", item._replace(text=item.text[1:])


def _excluded(item: _Item, words: TermOptions) -> Clause:
    """Quotes only make an exclusion explicit, so `-"jav*"` is a prefix as `-jav*` is."""
    if item.number is None and _PREFIX.fullmatch(item.text):
        return terms.prefix(item.text)
    return _auto_operand(item, words)


def _auto_operand(item: _Item, words: TermOptions) -> Clause:
    if item.quoted:
        return item.phrase()
    return terms.prefix(item.text) if _PREFIX.fullmatch(item.text) else words.strict(item.text)


def _by_precedence(chain: Sequence[tuple[str, _Item]], words: TermOptions) -> Clause:
    alternatives: list[list[Clause]] = []
    for operator, item in chain:
        if operator != "AND":
            alternatives.append([])
        alternatives[-1].append(_auto_operand(item, words))
    return any_of(*(all_of(*clauses) for clauses in alternatives))


class _Parser:
    """The modes `boolean` and `expression`, which say where their syntax is wrong."""

    def __init__(self, items: Sequence[_Item], words: TermOptions) -> None:
        self._items = [item for item in items if not _is_punctuation(item)]
        self._at = 0
        self._words = words

    def boolean(self) -> Clause:
        """Left to right, with what is negated taken away at the end."""
        clauses: list[Clause] = []
        excluded: list[Clause] = []
        combine, depth = all_of, 0
        while self._at < len(self._items):
            joiner = self._take("AND", "OR") if self._at else ""
            negated = self._take("NOT")
            item = self._next()
            if item.symbol in OPERATORS and not item.sign:
                raise _misplaced(item)
            if _OPENS_GROUP.match(item.symbol):
                raise Invalid(
                    f"mode boolean cannot group with the bracket at character {item.column}: "
                    "use mode expression"
                )
            if negated or item.sign == "-":
                excluded.append(self._operand(item))
                continue
            wanted = any_of if joiner == "OR" else all_of
            if wanted is not combine and len(clauses) > 1:
                depth = _deeper(depth, item)
                clauses = [combine(*clauses)]
            combine = wanted
            clauses.append(self._operand(item))
        return Group(must=(combine(*clauses),), must_not=tuple(excluded)) if clauses else NOTHING

    def expression(self) -> Clause:
        if not self._items:
            return NOTHING
        self._items = [_in_upper_case_if_operator(item) for item in self._items]
        clause = self._alternatives(0)
        if self._at < len(self._items):
            raise _misplaced(self._next())
        return clause

    def _alternatives(self, depth: int) -> Clause:
        clauses = [self._conjunction(depth)]
        while self._take("OR"):
            clauses.append(self._conjunction(depth))
        return any_of(*clauses)

    def _conjunction(self, depth: int) -> Clause:
        must: list[Clause] = []
        must_not: list[Clause] = []
        while True:
            negated = False
            while self._take("NOT"):
                negated = not negated
            item = self._next()
            (must_not if negated != (item.sign == "-") else must).append(self._unit(item, depth))
            if self._at == len(self._items) or self._items[self._at].symbol in ("OR", ")"):
                return Group(must=tuple(must), must_not=tuple(must_not))
            self._take("AND")

    def _unit(self, item: _Item, depth: int) -> Clause:
        if item.symbol == "(":
            clause = self._alternatives(_deeper(depth, item))
            if not self._take(")"):
                raise Invalid(f"the bracket at character {item.column} is never closed")
            return clause
        if item.symbol in (*OPERATORS, ")") and not item.sign:
            raise _misplaced(item)
        if fuzzy := re.fullmatch(r"(.+)~([0-9]*)", item.symbol):
            if fuzzy[2] not in ("", "0", "1", "2"):
                raise Invalid(
                    f"{item.text!r} at character {item.column}: "
                    f"at most {MAX_EDITS} typing errors can be forgiven"
                )
            return replace(self._words, edits=int(fuzzy[2] or 1)).strict(fuzzy[1])
        return self._operand(item)

    def _operand(self, item: _Item) -> Clause:
        if item.quoted:
            return item.phrase()
        # A question mark that ends a word is far more often a question than a pattern.
        if "*" in item.text or "?" in item.text.rstrip("?"):
            return terms.pattern(item.text)
        return self._words.strict(item.text)

    def _take(self, *symbols: str) -> str:
        for item in self._items[self._at : self._at + 1]:
            if item.symbol in symbols and not item.sign:
                self._at += 1
                return item.symbol
        return ""

    def _next(self) -> _Item:
        if self._at == len(self._items):
            last = self._items[-1]
            raise Invalid(f"a word must follow {last.text!r} at character {last.column}")
        self._at += 1
        return self._items[self._at - 1]


def _is_punctuation(item: _Item) -> bool:
    return not item.quoted and not re.search(r"[^\W_]|[()*]", item.text)


def _in_upper_case_if_operator(item: _Item) -> _Item:
    upper = item.symbol.upper()
    return item._replace(text=upper) if upper in OPERATORS else item


def _misplaced(item: _Item) -> Invalid:
    return Invalid(f"unexpected {item.text!r} at character {item.column}")


def _deeper(depth: int, item: _Item) -> int:
    if depth == MAX_DEPTH:
        raise Invalid(f"at character {item.column} the query nests more than {MAX_DEPTH} deep")
    return depth + 1
