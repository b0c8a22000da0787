"""The stored item attributes of a content model, and the `where` filter on them."""

import operator
import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.data.keys import COLLECTION_TYPES
from kinvec.errors import InputError
from kinvec.io.readers.conditions import Comparison, parse_conditions
from kinvec.io.tabular.column_names import normalize_column_name
from kinvec.io.tabular.delimiters import CATEGORY_SEPARATORS
from kinvec.model.base import BaseModel
from kinvec.model.query_options import Conditions
from kinvec.typing import Array, BoolArray

# The context of one member of a multi-valued cell, such as sport|shoes or ["sport", "shoes"].
_MEMBER_PREFIX_PATTERN = rf"""(?i)(^|[{CATEGORY_SEPARATORS}\[])[\s"']*"""
_MEMBER_SUFFIX_PATTERN = rf"""[\s"']*($|[{CATEGORY_SEPARATORS}\]])"""


def build_attribute_arrays(columns: Mapping[str, Iterable[object]]) -> dict[str, Array]:
    """Return the stored arrays of `columns`: the distinct values and each item's index."""
    arrays: dict[str, Array] = {}
    for i, values in enumerate(columns.values()):
        distinct_values, value_indices = Dictionary.fit_encode(values)
        arrays |= distinct_values.to_arrays(f"column{i}.") | {f"column{i}.indices": value_indices}
    return arrays


def get_attribute_values(model: BaseModel, name: str) -> list[str | None]:
    """Return each item's value of the stored attribute `name`."""
    prefix = f"column{model.info['columns'].index(name)}."
    return Dictionary.from_arrays(model.arrays, prefix).decode(model.arrays[f"{prefix}indices"])


def resolve_attribute_name(name: str, attribute_names: list[str], hint: str = "") -> str:
    """Return the attribute that matches `name`. Case, spaces and punctuation only break ties."""
    normalized_name = normalize_column_name(name)
    matching_names = [
        candidate
        for candidate in attribute_names
        if normalize_column_name(candidate) == normalized_name
    ]
    if not matching_names:
        raise InputError(
            f"The model stores no attribute {name!r}. Its attributes: "
            f"{', '.join(attribute_names) or 'none'}. To store a column, pass it as `attribute` "
            f"when training on the catalog. {hint}".strip()
        )
    return name if name in matching_names else matching_names[0]


def build_attribute_mask(
    model: BaseModel, where: Conditions, allowed_mask: BoolArray | None
) -> BoolArray | None:
    """Return the mask of the rows in `allowed_mask` that satisfy `where`. None means all rows."""
    conditions: list[tuple[str, Comparison, list[str]]] = []
    if isinstance(where, Mapping):
        for name, value in where.items():
            values = value if isinstance(value, COLLECTION_TYPES) else [value]
            conditions.append((name, operator.eq, list(map(str, values))))
    else:
        for name, comparison, operand in parse_conditions(where):
            conditions.append((name, comparison, [operand]))
    for condition in conditions:
        condition_mask = _evaluate_attribute_condition(model, *condition)
        allowed_mask = condition_mask if allowed_mask is None else allowed_mask & condition_mask
    return allowed_mask


def _evaluate_attribute_condition(
    model: BaseModel, name: str, comparison: Comparison, operands: list[str]
) -> BoolArray:
    """Return the mask of the rows whose attribute `name` satisfies `comparison` with any operand.

    A multi-valued cell such as "sport|shoes" also equals each of its members. Equality is tested
    after NFKC normalization, so full-width letters equal their ASCII forms.
    """
    import polars as pl

    from kinvec.io.readers.row_set import evaluate_condition

    def locate_cell(row: int) -> str:
        return f"`where`, item {model.keys[row]!r}"

    attribute_name = resolve_attribute_name(name, model.info["columns"])
    cells = pl.Series(get_attribute_values(model, attribute_name), dtype=pl.String)
    is_negated = comparison is operator.ne
    if is_negated:
        comparison = operator.eq
    if comparison is operator.eq:
        operands = [unicodedata.normalize("NFKC", operand) for operand in operands]
        if cells.str.len_bytes().sum() != cells.str.len_chars().sum():  # ASCII is already NFKC
            cells = cells.str.normalize("NFKC")
    match_mask = np.zeros(len(cells), np.bool_)
    for operand in operands:
        match_mask |= evaluate_condition(cells, comparison, operand, locate_cell, None)
        if comparison is operator.eq and re.search(r"[^\W\d]", operand):
            member_pattern = (
                _MEMBER_PREFIX_PATTERN + pl.escape_regex(operand) + _MEMBER_SUFFIX_PATTERN
            )
            match_mask |= cells.str.contains(member_pattern).fill_null(False).to_numpy()
    return ~match_mask if is_negated else match_mask
