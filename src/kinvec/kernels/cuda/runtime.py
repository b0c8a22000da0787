"""Loading Triton's driver, copying arrays to a device, and choosing block sizes."""

import subprocess

import numpy as np
import torch
import triton

from kinvec.errors import InputError
from kinvec.typing import Array

_INTERPRETER_BLOCK_FACTOR = 64  # the interpreter's cost is per operation, not per element
_UPLOAD_BYTES = 1 << 26


def load_driver() -> None:
    """Raise InputError if Triton cannot build its launcher, which needs a C compiler."""
    try:
        triton.runtime.driver.active.get_current_target()
    except (RuntimeError, AssertionError, OSError, subprocess.CalledProcessError) as error:
        raise InputError(
            "Triton cannot launch kernels; it requires a C compiler and the Python headers: "
            f"{str(error).splitlines()[0]}"
        ) from None


def upload_array(array: Array, device: torch.device) -> torch.Tensor:
    """Return a contiguous copy of `array` on `device`. uint32 is reinterpreted as int32."""
    array = array.view(np.int32) if array.dtype == np.uint32 else array
    dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
    tensor = torch.empty(array.shape, dtype=dtype, device=device)
    row_count = max(_UPLOAD_BYTES // max(array[:1].nbytes, 1), 1)
    for start in range(0, len(array), row_count):
        # PyTorch wraps only writable memory, so a memory-mapped model is copied block by block.
        block = np.require(array[start : start + row_count], requirements=["C", "W"])
        tensor[start : start + row_count] = torch.from_numpy(block)
    return tensor


def get_block_rows(column_count: int, element_count: int, device: torch.device) -> int:
    """Return the row count, a power of two, of a block of about `element_count` elements."""
    if device.type == "cpu":
        element_count *= _INTERPRETER_BLOCK_FACTOR
    return max(element_count // round_up_to_power_of_two(column_count), 1)


def round_up_to_power_of_two(count: int) -> int:
    """Return the smallest valid block size that is at least `count`."""
    return 1 << (count - 1).bit_length()


def count_blocks(count: int, block_size: int) -> int:
    """Return the number of blocks of `block_size` that cover `count` elements."""
    return -(-count // block_size)
