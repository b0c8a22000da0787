"""next-item: a sampled softmax that predicts each event from the preceding baskets."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from kinvec.algorithms.recommenders.fit_result import FitResult
from kinvec.algorithms.recommenders.method_spec import (
    DIM_RANGE,
    LEARNING_RATE_RANGE,
    MAX_CUDA_ROW_LENGTH,
    WINDOW_RANGE,
    AutoPolicy,
    EpochIterator,
    LinearRange,
    MethodSpec,
    RecommenderConfig,
    RelativeRange,
    WarmStartSpec,
)
from kinvec.algorithms.recommenders.warm_start import WarmStart
from kinvec.data.interactions import Interactions
from kinvec.devices import check_free_memory, is_cuda_requested
from kinvec.parallel import limit_blas_threads
from kinvec.training.loop import (
    ProgressCallback,
    TrainingCallback,
    TrainingLoop,
    TrainingState,
    check_finite,
)
from kinvec.typing import BoolArray, Float64Array, Int32Array

if TYPE_CHECKING:
    from kinvec.algorithms.cuda.next_item import CudaNextItem
    from kinvec.algorithms.recommenders.next_item_cpu import CpuNextItem
    from kinvec.kernels.next_item import BasketEvents, NextItemNetwork

_MAX_BATCH_SIZE = 256
_DROPOUT_MASK_COUNT = 1024
_NOISE_EXPONENT = 0.5
_MIN_NOISE_COUNT = 1e-6  # an item without events is almost never a negative sample
_BIAS_LEARNING_RATE = 0.05
_INITIAL_NORM = 0.1

_REPLAY_RATIO = 3  # old examples per new example in an update
_MAX_REPLAY_EPOCHS = 2
_MIN_REPLAY_BASE = 100  # the replay sample is sized for at least this many new examples
_UPDATE_NEGATIVE_FACTOR = 3  # more negative samples offset the accuracy that a warm start loses
# Initial Adagrad accumulators per past update of a row. The embedding's is several times what
# training reaches, which limits drift. The bias's is small, so that biases track popularity.
_EMBEDDING_ACCUMULATOR, _BIAS_ACCUMULATOR = 40.0, 0.03
_FROZEN_ACCUMULATOR = 1e30


@dataclass(frozen=True, kw_only=True)
class NextItemConfig(RecommenderConfig):
    """The hyperparameters of next-item."""

    dim: int = 128
    """The embedding dimension."""
    window: int = 12
    """The number of previous baskets in the context."""
    epochs: int = 10
    """The number of epochs, unless early stopping on a validation split selects it."""
    negative: int | None = None
    """The number of negative samples per batch; by default 128 to 512, by item perplexity."""
    lr: float = 0.15
    """The Adagrad learning rate, which has no schedule."""
    dropout: float = 0.1
    """The dropout rate of context items and of query dimensions."""
    temperature: float = 0.11
    """The softmax temperature."""


def fit_next_item(
    interactions: Interactions,
    config: NextItemConfig,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
    warm_start: WarmStart | None = None,
) -> FitResult:
    """Train next-item on `interactions` for `config.epochs` epochs, and return the result."""
    *_, get_final_result = iterate_epochs(interactions, config, progress, callback, warm_start)
    return get_final_result()


def iterate_epochs(
    interactions: Interactions,
    config: NextItemConfig,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None = None,
    warm_start: WarmStart | None = None,
) -> EpochIterator:
    """Train epoch by epoch, and after each yield a function that returns the current result.

    With `warm_start`, one pass covers the new examples `config.epochs` times and a replay sample.
    """
    from kinvec.algorithms.recommenders.context import create_context_scorer, create_kernel_events

    events, examples = create_kernel_events(interactions, config.seed)
    negative_count = config.negative or _compute_default_negative_count(interactions)
    if warm_start:
        is_new_example = warm_start.is_new_event[examples]
        examples = _sample_update_examples(examples, is_new_example, config.epochs, config.seed)
        increased_count = min(_UPDATE_NEGATIVE_FACTOR * negative_count, MAX_CUDA_ROW_LENGTH)
        negative_count = max(increased_count, negative_count)
        config = replace(config, epochs=1, dropout=0.0)  # the accumulators regularize instead
    config = replace(config, negative=negative_count)
    rng = np.random.default_rng(config.seed)
    network = _create_network(interactions, config, negative_count, rng)
    if warm_start:
        _load_parameters(network, config, warm_start)
    batch_size = int(np.clip(len(examples) // 32, 16, _MAX_BATCH_SIZE))
    trainer = _create_trainer(events, network, examples, batch_size, negative_count, config)

    def train_batches(seed: int, start: int, stop: int) -> tuple[float, int]:
        jobs = trainer.create_jobs(seed, start, stop, loop.stop_flag)
        losses = loop.run_in_threads(jobs, lambda: trainer.completed_count / len(examples))
        return sum(losses), len(examples[start * batch_size : stop * batch_size])

    def get_current_result() -> FitResult:
        trainer.copy_to_host()
        bias, position_weights = network.item_scalars[:, 0], network.position_weights
        check_finite(config.lr, network.embeddings, bias, position_weights)
        vectors = network.embeddings[:, : config.dim].copy()
        scorer = create_context_scorer(vectors, bias, position_weights[:, 0], config.temperature)
        settings = replace(config, epochs=len(loop.losses)).to_settings()
        return FitResult(scorer, settings, loop.losses.copy())

    state = TrainingState(
        network.get_parameters(),
        [*events, examples],
        config.to_settings(),
        rng,
        partial(_estimate_update_counts, interactions, batch_size, negative_count, config.window),
        copy_to_host=trainer.copy_to_host,
    )
    batch_count = math.ceil(len(examples) / batch_size)
    initial_loss = math.log(negative_count * len(interactions.items)) + 1 / config.temperature
    with TrainingLoop(
        config.epochs, len(examples), trainer.threads, progress, state, callback
    ) as loop:
        for _ in loop.iterate_epochs():
            trainer.shuffle_examples(rng)
            train_epoch_batches = partial(train_batches, int(rng.integers(2**62)))
            with limit_blas_threads():
                loss_sum, example_count = loop.run_rounds(batch_count, train_epoch_batches)
            loop.finish_epoch(loss_sum / example_count, initial_loss, config.lr)
            yield get_current_result


def _compute_default_negative_count(interactions: Interactions) -> int:
    item_probabilities = interactions.item_counts.clip(1) / interactions.item_counts.sum()
    perplexity = math.exp(-item_probabilities @ np.log(item_probabilities))
    return int(np.clip(64 * round(perplexity / 1024), 128, 512))


def _create_network(
    interactions: Interactions,
    config: NextItemConfig,
    negative_count: int,
    rng: np.random.Generator,
) -> "NextItemNetwork":
    from kinvec.kernels.aligned_matrix import create_aligned_matrix, create_random_matrix
    from kinvec.kernels.next_item import NextItemNetwork
    from kinvec.kernels.sampling import build_alias_table

    dim, noise_weights = (
        config.dim,
        interactions.item_counts.clip(_MIN_NOISE_COUNT) ** _NOISE_EXPONENT,
    )
    item_scalars = np.zeros((len(noise_weights), 4), np.float32)
    item_scalars[:, 0] = np.log(noise_weights / noise_weights.mean())
    item_scalars[:, 3] = np.log(negative_count * noise_weights / noise_weights.sum())
    position_weights = np.zeros((config.window, 2), np.float32)
    position_weights[:, 0] = np.arange(1, 1 + config.window) ** -0.7
    dropout_masks = create_aligned_matrix(_DROPOUT_MASK_COUNT, dim)
    dropout_masks[:, :dim] = rng.random((_DROPOUT_MASK_COUNT, dim)) >= config.dropout
    dropout_masks[np.arange(_DROPOUT_MASK_COUNT), rng.integers(dim, size=_DROPOUT_MASK_COUNT)] = 1
    return NextItemNetwork(
        create_random_matrix(rng, len(noise_weights), dim, _INITIAL_NORM * (3 / dim) ** 0.5),
        item_scalars,
        position_weights,
        build_alias_table(np.asarray(noise_weights, np.float64)),
        dropout_masks,
        config.dropout,
        1 / config.temperature,
        config.lr,
        _BIAS_LEARNING_RATE,
    )


def _create_trainer(
    events: "BasketEvents",
    network: "NextItemNetwork",
    examples: Int32Array,
    batch_size: int,
    negative_count: int,
    config: NextItemConfig,
) -> "CpuNextItem | CudaNextItem":
    if not is_cuda_requested(config.device):
        from kinvec.algorithms.recommenders.next_item_cpu import CpuNextItem

        return CpuNextItem(events, network, examples, batch_size, negative_count, config.threads)
    # Shuffling takes 40 bytes per example, and a step up to 1 GB.
    buffer_bytes = 40 * len(examples) + min(1_000 * len(examples), 1 << 30)
    device_arrays = *events, network.embeddings, network.item_scalars, network.noise_table
    check_free_memory(
        config.device,
        sum(array.nbytes for array in device_arrays) + buffer_bytes,
        f"next-item on {len(examples):,} events with `dim={config.dim}`",
    )
    from kinvec.algorithms.cuda.next_item import CudaNextItem

    return CudaNextItem(events, network, examples, batch_size, negative_count, config.device)


def _estimate_update_counts(
    interactions: Interactions, batch_size: int, negative_count: int, window: int
) -> dict[str, Float64Array]:
    """Return each parameter row's expected updates per epoch as target, context and negative."""
    item_counts = interactions.item_counts
    event_count, noise_weights = float(item_counts.sum()), item_counts**_NOISE_EXPONENT
    sample_count = event_count / batch_size * negative_count
    item_updates = 4.0 * item_counts + noise_weights * (sample_count / noise_weights.sum())
    return {
        "table": item_updates,
        "extras": item_updates,
        "positions": np.full(window, event_count),
    }


