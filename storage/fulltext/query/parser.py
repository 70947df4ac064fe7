"""The query parser, for each of the query modes.

Mode `auto` accepts any text and never reports a syntax error. Modes `boolean` and `expression` have
a strict grammar, which `_Parser` parses by recursive descent.
"""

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
    BooleanClause,
    Clause,
    Near,
    Term,
    all_of,
    any_of,
    leaf_terms,
    positive_leaves,
)
from storage.fulltext.query.terms import MAX_EDITS, OPERATORS, TermOptions
from storage.fulltext.types import QueryMode

MAX_DEPTH = 32

_SUFFIX = r"(?:~(?P<number>[0-9]{1,6})(?![0-9]))?"
_QUOTED = r'"(?P<quoted>(?:[^"\\]|\\.)*+)"' + _SUFFIX
# A quote mark that touches a word from outside is an inch or a typing error, not a phrase.
_AUTO_LEXEMES = re.compile(
    rf'(?P<sign>(?<!\S)\(?-)?(?<![A-Za-z0-9])["“](?P<quoted>[^"“”]++)["”]{_SUFFIX}|\S[^\s"“]*'
)
_BOOLEAN_LEXEMES = re.compile(rf'(?P<sign>[+-](?=[\w"*?]))?(?:{_QUOTED}|[^\s"]+|")', re.S)
_EXPRESSION_LEXEMES = re.compile(rf'(?P<sign>[+-](?=[\w"*?(]))?(?:{_QUOTED}|[^\s"()]+|["()])', re.S)
_PROXIMITY = re.compile(rf"\s*{_QUOTED}\s*", re.S)
_PREFIX = re.compile(r"[^*]*\w\*")
# The bracket in `foo(bar)` follows a name, and so is text.
_OPENS_GROUP = re.compile(r"(?:[+-]|AND|OR|NOT)?\(")
_DASHED_WORD = re.compile(r"-[^\W\d_]")

_SENTENCE_WORDS = 6
"""So many plain words make a quotation optional, even without stop words or a question mark."""
_MAX_NOTICES = 4
_MAX_NOTICE_QUOTE = 40
_UNGROUPED_NOTICE = (
    "Brackets were read as text. To group with them, balance them and use only keywords and "
    "operators."
)
_ONLY_EXCLUSIONS_NOTICE = "The query only excludes. Add a word to search for."


class ParsedQuery(NamedTuple):
    """A query's syntax tree, with what the parser learned about its text."""

    clause: Clause
    mode: QueryMode
    sequence: Sequence[Term] = ()
    """The plain terms in order, for the proximity boost."""
    notices: Sequence[str] = ()
    """How each ambiguous part of the query was interpreted, and how to write the alternative."""
    restriction: Clause | None = None
    """In mode `auto`, the clause that phrases, operators and exclusions require of every hit."""
    plain_text: str = ""
    """The query without quotes, operators and excluded words. It is set with `restriction`."""
    literal_text: str = ""
    """The query rewritten to search for an excluded word that may be a command's option."""


class _Lexeme(NamedTuple):
    """A word, quoted phrase, operator or bracket of the query text."""

    text: str
    column: int
    sign: str = ""
    quoted: bool = False
    distance: int | None = None
    """The N of a `~N` suffix."""

    @property
    def symbol(self) -> str:
        """The text, if it could be an operator or a bracket."""
        return "" if self.quoted else self.text

    def to_clause(self) -> Clause:
        if self.distance is None:
            return terms.phrase_clause(self.text)
        return terms.proximity_clause(self.text, self.distance)


def parse(
    text: str, mode: QueryMode, options: TermOptions, distance: int, disambiguator: Disambiguator
) -> ParsedQuery:
    """Parse a query. Raises `Invalid` for bad syntax, except in modes `auto` and `simple`."""
    match mode:
        case QueryMode.AUTO:
            return _parse_auto(text, options, disambiguator)
        case QueryMode.SIMPLE:
            return _parse_simple([text], options)
        case QueryMode.PHRASE:
            return ParsedQuery(terms.phrase_clause(text), mode)
        case QueryMode.PROXIMITY:
            return ParsedQuery(_parse_proximity(text, distance), mode)
        case QueryMode.WILDCARD:
            return ParsedQuery(any_of(*map(terms.wildcard_pattern, text.split())), mode)
        case QueryMode.BOOLEAN:
            return ParsedQuery(_Parser(_lex(_BOOLEAN_LEXEMES, text), options).parse_boolean(), mode)
        case QueryMode.EXPRESSION:
            return ParsedQuery(
                _Parser(_lex(_EXPRESSION_LEXEMES, text), options).parse_expression(), mode
            )


