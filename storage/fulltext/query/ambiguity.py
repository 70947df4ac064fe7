"""Decides whether `-word`, `AND`, `OR` and `NOT` are query syntax or text to search for.

`rust -java` and `java -jar` have the same form, so the documents decide: what they contain
literally is text, and the rest is syntax.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from storage.analysis import tokenizer
from storage.analysis.languages import stop_words
from storage.analysis.tokenizer import TokenType
from storage.fulltext.query import terms
from storage.fulltext.query.ast import Clause, Near, Phrase, Term, Word

_OPTION_DISTANCE = 12
"""The most positions between a command and one of its options."""
_CONTEXT_WORDS = 4
"""How many query words on each side of `-word` may be its command."""


@dataclass(frozen=True, slots=True)
class Disambiguator:
    """Resolves ambiguous syntax in mode `auto` by counting matches in the index."""

    count: Callable[[Clause], int]
    """Counts the documents that match a clause, in the collections searched."""
    stop_words: frozenset[str]

    def is_sentence(self, words: Sequence[str]) -> bool:
        """Whether the unquoted words of a query are natural language rather than keywords."""
        ordinary = [word for word in words if not word.isupper()]
        if sum(word.lower() in self.stop_words for word in ordinary) > 1:
            return True
        is_question = bool(words) and words[-1].endswith(("?", "\uff1f"))
        return is_question and any(map(terms.positioned_terms, ordinary))

    def is_option(self, text: str, before: Sequence[str], after: Sequence[str]) -> bool:
        """Whether `-word` is a command-line option. `before` and `after` are the other words."""
        run = next(tokenizer.tokenize_runs(text))
        if tokenizer.is_unspaced(run.tokens[0].text):
            return False  # Options are not written in such scripts, and no dash is indexed there.
        names = [token.text for token in run.tokens if token.kind is TokenType.AFFIXED]
        if not names or len(names[0]) == len("-x") or "=" in text:
            return True
        option = Word(names[0])
        with_dash = self.count(option)
        if 2 * with_dash >= self.count(terms.phrase_clause(option.text)):
            return True  # The documents have the word mostly as an option, or not at all.
        if not with_dash:
            return False
        if before and before[-1].lower() in self.stop_words:
            return True  # As in "what does the -name option do".
        commands = [
            *self._keywords(before[-_CONTEXT_WORDS:]),
            *self._keywords(after[:_CONTEXT_WORDS]),
        ]
        return not commands or any(
            self.count(Near((command, option), _OPTION_DISTANCE)) for command in commands
        )

    def follows(self, before: str, text: str) -> bool:
        """Whether a document has `text` right after `before`, with or without a dash."""
        return self.count(terms.phrase_clause(f"{before} {text}")) > 0

    def is_word(self, before: str, operator: str, after: str, *, in_sentence: bool) -> bool:
        """Whether an operator between two unquoted words is itself a word. `before` may be ""."""
        left = [term for _, term in terms.positioned_terms(before)[-1:]]
        right = [term for _, term in terms.positioned_terms(after)[:1]]
        has_capitals = before.isupper() or after.isupper()
        if operator != "NOT":
            return has_capitals and self._has_phrase(*left, Word(operator), *right)
        if before.lower() in stop_words("english"):
            return True  # As in "why is it NOT working".
        if in_sentence or not before or (before.isupper() and after.isupper()):
            return self._has_phrase(Word("not"), *right)
        return has_capitals and self._has_phrase(Word(operator), *right)

    def _keywords(self, words: Sequence[str]) -> list[Term]:
        firsts = (term for word in words for _, term in terms.positioned_terms(word)[:1])
        return [term for term in firsts if term.text not in self.stop_words]

    def _has_phrase(self, *phrase_terms: Term) -> bool:
        return self.count(Phrase(tuple(enumerate(phrase_terms)))) > 0