def _load_parameters(
    network: "NextItemNetwork", config: NextItemConfig, warm_start: WarmStart
) -> None:
    """Copy the parameters of `warm_start` into `network`, and estimate its Adagrad state."""
    from kinvec.algorithms.recommenders.context import BIAS_SHRINKAGE, INFERENCE_DECAY_EXPONENT

    scorer, item_count = warm_start.scorer, len(warm_start.item_counts)
    network.embeddings[:item_count, : config.dim] = scorer.item_vectors
    # User deletions and returns can leave an item count of 0.
    update_counts = int(warm_start.settings["epochs"]) * warm_start.item_counts.clip(1)
    accumulator = np.inf if warm_start.freeze_items else _EMBEDDING_ACCUMULATOR
    network.item_scalars[:item_count, 0] = scorer.bias / BIAS_SHRINKAGE
    network.item_scalars[:item_count, 1] = _BIAS_ACCUMULATOR * update_counts
    network.item_scalars[:item_count, 2] = accumulator * update_counts / config.temperature**2
    inverse_decay = (np.arange(config.window) + 1) ** INFERENCE_DECAY_EXPONENT
    network.position_weights[:, 0] = scorer.arrays["positions"][:-1] * inverse_decay
    network.position_weights[:, 1] = _FROZEN_ACCUMULATOR