def _parse_simple(texts: Sequence[str], options: TermOptions) -> ParsedQuery:
    return ParsedQuery(
        BooleanClause(should=tuple(options.optional_clauses(texts))),
        QueryMode.SIMPLE,
        _plain_terms(texts),
    )


def _lex(grammar: re.Pattern[str], text: str) -> list[_Lexeme]:
    strict = grammar is not _AUTO_LEXEMES
    lexemes = []
    for match in grammar.finditer(text):
        sign, quoted = match.groupdict().get("sign") or "", match["quoted"]
        distance = int(match["number"]) if match["number"] else None
        body = match[0][len(sign) :] if quoted is None else quoted
        if strict and quoted is None and body == '"':
            raise Invalid(f"the quote at character {match.end()} is never closed")
        lexemes.append(_Lexeme(body, match.start() + 1, sign, quoted is not None, distance))
    return lexemes


def _plain_terms(texts: Sequence[str]) -> list[Term]:
    return [term for text in texts for _, term in terms.positioned_terms(text)]


def _parse_proximity(text: str, distance: int) -> Clause:
    if (quoted := _PROXIMITY.fullmatch(text)) and quoted["number"]:
        text, distance = quoted["quoted"], int(quoted["number"])
    clause = terms.proximity_clause(text, distance)
    if not isinstance(clause, Near):
        raise Invalid('a proximity query needs two or more words, as in "backup restore"~5')
    return clause


def _parse_auto(text: str, options: TermOptions, disambiguator: Disambiguator) -> ParsedQuery:
    lexemes = _lex(_AUTO_LEXEMES, text)
    is_sentence = disambiguator.is_sentence(
        [lexeme.text for lexeme in lexemes if not lexeme.quoted]
    )
    notices: list[str] = []
    operands = list(_with_operators(lexemes, disambiguator, notices, is_sentence=is_sentence))
    has_operators = any(operator or lexeme.symbol.startswith("-(") for operator, lexeme in operands)
    if has_operators and any(_OPENS_GROUP.match(lexeme.symbol) for lexeme in lexemes):
        if not is_sentence:
            with suppress(Invalid):
                return _parse_grouped(text, options)
        notices.append(_UNGROUPED_NOTICE)
    typed = [(operator, _without_brackets(lexeme)) for operator, lexeme in operands]
    operands = list(_with_exclusions(typed, disambiguator, notices))
    is_long = (
        sum(not (operator or lexeme.quoted) for operator, lexeme in operands) >= _SENTENCE_WORDS
    )
    parsed = _parse_operands(operands, options, is_sentence=is_sentence or is_long)
    if operands and all(operator == "NOT" for operator, _ in operands):
        notices.insert(0, _ONLY_EXCLUSIONS_NOTICE)
    return parsed._replace(
        notices=list(dict.fromkeys(notices))[:_MAX_NOTICES],
        literal_text=_literal_text(typed, operands, disambiguator),
    )


def _without_brackets(lexeme: _Lexeme) -> _Lexeme:
    """Turn `(-word)` into `-word`."""
    bare = lexeme.symbol.lstrip("(").rstrip(")")
    return lexeme._replace(text=bare) if _DASHED_WORD.match(bare) else lexeme


def _literal_text(
    typed: Sequence[tuple[str, _Lexeme]],
    operands: Sequence[tuple[str, _Lexeme]],
    disambiguator: Disambiguator,
) -> str:
    """Return `ps "-aux"` for `ps -aux`, if `-aux` excludes although a document says `ps aux`."""
    texts: list[str] = []
    has_option = False
    for (_, as_typed), (operator, lexeme) in zip(typed, operands, strict=True):
        if operator != "NOT":
            texts.append(lexeme.text)
        elif lexeme != as_typed and texts and disambiguator.follows(texts[-1], lexeme.text):
            texts.append(f'"{as_typed.text}"')
            has_option = True
    return " ".join(texts) if has_option else ""


