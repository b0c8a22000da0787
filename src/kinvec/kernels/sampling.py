"""Random sampling: token subsampling, context windows, shuffles and negative samples.

The generator is counter-based: a value depends only on a seed and a counter, and not on which
thread draws it or in what order.
"""

import numpy as np
from numpy.typing import NDArray

from kinvec.kernels.compiler import jit_inline, jit_kernel
from kinvec.kernels.value_types import Integer, Seed
from kinvec.typing import Float64Array, Int32Array, Int64Array, UInt32Array


@jit_inline
def generate_bits(seed: Seed, counter: Integer) -> np.uint64:
    """Return the 64-bit output at index `counter` of the SplitMix64 generator with `seed`."""
    state = np.uint64(seed) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@jit_inline
def draw_integer(random_bits: np.uint64, limit: Integer) -> np.uint64:
    """Map the high 32 bits of `random_bits` to `[0, limit)` by multiply-shift reduction."""
    return ((random_bits >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32)


def compute_thresholds(probabilities: Float64Array) -> UInt32Array:
    """Convert `probabilities` to thresholds on 31 random bits, where 0 and 1 are both exact."""
    return np.round(np.clip(probabilities, 0, 1) * 2**31).astype(np.uint32)


@jit_inline
def _is_below_threshold(random_bits: np.uint64, threshold: np.uint32) -> bool:
    return (random_bits & np.uint64(2**31 - 1)) < threshold  # type: ignore[return-value]


def build_alias_table(weights: Float64Array) -> UInt32Array:
    """Return Walker's alias table for `weights`: a threshold and an alias for each slot."""
    probabilities = weights * (len(weights) / weights.sum())
    aliases = np.arange(len(weights))
    _assign_aliases(probabilities, np.argsort(probabilities, kind="stable"), aliases)
    return np.stack([compute_thresholds(probabilities), aliases.astype(np.uint32)], axis=1)


@jit_kernel
def _assign_aliases(
    probabilities: Float64Array, order: NDArray[np.intp], aliases: NDArray[np.intp]
) -> None:
    """Assign each underfull slot an overfull alias. `order` sorts `probabilities` ascending."""
    low_index, high_index = 0, len(order) - 1
    while low_index < high_index:
        if probabilities[order[high_index]] < 1:
            underfull_slot = order[high_index]
            high_index -= 1
        else:
            underfull_slot = order[low_index]
            low_index += 1
        aliases[underfull_slot] = order[high_index]
        probabilities[order[high_index]] -= 1 - probabilities[underfull_slot]


@jit_inline
def draw_from_alias_table(
    table: UInt32Array, seed: Seed, sample_count: int, out: Int32Array
) -> None:
    """Fill `out[:count]` with samples from the alias `table`."""
    for i in range(sample_count):
        random_bits = generate_bits(seed, i)
        slot_index = draw_integer(random_bits, len(table))
        alias = np.uint64(table[slot_index, 1])
        # Branchless, because a branch on a random bit is unpredictable.
        out[i] = alias + (slot_index - alias) * np.uint64(
            _is_below_threshold(random_bits, table[slot_index, 0])
        )


@jit_kernel
def shuffle_segments(values: Int32Array, offsets: Int64Array, seed: int) -> None:
    """Apply a Fisher-Yates shuffle to each `values[offsets[i]:offsets[i + 1]]` in place."""
    for segment_index in range(len(offsets) - 1):
        start = offsets[segment_index]
        for i in range(start + 1, offsets[segment_index + 1]):
            j = start + np.int64(draw_integer(generate_bits(seed, i), i - start + 1))
            values[i], values[j] = values[j], values[i]


@jit_inline
def find_sequence(sequence_offsets: Int64Array, position: int) -> int:
    """Return the index of the sequence that contains the token at `position`."""
    low, high = 0, len(sequence_offsets) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if sequence_offsets[middle] <= position:
            low = middle
        else:
            high = middle
    return low


@jit_inline
def sample_windows(
    token_indices: Int32Array,
    sequence_offsets: Int64Array,
    start: int,
    stop: int,
    keep_thresholds: UInt32Array,
    min_radius: int,
    window: int,
    seed: Seed,
    rows: Int32Array,
    window_bounds: Int32Array,
) -> int:
    """Subsample `token_indices[start:stop]` into `rows`, and return the retained token count.

    `keep_thresholds` is indexed by dictionary index. The context window of `rows[i]` is
    `rows[window_bounds[i, 0]:window_bounds[i, 1]]`; it includes i and lies within one sequence. Its
    radius is uniform in `[1, window]`, then clamped to at least `min_radius`. The only retained
    token of a sequence has no context, and is dropped.
    """
    token_count = 0
    sequence_index = find_sequence(sequence_offsets, start)
    while start < stop:
        sequence_index += 1
        end = min(sequence_offsets[sequence_index], stop)
        first_token = token_count
        for position in range(start, end):
            dictionary_index = token_indices[np.uint64(position)]
            random_bits = generate_bits(seed, position)
            rows[np.uint64(token_count)] = dictionary_index - 1
            window_bounds[np.uint64(token_count), 0] = draw_integer(random_bits, window)
            token_count += _is_below_threshold(
                random_bits, keep_thresholds[np.uint32(dictionary_index)]
            )
        if token_count == first_token + 1:
            token_count = first_token
        for i in range(first_token, token_count):
            radius = max(1 + window_bounds[np.uint64(i), 0], min_radius)
            window_bounds[np.uint64(i), 0] = max(first_token, i - radius)
            window_bounds[np.uint64(i), 1] = min(token_count, i + radius + 1)
        start = end
    return token_count
