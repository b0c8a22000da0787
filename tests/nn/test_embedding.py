"""Tests of `Embedding`, `EmbeddingBag` and `FeatureEmbedding`."""

import copy
import inspect
import io

import numpy as np
import pytest

import kinvec
from kinvec.embedding_table.schema import TABLE_OPTION_NAMES
from kinvec.errors import InputError

torch = pytest.importorskip("torch")
from kinvec.distributed.sharded_table import ShardedTable  # noqa: E402
from kinvec.nn import Embedding, EmbeddingBag, FeatureEmbedding  # noqa: E402

pytestmark = pytest.mark.slow

REFERENCE_OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adagrad": torch.optim.Adagrad,
    "adam": torch.optim.SparseAdam,
}
RAW_IDS = torch.arange(30) * 10**15 - 7
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def get_weights(layer):
    return torch.from_numpy(layer.table.lookup(RAW_IDS.numpy(), train=True))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", REFERENCE_OPTIMIZERS)
def test_training_matches_pytorch_with_two_lookups_per_step(optimizer, device):
    torch.manual_seed(0)
    layer = Embedding(7, optimizer, 0.1).to(device)
    reference_layer = torch.nn.Embedding.from_pretrained(
        get_weights(layer), freeze=False, sparse=True
    )
    reference_optimizer = REFERENCE_OPTIMIZERS[optimizer](
        list(reference_layer.parameters()), lr=0.1
    )
    for _ in range(5):
        left_rows, right_rows = torch.randint(30, (2, 8, 3))
        (layer(RAW_IDS[left_rows].to(device)) * layer(RAW_IDS[right_rows])).sin().sum().backward()
        reference_optimizer.zero_grad()
        (reference_layer(left_rows) * reference_layer(right_rows)).sin().sum().backward()
        reference_optimizer.step()
    torch.testing.assert_close(
        get_weights(layer), reference_layer.weight.detach(), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize(("mode", "is_weighted"), [("sum", False), ("sum", True), ("mean", False)])
def test_embedding_bag_matches_pytorch(mode, is_weighted):
    layer = EmbeddingBag(5, "sgd", 1, mode=mode)
    reference_layer = torch.nn.EmbeddingBag.from_pretrained(
        get_weights(layer), freeze=False, mode=mode
    )
    ids, offsets = torch.tensor([1, 2, 2, 9, 1]), torch.tensor([0, 3, 3])
    sample_weights = [
        torch.linspace(1, 2, 5, requires_grad=True) if is_weighted else None for _ in range(2)
    ]
    outputs = (
        layer(RAW_IDS[ids], offsets, sample_weights[0]),
        reference_layer(ids, offsets, sample_weights[1]),
    )
    torch.testing.assert_close(*outputs)
    sum(output.sin().sum() for output in outputs).backward()
    torch.testing.assert_close(
        get_weights(layer), reference_layer.weight - reference_layer.weight.grad
    )
    if is_weighted:
        torch.testing.assert_close(sample_weights[0].grad, sample_weights[1].grad)


def test_mean_pooling_excludes_unknown_string_ids(toy_model):
    layer = EmbeddingBag.from_model(toy_model)
    assert layer([["man", "woman", "who"], []]).tolist() == [[0, 1.5, 0.5, 0], [0, 0, 0, 0]]
    with pytest.raises(InputError, match="offsets"):
        layer(["man"])


def test_rows_are_allocated_only_in_training_mode():
    layer = Embedding(3)
    with torch.no_grad():
        layer(["a"])
    assert not layer.eval()([["a", "b"]]).any()
    assert len(layer.table) == 0
    assert layer.train().double()(["a", None]).dtype == torch.float64
    assert layer.table.keys() == ["a"]


@pytest.mark.parametrize("freeze", [True, False])
def test_from_model_preserves_keys_and_honors_freeze(toy_model, freeze):
    layer, scale = Embedding.from_model(toy_model, freeze), torch.ones(1, requires_grad=True)
    vectors = layer(toy_model.keys)
    assert (vectors.detach().numpy() == toy_model.matrix).all()
    (vectors * scale).sum().backward()
    assert (layer.to_model().matrix == toy_model.matrix).all() == freeze


def test_gradients_accumulate_until_explicit_step():
    layer, ids = Embedding(1, "sgd", 1, auto_step=False, init=0), torch.tensor([5])
    for _ in range(4):
        output = layer(ids)
        ids += 1  # the caller overwrites its buffer before the backward pass
        output.sum().backward()
        ids -= 1
    layer.step(scale=0.5)
    assert (layer.table.keys().tolist(), layer(ids).item()) == ([5], -2)


def test_state_dict_includes_rows_and_optimizer_state():
    def create_network():
        return torch.nn.Sequential(Embedding(4, "adam", 0.1), torch.nn.Linear(4, 1))

    original_network, restored_network, checkpoint_buffer = (
        create_network(),
        create_network(),
        io.BytesIO(),
    )
    original_network(["a", "b"]).sum().backward()
    torch.save(original_network.state_dict(), checkpoint_buffer)
    restored_network.load_state_dict(
        torch.load(io.BytesIO(checkpoint_buffer.getvalue()), weights_only=True)
    )
    networks = original_network, restored_network, copy.deepcopy(original_network)
    for network in networks:
        network(["b", "c"]).square().sum().backward()
    assert len({tuple(network(["a", "b", "c"]).flatten().tolist()) for network in networks}) == 1


@pytest.mark.parametrize("device", DEVICES)
def test_feature_embedding_trains_and_keeps_missing_values_zero(device):
    table = {"age": [20, 40, None], "sex": ["f", "m", "f"], "town": ["a", "b|c", None]}
    layer = FeatureEmbedding(kinvec.Features.fit(table, max_one_hot=2, dim=3)).to(device)
    optimizer = torch.optim.AdamW(layer.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        (layer(table) - 1).square().sum().backward()
        optimizer.step()
    output, town_model = layer(layer.prepare(table)).detach().cpu().numpy(), layer.to_model("town")
    assert output[:, :3].tolist() == [[-1, 1, 0], [1, 0, 1], [0, 1, 0]]
    expected = [town_model["a"], (town_model["b"] + town_model["c"]) / 2, np.zeros(3)]
    assert output[:, 3:] == pytest.approx(np.array(expected))
    assert layer.dim == 6


def test_tensors_nested_in_a_list_are_parsed_as_integer_ids():
    layer = EmbeddingBag(2)
    assert not layer([torch.tensor([1, 2]), None, torch.tensor([3])])[1].any()
    assert layer.table.keys().tolist() == [1, 2, 3]


@pytest.mark.parametrize("target_class", [Embedding, EmbeddingBag, ShardedTable])
def test_signatures_include_every_table_option(target_class):
    for function in (target_class, target_class.from_model):
        assert {*TABLE_OPTION_NAMES, "backend"} <= inspect.signature(function).parameters.keys()


def test_table_options_are_rejected_with_an_existing_table():
    with pytest.raises(InputError, match="`lr` has no effect"):
        Embedding(kinvec.Table(2), lr=0.1)
