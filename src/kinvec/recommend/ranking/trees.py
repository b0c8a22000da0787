"""Gradient-boosted regression trees, as arrays."""

from typing import NamedTuple

import numpy as np

from kinvec.errors import create_corruption_error
from kinvec.recommend.ranking.item_data import make_read_only
from kinvec.typing import Array, FloatArray, Int32Array, NamedArrays

_MAX_LEAF_VALUE = 1e6
_STORED_NAMES = "features", "thresholds", "children", "leaves"


class TreeEnsemble(NamedTuple):
    """Trees with equally many splits, of which split 0 is the root. Unused splits are unreachable.

    Attributes:
        split_features: The feature index of each tree and split.
        thresholds: A value above the split's threshold selects the second child.
        children: The two children of each split: a later split, or `~leaf`.
        leaf_values: The output of each tree and leaf.
    """

    split_features: Int32Array
    thresholds: FloatArray
    children: Int32Array
    leaf_values: FloatArray

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, feature_count: int) -> "TreeEnsemble":
        """Return the trees in `arrays`, or raise ModelFileError if they are not valid trees."""
        trees = cls(*(make_read_only(arrays[f"ranker.trees.{name}"]) for name in _STORED_NAMES))
        split_count, children = trees.split_features.shape[1], trees.children
        is_later_split = (children > np.arange(split_count)[:, None]) & (children < split_count)
        is_leaf = (children < 0) & (~children < trees.leaf_values.shape[1])
        is_valid = (
            (is_later_split | is_leaf).all(axis=(1, 2))
            & (trees.split_features.view(np.uint32) < feature_count).all(axis=1)
            & (np.abs(trees.leaf_values) < _MAX_LEAF_VALUE).all(axis=1)
            & (split_count > 0)
        )
        if not is_valid.all():
            raise create_corruption_error(
                f"each tree in 'ranker.trees' must have a split, features below {feature_count}, "
                "children that are leaves or later splits, and leaf values within "
                f"±{_MAX_LEAF_VALUE:g}; got an invalid tree at index {is_valid.argmin()}"
            )
        return trees

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays under their stored names."""
        names = (f"ranker.trees.{name}" for name in _STORED_NAMES)
        return dict(zip(names, self, strict=True))

    def add_scores(self, features: FloatArray, scores: FloatArray) -> None:
        """Add each tree's output for `features`, whose first axis is the feature, to `scores`.

        This is the NumPy form of `kernels.ranking.add_tree_scores`, with the same rounding.
        """
        tree_indices = np.arange(len(self.children))[:, None]
        columns = features.reshape(len(features), -1)
        column_indices = np.arange(columns.shape[1])
        nodes = np.zeros((len(tree_indices), len(column_indices)), np.int32)
        while (is_split := nodes >= 0).any():
            splits = tree_indices, nodes.clip(0)
            values = columns[self.split_features[splits], column_indices]
            branches = (values > self.thresholds[splits]).view(np.uint8)
            np.copyto(nodes, self.children[*splits, branches], where=is_split)
        for outputs in self.leaf_values[tree_indices, ~nodes]:
            scores += outputs.reshape(scores.shape)
