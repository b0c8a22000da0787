"""Batched image embedding. The next batch is decoded while the current one is encoded."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kinvec.encoders.image_encoder import ImageEncoder
from kinvec.encoders.pretrained import get_encoder
from kinvec.errors import InputError
from kinvec.io.readers.images import encode_thumbnail, open_image
from kinvec.metadata import EncoderSpec
from kinvec.model.query_options import ImageSource
from kinvec.parallel import run_jobs_in_order
from kinvec.typing import Array, FloatArray

_CPU_BATCH_SIZE = 8  # a larger batch does not fit in the cache
_GPU_BATCH_SIZE = 64


def encode_images(
    spec: EncoderSpec,
    sources: Sequence[ImageSource],
    crop: Sequence[float] | None = None,
    device: str | None = None,
    report_progress: Callable[[int], None] | None = None,
) -> tuple[FloatArray, list[bytes]]:
    """Return the vectors of the decodable `sources`, and a JPEG thumbnail for each source.

    With `report_progress`, which receives the number of processed images, `sources` are a gallery:
    an undecodable image is logged, and gets no vector and an empty thumbnail. Otherwise they are
    queries, which get no thumbnails, and whose vector is the mean over test-time augmentations:
    the image, its horizontal flip and a center crop.
    """
    encoder, image_size = get_encoder(ImageEncoder, spec, device), spec["size"]
    is_gallery = report_progress is not None
    view_count = 1 if is_gallery else 3
    views_per_batch = _CPU_BATCH_SIZE if encoder.device.type == "cpu" else _GPU_BATCH_SIZE
    batch_size = views_per_batch // view_count + 1

    def decode_image(source: ImageSource) -> tuple[list[Array], bytes]:
        try:
            image = open_image(source, image_size, crop)
        except InputError as error:
            if not is_gallery:
                raise
            logging.getLogger("kinvec").warning("Skipped an image: %s", error)
            return [], b""
        pixels = encoder.resize_image(image, image_size)
        if is_gallery:
            return [pixels], encode_thumbnail(image)
        width, height = image.size
        center_crop = image.crop(
            (width // 8, height // 8, width - width // 8, height - height // 8)
        )
        return [pixels, pixels[:, ::-1], encoder.resize_image(center_crop, image_size)], b""

    def decode_batch(start: int) -> list[tuple[list[Array], bytes]]:
        return list(map(decode_image, sources[start : start + batch_size]))

    vector_batches = []
    thumbnails: list[bytes] = []
    jobs = (partial(decode_batch, start) for start in range(0, len(sources), batch_size))
    for decoded_images in run_jobs_in_order(jobs, 2):
        thumbnails += (thumbnail for _, thumbnail in decoded_images)
        if batch_views := [view for views, _ in decoded_images for view in views]:
            vectors = encoder.encode_pixels(batch_views)
            vector_batches.append(vectors.reshape(-1, view_count, vectors.shape[1]).mean(axis=1))
        if report_progress is not None:
            report_progress(len(thumbnails))
    if not vector_batches:
        raise InputError(
            f"None of the {len(sources):,} files can be decoded as an image; expected at least 1."
        )
    return np.concatenate(vector_batches), thumbnails