def _parse_grouped(text: str, options: TermOptions) -> ParsedQuery:
    clause = _Parser(_lex(_EXPRESSION_LEXEMES, text), options).parse_expression()
    plain = dict.fromkeys(
        term.text for leaf in positive_leaves(clause) for term in leaf_terms(leaf)
    )
    return ParsedQuery(clause, QueryMode.EXPRESSION, restriction=clause, plain_text=" ".join(plain))


def _parse_operands(
    operands: Sequence[tuple[str, _Lexeme]], options: TermOptions, *, is_sentence: bool
) -> ParsedQuery:
    """Combine the operands. In a sentence a quotation raises the rank, and is not required."""
    exact = replace(options, edits=0)  # Excluding `java` must not exclude `lava`.
    must_not = tuple(_excluded(lexeme, exact) for operator, lexeme in operands if operator == "NOT")
    must: list[Clause] = []
    should: list[Clause] = []
    plain: list[str] = []
    modes = {QueryMode.BOOLEAN} if must_not else set()
    for chain in _chains(operands):
        first = chain[0][1]
        if len(chain) > 1:
            modes.add(QueryMode.BOOLEAN)
            required = any(operator == "AND" or lexeme.quoted for operator, lexeme in chain)
            (must if required else should).append(_by_precedence(chain, options))
        elif first.quoted and is_sentence:
            plain.append(first.text)
            if len(terms.positioned_terms(first.text)) > 1:
                should.append(first.to_clause())
            modes.add(QueryMode.SIMPLE)
        elif first.quoted and (clause := first.to_clause()) != NOTHING:
            must.append(clause)
            modes.add(QueryMode.PHRASE if first.distance is None else QueryMode.PROXIMITY)
        elif _PREFIX.fullmatch(first.text):
            should.append(terms.prefix_clause(first.text))
            modes.add(QueryMode.WILDCARD)
        else:
            plain.append(first.text)
            modes.add(QueryMode.SIMPLE)
    weighted = (*options.optional_clauses(plain), *((clause, 1.0) for clause in should))
    restriction = BooleanClause(tuple(must), (), must_not) if must or weighted else NOTHING
    return ParsedQuery(
        clause=BooleanClause(tuple(must), weighted, must_not) if must or weighted else NOTHING,
        mode=QueryMode.BOOLEAN if len(modes) > 1 else next(iter(modes), QueryMode.SIMPLE),
        sequence=_plain_terms(plain),
        restriction=restriction if must or must_not else None,
        plain_text=" ".join(lexeme.text for operator, lexeme in operands if operator != "NOT"),
    )


def _group_operators(lexemes: Sequence[_Lexeme]) -> list[list[_Lexeme]]:
    """Split lexemes into alternating groups of operators and of operands."""
    return [list(run) for _, run in groupby(lexemes, lambda lexeme: lexeme.symbol in OPERATORS)]


def _operator(group: Sequence[_Lexeme]) -> str:
    """Return the operator that a group of lexemes spells, or "" if it spells none."""
    spelling = " ".join(lexeme.symbol for lexeme in group)
    return group[-1].text if spelling in (*OPERATORS, "AND NOT") else ""


def _chains(operands: Sequence[tuple[str, _Lexeme]]) -> list[list[tuple[str, _Lexeme]]]:
    """Group the operands that AND and OR join, each with the operator before it."""
    chains: list[list[tuple[str, _Lexeme]]] = []
    for operator, lexeme in operands:
        if operator == "NOT":
            continue
        if operator and chains:
            chains[-1].append((operator, lexeme))
        else:
            chains.append([("", lexeme)])
    return chains


def _with_operators(
    lexemes: Sequence[_Lexeme],
    disambiguator: Disambiguator,
    notices: list[str],
    *,
    is_sentence: bool,
) -> Iterator[tuple[str, _Lexeme]]:
    """Yield each operand with the operator before it, and append to `notices`."""
    groups = _group_operators(lexemes)
    operator = ""
    for index, group in enumerate(groups):
        candidate = _operator(group)
        if candidate and index + 1 < len(groups) and (index or candidate == "NOT"):
            before, after = groups[index - 1][-1] if index else None, groups[index + 1][0]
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
                    f'{candidate} "{after.text[:_MAX_NOTICE_QUOTE]}".'
                )
        for lexeme in group:
            yield operator, lexeme
            operator = ""


