"""The Numba type of a SIMD vector, and helpers that define intrinsics that emit LLVM IR."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import cast

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

CPU_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
).split(",")
LANE_COUNT = 16 if "+avx512f" in CPU_FEATURES else 8 if "+avx" in CPU_FEATURES else 4

INT8, INT16, INT32, INT64 = (ir.IntType(bit_count) for bit_count in (8, 16, 32, 64))
FLOAT32 = ir.FloatType()
FLOAT32_VECTOR, INT32_VECTOR = ir.VectorType(FLOAT32, LANE_COUNT), ir.VectorType(INT32, LANE_COUNT)

# Emits IR, given a builder and the arguments' values. A tuple is passed and returned as a list.
type Emitter = Callable[..., ir.Value | list[ir.Value] | None]


class NumbaVectorType(types.Type):  # type: ignore[misc]
    """The Numba type of a vector of `lane_count` float32 values."""

    def __init__(self, lane_count: int) -> None:
        self.lane_count = lane_count
        super().__init__(name=f"float32x{lane_count}")


@register_model(NumbaVectorType)
class _VectorDataModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: DataModelManager, vector_type: NumbaVectorType) -> None:
        super().__init__(manager, vector_type, ir.VectorType(FLOAT32, vector_type.lane_count))


NATIVE_VECTOR = NumbaVectorType(LANE_COUNT)


class Intrinsic[**Parameters, Result]:
    """A decorator that makes `emit(builder, *values)` callable from compiled code.

    The type arguments are the signature that callers see, without `builder`. `infer_result_type`
    maps the Numba types of the arguments to the Numba type of the result.
    """

    def __init__(self, infer_result_type: Callable[..., types.Type]) -> None:
        self._infer_result_type = infer_result_type

    def __call__(self, emit: Emitter) -> Callable[Parameters, Result]:
        def lower_call(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            arguments: Sequence[ir.Value],
        ) -> ir.Value:
            values = [
                cgutils.unpack_tuple(builder, value)
                if isinstance(numba_type, types.BaseTuple)
                else value
                for numba_type, value in zip(signature.args, arguments, strict=True)
            ]
            result = emit(builder, *values)
            if isinstance(result, list):
                return context.make_tuple(builder, signature.return_type, result)
            return context.get_dummy_value() if result is None else result

        type_callable(emit)(lambda context: self._infer_result_type)
        lower_builtin(emit, types.VarArg(types.Any))(lower_call)
        return cast("Callable[Parameters, Result]", emit)


def emit_call(
    builder: ir.IRBuilder, function_name: str, result_type: ir.Type, *arguments: ir.Value
) -> ir.Value:
    """Emit a call of the LLVM function `function_name`, declaring it if necessary."""
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, function_name)
    return builder.call(function, arguments)


def emit_vector_call(builder: ir.IRBuilder, function_name: str, *operands: ir.Value) -> ir.Value:
    """Emit a call of the overloaded LLVM intrinsic `function_name` on float32 vectors."""
    vectors = broadcast_operands(builder, *operands)
    vector_type = vectors[0].type
    return emit_call(builder, f"{function_name}.v{vector_type.count}f32", vector_type, *vectors)


def emit_shuffle(
    builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lane_indices: Sequence[int]
) -> ir.Value:
    """Emit a vector of the lanes at `lane_indices` in the concatenation of `a` and `b`."""
    shuffle_mask = ir.Constant(ir.VectorType(INT32, len(lane_indices)), list(lane_indices))
    return builder.shuffle_vector(a, b, shuffle_mask)


def emit_pointer(
    builder: ir.IRBuilder, base_address: ir.Value, offset: ir.Value, pointee_type: ir.Type
) -> ir.Value:
    """Emit a pointer to `pointee_type` at the byte address `base + offset`."""
    byte_pointer = builder.inttoptr(base_address, cgutils.voidptr_t)
    return builder.bitcast(builder.gep(byte_pointer, [offset]), pointee_type.as_pointer())


def create_int32_vector(values: Iterable[int] | int) -> ir.Constant:
    """Return a constant int32 vector. A single integer is repeated in every lane."""
    lane_values = [values] * LANE_COUNT if isinstance(values, int) else list(values)
    return ir.Constant(INT32_VECTOR, lane_values)


def broadcast_int32(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Emit an int32 vector with the integer `value` in every lane."""
    vector = builder.insert_element(create_int32_vector(0), builder.trunc(value, INT32), INT32(0))
    return emit_shuffle(builder, vector, vector, [0] * LANE_COUNT)


