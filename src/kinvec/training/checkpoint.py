"""Periodic checkpoints of a training run, from which an interrupted run resumes."""

import glob
import hashlib
import json
import logging
import math
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from kinvec.errors import DivergedError, InputError, ModelFileError
from kinvec.model.schema import compute_json_checksum, validate_checkpoint
from kinvec.model.serialization import read_kinvec_file, write_kinvec_file
from kinvec.storage.atomic import check_output_path
from kinvec.storage.tensor_file import has_tensor_layout
from kinvec.training.loop import TrainingCallback, TrainingPosition, TrainingState
from kinvec.training.parameters import RESOURCE_PARAMETERS
from kinvec.typing import Array, Json, NamedArrays, StrPath
from kinvec.validation import check_number, reject_unused_options

# A caller that saves the model passes an open callback, so that the file outlives the trainer call.
type CheckpointTarget = StrPath | CheckpointCallback | None

_DEFAULT_INTERVAL_SECONDS = 60.0
_MIN_TRAIN_TO_WRITE_RATIO = 20  # the minimum training time per unit of checkpoint write time
_FIRST_ROUND_TOKENS = 1 << 20  # the token count of the round that measures the throughput
_FINGERPRINT_ROW_COUNT = 1024
_MAX_MAGNITUDE = 1e15  # the bound on a stored parameter, whose square must fit in a float32
_TEMPORARY_SUFFIX_PATTERN = r"(\.[0-9a-f]{8}){1,2}\.tmp"  # run suffix (optional), random suffix
_logger = logging.getLogger("kinvec")


class _CheckpointMetadata(NamedTuple):
    """A checkpoint's metadata. `selections` maps an input fingerprint to a model selection."""

    run_fingerprint: str
    position: TrainingPosition
    selections: dict[str, Json]


@contextmanager
def open_checkpoint(
    checkpoint: CheckpointTarget,
    checkpoint_every: float | None = None,
    options: Mapping[str, object] | None = None,
) -> Iterator["CheckpointCallback | None"]:
    """Yield the callback for the path `checkpoint`, and delete its file if the block succeeds.

    None or an open `CheckpointCallback` is yielded unchanged. `options` are the trainer's
    keyword arguments: the names of those that are True, such as `freeze`, enter the fingerprint.
    """
    if checkpoint is None:
        if checkpoint_every is not None:
            reject_unused_options(["checkpoint_every"], "without `checkpoint`")
        yield None
        return
    enabled_flags = sorted(name for name, value in (options or {}).items() if value is True)
    if isinstance(checkpoint, CheckpointCallback):
        checkpoint.enabled_flags = enabled_flags
        yield checkpoint
        return
    callback = CheckpointCallback(checkpoint, checkpoint_every)
    callback.enabled_flags = enabled_flags
    try:
        yield callback
    except DivergedError:  # a resumed run would diverge again
        callback.remove_checkpoint()
        raise
    callback.remove_checkpoint()


def compute_fingerprint(*values: object) -> str:
    """Return a SHA-256 digest of `values`, which are arrays and JSON data.

    The keys in `RESOURCE_PARAMETERS` are omitted, because a resumed run may change them.
    """

    def to_json(value: object) -> object:
        if isinstance(value, np.ndarray):
            return value.shape, zlib.crc32(np.ascontiguousarray(value).data)
        if isinstance(value, Mapping):
            return {key: to_json(value[key]) for key in value if key not in RESOURCE_PARAMETERS}
        return list(map(to_json, value)) if isinstance(value, list | tuple) else value

    return hashlib.sha256(json.dumps(to_json(values), sort_keys=True).encode()).hexdigest()


