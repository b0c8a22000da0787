"""NumPy references for the Triton kernels that have no CPU counterpart."""

import itertools

import numpy as np

from tests.support.oracles import UINT64_MASK, draw_integer, generate_bits, iterate_alias_samples


def compute_tile_gradients(task, rows, sequence_ids, seed, tile_shape, inputs, outputs):
    """Return the negated gradients of `inputs` and `outputs`, the loss and the prediction count.

    `tile_shape` holds the number of centers and of shared negatives in a tile.
    """
    inputs, outputs = inputs.astype(float), outputs.astype(float)
    input_updates, output_updates = np.zeros_like(inputs), np.zeros_like(outputs)
    centers_per_tile, shared_negative_count = tile_shape
    tile_count = -(-len(rows) // centers_per_tile)
    noise_samples = itertools.islice(
        iterate_alias_samples(task.noise_table, ~seed & UINT64_MASK),
        tile_count * shared_negative_count,
    )
    tile_negatives = np.reshape(list(noise_samples), (tile_count, shared_negative_count))
    loss, prediction_count = 0.0, 0
    for center_index, center_row in enumerate(rows):
        window_radius = 1 + draw_integer(generate_bits(seed, center_index), task.window)
        window = range(
            max(center_index - window_radius, 0), min(center_index + window_radius + 1, len(rows))
        )
        context_rows = [
            rows[i]
            for i in window
            if i != center_index and sequence_ids[i] == sequence_ids[center_index]
        ]
        negative_rows = tile_negatives[center_index // centers_per_tile]
        target_rows = np.append(center_row, negative_rows[negative_rows != center_row])
        label_signs = np.append(1, -np.ones(len(target_rows) - 1))
        weights = np.where(label_signs > 0, 1, task.negative_count / shared_negative_count)
        for input_rows in (
            [context_rows] if task.is_cbow and context_rows else [[row] for row in context_rows]
        ):
            hidden_vector = inputs[input_rows].mean(axis=0)
            margins = label_signs * (outputs[target_rows] @ hidden_vector)
            prediction_errors = weights * label_signs / (1 + np.exp(margins))
            np.add.at(input_updates, input_rows, prediction_errors @ outputs[target_rows])
            np.add.at(output_updates, target_rows, prediction_errors[:, None] * hidden_vector)
            loss += weights @ np.logaddexp(0, -margins)
            prediction_count += 1
    return input_updates, output_updates, loss, prediction_count