def _can_join(before: _Lexeme | None, after: _Lexeme) -> bool:
    """Whether an operator can stand here: not by punctuation, nor inside `IS NOT NULL`."""
    neighbors = [before, after] if before else [after]
    if all(lexeme.symbol.isupper() for lexeme in neighbors) and any(
        lexeme.text.lower() in stop_words("english") for lexeme in neighbors
    ):
        return False
    return all(terms.positioned_terms(lexeme.text) for lexeme in neighbors)


def _with_exclusions(
    operands: Sequence[tuple[str, _Lexeme]], disambiguator: Disambiguator, notices: list[str]
) -> Iterator[tuple[str, _Lexeme]]:
    """Turn `-"phrase"`, and each `-word` that is not an option, into NOT. Append to `notices`."""
    before: list[str] = []
    after = [lexeme.text for _, lexeme in reversed(operands) if not lexeme.text.startswith("-")]
    for operator, lexeme in operands:
        if not lexeme.text.startswith("-"):
            before.append(after.pop())
        if lexeme.sign:
            yield "NOT", lexeme
        elif operator in ("OR", "NOT") or not _DASHED_WORD.match(lexeme.symbol):
            yield operator, lexeme
        elif _PREFIX.fullmatch(lexeme.text):
            prefix = lexeme.text[1:_MAX_NOTICE_QUOTE].rstrip("*")
            notices.append(
                f"-{prefix}* excluded the documents with a word that starts with {prefix}. "
                f"To search for such words, write {prefix}*."
            )
            yield "NOT", lexeme._replace(text=lexeme.text[1:])
        else:
            word = lexeme.text[1:_MAX_NOTICE_QUOTE]
            if disambiguator.is_option(lexeme.text, before, after[::-1]):
                notices.append(
                    f"-{word} was searched for as text, like a command-line option. "
                    f'To exclude the word, write -"{word}".'
                )
                yield operator, lexeme
            else:
                notices.append(
                    f"-{word} excluded the documents that contain {word}. "
                    f'To search for it as text, write "-{word}".'
                )
                yield "NOT", lexeme._replace(text=lexeme.text[1:])


def _excluded(lexeme: _Lexeme, options: TermOptions) -> Clause:
    """Return the clause to exclude. Quotes only make that explicit, so `-"jav*"` is a prefix."""
    if lexeme.distance is None and _PREFIX.fullmatch(lexeme.text):
        return terms.prefix_clause(lexeme.text)
    return _auto_operand(lexeme, options)


def _auto_operand(lexeme: _Lexeme, options: TermOptions) -> Clause:
    if lexeme.quoted:
        return lexeme.to_clause()
    return (
        terms.prefix_clause(lexeme.text)
        if _PREFIX.fullmatch(lexeme.text)
        else options.required_clause(lexeme.text)
    )


def _by_precedence(chain: Sequence[tuple[str, _Lexeme]], options: TermOptions) -> Clause:
    """Combine a chain of operands, with AND binding tighter than OR."""
    alternatives: list[list[Clause]] = []
    for operator, lexeme in chain:
        if operator != "AND":
            alternatives.append([])
        alternatives[-1].append(_auto_operand(lexeme, options))
    return any_of(*(all_of(*clauses) for clauses in alternatives))


