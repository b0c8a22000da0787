"""The compiled form of `ranking_loops`, and the evaluation of boosted trees."""

import numpy as np
from numba.extending import register_jitable

from kinvec.kernels import ranking_loops
from kinvec.kernels.compiler import jit_kernel
from kinvec.kernels.intrinsics import LANE_COUNT
from kinvec.kernels.memory import get_address
from kinvec.kernels.simd import (
    REGISTER_BYTES,
    advance_offset,
    load_vector,
    select_if_greater,
    splat_scalar,
    store_vector,
)
from kinvec.kernels.vector_math import axpby
from kinvec.typing import FloatArray, Int32Array

for _function in (
    ranking_loops.get_edge_range,
    ranking_loops.is_eligible,
    ranking_loops.append_candidate,
    ranking_loops.append_neighbors,
):
    register_jitable(_nrt=False, error_model="numpy", forceinline=True)(_function)

build_profiles = jit_kernel(ranking_loops.build_profiles)
select_candidates = jit_kernel(ranking_loops.select_candidates)
write_retrieval_features = jit_kernel(ranking_loops.write_retrieval_features)
write_graph_features = jit_kernel(ranking_loops.write_graph_features)
write_attribute_features = jit_kernel(ranking_loops.write_attribute_features)
write_similarity_features = jit_kernel(ranking_loops.write_similarity_features)
write_item_features = jit_kernel(ranking_loops.write_item_features)
write_history_features = jit_kernel(ranking_loops.write_history_features)
select_top_candidates = jit_kernel(ranking_loops.select_top_candidates)


@jit_kernel
def add_tree_scores(
    split_features: Int32Array,
    thresholds: FloatArray,
    children: Int32Array,
    leaf_values: FloatArray,
    features: FloatArray,
    candidate_counts: Int32Array,
    node_values: FloatArray,
    scores: FloatArray,
) -> None:
    """Add the output of each tree to `scores`; see `TreeEnsemble` for the arrays of the trees.

    A tree is evaluated from its last split to its root, for all of a query's candidates at once and
    without branches. `node_values` is scratch space with a row for each split, and one more. The
    arrays are C-contiguous, and the candidate axis is a multiple of 16 floats, at least 32.
    """
    split_count = split_features.shape[1]
    scratch, scratch_stride = get_address(node_values, 0), 4 * node_values.shape[1]
    left_leaf = get_address(node_values, split_count)
    right_leaf = left_leaf + REGISTER_BYTES
    feature_stride = 4 * features.shape[1] * features.shape[2]
    for query_index in range(len(candidate_counts)):
        row_bytes = (candidate_counts[query_index] + LANE_COUNT - 1) // LANE_COUNT * REGISTER_BYTES
        first_feature, query_scores = (
            get_address(features[0], query_index),
            get_address(scores, query_index),
        )
        for tree_index in range(len(split_features)):
            leaves = leaf_values[tree_index]
            for index in range(split_count):
                split_index = np.uint32(split_count - 1 - index)
                feature_address = (
                    first_feature + feature_stride * split_features[tree_index, split_index]
                )
                left_child, right_child = (
                    int(children[tree_index, split_index, 0]),
                    int(children[tree_index, split_index, 1]),
                )
                # A child's offsets are masked to 0 if it is a leaf, whose value is one vector.
                left_mask, right_mask = ~(left_child >> 31), ~(right_child >> 31)
                store_vector(
                    left_leaf, 0, splat_scalar(leaves[np.uint32(~left_child & ~left_mask)])
                )
                store_vector(
                    right_leaf, 0, splat_scalar(leaves[np.uint32(~right_child & ~right_mask)])
                )
                left_values = left_leaf + (
                    (scratch + scratch_stride * left_child - left_leaf) & left_mask
                )
                right_values = right_leaf + (
                    (scratch + scratch_stride * right_child - right_leaf) & right_mask
                )
                threshold, output = (
                    thresholds[tree_index, split_index],
                    scratch + scratch_stride * np.int64(split_index),
                )
                offset = 0
                while offset < row_bytes:
                    selected_values = select_if_greater(
                        load_vector(feature_address, offset),
                        threshold,
                        load_vector(right_values, offset & right_mask),
                        load_vector(left_values, offset & left_mask),
                    )
                    store_vector(output, offset, selected_values)
                    offset = advance_offset(offset)
            axpby(query_scores, np.float32(1), query_scores, np.float32(1), scratch, row_bytes)
