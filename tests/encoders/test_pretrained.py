"""Encoders against sentence-transformers and transformers, on tiny random networks."""

import json
import shutil
import struct

import numpy as np
import pytest

import kinvec
from kinvec.errors import InputError

pytestmark = pytest.mark.slow

sentence_transformers = pytest.importorskip("sentence_transformers")
Image = pytest.importorskip("PIL.Image")
import safetensors.torch  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from sentence_transformers.sentence_transformer import modules  # noqa: E402

from kinvec.encoders import pretrained  # noqa: E402
from kinvec.io.readers.images import open_image  # noqa: E402

TINY_CONFIG = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TINY_CONFIG |= {"intermediate_size": 32, "initializer_range": 0.3}
TINY_IMAGE_CONFIG = TINY_CONFIG | {"image_size": 32, "patch_size": 8}
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "tea", "mug", "pot", "query", "passage"]
TEXTS = ["tea", "mug pot mug tea pot", "pot tea"]
CATALOG = {"id": ["a", "b", "c"], "text": TEXTS}


@pytest.fixture(scope="module")
def bert_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bert")
    torch.manual_seed(0)
    vocabulary = {token: index for index, token in enumerate(TOKENS)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory)
    config = transformers.BertConfig(vocab_size=len(TOKENS), **TINY_CONFIG)
    transformers.BertModel(config).save_pretrained(directory)
    return directory


def save_sentence_model(bert_directory, directory, pooling="cls", has_dense=False, **options):
    layers = [modules.Transformer(str(bert_directory)), modules.Pooling(32, pooling)]
    if has_dense:
        layers.append(modules.Dense(32, 12))
    model = sentence_transformers.SentenceTransformer(modules=layers, device="cpu", **options)
    model.save(str(directory), create_model_card=False)
    return model


def assert_cosines_near_one(actual, expected):
    """Assert that corresponding rows are parallel, within the rounding error of bfloat16."""
    cosine_similarities = torch.cosine_similarity(
        torch.tensor(actual), torch.tensor(np.asarray(expected))
    )
    assert cosine_similarities.min() > 0.995


def convert_to_legacy(model):
    """Return the model as it was stored before encoder specs had an `encoder_version`."""
    info = json.loads(json.dumps(model.info))
    del info["parts"][0]["encoder_version"]
    return model.copy_with(info=info)


@pytest.mark.parametrize(
    ("pooling", "has_dense"), [("cls", False), ("max", False), ("lasttoken", False), ("mean", True)]
)
def test_pooling_and_dense_layers_match_the_library(bert_directory, tmp_path, pooling, has_dense):
    reference_model = save_sentence_model(bert_directory, tmp_path, pooling, has_dense)
    model = kinvec.train_catalog(CATALOG, encoder=str(tmp_path))
    assert_cosines_near_one(model.matrix, reference_model.encode(TEXTS))


@pytest.mark.parametrize(
    ("options", "query_prompt", "document_prompt"),
    [
        ({"prompts": {"query": "query ", "document": "passage "}}, "query ", "passage "),
        ({"prompts": {"query": "query ", "passage": "passage "}}, "query ", "passage "),
        ({"prompts": {"sts": "query "}, "default_prompt_name": "sts"}, "query ", "query "),
    ],
)
def test_query_and_document_prompts_are_applied(
    bert_directory, tmp_path, options, query_prompt, document_prompt
):
    reference_model = save_sentence_model(bert_directory, tmp_path, "mean", **options)
    model = kinvec.train_catalog(CATALOG, encoder=str(tmp_path))
    model = kinvec.update(model, {"id": ["d"], "text": ["mug"]})
    document_vectors = reference_model.encode(
        [*TEXTS, "mug"], prompt=document_prompt, normalize_embeddings=True
    )
    assert_cosines_near_one(model.matrix, document_vectors)
    query_vector = reference_model.encode("tea", prompt=query_prompt, normalize_embeddings=True)
    expected = dict(zip("abcd", document_vectors @ query_vector, strict=True))
    assert dict(list(model.similar(text="tea"))) == pytest.approx(expected, abs=0.02)


