"""The query batch type of the retrieval and ranking stages."""

from typing import NamedTuple

from kinvec.data.interactions import Histories
from kinvec.typing import FloatArray, IntArray


class Queries(NamedTuple):
    """The history, user vector and user row (-1 for an unknown user) of each query."""

    histories: Histories
    user_vectors: FloatArray
    user_rows: IntArray
