"""Local SGD: each rank trains a replica of the parameters, and they merge deltas between rounds."""

import math
from collections.abc import Iterable

import numpy as np

from kinvec.cluster.damping import GatheredDeltas, RowsByParameter, create_damper
from kinvec.distributed.process_group import Message, ProcessGroup
from kinvec.kernels.deltas import (
    MatrixReplica,
    RowDeltas,
    accumulate_deltas,
    apply_deltas,
    compute_deltas,
    convert_to_bfloat16,
)
from kinvec.training.checkpoint import (
    CheckpointCallback,
    compute_fingerprint,
    compute_run_fingerprint,
)
from kinvec.training.loop import TrainingCallback, TrainingPosition, TrainingState
from kinvec.typing import Array, Float64Array, FloatArray, Int8Array, Int32Array, UInt32Array

_BLOCK_BYTES = 1 << 22  # the total size of the parameter rows in one message
_HASH_MULTIPLIER = np.uint32(0x9E3779B9)
_MAX_ROUND_TOKENS = 1 << 22  # per rank, so that a failed peer is detected promptly
_MIN_SYNCS_PER_RUN = 2  # the minimum number of synchronizations of each row


class _ParameterReplica:
    """A rank's replica of one matrix. A row of level k is synchronized once every 2**k rounds."""

    def __init__(self, matrix: FloatArray, levels: Int8Array) -> None:
        self.matrices = MatrixReplica(matrix, matrix.copy())
        self._rows_by_level = {
            int(level): np.flatnonzero(levels == level).astype(np.int32)
            for level in np.unique(levels)
        }

    def get_scheduled_rows(
        self, round_index: int, level_shift: int, min_level: int, max_level: int
    ) -> Int32Array:
        """Return the rows of `round_index`, with levels reduced by `level_shift` and clipped."""
        scheduled_rows = []
        for level, rows in self._rows_by_level.items():
            sync_period = 2 ** min(max(level - level_shift, min_level), max_level)
            scheduled_rows.append(rows[round_index % sync_period :: sync_period])
        return np.concatenate(scheduled_rows)

    def compute_local_deltas(self, rows: Int32Array) -> RowDeltas:
        """Return this rank's nonzero deltas to `rows` since their last synchronization."""
        shape = len(rows), self.matrices.matrix.shape[1]
        deltas = RowDeltas(np.empty(len(rows), np.int32), np.empty(shape, np.uint16))
        delta_count = compute_deltas(self.matrices, rows, deltas)
        return RowDeltas(deltas.indices[:delta_count], deltas.values[:delta_count])

    def sum_deltas(self, rows: Int32Array, rank_deltas: list[RowDeltas]) -> GatheredDeltas:
        """Return all ranks' deltas to `rows`, with their dense sum."""
        delta_sums = np.zeros((len(rows), self.matrices.matrix.shape[1]), np.float32)
        for deltas in rank_deltas:
            accumulate_deltas(deltas, delta_sums)
        return GatheredDeltas(rows, rank_deltas, delta_sums)


