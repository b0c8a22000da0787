"""Damping of the ranks' summed parameter deltas, to approximate training in a single process.

All ranks reduce the same residual. If one rank's steps remove little of it, the deltas are
additive. If they remove all of it, the sum overshoots by a factor of the world size, and the mean
is correct. Always summing diverges, and always averaging underfits.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kinvec.kernels.aligned_matrix import create_aligned_matrix
from kinvec.kernels.damping import (
    DAMPING_FACTOR_COUNT,
    PRINCIPAL_AXIS_COUNT,
    CurvatureEstimate,
    SummedDeltas,
    damp_deltas,
)
from kinvec.kernels.deltas import RowDeltas, accumulate_deltas
from kinvec.kernels.next_item import BIAS_ACCUMULATOR_COLUMN, BIAS_COLUMN, ROW_ACCUMULATOR_COLUMN
from kinvec.kernels.word2vec import TOKENS_PER_SPAN
from kinvec.parallel import limit_blas_threads
from kinvec.training.loop import TrainingState
from kinvec.typing import Float64Array, FloatArray, Int32Array

type RowsByParameter = Mapping[str, Int32Array]

_CURVATURE_PER_LOSS = 0.2  # the ratio of the logistic loss's curvature to its value
# The updates to a row, summed over all ranks, between two synchronizations at the end of a run.
_SGD_UPDATES_PER_SYNC, _ADAGRAD_UPDATES_PER_SYNC = 60, 8
_FULL_DAMPING_STEP_SIZE = 0.4  # the value of `lr * window` from which the relaxation decreases
_ROUNDS_PER_RANK, _MAX_ROUND_COUNT = 32, 256  # synchronization rounds per training run
# This multiple of the mean variance is added on each axis, to model a row's local neighborhood.
_LOCAL_VARIANCE_FACTOR = 6
_MOMENTUM_FRACTION = 0.8  # relative to the momentum that would fully compensate for the damping
_PCA_SAMPLE_SIZE = 1000  # the number of rows sampled to estimate the principal axes
_PCA_REFRESH_FACTOR = 1.15  # the axes are recomputed when the elapsed epochs grow by this factor
_ADAGRAD_SCALE_EXPONENT = 0.8  # gives the same vector norms as single-process training


class GatheredDeltas(NamedTuple):
    """All ranks' deltas to `rows` of one parameter matrix. Damping modifies `sums` in place."""

    rows: Int32Array
    rank_deltas: list[RowDeltas]
    sums: FloatArray


class DeltaDamper(ABC):
    """The damping rule of one optimizer, and the synchronization schedule that it requires.

    Attributes:
        round_count: The number of synchronization rounds in a run.
        min_round_tokens: The minimum number of tokens per rank in a round.
        sync_periods: The interval between the synchronizations of each row, in epochs.
    """

    round_count: int
    min_round_tokens: int
    sync_periods: Mapping[str, Float64Array]

    @abstractmethod
    def damp_sums(self, deltas: Mapping[str, GatheredDeltas]) -> None:
        """Scale the summed `deltas` of this rank's rows: one of every `world_size` rows."""

    @abstractmethod
    def record_synchronization(self, rows: RowsByParameter) -> None:
        """Record that `rows` were synchronized in this round, by any rank."""

    def record_round(self, completed_epochs: float, loss_sum: float) -> None:  # noqa: B027
        """Record a round's `loss_sum` over all ranks, before its deltas are merged."""

    def reset_state(self) -> None:  # noqa: B027
        """Discard the state that a checkpoint omits, so that a resumed run has the same result."""


def create_damper(state: TrainingState, world_size: int) -> DeltaDamper:
    """Return the damper for the optimizer of `state`: SGD for word2vec, Adagrad for next-item."""
    if state.learning_rates:
        return CurvatureDamper(state, world_size)
    return AdagradDamper(state, world_size)


