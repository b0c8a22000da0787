"""The public function that embeds a directory of images."""

from kinvec.algorithms.content.assembly import build_content_model
from kinvec.algorithms.content.config import IMAGE_PARAMETERS
from kinvec.algorithms.content.images import (
    calibrate_thresholds,
    encode_image_directory,
    fit_whitening,
    get_product_ids,
    list_image_files,
    shrink_toward_centroids,
)
from kinvec.encoders.content_encoder import ContentEncoder
from kinvec.metadata import EncoderSpec, ModelInfo, Settings
from kinvec.model.model import Model
from kinvec.training.loop import ProgressCallback
from kinvec.training.parameters import validate_settings
from kinvec.typing import StrPath

DEFAULT_IMAGE_ENCODER = "facebook/dinov2-small"
_DEFAULT_IMAGE_SIZE = 182  # 13 patches per side, for the default encoder


def train_images(
    folder: StrPath,
    *,
    products: bool = True,
    thumbnails: bool = True,
    encoder: str | None = None,
    size: int | None = None,
    device: str | None = None,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> Model:
    """Embed each image in a directory tree with a pretrained encoder.

    Args:
        folder: The root directory. An image's key is its relative path, with forward slashes.
            Unreadable files are skipped with a warning.
        products: Whether the images in one subdirectory show one product, which is their label.
        thumbnails: Whether to store a thumbnail of each image, for `plot` and `explore`.
        encoder: A Hugging Face model name or a directory. The default is facebook/dinov2-small.
        size: The side length of the encoder's input, in pixels. The default is 182 for the default
            encoder, and otherwise the encoder's own.
        device: The PyTorch device. The default is a CUDA GPU if there is one.
        threads: The number of threads. The default is the number of available cores.
        progress: A callback that receives a `Progress` after each batch.

    Returns:
        The model, which also embeds new images, as in `similar(image=...)`.

    Raises:
        InputError: An argument is invalid, the encoder cannot be loaded, or no image is readable.
        FileNotFoundError: `folder` does not exist.
        MissingExtraError: The extra "encoders" is not installed.
    """
    from kinvec.encoders.image_encoder import ImageEncoder
    from kinvec.encoders.pretrained import get_encoder, resolve_encoder

    options = {"encoder": encoder, "size": size, "device": device, "threads": threads}
    settings: Settings = {"encoder": DEFAULT_IMAGE_ENCODER}
    settings |= validate_settings(options, IMAGE_PARAMETERS)
    paths = list_image_files(folder)  # fails before any download
    has_products = bool(products) and len({path.parent for path in paths}) > 1

    spec = EncoderSpec(input="image", method="encoder", weight=1.0)
    spec |= resolve_encoder(str(settings["encoder"]))
    image_encoder = get_encoder(ImageEncoder, spec, device)
    if size is not None:
        image_encoder.check_size(int(size))
    is_default_encoder = settings["encoder"] == DEFAULT_IMAGE_ENCODER
    default_size = _DEFAULT_IMAGE_SIZE if is_default_encoder else image_encoder.size
    spec["size"] = int(settings.setdefault("size", default_size))

    items, vectors = encode_image_directory(
        folder, spec, has_products, int(settings["threads"]), device, progress
    )
    if not thumbnails:
        items = items._replace(thumbnails=())
    spec["dim"], product_ids = vectors.shape[1], get_product_ids(items)
    content_encoder = ContentEncoder(spec, fit_whitening(vectors, product_ids))
    embeddings = shrink_toward_centroids(content_encoder.center_and_whiten(vectors), product_ids)
    info: ModelInfo = {
        "kind": "images",
        "products": has_products,
        "settings": settings,
        "check": calibrate_thresholds(vectors, product_ids),
    }
    return build_content_model(items, [content_encoder], embeddings, info)
