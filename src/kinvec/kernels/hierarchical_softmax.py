"""Hierarchical softmax: the internal nodes on a word's path are the targets of training tiles."""

from typing import NamedTuple

import numpy as np

from kinvec.kernels.aligned_matrix import Replica, get_row_address
from kinvec.kernels.compiler import jit_inline
from kinvec.kernels.memory import gather_int64, get_address
from kinvec.kernels.negative_sampling import (
    TARGETS_PER_TILE,
    PendingTile,
    get_input_lane_mask,
    train_tile,
)
from kinvec.kernels.simd import select_by_mask
from kinvec.kernels.value_types import Address, AddressArray, FloatVector
from kinvec.typing import Int32Array, Int64Array

_PREFETCH_DISTANCE = 6  # in tiles


class TreeWorkspace(NamedTuple):
    """One thread's view of the Huffman tree, with scratch memory for the current span.

    A word's path is divided into segments of eight integers: six node indices, padded with -1, a
    bitmask of the valid nodes, and a bitmask of the nodes where the path takes the first child.
    """

    nodes: Replica
    path_segments: Int32Array
    path_offsets: Int64Array  # the start of each word in `path_segments`
    tiles: AddressArray  # the segments of the span's tokens, with node addresses instead of indices
    tile_offsets: Int64Array  # the start of each token in `tiles`


def create_tree_workspace(
    nodes: Replica, path_segments: Int32Array, path_offsets: Int64Array, max_tokens: int
) -> TreeWorkspace:
    """Return a workspace for spans of up to `max_tokens` tokens."""
    max_tiles = max_tokens * np.diff(path_offsets).max() + _PREFETCH_DISTANCE
    tiles = np.zeros((max_tiles, TARGETS_PER_TILE + 2), np.intp)
    tile_offsets = np.zeros(max_tokens + 1, np.int64)
    return TreeWorkspace(nodes, path_segments, path_offsets, tiles, tile_offsets)


@jit_inline
def resolve_paths(
    tree: TreeWorkspace, word_rows: Int32Array, token_count: int, zero_row: Address
) -> None:
    """Fill `tree.tiles` with the paths of `word_rows[:token_count]`."""
    tile_count = 0
    for i in range(token_count):
        for segment_index in range(
            tree.path_offsets[word_rows[i]], tree.path_offsets[word_rows[i] + 1]
        ):
            segment, tile = tree.path_segments[segment_index], tree.tiles[tile_count]
            for k in range(TARGETS_PER_TILE):
                tile[k] = (
                    get_row_address(tree.nodes, max(segment[k], 0)) if segment[k] >= 0 else zero_row
                )
            for k in range(TARGETS_PER_TILE, TARGETS_PER_TILE + 2):
                tile[k] = segment[k] | segment[k] << TARGETS_PER_TILE
            tile_count += 1
        tree.tile_offsets[i + 1] = tile_count


@jit_inline
def train_hierarchical_softmax(
    pending_tile: PendingTile,
    input_addresses: tuple[Address, Address],
    tree: TreeWorkspace,
    token_index: int,
    learning_rate: np.float32,
    prefetch_address: Address,
) -> FloatVector:
    """Train two `input_addresses` to predict each branch on the path of `token_index`.

    The second input may be the zero row. Returns the loss as a wide vector.
    """
    input_lanes = get_input_lane_mask(pending_tile, input_addresses)
    loss = select_by_mask(0, 0.0, 0.0)
    for tile_index in range(
        tree.tile_offsets[np.uint64(token_index)], tree.tile_offsets[np.uint64(token_index + 1)]
    ):
        tile_address = get_address(tree.tiles, np.uint64(tile_index))
        prefetch_tile = get_address(tree.tiles, np.uint64(tile_index + _PREFETCH_DISTANCE))
        active_mask, positive_mask = gather_int64(tile_address, (6, 7))
        row_addresses = input_addresses + gather_int64(tile_address, (0, 0, 1, 2, 3, 4, 5))
        # The first nodes of a tile are the deepest, which are the least likely to be cached.
        prefetch_addresses = (prefetch_address,) + gather_int64(prefetch_tile, (0, 1, 2, 3))
        loss = loss + train_tile(
            pending_tile,
            row_addresses,
            active_mask & input_lanes,
            positive_mask,
            learning_rate,
            prefetch_addresses,
        )
    return loss
