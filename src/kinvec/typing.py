"""Type aliases that several packages share."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type IntArray = NDArray[np.integer]  # any integer dtype
type Int8Array = NDArray[np.int8]
type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]
type UInt8Array = NDArray[np.uint8]
type UInt32Array = NDArray[np.uint32]
type UInt64Array = NDArray[np.uint64]
type BoolArray = NDArray[np.bool_]
type Array = NDArray[Any]  # the dtype is known only at run time, as in a stored file
type NamedArrays = Mapping[str, Array]

type Json = bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None
type StrPath = str | os.PathLike[str]
