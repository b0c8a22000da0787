"""The PyTorch features on a GPU, against their results on the CPU."""

import os

import numpy as np
import pytest

import kinvec
from tests.support.distributed import run_on_ranks

torch = pytest.importorskip("torch")
from kinvec.nn import Embedding, EmbeddingBag, ShardedEmbedding  # noqa: E402

pytestmark = pytest.mark.gpu


def test_two_tower_learns_from_features(clustered_interactions):
    items = sorted(set(clustered_interactions["item"]))
    features = {"item": items, "cluster": [item[:2] for item in items]}
    model = kinvec.train_log(
        clustered_interactions, item_features=features, method="two-tower", device="cuda"
    )
    assert model.info["settings"]["device"] == "cuda"
    results = enumerate(model.recommend_many([f"u{user_index}" for user_index in range(400)], k=3))
    assert (
        np.mean(
            [key[1] == str(user_index % 8) for user_index, hits in results for key in hits.keys]
        )
        > 0.9
    )


def test_the_image_encoder_matches_the_cpu(image_encoder_directory, tmp_path):
    pil_image, rng = pytest.importorskip("PIL.Image"), np.random.default_rng(0)
    for index in range(12):
        pixel_array = rng.integers(256, size=(4, 4, 3)).repeat(14, 0).repeat(14, 1)
        pil_image.fromarray(pixel_array.astype("u1")).save(tmp_path / f"{index}.png")
    expected, actual = (
        kinvec.train_images(tmp_path, encoder=image_encoder_directory, device=device)
        for device in ("cpu", "cuda")
    )
    cosine_similarities = (
        (actual.matrix * expected.matrix).sum(1) * actual.inverse_norms * expected.inverse_norms
    )
    assert cosine_similarities.min() > 0.99
    assert actual.similar(image=tmp_path / "3.png", device="cuda").keys[0] == "3.png"


def test_the_text_encoder_matches_the_cpu(tmp_path):
    transformers = pytest.importorskip("transformers")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "green", "tea", "cup", "pot"]
    transformers.BertTokenizer(vocab={token: i for i, token in enumerate(tokens)}).save_pretrained(
        tmp_path
    )
    network_sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(tokens), initializer_range=0.3, **network_sizes)
    transformers.BertModel(config).save_pretrained(tmp_path)
    catalog = {"id": list("abc"), "text": ["red tea", "green tea pot", "cup"]}
    options = {"id": "id", "text": "text", "method": "encoder", "encoder": str(tmp_path)}
    expected, actual = (
        kinvec.train_catalog(catalog, device=device_name, **options)
        for device_name in ("cpu", "cuda")
    )
    assert np.allclose(actual.matrix, expected.matrix, atol=0.02)
    assert actual.similar(text="green tea pot", device="cuda").keys[0] == "b"


def train_layer(layer, device, ranks, id_count):
    """Train `layer` on three batches of `ranks`; return the vectors of the first 50 ids."""
    for step in range(3):
        ids = [np.random.default_rng([step, rank]).zipf(1.3, (id_count // 4, 4)) for rank in ranks]
        vectors = layer.to(device)(torch.from_numpy(np.concatenate(ids)).to(device))
        assert vectors.device.type == device
        (vectors.sin().sum() / len(ranks)).backward()
    return layer.table.lookup(np.arange(50))


@pytest.mark.parametrize("id_count", [64, 40_000])
@pytest.mark.parametrize("settings", [{}, {"admit_after": 3}, {"padding": 1}])
@pytest.mark.parametrize("layer_class", [Embedding, EmbeddingBag])
def test_a_layer_trains_as_on_the_cpu(layer_class, settings, id_count):
    expected, actual = (
        train_layer(layer_class(8, "adagrad", 0.1, **settings), device, [0], id_count)
        for device in ("cpu", "cuda")
    )
    assert np.allclose(actual, expected, atol=1e-4)


def train_on_nccl(rank, world_size):
    # NCCL allows two ranks on one GPU only if their host ids differ.
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.cuda.set_device(rank % torch.cuda.device_count())
    torch.distributed.init_process_group("nccl")
    layer = ShardedEmbedding(8, "adagrad", 0.1)
    assert layer.table._process_group._uses_cuda
    return train_layer(layer, "cuda", [rank], 20_000), len(layer.table)


def test_a_table_sharded_over_nccl_equals_one_table():
    layer = Embedding(8, "adagrad", 0.1)
    expected, results = train_layer(layer, "cpu", [0, 1], 20_000), run_on_ranks(2, train_on_nccl)
    assert sum(row_count for _, row_count in results) == len(layer.table)
    for vectors, _ in results:
        assert np.allclose(vectors, expected, atol=1e-4)
