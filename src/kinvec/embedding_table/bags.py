"""Validation and pooling weights for bags: variable-length groups of ids."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kinvec.errors import InputError
from kinvec.typing import BoolArray, FloatArray, Int32Array
from kinvec.validation import check_choice

POOLING_MODES = ("sum", "mean")


class Bags(NamedTuple):
    """The pooling arguments of `Table.lookup_bags` and `Table.update_bags`."""

    offsets: ArrayLike
    weights: ArrayLike | None
    mode: str


class BagWeights(NamedTuple):
    """For each id, the index of its bag and the coefficient of its embedding in that bag."""

    bag_indices: Int32Array
    coefficients: FloatArray


NO_POOLING = BagWeights(np.zeros(0, np.int32), np.zeros(0, np.float32))


def compute_bag_weights(bags: Bags, is_known: BoolArray) -> BagWeights:
    """Validate `bags`, and return its weights. A mean covers only the ids where `is_known`."""
    check_choice("mode", bags.mode, POOLING_MODES)
    id_count = len(is_known)
    bag_offsets = np.append(np.asarray(bags.offsets, np.int64), id_count)
    if bag_offsets[0] != 0 or (np.diff(bag_offsets) < 0).any():
        raise InputError(
            "`offsets` must start at 0, be non-decreasing, and not exceed the id count "
            f"{id_count:,}; got {np.array2string(bag_offsets[:-1], threshold=10)}."
        )
    bag_indices = np.repeat(np.arange(len(bag_offsets) - 1, dtype=np.int32), np.diff(bag_offsets))
    if bags.weights is None:
        weights = np.ones(id_count, np.float32)
    else:
        weights = np.array(bags.weights, np.float32)
    if weights.shape != (id_count,) or not np.isfinite(weights).all():
        raise InputError(
            f"`weights` must be finite and have shape ({id_count},), one per id; got shape "
            f"{weights.shape} with {np.count_nonzero(~np.isfinite(weights)):,} NaN or infinite "
            "values."
        )
    if bags.mode == "mean":
        weight_sums = np.bincount(bag_indices, weights * is_known)[bag_indices]
        weights = np.divide(
            weights, weight_sums, out=np.zeros_like(weights), where=weight_sums != 0
        )
    return BagWeights(bag_indices, weights)