def test_e5_prefixes_are_inferred_from_the_model_name(bert_directory, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: bert_directory)
    model = kinvec.train_catalog(CATALOG, encoder="intfloat/e5-base-v2")
    reference_model = sentence_transformers.SentenceTransformer(str(bert_directory), device="cpu")
    assert_cosines_near_one(model.matrix, reference_model.encode(TEXTS, prompt="passage: "))
    query_vectors = model.embed_texts(TEXTS, is_query=True)
    assert_cosines_near_one(query_vectors, reference_model.encode(TEXTS, prompt="query: "))
    assert_cosines_near_one(
        convert_to_legacy(model).embed_texts(TEXTS), reference_model.encode(TEXTS)
    )
    pretrained._load_encoder.cache_clear()


@pytest.mark.parametrize("has_cls_flag", [False, True])
def test_a_legacy_catalog_uses_legacy_pooling_for_queries(bert_directory, tmp_path, has_cls_flag):
    save_sentence_model(bert_directory, tmp_path, "cls", prompts={"query": "query "})
    if has_cls_flag:
        config = {"word_embedding_dimension": 32, "pooling_mode_cls_token": True}
        (tmp_path / "1_Pooling/config.json").write_text(json.dumps(config))
    model = convert_to_legacy(kinvec.train_catalog(CATALOG, encoder=str(tmp_path)))
    tokens = transformers.AutoTokenizer.from_pretrained(tmp_path)("pot tea", return_tensors="pt")
    hidden_states = transformers.AutoModel.from_pretrained(tmp_path)(
        **tokens
    ).last_hidden_state.detach()
    expected = hidden_states[:, 0] if has_cls_flag else hidden_states.mean(dim=1)
    assert_cosines_near_one(model.embed_texts(["pot tea"], is_query=True), expected)


@pytest.mark.parametrize(
    "pattern",
    ["tokenizer*", "tokenizer.json", "modules.json", "1_Pooling/*", "2_Dense/*.safetensors"],
)
def test_an_incomplete_directory_is_an_error(bert_directory, tmp_path, pattern):
    save_sentence_model(bert_directory, tmp_path, has_dense=True)
    for path in list(tmp_path.glob(pattern)):
        path.unlink()
    with pytest.raises(InputError, match="Cannot load"):
        kinvec.train_catalog(CATALOG, encoder=str(tmp_path))


def test_missing_truncated_and_pickled_weights_are_errors(bert_directory, tmp_path):
    reference_model = save_sentence_model(bert_directory, tmp_path, has_dense=True)
    path = tmp_path / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    del weights["encoder.layer.0.output.dense.weight"]
    safetensors.torch.save_file(weights, path)
    with pytest.raises(InputError, match="every weight of the network; 1 missing"):
        kinvec.train_catalog(CATALOG, encoder=str(tmp_path))
    path.unlink()
    path.write_bytes(safetensors.torch.save(weights)[:-100])
    with pytest.raises(InputError, match="Cannot load"):
        kinvec.train_catalog(CATALOG, encoder=str(tmp_path))
    reference_model.save(
        str(tmp_path / "pickled"), create_model_card=False, safe_serialization=False
    )
    with pytest.raises(InputError, match="not in the safetensors format"):
        kinvec.train_catalog(CATALOG, encoder=str(tmp_path / "pickled"))


def test_a_partial_snapshot_is_completed(bert_directory, tmp_path, monkeypatch):
    snapshot_directory = shutil.copytree(
        bert_directory, tmp_path / "s", ignore=shutil.ignore_patterns("tok*")
    )

    def download_snapshot(name, local_files_only=False, **options):
        if not local_files_only:
            shutil.copytree(bert_directory, snapshot_directory, dirs_exist_ok=True)
        return snapshot_directory

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    actual = kinvec.train_catalog(CATALOG, encoder="example/partial")
    expected = kinvec.train_catalog(CATALOG, encoder=str(bert_directory))
    assert_cosines_near_one(actual.matrix, expected.matrix)


def test_a_custom_module_is_never_imported(bert_directory, tmp_path):
    save_sentence_model(bert_directory, tmp_path)
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    (tmp_path / "modules.json").write_text('[{"name": "0", "path": "", "type": "custom.Module"}]')
    with pytest.raises(InputError, match="Cannot load"):
        kinvec.train_catalog(CATALOG, encoder=str(tmp_path))
    assert not (tmp_path / "imported").exists()


def create_image(seed):
    pixel_array = np.random.default_rng(seed).integers(256, size=(4, 6, 3), dtype=np.uint8)
    return Image.fromarray(pixel_array.repeat(16, 0).repeat(16, 1))


