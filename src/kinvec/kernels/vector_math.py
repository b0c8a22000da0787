"""Elementary functions on SIMD vectors, and level-1 BLAS operations on padded rows.

A row is passed as its address, and `row_bytes` is its padded size.
"""

from kinvec.kernels.compiler import jit_inline
from kinvec.kernels.memory import prefetch_for_write
from kinvec.kernels.simd import (
    advance_offset,
    fma,
    ldexp,
    load_vector,
    round_lanes,
    select_if_greater,
    splat_scalar,
    store_vector,
    sum_lanes,
)
from kinvec.kernels.value_types import Address, FloatVector, Scalar


@jit_inline
def approximate_exp(x: FloatVector) -> FloatVector:
    """Return `max(exp(x), 2**-40)` with a relative error below 1e-5, for `x <= 80`."""
    exponent = x * 1.4426950409
    exponent = select_if_greater(exponent, -40.0, exponent, -40.0)
    integer_part = round_lanes(exponent)
    fractional_part = exponent - integer_part
    mantissa = fma(
        fma(
            fma(fma(fractional_part, 0.00956052, 0.05591712), fractional_part, 0.24024982),
            fractional_part,
            0.69312196,
        ),
        fractional_part,
        0.99999919,
    )
    return ldexp(mantissa, integer_part)


@jit_inline
def compute_sigmoid_and_softplus(z: FloatVector) -> tuple[FloatVector, FloatVector]:
    """Return `sigmoid(z)` and `log(1 + exp(z))`, each with an error below 1e-5."""
    positive_part = select_if_greater(z, 0.0, z, 0.0)
    exp_term = approximate_exp(fma(positive_part, -2.0, z))  # exp(-abs(z))
    polynomial = fma(
        fma(fma(exp_term, -0.02398012, 0.10150232), exp_term, -0.21029674), exp_term, 0.32529681
    )
    polynomial = fma(fma(polynomial, exp_term, -0.49937296), exp_term, 0.99999185)  # log1p(e) / e
    return select_if_greater(z, 0.0, 1.0, exp_term) / (exp_term + 1.0), fma(
        polynomial, exp_term, positive_part
    )


@jit_inline
def compute_dot(x: Address, y: Address, row_bytes: int) -> float:
    """Return the dot product of the rows `x` and `y`."""
    partial_sums, offset = splat_scalar(0.0), 0
    while offset < row_bytes:
        partial_sums = fma(load_vector(x, offset), load_vector(y, offset), partial_sums)
        offset = advance_offset(offset)
    return sum_lanes(partial_sums)


@jit_inline
def axpby(out: Address, a: Scalar, x: Address, b: Scalar, y: Address, row_bytes: int) -> None:
    """Set the row `out` to `a * x + b * y`."""
    offset = 0
    while offset < row_bytes:
        store_vector(out, offset, fma(load_vector(x, offset), a, load_vector(y, offset) * b))
        offset = advance_offset(offset)


@jit_inline
def multiply_rows(out: Address, x: Address, y: Address, row_bytes: int) -> None:
    """Set the row `out` to the elementwise product of `x` and `y`."""
    offset = 0
    while offset < row_bytes:
        store_vector(out, offset, load_vector(x, offset) * load_vector(y, offset))
        offset = advance_offset(offset)


@jit_inline
def fill_row(out: Address, value: float, row_bytes: int) -> None:
    """Set every element of the row `out` to `value`."""
    offset = 0
    while offset < row_bytes:
        store_vector(out, offset, splat_scalar(value))
        offset = advance_offset(offset)


@jit_inline
def prefetch_row(row: Address, row_bytes: int) -> None:
    """Prefetch `row` for writing."""
    offset = 0
    while offset < row_bytes:
        prefetch_for_write(row, offset)
        offset = advance_offset(offset)
