import numpy as np
import pytest

from kinvec import Table
from tests.support.table_oracles import ReferenceTable


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise-adagrad", "adam"])
@pytest.mark.parametrize(
    ("dim", "dtype"), [(1, "float32"), (19, "float32"), (32, "float32"), (21, "float16")]
)
def test_updates_with_duplicate_ids_match_the_reference_table(optimizer, dim, dtype):
    rng, all_ids = np.random.default_rng(dim), np.arange(60)
    table = Table(dim, optimizer, 0.01, dtype=dtype)
    reference = ReferenceTable(dict(enumerate(table.lookup(all_ids, train=True))), optimizer, 0.01)
    for batch_size in 1, 200, 0, 30, 90:
        ids = rng.zipf(1.3, batch_size) % 50
        gradients = rng.normal(size=(batch_size, dim)).astype(np.float32)
        table.update(ids, gradients)
        reference.apply_gradients(ids.tolist(), gradients)
    tolerance = 1e-6 if dtype == "float32" else 1e-3
    expected = np.array(list(reference.embeddings.values()))
    assert table.lookup(all_ids) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_embedding_bags_match_a_matrix_product(mode):
    rng = np.random.default_rng(0)
    ids, offsets, weights = rng.integers(9, size=30), [0, 0, 4, 5, 30], rng.random(30)
    pooling_matrix = np.zeros((5, 9))
    np.add.at(pooling_matrix, (np.repeat(range(5), np.diff([*offsets, 30])), ids), weights)
    if mode == "mean":
        pooling_matrix /= pooling_matrix.sum(axis=1, keepdims=True).clip(1e-9)
    table, gradients = Table(21, "sgd", 1), rng.normal(size=(5, 21))
    initial_embeddings = table.lookup(range(9), train=True)

    pooled_embeddings = table.lookup_bags(ids, offsets, weights, mode)
    assert pooled_embeddings == pytest.approx(pooling_matrix @ initial_embeddings, abs=1e-6)

    table.update_bags(ids, offsets, gradients, weights, mode)
    expected = initial_embeddings - pooling_matrix.T @ gradients
    assert table.lookup(range(9)) == pytest.approx(expected, abs=1e-5)


def test_every_finite_float16_round_trips_and_overflow_saturates():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)].reshape(-1, 31)
    table, ids = Table(31, "sgd", dtype="float16"), np.arange(len(values))
    table.assign(ids, values)
    table.update(ids, np.zeros(values.shape))
    assert (table.lookup(ids) == values).all()
    table.update(ids, np.full(values.shape, -1e9))
    assert (table.lookup(ids) == 65_504).all()


def test_stochastic_rounding_accumulates_updates_below_float16_precision():
    table, ids = Table(24, "sgd", 1, dtype="float16"), np.arange(200)
    table.assign(ids, np.ones((200, 24)))
    for _ in range(500):
        table.update(ids, np.full((200, 24), -1e-4))
    assert table.lookup(ids).mean(axis=0) == pytest.approx(1.05, abs=0.003)
