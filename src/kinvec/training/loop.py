"""The epoch loop that all trainers share: threads, progress reports, losses and callbacks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from kinvec.errors import DivergedError
from kinvec.parallel import ThreadPool
from kinvec.typing import Array, Float64Array, FloatArray, NamedArrays

_PROGRESS_INTERVAL_SECONDS = 0.1


class Progress(NamedTuple):
    """A progress report, as passed to a trainer's `progress` callback.

    Attributes:
        done: The number of tokens, events or items processed so far, over all epochs.
        total: The final value of `done`, or None while the input is being read.
        epoch: The current epoch, starting at 1; 0 while the input is being read.
        epochs: The number of epochs.
        loss: The epoch's mean loss in the last report of an epoch, and otherwise None.
        trial: The method's name during a validation trial, and otherwise empty.
    """

    done: int
    total: int | None = None
    epoch: int = 0
    epochs: int = 0
    loss: float | None = None
    trial: str = ""


type ProgressCallback = Callable[[Progress], None]


class TrainingState(NamedTuple):
    """The parameters that a run updates, and the other inputs that determine its result.

    A checkpoint's fingerprint hashes the first three fields, including the keys of the mappings.

    Attributes:
        parameters: Every array that training updates in place.
        data_arrays: The training data.
        settings: The hyperparameters, as JSON values.
        rng: The generator that the epochs sample from. Distributed training requires it.
        estimate_update_counts: Returns the expected number of updates per epoch for each row of
            each parameter. Distributed training requires it.
        learning_rates: For plain SGD, the learning rate at the start of each epoch and at the end.
        copy_to_host: Refreshes `parameters` from a CUDA device.
    """

    parameters: NamedArrays
    data_arrays: Sequence[Array]
    settings: Mapping[str, object]
    rng: np.random.Generator | None = None
    estimate_update_counts: Callable[[], Mapping[str, Float64Array]] = dict
    learning_rates: Sequence[float] = ()
    copy_to_host: Callable[[], None] = lambda: None


@dataclass
class TrainingPosition:
    """The progress of a run through its epochs.

    Attributes:
        epoch_totals: The summed loss and the prediction count of each started epoch.
        epoch_fraction: The completed fraction of the last started epoch.
    """

    epoch_totals: list[list[float]] = field(default_factory=list)
    epoch_fraction: float = 1.0

    @property
    def completed_epochs(self) -> float:
        """The number of completed epochs, including the fraction of the current one."""
        return len(self.epoch_totals) - 1 + self.epoch_fraction


class TrainingCallback:
    """Splits epochs into rounds, and has exclusive access to the parameters between rounds.

    This base class runs each epoch as a single round. Subclasses write checkpoints or synchronize
    ranks.
    """

    def start_training(
        self, state: TrainingState, epochs: int, token_count: int
    ) -> tuple[TrainingPosition, int]:
        """Return the start position and the global token count of an epoch.

        A subclass that resumes a run also restores `state.parameters`.
        """
        return TrainingPosition(), token_count

    def get_round_end(self, position: TrainingPosition, batch_count: int) -> float:
        """Return the fraction of an epoch of `batch_count` batches at which the next round ends."""
        return 1.0

    def finish_round(
        self, position: TrainingPosition, loss_sum: float, prediction_count: float
    ) -> None:
        """Add a round's `loss_sum` and `prediction_count` to the totals of the current epoch."""
        position.epoch_totals[-1][0] += loss_sum
        position.epoch_totals[-1][1] += prediction_count

    def get_or_select[Selection](
        self, get_inputs: Callable[[], object], run_selection: Callable[[], Selection]
    ) -> Selection:
        """Return the result of the model selection `run_selection`, which must be JSON data.

        A subclass may return a stored result for the same `get_inputs()`, with lists for tuples.
        """
        return run_selection()