@pytest.fixture(scope="module")
def gallery_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gallery")
    for seed in range(4):
        create_image(seed).save(directory / f"{seed}.png")
    return directory


def save_image_encoder(directory, class_name, **settings):
    network_class = getattr(transformers, class_name)
    network_class(network_class.config_class(**TINY_IMAGE_CONFIG)).save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(json.dumps({"size": 32} | settings))
    return str(directory)


@pytest.mark.parametrize(
    "class_name", ["DeiTForImageClassificationWithTeacher", "ViTMSNModel", "ViTMAEModel"]
)
def test_image_vectors_are_deterministic_across_loads(gallery_directory, tmp_path, class_name):
    encoder = save_image_encoder(tmp_path, class_name, do_center_crop=False, crop_size=24)
    expected = kinvec.train_images(gallery_directory, encoder=encoder)
    pretrained._load_encoder.cache_clear()
    assert_cosines_near_one(
        kinvec.train_images(gallery_directory, encoder=encoder).matrix, expected.matrix
    )


def test_a_legacy_model_with_an_untrained_pooler_rejects_new_images(gallery_directory, tmp_path):
    encoder = save_image_encoder(tmp_path, "DeiTForImageClassification")
    model = convert_to_legacy(kinvec.train_images(gallery_directory, encoder=encoder))
    assert len(model.similar("0.png")) == 3
    with pytest.raises(InputError, match="untrained pooler"):
        model.similar(image=gallery_directory / "0.png")
    with pytest.raises(InputError, match="`size=48`; its native input size is 32"):
        kinvec.train_images(gallery_directory, encoder=encoder, size=48)


def test_a_clip_processor_is_read_from_processor_config(gallery_directory, tmp_path):
    config = transformers.CLIPConfig(text_config=TINY_CONFIG, vision_config=TINY_IMAGE_CONFIG)
    network = transformers.CLIPModel(config).eval()
    network.save_pretrained(tmp_path)
    size_settings = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    image_processor = transformers.CLIPImageProcessorPil(**size_settings)
    processor = transformers.CLIPProcessor(image_processor, transformers.CLIPTokenizer())
    processor.save_pretrained(tmp_path)
    model = kinvec.train_images(gallery_directory, encoder=str(tmp_path))
    assert model.similar(image=gallery_directory / "2.png").keys[0] == "2.png"

    from kinvec.encoders.image_encoder import ImageEncoder

    image = create_image(0).resize((32, 32))
    encoder = pretrained.get_encoder(ImageEncoder, model.info["parts"][0], "cpu")
    expected = network.vision_model(**image_processor(image, return_tensors="pt")).pooler_output
    assert_cosines_near_one(encoder.encode_pixels([np.asarray(image)])[:, :32], expected.detach())


def create_exif(tag, field_type, value):
    """Return EXIF bytes with orientation 6 and one more tag, whose `value` has four bytes."""
    tag_entries = [
        struct.pack("<HHII", 0x0112, 3, 1, 6),
        struct.pack("<HHI", tag, field_type, 1) + value,
    ]
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + b"".join(tag_entries) + bytes(4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("tag", "field_type", "value"),
    [(0x0128, 4, b"\xff" * 4), (0x011A, 2, b"x\0\0\0"), (0x010F, 11, b"\0\0\x80?")],
    ids=["overflowing-short", "text-as-rational", "float-as-text"],
)
def test_a_malformed_exif_tag_preserves_the_orientation(tmp_path, suffix, tag, field_type, value):
    path, expected = tmp_path / f"photo.{suffix}", create_image(0)
    expected.rotate(90, expand=True).save(
        path, exif=create_exif(tag, field_type, value), quality=99
    )
    assert np.abs(np.asarray(open_image(path, 96), float) - np.asarray(expected)).mean() < 10


def test_unreadable_exif_is_ignored_and_a_tiff_is_rotated_once(tmp_path):
    expected, exif = create_image(0), Image.Exif()
    exif[0x0112] = 6
    expected.rotate(90, expand=True).save(tmp_path / "rotated.tiff", exif=exif)
    expected.save(tmp_path / "bad-header.png", exif=b"Exif\0\0not a TIFF header")
    expected.save(tmp_path / "truncated.png", exif=b"Exif\0\0II*\0\x08")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(open_image(path, 96), expected, path.name)
