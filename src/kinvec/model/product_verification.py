"""Verifying that images or video frames show a given product."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeGuard, cast

import numpy as np

from kinvec.errors import InputError
from kinvec.model.content_model import ContentModel
from kinvec.model.loading import open_model
from kinvec.model.model import Model
from kinvec.model.query_options import ImageSource, Key
from kinvec.search.norms import normalize_rows
from kinvec.typing import StrPath


@dataclass(frozen=True)
class VerificationResult:
    """The result of `kinvec.check`.

    Attributes:
        match: Whether `margin >= -tolerance` and `score >= floor`.
        product: The label or key of the product to verify.
        score: The cosine similarity of the frames to that product's nearest image.
        rival: The highest-scoring other product; None if the model has no other.
        margin: `score` minus the score of `rival`.
        tolerance: The maximum amount by which `rival` may outscore `product` in a match.
        floor: The minimum `score` of a match.
    """

    match: bool
    product: str
    score: float
    rival: str | None
    margin: float
    tolerance: float
    floor: float


def check(
    model: Model | StrPath,
    product: Key,
    frames: ImageSource | Iterable[ImageSource],
    crop: Sequence[float] | None = None,
    tolerance: float | None = None,
    device: str | None = None,
) -> VerificationResult:
    """Verify that frames show a product, by comparing their mean vector with every product.

    Args:
        model: A model from `train_images`, or its path.
        product: The key or label of the product.
        frames: One or more images: paths, PIL images or arrays.
        crop: The region of each frame as (left, top, right, bottom), in pixels or as fractions.
        tolerance: The maximum amount by which another product may outscore `product` in a match.
            The default is calibrated in training.
        device: The encoder's device; by default a CUDA GPU if there is one.

    Returns:
        The decision, with the scores and thresholds that determine it.

    Raises:
        UnknownKeyError: If `product` is not in the model.
        InputError: If `model` is not an image model, or `frames` is empty or undecodable.
    """
    if isinstance(model, str | os.PathLike):
        model = open_model(model)
    if not isinstance(model, ContentModel) or "check" not in model.info:
        raise InputError(
            "Product verification requires a model trained on images; got a `model` of kind "
            f"{model.info.get('kind')!r}."
        )
    product_rows = model.find_rows(product)
    if not product_rows:
        raise model.key_resolver.make_unknown_key_error(product)
    images = [frames] if _is_single_image(frames) else cast("Iterable[ImageSource]", frames)
    frame_vectors = model.embed_images(images, crop, device)
    if not len(frame_vectors):
        raise InputError("`frames` must contain at least one image; got none.")

    query = normalize_rows(frame_vectors.mean(axis=0)[None])[0]
    scores = np.nan_to_num(model.matrix @ query * model.inverse_norms)
    product_ids = np.arange(len(model)) if model.product_ids is None else model.product_ids
    is_product_row = product_ids == product_ids[product_rows[0]]
    score = float(scores[is_product_row].max())
    best_other_row = int(np.where(is_product_row, -np.inf, scores).argmax())
    product_name, best_other_name = (
        model.get_label(key) or key
        for key in model.dictionary.get_keys([product_rows[0], best_other_row])
    )
    has_other_product = not is_product_row.all()
    margin = score - float(scores[best_other_row]) if has_other_product else score
    thresholds = model.info["check"]
    tolerance = thresholds["tolerance"] if tolerance is None else float(tolerance)
    return VerificationResult(
        match=margin >= -tolerance and score >= thresholds["floor"],
        product=product_name,
        score=score,
        rival=best_other_name if has_other_product else None,
        margin=margin,
        tolerance=tolerance,
        floor=thresholds["floor"],
    )


def _is_single_image(frames: object) -> TypeGuard[ImageSource]:
    """Return whether `frames` is one path, pixel array or PIL image rather than a collection."""
    return (
        isinstance(frames, str | os.PathLike)
        or getattr(frames, "ndim", 0) == 3
        or hasattr(frames, "getpixel")
    )
