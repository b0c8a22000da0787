"""Static types of the values in compiled code. Numba infers its own types and ignores these."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

type Address = int
type AddressArray = NDArray[np.intp]
type Addresses = tuple[Address, ...]
type Boolean = bool | np.bool_
type Integer = int | np.integer
type Scalar = float | np.floating
type Seed = int | np.uint64
type VectorOperand = FloatVector | Scalar
type FloatVectors = tuple[FloatVector, ...]


class FloatVector(Protocol):
    """A SIMD vector of float32 lanes. A scalar right operand is broadcast to every lane."""

    def __add__(self, other: VectorOperand, /) -> "FloatVector": ...
    def __sub__(self, other: VectorOperand, /) -> "FloatVector": ...
    def __mul__(self, other: VectorOperand, /) -> "FloatVector": ...
    def __truediv__(self, other: VectorOperand, /) -> "FloatVector": ...
