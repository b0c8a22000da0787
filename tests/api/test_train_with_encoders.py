"""Training with pretrained encoders, on tiny random networks so that nothing is downloaded."""

import json

import numpy as np
import pytest

import kinvec
from kinvec.errors import InputError

pytestmark = pytest.mark.slow

transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")
Image = pytest.importorskip("PIL.Image")

from kinvec.io.readers.images import open_image  # noqa: E402

TINY_CONFIG = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
COLORS = {"red": (220, 30, 30), "green": (30, 200, 40), "blue": (20, 40, 210)}


def create_image(color, seed=0):
    """Return an image whose top half is `color` plus noise, and whose bottom half is white."""
    pixel_array = np.full((60, 80, 3), 255.0)
    pixel_array[:30] = COLORS[color] + np.random.default_rng(seed).normal(0, 8, (30, 80, 3))
    return Image.fromarray(pixel_array.clip(0, 255).astype(np.uint8))


@pytest.fixture(scope="module")
def gallery_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gallery")
    for color in COLORS:
        (directory / color).mkdir()
        for seed in range(2):
            create_image(color, seed).save(directory / color / f"{seed}.jpg")
    (directory / "red/truncated.jpg").write_bytes((directory / "red/0.jpg").read_bytes()[:700])
    (directory / "notes.txt").write_text("no photo")
    return directory


@pytest.fixture(scope="module")
def model(gallery_directory, image_encoder_directory):
    return kinvec.train_images(gallery_directory, encoder=image_encoder_directory)


def test_hits_are_deduplicated_by_product(model, gallery_directory, image_encoder_directory):
    assert model.keys[:2] == ["blue/0.jpg", "blue/1.jpg"]
    assert model.info["data"]["rows_dropped"] == {"unreadable": 2}
    hits = model.similar(image=create_image("green", 5))
    assert (hits.labels[0], len(hits)) == ("green", 3)
    for key in ("red/0.jpg", "red"):
        assert sorted(model.similar(key).labels) == ["blue", "green"]
    ungrouped_model = kinvec.train_images(
        gallery_directory, encoder=image_encoder_directory, products=False
    )
    assert ungrouped_model.similar("red/0.jpg").keys[0] == "red/1.jpg"


def test_exif_orientation_and_color_modes_are_normalized(tmp_path):
    rgb_image, exif = create_image("red"), Image.Exif()
    exif[0x0112] = 6
    rgb_image.rotate(90, expand=True).save(tmp_path / "rotated.jpg", exif=exif, quality=95)
    rgb_image.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=95)
    rgb_image.save(tmp_path / "a.webp", quality=95)
    rgba_pixels = np.array(rgb_image.convert("RGBA"))
    rgba_pixels[30:] = 0
    Image.fromarray(rgba_pixels).save(tmp_path / "transparent.png")
    gray_image = rgb_image.convert("L")
    gray_image.save(tmp_path / "gray.png")
    Image.fromarray(np.asarray(gray_image).astype(np.uint16) * 257).save(tmp_path / "gray16.png")
    for path in tmp_path.iterdir():
        expected_image = gray_image if "gray" in path.name else rgb_image
        expected = np.asarray(expected_image.convert("RGB"), float)
        assert np.abs(np.asarray(open_image(path, 56)) - expected).mean() < 6, path.name


def test_product_verification_applies_the_crop(model):
    frame = Image.new("RGB", (400, 300), COLORS["blue"])
    frame.paste(create_image("red", 7), (40, 30))
    match_result = kinvec.check(model, "red", [frame, frame], crop=[40, 30, 120, 90])
    mismatch_result = kinvec.check(model, "green", frame, crop=[0.1, 0.1, 0.3, 0.3])
    assert (match_result.match, match_result.margin > 0) == (True, True)
    assert (mismatch_result.match, mismatch_result.rival) == (False, "red")
    expected_margin = mismatch_result.score - match_result.score
    assert mismatch_result.margin == pytest.approx(expected_margin, abs=0.02)
    with pytest.raises(InputError, match="400 x 300"):
        kinvec.check(model, "red", frame, crop=[0, 0, 500, 9])


def test_the_cli_trains_queries_updates_and_blends_an_image_model(
    run_cli, gallery_directory, image_encoder_directory, write_file, tmp_path
):
    model_path, query_path = tmp_path / "m.kinvec", tmp_path / "more/lime/0.png"
    query_path.parent.mkdir(parents=True)
    create_image("green", 9).save(query_path)
    result = run_cli(
        "train", "images", gallery_directory, "-o", model_path, "--encoder", image_encoder_directory
    )
    assert result.stderr.count("Skipped") == 2
    result = run_cli("similar", model_path, "--image", query_path, "--json")
    assert json.loads(result.stdout)["hits"][0]["label"] == "green"
    assert "green leads by" in run_cli("check", model_path, query_path, "--product", "red").stdout
    result = run_cli("similar", model_path, "--image", gallery_directory / "notes.txt")
    assert "is not a JPEG" in result.stderr
    run_cli("update", model_path, query_path.parent, "-o", model_path)
    assert "lime" in run_cli("similar", model_path, "green", "-k", 1).stdout

    text_model_path, blend_path = tmp_path / "text.kinvec", tmp_path / "blend.kinvec"
    catalog_path = write_file("id,text\nred,warm\nblue,cold\nteal,cold\n")
    run_cli("train", "catalog", catalog_path, "-o", text_model_path)
    result = run_cli("blend", model_path, text_model_path, "-o", blend_path)
    assert "In every model: 2" in result.stderr
    result = run_cli("similar", blend_path, "--image", gallery_directory / "red/0.jpg")
    assert result.stdout.startswith("red\t")


def test_remote_code_is_never_executed(gallery_directory, write_file, tmp_path):
    write_file(f"open({str(tmp_path / 'executed')!r}, 'w')", "e/own.py")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}
    encoder_directory = write_file(json.dumps(config), "e/config.json").parent
    with pytest.raises(InputError, match="Cannot load"):
        kinvec.train_images(gallery_directory, encoder=str(encoder_directory))
    assert not (tmp_path / "executed").exists()


def test_mean_pooling_ignores_batch_padding(tmp_path):
    torch.manual_seed(0)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "tea", "mug", "pot"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary)
    network = transformers.BertModel(transformers.BertConfig(**TINY_CONFIG, vocab_size=8)).eval()
    tokenizer.save_pretrained(tmp_path)
    network.save_pretrained(tmp_path)
    table = {"id": list("abc"), "text": ["tea", "mug pot mug tea pot", " "]}
    model = kinvec.train_catalog(table, encoder=str(tmp_path))
    expected = network(**tokenizer("tea", return_tensors="pt")).last_hidden_state[0].mean(0)
    assert model["a"] == pytest.approx((expected / expected.norm()).detach().numpy(), abs=0.01)
    assert model.similar(text="tea").keys == ["a", "b"]
