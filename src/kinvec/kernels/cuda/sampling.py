"""The counter-based random draws of `kinvec.kernels.sampling`, for Triton kernels."""

import triton
import triton.language as tl


@triton.jit
def generate_bits(seed: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """Return the 64-bit output at index `counter` of the SplitMix64 generator with `seed`."""
    seed, counter = seed.to(tl.uint64, bitcast=True), counter.to(tl.int64)
    x = seed + counter.to(tl.uint64, bitcast=True) * 0x9E3779B97F4A7C15
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


@triton.jit
def draw_integer(bits: tl.tensor, limit: tl.tensor) -> tl.tensor:
    """Map the upper 32 of `bits` to an integer in `[0, limit)`."""
    return (((bits >> 32) * tl.cast(limit, tl.uint64)) >> 32).to(tl.int32)


@triton.jit
def draw_from_alias_table(table: tl.tensor, row_count: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """Return a row index sampled from the alias `table` for each element of `bits`."""
    slot = draw_integer(bits, row_count)
    threshold = tl.load(table + 2 * slot.to(tl.int64)).to(tl.uint32, bitcast=True)
    alias = tl.load(table + 2 * slot.to(tl.int64) + 1)
    return tl.where((bits & 0x7FFFFFFF).to(tl.uint32) < threshold, slot, alias)
