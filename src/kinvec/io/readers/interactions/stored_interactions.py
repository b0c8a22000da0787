"""Access to the events in a log or graph model, as a table that new events can be merged into."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from kinvec.data.dictionary import Dictionary
from kinvec.data.interactions import Histories, compute_run_ids, find_run_starts
from kinvec.io.readers.interactions.event_types import DEFAULT_WEIGHTS, EventType
from kinvec.io.readers.interactions.sessions import TYPE_COLUMNS
from kinvec.io.readers.interactions.weights import parse_event_weights
from kinvec.metadata import DataStats, ModelInfo
from kinvec.typing import BoolArray, Float64Array, FloatArray, Int32Array, Int64Array, NamedArrays

# Optional values of each event, which a model stores as "history.NAME". "basket" and "visit" are
# hashes of ids, or 0. "quantity" is the purchased quantity, and "purchase_weight" is its part of
# the event's weight; where they are absent, both equal the weight.
DETAIL_COLUMNS = ("time", "basket", "visit", "quantity", "purchase_weight", *TYPE_COLUMNS)

# Files from earlier releases store no timestamps. Their events get synthetic ones, which increase
# from `_SYNTHETIC_TIME_START` and so retain their order before every real timestamp.
_SYNTHETIC_TIME_START = -(2.0**50)
MIN_REAL_TIME = -(2.0**48)


@dataclass(frozen=True)
class StoredInteractions:
    """The item dictionary, arrays and metadata of a log or graph model."""

    items: Dictionary
    arrays: NamedArrays
    info: ModelInfo

    @property
    def read_stats(self) -> DataStats:
        """The column roles, options and counts of the model's latest training data."""
        return self.info["data"]

    @property
    def is_graph(self) -> bool:
        """Whether the events are the edges of a graph."""
        return self.info["kind"] == "graph"

    @property
    def is_undirected_graph(self) -> bool:
        """Whether each edge is stored as two events, one in each direction."""
        return self.is_graph and not self.info["directed"]

    @property
    def has_timestamps(self) -> bool:
        """Whether the times are Unix seconds instead of step numbers."""
        return bool(self.info["rule"]["clock"])

    @cached_property
    def users(self) -> Dictionary:
        """The user dictionary. In a graph, it has the same keys as `items`."""
        return Dictionary.from_arrays(self.arrays, "users.")

    @cached_property
    def _histories(self) -> Histories:
        return Histories.from_arrays(self.arrays)

    @cached_property
    def _is_positive(self) -> BoolArray:
        return np.asarray(self.arrays["history.visits"] >= 0)

    def count_item_events(self) -> Int64Array:
        """Return the number of positive events of each item."""
        return np.bincount(self._histories.rows[self._is_positive], minlength=len(self.items))

    def count_recent_events(self) -> Float64Array:
        """Return each item's recent event count at training time.

        The array "popularity" stores these counts as fractions. If `read_stats` lacks their total,
        it is estimated from an item without a recent event, whose count equals its fraction of all
        events.
        """
        popularity_fractions, event_counts = (
            self.arrays["popularity"].astype(np.float64),
            self.count_item_events(),
        )
        estimated_total = np.max(
            event_counts / event_counts.sum() / popularity_fractions.clip(1e-30)
        )
        return np.asarray(
            popularity_fractions * self.read_stats.get("recent_events", estimated_total)
        )

    def get_excluded_pairs(self) -> pl.DataFrame:
        """Return the "user" and "item" rows of dislikes, low ratings and returned items."""
        pair_columns = {
            "user": self._histories.compute_sequence_ids(),
            "item": self._histories.rows,
        }
        return pl.DataFrame(pair_columns).filter(~self._is_positive)

    def get_events(self, gap: float | None) -> pl.DataFrame:
        """Return the positive events in stored order, with the columns of `create_event_frame`.

        Columns that an earlier release did not store are synthesized, such that `arrange_events`
        with `gap` restores the stored baskets and sessions.
        """
        histories, is_positive = self._histories, self._is_positive
        sequence_ids = histories.compute_sequence_ids()[is_positive]
        weights = histories.weights[is_positive]
        event_details = {
            name: self.arrays[f"history.{name}"][is_positive]
            for name in DETAIL_COLUMNS
            if f"history.{name}" in self.arrays
        }
        column_roles, is_anonymous = self.read_stats["columns"], sequence_ids >= len(self.users)
        is_basket_start = find_run_starts(sequence_ids, histories.ages[is_positive])
        is_session_start = find_run_starts(self.arrays["history.visits"][is_positive])
        if "time" in column_roles and "time" not in event_details:
            basket_step, session_step = (gap / 2, 2 * gap + 1) if gap else (1.0, 1.0)
            time_steps = np.where(is_session_start, session_step, basket_step * is_basket_start)
            event_details["time"] = _SYNTHETIC_TIME_START + time_steps.cumsum()
        if "basket" in column_roles and "basket" not in event_details:
            event_details["basket"] = compute_run_ids(is_basket_start).astype(np.int64) + 1
        if "visit" in column_roles and "visit" not in event_details:
            is_start = np.where(is_anonymous, find_run_starts(sequence_ids), is_session_start)
            event_details["visit"] = compute_run_ids(is_start).astype(np.int64) + 1
        if "event" in column_roles and "quantity" not in event_details:
            purchase_weight = np.float32(self._get_purchase_weight())
            event_details["quantity"] = weights // purchase_weight
            event_details["purchase_weight"] = event_details["quantity"] * purchase_weight
        user_rows = np.where(is_anonymous, np.int32(-1), sequence_ids)
        item_rows = histories.rows[is_positive]
        return create_event_frame(user_rows, item_rows, weights, event_details, is_new=False)

    def _get_purchase_weight(self) -> float:
        """Return the weight of one purchase: the largest of any explicit event weights."""
        event_weights = self.read_stats.get("options", {}).get("event_weights")
        if event_weights is None:
            return DEFAULT_WEIGHTS[EventType.PURCHASE]
        return max(parse_event_weights(event_weights).values())


def create_event_frame(
    user_rows: Int32Array,
    item_rows: Int32Array,
    weights: FloatArray,
    details: NamedArrays,
    is_new: bool,
) -> pl.DataFrame:
    """Return a frame with one row per event, including the columns in `details`.

    "user" is -1 for an anonymous event. "quantity" and "purchase_weight" default to `weights`.
    "new_count" is 1 if `is_new`, and is summed when events are merged.
    """
    columns = {
        "user": user_rows,
        "item": item_rows,
        "weight": weights,
        "quantity": weights,
        "purchase_weight": weights,
        "new_count": np.full(len(item_rows), is_new, np.int32),
    }
    return pl.DataFrame(columns | dict(details))