class _Parser:
    """The parser for modes `boolean` and `expression`. Its errors give the character position."""

    def __init__(self, lexemes: Sequence[_Lexeme], options: TermOptions) -> None:
        self._lexemes = [lexeme for lexeme in lexemes if not _is_punctuation(lexeme)]
        self._index = 0
        self._options = options

    def parse_boolean(self) -> Clause:
        """Parse left to right without precedence, and apply the negated operands last."""
        clauses: list[Clause] = []
        excluded: list[Clause] = []
        combine, depth = all_of, 0
        while self._index < len(self._lexemes):
            joiner = self._accept("AND", "OR") if self._index else ""
            negated = self._accept("NOT")
            lexeme = self._next()
            if lexeme.symbol in OPERATORS and not lexeme.sign:
                raise _unexpected(lexeme)
            if _OPENS_GROUP.match(lexeme.symbol):
                raise Invalid(
                    f"mode boolean cannot group with the bracket at character {lexeme.column}: "
                    "use mode expression"
                )
            if negated or lexeme.sign == "-":
                excluded.append(self._operand(lexeme))
                continue
            next_combine = any_of if joiner == "OR" else all_of
            if next_combine is not combine and len(clauses) > 1:
                depth = _increase_depth(depth, lexeme)
                clauses = [combine(*clauses)]
            combine = next_combine
            clauses.append(self._operand(lexeme))
        return (
            BooleanClause(must=(combine(*clauses),), must_not=tuple(excluded))
            if clauses
            else NOTHING
        )

    def parse_expression(self) -> Clause:
        """Parse with brackets and precedence: NOT binds tightest, then AND, then OR."""
        if not self._lexemes:
            return NOTHING
        self._lexemes = [_in_upper_case_if_operator(lexeme) for lexeme in self._lexemes]
        clause = self._disjunction(0)
        if self._index < len(self._lexemes):
            raise _unexpected(self._next())
        return clause

    def _disjunction(self, depth: int) -> Clause:
        clauses = [self._conjunction(depth)]
        while self._accept("OR"):
            clauses.append(self._conjunction(depth))
        return any_of(*clauses)

    def _conjunction(self, depth: int) -> Clause:
        must: list[Clause] = []
        must_not: list[Clause] = []
        while True:
            negated = False
            while self._accept("NOT"):
                negated = not negated
            lexeme = self._next()
            (must_not if negated != (lexeme.sign == "-") else must).append(
                self._primary(lexeme, depth)
            )
            if self._index == len(self._lexemes) or self._lexemes[self._index].symbol in (
                "OR",
                ")",
            ):
                return BooleanClause(must=tuple(must), must_not=tuple(must_not))
            self._accept("AND")

    def _primary(self, lexeme: _Lexeme, depth: int) -> Clause:
        if lexeme.symbol == "(":
            clause = self._disjunction(_increase_depth(depth, lexeme))
            if not self._accept(")"):
                raise Invalid(f"the bracket at character {lexeme.column} is never closed")
            return clause
        if lexeme.symbol in (*OPERATORS, ")") and not lexeme.sign:
            raise _unexpected(lexeme)
        if fuzzy := re.fullmatch(r"(.+)~([0-9]*)", lexeme.symbol):
            if fuzzy[2] not in ("", "0", "1", "2"):
                raise Invalid(
                    f"{lexeme.text!r} at character {lexeme.column}: "
                    f"the edit distance can be at most {MAX_EDITS}"
                )
            return replace(self._options, edits=int(fuzzy[2] or 1)).required_clause(fuzzy[1])
        return self._operand(lexeme)

    def _operand(self, lexeme: _Lexeme) -> Clause:
        if lexeme.quoted:
            return lexeme.to_clause()
        # A question mark that ends a word is far more often a question than a pattern.
        if "*" in lexeme.text or "?" in lexeme.text.rstrip("?"):
            return terms.wildcard_pattern(lexeme.text)
        return self._options.required_clause(lexeme.text)

    def _accept(self, *symbols: str) -> str:
        """Consume and return the next lexeme's symbol if it is one of these.

        Otherwise return "".
        """
        for lexeme in self._lexemes[self._index : self._index + 1]:
            if lexeme.symbol in symbols and not lexeme.sign:
                self._index += 1
                return lexeme.symbol
        return ""

    def _next(self) -> _Lexeme:
        if self._index == len(self._lexemes):
            last = self._lexemes[-1]
            raise Invalid(f"a word must follow {last.text!r} at character {last.column}")
        self._index += 1
        return self._lexemes[self._index - 1]


def _is_punctuation(lexeme: _Lexeme) -> bool:
    text = lexeme.text
    return not (lexeme.quoted or re.search(r"[^\W_]|[()*]", text) or terms.positioned_terms(text))


def _in_upper_case_if_operator(lexeme: _Lexeme) -> _Lexeme:
    upper = lexeme.symbol.upper()
    return lexeme._replace(text=upper) if upper in OPERATORS else lexeme


def _unexpected(lexeme: _Lexeme) -> Invalid:
    return Invalid(f"unexpected {lexeme.text!r} at character {lexeme.column}")


def _increase_depth(depth: int, lexeme: _Lexeme) -> int:
    if depth == MAX_DEPTH:
        raise Invalid(f"at character {lexeme.column} the query nests more than {MAX_DEPTH} deep")
    return depth + 1