def sample_rows(matrix: Array) -> Array:
    """Return at most `_FINGERPRINT_ROW_COUNT` evenly spaced rows of `matrix`."""
    return matrix[:: len(matrix) // _FINGERPRINT_ROW_COUNT + 1]


def compute_run_fingerprint(state: TrainingState) -> str:
    """Return a digest of the data, hyperparameters and initial parameters in `state`."""
    initial_parameters = {name: sample_rows(array) for name, array in state.parameters.items()}
    return compute_fingerprint(state.data_arrays, state.settings, initial_parameters)


class CheckpointCallback(TrainingCallback):
    """Writes a run's parameters, position and model selection result to one file.

    If `path` holds another run's checkpoint, this run uses `path` plus a suffix from its own
    fingerprint, so that both runs can be resumed.
    """

    def __init__(self, path: StrPath, interval_seconds: float | None = None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"`checkpoint` must be a file path; got {path!r}.")
        self._is_interval_adaptive = interval_seconds is None
        self._interval_seconds = _DEFAULT_INTERVAL_SECONDS
        if interval_seconds is not None:
            self._interval_seconds = check_number("checkpoint_every", interval_seconds, 0, 10**9)
        check_output_path(path)
        self.enabled_flags: list[str] = []  # Boolean options that `TrainingState.settings` omits
        self._path = self._base_path = Path(path)
        self._owns_file = False  # whether this run wrote the file or resumed from it
        self._selections: dict[str, Json] = {}
        self._copy_to_host: Callable[[], None] = lambda: None
        self._metadata_by_path = {
            existing_path: _read_checkpoint(existing_path)[1]
            for existing_path in _find_checkpoint_paths(self._base_path)
        }
        _remove_temporary_files(self._base_path)

    def get_or_select[Selection](
        self, get_inputs: Callable[[], object], run_selection: Callable[[], Selection]
    ) -> Selection:
        input_fingerprint = compute_fingerprint(get_inputs())
        stored_selections: dict[str, Json] = {}
        for metadata in self._metadata_by_path.values():
            stored_selections |= metadata.selections
        if input_fingerprint in stored_selections:
            selection = stored_selections[input_fingerprint]
        else:
            selection = cast(Json, run_selection())
        self._selections = {input_fingerprint: selection}
        return cast(Selection, selection)

    def start_training(
        self, state: TrainingState, epochs: int, token_count: int
    ) -> tuple[TrainingPosition, int]:
        self._min_round_fraction = min(_FIRST_ROUND_TOKENS / max(token_count, 1), 1 / 8)
        self._epochs_per_second = 0.0
        self._copy_to_host = state.copy_to_host
        position = self.restore_parameters(state.parameters, compute_run_fingerprint(state), epochs)
        return position, token_count

    def restore_parameters(
        self, parameters: NamedArrays, state_fingerprint: str, epochs: int
    ) -> TrainingPosition:
        """Load `parameters` from the checkpoint with `state_fingerprint`, and return its position.

        Without such a checkpoint, return the initial position.
        """
        self._run_fingerprint = compute_fingerprint(
            state_fingerprint, list(self._selections), self.enabled_flags
        )
        self._parameters = parameters
        matching_paths = [
            path
            for path, metadata in self._metadata_by_path.items()
            if metadata.run_fingerprint == self._run_fingerprint
        ]
        if matching_paths:
            self._path = matching_paths[0]
            position = self._load_parameters(epochs)
        else:
            self._select_unused_path()
            position = TrainingPosition()
        self._next_write_time = time.monotonic() + self._interval_seconds
        return position

    def get_round_end(self, position: TrainingPosition, batch_count: int) -> float:
        self._round_start_fraction = position.epoch_fraction
        self._round_start_time = time.monotonic()
        remaining_seconds = self._next_write_time - self._round_start_time
        round_fraction = max(self._epochs_per_second * remaining_seconds, self._min_round_fraction)
        start_batch = round(position.epoch_fraction * batch_count)
        return min(start_batch + math.ceil(round_fraction * batch_count), batch_count) / batch_count

    def finish_round(
        self, position: TrainingPosition, loss_sum: float, prediction_count: float
    ) -> None:
        super().finish_round(position, loss_sum, prediction_count)
        round_seconds = max(time.monotonic() - self._round_start_time, 1e-6)
        round_fraction = position.epoch_fraction - self._round_start_fraction
        self._epochs_per_second = round_fraction / round_seconds
        if self.is_checkpoint_due():
            self.write_checkpoint(position)

    def is_checkpoint_due(self) -> bool:
        """Return whether the checkpoint interval has elapsed."""
        return time.monotonic() >= self._next_write_time

    def write_checkpoint(self, position: TrainingPosition) -> None:
        """Atomically write the parameters and `position`. A failed write only logs a warning."""
        start_time = time.monotonic()
        self._select_unused_path()  # a concurrent run may have written since this one started
        self._copy_to_host()
        metadata = _CheckpointMetadata(self._run_fingerprint, position, self._selections)
        try:
            _write_checkpoint(self._path, self._parameters, metadata)
        except (OSError, InputError) as error:
            _logger.warning("Failed to write a checkpoint; training continues: %s", error)
        else:
            if not self._owns_file:
                _logger.info("Writing checkpoints to %s.", self._path)
            self._owns_file = True
        end_time, delay_seconds = time.monotonic(), self._interval_seconds
        if self._is_interval_adaptive:
            delay_seconds = max(delay_seconds, _MIN_TRAIN_TO_WRITE_RATIO * (end_time - start_time))
        self._next_write_time = end_time + delay_seconds

    def remove_checkpoint(self) -> None:
        """Delete the checkpoint file, unless it belongs to another run."""
        if self._owns_file:
            self._path.unlink(missing_ok=True)

    def _load_parameters(self, epochs: int) -> TrainingPosition:
        arrays, metadata = _read_checkpoint(self._path)
        position = metadata.position
        if corruption_reason := _describe_corruption(arrays, self._parameters, position, epochs):
            raise _create_corruption_error(self._path, corruption_reason)
        for name, array in self._parameters.items():
            array[...] = arrays[name]
        self._owns_file = True
        completed_percentage = 100 * position.completed_epochs / epochs
        _logger.info(
            "Resuming from %s, with %.0f%% of training done.", self._path, completed_percentage
        )
        return position

    def _select_unused_path(self) -> None:
        """Switch to the suffixed path if the base path holds a file that this run did not write."""
        if self._owns_file or self._path != self._base_path or not self._path.exists():
            return
        run_suffix = self._run_fingerprint[:8]
        self._path = self._base_path.with_name(f"{self._base_path.name}.{run_suffix}")
        _logger.warning(
            "The checkpoint %s is for different data or hyperparameters, and is left unchanged. "
            "This run starts at epoch 1 and writes its checkpoints to %s.",
            self._base_path,
            self._path,
        )


def _find_checkpoint_paths(base_path: Path) -> list[Path]:
    """Return `base_path` if it exists, and the paths that add a run suffix to it."""
    suffixed_paths = base_path.parent.glob(f"{glob.escape(base_path.name)}.{'[0-9a-f]' * 8}")
    return [path for path in [base_path, *sorted(suffixed_paths)] if path.exists()]


def _remove_temporary_files(base_path: Path) -> None:
    """Delete the partial files of runs that were killed during a write."""
    for path in base_path.parent.glob(f".{glob.escape(base_path.name)}*.????????.tmp"):
        if re.fullmatch(_TEMPORARY_SUFFIX_PATTERN, path.name[len(base_path.name) + 1 :]):
            path.unlink(missing_ok=True)


def _write_checkpoint(path: Path, parameters: NamedArrays, metadata: _CheckpointMetadata) -> None:
    position, selections = metadata.position, metadata.selections
    info: dict[str, Json] = {
        "run": metadata.run_fingerprint,
        "place": {"totals": position.epoch_totals, "share": position.epoch_fraction},
        "trials": {"choice": selections, "crc32": compute_json_checksum(selections)},
    }
    write_kinvec_file(path, "checkpoint", parameters, info)


def _read_checkpoint(path: Path) -> tuple[NamedArrays, _CheckpointMetadata]:
    try:
        if path.is_file() and has_tensor_layout(path):
            _, arrays, info = read_kinvec_file(path, "checkpoint")
            validate_checkpoint(arrays, info)
            position = TrainingPosition(info["place"]["totals"], info["place"]["share"])
            return arrays, _CheckpointMetadata(info["run"], position, info["trials"]["choice"])
    except ValueError as error:
        if isinstance(error, ModelFileError) or not isinstance(error, InputError):
            reason = str(error).split(". ")[0]  # omits the recovery advice for model files
            raise _create_corruption_error(path, f"{reason}.") from None
    raise InputError(
        f"`checkpoint` must be a new path or a kinvec checkpoint; got {path}, which is not a "
        "checkpoint file."
    )


def _create_corruption_error(path: Path, reason: str) -> InputError:
    return InputError(
        f"The checkpoint {path} is corrupt. Delete it to restart training. Cause: {reason}"
    )


def _describe_corruption(
    arrays: NamedArrays, parameters: NamedArrays, position: TrainingPosition, epochs: int
) -> str | None:
    """Return an error message if `arrays` or `position` is invalid for `parameters`, or None."""
    stored_layouts, expected_layouts = _get_array_layouts(arrays), _get_array_layouts(parameters)
    if stored_layouts != expected_layouts:
        return f"expected the arrays {expected_layouts}; got {stored_layouts!r:.400}."
    if len(position.epoch_totals) > epochs:
        return f"expected losses for at most {epochs} epochs; got {len(position.epoch_totals)}."
    for name, array in arrays.items():
        if not _is_bounded(array):
            return (
                f"the array {name!r} must have magnitudes below {_MAX_MAGNITUDE:g}; "
                f"got a maximum of {np.abs(array).max():g}."
            )
    return None


def _get_array_layouts(arrays: NamedArrays) -> dict[str, tuple[np.dtype, tuple[int, ...]]]:
    return {name: (array.dtype, array.shape) for name, array in arrays.items()}


def _is_bounded(array: Array) -> bool:
    """Return whether `array` has no NaN, and only magnitudes below `_MAX_MAGNITUDE`."""
    return bool(array.min(initial=0) > -_MAX_MAGNITUDE and array.max(initial=0) < _MAX_MAGNITUDE)