def broadcast_float32(builder: ir.IRBuilder, value: ir.Value, lane_count: int) -> ir.Value:
    """Emit a vector with `value` in each of `lane_count` lanes. A vector is returned unchanged."""
    if isinstance(value.type, ir.VectorType):
        return value
    if value.type != FLOAT32:
        value = builder.fptrunc(value, FLOAT32)
    undefined_vector = ir.Constant(ir.VectorType(FLOAT32, lane_count), ir.Undefined)
    vector = builder.insert_element(undefined_vector, value, INT32(0))
    return emit_shuffle(builder, vector, undefined_vector, [0] * lane_count)


def broadcast_operands(builder: ir.IRBuilder, *operands: ir.Value) -> list[ir.Value]:
    """Broadcast the scalars among `operands` to the lane count of the first vector."""
    vectors = [operand for operand in operands if isinstance(operand.type, ir.VectorType)]
    return [broadcast_float32(builder, operand, vectors[0].type.count) for operand in operands]


def _emit_prefix_mask(builder: ir.IRBuilder, active_lanes: ir.Value) -> ir.Value:
    lane_indices = create_int32_vector(range(LANE_COUNT))
    return builder.icmp_signed("<", lane_indices, broadcast_int32(builder, active_lanes))


def _format_masked_intrinsic_name(operation: str, element_type: ir.Type) -> str:
    element_name = "f32" if element_type == FLOAT32 else str(element_type)
    return f"llvm.masked.{operation}.v{LANE_COUNT}{element_name}.p0"


def emit_masked_load(
    builder: ir.IRBuilder, address: ir.Value, active_lanes: ir.Value, element_type: ir.Type
) -> ir.Value:
    """Emit a load of the first `active_lanes` lanes from `address`. The other lanes are zero."""
    vector_type, lane_mask = (
        ir.VectorType(element_type, LANE_COUNT),
        _emit_prefix_mask(builder, active_lanes),
    )
    pointer = builder.inttoptr(address, vector_type.as_pointer())
    function_name = _format_masked_intrinsic_name("load", element_type)
    zero_vector = ir.Constant(vector_type, None)
    return emit_call(builder, function_name, vector_type, pointer, INT32(1), lane_mask, zero_vector)


def emit_masked_store(
    builder: ir.IRBuilder, address: ir.Value, active_lanes: ir.Value, vector: ir.Value
) -> None:
    """Emit a store of the first `active_lanes` lanes of `vector` to `address`."""
    lane_mask = _emit_prefix_mask(builder, active_lanes)
    pointer = builder.inttoptr(address, vector.type.as_pointer())
    function_name = _format_masked_intrinsic_name("store", vector.type.element)
    emit_call(builder, function_name, ir.VoidType(), vector, pointer, INT32(1), lane_mask)


def _register_operator(python_operator: Callable[..., object], instruction: str) -> None:
    """Lower `python_operator` on a vector and a vector or scalar to the LLVM `instruction`."""

    def infer_result_type(left: types.Type, right: types.Type) -> types.Type | None:
        return left if isinstance(left, NumbaVectorType) else None

    def lower_call(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        return getattr(builder, instruction)(*broadcast_operands(builder, *arguments))

    type_callable(python_operator)(lambda context: infer_result_type)
    lower_builtin(python_operator, NumbaVectorType, types.Any)(lower_call)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")
