"""The array records and sizes that the ranking loops share with their callers."""

from typing import NamedTuple

from kinvec.typing import BoolArray, Float64Array, FloatArray, Int32Array, Int64Array, UInt8Array

PROFILE_COUNT = 4  # the weightings of a history: last basket, previous basket, recent, long-term
CHANNEL_COUNT = 6  # the values of an edge of the item graph
SIMILARITY_LENGTH = 15  # the latest events, whose embeddings are compared with a candidate's


class SparseRows(NamedTuple):
    """A CSR matrix with float32 values."""

    offsets: Int64Array
    columns: Int32Array
    values: FloatArray


class ItemGraph(NamedTuple):
    """A CSR matrix whose edge e has the value `levels[codes[e, c]]` in channel c."""

    offsets: Int64Array
    columns: Int32Array
    codes: UInt8Array
    levels: FloatArray


class EventBatch(NamedTuple):
    """The histories of the queries, oldest event first. An unknown time is NaN."""

    offsets: Int64Array
    rows: Int32Array
    ages: Int32Array
    weights: FloatArray
    types: UInt8Array
    times: Float64Array
    is_excluded: BoolArray


class Profiles(NamedTuple):
    """Each query's latest positive events, newest first, with `PROFILE_COUNT` weights for each."""

    counts: Int32Array
    rows: Int32Array
    weights: FloatArray


class Candidates(NamedTuple):
    """Query q has the distinct items `rows[q, :counts[q]]`. The other rows are 0."""

    counts: Int32Array
    rows: Int32Array
