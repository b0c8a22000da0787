"""Full scans of a model, for the corruption that opening it in constant time cannot detect."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.errors import ModelFileError, create_corruption_error
from kinvec.model.model import Model
from kinvec.search.scalar_quantization import to_stored_arrays
from kinvec.storage.checksums import find_file_buffers
from kinvec.typing import NamedArrays

_NON_FINITE_ARRAYS = ("scales", "idle")  # NaN and infinity are valid in these arrays
# These arrays have no stored norms, so only a magnitude check detects a flipped exponent bit.
_TRAINED_PARAMETERS = ("users.vectors", "targets", "bias")
_MAX_PARAMETER_MAGNITUDE = 1e15


def verify_model(model: Model) -> None:
    """Raise ModelFileError unless checksums match, arrays are consistent and queries run."""
    model.verify_checksums()
    with _report_errors_as_corruption():
        _check_consistency(model)
        model.prepare(compile_kernels=False)


def verify_before_rewrite(model: Model) -> None:
    """Raise ModelFileError if the file that `model` was opened from is corrupt.

    A file without checksums gets the consistency checks instead, because a model derived from it
    has recomputed norms and new checksums, which would hide the corruption.
    """
    buffers = find_file_buffers(to_stored_arrays(model.arrays).values())
    if not all(buffer.verify_checksums() for buffer in buffers):
        with _report_errors_as_corruption():
            _check_consistency(model)


@contextmanager
def _report_errors_as_corruption() -> Iterator[None]:
    try:
        yield
    except ModelFileError:
        raise
    except (ValueError, IndexError, KeyError, TypeError) as error:
        raise create_corruption_error(error) from None


def _check_consistency(model: Model) -> None:
    stored_arrays = to_stored_arrays(model.arrays)
    _check_value_ranges(stored_arrays)
    model.dictionary.validate_arrays()
    for name in stored_arrays:
        if name.endswith("keys.text"):
            Dictionary.from_arrays(stored_arrays, name.removesuffix("keys.text")).validate_arrays()
    arrays_without_norms = {name: array for name, array in model.arrays.items() if name != "scales"}
    inverse_norms = model.copy_with(arrays=arrays_without_norms).inverse_norms
    is_close = np.isclose(inverse_norms, model.inverse_norms, rtol=1e-4, atol=0, equal_nan=True)
    if not is_close.all():
        row = int(is_close.argmin())
        raise ValueError(
            "array 'scales' must hold the inverse norms of the vectors: expected "
            f"{inverse_norms[row]:g} at row {row:,}; got {model.inverse_norms[row]:g}"
        )
    if model.has_histories:
        model.recommender.validate_histories()


def _check_value_ranges(stored_arrays: NamedArrays) -> None:
    for name, array in stored_arrays.items():
        if array.dtype.kind != "f" or not array.size or name in _NON_FINITE_ARRAYS:
            continue
        magnitude = float(np.abs([array.min(), array.max()]).max())
        if not np.isfinite(magnitude):
            raise ValueError(
                f"array {name!r} must be finite; got {np.count_nonzero(~np.isfinite(array)):,} NaN "
                "or infinite values"
            )
        is_parameter = name.removesuffix(".steps") in _TRAINED_PARAMETERS
        if is_parameter and magnitude > _MAX_PARAMETER_MAGNITUDE:
            raise ValueError(
                f"array {name!r} must have values of magnitude at most "
                f"{_MAX_PARAMETER_MAGNITUDE:.0e}; got {magnitude:.1e}"
            )