def _sample_update_examples(
    examples: Int32Array, is_new_example: BoolArray, epochs: int, seed: int
) -> Int32Array:
    """Return each new example `epochs` times, and a uniform replay sample of the old examples.

    One pass over a large replay sample generalizes better than several passes over a small one.
    """
    new_count = int(np.count_nonzero(is_new_example))
    replay_count = _REPLAY_RATIO * epochs * max(new_count, _MIN_REPLAY_BASE)
    replay_epochs = min(replay_count / max(len(examples) - new_count, 1), _MAX_REPLAY_EPOCHS)
    rounding_noise = np.random.default_rng([seed, len(examples)]).random(len(examples))
    repeat_counts = np.where(is_new_example, epochs, replay_epochs + rounding_noise).astype(np.intp)
    return np.repeat(examples, repeat_counts)


SPEC = MethodSpec(
    config_class=NextItemConfig,
    fit=fit_next_item,
    search_space={  # each trial selects its epochs by early stopping
        "dim": DIM_RANGE,
        "window": WINDOW_RANGE,
        "negative": RelativeRange(4),
        "lr": LEARNING_RATE_RANGE,
        "dropout": LinearRange(0, 0.6),
        "temperature": RelativeRange(2.5),
    },
    warm_start=WarmStartSpec(fit_next_item, requires_alignment=False),
    iterate_epochs=iterate_epochs,
    auto_policy=AutoPolicy(cost_rank=2),
    requires_order=True,
    supports_distributed=True,
    supports_cuda=True,
    cuda_limits={"dim": MAX_CUDA_ROW_LENGTH, "negative": MAX_CUDA_ROW_LENGTH},
)
