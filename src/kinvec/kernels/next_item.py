"""Next-item training kernels, which run before, between and after a batch's BLAS products.

An example is one event. Its query is a weighted sum of the item embeddings in the preceding
baskets, with dropout, scaled to the norm `1 / temperature`. An item's logit is the dot product of
the query and its normalized embedding, plus its bias. The loss is a sampled softmax over the
positive item and negatives shared by the batch. The optimizer is row-wise Adagrad, so a step
updates only the rows that the batch uses.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinvec.kernels.aligned_matrix import create_aligned_matrix
from kinvec.kernels.compiler import jit_inline, jit_kernel
from kinvec.kernels.memory import get_address
from kinvec.kernels.sampling import draw_from_alias_table, draw_integer, generate_bits
from kinvec.kernels.simd import (
    advance_offset,
    load_vector,
    select_if_greater,
    splat_scalar,
    store_vector,
    sum_lanes,
)
from kinvec.kernels.value_types import Address, Scalar, Seed
from kinvec.kernels.vector_math import (
    approximate_exp,
    axpby,
    compute_dot,
    fill_row,
    multiply_rows,
    prefetch_row,
)
from kinvec.typing import FloatArray, Int32Array, Int64Array, UInt32Array

MAX_ITEMS_PER_BASKET = 16  # sampled from the latest basket; the limit decreases with basket age
_EPSILON = np.float32(1e-12)
# The columns of `NextItemNetwork.item_scalars`.
BIAS_COLUMN, BIAS_ACCUMULATOR_COLUMN, ROW_ACCUMULATOR_COLUMN, LOG_EXPECTED_COUNT_COLUMN = range(4)


class BasketEvents(NamedTuple):
    """Interactions grouped into baskets, in sequence order."""

    item_rows: Int32Array  # the item of each event
    basket_ids: Int32Array  # the basket of each event
    basket_offsets: Int64Array  # the first event of each basket, then the event count
    basket_positions: Int32Array  # the position of each basket in its sequence


class NextItemNetwork(NamedTuple):
    """The parameters, optimizer state and hyperparameters of a next-item model."""

    embeddings: FloatArray
    item_scalars: FloatArray  # the bias, two Adagrad accumulators and the logQ correction
    position_weights: FloatArray  # for each basket age: its weight and its Adagrad accumulator
    noise_table: UInt32Array  # the alias table of the negative sampling distribution
    dropout_masks: FloatArray  # precomputed rows of 0 and 1; each example samples one
    dropout: float
    inverse_temperature: float
    learning_rate: float
    bias_learning_rate: float

    def get_parameters(self) -> dict[str, FloatArray]:
        """Return the arrays that training changes, by their names in a checkpoint."""
        return {
            "table": self.embeddings,
            "extras": self.item_scalars,
            "positions": self.position_weights,
        }


class ContextBatch(NamedTuple):
    """The context items of each example in a batch, padded to a common length."""

    entries: Int32Array  # (example, slot, 2): the item row and the basket age
    weights: FloatArray  # (example, slot): excludes the position weight
    lengths: Int32Array


def count_context_slots(window: int) -> int:
    """Return the maximum number of items in a context of `window` baskets."""
    return sum(max(MAX_ITEMS_PER_BASKET // (basket_age + 1), 2) for basket_age in range(window))


def create_context_batch(batch_size: int, window: int) -> ContextBatch:
    """Return buffers for `batch_size` contexts of up to `window` baskets."""
    slot_count = count_context_slots(window)
    return ContextBatch(
        entries=np.zeros((batch_size, slot_count, 2), np.int32),
        weights=np.zeros((batch_size, slot_count), np.float32),
        lengths=np.zeros(batch_size, np.int32),
    )


class BatchWorkspace(NamedTuple):
    """One thread's scratch memory for a training step."""

    queries: FloatArray
    query_gradients: FloatArray
    negative_vectors: FloatArray  # normalized embeddings
    negative_gradients: FloatArray
    scores: FloatArray  # (example, negative): dot products, then the gradients of the logits
    negative_rows: Int32Array
    negative_scalars: FloatArray  # (3, negative): logit offset, inverse norm, bias gradient
    contexts: ContextBatch
    example_rows: Int32Array  # (example, 2): the positive item and the dropout mask
    # (example, 3): the query's scale, and the positive's inverse norm and logit gradient.
    example_scalars: FloatArray
    scratch_row: FloatArray
    position_gradients: FloatArray
    # Linked lists of each item's occurrences in `negative_rows`, terminated by -1.
    last_negative_indices: NDArray[np.int16]  # indexed by item row
    previous_negative_indices: NDArray[np.int16]  # indexed by negative


