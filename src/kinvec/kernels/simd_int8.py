"""SIMD intrinsics for int8 dot products. Integer vectors are bitcast to the float32 vector type."""

from llvmlite import ir
from numba import types

from kinvec.kernels.intrinsics import (
    CPU_FEATURES,
    FLOAT32,
    FLOAT32_VECTOR,
    INT8,
    INT16,
    INT32,
    INT32_VECTOR,
    LANE_COUNT,
    NATIVE_VECTOR,
    Intrinsic,
    broadcast_int32,
    emit_call,
    emit_masked_load,
    emit_pointer,
)
from kinvec.kernels.value_types import Address, Addresses, FloatVector, FloatVectors

_HAS_VNNI = ("+avx512vnni" if LANE_COUNT == 16 else "+avxvnni") in CPU_FEATURES
HAS_INT8_DOT_PRODUCT = _HAS_VNNI or ("+avx512bw" if LANE_COUNT == 16 else "+avx2") in CPU_FEATURES
# Without VNNI, the sum of two uint8 * int8 products must not saturate an int16.
MAX_QUERY_CODE = 127 if _HAS_VNNI else 63

_INT16_VECTOR = ir.VectorType(INT16, 2 * LANE_COUNT)
_INT8_VECTOR = ir.VectorType(INT8, 4 * LANE_COUNT)


def _emit_broadcast_load(builder: ir.IRBuilder, base: ir.Value, offset: ir.Value) -> ir.Value:
    word = builder.load(emit_pointer(builder, base, offset, INT32), align=4)
    return broadcast_int32(builder, word)


def _emit_dot_product(
    builder: ir.IRBuilder, accumulator: ir.Value, unsigned_bytes: ir.Value, signed_bytes: ir.Value
) -> ir.Value:
    """Emit `vpdpbusd`, or its emulation with `pmaddubsw` and `pmaddwd`."""
    if _HAS_VNNI:
        intrinsic_name = f"llvm.x86.avx512.vpdpbusd.{32 * LANE_COUNT}"
        return emit_call(
            builder, intrinsic_name, INT32_VECTOR, accumulator, unsigned_bytes, signed_bytes
        )
    if LANE_COUNT == 16:
        pmaddubsw, pmaddwd = "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"
    else:
        pmaddubsw, pmaddwd = "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"
    pair_sums = emit_call(builder, pmaddubsw, _INT16_VECTOR, unsigned_bytes, signed_bytes)
    quad_sums = emit_call(builder, pmaddwd, INT32_VECTOR, pair_sums, ir.Constant(_INT16_VECTOR, 1))
    return builder.add(accumulator, quad_sums)


@Intrinsic[[Addresses, Address, int], FloatVectors](
    lambda template, base, offset: types.UniTuple(NATIVE_VECTOR, len(template))
)
def initialize_accumulators(
    builder: ir.IRBuilder, template: list[ir.Value], base: ir.Value, offset: ir.Value
) -> list[ir.Value]:
    """Return `len(template)` accumulators with the int32 at `base + offset` in every lane."""
    return [
        builder.bitcast(_emit_broadcast_load(builder, base, offset), FLOAT32_VECTOR)
        for _ in template
    ]


@Intrinsic[[FloatVectors, FloatVectors, Address, int], FloatVectors](
    lambda accumulators, codes, base, offset: accumulators
)
def accumulate_int8_products(
    builder: ir.IRBuilder,
    accumulators: list[ir.Value],
    codes: list[ir.Value],
    base: ir.Value,
    offset: ir.Value,
) -> list[ir.Value]:
    """Add to each lane the dot product of its 4 uint8 `codes` and the 4 int8 at `base + offset`.

    Requires `HAS_INT8_DOT_PRODUCT`.
    """
    signed_bytes = builder.bitcast(_emit_broadcast_load(builder, base, offset), _INT8_VECTOR)
    new_accumulators = []
    for accumulator, code_vector in zip(accumulators, codes, strict=True):
        partial_sums = builder.bitcast(accumulator, INT32_VECTOR)
        unsigned_bytes = builder.bitcast(code_vector, _INT8_VECTOR)
        partial_sums = _emit_dot_product(builder, partial_sums, unsigned_bytes, signed_bytes)
        new_accumulators.append(builder.bitcast(partial_sums, FLOAT32_VECTOR))
    return new_accumulators


@Intrinsic[[FloatVector], FloatVector](lambda accumulator: accumulator)
def convert_to_float32(builder: ir.IRBuilder, accumulator: ir.Value) -> ir.Value:
    """Convert the int32 lanes of `accumulator` to float32."""
    return builder.sitofp(builder.bitcast(accumulator, INT32_VECTOR), FLOAT32_VECTOR)


@Intrinsic[[Address, int], FloatVector](lambda address, count: NATIVE_VECTOR)
def load_int8(builder: ir.IRBuilder, address: ir.Value, count: ir.Value) -> ir.Value:
    """Return `count` int8 values from `address` as a zero-padded float32 vector."""
    return builder.sitofp(emit_masked_load(builder, address, count, INT8), FLOAT32_VECTOR)


@Intrinsic[[Address, FloatVector], None](lambda address, vector: types.void)
def store_int8(builder: ir.IRBuilder, address: ir.Value, vector: ir.Value) -> None:
    """Convert each lane of `vector` to an integer, and store the low bytes at `address`."""
    low_bytes = builder.trunc(builder.fptosi(vector, INT32_VECTOR), ir.VectorType(INT8, LANE_COUNT))
    builder.store(low_bytes, builder.inttoptr(address, low_bytes.type.as_pointer()), align=1)


@Intrinsic[[FloatVector], float](lambda x: types.float32)
def find_max_lane(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Return the horizontal maximum of `x`."""
    return emit_call(builder, f"llvm.vector.reduce.fmax.v{LANE_COUNT}f32", FLOAT32, x)
