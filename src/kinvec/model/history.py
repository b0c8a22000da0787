"""Parsing the history of a query, and selecting the history items that explain a hit."""

from collections.abc import Callable

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.data.keys import COLLECTION_TYPES, require_iterable
from kinvec.model.query_options import History
from kinvec.typing import FloatArray, IntArray

_MAX_REASONS = 3


def parse_history[Item](
    history: History, find_item: Callable[[object], Item | None]
) -> tuple[list[list[Item]], list[str]]:
    """Return the known items of each basket of `history`, oldest first, and the unknown keys.

    `find_item` resolves a key, and returns None for an unknown one. A basket may be empty or
    repeat an item.
    """
    baskets, unknown_keys = [], []
    for entry in require_iterable(history, "history"):
        basket = []
        for key in entry if isinstance(entry, COLLECTION_TYPES) else [entry]:
            if (item := find_item(key)) is None:
                unknown_keys.append(str(key))
            else:
                basket.append(item)
        baskets.append(basket)
    return baskets, unknown_keys


def select_reasons(
    dictionary: Dictionary, history_rows: IntArray, contributions: FloatArray, has_bias: bool
) -> list[list[str]]:
    """Return, for each hit, the keys of the history items with the largest positive contributions.

    `contributions[i, j]` is the contribution of `history_rows[i]` to the score of hit j. With
    `has_bias`, all of a hit's contributions may be negative, so the largest is kept unless it is 0.
    """
    top_indices = np.argsort(-contributions, axis=0, kind="stable")[:_MAX_REASONS]
    top_contributions = np.take_along_axis(contributions, top_indices, axis=0)
    is_reason = top_contributions > 0
    if has_bias:
        is_reason[:1] = top_contributions[:1] != 0
    return [
        dictionary.get_keys(history_rows[history_indices[reason_mask]].tolist())
        for history_indices, reason_mask in zip(top_indices.T, is_reason.T, strict=True)
    ]
