"""Top-k search for the items that co-occur with an item in baskets or sessions."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kinvec.typing import BoolArray, Float64Array, Int32Array, Int64Array

_ANONYMOUS_BASKET_WEIGHT = 0.25  # a basket without a user may come from another sales channel
# Costs are in scanned events.
_INDEX_BUILD_THRESHOLD = 1 << 22  # the cumulative cost after which an inverted index is built
_CALL_COST = 1 << 14


class _BasketPostings(NamedTuple):
    """The baskets of each item and the items of each basket, both in CSR form."""

    item_offsets: Int64Array
    item_baskets: Int32Array
    basket_offsets: Int64Array
    basket_items: Int32Array
    basket_weights: Float64Array


class CooccurrenceIndex:
    """Indexes events by item row and basket id. The id -1 means that an event is in no basket.

    The events from index `first_anonymous_event` onward have no user.
    """

    def __init__(
        self,
        item_rows: Int32Array,
        basket_ids: Int32Array,
        item_count: int,
        first_anonymous_event: int,
    ) -> None:
        self._item_rows, self._basket_ids, self._item_count = item_rows, basket_ids, item_count
        self._basket_count = int(basket_ids.max()) + 1
        self._first_anonymous_basket = basket_ids[:first_anonymous_event].max(initial=-1) + 1
        self._cumulative_cost = 0

    def search_top_k(
        self, row: int, k: int, allowed_mask: BoolArray | None = None
    ) -> tuple[list[int], list[float], list[int]]:
        """Return the top `k` items that co-occur with `row`, their scores and their basket counts.

        A score is the weighted fraction of the baskets of `row` that contain the item. A basket's
        weight is the inverse square root of its size.
        """
        if self._cumulative_cost >= _INDEX_BUILD_THRESHOLD:
            item_weights, basket_counts = self._count_with_postings(row)
        else:
            item_weights, basket_counts = self._count_by_scan(row)
        total_weight, item_weights[row] = item_weights[row], 0
        if allowed_mask is not None:
            item_weights *= allowed_mask
        kth_weight = np.partition(item_weights, -k)[-k] if k < len(item_weights) else 0
        candidate_rows = np.flatnonzero(item_weights >= kth_weight if kth_weight else item_weights)
        top_rows = candidate_rows[np.argsort(-item_weights[candidate_rows], kind="stable")[:k]]
        scores = item_weights[top_rows] / total_weight
        return top_rows.tolist(), scores.tolist(), basket_counts[top_rows].tolist()

    def _count_by_scan(self, row: int) -> tuple[Float64Array, Int64Array]:
        """Return each item's total weight and count of baskets shared with `row`."""
        self._cumulative_cost += _CALL_COST + len(self._item_rows)
        contains_item = np.zeros(self._basket_count + 1, np.bool_)
        contains_item[self._basket_ids[self._item_rows == row]] = True
        contains_item[-1] = False  # the entry of the basket id -1
        basket_ids, item_rows, basket_weights = self._find_distinct_pairs(
            contains_item[self._basket_ids]
        )
        item_weights = np.bincount(item_rows, basket_weights[basket_ids], self._item_count)
        return item_weights.astype(np.float64), np.bincount(item_rows, minlength=self._item_count)

    def _count_with_postings(self, row: int) -> tuple[Float64Array, Int64Array]:
        """Return each item's weight and count of baskets shared with `row`, from `_postings`."""
        from kinvec.kernels.inverted_index import accumulate_cooccurrences

        item_offsets, item_baskets, basket_offsets, basket_items, basket_weights = self._postings
        item_weights, basket_counts = (
            np.zeros(self._item_count),
            np.zeros(self._item_count, np.int64),
        )
        basket_ids = item_baskets[item_offsets[row] : item_offsets[row + 1]]
        accumulate_cooccurrences(
            basket_ids, basket_offsets, basket_items, basket_weights, item_weights, basket_counts
        )
        return item_weights, basket_counts

    def _find_distinct_pairs(
        self, event_mask: BoolArray
    ) -> tuple[Int64Array, Int64Array, Float64Array]:
        """Return the sorted distinct (basket, item) pairs in `event_mask`, and basket weights."""
        item_count = np.int64(self._item_count)
        pair_ids = np.sort(self._basket_ids[event_mask] * item_count + self._item_rows[event_mask])
        basket_ids, item_rows = np.divmod(pair_ids[np.diff(pair_ids, prepend=-1) > 0], item_count)
        basket_weights = np.bincount(basket_ids, minlength=self._basket_count).clip(1) ** -0.5
        basket_weights[self._first_anonymous_basket :] *= _ANONYMOUS_BASKET_WEIGHT
        return basket_ids, item_rows, basket_weights

    @cached_property
    def _postings(self) -> _BasketPostings:
        basket_ids, item_rows, basket_weights = self._find_distinct_pairs(self._basket_ids >= 0)
        return _BasketPostings(
            item_offsets=np.append(0, np.bincount(item_rows, minlength=self._item_count).cumsum()),
            item_baskets=np.sort(item_rows << 32 | basket_ids).astype(np.int32),
            basket_offsets=basket_ids.searchsorted(np.arange(self._basket_count + 1)),
            basket_items=item_rows.astype(np.int32),
            basket_weights=basket_weights,
        )
