"""next-item epochs on the CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np

from kinvec.kernels.next_item import (
    BasketEvents,
    BatchWorkspace,
    NextItemNetwork,
    apply_gradients,
    compute_softmax_gradients,
    create_batch_workspace,
    gather_batch,
)
from kinvec.typing import BoolArray, Int32Array

_MIN_EXAMPLES_PER_THREAD = 2048


class CpuNextItem:
    """Trains `network` on `examples`, with lock-free updates from several threads."""

    def __init__(
        self,
        events: BasketEvents,
        network: NextItemNetwork,
        examples: Int32Array,
        batch_size: int,
        negative_count: int,
        max_threads: int,
    ) -> None:
        self._events, self._network, self._examples = events, network, examples
        self._batch_size, self.completed_count = batch_size, 0
        self.threads = max(min(max_threads, len(examples) // _MIN_EXAMPLES_PER_THREAD), 1)
        (item_count, padded_dim), window = network.embeddings.shape, len(network.position_weights)
        self._workspaces = [
            create_batch_workspace(batch_size, negative_count, padded_dim, window, item_count)
            for _ in range(self.threads)
        ]
        # An empty batch compiles the kernels in the thread that handles SIGINT.
        frozen_network = network._replace(learning_rate=0.0, bias_learning_rate=0.0)
        train_batch(events, frozen_network, examples[:0], 0, self._workspaces[0])

    def shuffle_examples(self, rng: np.random.Generator) -> None:
        """Permute the examples for the next epoch."""
        rng.shuffle(self._examples)

    def create_jobs(
        self, seed: int, first_batch: int, stop_batch: int, stop_flag: BoolArray
    ) -> list[Callable[[], float]]:
        """Return one job per thread. Each trains on a shared batch range and returns its loss."""
        batch_starts = iter(range(0, len(self._examples), self._batch_size)[first_batch:stop_batch])
        self.completed_count = first_batch * self._batch_size

        def train_batches(workspace: BatchWorkspace) -> float:
            loss = 0.0
            for start in batch_starts:
                if stop_flag[0]:
                    break
                examples = self._examples[start : start + self._batch_size]
                loss += train_batch(self._events, self._network, examples, seed + start, workspace)
                self.completed_count = start
            return loss

        return [partial(train_batches, workspace) for workspace in self._workspaces]

    def copy_to_host(self) -> None:
        """Do nothing: the kernels update the network's arrays in place."""


def train_batch(
    events: BasketEvents,
    network: NextItemNetwork,
    examples: Int32Array,
    seed: int,
    workspace: BatchWorkspace,
) -> float:
    """Run one gradient step on the event indices `examples`, and return their summed loss."""
    example_count = len(examples)
    queries = workspace.queries[:example_count]
    scores = workspace.scores[:example_count, : len(workspace.negative_rows)]
    gather_batch(events, network, examples, seed, workspace)
    np.matmul(queries, workspace.negative_vectors.T, out=scores)
    loss = compute_softmax_gradients(network, example_count, workspace)
    np.matmul(scores, workspace.negative_vectors, out=workspace.query_gradients[:example_count])
    np.matmul(scores.T, queries, out=workspace.negative_gradients)
    apply_gradients(network, example_count, workspace)
    return loss
