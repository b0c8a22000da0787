"""Cross-validation folds for ranker training: retriever training events and held-out queries."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kinvec.data.interactions import Histories, Interactions, compute_run_offsets, find_run_starts
from kinvec.storage.csr import select_ranges
from kinvec.typing import BoolArray, Float64Array, Int32Array, Int64Array, IntArray

_SEQUENCE_FOLD_COUNT, _TIME_FOLD_COUNT = 2, 3
_TIME_WINDOW_FRACTION = 0.1  # the fraction of events between consecutive cutoffs
_RANDOM_HOLDOUT_FRACTION = 0.25
_MIN_HOLDOUT_BASKETS, _MAX_HOLDOUT_BASKETS = 3, 30  # per sequence
_HOLDOUT_BASKET_FRACTION = 0.25
_COLD_START_FRACTIONS = 0.02, 0.08  # the range of the fraction of items that a fold hides


class HeldOutQueries(NamedTuple):
    """Queries whose target items are excluded from the retrievers' training data.

    Attributes:
        source: The histories that contain each query's history as a prefix.
        sequence_ids: The sequence of each query.
        stops: The index in `source` at which each query's history ends.
        target_offsets: Query q has the targets `target_offsets[q]:target_offsets[q + 1]`.
        target_rows: The item row of each target.
    """

    source: Histories
    sequence_ids: Int32Array
    stops: Int64Array
    target_offsets: Int64Array
    target_rows: Int32Array

    def select_queries(self, indices: IntArray) -> "HeldOutQueries":
        """Return the subset of queries at `indices`, with their target rows."""
        offsets, target_indices = select_ranges(self.target_offsets, indices)
        return HeldOutQueries(
            self.source,
            self.sequence_ids[indices],
            self.stops[indices],
            offsets,
            self.target_rows[target_indices],
        )

    def build_histories(self) -> Histories:
        """Return the history of each query, truncated at its index in `stops`."""
        history_starts = self.source.offsets[self.sequence_ids]
        history_bounds = np.stack([history_starts, self.stops], axis=1).ravel()
        histories = self.source.gather_events(
            *select_ranges(history_bounds, 2 * np.arange(len(history_starts)))
        )
        last_ages = self.source.ages[self.stops - 1].repeat(self.stops - history_starts)
        return histories._replace(ages=histories.ages - last_ages)

    def find_targets(self, rows: IntArray) -> BoolArray:
        """Return a Boolean mask of the items in `rows[q]` that are targets of query q."""
        query_keys = np.arange(len(rows), dtype=np.int64) << 32
        target_keys = query_keys.repeat(np.diff(self.target_offsets)) + self.target_rows
        return np.isin(query_keys[:, None] + rows, target_keys)


class Fold(NamedTuple):
    """A Boolean mask of the retrievers' training events, and the ranker's training queries."""

    train_mask: BoolArray
    queries: HeldOutQueries


def create_folds(interactions: Interactions, repeats: bool, seed: int) -> Iterator[Fold]:
    """Yield folds whose targets are disjoint.

    With timestamps, a fold's retrievers train on the events before a cutoff. Otherwise a fold holds
    out the last baskets of some sequences, or a random subset of events for non-sequential data.
    """
    rng, histories = np.random.default_rng(seed), interactions.histories
    is_target = _find_eligible_targets(interactions, repeats)
    sequence_folds = rng.integers(_SEQUENCE_FOLD_COUNT, size=interactions.sequence_count)
    event_folds = sequence_folds[interactions.sequence_ids]
    has_cutoffs = interactions.is_sequential and histories.times is not None
    for fold_index in range(_TIME_FOLD_COUNT if has_cutoffs else _SEQUENCE_FOLD_COUNT):
        if not interactions.is_sequential:
            is_held_out = rng.random(len(interactions)) < _RANDOM_HOLDOUT_FRACTION
            fold = _hold_out_events(
                interactions, is_held_out & is_target & (event_folds == fold_index)
            )
        elif histories.times is not None:
            fold = _hold_out_time_window(interactions, is_target, histories.times, fold_index, rng)
        else:
            fold = _hold_out_last_baskets(interactions, is_target & (event_folds == fold_index))
        if interactions.item_features is not None:
            fold = _simulate_cold_start(interactions, fold, rng)
        if len(fold.queries.stops) and fold.train_mask.any():
            yield fold


def _simulate_cold_start(interactions: Interactions, fold: Fold, rng: np.random.Generator) -> Fold:
    """Return `fold` without the training events of random items, which then have only features."""
    cold_start_fraction = np.clip(np.mean(interactions.item_counts == 0), *_COLD_START_FRACTIONS)
    is_hidden = rng.random(len(interactions.items)) < cold_start_fraction
    return fold._replace(train_mask=fold.train_mask & ~is_hidden[interactions.item_rows])


def _find_eligible_targets(interactions: Interactions, repeats: bool) -> BoolArray:
    """Return a Boolean mask of inlier target events; without `repeats`, first occurrences only."""
    is_target = interactions.is_inlier_event.copy()
    if interactions.is_target is not None:
        is_target &= interactions.is_target
    if not repeats:
        target_indices = np.flatnonzero(is_target)
        pair_ids = interactions.sequence_ids * np.int64(len(interactions.items))
        _, first_indices = np.unique((pair_ids + interactions.item_rows)[target_indices], True)
        is_target[:] = False
        is_target[target_indices[first_indices]] = True
    return is_target


def _hold_out_events(interactions: Interactions, is_held_out: BoolArray) -> Fold:
    """Return a fold with one query per sequence, whose history excludes `is_held_out` events."""
    source_histories = interactions.mask_events(~is_held_out).histories
    is_target = is_held_out & (np.diff(source_histories.offsets) > 0)[interactions.sequence_ids]
    offsets = compute_run_offsets(interactions.sequence_ids[is_target])
    sequence_ids = interactions.sequence_ids[is_target][offsets[:-1]]
    history_stops, target_rows = (
        source_histories.offsets[sequence_ids + 1],
        interactions.item_rows[is_target],
    )
    return Fold(
        ~is_held_out,
        HeldOutQueries(source_histories, sequence_ids, history_stops, offsets, target_rows),
    )


def _hold_out_time_window(
    interactions: Interactions,
    is_target: BoolArray,
    times: Float64Array,
    fold_index: int,
    rng: np.random.Generator,
) -> Fold:
    """Return a fold of each sequence's first basket after cutoff `fold_index`, and some
    later ones.
    """
    is_valid = interactions.is_inlier_event & (times <= interactions.max_valid_time)
    quantiles = 1 - _TIME_WINDOW_FRACTION * np.array([fold_index + 1, fold_index])
    cutoff_time, window_end = np.quantile(times[is_valid] if is_valid.any() else times, quantiles)
    basket_starts = compute_run_offsets(interactions.basket_ids)[:-1]
    basket_times = np.maximum.reduceat(times, basket_starts)[interactions.basket_ids]
    is_target = is_target & (basket_times > cutoff_time) & (basket_times <= window_end)
    queries = _create_basket_queries(interactions, is_target)
    query_counts = np.bincount(queries.sequence_ids)[queries.sequence_ids]
    is_sampled = rng.random(len(query_counts)) * query_counts < _MAX_HOLDOUT_BASKETS
    queries = queries.select_queries(
        np.flatnonzero(is_sampled | find_run_starts(queries.sequence_ids))
    )
    return Fold(basket_times <= cutoff_time, queries)


def _hold_out_last_baskets(interactions: Interactions, is_target: BoolArray) -> Fold:
    """Return a fold whose queries are each sequence's last baskets with an `is_target` event."""
    queries = _create_basket_queries(interactions, is_target)
    query_counts = np.bincount(queries.sequence_ids, minlength=interactions.sequence_count)
    holdout_counts = np.clip(
        _HOLDOUT_BASKET_FRACTION * query_counts, _MIN_HOLDOUT_BASKETS, _MAX_HOLDOUT_BASKETS
    )
    first_indices = (query_counts.cumsum() - holdout_counts)[queries.sequence_ids]
    queries = queries.select_queries(np.flatnonzero(np.arange(len(first_indices)) >= first_indices))
    train_stops = interactions.histories.offsets[1:].copy()
    np.minimum.at(train_stops, queries.sequence_ids, queries.stops)
    return Fold(np.arange(len(interactions)) < train_stops[interactions.sequence_ids], queries)


def _create_basket_queries(interactions: Interactions, is_target: BoolArray) -> HeldOutQueries:
    """Return a query for each basket that has a target and is not the first of its sequence."""
    histories, basket_ids = interactions.histories, interactions.basket_ids
    basket_starts = compute_run_offsets(basket_ids)[basket_ids]
    is_target = is_target & (basket_starts > histories.offsets[interactions.sequence_ids])
    offsets = compute_run_offsets(basket_ids[is_target])
    history_stops = basket_starts[is_target][offsets[:-1]]
    sequence_ids, target_rows = (
        interactions.sequence_ids[history_stops],
        interactions.item_rows[is_target],
    )
    return HeldOutQueries(histories, sequence_ids, history_stops, offsets, target_rows)
