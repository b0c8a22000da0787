"""next-item epochs on a CUDA device."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from kinvec.algorithms.cuda.parameters import DeviceParameters
from kinvec.devices import open_cuda_device, use_device
from kinvec.kernels.cuda import next_item as kernels
from kinvec.kernels.cuda.runtime import (
    count_blocks,
    get_block_rows,
    round_up_to_power_of_two,
    upload_array,
)
from kinvec.kernels.next_item import BasketEvents, NextItemNetwork, count_context_slots
from kinvec.typing import BoolArray, Int32Array

_MAX_STEP_ELEMENTS = 1 << 26  # the maximum element count of a training step's largest buffer
_MAX_STEP_BATCHES = 256
# The batches of a step read the same stale rows. A step is at most this fraction of an epoch, and
# of the examples trained so far, since Adagrad's first updates are its largest.
_MAX_EPOCH_FRACTION, _MAX_HISTORY_FRACTION = 1 / 64, 1 / 32
_BLOCK_ELEMENTS, _WARP_COUNT = 512, 4


class CudaNextItem:
    """Trains `network` on `examples`, which are indices of `events`."""

    threads = 1

    def __init__(
        self,
        events: BasketEvents,
        network: NextItemNetwork,
        examples: Int32Array,
        batch_size: int,
        negative_count: int,
        device: str,
    ) -> None:
        self._network, self._batch_size, self._negative_count = network, batch_size, negative_count
        self._device = open_cuda_device(device)
        self._parameters = DeviceParameters(network.get_parameters(), self._device)
        self._slot_count = count_context_slots(len(network.position_weights))
        self.completed_count = self._trained_count = 0
        width = network.embeddings.shape[1]
        batch_elements = max(batch_size, negative_count) * max(
            width, negative_count, self._slot_count
        )
        self._max_batches = min(
            _MAX_STEP_BATCHES,
            _MAX_STEP_ELEMENTS // batch_elements,
            int(len(examples) * _MAX_EPOCH_FRACTION / batch_size),
        )
        with use_device(self._device):
            self._events = [upload_array(array, self._device) for array in events]
            self._examples = upload_array(examples, self._device)
            self._alias_table = upload_array(network.noise_table, self._device)
            self._masks = upload_array(network.dropout_masks, self._device)

    def shuffle_examples(self, rng: np.random.Generator) -> None:
        """Permute the examples for the next epoch."""
        with use_device(self._device):
            generator = torch.Generator(self._device).manual_seed(int(rng.integers(2**63)))
            permutation = torch.randperm(
                len(self._examples), generator=generator, device=self._device
            )
            self._examples = self._examples[permutation]

    def create_jobs(
        self, seed: int, first_batch: int, stop_batch: int, stop_flag: BoolArray
    ) -> list[Callable[[], float]]:
        """Return one job that trains a range of batches and returns their summed loss."""
        start, stop = first_batch * self._batch_size, stop_batch * self._batch_size
        return [partial(self._train_range, seed, start, min(stop, len(self._examples)), stop_flag)]

    def copy_to_host(self) -> None:
        """Write the current parameters into the network's arrays."""
        self._parameters.copy_to_host()

    def _train_range(self, seed: int, start: int, stop: int, stop_flag: BoolArray) -> float:
        with use_device(self._device):
            total_loss = torch.zeros(1, dtype=torch.float64, device=self._device)
            while start < stop and not stop_flag[0]:
                history_batches = int(
                    self._trained_count * _MAX_HISTORY_FRACTION / self._batch_size
                )
                batch_count = max(min(self._max_batches, history_batches), 1)
                examples = self._examples[start : min(start + batch_count * self._batch_size, stop)]
                self.train_step(examples, seed + start, total_loss)
                start = self.completed_count = start + len(examples)
                self._trained_count += len(examples)
            return total_loss.item()

    def train_step(self, examples: Tensor, seed: int, total_loss: Tensor) -> None:
        """Run one gradient step on `examples`, and add their loss to `total_loss`."""
        network, device = self._network, self._device
        embeddings, item_scalars, position_weights = (
            self._parameters[parameter_name] for parameter_name in ("table", "extras", "positions")
        )
        (item_count, padded_dim), window = embeddings.shape, len(position_weights)
        batch_size, negative_count = self._batch_size, self._negative_count
        batch_count = count_blocks(len(examples), batch_size)
        padded_count = batch_count * batch_size
        candidate_count = padded_count + batch_count * negative_count
        allocate_int32 = partial(torch.empty, dtype=torch.int32, device=device)
        allocate_float32 = partial(torch.empty, dtype=torch.float32, device=device)
        allocate_float16 = partial(torch.empty, dtype=torch.float16, device=device)

        context_shape = self._slot_count, padded_count
        context_rows, context_sizes = allocate_int32(context_shape), allocate_int32(padded_count)
        contexts = (
            context_rows,
            allocate_int32(context_shape),
            allocate_float32(context_shape),
            context_sizes,
        )
        mask_indices, candidate_rows = allocate_int32(padded_count), allocate_int32(candidate_count)
        block_rows = get_block_rows(1, 128, device)
        kernels.draw_contexts[(count_blocks(padded_count, block_rows),)](
            *self._events, examples, *contexts, mask_indices, candidate_rows, len(examples),
            padded_count, batch_size, window, len(self._masks), seed, float(network.dropout),
            BLOCK_ROWS=block_rows,
        )  # fmt: skip

        block_rows = get_block_rows(padded_dim, _BLOCK_ELEMENTS, device)
        column_options = {
            "WIDTH": padded_dim,
            "BLOCK_COLUMNS": round_up_to_power_of_two(padded_dim),
        }
        row_block = column_options | {"BLOCK_ROWS": block_rows, "num_warps": _WARP_COUNT}
        example_grid = (count_blocks(padded_count, block_rows),)
        candidate_grid = (count_blocks(candidate_count, block_rows),)
        queries, query_scales = (
            allocate_float16(padded_count, padded_dim),
            allocate_float32(padded_count),
        )
        kernels.compute_queries[example_grid](
            embeddings, position_weights, self._masks, *contexts, mask_indices, queries,
            query_scales, padded_count, network.inverse_temperature, **row_block,
        )  # fmt: skip
        unit_vectors = allocate_float16(candidate_count, padded_dim)
        inverse_norms, logit_offsets = (
            allocate_float32(candidate_count),
            allocate_float32(candidate_count),
        )
        kernels.gather_candidates[candidate_grid](
            embeddings, item_scalars, self._alias_table, candidate_rows, unit_vectors,
            inverse_norms, logit_offsets, padded_count, candidate_count, batch_size, item_count,
            seed, NEGATIVES=negative_count, **row_block,
        )  # fmt: skip

        batched_queries = queries.view(batch_count, batch_size, padded_dim)
        negative_vectors = unit_vectors[padded_count:].view(batch_count, negative_count, padded_dim)
        logits = torch.bmm(batched_queries, negative_vectors.mT)
        unit_gradients = allocate_float16(candidate_count, padded_dim)
        bias_gradients = allocate_float32(candidate_count)
        block_rows = get_block_rows(max(negative_count, padded_dim), 2048, device)
        kernels.compute_softmax_gradients[(count_blocks(padded_count, block_rows),)](
            logits, queries, unit_vectors, logit_offsets, candidate_rows, context_rows,
            context_sizes, unit_gradients, bias_gradients, total_loss, padded_count, batch_size,
            NEGATIVES=negative_count, BLOCK_NEGATIVES=round_up_to_power_of_two(negative_count),
            BLOCK_ROWS=block_rows, **column_options,
        )  # fmt: skip
        query_gradients = torch.bmm(logits, negative_vectors)
        torch.bmm(
            logits.mT, batched_queries, out=unit_gradients[padded_count:].view_as(negative_vectors)
        )
        negative_bias_gradients = bias_gradients[padded_count:].view(batch_count, negative_count)
        torch.sum(logits, 1, dtype=torch.float32, out=negative_bias_gradients)

        position_gradients = position_weights.new_zeros(window)
        kernels.update_contexts[example_grid](
            embeddings, item_scalars, position_weights, self._masks, *contexts, mask_indices,
            queries, query_scales, query_gradients, unit_vectors, bias_gradients,
            position_gradients, padded_count, window, network.inverse_temperature,
            float(network.learning_rate), BLOCK_AGES=round_up_to_power_of_two(window), **row_block,
        )  # fmt: skip
        kernels.update_candidates[candidate_grid](
            embeddings, item_scalars, candidate_rows, unit_vectors, inverse_norms, unit_gradients,
            bias_gradients, candidate_count, float(network.learning_rate),
            network.bias_learning_rate, **row_block,
        )  # fmt: skip
        weights, squared_gradient_sums = position_weights.unbind(1)
        squared_gradient_sums.addcmul_(position_gradients, position_gradients)
        weights.addcmul_(
            position_gradients,
            (squared_gradient_sums + 1e-12).rsqrt_(),
            value=-network.bias_learning_rate,
        )
