"""Selections of documents, and their translation to SQL conditions on `documents d`."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import orjson

from storage import filters
from storage.analysis.translations import fold_lang
from storage.db.engine import placeholders
from storage.documents import (
    MAX_NAME_BYTES,
    check_name,
)
from storage.errors import Invalid
from storage.filters import Condition, MetaCondition, TimeCondition
from storage.read.records import key_variants

VISIBLE = "d.deleted_at IS NULL AND (d.expires_at IS NULL OR d.expires_at >= ?)"
_HAS_LANG = "instr(replace(lower(trim(d.lang)), '_', '-') || '-', ?) = 1"
# Both engines have `json_each` for an object, so one parameter holds any number of documents.
_HAS_NUMBER = "d.number IN (SELECT CAST(key AS BIGINT) FROM json_each(?))"
_AFTER_ANY_KEY = chr(sys.maxunicode) * MAX_NAME_BYTES["key"]


@dataclass(frozen=True, slots=True)
class Selection:
    """A filter on documents. The default selects every live document."""

    collections: Sequence[str] | None = None
    """The collections to select from, or None for all of them."""
    filter_meta: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The allowed values of meta fields: AND across fields, and OR within one."""
    key_prefix: str = ""
    deleted: bool = False
    """Whether to select deleted and expired documents that have history, instead of live ones."""
    is_shallow: bool = False
    """Whether to leave out keys that have a `/` after the prefix."""
    langs: Sequence[str] = ()
    """The languages to select, each with its regional variants. Empty selects all."""
    conditions: Sequence[Condition] = ()
    """The result of `filters.parse_filter`."""
    numbers: Collection[int] | None = None
    """If given, only the documents with these numbers are selected."""

    @property
    def reads_meta(self) -> bool:
        return bool(self.filter_meta) or any(
            isinstance(condition, MetaCondition) for condition in self.conditions
        )

    @property
    def is_filtered(self) -> bool:
        """Whether this may select anything but all the live documents of its collections."""
        return self.numbers is not None or any(
            (
                self.filter_meta,
                self.key_prefix,
                self.deleted,
                self.is_shallow,
                self.langs,
                self.conditions,
            )
        )


def selection_sql(selection: Selection, now: int) -> tuple[str, list[object]]:
    """Return the WHERE condition and its parameters. No condition may have a Python test."""
    check_filterable(selection)
    terms = [f"NOT ({VISIBLE}) AND d.is_ignored = 0" if selection.deleted else VISIBLE]
    parameters: list[object] = [now]
    if selection.collections is not None:
        for name in selection.collections:
            check_name("collection", name)
        terms.append(f"d.collection IN ({placeholders(selection.collections)})")
        parameters += selection.collections
    if prefix := selection.key_prefix:
        term, bounds = key_prefix_condition("d.key", prefix)
        terms.append(term)
        parameters += bounds
    if selection.langs:
        lang_prefixes = [f"{fold_lang(lang)}-" for lang in selection.langs]
        terms.append(f"({' OR '.join([_HAS_LANG] * len(lang_prefixes))})")
        parameters += lang_prefixes
    if selection.is_shallow:
        rest, prefixes = key_suffix_sql(prefix)
        terms.append(f"instr({rest}, '/') = 0")
        parameters += prefixes
    if selection.numbers is not None:
        terms.append(_HAS_NUMBER)
        parameters.append(_as_json_keys(selection.numbers))
    for condition in (*exact_conditions(selection.filter_meta), *selection.conditions):
        term, operands = _condition_sql(condition)
        terms.append(term)
        parameters += operands
    return " AND ".join(terms), parameters


def key_range(prefix: str) -> tuple[str, str]:
    """Return the half-open range of the keys that start with the prefix."""
    return prefix, prefix + _AFTER_ANY_KEY


def key_prefix_condition(column: str, prefix: str) -> tuple[str, list[str]]:
    """Return the SQL condition that a key has the prefix in any normal form, and its parameters."""
    variants = key_variants(prefix)
    ranges = " OR ".join([f"{column} >= ? AND {column} < ?"] * len(variants))
    return f"({ranges})", list(chain.from_iterable(map(key_range, variants)))


def key_suffix_sql(prefix: str) -> tuple[str, list[object]]:
    """Return the SQL expression for the part of a key after the prefix, and its parameters."""
    variants = key_variants(prefix)
    case = "WHEN substr(d.key, 1, CAST(? AS INT)) = ? THEN substr(d.key, CAST(? AS INT) + 1)"
    parameters: list[object] = [
        value for form in variants for value in (len(form), form, len(form))
    ]
    return f"CASE {' '.join([case] * len(variants))} END", parameters


def _as_json_keys(numbers: Collection[int]) -> str:
    """Return the parameter of `_HAS_NUMBER`. Formatting each number would be ten times slower."""
    keys = orjson.dumps(list(numbers))[1:-1].decode().replace(",", '":0,"')
    return f'{{"{keys}":0}}' if keys else "{}"


def exact_conditions(filter_meta: Mapping[str, Sequence[str]]) -> list[MetaCondition]:
    """Return the conditions of `Selection.filter_meta`, or raise `TooLarge`."""
    conditions = filters.from_filter_meta(filter_meta)
    filters.check_size(len(conditions), sum(len(each.values or ()) for each in conditions))
    return conditions


def check_filterable(selection: Selection) -> None:
    if selection.deleted and selection.reads_meta:
        raise Invalid("deleted documents cannot be filtered by meta: use a key prefix")


def _condition_sql(condition: Condition) -> tuple[str, Sequence[object]]:
    if isinstance(condition, TimeCondition):
        return f"d.{condition.column} BETWEEN ? AND ?", (condition.first, condition.last)
    assert condition.test is None, "the selection must be resolved first"
    rows = "FROM document_meta WHERE name = ?"
    if condition.values is not None:
        rows += f" AND value IN ({placeholders(condition.values)})"
    parameters = (condition.name, *(condition.values or ()))
    if condition.is_negated:
        return f"NOT EXISTS (SELECT 1 {rows} AND document = d.number)", parameters
    return f"d.number IN (SELECT document {rows})", parameters
