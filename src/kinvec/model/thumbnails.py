"""The JPEG thumbnails that an image model stores for visualization."""

from collections.abc import Iterable, Sequence

import numpy as np

from kinvec.model.base import BaseModel
from kinvec.typing import Array


def build_thumbnail_arrays(thumbnails: Sequence[bytes]) -> dict[str, Array]:
    """Return the stored arrays of `thumbnails`: one JPEG per row, or empty bytes for none."""
    if not any(thumbnails):
        return {}
    return {
        "thumbnails.bytes": np.frombuffer(b"".join(thumbnails), np.uint8),
        "thumbnails.offsets": np.cumsum([0, *map(len, thumbnails)], dtype=np.int64),
    }


def get_thumbnails(model: BaseModel, rows: Iterable[int]) -> list[bytes]:
    """Return the JPEG of each of `rows`; empty bytes for a row without one."""
    if "thumbnails.offsets" not in model.arrays:
        return [b"" for _ in rows]
    jpeg_bytes, offsets = model.arrays["thumbnails.bytes"], model.arrays["thumbnails.offsets"]
    return [jpeg_bytes[offsets[row] : offsets[row + 1]].tobytes() for row in rows]
