"""Portable SIMD intrinsics on float32 vectors, which LLVM lowers for the host CPU.

Memory operands are integer addresses from `get_address`, and offsets are in bytes. A tuple of
vectors is held in several registers, so a block of accumulators is one variable.
"""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kinvec.kernels.intrinsics import (
    FLOAT32,
    FLOAT32_VECTOR,
    INT8,
    INT16,
    INT32,
    INT32_VECTOR,
    INT64,
    LANE_COUNT,
    NATIVE_VECTOR,
    Intrinsic,
    NumbaVectorType,
    broadcast_float32,
    broadcast_int32,
    broadcast_operands,
    create_int32_vector,
    emit_masked_load,
    emit_masked_store,
    emit_pointer,
    emit_shuffle,
    emit_vector_call,
)
from kinvec.kernels.value_types import (
    Address,
    Addresses,
    FloatVector,
    FloatVectors,
    Integer,
    Scalar,
    VectorOperand,
)

REGISTER_BYTES = 4 * LANE_COUNT
WIDE_LANE_COUNT = 16  # lanes in a wide vector, which has the same size on every CPU

_WIDE_VECTOR = NumbaVectorType(WIDE_LANE_COUNT)


def _emit_load(builder: ir.IRBuilder, base: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.load(emit_pointer(builder, base, offset, FLOAT32_VECTOR), align=4)


@Intrinsic[[Address, int], FloatVector](lambda base, offset: NATIVE_VECTOR)
def load_vector(builder: ir.IRBuilder, base: ir.Value, offset: ir.Value) -> ir.Value:
    """Return the vector at `base + offset`."""
    return _emit_load(builder, base, offset)


@Intrinsic[[Addresses, int], FloatVectors](
    lambda bases, offset: types.UniTuple(NATIVE_VECTOR, len(bases))
)
def load_vectors(builder: ir.IRBuilder, bases: list[ir.Value], offset: ir.Value) -> list[ir.Value]:
    """Return a tuple of the vectors at `base + offset`, for each of `bases`."""
    return [_emit_load(builder, base, offset) for base in bases]


@Intrinsic[[Address, int, FloatVector], None](lambda base, offset, vector: types.void)
def store_vector(builder: ir.IRBuilder, base: ir.Value, offset: ir.Value, vector: ir.Value) -> None:
    """Store `vector` at `base + offset`."""
    builder.store(vector, emit_pointer(builder, base, offset, vector.type), align=4)


@Intrinsic[[int], int](lambda offset: types.intp)
def advance_offset(builder: ir.IRBuilder, offset: ir.Value) -> ir.Value:
    """Return `offset + REGISTER_BYTES`.

    Empty inline assembly makes the sum opaque to LLVM, which would otherwise unroll these short
    loops and give every row its own induction pointer, spilling registers.
    """
    next_offset = builder.add(offset, offset.type(REGISTER_BYTES))
    identity_type = ir.FunctionType(offset.type, [offset.type])
    return builder.asm(identity_type, "", "=r,0", [next_offset], side_effect=False)


@Intrinsic[[Scalar], FloatVector](lambda scalar: NATIVE_VECTOR)
def splat_scalar(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    """Return a vector with `scalar` in every lane."""
    return broadcast_float32(builder, scalar, LANE_COUNT)


@Intrinsic[[tuple[Scalar, ...]], FloatVectors](
    lambda scalars: types.UniTuple(NATIVE_VECTOR, len(scalars))
)
def splat_scalars(builder: ir.IRBuilder, scalars: list[ir.Value]) -> list[ir.Value]:
    """Return a tuple with `splat_scalar` of each of `scalars`."""
    return [broadcast_float32(builder, scalar, LANE_COUNT) for scalar in scalars]


@Intrinsic[[FloatVector, VectorOperand, VectorOperand], FloatVector](lambda a, b, c: a)
def fma(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """Return `a * b + c`, as a fused multiply-add if the CPU has one."""
    return emit_vector_call(builder, "llvm.fmuladd", a, b, c)


@Intrinsic[[FloatVector, FloatVectors, FloatVectors], FloatVectors](lambda a, factors, sums: sums)
def accumulate_products(
    builder: ir.IRBuilder, a: ir.Value, factors: list[ir.Value], sums: list[ir.Value]
) -> list[ir.Value]:
    """Return the tuple of `fma(a, factors[i], sums[i])`."""
    operands = zip(factors, sums, strict=True)
    return [emit_vector_call(builder, "llvm.fmuladd", a, b, c) for b, c in operands]


@Intrinsic[[FloatVector], FloatVector](lambda x: x)
def sqrt(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Return the square root of each lane of `x`."""
    return emit_vector_call(builder, "llvm.sqrt", x)


@Intrinsic[[FloatVector, FloatVector], FloatVector](lambda x, n: x)
def ldexp(builder: ir.IRBuilder, x: ir.Value, n: ir.Value) -> ir.Value:
    """Return `x * 2**n`. `n` must be integer-valued, and the result a normal float32."""
    bits_type = ir.VectorType(INT32, x.type.count)
    mantissa_width = ir.Constant(bits_type, [23] * x.type.count)
    exponent_bits = builder.shl(builder.fptosi(n, bits_type), mantissa_width)
    return builder.bitcast(builder.add(builder.bitcast(x, bits_type), exponent_bits), x.type)


@Intrinsic[[FloatVector], FloatVector](lambda x: x)
def round_lanes(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Round each lane of `x` to the nearest integer. Requires `abs(x) < 2**22`."""
    x, rounding_constant = broadcast_operands(builder, x, FLOAT32(1.5 * 2**23))
    return builder.fsub(builder.fadd(x, rounding_constant), rounding_constant)


@Intrinsic[[FloatVector, VectorOperand, VectorOperand, VectorOperand], FloatVector](
    lambda a, b, if_true, if_false: a
)
def select_if_greater(
    builder: ir.IRBuilder, a: ir.Value, b: ir.Value, if_true: ir.Value, if_false: ir.Value
) -> ir.Value:
    """Return `if_true` in the lanes where `a > b`, and `if_false` in the others."""
    a, b, if_true, if_false = broadcast_operands(builder, a, b, if_true, if_false)
    return builder.select(builder.fcmp_ordered(">", a, b), if_true, if_false)


@Intrinsic[[int, VectorOperand, VectorOperand], FloatVector](
    lambda bitmask, if_set, if_clear: _WIDE_VECTOR
)
def select_by_mask(
    builder: ir.IRBuilder, bitmask: ir.Value, if_set: ir.Value, if_clear: ir.Value
) -> ir.Value:
    """Return a wide vector whose lane i is `if_set` if bit i of `bitmask` is 1, else `if_clear`."""
    low_bits = builder.trunc(bitmask, ir.IntType(WIDE_LANE_COUNT))
    return builder.select(
        builder.bitcast(low_bits, ir.VectorType(ir.IntType(1), WIDE_LANE_COUNT)),
        broadcast_float32(builder, if_set, WIDE_LANE_COUNT),
        broadcast_float32(builder, if_clear, WIDE_LANE_COUNT),
    )


@Intrinsic[[FloatVector, VectorOperand], int](lambda a, b: types.int64)
def compute_greater_mask(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return a bitmask whose bit i is set if `a > b` in lane i."""
    lane_mask = builder.fcmp_ordered(">", *broadcast_operands(builder, a, b))
    return builder.zext(builder.bitcast(lane_mask, ir.IntType(lane_mask.type.count)), INT64)


@Intrinsic[[Address, int], int](lambda address, value: types.int64)
def compute_mismatch_mask(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> ir.Value:
    """Return a bitmask whose bit i is set if integer i of 8 at `address` differs from `value`."""
    vector_type = ir.VectorType(value.type, 8)
    elements = builder.load(builder.inttoptr(address, vector_type.as_pointer()), align=4)
    vector = builder.insert_element(ir.Constant(vector_type, ir.Undefined), value, INT32(0))
    lane_mask = builder.icmp_signed("!=", elements, emit_shuffle(builder, vector, vector, [0] * 8))
    return builder.zext(builder.bitcast(lane_mask, INT8), INT64)


@Intrinsic[[Integer], int](lambda bits: types.int64)
def count_trailing_zeros(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    """Return the index of the lowest set bit of the uint64 `bits`, or 64 if none is set."""
    return builder.cttz(bits, cgutils.false_bit)


@Intrinsic[[FloatVector], float](lambda x: types.float32)
def sum_lanes(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Return the horizontal sum of `x`."""
    while (half_count := x.type.count // 2) >= 1:
        low_half = emit_shuffle(builder, x, x, range(half_count))
        high_half = emit_shuffle(builder, x, x, range(half_count, 2 * half_count))
        x = builder.fadd(low_half, high_half)
    return builder.extract_element(x, INT32(0))


@Intrinsic[[FloatVectors], FloatVector](lambda vectors: _WIDE_VECTOR)
def sum_each_vector(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    """Return a wide vector whose lane i is the horizontal sum of `vectors[i]`.

    `vectors` has at most `WIDE_LANE_COUNT` elements.
    """
    zero_vector = ir.Constant(vectors[0].type, None)
    partial_sums = vectors + [zero_vector] * (WIDE_LANE_COUNT - len(vectors))
    # The first two stages shuffle within 128-bit blocks, which has the lowest latency.
    in_block_lanes = [
        block_start + lane
        for block_start in range(0, LANE_COUNT, 4)
        for lane in (0, 2, LANE_COUNT, LANE_COUNT + 2)
    ]
    cross_block_lanes = [
        block_start + lane for block_start in range(0, 2 * LANE_COUNT, 8) for lane in range(4)
    ]
    shuffle_stages = [(in_block_lanes, 1)] * 2 + [(cross_block_lanes, 4)] * (
        LANE_COUNT.bit_length() - 3
    )
    for lane_indices, stride in shuffle_stages:
        partial_sums = [
            builder.fadd(
                emit_shuffle(builder, a, b, lane_indices),
                emit_shuffle(builder, a, b, [lane + stride for lane in lane_indices]),
            )
            for a, b in zip(partial_sums[::2], partial_sums[1::2], strict=True)
        ]
    while len(partial_sums) > 1:
        all_lanes = range(2 * partial_sums[0].type.count)
        partial_sums = [
            emit_shuffle(builder, a, b, all_lanes)
            for a, b in zip(partial_sums[::2], partial_sums[1::2], strict=True)
        ]
    return partial_sums[0]


@Intrinsic[[Address, int], FloatVector](lambda address, count: NATIVE_VECTOR)
def load_masked(builder: ir.IRBuilder, address: ir.Value, count: ir.Value) -> ir.Value:
    """Load the first `count` lanes from `address`. The other lanes are zero."""
    return emit_masked_load(builder, address, count, FLOAT32)


@Intrinsic[[Address, int, FloatVector], None](lambda address, count, vector: types.void)
def store_masked(
    builder: ir.IRBuilder, address: ir.Value, count: ir.Value, vector: ir.Value
) -> None:
    """Store the first `count` lanes of `vector` at `address`."""
    emit_masked_store(builder, address, count, vector)


# float16 is converted with shifts and a multiplication, which need no CPU extension.
@Intrinsic[[Address, int], FloatVector](lambda address, count: NATIVE_VECTOR)
def load_float16(builder: ir.IRBuilder, address: ir.Value, count: ir.Value) -> ir.Value:
    """Return `count` finite float16 values from `address` as a zero-padded float32 vector."""
    bits = builder.sext(emit_masked_load(builder, address, count, INT16), INT32_VECTOR)
    bits = builder.shl(bits, create_int32_vector(13))
    bits = builder.and_(bits, create_int32_vector(-0x70000001))
    scaled_vector = builder.bitcast(bits, FLOAT32_VECTOR)
    return builder.fmul(*broadcast_operands(builder, scaled_vector, FLOAT32(2.0**112)))


@Intrinsic[[Address, int, FloatVector, np.uint64], None](
    lambda address, count, vector, random_bits: types.void
)
def store_float16(
    builder: ir.IRBuilder,
    address: ir.Value,
    count: ir.Value,
    vector: ir.Value,
    random_bits: ir.Value,
) -> None:
    """Store the first `count` lanes of `vector` at `address` as float16, with saturation.

    `random_bits` drives stochastic rounding, so that updates below float16 precision accumulate in
    expectation. If `random_bits` is 0, values are rounded to nearest.
    """
    scaled_vector = builder.fmul(*broadcast_operands(builder, vector, FLOAT32(2.0**-112)))
    bits = builder.bitcast(scaled_vector, INT32_VECTOR)
    odd_multipliers = create_int32_vector(
        (0x9E3779B1 * (2 * lane + 1)) % 2**31 | 1 for lane in range(LANE_COUNT)
    )
    dither = builder.mul(broadcast_int32(builder, random_bits), odd_multipliers)
    dither = builder.lshr(dither, create_int32_vector(19))
    magnitude = builder.and_(bits, create_int32_vector(0x7FFFFFFF))
    magnitude = builder.add(magnitude, builder.xor(dither, create_int32_vector(0x1000)))
    magnitude = builder.lshr(magnitude, create_int32_vector(13))
    max_finite = create_int32_vector(0x7BFF)
    is_in_range = builder.icmp_unsigned("<", magnitude, max_finite)
    magnitude = builder.select(is_in_range, magnitude, max_finite)
    sign = builder.and_(builder.lshr(bits, create_int32_vector(16)), create_int32_vector(0x8000))
    float16_bits = builder.trunc(builder.or_(magnitude, sign), ir.VectorType(INT16, LANE_COUNT))
    emit_masked_store(builder, address, count, float16_bits)
