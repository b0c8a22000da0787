"""Resolution of keys and arithmetic expressions of keys to named unit vectors."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kinvec.errors import InputError
from kinvec.model.content_model import ContentModel
from kinvec.model.html_repr import get_display_names
from kinvec.model.model import Model
from kinvec.model.query_options import Key
from kinvec.search.norms import normalize_rows
from kinvec.typing import FloatArray

_OPERATOR_PATTERN = re.compile(r"(\s*[-+−]\s*)")
_SPACED_OPERATOR_PATTERN = re.compile(r"(\s+[-+−]\s+)")
_MAX_TERM_COUNT = 50
_MAX_TERM_NAME_LENGTH = 13  # characters; keeps the operators visible in a truncated label


class NamedVector(NamedTuple):
    """The display name, unit vector and model rows of a key or a signed sum of keys."""

    name: str
    unit_vector: FloatArray
    rows: list[int]
    is_sum: bool = False


class _Term(NamedTuple):
    key: Key
    sign: int = 1


def resolve_expressions(
    model: Model, keys: Iterable[Key], plus: Sequence[Key] = (), minus: Sequence[Key] = ()
) -> list[NamedVector]:
    """Return a vector for each of `keys`, and one for the sum of `plus` and negated `minus`.

    A string that is not a key is parsed as an expression, such as "king - man + woman". If the
    only expression is a sum, the result is its terms, the sum, and the sum's nearest neighbor.
    """
    expressions = [
        [_Term(key)] if _find_rows(model, key) else _parse_expression(model, key) for key in keys
    ]
    if plus or minus:
        positive_terms = [_Term(key) for key in plus]
        negative_terms = [_Term(key, -1) for key in minus]
        expressions.append(positive_terms[:1] + negative_terms + positive_terms[1:])
    if len(expressions) == 1 and (len(expressions[0]) > 1 or minus):
        expressions = _expand_sum(model, expressions[0])
    return [_evaluate_expression(model, terms) for terms in expressions]


def _expand_sum(model: Model, terms: list[_Term]) -> list[list[_Term]]:
    """Return expressions for each distinct key in `terms`, their sum, and its nearest neighbor."""
    positive_keys = [term.key for term in terms if term.sign > 0]
    negative_keys = [term.key for term in terms if term.sign < 0]
    nearest_keys = model.analogy(positive_keys, negative_keys, k=1).keys
    operands = [[_Term(key)] for key in dict.fromkeys(term.key for term in terms)]
    return [*operands, terms, *([_Term(key)] for key in nearest_keys)]


def _find_rows(model: Model, key: Key) -> list[int]:
    if isinstance(model, ContentModel):
        return model.find_rows(key)
    row = model.key_resolver.find_row(key)
    return [] if row is None else [row]


def _parse_expression(model: Model, expression: Key) -> list[_Term]:
    """Split `expression` at + and -, by longest match, so "Alien - Resurrection" can be one key."""
    if not isinstance(expression, str):
        raise model.key_resolver.make_unknown_key_error(expression)
    has_spaced_operators = bool(_SPACED_OPERATOR_PATTERN.search(expression))
    operator_pattern = _SPACED_OPERATOR_PATTERN if has_spaced_operators else _OPERATOR_PATTERN
    tokens = ["+", *operator_pattern.split(expression)]  # alternating operators and operands
    if len(tokens) > 2 * _MAX_TERM_COUNT:
        raise InputError(
            f"An expression in `keys` must have at most {_MAX_TERM_COUNT} terms; got "
            f"{len(tokens) // 2:,}."
        )
    terms = []
    start_index = 1
    while start_index < len(tokens):
        for end_index in range(len(tokens), start_index, -2):
            key = "".join(tokens[start_index:end_index])
            if _find_rows(model, key):
                break
        else:
            unknown_key = tokens[start_index] if has_spaced_operators else expression
            raise model.key_resolver.make_unknown_key_error(unknown_key)
        terms.append(_Term(key, 1 if "+" in tokens[start_index - 1] else -1))
        start_index = end_index + 1
    return terms


def _evaluate_expression(model: Model, terms: Sequence[_Term]) -> NamedVector:
    vector_sum = np.zeros((1, model.info["dim"]), np.float32)
    expression_name = ""
    expression_rows = []
    for key, sign in terms:
        rows = _find_rows(model, key) or [model.key_resolver.require_row(key)]
        vector_sum += sign * normalize_rows(model.get_unit_vectors(rows).sum(axis=0, keepdims=True))
        term_name = get_display_names(model, rows[:1])[0]
        if len(terms) > 1 and len(term_name) > _MAX_TERM_NAME_LENGTH:
            term_name = term_name[: _MAX_TERM_NAME_LENGTH - 1].rstrip() + "…"
        expression_name += (" + " if sign > 0 else " − ") + term_name
        expression_rows += rows
    return NamedVector(
        name=expression_name.removeprefix(" + ").strip(),
        unit_vector=normalize_rows(vector_sum)[0],
        rows=expression_rows,
        is_sum=len(terms) > 1 or terms[0].sign < 0,
    )