class TrainingLoop:
    """One training run of `epochs` epochs over `token_count` tokens or events.

    `callback` applies only to a run that passes its `state` and trains through `run_rounds`. A
    resumed run iterates over the completed epochs without training, so that its random generator
    reaches the same state.
    """

    def __init__(
        self,
        epochs: int,
        token_count: int,
        thread_count: int,
        progress: ProgressCallback | None,
        state: TrainingState | None = None,
        callback: TrainingCallback | None = None,
    ) -> None:
        self.losses: list[float] = []
        self.stop_flag = np.zeros(1, np.bool_)  # kernels poll this, and return once it is set
        self.thread_count = thread_count
        self._epoch_count, self._token_count, self._progress = epochs, token_count, progress
        self._callback, self._position = TrainingCallback(), TrainingPosition()
        if state is not None and callback is not None:
            self._callback = callback
            self._position, self._token_count = callback.start_training(state, epochs, token_count)
        self._resumed_epochs = self._position.completed_epochs
        self._pool = ThreadPool(thread_count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.stop_flag[0] = True
        self._pool.close()

    def iterate_epochs(self) -> Iterator[int]:
        """Yield each epoch index, starting at 0. The caller must call `finish_epoch` after each."""
        self._emit_progress(*divmod(self._resumed_epochs, 1))
        yield from range(self._epoch_count)

    def run_rounds(
        self,
        batch_count: int,
        train_batches: Callable[[int, int], Sequence[float] | Float64Array],
    ) -> tuple[float, float]:
        """Train the remainder of this epoch, and return its summed loss and prediction count.

        `train_batches(start, stop)` trains that range of the epoch's `batch_count` batches, and
        returns the loss sum and the prediction count of that range.
        """
        position, epoch = self._position, len(self.losses)
        if epoch == len(position.epoch_totals):
            position.epoch_totals.append([0.0, 0.0])
            position.epoch_fraction = 0.0
        while epoch == len(position.epoch_totals) - 1 and position.epoch_fraction < 1:
            end_fraction = self._callback.get_round_end(position, batch_count)
            start_batch = round(position.epoch_fraction * batch_count)
            stop_batch = round(end_fraction * batch_count)
            loss_sum, prediction_count = (
                train_batches(start_batch, stop_batch) if start_batch < stop_batch else (0, 0)
            )
            position.epoch_fraction = end_fraction
            self._callback.finish_round(position, float(loss_sum), float(prediction_count))
            if end_fraction < 1:
                self.report_progress(end_fraction)
        loss_sum, prediction_count = position.epoch_totals[epoch]
        return loss_sum, prediction_count

    def run_in_threads[Result](
        self,
        jobs: Sequence[Callable[[], Result]],
        get_epoch_fraction: Callable[[], float] = lambda: 0.0,
    ) -> list[Result]:
        """Run `jobs` concurrently, and return their results in order.

        Meanwhile, the calling thread reports `get_epoch_fraction()` as progress, and handles
        SIGINT.
        """
        futures = [self._pool.submit_job(job) for job in jobs]
        while not all(future.wait_until_done(_PROGRESS_INTERVAL_SECONDS) for future in futures):
            self.report_progress(min(get_epoch_fraction(), 1))
        return [future.get_result() for future in futures]

    def finish_epoch(self, loss: float, initial_loss: float, learning_rate: float) -> None:
        """Record an epoch's mean `loss`. Raise DivergedError if it exceeds twice `initial_loss`."""
        if not loss <= 2 * initial_loss:
            epoch = len(self.losses) + 1
            raise create_divergence_error(
                f"the loss increased from {initial_loss:.3g} to {loss:.3g} in epoch {epoch}",
                learning_rate,
            )
        self.report_progress(1, loss)
        self.losses.append(loss)

    def report_progress(self, epoch_fraction: float, loss: float | None = None) -> None:
        """Report that `epoch_fraction` of the current epoch is complete, unless it is replayed."""
        epoch = len(self.losses)
        if epoch + 1 > self._resumed_epochs:
            self._emit_progress(epoch, max(epoch_fraction, self._resumed_epochs - epoch), loss)

    def _emit_progress(
        self, epoch: float, epoch_fraction: float, loss: float | None = None
    ) -> None:
        if self._progress:
            report = Progress(
                done=int((epoch + epoch_fraction) * self._token_count),
                total=self._epoch_count * self._token_count,
                epoch=min(int(epoch) + 1, self._epoch_count),
                epochs=self._epoch_count,
                loss=loss,
            )
            self._progress(report)


def create_progress_reporter(
    progress: ProgressCallback | None, total_count: int
) -> Callable[[int], None]:
    """Return a function that passes a completed count, out of `total_count`, to `progress`."""

    def report_progress(completed_count: int) -> None:
        if progress:
            progress(Progress(completed_count, total_count))

    return report_progress


def check_finite(learning_rate: float, *matrices: FloatArray) -> None:
    """Raise DivergedError if any of `matrices` contains NaN or infinity."""
    if not all(np.isfinite([matrix.min(), matrix.max()]).all() for matrix in matrices):
        raise create_divergence_error("the embeddings contain NaN or infinity", learning_rate)


def create_divergence_error(reason: str, learning_rate: float) -> DivergedError:
    """Return the error for a run that diverged at `learning_rate`."""
    return DivergedError(
        f"Training diverged at learning rate {learning_rate:g}: {reason}. Use a lower `lr`."
    )