class SynchronizationCallback(TrainingCallback):
    """Synchronizes the parameter replicas of all ranks. Only rank 0 has a `checkpoint`."""

    def __init__(self, process_group: ProcessGroup, checkpoint: CheckpointCallback | None) -> None:
        self._process_group, self._checkpoint = process_group, checkpoint

    def start_training(
        self, state: TrainingState, epochs: int, token_count: int
    ) -> tuple[TrainingPosition, int]:
        process_group, self._epoch_count = self._process_group, epochs
        local_fingerprint = process_group.run_with_heartbeat(lambda: compute_run_fingerprint(state))
        process_group.require_equal("their hyperparameters", compute_fingerprint(state.settings))
        fingerprints = process_group.all_gather_json("the run fingerprints", local_fingerprint)
        token_counts = process_group.all_gather_json("the token counts", token_count)
        position = self._restore_checkpoint(state, compute_fingerprint(fingerprints))
        assert state.rng is not None and isinstance(state.rng.bit_generator, np.random.PCG64)
        state.rng.bit_generator.advance(
            process_group.rank << 96
        )  # an independent stream for each rank
        self._damper = process_group.run_with_heartbeat(
            lambda: create_damper(state, process_group.world_size)
        )
        self._schedule_rounds(max(token_counts))
        self._replicas = self._create_replicas(state)
        return position, sum(token_counts)

    def get_round_end(self, position: TrainingPosition, batch_count: int) -> float:
        round_index = round(position.epoch_fraction * self._rounds_per_epoch)
        return (round_index + 1) / self._rounds_per_epoch

    def finish_round(
        self, position: TrainingPosition, loss_sum: float, prediction_count: float
    ) -> None:
        checkpoint = self._checkpoint
        is_checkpoint_due = checkpoint is not None and checkpoint.is_checkpoint_due()
        round_stats = np.array([loss_sum, prediction_count, is_checkpoint_due])
        rows = self._get_scheduled_rows(position.completed_epochs)
        if self._synchronize_rows(rows, position, round_stats):
            self._synchronize_rows(self._get_all_rows(), position, np.zeros_like(round_stats))
            self._damper.reset_state()
            self._process_group.run_on_rank_zero(
                lambda: checkpoint.write_checkpoint(position) if checkpoint else None
            )

    def _restore_checkpoint(self, state: TrainingState, fingerprint: str) -> TrainingPosition:
        """Load any checkpoint on rank 0, and broadcast its position and parameters."""
        process_group, checkpoint = self._process_group, self._checkpoint

        def restore_parameters() -> TrainingPosition | None:
            if checkpoint is None:
                return None
            return checkpoint.restore_parameters(state.parameters, fingerprint, self._epoch_count)

        position = process_group.run_on_rank_zero(restore_parameters) or TrainingPosition()
        position_fields = position.epoch_totals, position.epoch_fraction
        position = TrainingPosition(
            *process_group.all_gather_json("the position", position_fields)[0]
        )
        if position.epoch_totals:
            for matrix in state.parameters.values():
                for block in np.array_split(matrix, matrix.nbytes // _BLOCK_BYTES + 1):
                    block[:] = process_group.send_message("the checkpoint broadcast", [block], 0)[0]
        return position

    def _schedule_rounds(self, max_token_count: int) -> None:
        required_rounds = min(
            math.ceil(self._damper.round_count / self._epoch_count),
            max_token_count // self._damper.min_round_tokens + 1,
        )
        # Additional rounds only distribute the same synchronizations more evenly.
        self._min_level = (max_token_count // (required_rounds * _MAX_ROUND_TOKENS)).bit_length()
        self._rounds_per_epoch: int = required_rounds << self._min_level
        max_period = self._rounds_per_epoch * self._epoch_count / _MIN_SYNCS_PER_RUN
        self._max_level = max(int(math.log2(max_period)), self._min_level)

    def _create_replicas(self, state: TrainingState) -> dict[str, _ParameterReplica]:
        process_group = self._process_group
        sync_periods = (
            self._rounds_per_epoch * self._damper.sync_periods[name] for name in state.parameters
        )
        local_levels = [
            np.log2(sync_period).round().clip(0).astype(np.int8) for sync_period in sync_periods
        ]
        # Floating-point rounding may differ between hosts, so all ranks use rank 0's levels.
        levels = process_group.send_message("the synchronization levels", local_levels, 0)
        return process_group.run_with_heartbeat(
            lambda: {
                name: _ParameterReplica(matrix, row_levels)
                for (name, matrix), row_levels in zip(state.parameters.items(), levels, strict=True)
            }
        )

    def _get_scheduled_rows(self, completed_epochs: float) -> RowsByParameter:
        if completed_epochs == self._epoch_count:
            return self._get_all_rows()
        round_index = round(completed_epochs * self._rounds_per_epoch)
        # Deltas are largest early in the run, so the periods grow with the elapsed epochs.
        level_shift = math.ceil(math.log2(self._epoch_count / completed_epochs))
        return {
            name: replica.get_scheduled_rows(
                round_index, level_shift, self._min_level, self._max_level
            )
            for name, replica in self._replicas.items()
        }

    def _get_all_rows(self) -> RowsByParameter:
        return {
            name: np.arange(len(replica.matrices.matrix), dtype=np.int32)
            for name, replica in self._replicas.items()
        }

    def _synchronize_rows(
        self, rows: RowsByParameter, position: TrainingPosition, round_stats: Float64Array
    ) -> bool:
        """Merge all ranks' deltas to `rows`, and return whether a checkpoint is due.

        `round_stats` holds the loss sum, the prediction count and the checkpoint flag. It is sent
        with the deltas, because a separate exchange has the latency of about a thousand rows.
        """
        process_group, replicas = self._process_group, self._replicas
        byte_count = sum(
            len(rows[name]) * replica.matrices.matrix.strides[0]
            for name, replica in replicas.items()
        )
        block_count = byte_count // _BLOCK_BYTES + 1
        for block_index in range(block_count):
            block_rows = {name: _get_block(rows[name], block_index, block_count) for name in rows}
            row_shards = _partition_by_owner(block_rows, process_group.world_size)
            outgoing_messages = [
                [*self._pack_local_deltas(shard), round_stats] for shard in row_shards
            ]
            messages = process_group.all_to_all("the delta exchange", outgoing_messages)
            with np.errstate(all="ignore"):  # divergence is detected from the loss
                if block_index == 0:
                    global_stats = np.sum([message[-1] for message in messages], axis=0)
                    loss_sum, prediction_count, checkpoint_flag = global_stats.tolist()
                    super().finish_round(position, loss_sum, prediction_count)
                    self._damper.record_round(position.completed_epochs, loss_sum)
                self._reduce_and_apply_deltas(row_shards, messages)
        self._damper.record_synchronization(rows)
        return bool(checkpoint_flag)

    def _pack_local_deltas(self, shard: RowsByParameter) -> list[Array]:
        return _pack_deltas(
            self._replicas[name].compute_local_deltas(rows) for name, rows in shard.items()
        )

    def _reduce_and_apply_deltas(
        self, row_shards: list[RowsByParameter], messages: list[Message]
    ) -> None:
        """Sum and damp the deltas to this rank's shard, then all-gather and apply every shard's."""
        process_group, replicas = self._process_group, self._replicas
        gathered_deltas = {
            name: replicas[name].sum_deltas(
                rows, [_unpack_deltas(message, parameter_index) for message in messages]
            )
            for parameter_index, (name, rows) in enumerate(row_shards[process_group.rank].items())
        }
        self._damper.damp_sums(gathered_deltas)
        reduced_message = _pack_deltas(map(_compress_sums, gathered_deltas.values()))
        reduced_messages = process_group.all_to_all(
            "the reduced delta exchange", [reduced_message] * process_group.world_size
        )
        for shard, message in zip(row_shards, reduced_messages, strict=True):
            for parameter_index, (name, rows) in enumerate(shard.items()):
                deltas = _unpack_deltas(message, parameter_index)
                apply_deltas(replicas[name].matrices, rows, deltas)


def _compress_sums(deltas: GatheredDeltas) -> RowDeltas:
    """Return the sums of the rows that any rank updated, in bfloat16."""
    is_updated = np.zeros(len(deltas.rows), np.bool_)
    for rank_deltas in deltas.rank_deltas:
        is_updated[rank_deltas.indices] = True
    bfloat16_sums = np.empty(deltas.sums.shape, np.uint16)
    convert_to_bfloat16(deltas.sums.ravel(), bfloat16_sums.ravel())
    updated_indices = np.flatnonzero(is_updated).astype(np.int32)
    return RowDeltas(
        updated_indices, bfloat16_sums if is_updated.all() else bfloat16_sums[updated_indices]
    )


def _partition_by_owner(rows: RowsByParameter, world_size: int) -> list[RowsByParameter]:
    owner_ranks = {name: _compute_owner_ranks(rows[name], world_size) for name in rows}
    return [
        {name: rows[name][owner_ranks[name] == rank] for name in rows} for rank in range(world_size)
    ]


def _compute_owner_ranks(rows: Int32Array, world_size: int) -> UInt32Array:
    """Assign one of every `world_size` rows to each rank.

    The offset is hashed, because scheduled rows are strided and would otherwise load one rank.
    """
    unsigned_rows = rows.view(np.uint32)
    offsets = unsigned_rows // world_size * _HASH_MULTIPLIER >> 16
    return np.asarray((unsigned_rows + offsets) % world_size)


def _get_block(rows: Int32Array, block_index: int, block_count: int) -> Int32Array:
    start = len(rows) * block_index // block_count
    return rows[start : len(rows) * (block_index + 1) // block_count]


def _pack_deltas(parameter_deltas: Iterable[RowDeltas]) -> list[Array]:
    return [array for deltas in parameter_deltas for array in (deltas.indices, deltas.values)]


def _unpack_deltas(message: Message, parameter_index: int) -> RowDeltas:
    return RowDeltas(message[2 * parameter_index], message[2 * parameter_index + 1])
