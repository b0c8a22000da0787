"""Scalar quantization of vectors to float16 or int8, with one scale per row."""

from collections.abc import Mapping
from functools import cached_property
from typing import Self, cast

import numpy as np
from numpy.typing import DTypeLike

from kinvec.typing import Array, BoolArray, FloatArray, IntArray, NamedArrays

type DenseMatrix = FloatArray | QuantizedMatrix

STORAGE_TYPES = ("float32", "float16", "int8")
_ROWS_PER_BLOCK = 1 << 14
_MAX_CODE = 127
_MIN_ROW_SCALE = 1e-37  # keeps the stored scale of a zero row positive
_ROW_SCALES_SUFFIX = ".steps"


def quantize_rows(
    block: FloatArray, dtype: str = "int8", min_scale: float = 0.0
) -> tuple[Array, FloatArray]:
    """Return codes of `dtype` and row scales whose product approximates `block`.

    Each row's largest magnitude maps to `_MAX_CODE`, unless its scale would be below `min_scale`.
    """
    row_scales = (np.abs(block).max(axis=1) / _MAX_CODE).clip(min_scale)
    codes = block / np.where(row_scales > 0, row_scales, 1)[:, None]
    if dtype == "int8":
        codes = codes.round()
    return codes.astype(dtype), row_scales


class QuantizedMatrix:
    """A read-only float32 matrix, stored so that row i is `codes[i] * row_scales[i]`."""

    dtype = np.dtype(np.float32)
    ndim = 2

    def __init__(self, codes: Array, row_scales: FloatArray) -> None:
        has_valid_shapes = codes.ndim == 2 and row_scales.shape == codes.shape[:1]
        has_valid_dtypes = codes.dtype.name in STORAGE_TYPES[1:] and row_scales.dtype == np.float32
        if not (has_valid_shapes and has_valid_dtypes):
            raise ValueError(
                "quantized `codes` must be a float16 or int8 matrix with one float32 value of "
                f"`row_scales` per row; got `codes` {codes.dtype} {codes.shape} and `row_scales` "
                f"{row_scales.dtype} {row_scales.shape}"
            )
        self.codes, self.row_scales = codes, row_scales
        self.shape, self.size = codes.shape, codes.size

    @classmethod
    def from_matrix(cls, matrix: DenseMatrix, storage: str) -> Self:
        """Quantize `matrix` to the dtype `storage`, in blocks of bounded memory."""
        codes, row_scales = np.empty(matrix.shape, storage), np.empty(len(matrix), np.float32)
        for block_start in range(0, len(matrix), _ROWS_PER_BLOCK):
            row_slice = slice(block_start, block_start + _ROWS_PER_BLOCK)
            codes[row_slice], row_scales[row_slice] = quantize_rows(
                matrix[row_slice], storage, _MIN_ROW_SCALE
            )
        return cls(codes, row_scales)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: int | slice | list[int] | IntArray | BoolArray) -> FloatArray:
        return np.asarray(self.codes[rows] * self.row_scales[rows][..., None])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._dequantized_matrix, dtype, copy=copy)

    @cached_property
    def _dequantized_matrix(self) -> FloatArray:
        matrix = self[:]
        matrix.flags.writeable = False
        return matrix


def select_stored_rows[Matrix: (Array, QuantizedMatrix)](matrix: Matrix, mask: BoolArray) -> Matrix:
    """Return the rows of `matrix` that `mask` selects, without dequantizing them."""
    if isinstance(matrix, QuantizedMatrix):
        return QuantizedMatrix(matrix.codes[mask], matrix.row_scales[mask])
    return matrix[mask]


def from_stored_arrays(stored_arrays: NamedArrays) -> dict[str, Array]:
    """Return `stored_arrays` with each pair of codes and row scales as a `QuantizedMatrix`."""
    arrays = {}
    for name, array in stored_arrays.items():
        if name.endswith(_ROW_SCALES_SUFFIX):
            continue
        row_scales = stored_arrays.get(name + _ROW_SCALES_SUFFIX)
        if row_scales is None:
            arrays[name] = array
        else:
            arrays[name] = cast("Array", QuantizedMatrix(array, row_scales))
    return arrays


def to_stored_arrays(arrays: Mapping[str, Array | QuantizedMatrix]) -> dict[str, Array]:
    """Return `arrays` with each `QuantizedMatrix` split into its codes and row scales."""
    stored_arrays, row_scales = {}, {}
    for name, array in arrays.items():
        if isinstance(array, QuantizedMatrix):
            stored_arrays[name] = array.codes
            row_scales[name + _ROW_SCALES_SUFFIX] = array.row_scales
        else:
            stored_arrays[name] = array
    return stored_arrays | row_scales
