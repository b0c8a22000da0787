"""Image embeddings for product retrieval: encoding, whitening and threshold calibration."""

from itertools import compress
from pathlib import Path

import numpy as np

from kinvec.algorithms.content.assembly import ItemMetadata
from kinvec.devices import use_torch_threads
from kinvec.encoders.content_encoder import ContentEncoder
from kinvec.errors import InputError
from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.tabular.files import list_files
from kinvec.metadata import DataStats, EncoderSpec, VerificationThresholds
from kinvec.search.norms import normalize_rows
from kinvec.training.loop import ProgressCallback, create_progress_reporter
from kinvec.typing import FloatArray, IntArray, StrPath

_MEAN_PRIOR_COUNT = 20  # the pseudo-count that shrinks the mean of a small gallery toward zero
_CENTROID_WEIGHT = 2
_MIN_MULTI_VIEW_IMAGES = 20  # the minimum sample size for within-product statistics
_FOLD_COUNT, _MAX_QUERIES_PER_FOLD = 4, 250
_FALSE_REJECTION_RATE = 0.03  # the fraction of correct image-product pairs that are rejected


def list_image_files(directory: StrPath) -> list[Path]:
    """Return the files under `directory`, except model files."""
    paths = list(map(Path, list_files(directory)))
    if not Path(directory).is_dir():
        raise InputError(
            f"The image source must be a directory; got the file path {str(directory)!r}."
        )
    return paths


def encode_image_directory(
    directory: StrPath,
    spec: EncoderSpec,
    has_products: bool,
    thread_count: int,
    device: str | None,
    progress: ProgressCallback | None,
) -> tuple[ItemMetadata, FloatArray]:
    """Return the readable images under `directory`, and their embeddings before whitening."""
    from kinvec.model.image_encoding import encode_images  # requires the extra "encoders"

    paths = list_image_files(directory)
    report_progress = create_progress_reporter(progress, len(paths))
    with use_torch_threads(thread_count):
        vectors, thumbnails = encode_images(spec, paths, None, device, report_progress)
    is_product_directory = has_products and all(path.parent == Path(directory) for path in paths)
    key_prefix = Path(Path(directory).resolve().name if is_product_directory else "")
    key_paths = [key_prefix / path.relative_to(directory) for path in compress(paths, thumbnails)]
    subdirectories = [path.parent.as_posix() if path.parent.name else None for path in key_paths]
    read_stats: DataStats = {"rows_read": len(paths), "rows_dropped": {}}
    if unreadable_count := len(paths) - len(key_paths):
        read_stats["rows_dropped"][DropReason.UNREADABLE_FILE.value] = unreadable_count
    items = ItemMetadata(
        keys=[path.as_posix() for path in key_paths],
        labels=[name if has_products else None for name in subdirectories],
        attributes={"folder": subdirectories},
        read_stats=read_stats,
        thumbnails=list(filter(None, thumbnails)),
    )
    return items, vectors


def get_product_ids(items: ItemMetadata) -> IntArray:
    """Return a dense product id for each image. An unlabeled image is its own product."""
    product_names = [label or key for key, label in zip(items.keys, items.labels, strict=True)]
    return np.unique(product_names, return_inverse=True)[1]


def fit_whitening(vectors: FloatArray, product_ids: IntArray) -> dict[str, FloatArray]:
    """Return the mean of `vectors` and the whitening matrix of their within-product covariance.

    If the within-product degrees of freedom are below `_MIN_MULTI_VIEW_IMAGES` or 25% of the image
    count, the total covariance is used. Both arrays are regularized for small galleries.
    """
    mean_vector = vectors.sum(axis=0) / np.float32(len(vectors) + _MEAN_PRIOR_COUNT)
    residuals = vectors - _compute_product_centroids(vectors, product_ids)
    degrees_of_freedom = len(vectors) - len(np.unique(product_ids))
    min_degrees_of_freedom = max(_MIN_MULTI_VIEW_IMAGES, len(vectors) / 4)
    if degrees_of_freedom < min_degrees_of_freedom or np.abs(residuals).max() < 1e-3:
        residuals, degrees_of_freedom = vectors - mean_vector, len(vectors)
    eigenvalues, eigenvectors = np.linalg.eigh(residuals.T @ residuals)
    l2_regularization = (
        eigenvalues.mean() * (1 + (vectors.shape[1] / degrees_of_freedom / 4) ** 2) + 1e-12
    )
    whitening_matrix = eigenvectors / np.sqrt(eigenvalues.clip(0) + l2_regularization)
    return {"centre": mean_vector, "whitening": whitening_matrix.astype(np.float32)}


def shrink_toward_centroids(vectors: FloatArray, product_ids: IntArray) -> FloatArray:
    """Shrink each of `vectors` toward its product's centroid, to reduce per-image noise."""
    centroids = normalize_rows(_compute_product_centroids(vectors, product_ids))
    return normalize_rows(vectors + _CENTROID_WEIGHT * centroids)


def _compute_product_centroids(vectors: FloatArray, product_ids: IntArray) -> FloatArray:
    """Return, for each image, the mean vector of its product."""
    vector_sums = np.zeros((product_ids.max() + 1, vectors.shape[1]), np.float32)
    np.add.at(vector_sums, product_ids, vectors)
    return np.asarray(
        vector_sums[product_ids] / np.bincount(product_ids)[product_ids, None], np.float32
    )


def calibrate_thresholds(vectors: FloatArray, product_ids: IntArray) -> VerificationThresholds:
    """Return the thresholds of `kinvec.check`, from the scores of held-out images."""
    image_counts = np.bincount(product_ids)
    multi_view_count = np.count_nonzero(image_counts[product_ids] > 1)
    if multi_view_count < _MIN_MULTI_VIEW_IMAGES or len(image_counts) < 2:
        return {"tolerance": 0.1, "floor": 0.25}
    rng = np.random.default_rng(0)
    genuine_scores, impostor_scores = [], []
    for _ in range(_FOLD_COUNT):
        image_order = rng.permutation(len(product_ids))
        product_samples = image_order[np.unique(product_ids[image_order], return_index=True)[1]]
        query_rows = rng.permutation(product_samples[image_counts > 1])[:_MAX_QUERIES_PER_FOLD]
        gallery = np.delete(vectors, query_rows, axis=0)
        gallery_ids = np.delete(product_ids, query_rows)
        encoder = ContentEncoder({}, fit_whitening(gallery, gallery_ids))
        gallery = shrink_toward_centroids(encoder.center_and_whiten(gallery), gallery_ids)
        scores = encoder.center_and_whiten(vectors[query_rows]) @ gallery.T
        is_same_product = product_ids[query_rows, None] == gallery_ids
        genuine_scores += scores.max(axis=1, where=is_same_product, initial=-1).tolist()
        impostor_scores += scores.max(axis=1, where=~is_same_product, initial=-1).tolist()
    impostor_margins = np.subtract(impostor_scores, genuine_scores)
    return {
        "tolerance": max(float(np.quantile(impostor_margins, 1 - _FALSE_REJECTION_RATE)), 0.02),
        "floor": float(np.quantile(genuine_scores, 0.01)) / 2,
    }
