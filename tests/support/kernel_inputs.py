"""Random inputs that the CPU and CUDA kernel tests share."""

import numpy as np
from scipy.sparse import csr_array

from kinvec.kernels.aligned_matrix import create_aligned_matrix, create_replica
from kinvec.kernels.next_item import BasketEvents, NextItemNetwork, create_batch_workspace
from kinvec.kernels.sampling import build_alias_table

_ITEM_COUNT = 60


def create_gaussian_matrix(rng, row_count, dim, scale=1.0):
    """Return an aligned random matrix whose rows' dot products have the variance `scale**4`."""
    matrix = create_aligned_matrix(row_count, dim)
    matrix[:, :dim] = rng.normal(size=(row_count, dim)) * scale / dim**0.25
    return matrix


def create_partial_replica(matrix, local_row_count):
    """Return a replica of `matrix` that has local copies of its first `local_row_count` rows."""
    update_rates = np.where(np.arange(len(matrix)) < local_row_count, 10.0, 0.0)
    return create_replica(matrix, update_rates, 100)


def create_random_csr_pattern(rng, row_count, column_count):
    """Return CSR offsets and column indices, with row densities that rise from 0 to 0.95."""
    row_densities = np.linspace(0, 0.95, row_count)[:, None]
    matrix = csr_array(rng.random((row_count, column_count)) < row_densities)
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)


def create_next_item_inputs(rng, basket_sizes, dim, window, negative_count, dropout):
    """Return the baskets and events of one sequence, a network and a batch workspace."""
    baskets = [rng.choice(_ITEM_COUNT, basket_size, replace=False) for basket_size in basket_sizes]
    basket_ids = np.arange(len(basket_sizes), dtype=np.int32)
    item_rows = np.concatenate(baskets).astype(np.int32)
    basket_offsets = np.cumsum([0, *basket_sizes])
    events = BasketEvents(item_rows, basket_ids.repeat(basket_sizes), basket_offsets, basket_ids)
    item_scalars = rng.random((_ITEM_COUNT, 4), np.float32)
    position_weights = rng.random((window, 2), np.float32) + 0.2
    # These accumulators reduce Adagrad to SGD with a learning rate of 1e-4.
    item_scalars[:, 1:3] = position_weights[:, 1] = 1e8
    dropout_masks = create_aligned_matrix(9, dim)
    dropout_masks[:, :dim] = (rng.random((9, dim)) >= dropout) | (np.arange(dim) < 2)
    network = NextItemNetwork(
        embeddings=create_gaussian_matrix(rng, _ITEM_COUNT, dim),
        item_scalars=item_scalars,
        position_weights=position_weights,
        noise_table=build_alias_table(rng.random(_ITEM_COUNT)),
        dropout_masks=dropout_masks,
        dropout=dropout,
        inverse_temperature=5.0,
        learning_rate=1.0,
        bias_learning_rate=1.0,
    )
    batch_workspace = create_batch_workspace(
        len(item_rows), negative_count, dim, window, _ITEM_COUNT
    )
    return baskets, events, network, batch_workspace


def iterate_contexts(batch_workspace):
    """Yield each example's context as a list of `(row, age, weight)`."""
    for entries, weights, context_length in zip(*batch_workspace.contexts, strict=True):
        yield [(*entries[i], weights[i]) for i in range(context_length)]
