"""word2vec epochs on a CUDA device."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from kinvec.algorithms.cuda.parameters import DeviceParameters
from kinvec.devices import get_free_bytes, open_cuda_device, use_device
from kinvec.kernels.cuda.runtime import count_blocks, upload_array
from kinvec.kernels.cuda.word2vec import train_tiles
from kinvec.kernels.word2vec import TOKENS_PER_SPAN, EpochSchedule, Word2VecTask
from kinvec.typing import Float64Array, FloatArray, Int64Array

_CHUNK_TOKENS = 1 << 24
_RESIDENT_FRACTION = 0.5  # a corpus above this fraction of the free device memory is streamed
_SEQUENCE_START = -(2**31)  # the sign bit of a packed token
_NEGATIVES_PER_TILE = 64  # the number of negative samples that a tile shares
_MIN_SEQUENTIAL_STEPS = 4000  # the minimum tile count per program; limits the concurrency
_PROGRAMS_PER_MULTIPROCESSOR = 2
_INPUT_CURVATURE, _OUTPUT_CURVATURE = 0.67, 0.33  # the loss curvature per prediction
# With Triton 3.6 on sm_90, skip-gram gives wrong gradients or an illegal memory access if a row
# fits in a single block of 16 or 32 columns. So the block size does not shrink with the row.
_BLOCK_COLUMNS, _WARP_COUNT = 64, 4


class CudaWord2Vec:
    """Trains `state` with the contract of the CPU kernel `train_spans`.

    `token_frequencies` and `noise_probabilities` are the distributions of the subsampled tokens
    and of the negatives. `training_tokens` counts the subsampled tokens of all epochs. With
    `is_corpus_static`, the corpus does not change between epochs and may stay on the device.
    """

    def __init__(
        self,
        task: Word2VecTask,
        state: Mapping[str, FloatArray],
        token_frequencies: Float64Array,
        noise_probabilities: Float64Array,
        training_tokens: float,
        frozen_count: int,
        device: str,
    ) -> None:
        self._task, self._frozen_count = task, frozen_count
        self._device = open_cuda_device(device)
        self.parameters = DeviceParameters(state, self._device)
        self.is_corpus_static = True
        self._resident_tokens: Tensor | None = None
        self._tile_size = 64 if task.window <= 20 else 128
        self._centers_per_tile = self._tile_size - 2 * task.window
        self._program_count = self._count_programs(training_tokens)
        concurrent_tokens = self._program_count * self._centers_per_tile
        context_size = task.window + 1
        input_update_counts = context_size * concurrent_tokens * token_frequencies
        output_update_counts = concurrent_tokens * (token_frequencies + noise_probabilities)
        output_update_counts *= 1 if task.is_cbow else context_size
        with use_device(self._device):
            self._thresholds = upload_array(task.keep_thresholds.astype(np.int64), self._device)
            self._alias_table = upload_array(task.noise_table, self._device)
            self._curvatures = [
                upload_array(curvatures.astype(np.float32), self._device)
                for curvatures in (
                    _INPUT_CURVATURE * input_update_counts,
                    _OUTPUT_CURVATURE * output_update_counts,
                )
            ]

    def train_spans(self, epoch: EpochSchedule) -> tuple[float, int]:
        """Train from span `epoch.span_counter[0]`; return the loss and the prediction count."""
        first_run = int(epoch.span_counter[0]) // epoch.spans_per_run
        run_count = len(epoch.run_order)
        tokens_per_run = epoch.spans_per_run * TOKENS_PER_SPAN
        runs_per_chunk = max(_CHUNK_TOKENS // tokens_per_run, 1)
        with use_device(self._device):
            loss_and_count = torch.zeros(2, dtype=torch.float64, device=self._device)
            for start in range(first_run, run_count, runs_per_chunk):
                if epoch.stop_flag[0]:
                    break
                stop = min(start + runs_per_chunk, run_count)
                lr_range = epoch.initial_learning_rate, epoch.final_learning_rate
                first_lr, last_lr = np.interp([start, stop], [0, run_count], lr_range).tolist()
                tokens = self._load_runs(epoch.run_order[start:stop], tokens_per_run)
                self._train_chunk(tokens, epoch.seed ^ start, first_lr, last_lr, loss_and_count)
                epoch.span_counter[0] = stop * epoch.spans_per_run
            loss, prediction_count = loss_and_count.tolist()
        return loss, round(prediction_count)

    def _count_programs(self, training_tokens: float) -> int:
        if self._device.type == "cpu":
            return 1
        device_properties = torch.cuda.get_device_properties(self._device)
        max_program_count: int = (
            device_properties.multi_processor_count * _PROGRAMS_PER_MULTIPROCESSOR
        )
        tile_count = training_tokens / self._centers_per_tile
        return min(max(round(tile_count / _MIN_SEQUENTIAL_STEPS), 1), max_program_count)

    def _load_runs(self, run_indices: Int64Array, tokens_per_run: int) -> Tensor:
        """Return the packed tokens of the runs in `run_indices`, one run per row."""
        run_count = count_blocks(len(self._task.token_indices), tokens_per_run)
        if self._resident_tokens is None and self._can_cache_corpus():
            shape = run_count, tokens_per_run
            self._resident_tokens = torch.empty(shape, dtype=torch.int32, device=self._device)
            flat_tokens = self._resident_tokens.view(-1)
            for start in range(0, len(flat_tokens), _CHUNK_TOKENS):
                chunk = flat_tokens[start : start + _CHUNK_TOKENS]
                chunk[:] = self._upload_ranges(np.array([start]), len(chunk))[0]
        if self._resident_tokens is None:
            return self._upload_ranges(run_indices * tokens_per_run, tokens_per_run)
        return self._resident_tokens[upload_array(run_indices, self._device)]

    def _can_cache_corpus(self) -> bool:
        for name in ("inputs", "outputs"):
            self.parameters[name]  # allocated first, so that the free memory excludes them
        free_bytes = _RESIDENT_FRACTION * get_free_bytes(self._device)
        return self.is_corpus_static and self._task.token_indices.nbytes <= free_bytes

    def _upload_ranges(self, range_starts: Int64Array, length: int) -> Tensor:
        """Return `length` tokens from each of `range_starts`; the sign bit marks a
        sequence start.
        """
        indices, offsets = self._task.token_indices, self._task.sequence_offsets
        is_pinned = self._device.type == "cuda"
        host_buffer = torch.empty(
            (len(range_starts), length), dtype=torch.int32, pin_memory=is_pinned
        )
        packed_tokens = host_buffer.numpy()
        for row, start in zip(packed_tokens, range_starts.tolist(), strict=True):
            tokens = indices[start : start + length]
            row[: len(tokens)], row[len(tokens) :] = tokens, 0
        first_sequences, end_sequences = (
            offsets.searchsorted(range_starts),
            offsets.searchsorted(range_starts + length),
        )
        sequence_counts = end_sequences - first_sequences
        sequence_indices = np.arange(sequence_counts.sum()) + np.repeat(
            first_sequences - sequence_counts.cumsum() + sequence_counts, sequence_counts
        )
        offset_shifts = np.repeat(
            np.arange(len(range_starts)) * length - range_starts, sequence_counts
        )
        packed_tokens.ravel()[offsets[sequence_indices] + offset_shifts] |= _SEQUENCE_START
        return host_buffer.to(self._device, non_blocking=True)

    def _train_chunk(
        self,
        packed_tokens: Tensor,
        seed: int,
        first_lr: float,
        last_lr: float,
        loss_and_count: Tensor,
    ) -> None:
        task, device = self._task, self._device
        generator = torch.Generator(device).manual_seed(seed)
        is_start = packed_tokens < 0
        is_start[:, 0] = True  # the previous row is another part of the corpus
        indices = packed_tokens.flatten() & ~_SEQUENCE_START
        random_values = torch.randint(2**31, indices.shape, generator=generator, device=device)
        sampled_positions = (random_values < self._thresholds[indices]).nonzero()[:, 0]
        sequence_ids = is_start.flatten().cumsum(0, dtype=torch.int32)[sampled_positions]
        tile_count = count_blocks(len(sampled_positions), self._centers_per_tile)
        if not tile_count:
            return
        # Adjacent tiles share topical words, which concurrent programs would update together.
        tile_order = torch.randperm(
            tile_count, generator=generator, dtype=torch.int32, device=device
        )
        inputs, outputs = self.parameters["inputs"], self.parameters["outputs"]
        row_count, width = inputs.shape
        train_tiles[(self._program_count,)](
            indices[sampled_positions] - 1, sequence_ids, tile_order, self._alias_table, inputs,
            outputs, *self._curvatures, loss_and_count, len(sampled_positions), tile_count,
            row_count, self._frozen_count, task.window, seed, float(task.negative_count), first_lr,
            last_lr,
            CBOW=task.is_cbow, TILE=self._tile_size, NEGATIVES=_NEGATIVES_PER_TILE, WIDTH=width,
            BLOCK_COLUMNS=_BLOCK_COLUMNS,
            num_warps=_WARP_COUNT * self._tile_size // 64, num_stages=1,
        )  # fmt: skip
