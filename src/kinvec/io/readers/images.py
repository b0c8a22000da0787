"""Decoding of images to RGB, with the EXIF orientation applied."""

import math
import struct
import warnings
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from kinvec.errors import InputError
from kinvec.io.tabular.sources import is_path
from kinvec.typing import StrPath, UInt8Array

# None of these decoders starts an external program.
_ALLOWED_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_ORIENTATION_TAG = ExifTags.Base.Orientation
_THUMBNAIL_SIZE = 96  # pixels on the longer side


def open_image(
    source: StrPath | IO[bytes] | Image.Image | UInt8Array,
    size: int,
    crop: Sequence[float] | None = None,
) -> Image.Image:
    """Return `source` as an RGB image, with transparent pixels composited on white.

    A JPEG may be decoded at a reduced resolution that still exceeds `size` pixels. `crop` is the
    left, top, right and bottom edge in the oriented image: as fractions if none is above 1, and
    otherwise in pixels.
    """
    source_name = source if is_path(source) else "The image"
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            if isinstance(source, np.ndarray):
                return _convert_to_rgb(Image.fromarray(source), crop)
            if isinstance(source, Image.Image):
                return _convert_to_rgb(source, crop)
            Image.init()
            decoder_formats = [
                image_format for image_format in _ALLOWED_FORMATS if image_format in Image.OPEN
            ]
            with Image.open(source, formats=decoder_formats) as image:
                if crop is None:
                    image.draft("RGB", (2 * size, 2 * size))
                return _convert_to_rgb(image, crop)
    except FileNotFoundError:
        raise
    except InputError as error:
        raise InputError(f"{source_name}: {error}") from None
    except UnidentifiedImageError:
        raise InputError(
            f"{source_name} is not a JPEG, PNG, WebP, GIF, BMP, TIFF or AVIF image."
        ) from None
    except Exception as error:  # Pillow's decoders raise many types, such as struct.error
        raise InputError(
            f"{source_name} cannot be read as an image: {type(error).__name__}: {error}"
        ) from None


def encode_thumbnail(image: Image.Image) -> bytes:
    """Return a JPEG thumbnail of the RGB `image`, without metadata such as GPS coordinates."""
    thumbnail, buffer = image.copy(), BytesIO()
    thumbnail.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    thumbnail.info = {}
    thumbnail.save(buffer, "JPEG", quality=70, optimize=True)
    return buffer.getvalue()


def _convert_to_rgb(image: Image.Image, crop: Sequence[float] | None) -> Image.Image:
    """Orient and crop `image`, and convert it to 8-bit RGB."""
    image = _apply_orientation(image)
    if crop is not None:
        image = image.crop(_compute_crop_box(crop, *image.size))
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values instead of scaling them
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _apply_orientation(image: Image.Image) -> Image.Image:
    """Return a copy of `image` that is transposed by its EXIF orientation, without other metadata.

    `exif_transpose` serializes every tag again, and raises if one of them is malformed.
    """
    oriented_image = image.copy()  # precedes `getexif`: decoding a TIFF applies its orientation
    oriented_image.info = {key: value for key, value in image.info.items() if key == "transparency"}
    with suppress(SyntaxError, ValueError, struct.error):  # viewers ignore unreadable EXIF too
        oriented_image.getexif()[_ORIENTATION_TAG] = image.getexif().get(_ORIENTATION_TAG, 1)
    ImageOps.exif_transpose(oriented_image, in_place=True)
    return oriented_image


def _compute_crop_box(crop: Sequence[float], width: int, height: int) -> tuple[int, int, int, int]:
    """Return `crop` in pixels, or raise InputError unless it is a rectangle inside the image."""
    if len(crop) == 4 and all(map(math.isfinite, crop)):
        scales = (width, height, width, height) if max(crop) <= 1 else (1, 1, 1, 1)
        left, top, right, bottom = (
            round(edge * scale) for edge, scale in zip(crop, scales, strict=True)
        )
        if 0 <= left < right <= width and 0 <= top < bottom <= height:
            return left, top, right, bottom
    raise InputError(
        f"`crop` must be left, top, right and bottom within {width} x {height} pixels; "
        f"got {list(crop)}."
    )