def create_batch_workspace(
    batch_size: int, negative_count: int, dim: int, window: int, item_count: int
) -> BatchWorkspace:
    """Return a workspace for `batch_size` examples that share `negative_count` negatives."""
    negative_scalars = create_aligned_matrix(3, negative_count)
    negative_scalars[0] = -1e4  # masks the padding columns out of the softmax
    return BatchWorkspace(
        queries=create_aligned_matrix(batch_size, dim),
        query_gradients=create_aligned_matrix(batch_size, dim),
        negative_vectors=create_aligned_matrix(negative_count, dim),
        negative_gradients=create_aligned_matrix(negative_count, dim),
        scores=create_aligned_matrix(batch_size, negative_count),
        negative_rows=np.zeros(negative_count, np.int32),
        negative_scalars=negative_scalars,
        contexts=create_context_batch(batch_size, window),
        example_rows=np.zeros((batch_size, 2), np.int32),
        example_scalars=np.zeros((batch_size, 3), np.float32),
        scratch_row=create_aligned_matrix(1, dim),
        position_gradients=np.zeros(window, np.float32),
        last_negative_indices=np.full(item_count, -1, np.int16),
        previous_negative_indices=np.zeros(negative_count, np.int16),
    )


@jit_inline
def _sample_context(
    events: BasketEvents,
    event_index: int,
    window: int,
    dropout: float,
    seed: Seed,
    out: ContextBatch,
    example_index: int,
) -> int:
    """Write the context of `event_index` to row `example_index` of `out`, and return its length."""
    basket_id, context_length, candidate_count = events.basket_ids[event_index], 0, 0
    basket_position = events.basket_positions[basket_id]
    for basket_age in range(max(min(basket_position, window), 1)):
        source_basket = basket_id - basket_age - 1 if basket_position else basket_id
        start = events.basket_offsets[source_basket]
        basket_size = events.basket_offsets[source_basket + 1] - start - (basket_position == 0)
        sample_size = (
            min(basket_size, max(MAX_ITEMS_PER_BASKET // (basket_age + 1), 2))
            if basket_size > 2
            else basket_size
        )
        weight = (
            np.float32(math.sqrt(basket_size) / sample_size) if basket_size > 1 else np.float32(1)
        )
        sample_offset = (
            np.int64(draw_integer(generate_bits(seed, -1 - basket_age), basket_size))
            if sample_size < basket_size
            else 0
        )
        for i in range(sample_size):
            source_index = start + (
                (i * basket_size + sample_offset) // sample_size if sample_size < basket_size else i
            )
            source_index += basket_position == 0 and source_index >= event_index
            out.entries[example_index, context_length, 0] = events.item_rows[source_index]
            out.entries[example_index, context_length, 1] = basket_age
            out.weights[example_index, context_length] = weight
            candidate_count += 1
            uniform_sample = draw_integer(generate_bits(seed, candidate_count), 1 << 16)
            context_length += uniform_sample >= dropout * (1 << 16)  # type: ignore[assignment]
    return max(context_length, 1)  # if every item was dropped, slot 0 still holds the last one


@jit_kernel
def sample_contexts(
    events: BasketEvents,
    event_indices: Int32Array,
    window: int,
    dropout: float,
    seed: int,
    out: ContextBatch,
) -> None:
    """Sample a context from the `window` baskets before each of `event_indices`.

    The context of an event in the first basket of a sequence is the other items of that basket.
    """
    for example_index, event_index in enumerate(event_indices):
        out.lengths[example_index] = _sample_context(
            events,
            event_index,
            window,
            dropout,
            generate_bits(seed, example_index),
            out,
            example_index,
        )


@jit_inline
def _compute_inverse_norm(row_address: Address, row_bytes: int) -> np.float32:
    norm: np.float32 = np.sqrt(compute_dot(row_address, row_address, row_bytes) + _EPSILON)
    return np.float32(1) / norm


@jit_kernel
def gather_batch(
    events: BasketEvents,
    network: NextItemNetwork,
    event_indices: Int32Array,
    seed: int,
    batch: BatchWorkspace,
) -> None:
    """Compute the queries of `event_indices`, and sample and normalize the batch's negatives."""
    row_bytes = network.embeddings.strides[0]
    example_rows = batch.example_rows
    contexts = batch.contexts
    draw_from_alias_table(network.noise_table, ~seed, len(batch.negative_rows), batch.negative_rows)
    sample_contexts(
        events, event_indices, len(network.position_weights), network.dropout, seed, batch.contexts
    )
    for i in range(len(event_indices)):
        example_rows[i, 0], example_rows[i, 1] = (
            events.item_rows[event_indices[i]],
            draw_integer(generate_bits(seed, i), len(network.dropout_masks)),
        )
        prefetch_index = min(i + 2, len(event_indices) - 1)
        for slot_index in range(contexts.lengths[prefetch_index]):
            prefetch_row(
                get_address(network.embeddings, contexts.entries[prefetch_index, slot_index, 0]),
                row_bytes,
            )
        query_address = get_address(batch.queries, i)
        fill_row(query_address, 0.0, row_bytes)
        for slot_index in range(contexts.lengths[i]):
            weight = (
                contexts.weights[i, slot_index]
                * network.position_weights[contexts.entries[i, slot_index, 1], 0]
            )
            axpby(
                query_address,
                1.0,
                query_address,
                weight,
                get_address(network.embeddings, contexts.entries[i, slot_index, 0]),
                row_bytes,
            )
        multiply_rows(
            query_address,
            query_address,
            get_address(network.dropout_masks, example_rows[i, 1]),
            row_bytes,
        )
        batch.example_scalars[i, 0] = network.inverse_temperature * _compute_inverse_norm(
            query_address, row_bytes
        )
        axpby(
            query_address, batch.example_scalars[i, 0], query_address, 0.0, query_address, row_bytes
        )
    for j, item_row in enumerate(batch.negative_rows):
        prefetch_row(
            get_address(
                network.embeddings, batch.negative_rows[min(j + 4, len(batch.negative_rows) - 1)]
            ),
            row_bytes,
        )
        embedding_address = get_address(network.embeddings, item_row)
        batch.negative_scalars[0, j] = (
            network.item_scalars[item_row, BIAS_COLUMN]
            - network.item_scalars[item_row, LOG_EXPECTED_COUNT_COLUMN]
        )
        batch.negative_scalars[1, j] = _compute_inverse_norm(embedding_address, row_bytes)
        axpby(
            get_address(batch.negative_vectors, j),
            batch.negative_scalars[1, j],
            embedding_address,
            0.0,
            embedding_address,
            row_bytes,
        )


@jit_inline
def _mask_negative(batch: BatchWorkspace, scores: FloatArray, item_row: int) -> None:
    """Mask every occurrence of `item_row` among the negatives in one example's `scores`."""
    negative_index = batch.last_negative_indices[item_row]
    while negative_index >= 0:
        scores[negative_index], negative_index = (
            -1e4,
            batch.previous_negative_indices[negative_index],
        )


@jit_kernel
def compute_softmax_gradients(
    network: NextItemNetwork, example_count: int, batch: BatchWorkspace
) -> float:
    """Replace `batch.scores[:example_count]` with the logit gradients; return the summed loss."""
    row_bytes, score_bytes, loss = network.embeddings.strides[0], batch.scores.strides[0], 0.0
    logit_offsets = get_address(batch.negative_scalars, 0)
    bias_gradients = get_address(batch.negative_scalars, 2)
    contexts = batch.contexts
    fill_row(bias_gradients, 0.0, score_bytes)
    for j, item_row in enumerate(batch.negative_rows):
        batch.previous_negative_indices[j], batch.last_negative_indices[item_row] = (
            batch.last_negative_indices[item_row],
            j,
        )
    for i in range(example_count):
        prefetch_row(
            get_address(network.embeddings, batch.example_rows[min(i + 2, example_count - 1), 0]),
            row_bytes,
        )
        item_row = batch.example_rows[i, 0]
        embedding_address, example_scores = (
            get_address(network.embeddings, item_row),
            batch.scores[i],
        )
        batch.example_scalars[i, 1] = _compute_inverse_norm(embedding_address, row_bytes)
        positive_logit = (
            compute_dot(get_address(batch.queries, i), embedding_address, row_bytes)
            * batch.example_scalars[i, 1]
        )
        positive_logit += (
            network.item_scalars[item_row, BIAS_COLUMN]
            - network.item_scalars[item_row, LOG_EXPECTED_COUNT_COLUMN]
        )
        _mask_negative(batch, example_scores, item_row)
        for slot_index in range(contexts.lengths[i]):
            _mask_negative(batch, example_scores, contexts.entries[i, slot_index, 0])
        scores_address, odds_sum, offset = get_address(example_scores, 0), splat_scalar(0.0), 0
        while offset < score_bytes:
            log_odds = load_vector(scores_address, offset) + (
                load_vector(logit_offsets, offset) - positive_logit
            )
            odds = approximate_exp(select_if_greater(log_odds, 60.0, 60.0, log_odds))
            store_vector(scores_address, offset, odds)
            odds_sum = odds_sum + odds
            offset = advance_offset(offset)
        positive_probability, offset = np.float32(1) / (np.float32(1) + sum_lanes(odds_sum)), 0
        while offset < score_bytes:
            gradient = load_vector(scores_address, offset) * positive_probability
            store_vector(scores_address, offset, gradient)
            store_vector(bias_gradients, offset, load_vector(bias_gradients, offset) + gradient)
            offset = advance_offset(offset)
        batch.example_scalars[i, 2] = positive_probability - 1
        loss -= math.log(positive_probability)
    for item_row in batch.negative_rows:
        batch.last_negative_indices[item_row] = -1
    return loss


@jit_inline
def _update_embedding(
    network: NextItemNetwork, item_row: int, scale: Scalar, gradient: Address, squared_norm: float
) -> None:
    """Apply an Adagrad step with `scale * gradient`; `squared_norm` is that of `gradient`."""
    network.item_scalars[item_row, ROW_ACCUMULATOR_COLUMN] += scale * scale * squared_norm
    step_size = (
        -np.float32(network.learning_rate)
        * scale
        / np.sqrt(network.item_scalars[item_row, ROW_ACCUMULATOR_COLUMN] + _EPSILON)
    )
    embedding_address = get_address(network.embeddings, item_row)
    axpby(
        embedding_address,
        1.0,
        embedding_address,
        step_size,
        gradient,
        network.embeddings.strides[0],
    )


@jit_inline
def _update_target(
    network: NextItemNetwork,
    item_row: int,
    inverse_norm: float,
    scale: Scalar,
    gradient: Address,
    bias_gradient: float,
    scratch_row: Address,
) -> None:
    """Update the bias and embedding of `item_row`; `scale * gradient` is for its normalized vector.

    Backpropagation through the normalization keeps the component orthogonal to the embedding.
    """
    row_bytes, embedding_address = (
        network.embeddings.strides[0],
        get_address(network.embeddings, item_row),
    )
    axpby(
        scratch_row,
        1.0,
        gradient,
        -compute_dot(gradient, embedding_address, row_bytes) * inverse_norm * inverse_norm,
        embedding_address,
        row_bytes,
    )
    _update_embedding(
        network,
        item_row,
        scale * inverse_norm,
        scratch_row,
        compute_dot(scratch_row, scratch_row, row_bytes),
    )
    network.item_scalars[item_row, BIAS_ACCUMULATOR_COLUMN] += bias_gradient * bias_gradient
    step_size = np.float32(network.bias_learning_rate) / np.sqrt(
        network.item_scalars[item_row, BIAS_ACCUMULATOR_COLUMN] + _EPSILON
    )
    network.item_scalars[item_row, BIAS_COLUMN] -= step_size * bias_gradient


@jit_kernel
def apply_gradients(network: NextItemNetwork, example_count: int, batch: BatchWorkspace) -> None:
    """Backpropagate the gradients of `example_count` examples in `batch`; update `network`."""
    row_bytes = network.embeddings.strides[0]
    scratch_row = get_address(batch.scratch_row, 0)
    example_rows = batch.example_rows
    contexts = batch.contexts
    for i in range(example_count):
        prefetch_index = min(i + 1, example_count - 1)
        for slot_index in range(contexts.lengths[prefetch_index]):
            prefetch_row(
                get_address(network.embeddings, contexts.entries[prefetch_index, slot_index, 0]),
                row_bytes,
            )
        query_address, gradient_address = (
            get_address(batch.queries, i),
            get_address(batch.query_gradients, i),
        )
        item_row, query_scale = example_rows[i, 0], batch.example_scalars[i, 0]
        inverse_norm, logit_gradient = batch.example_scalars[i, 1], batch.example_scalars[i, 2]
        axpby(
            gradient_address,
            1.0,
            gradient_address,
            logit_gradient * inverse_norm,
            get_address(network.embeddings, item_row),
            row_bytes,
        )
        _update_target(
            network,
            item_row,
            inverse_norm,
            logit_gradient,
            query_address,
            logit_gradient,
            scratch_row,
        )
        axpby(
            gradient_address,
            1.0,
            gradient_address,
            -compute_dot(gradient_address, query_address, row_bytes)
            / network.inverse_temperature**2,
            query_address,
            row_bytes,
        )
        multiply_rows(
            gradient_address,
            gradient_address,
            get_address(network.dropout_masks, example_rows[i, 1]),
            row_bytes,
        )
        squared_norm = compute_dot(gradient_address, gradient_address, row_bytes)
        for slot_index in range(contexts.lengths[i]):
            context_item, basket_age = (
                contexts.entries[i, slot_index, 0],
                contexts.entries[i, slot_index, 1],
            )
            weight = query_scale * contexts.weights[i, slot_index]
            batch.position_gradients[basket_age] += weight * compute_dot(
                gradient_address, get_address(network.embeddings, context_item), row_bytes
            )
            _update_embedding(
                network,
                context_item,
                weight * network.position_weights[basket_age, 0],
                gradient_address,
                squared_norm,
            )
    for j, item_row in enumerate(batch.negative_rows):
        gradient_address, unit_scale = get_address(batch.negative_gradients, j), np.float32(1)
        _update_target(
            network,
            item_row,
            batch.negative_scalars[1, j],
            unit_scale,
            gradient_address,
            batch.negative_scalars[2, j],
            scratch_row,
        )
    for basket_age, position_gradient in enumerate(batch.position_gradients):
        network.position_weights[basket_age, 1] += position_gradient * position_gradient
        network.position_weights[basket_age, 0] -= (
            network.bias_learning_rate
            * position_gradient
            / np.sqrt(network.position_weights[basket_age, 1] + _EPSILON)
        )
        batch.position_gradients[basket_age] = 0
