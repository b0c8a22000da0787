"""Embedding layers in PyTorch's standard training loops, against `torch.nn.Embedding`."""

import contextlib
import copy
import gc
import pickle

import numpy as np
import pytest

from kinvec.errors import InputError
from tests.support.distributed import run_on_ranks

torch = pytest.importorskip("torch")
from kinvec import nn  # noqa: E402

pytestmark = pytest.mark.slow

ID_COUNT, DIM, LEARNING_RATE = 12, 4, 0.1
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class Network(torch.nn.Module):
    def __init__(self, embedding):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.head = embedding, torch.nn.Linear(DIM, 1)

    def forward(self, ids):
        predictions = self.head(self.embedding(ids) + self.embedding(ids // 2))[:, 0]
        return (predictions - ids % 2).square().mean()


def create_networks(device="cpu", layer_class=nn.Embedding, table_optimizer="sgd"):
    """Return a network on a kinvec layer, and one on torch.nn.Embedding with the same rows."""
    layer = layer_class(DIM, table_optimizer, LEARNING_RATE, init=0.5)
    rows = torch.from_numpy(layer.table.lookup(np.arange(ID_COUNT), train=True))
    reference_layer = torch.nn.Embedding.from_pretrained(rows, freeze=False)
    return Network(layer).to(device), Network(reference_layer).to(device)


def create_batch(*seed, device="cpu"):
    return torch.from_numpy(np.random.default_rng(seed).integers(ID_COUNT, size=8)).to(device)


def assert_same_weights(actual, expected):
    rows = torch.from_numpy(actual.embedding.table.lookup(np.arange(ID_COUNT)))
    torch.testing.assert_close(rows, expected.embedding.weight.detach().cpu())
    torch.testing.assert_close(actual.head.weight, expected.head.weight)


def train_network(network, optimizer, scaler, batch_count=1, overflow_step=None, set_to_none=True):
    device = network.head.weight.device
    for step in range(4):
        for index in range(batch_count):
            loss = network(create_batch(step, index, device=device)) / batch_count
            scaler.scale(loss * (1e38 if step == overflow_step else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad(set_to_none)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("fused", [False, True])
def test_gradient_scaler_unscales_and_skips_overflows(fused, set_to_none, device):
    actual, expected = create_networks(device)
    for network in (actual, expected):
        optimizer = torch.optim.SGD(network.parameters(), LEARNING_RATE, fused=fused)
        train_network(network, optimizer, torch.amp.GradScaler(device), 2, 1, set_to_none)
    assert_same_weights(actual, expected)
    assert actual.embedding.table.steps == 3


def test_overflow_in_embedding_gradients_lowers_the_loss_scale():
    layer, scaler = nn.Embedding(1, "sgd", 1, init=0), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(layer.parameters())
    scaler.scale(layer([7]).sum() * 1e38).backward()
    scaler.step(optimizer)
    scaler.update()
    assert (scaler.get_scale(), layer([7]).item()) == (2**15, 0)


@pytest.mark.parametrize("device", DEVICES)
def test_gradient_accumulation_takes_one_table_step(device):
    actual, expected = create_networks(device, table_optimizer="adagrad")
    for network in (actual, expected):
        optimizer = torch.optim.Adagrad(network.parameters(), LEARNING_RATE)
        train_network(network, optimizer, torch.amp.GradScaler(device, enabled=False), 3)
    assert_same_weights(actual, expected)
    assert actual.embedding.table.steps == 4


def test_zero_grad_discards_gradients_and_closures_step():
    actual, expected = create_networks()
    for network in (actual, expected):
        optimizer = torch.optim.SGD(network.parameters(), LEARNING_RATE)

        def compute_gradients(network=network):
            loss = network(create_batch(1))
            network.zero_grad()
            loss.backward()

        network(create_batch(0)).backward()
        optimizer.step(compute_gradients)
        optimizer.step(closure=compute_gradients)
        network(create_batch(2)).backward()
        optimizer.zero_grad()
        optimizer.step()
    assert_same_weights(actual, expected)


def test_norm_clipping_scales_the_rows_by_the_dense_coefficient():
    actual, expected = create_networks()
    optimizers = [
        torch.optim.SGD(network.parameters(), LEARNING_RATE) for network in (actual, expected)
    ]
    (actual(create_batch(0)) + expected(create_batch(0))).backward()
    gradient_norm = torch.nn.utils.clip_grad_norm_(actual.parameters(), 0.01)
    assert gradient_norm == pytest.approx(
        torch.nn.utils.clip_grad_norm_(expected.head.parameters(), 0.01)
    )
    expected.embedding.weight.grad *= 0.01 / gradient_norm
    for optimizer in optimizers:
        optimizer.step()
    assert_same_weights(actual, expected)


@pytest.mark.parametrize(
    ("is_scaled", "batch_count", "message"), [(True, 1, "GradScaler"), (False, 3, "accumulates 3")]
)
def test_scaling_or_accumulation_raises_if_optimizer_omits_the_layer(
    is_scaled, batch_count, message
):
    network, _ = create_networks(table_optimizer="adagrad")
    optimizer = torch.optim.SGD(network.head.parameters(), LEARNING_RATE)
    train_network(network, optimizer, torch.amp.GradScaler("cpu", enabled=False))
    assert network.embedding.table.steps == 4
    with pytest.raises(InputError, match=message):
        train_network(
            network, optimizer, torch.amp.GradScaler("cpu", enabled=is_scaled), batch_count
        )


def test_layer_without_optimizer_steps_after_each_backward():
    layer = nn.Embedding(1, "sgd", 1, init=0)
    optimizer = torch.optim.SGD(layer.parameters())
    layer([7]).sum().backward()
    assert layer([7]).item() == 0
    optimizer.step()
    layer_copy = copy.deepcopy(layer)
    layer_copy([7]).sum().backward()
    del optimizer
    gc.collect()
    layer([7]).sum().backward()
    assert layer([7]).item() == layer_copy([7]).item() == -2


def test_layer_serialized_with_empty_anchor_loads_and_trains():
    legacy_layer, restored_module = nn.Embedding(1, "sgd", 1, init=0), nn.Embedding(1)
    legacy_layer.anchor = torch.nn.Parameter(torch.zeros(0))
    legacy_layer.table.assign([7], [[3]])
    restored_module.load_state_dict(legacy_layer.state_dict())
    for layer in (restored_module, pickle.loads(pickle.dumps(legacy_layer))):
        optimizer = torch.optim.SGD(layer.parameters())
        layer([7]).sum().backward()
        optimizer.step()
        assert layer([7]).item() == 2


def check_data_parallel_training(rank, world_size, directory):
    """Accumulate gradients under a GradScaler, with an overflow on the last rank only."""
    actual, expected = create_networks(layer_class=nn.ShardedEmbedding)
    for network in (actual, expected):
        ddp_network = torch.nn.parallel.DistributedDataParallel(network)
        optimizer = torch.optim.SGD(ddp_network.parameters(), LEARNING_RATE)
        scaler = torch.amp.GradScaler("cpu")
        for step in range(4):
            loss_factor = 1e38 if (step, rank) == (1, world_size - 1) else 1
            for index, create_sync_context in enumerate(
                [ddp_network.no_sync, contextlib.nullcontext]
            ):
                with create_sync_context():
                    scaler.scale(
                        ddp_network(create_batch(step, index, rank)) * loss_factor
                    ).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    assert_same_weights(actual, expected)

    if rank == 0:
        with pytest.raises(InputError, match=f"only the rows of rank 0 of {world_size}"):
            actual.state_dict()
        torch.save(nn.get_dense_state_dict(actual), directory / "dense.pt")
    actual.embedding.table.save(directory / "table")
    restored_module = Network(nn.ShardedEmbedding(DIM))
    assert restored_module.embedding.table.resume(directory / "table")
    restored_module.load_state_dict(torch.load(directory / "dense.pt"))
    assert_same_weights(restored_module, expected)

    replicated_network, _ = create_networks()
    with pytest.raises(InputError, match="ShardedEmbedding"):
        torch.nn.parallel.DistributedDataParallel(replicated_network)(create_batch(rank))
    replicated_network.embedding.requires_grad_(False)
    torch.nn.parallel.DistributedDataParallel(replicated_network)(create_batch(rank)).backward()
    return actual.embedding.table.steps


def test_data_parallel_layers_train_and_save_correctly_or_raise(tmp_path):
    assert run_on_ranks(2, check_data_parallel_training, tmp_path) == [3, 3]
