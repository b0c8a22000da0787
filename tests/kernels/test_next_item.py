import itertools

import numpy as np
import pytest

from kinvec.algorithms.recommenders.next_item_cpu import train_batch
from kinvec.kernels.next_item import BIAS_COLUMN, LOG_EXPECTED_COUNT_COLUMN, gather_batch
from tests.support.kernel_inputs import create_next_item_inputs, iterate_contexts
from tests.support.recommender_oracles import build_context, compute_next_item_loss


def test_context_contains_the_preceding_baskets_and_excludes_the_target():
    rng, basket_sizes = np.random.default_rng(0), [3, 1, 4, 2, 1, 1, 2]
    baskets, events, network, batch = create_next_item_inputs(rng, basket_sizes, 8, 3, 5, 0.0)
    gather_batch(events, network, np.arange(sum(basket_sizes), dtype=np.int32), 1, batch)
    expected_contexts = [
        build_context(baskets, basket_index, item_index, window=3)
        for basket_index, basket_size in enumerate(basket_sizes)
        for item_index in range(basket_size)
    ]
    for actual, expected in zip(iterate_contexts(batch), expected_contexts, strict=True):
        assert np.allclose(actual, expected)


def test_subsampling_a_large_basket_preserves_its_total_weight():
    rng = np.random.default_rng(0)
    baskets, events, network, batch = create_next_item_inputs(rng, [49, 50], 8, 3, 5, 0.0)
    gather_batch(events, network, np.arange(49, 99, dtype=np.int32), 1, batch)
    contexts = np.array(list(itertools.islice(iterate_contexts(batch), 50)))
    assert contexts[..., 2].sum(axis=1) == pytest.approx(7)
    assert set(contexts[..., 0].ravel()) == set(baskets[0])


@pytest.mark.parametrize(
    ("dim", "window", "negative_count", "dropout"),
    [(3, 1, 1, 0.0), (40, 5, 16, 0.3), (128, 12, 70, 0.2)],
)
def test_training_step_matches_the_finite_difference_gradient(dim, window, negative_count, dropout):
    rng, basket_sizes = np.random.default_rng(dim), [2, 1, 1, 20, 3, 1, 1, 5]
    _, events, network, batch = create_next_item_inputs(
        rng, basket_sizes, dim, window, negative_count, dropout
    )
    parameters = [
        network.embeddings,
        network.item_scalars[:, BIAS_COLUMN],
        network.position_weights[:, 0],
    ]
    initial_parameters = [array.astype(float) for array in parameters]
    loss = train_batch(events, network, np.arange(sum(basket_sizes), dtype=np.int32), 7, batch)
    dropout_masks = network.dropout_masks[batch.example_rows[:, 1]]
    examples = list(zip(events.item_rows, iterate_contexts(batch), dropout_masks, strict=True))
    log_expected_counts = network.item_scalars[:, LOG_EXPECTED_COUNT_COLUMN]

    def compute_perturbed_loss(parameter_index, perturbation):
        arrays = list(initial_parameters)
        arrays[parameter_index] = arrays[parameter_index] + perturbation
        return compute_next_item_loss(
            *arrays, examples, batch.negative_rows, log_expected_counts, 5.0
        )

    assert loss == pytest.approx(compute_perturbed_loss(0, 0), rel=1e-4)
    for index, initial_value in enumerate(initial_parameters):
        gradient = (initial_value - parameters[index]) / 1e-4
        random_direction = rng.normal(size=initial_value.shape) * (initial_value != 0)
        for direction in gradient, random_direction:
            forward_loss = compute_perturbed_loss(index, 1e-6 * direction)
            backward_loss = compute_perturbed_loss(index, -1e-6 * direction)
            expected = (forward_loss - backward_loss) / 2e-6
            norm_product = np.linalg.norm(gradient) * np.linalg.norm(direction)
            tolerance = 0.01 * norm_product / direction.size**0.5 + 0.03
            assert np.sum(gradient * direction) == pytest.approx(expected, rel=0.01, abs=tolerance)
