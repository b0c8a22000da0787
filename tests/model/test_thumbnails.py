"""The JPEG thumbnails that an image model stores."""

from io import BytesIO

import numpy as np
import pytest

import kinvec
from kinvec.model.thumbnails import get_thumbnails
from tests.support.paths import FIXTURE_DIRECTORY

Image = pytest.importorskip("PIL.Image")

from kinvec.io.readers.images import encode_thumbnail, open_image  # noqa: E402

COLORS = {"red": (220, 30, 30), "green": (30, 200, 40), "blue": (20, 40, 210)}


def create_image(color_name, seed=0):
    """Return an image whose top half is a noisy color and whose bottom half is white."""
    pixel_array = np.full((60, 80, 3), 255.0)
    pixel_array[:30] = COLORS[color_name] + np.random.default_rng(seed).normal(0, 8, (30, 80, 3))
    return Image.fromarray(pixel_array.clip(0, 255).astype(np.uint8))


def classify_color(jpeg_bytes):
    pixel = np.array(Image.open(BytesIO(jpeg_bytes)).getpixel((5, 5)))
    return min(COLORS, key=lambda name: np.abs(pixel - COLORS[name]).sum())


def get_thumbnail_colors(model):
    """Return the color name of each key that has a thumbnail."""
    thumbnails = zip(model.keys, get_thumbnails(model, range(len(model))), strict=True)
    return {key: classify_color(jpeg_bytes) for key, jpeg_bytes in thumbnails if jpeg_bytes}


@pytest.fixture
def gallery_directory(tmp_path):
    """Return a directory with two images per color, a truncated JPEG and a text file."""
    directory = tmp_path / "gallery"
    for color_name in COLORS:
        (directory / color_name).mkdir(parents=True)
        for seed in range(2):
            create_image(color_name, seed).save(directory / color_name / f"{seed}.jpg")
    (directory / "red/truncated.jpg").write_bytes((directory / "red/0.jpg").read_bytes()[:700])
    (directory / "notes.txt").write_text("not an image")
    return directory


def test_thumbnails_match_their_keys_after_save_update_and_blend(
    gallery_directory, image_encoder_directory, tmp_path
):
    path, update_directory = tmp_path / "m.kinvec", tmp_path / "update"
    kinvec.train_images(gallery_directory, encoder=image_encoder_directory).save(path)
    model = kinvec.load(path)
    assert get_thumbnail_colors(model) == {key: key.partition("/")[0] for key in model}

    updated_colors = {"red/0.jpg": "blue", "red/9.jpg": "green"}
    (update_directory / "red").mkdir(parents=True)
    for key, color_name in updated_colors.items():
        create_image(color_name).save(update_directory / key)
    expected = get_thumbnail_colors(model) | updated_colors
    assert get_thumbnail_colors(kinvec.update(model, update_directory)) == expected

    blended_model = kinvec.blend([kinvec.Model(["other", "red"], np.eye(2)), model])
    assert get_thumbnail_colors(blended_model) == {name: name for name in COLORS}

    model = kinvec.train_images(
        gallery_directory, encoder=image_encoder_directory, thumbnails=False
    )
    assert get_thumbnail_colors(model) == {}
    assert get_thumbnail_colors(kinvec.update(model, update_directory)) == {}


def test_a_thumbnail_has_no_metadata(tmp_path):
    exif, path = Image.Exif(), tmp_path / "a.jpg"
    exif[0x013B] = "secret artist"
    create_image("red").save(path, exif=exif, comment="secret comment", xmp=b"secret location")
    assert b"secret" not in encode_thumbnail(open_image(path, 56))


def test_stored_thumbnails_are_loaded_and_plotted():
    model = kinvec.load(FIXTURE_DIRECTORY / "format-1-photos.kinvec")
    assert get_thumbnail_colors(model) == {f"{name}/0.jpg": name for name in COLORS}
    pytest.importorskip("matplotlib")
    assert len(kinvec.plot(model).axes[0].artists) == 3
