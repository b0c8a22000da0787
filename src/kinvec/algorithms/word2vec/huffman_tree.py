"""The Huffman tree of hierarchical softmax, whose leaves are the words.

Row n of `children` holds the two children of internal node n: a higher node index, or `~row` for a
leaf. Node 0 is the root. A "slot" is an index into the flattened `children`.
"""

import numpy as np

from kinvec.errors import create_corruption_error
from kinvec.kernels.negative_sampling import TARGETS_PER_TILE
from kinvec.typing import Float64Array, Int32Array, Int64Array, IntArray


def build_huffman_tree(word_counts: Int64Array) -> Int32Array:
    """Return the `children` of the Huffman tree of `word_counts`. Frequent nodes have
    low indices.
    """
    leaf_order = np.argsort(word_counts, kind="stable")
    leaves, leaf_weights = (~leaf_order).tolist(), [*word_counts[leaf_order].tolist(), np.inf]
    # Nodes are created in ascending order of weight, and indexed in descending order.
    node_count = len(word_counts) - 1
    node_weights, children = [np.inf] * len(word_counts), []
    next_leaf = next_node = 0
    for new_node in range(node_count):
        merged_weight = 0.0
        for _ in range(2):
            if leaf_weights[next_leaf] <= node_weights[next_node]:
                children.append(leaves[next_leaf])
                merged_weight += leaf_weights[next_leaf]
                next_leaf += 1
            else:
                children.append(node_count - 1 - next_node)
                merged_weight += node_weights[next_node]
                next_node += 1
        node_weights[new_node] = merged_weight
    return np.array(children, np.int32).reshape(-1, 2)[::-1].copy()


def extend_huffman_tree(children: Int32Array, word_counts: Int64Array) -> Int32Array:
    """Add the new words of `word_counts` to the tree `children`, and preserve its internal nodes.

    Each new word becomes the sibling of a leaf whose depth is small for its count.
    """
    if not len(children):
        return build_huffman_tree(word_counts)
    _validate_tree(children)
    while (leaf_count := len(children) + 1) < len(word_counts):
        leaf_depths = np.bincount(_trace_paths(children)[0], minlength=leaf_count)
        split_costs = word_counts[:leaf_count] * 2.0**leaf_depths
        sibling_leaves = np.argsort(split_costs, kind="stable")[: len(word_counts) - leaf_count]
        sibling_slots = _find_slots(children)[0][sibling_leaves]
        new_leaves = leaf_count + np.arange(len(sibling_leaves))
        children = np.vstack(
            [children, np.column_stack([~sibling_leaves, ~new_leaves])], dtype=np.int32
        )
        children.ravel()[sibling_slots] = new_leaves - 1  # the indices of the new internal nodes
    return children


def _validate_tree(children: Int32Array) -> None:
    """Reject a stored tree that is malformed, because the kernels do no bounds checks."""
    nodes = np.arange(len(children))
    expected_children = np.concatenate([np.arange(-len(children) - 1, 0), nodes[1:]])
    if not (
        children.shape[1:] == (2,)
        and np.array_equal(np.sort(children, None), expected_children)
        and ((children < 0) | (children > nodes[:, None])).all()
    ):
        raise create_corruption_error(
            f"the array 'tree' must have shape (n, 2) and list each leaf and non-root node once, "
            f"after its parent; got shape {children.shape} with {len(np.unique(children)):,} "
            "distinct entries that do not form such a Huffman tree"
        )


def _find_slots(children: Int32Array) -> tuple[IntArray, IntArray]:
    """Return the slots in `children` of the leaves and the internal nodes; -1 for the root."""
    flat_children = children.ravel()
    is_leaf = flat_children < 0
    leaf_slots, node_slots = np.full((2, len(children) + 1), -1)
    leaf_slots[~flat_children[is_leaf]] = np.flatnonzero(is_leaf)
    node_slots[flat_children[~is_leaf]] = np.flatnonzero(~is_leaf)
    return leaf_slots, node_slots


def _trace_paths(children: Int32Array) -> Int32Array:
    """Return three rows, with the leaf, height and slot of each edge of every leaf-to-root path."""
    slots, node_slots = _find_slots(children)
    leaves, path_levels = np.arange(len(slots)), [np.zeros((3, 0), np.int32)]
    while len(leaves := leaves[slots >= 0]):
        slots = slots[slots >= 0]
        path_levels.append(
            np.array([leaves, np.full_like(leaves, len(path_levels) - 1), slots], np.int32)
        )
        slots = node_slots[slots // 2]
    return np.hstack(path_levels)


class HuffmanPaths:
    """Each word's leaf-to-root path, in the segments that `kernels.hierarchical_softmax` reads.

    A segment holds up to `TARGETS_PER_TILE` node indices, a bit mask of the lanes in use, and a bit
    mask of their labels.
    """

    def __init__(self, children: Int32Array) -> None:
        self.children = children
        leaves, edge_heights, slots = _trace_paths(children)
        self._edge_leaves, self._edge_nodes = leaves, slots // 2
        self.depths = np.bincount(leaves, minlength=len(children) + 1)
        self.segment_offsets = np.append(0, (-(-self.depths // TARGETS_PER_TILE)).cumsum())
        self.segments = np.full((self.segment_offsets[-1], TARGETS_PER_TILE + 2), -1, np.int32)
        segment_indices = self.segment_offsets[leaves] + edge_heights // TARGETS_PER_TILE
        lane_indices = edge_heights % TARGETS_PER_TILE
        self.segments[segment_indices, lane_indices] = self._edge_nodes
        for column, bits in enumerate([1, 1 - slots % 2], TARGETS_PER_TILE):
            bit_masks = np.bincount(segment_indices, bits << lane_indices, len(self.segments))
            self.segments[:, column] = bit_masks

    def sum_over_leaves(self, leaf_values: Float64Array) -> Float64Array:
        """Return, for each internal node, the sum of `leaf_values` over its subtree."""
        node_sums = np.bincount(self._edge_nodes, leaf_values[self._edge_leaves], len(leaf_values))
        return np.asarray(node_sums, np.float64)
