"""The training loop of the two-tower network, with early stopping."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array, vstack

from kinvec.algorithms.recommenders.context import create_kernel_events
from kinvec.algorithms.recommenders.method_spec import RecommenderConfig
from kinvec.algorithms.recommenders.two_tower_network import (
    ExampleBatch,
    Tower,
    TowerHyperparameters,
    TwoTowerNetwork,
)
from kinvec.data.interactions import Interactions
from kinvec.devices import use_torch_threads
from kinvec.kernels.next_item import BasketEvents, create_context_batch, sample_contexts
from kinvec.training.loop import ProgressCallback, TrainingLoop
from kinvec.typing import BoolArray, FloatArray, Int32Array

_MAX_BATCH_SIZE = 1024
_DENSE_LEARNING_RATE = 0.003
_INFERENCE_BATCH_SIZE = 1 << 14
_VALIDATION_FRACTION = 0.1
_MIN_VALIDATION_EXAMPLES, _MAX_VALIDATION_EXAMPLES = 100, 5_000


class TowerOutputs(NamedTuple):
    """The outputs of the trained towers, which suffice for inference without PyTorch."""

    item_vectors: FloatArray
    user_feature_vectors: FloatArray
    position_weights: FloatArray
    losses: list[float]


def train_towers(
    interactions: Interactions,
    hyperparameters: TowerHyperparameters,
    epochs: int | None,
    config: RecommenderConfig,
    device: torch.device,
    rng: np.random.Generator,
    progress: ProgressCallback | None,
) -> TowerOutputs:
    """Train a network on `device` for `epochs` epochs, or with early stopping if that is None."""
    events, examples = create_kernel_events(interactions, config.seed)
    max_epochs = epochs or int(np.clip(2e3 / len(interactions) ** 0.5, 2, 30))
    batch_size = int(np.clip(len(examples) // 32, 32, _MAX_BATCH_SIZE))
    # Synchronizing threads costs more than they save on a small batch.
    thread_count = config.threads if batch_size == _MAX_BATCH_SIZE else 1
    with (
        _isolate_torch_state(device, config.seed, thread_count),
        TrainingLoop(max_epochs, len(examples), 1, progress) as loop,
    ):
        network = _create_network(interactions, examples, hyperparameters, rng).to(device)
        trainer = _TowerTrainer(network, interactions, events, batch_size, hyperparameters)
        is_validation = np.zeros(len(examples), np.bool_)
        if epochs is None:
            is_validation = _select_validation_examples(interactions, examples, rng)
        trainer.train_epochs(examples, is_validation, max_epochs, loop, rng)
        return TowerOutputs(
            _compute_tower_vectors(network.item_tower, len(interactions.items)),
            _compute_tower_vectors(network.user_tower, len(interactions.users)),
            network.position_weights.detach().cpu().numpy(),
            loop.losses,
        )


@contextmanager
def _isolate_torch_state(device: torch.device, seed: int, thread_count: int) -> Iterator[None]:
    """Set PyTorch's seed, grad mode and thread count, and restore the caller's on exit."""
    cuda_devices = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda_devices), torch.enable_grad(), use_torch_threads(thread_count):
        torch.manual_seed(seed)
        yield


def _create_network(
    interactions: Interactions,
    examples: Int32Array,
    hyperparameters: TowerHyperparameters,
    rng: np.random.Generator,
) -> TwoTowerNetwork:
    user_features = _append_zero_row(interactions.user_features, len(interactions.users))
    user_tower = Tower(user_features, False, int(rng.integers(2**61)), hyperparameters)
    item_features = _append_zero_row(interactions.item_features, len(interactions.items))
    item_tower = Tower(item_features, True, int(rng.integers(2**61)), hyperparameters)
    target_counts = np.bincount(interactions.item_rows[examples], minlength=len(interactions.items))
    return TwoTowerNetwork(user_tower, item_tower, target_counts / len(examples), hyperparameters)


def _append_zero_row(features: csr_array | None, row_count: int) -> csr_array:
    """Return `features` (one zero column if None) with a zero row appended for the index -1."""
    if features is None:
        return csr_array((row_count + 1, 1), dtype=np.float32)
    return vstack([features, csr_array((1, features.shape[1]), dtype=np.float32)], format="csr")


def _select_validation_examples(
    interactions: Interactions, examples: Int32Array, rng: np.random.Generator
) -> BoolArray:
    """Return a Boolean mask of the `examples` in a random validation split of the sequences.

    It is all False if the split has under `_MIN_VALIDATION_EXAMPLES` or over 25% of `examples`.
    """
    validation_fraction = min(_VALIDATION_FRACTION, _MAX_VALIDATION_EXAMPLES / len(examples))
    is_validation_sequence = rng.random(interactions.sequence_count) < validation_fraction
    is_validation: BoolArray = is_validation_sequence[interactions.sequence_ids[examples]]
    if _MIN_VALIDATION_EXAMPLES <= np.count_nonzero(is_validation) <= len(examples) / 4:
        return is_validation
    return np.zeros_like(is_validation)


class _TowerTrainer:
    """Trains `network`: Adam for dense parameters, and row-wise Adagrad for embeddings."""

    def __init__(
        self,
        network: TwoTowerNetwork,
        interactions: Interactions,
        events: BasketEvents,
        batch_size: int,
        hyperparameters: TowerHyperparameters,
    ) -> None:
        self._network, self._interactions, self._events = network, interactions, events
        self._batch_size, self._hyperparameters = batch_size, hyperparameters
        self._optimizer = torch.optim.Adam(network.parameters(), _DENSE_LEARNING_RATE)

    def train_epochs(
        self,
        examples: Int32Array,
        is_validation: BoolArray,
        max_epochs: int,
        loop: TrainingLoop,
        rng: np.random.Generator,
    ) -> None:
        """Train with early stopping on `is_validation`, then for one epoch on all `examples`."""
        training_examples = examples[~is_validation]
        validation_examples = rng.permutation(examples[is_validation])
        best_loss, has_converged = math.inf, False
        for epoch in loop.iterate_epochs():
            if has_converged or epoch == max_epochs - 1:
                self._train_epoch(rng.permutation(examples), loop, rng)
                return
            self._train_epoch(rng.permutation(training_examples), loop, rng)
            if len(validation_examples):
                loss = self._compute_validation_loss(validation_examples)
                best_loss, has_converged = min(loss, best_loss), loss > best_loss

    def _train_epoch(
        self, examples: Int32Array, loop: TrainingLoop, rng: np.random.Generator
    ) -> None:
        self._network.train()
        hyperparameters, total_loss = self._hyperparameters, 0.0
        batches = self._iterate_batches(examples, hyperparameters.dropout, rng)
        for batch_index, batch in enumerate(batches):
            loss = self._network(batch)
            self._optimizer.zero_grad()
            loss.backward()
            self._optimizer.step()
            total_loss += loss.item()
            loop.report_progress(batch_index * self._batch_size / len(examples))
        initial_loss = math.log(self._batch_size) + 1 / hyperparameters.temperature
        loop.finish_epoch(total_loss / len(examples), initial_loss, hyperparameters.learning_rate)

    @torch.no_grad()
    def _compute_validation_loss(self, examples: Int32Array) -> float:
        """Return the summed loss, without dropout and on the same contexts at every call."""
        self._network.eval()
        batches = self._iterate_batches(examples, 0.0, np.random.default_rng(0))
        return sum(float(self._network(batch)) for batch in batches)

    def _iterate_batches(
        self, examples: Int32Array, dropout: float, rng: np.random.Generator
    ) -> Iterator[ExampleBatch]:
        for start in range(0, len(examples), self._batch_size):
            seed = int(rng.integers(2**62))
            yield self._create_batch(examples[start : start + self._batch_size], dropout, seed)

    def _create_batch(self, examples: Int32Array, dropout: float, seed: int) -> ExampleBatch:
        interactions, window = self._interactions, self._hyperparameters.window
        contexts = create_context_batch(len(examples), window)
        sample_contexts(self._events, examples, window, dropout, seed, contexts)
        is_filled = np.arange(contexts.weights.shape[1]) < contexts.lengths[:, None]
        sequence_ids = interactions.sequence_ids[examples]
        context_rows, context_ages = contexts.entries[is_filled].T
        return ExampleBatch(
            user_rows=np.where(sequence_ids < len(interactions.users), sequence_ids, -1),
            target_rows=interactions.item_rows[examples],
            context_offsets=contexts.lengths.cumsum() - contexts.lengths,
            context_rows=context_rows,
            context_ages=context_ages,
            context_weights=contexts.weights[is_filled],
        )


@torch.no_grad()
def _compute_tower_vectors(tower: Tower, row_count: int) -> FloatArray:
    tower.eval()
    batches = np.array_split(np.arange(row_count), row_count // _INFERENCE_BATCH_SIZE + 1)
    return np.concatenate([tower(rows).cpu().numpy() for rows in batches])
