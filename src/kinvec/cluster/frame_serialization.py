"""Data frames as byte arrays, for messages between ranks."""

import io

import numpy as np
import polars as pl

from kinvec.typing import UInt8Array


def serialize_frame(frame: pl.DataFrame) -> UInt8Array:
    """Return `frame` in the Arrow IPC format."""
    buffer = io.BytesIO()
    frame.write_ipc(buffer)
    return np.frombuffer(buffer.getbuffer(), np.uint8)


def deserialize_frame(ipc_bytes: UInt8Array) -> pl.DataFrame:
    """Return the data frame that `serialize_frame` encoded as `ipc_bytes`."""
    return pl.read_ipc(ipc_bytes.tobytes())
