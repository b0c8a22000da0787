"""Training examples and the scorer of the models that predict an item from previous baskets."""

import numpy as np

from kinvec.algorithms.recommenders.event_weights import sample_repeat_counts
from kinvec.data.interactions import Interactions, compute_run_offsets, find_run_starts
from kinvec.errors import InputError
from kinvec.kernels.next_item import BasketEvents
from kinvec.recommend.scorers import Scorer, create_scorer
from kinvec.search.norms import normalize_rows
from kinvec.typing import FloatArray, Int32Array

# Older baskets and the item bias overfit the training events, so inference down-weights both.
INFERENCE_DECAY_EXPONENT, BIAS_SHRINKAGE = 0.4, 0.9


def create_kernel_events(interactions: Interactions, seed: int) -> tuple[BasketEvents, Int32Array]:
    """Return `interactions` in the kernels' layout, and the indices of events with a context.

    With event weights, an index occurs in proportion to its event's weight.
    """
    basket_ids = interactions.basket_ids
    basket_offsets = compute_run_offsets(basket_ids)
    basket_indices = np.arange(len(basket_offsets) - 1, dtype=np.int32)
    is_first_basket = find_run_starts(interactions.sequence_ids[basket_offsets[:-1]])
    basket_positions = basket_indices - np.maximum.accumulate(basket_indices * is_first_basket)
    has_context = (basket_positions > 0) | (np.diff(basket_offsets) > 1)
    examples = np.flatnonzero(has_context[basket_ids])
    if not len(examples):
        raise InputError(
            "Training requires a user, session or basket with at least 2 events; got "
            f"{len(interactions):,} sequences of 1 event each."
        )
    if (event_weights := interactions.event_weights) is not None:
        examples = examples.repeat(sample_repeat_counts(event_weights[examples], seed))
    item_rows = interactions.item_rows.copy()
    events = BasketEvents(item_rows, basket_ids, basket_offsets, basket_positions)
    return events, examples.astype(np.int32)


def create_context_scorer(
    item_vectors: FloatArray, bias: FloatArray, position_weights: FloatArray, temperature: float
) -> Scorer:
    """Return the scorer of a model that was trained on the contexts of `sample_contexts`."""
    ages = np.arange(1, 1 + len(position_weights), dtype=np.float32)
    arrays = {
        "vectors": item_vectors,
        "targets": normalize_rows(item_vectors),
        "bias": bias * np.float32(BIAS_SHRINKAGE),
        "positions": np.append(position_weights * ages**-INFERENCE_DECAY_EXPONENT, np.float32(0)),
    }
    return create_scorer(arrays, {"rule": "summing", "spread": 0.5, "length": 1 / temperature})
