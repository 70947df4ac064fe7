"""Exact search for a string or a regular expression, in the stored texts."""

from pydantic import Field

from mddbd.operations.base import OperationContext, Request
from mddbd.operations.fields import AnyCollection, FilterMeta, KeyPrefix, Langs
from storage.grep.pattern import Pattern
from storage.grep.scope import Glob, Scope
from storage.read.documents import Selection


class PatternRequest(Request):
    """A request that matches a pattern against the documents of a scope."""

    collection: AnyCollection = None
    regex: bool = Field(False, description="RE2 syntax. Default: literal.")
    ignore_case: bool = False
    key_prefix: KeyPrefix = ""
    glob: str = Field("", description="Keep keys like **/api/*.md.")
    filter_meta: FilterMeta = {}
    langs: Langs = []

    def compile(self, source: str) -> Pattern:
        return Pattern(source, regex=self.regex, ignore_case=self.ignore_case)

    def scope(self, context: OperationContext) -> Scope:
        selection = Selection(
            context.readable(self.collection), self.filter_meta, self.key_prefix, langs=self.langs
        )
        return Scope(selection, Glob(self.glob) if self.glob else None)
