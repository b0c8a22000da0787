"""Random walks on a weighted graph, with node2vec's second-order bias by rejection sampling."""

from typing import NamedTuple

import numpy as np

from kinvec.kernels.compiler import jit_inline, jit_kernel
from kinvec.kernels.sampling import draw_integer, generate_bits
from kinvec.kernels.value_types import Integer, Scalar, Seed
from kinvec.typing import Float64Array, Int32Array, Int64Array

_MAX_PROPOSALS = 64  # after this many rejections, a step is sampled by a scan of the neighbors


class WalkGraph(NamedTuple):
    """A CSR adjacency matrix with sorted rows, and node2vec's bias parameters."""

    offsets: Int64Array
    neighbors: Int32Array
    cumulative_weights: Float64Array  # prefix sums within each row; empty if unweighted
    inverse_p: float  # the bias of returning to the previous node
    inverse_q: float  # the bias of a node that is not adjacent to the previous node


@jit_inline
def _draw_uniform(random_bits: np.uint64) -> Scalar:
    return (random_bits >> np.uint64(11)) * 2.0**-53


@jit_inline
def _find_upper_bound(
    values: Int32Array | Float64Array, start: int, end: int, value: Integer | Scalar
) -> int:
    """Return the first index in `start:end` whose element exceeds `value`, else `end - 1`."""
    length = end - start
    while length > 1:
        half_length = length >> 1
        start += half_length * (values[np.uint64(start + half_length - 1)] <= value)
        length -= half_length
    return start


@jit_inline
def _compute_search_bias(graph: WalkGraph, previous_node: Integer, node: Integer) -> float:
    """Return node2vec's search bias for a transition to `node`, given `previous_node`."""
    if node == previous_node:
        return graph.inverse_p
    if graph.inverse_q == 1:
        return 1.0
    start, end = graph.offsets[previous_node], graph.offsets[previous_node + 1]
    neighbor_index = _find_upper_bound(graph.neighbors, start, end, node - 1)  # type: ignore[arg-type]
    is_adjacent = graph.neighbors[neighbor_index] == node
    return 1.0 if is_adjacent else graph.inverse_q


@jit_inline
def _propose_neighbor(graph: WalkGraph, start: int, end: int, random_bits: np.uint64) -> np.int64:
    """Sample one of `graph.neighbors[start:end]` in proportion to its edge weight."""
    edge_index: Integer
    if len(graph.cumulative_weights):
        edge_index = _find_upper_bound(
            graph.cumulative_weights,
            start,
            end,
            _draw_uniform(random_bits) * graph.cumulative_weights[end - 1],
        )
    else:
        edge_index = start + np.int64(draw_integer(random_bits, end - start))
    return np.int64(graph.neighbors[edge_index])


@jit_inline
def _sample_next_node(
    graph: WalkGraph, previous_node: Integer, start: int, end: int, seed: Seed
) -> np.int64:
    """Sample one of `graph.neighbors[start:end]`. `previous_node` is -1 on the first step."""
    max_bias = max(graph.inverse_p, graph.inverse_q, 1.0)
    min_bias = min(graph.inverse_p, graph.inverse_q, 1.0)
    for attempt_index in range(_MAX_PROPOSALS):
        node = _propose_neighbor(graph, start, end, generate_bits(seed, 2 * attempt_index))
        threshold = _draw_uniform(generate_bits(seed, 2 * attempt_index + 1)) * max_bias
        if (
            previous_node < 0
            or threshold < min_bias
            or threshold < _compute_search_bias(graph, previous_node, node)
        ):
            return node
    total_weight = 0.0
    for edge_index in range(start, end):  # weighted reservoir sampling
        edge_weight = 1.0
        if len(graph.cumulative_weights):
            edge_weight = graph.cumulative_weights[edge_index] - (
                graph.cumulative_weights[edge_index - 1] if edge_index > start else 0.0
            )
        edge_weight *= _compute_search_bias(graph, previous_node, graph.neighbors[edge_index])
        total_weight += edge_weight
        if _draw_uniform(generate_bits(~seed, edge_index)) * total_weight <= edge_weight:
            node = graph.neighbors[edge_index]
    return node


@jit_kernel
def generate_walks(graph: WalkGraph, start_nodes: Int32Array, seed: int, out: Int32Array) -> None:
    """Fill `out[i]` with a walk from `start_nodes[i]`, as dictionary indices (node plus one).

    A walk that reaches a node without outgoing edges is padded with 0.
    """
    previous_node: Integer
    for i in range(len(start_nodes)):
        previous_node, node = -1, np.int64(start_nodes[i])
        out[i, 0] = node + 1
        for position in range(1, out.shape[1]):
            start, end = graph.offsets[node], graph.offsets[node + 1]
            if start == end:
                out[i, position] = 0
                continue
            step_seed = generate_bits(seed, i * out.shape[1] + position)
            previous_node, node = (
                node,
                _sample_next_node(graph, previous_node, start, end, step_seed),
            )
            out[i, position] = node + 1
