"""Intrinsics for raw memory access: addresses, prefetching, integer loads and an atomic counter."""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic
from numpy.typing import NDArray

from kinvec.kernels.intrinsics import INT8, INT32, INT64, Intrinsic, emit_call, emit_pointer
from kinvec.kernels.value_types import Address, Addresses, Integer

CACHE_LINE_BYTES = 64


def _define_get_address(
    typing_context: Context, array_type: types.Array, index_type: types.Integer
) -> tuple[Signature, Callable[..., ir.Value]]:
    """Return the Numba signature and the lowering function of `get_address`."""

    def lower_call(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        array = context.make_array(array_type)(context, builder, arguments[0])
        indices = [context.cast(builder, arguments[1], index_type, types.intp)]
        indices += [context.get_constant(types.intp, 0)] * (array_type.ndim - 1)
        pointer = cgutils.get_item_pointer(
            context, builder, array_type, array, indices, boundscheck=context.enable_boundscheck
        )
        return builder.ptrtoint(pointer, cgutils.intp_t)

    return types.intp(array_type, index_type), lower_call


# `get_address(array, index)` is the address of `array[index]`. NUMBA_BOUNDSCHECK applies to it.
get_address: Callable[[NDArray[np.generic], Integer], Address] = intrinsic(_define_get_address)


def _emit_prefetch(
    builder: ir.IRBuilder, bases: ir.Value | list[ir.Value], offset: ir.Value, is_write: bool
) -> None:
    prefetch_hints = INT32(int(is_write)), INT32(3), INT32(1)  # 3: every cache level; 1: data cache
    for base_address in bases if isinstance(bases, list) else [bases]:
        pointer = emit_pointer(builder, base_address, offset, INT8)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *prefetch_hints)


@Intrinsic[[Address | Addresses, int], None](lambda bases, offset: types.void)
def prefetch_for_write(
    builder: ir.IRBuilder, bases: ir.Value | list[ir.Value], offset: ir.Value
) -> None:
    """Prefetch the cache line at `offset` from each of `bases`, an address or tuple, to write."""
    _emit_prefetch(builder, bases, offset, is_write=True)


@Intrinsic[[Address | Addresses, int], None](lambda bases, offset: types.void)
def prefetch_for_read(
    builder: ir.IRBuilder, bases: ir.Value | list[ir.Value], offset: ir.Value
) -> None:
    """Prefetch the cache line at `offset` from each of `bases`, an address or tuple, to read."""
    _emit_prefetch(builder, bases, offset, is_write=False)


@Intrinsic[[Address, tuple[int, ...]], tuple[int, ...]](
    lambda address, indices: types.UniTuple(types.int64, len(indices))
)
def gather_int64(
    builder: ir.IRBuilder, address: ir.Value, indices: list[ir.Value]
) -> list[ir.Value]:
    """Return a tuple of the elements at `indices` of the int64 array at `address`."""
    pointer = builder.inttoptr(address, INT64.as_pointer())
    return [builder.load(builder.gep(pointer, [index])) for index in indices]


@Intrinsic[[Address, int], np.uint64](lambda base, offset: types.uint64)
def load_uint64(builder: ir.IRBuilder, base: ir.Value, offset: ir.Value) -> ir.Value:
    """Return the uint64 at `base + offset`, which may be unaligned."""
    return builder.load(emit_pointer(builder, base, offset, INT64), align=1)


@Intrinsic[[Address, int, np.uint64], None](lambda base, offset, value: types.void)
def store_uint64(builder: ir.IRBuilder, base: ir.Value, offset: ir.Value, value: ir.Value) -> None:
    """Store the uint64 `value` at `base + offset`, which may be unaligned."""
    builder.store(value, emit_pointer(builder, base, offset, INT64), align=1)


@Intrinsic[[Address], int](lambda address: types.int64)
def increment_counter(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Atomically increment the int64 at `address`, and return its previous value."""
    pointer = builder.inttoptr(address, INT64.as_pointer())
    return builder.atomic_rmw("add", pointer, INT64(1), "monotonic")