class CurvatureDamper(DeltaDamper):
    """Damping for word2vec, where logistic SGD fits each row to the rows of the other matrix.

    Along a principal axis of the other matrix, SGD shrinks a row's residual by exp(-x), where x is
    the learning rate, times the row's fraction of the loss, times the axis's variance. If n ranks
    each take 1/n of the steps, their summed deltas are scaled by
    (1 - exp(-x)) / (n (1 - exp(-x / n))).

    That also slows the joint drift of many rows, which has no curvature. Nesterov momentum
    compensates for it.
    """

    min_round_tokens = TOKENS_PER_SPAN

    def __init__(self, state: TrainingState, world_size: int) -> None:
        self._parameters, self._learning_rates = state.parameters, state.learning_rates
        self._world_size = world_size
        update_counts = state.estimate_update_counts()
        self._update_fractions = {
            name: row_update_counts / row_update_counts.sum()
            for name, row_update_counts in update_counts.items()
        }
        # With few ranks and small steps the overshoot is small, which allows less damping and
        # fewer synchronizations.
        window = state.settings["window"]
        assert isinstance(window, int)
        relaxation = min(_FULL_DAMPING_STEP_SIZE / (state.learning_rates[0] * window), 1) ** 2
        # Under full relaxation, this is the fraction of the steps that other ranks take.
        self._remote_fraction = 1 - relaxation / world_size
        # In CBOW each context word receives the gradient of the context mean. The effective step is
        # up to the context size times larger for similar words, and unchanged for dissimilar ones.
        self._context_gain = (window + 1) ** 0.5 if state.settings["method"] == "cbow" else 1
        round_count = round(_ROUNDS_PER_RANK * world_size * self._context_gain / relaxation)
        self.round_count = min(round_count, _MAX_ROUND_COUNT)
        updates_per_sync = _SGD_UPDATES_PER_SYNC * (1 + 14 * relaxation / world_size**2)
        base_period = updates_per_sync / update_counts["inputs"].sum()
        self.sync_periods = {
            name: base_period / row_fractions.clip(1e-18)
            for name, row_fractions in self._update_fractions.items()
        }
        quantiles = (np.arange(_PCA_SAMPLE_SIZE) + 0.5) / _PCA_SAMPLE_SIZE
        self._sample_rows = {
            name: row_fractions.cumsum()[:-1].searchsorted(quantiles)
            for name, row_fractions in self._update_fractions.items()
        }
        self.reset_state()

    def reset_state(self) -> None:
        self._cumulative_step = 0.0  # the sum over rounds of the learning rate times the loss
        self._last_pca_epoch = 0.0
        self._last_sync_steps = {
            name: np.zeros(len(matrix)) for name, matrix in self._parameters.items()
        }
        self._velocities = {
            name: create_aligned_matrix(len(matrix) // self._world_size + 1, matrix.shape[1])
            for name, matrix in self._parameters.items()
        }

    def record_round(self, completed_epochs: float, loss_sum: float) -> None:
        epoch_starts = range(len(self._learning_rates))
        learning_rate = float(np.interp(completed_epochs, epoch_starts, self._learning_rates))
        self._cumulative_step += loss_sum * learning_rate
        if completed_epochs >= self._last_pca_epoch * _PCA_REFRESH_FACTOR:
            self._last_pca_epoch = completed_epochs
            with limit_blas_threads():
                self._curvatures = {
                    "inputs": self._estimate_curvature("outputs", self._context_gain),
                    "outputs": self._estimate_curvature("inputs", 1),
                }

    def _estimate_curvature(self, name: str, gain: float) -> CurvatureEstimate:
        """Return the loss curvature along the principal axes of the parameter matrix `name`."""
        vectors = np.nan_to_num(self._parameters[name][self._sample_rows[name]]).clip(-1e9, 1e9)
        eigenvalues, eigenvectors = np.linalg.eigh(vectors.T @ vectors / len(vectors))
        mean_variance = eigenvalues[:-1].mean()  # the largest eigenvalue is that of the mean vector
        local_variance = _LOCAL_VARIANCE_FACTOR * self._remote_fraction * mean_variance
        residual_variance = eigenvalues[:-PRINCIPAL_AXIS_COUNT].mean()
        variances = np.full(DAMPING_FACTOR_COUNT, residual_variance, np.float32)
        variances[:PRINCIPAL_AXIS_COUNT] = eigenvalues[-PRINCIPAL_AXIS_COUNT:]
        curvature_scale = np.float32(gain * _CURVATURE_PER_LOSS * self._remote_fraction)
        curvatures = (variances + local_variance) * curvature_scale
        principal_axes = eigenvectors.T[-PRINCIPAL_AXIS_COUNT:].copy()
        return CurvatureEstimate(principal_axes, curvatures, np.empty_like(curvatures))

    def damp_sums(self, deltas: Mapping[str, GatheredDeltas]) -> None:
        for name, (rows, rank_deltas, delta_sums) in deltas.items():
            updated_indices = np.concatenate([delta.indices for delta in rank_deltas])
            rank_counts = np.bincount(updated_indices, minlength=len(rows))
            elapsed_steps = self._cumulative_step - self._last_sync_steps[name][rows]
            row_steps = (self._update_fractions[name][rows] * elapsed_steps).astype(np.float32)
            summed_deltas = SummedDeltas(
                delta_sums, rank_counts, row_steps, rows // self._world_size
            )
            damp_deltas(
                self._curvatures[name], summed_deltas, self._velocities[name], _MOMENTUM_FRACTION
            )

    def record_synchronization(self, rows: RowsByParameter) -> None:
        for name, synchronized_rows in rows.items():
            self._last_sync_steps[name][synchronized_rows] = self._cumulative_step


class AdagradDamper(DeltaDamper):
    """Damping for next-item, whose Adagrad steps sum to about the growth of sqrt(accumulator).

    A rank's accumulator lacks the other ranks' squared gradients, so its steps are too large. The
    summed deltas are scaled by the growth with all ranks' squared gradients, divided by the sum of
    the growths with each rank's alone.
    """

    round_count, min_round_tokens = 96, 128

    def __init__(self, state: TrainingState, world_size: int) -> None:
        updates_per_sync = _ADAGRAD_UPDATES_PER_SYNC * (1 + 16 / world_size**2)
        self.sync_periods = {
            name: updates_per_sync / row_update_counts.clip(1e-6)
            for name, row_update_counts in state.estimate_update_counts().items()
        }
        self._parameters = state.parameters
        self._last_sync_values = {
            name: state.parameters[name].copy() for name in ("extras", "positions")
        }

    def damp_sums(self, deltas: Mapping[str, GatheredDeltas]) -> None:
        item_deltas, position_deltas = deltas["extras"], deltas["positions"]
        accumulator_columns = [BIAS_ACCUMULATOR_COLUMN, ROW_ACCUMULATOR_COLUMN]
        damping_factors = self._compute_scales("extras", item_deltas, accumulator_columns)
        item_deltas.sums[:, BIAS_COLUMN] *= damping_factors[:, 0]
        deltas["table"].sums[:] *= damping_factors[
            :, 1:
        ]  # "table" and "extras" have the same schedule
        position_deltas.sums[:, :1] *= self._compute_scales("positions", position_deltas, [1])

    def _compute_scales(
        self, name: str, deltas: GatheredDeltas, accumulator_columns: list[int]
    ) -> FloatArray:
        accumulators = self._last_sync_values[name][deltas.rows][:, accumulator_columns]

        def compute_root_growth(dense_deltas: FloatArray) -> FloatArray:
            accumulator_increments = dense_deltas[:, accumulator_columns]
            root_sums = np.sqrt(accumulators + accumulator_increments) + np.sqrt(accumulators)
            return np.asarray(accumulator_increments / (root_sums + 1e-12))

        growth_sums = np.zeros_like(accumulators)
        for rank_deltas in deltas.rank_deltas:
            dense_deltas = np.zeros_like(deltas.sums)
            accumulate_deltas(rank_deltas, dense_deltas)
            growth_sums += compute_root_growth(dense_deltas)
        # The epsilon gives a ratio of 1 where a small increment underflows in a large accumulator.
        growth_ratios = (compute_root_growth(deltas.sums) + 1e-12) / (growth_sums + 1e-12)
        return np.asarray(growth_ratios.clip(0, 1) ** _ADAGRAD_SCALE_EXPONENT)

    def record_synchronization(self, rows: RowsByParameter) -> None:
        for name, last_values in self._last_sync_values.items():
            last_values[rows[name]] = self._parameters[name][rows[name]]
