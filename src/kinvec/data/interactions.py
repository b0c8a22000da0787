"""User-item interactions and per-sequence histories, as flat arrays."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kinvec.data.dictionary import Dictionary, select_frequent
from kinvec.data.outliers import RECENT_SECONDS as RECENT_SECONDS
from kinvec.data.outliers import find_outlier_sequences
from kinvec.metadata import DataStats
from kinvec.storage.csr import select_ranges
from kinvec.typing import (
    Array,
    BoolArray,
    Float64Array,
    FloatArray,
    Int32Array,
    Int64Array,
    IntArray,
    NamedArrays,
    UInt8Array,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

RECENT_FRACTION = 0.1  # the fraction of events that is recent if the times are not timestamps

_MIN_SEQUENTIAL_FRACTION = 0.1
_REPEAT_SAMPLE_SIZE = 2_000_000  # events


def find_run_starts(*columns: Array) -> BoolArray:
    """Return a mask of the rows of `columns` that differ from the previous row."""
    is_run_start = np.zeros(len(columns[0]), np.bool_)
    is_run_start[:1] = True
    for column in columns:
        is_run_start[1:] |= column[1:] != column[:-1]
    return is_run_start


def compute_run_ids(is_run_start: BoolArray) -> Int32Array:
    """Return the zero-based index of the run that contains each element."""
    return np.cumsum(is_run_start, dtype=np.int32) - np.int32(1)


def compute_run_offsets(run_ids: Int32Array) -> Int64Array:
    """Return the start offset of each run of equal `run_ids`, followed by `len(run_ids)`."""
    return np.append(np.flatnonzero(find_run_starts(run_ids)), len(run_ids)).astype(np.int64)


def compute_run_maxima(values: FloatArray, run_keys: IntArray) -> FloatArray:
    """Return, for each of `values`, the maximum over its run of equal `run_keys`."""
    is_run_start = find_run_starts(run_keys)
    run_maxima = np.maximum.reduceat(values, np.flatnonzero(is_run_start))
    return np.asarray(run_maxima[compute_run_ids(is_run_start)])


class Histories(NamedTuple):
    """Event sequences in CSR layout: sequence i is `offsets[i]:offsets[i + 1]`, oldest first.

    `rows` has each event's item row, and `ages` the number of later baskets in its sequence. An
    event with weight 0 is not positive feedback; it only excludes its item from recommendations.
    The optional fields are as in `Interactions`, and `times` are Unix seconds.
    """

    offsets: Int64Array
    rows: Int32Array
    ages: Int32Array
    weights: FloatArray
    types: UInt8Array | None = None
    is_target: BoolArray | None = None
    times: Float64Array | None = None

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, has_timestamps: bool = False) -> "Histories":
        """Return the histories in a model's stored `arrays`."""
        return cls(
            arrays["history.offsets"],
            arrays["history.rows"],
            arrays["history.ages"],
            arrays["history.weights"],
            arrays.get("history.types"),
            arrays["history.is_target"].view(np.bool_) if "history.is_target" in arrays else None,
            arrays.get("history.time") if has_timestamps else None,
        )

    def to_arrays(self) -> dict[str, Array]:
        """Return `offsets`, `rows`, `ages` and `weights` by their stored array names."""
        return {
            "history.offsets": self.offsets,
            "history.rows": self.rows,
            "history.ages": self.ages,
            "history.weights": self.weights,
        }

    @property
    def sequence_count(self) -> int:
        """The number of sequences."""
        return len(self.offsets) - 1

    def compute_sequence_ids(self) -> Int32Array:
        """Return the index of each event's sequence."""
        sequence_lengths = self.offsets[1:] - self.offsets[:-1]
        return np.arange(self.sequence_count, dtype=np.int32).repeat(sequence_lengths)

    def get_sequence(self, sequence_id: int) -> "Histories":
        """Return a view of the sequence at index `sequence_id`."""
        start, stop = self.offsets.item(sequence_id), self.offsets.item(sequence_id + 1)
        return self.gather_events(np.array([0, stop - start], np.int64), slice(start, stop))

    def select_sequences(self, sequence_ids: IntArray) -> "Histories":
        """Return the sequences at `sequence_ids`, in order. The id -1 gives an empty sequence."""
        return self.gather_events(*select_ranges(self.offsets, sequence_ids))

    def gather_events(self, offsets: Int64Array, indices: IntArray | slice) -> "Histories":
        """Return the events at `indices`, divided into sequences by `offsets`."""
        _, rows, ages, weights, types, is_target, times = self
        return Histories(
            offsets,
            rows[indices],
            ages[indices],
            weights[indices],
            None if types is None else types[indices],
            None if is_target is None else is_target[indices],
            None if times is None else times[indices],
        )

    def is_excluded(self, repeats: bool) -> BoolArray:
        """Return a mask of the events whose item must not be recommended to their sequence.

        Negative feedback always excludes its item. Without `repeats`, so does a target event.
        """
        if repeats:
            return self.weights <= 0
        if self.is_target is None:
            return np.ones(len(self.rows), np.bool_)
        return np.asarray(self.is_target | (self.weights <= 0))

    def to_sparse_matrix(self, values: FloatArray, item_count: int) -> "csr_array":
        """Return the sequence-by-item CSR matrix of per-event `values`, with duplicates summed."""
        from scipy.sparse import csr_array

        offsets = self.offsets.astype(np.int32 if len(self.rows) < 2**31 else np.int64)
        shape = self.sequence_count, item_count
        matrix = csr_array((values, self.rows, offsets), shape, copy=True)
        matrix.sum_duplicates()
        return matrix


@dataclass(frozen=True)
class Interactions:
    """Events sorted by sequence, then by time. Events within a basket are unordered.

    The first sequences belong to `users`; the others are anonymous sessions and baskets.
    `basket_ids` and `session_ids` are consecutive from 0, and a session holds complete baskets.
    """

    users: Dictionary
    items: Dictionary
    sequence_count: int
    sequence_ids: Int32Array
    item_rows: Int32Array
    weights: FloatArray
    basket_ids: Int32Array
    session_ids: Int32Array  # the groups in which co-occurrences are counted
    times: Float64Array | None = None
    has_timestamps: bool = False  # whether `times` are Unix seconds rather than step numbers
    has_ratings: bool = False  # whether `weights` are explicit ratings
    excluded_pairs: Int32Array = field(default_factory=lambda: np.zeros((2, 0), np.int32))
    """The sequence ids and item rows of negative feedback, such as low ratings."""
    event_types: UInt8Array | None = None  # 0 is unspecified; codes are stable across updates
    type_weights: FloatArray | None = None  # the event weight of each type code
    is_target: BoolArray | None = None  # whether each event is the target event; None if all are
    # Side features, with a unit or zero row for each of `users` and `items`.
    user_features: "csr_array | None" = None
    item_features: "csr_array | None" = None
    max_valid_time: float = math.inf  # later timestamps are outliers, which never count as recent

    def __len__(self) -> int:
        return len(self.item_rows)

    @cached_property
    def item_counts(self) -> Int64Array:
        """The event count of each item."""
        return np.bincount(self.item_rows, minlength=len(self.items))

    @cached_property
    def histories(self) -> Histories:
        """The events as one history per sequence."""
        offsets = self.sequence_ids.searchsorted(np.arange(self.sequence_count + 1, dtype=np.int32))
        basket_ages = self.basket_ids[offsets[1:] - 1][self.sequence_ids] - self.basket_ids
        return Histories(
            offsets.astype(np.int64),
            self.item_rows,
            basket_ages,
            self.weights,
            self.event_types,
            self.is_target,
            self.times if self.has_timestamps else None,
        )

    @cached_property
    def relative_type_weights(self) -> FloatArray | None:
        """`type_weights` normalized to a per-event mean of 1, or None if all weights are equal.

        The weight of the target event is raised until it has at least half of the total.
        """
        if self.event_types is None or self.type_weights is None:
            return None
        type_weights = self.type_weights.astype(np.float64)
        type_counts = np.bincount(self.event_types, minlength=len(type_weights))
        if self.is_target is not None and self.is_target.any():
            target_code = np.bincount(self.event_types[self.is_target]).argmax()
            type_weight_sums = type_weights * type_counts
            type_weights[target_code] *= max(
                type_weight_sums.sum() / type_weight_sums[target_code] - 1, 1
            )
        if len(np.unique(type_weights[type_counts > 0])) < 2:
            return None
        return np.asarray(type_weights * len(self) / (type_weights @ type_counts), np.float32)

    @property
    def event_weights(self) -> FloatArray | None:
        """The relative weight of each event's type. Unlike `weights`, it ignores quantities."""
        type_weights = self.relative_type_weights
        return None if type_weights is None else type_weights[self.event_types]

    @cached_property
    def interaction_matrix(self) -> "csr_array":
        """The sequence-by-item CSR matrix of summed weights."""
        return self.histories.to_sparse_matrix(self.weights, len(self.items))

    @cached_property
    def is_outlier_sequence(self) -> BoolArray:
        """A Boolean mask of the sequences with outlier event counts, omitted from statistics."""
        return find_outlier_sequences(np.diff(self.histories.offsets))

    @cached_property
    def is_inlier_event(self) -> BoolArray:
        """A mask of the events whose sequence is not an outlier."""
        return np.repeat(~self.is_outlier_sequence, np.diff(self.histories.offsets))

    @cached_property
    def inlier_item_counts(self) -> Int64Array:
        """The event count of each item, without outlier sequences."""
        outlier_rows = self.item_rows[~self.is_inlier_event]
        return self.item_counts - np.bincount(outlier_rows, minlength=len(self.items))

    @cached_property
    def is_sequential(self) -> bool:
        """Whether over `_MIN_SEQUENTIAL_FRACTION` of inlier events follow a first basket."""
        first_basket_ids = self.basket_ids[self.histories.offsets[:-1].clip(max=len(self) - 1)]
        is_after_first_basket = self.basket_ids != first_basket_ids[self.sequence_ids]
        return bool(
            np.mean(is_after_first_basket, where=self.is_inlier_event) > _MIN_SEQUENTIAL_FRACTION
        )

    @cached_property
    def repeat_rate(self) -> float:
        """The fraction of events after a sequence's first basket that repeat one of its items.

        Outlier sequences are omitted, as is the sequence with the most repeats among three or more.
        If `is_target` is set, only target events are counted.
        """
        if self.is_target is not None:
            if not self.is_target.any():
                return 0.0
            return replace(self.mask_events(self.is_target), is_target=None).repeat_rate
        is_eligible = ~self.is_outlier_sequence & (np.diff(self.histories.offsets) > 0)
        sample_stride = int(self.inlier_item_counts.sum()) // _REPEAT_SAMPLE_SIZE + 1
        sampled_histories = self.histories.select_sequences(
            np.flatnonzero(is_eligible)[::sample_stride]
        )
        sequence_ids, event_counts = (
            sampled_histories.compute_sequence_ids(),
            np.diff(sampled_histories.offsets),
        )
        is_after_first_basket = (
            sampled_histories.ages
            != sampled_histories.ages[sampled_histories.offsets[sequence_ids]]
        )
        later_counts = np.bincount(
            sequence_ids[is_after_first_basket], minlength=sampled_histories.sequence_count
        )
        distinct_counts = np.diff(
            sampled_histories.to_sparse_matrix(sampled_histories.weights, len(self.items)).indptr
        )
        repeat_counts = event_counts - distinct_counts
        is_counted = np.ones(sampled_histories.sequence_count, np.bool_)
        if sampled_histories.sequence_count >= 3:
            is_counted[repeat_counts.argmax()] = False
        # The lower bound stops a few later events from dominating a dataset of single baskets.
        later_count = max(later_counts[is_counted].sum(), event_counts[is_counted].sum() / 4)
        return float(repeat_counts[is_counted].sum() / later_count)

    @cached_property
    def last_time(self) -> float:
        """The latest timestamp that is not an outlier, from which recency is measured."""
        assert self.times is not None
        latest_time = self.times.max(where=self.times <= self.max_valid_time, initial=-np.inf)
        return float(latest_time) if latest_time > -np.inf else self.max_valid_time

    def count_recent_events(self) -> Float64Array:
        """Return each item's event count in the `RECENT_SECONDS` before `last_time`.

        If `has_timestamps` is false, the window is the latest `RECENT_FRACTION` of the events.
        Outlier sequences and timestamps are omitted. The item's fraction of all events is added to
        break ties.
        """
        is_recent = self.is_inlier_event
        if self.times is not None:
            is_recent = is_recent & (self.times <= self.max_valid_time)
            window_start = self.last_time - RECENT_SECONDS
            if not self.has_timestamps and is_recent.any():
                window_start = float(np.quantile(self.times[is_recent], 1 - RECENT_FRACTION))
            is_recent &= self.times >= window_start
        recent_counts = np.bincount(self.item_rows[is_recent], minlength=len(self.items))
        return np.asarray(recent_counts + self.item_counts / len(self))

    def compute_idle_times(self) -> Float64Array | None:
        """Return the time from each item's last event to `last_time`, or None without `times`."""
        if self.times is None:
            return None
        valid_times = self.times
        if self.max_valid_time < math.inf:
            valid_times = np.where(valid_times <= self.max_valid_time, valid_times, -np.inf)
        last_event_times = np.full(len(self.items), -np.inf)
        np.maximum.at(last_event_times, self.item_rows, valid_times)
        return np.asarray(self.last_time - last_event_times)

    def summarize_sizes(self) -> DataStats:
        """Return the counts of events, users, items and baskets under their stored names."""
        return {
            "events": len(self),
            "events_without_user": int(np.count_nonzero(self.sequence_ids >= len(self.users))),
            "users": len(self.users),
            "items": len(self.items),
            "baskets": int(self.basket_ids[-1]) + 1 if len(self) else 0,
        }

    def append_keys(self, user_keys: list[str], item_keys: list[str]) -> "Interactions":
        """Return a copy with `user_keys` and `item_keys` appended, which have no events."""
        is_anonymous = self.sequence_ids >= len(self.users)
        return replace(
            self,
            users=_extend_dictionary(self.users, user_keys),
            items=_extend_dictionary(self.items, item_keys),
            sequence_count=self.sequence_count + len(user_keys),
            sequence_ids=self.sequence_ids + is_anonymous * np.int32(len(user_keys)),
        )

    def mask_events(self, event_mask: BoolArray) -> "Interactions":
        """Return the events in `event_mask`, with unchanged item rows and sequence ids."""
        return replace(
            self,
            sequence_ids=self.sequence_ids[event_mask],
            item_rows=self.item_rows[event_mask],
            weights=self.weights[event_mask],
            basket_ids=compute_run_ids(find_run_starts(self.basket_ids[event_mask])),
            session_ids=compute_run_ids(find_run_starts(self.session_ids[event_mask])),
            times=None if self.times is None else self.times[event_mask],
            event_types=None if self.event_types is None else self.event_types[event_mask],
            is_target=None if self.is_target is None else self.is_target[event_mask],
        )

    def select_events(self, event_mask: BoolArray) -> tuple["Interactions", Int32Array]:
        """Return the events in `event_mask`, and each item's new row.

        An item with neither an event nor features is removed, and gets the row -1.
        """
        selected_events = self.mask_events(event_mask)
        item_counts = selected_events.item_counts
        retained_rows = select_frequent(item_counts, 1, "items")
        item_features = self.item_features
        if item_features is not None:
            is_cold_start = (item_counts == 0) & (np.diff(item_features.indptr) > 0)
            retained_rows = np.append(retained_rows, np.flatnonzero(is_cold_start))
            item_features = item_features[retained_rows]
        row_mapping = np.full(len(item_counts), -1, np.int32)
        row_mapping[retained_rows] = np.arange(len(retained_rows))
        excluded_pairs = np.stack([self.excluded_pairs[0], row_mapping[self.excluded_pairs[1]]])
        item_keys = map(self.items.get_key, retained_rows.tolist())
        selected_events = replace(
            selected_events,
            items=Dictionary(item_keys, item_counts[retained_rows]),
            item_rows=row_mapping[selected_events.item_rows],
            item_features=item_features,
            excluded_pairs=excluded_pairs[:, excluded_pairs[1] >= 0],
        )
        return selected_events, row_mapping


def _extend_dictionary(dictionary: Dictionary, new_keys: list[str]) -> Dictionary:
    key_counts = dictionary.counts
    if key_counts is not None:
        key_counts = np.append(key_counts, np.zeros(len(new_keys), np.int64))
    return Dictionary([*dictionary, *new_keys], key_counts)
