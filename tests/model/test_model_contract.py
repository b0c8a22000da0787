"""The contract that every model satisfies, for every method and input type.

Each model is trained on eight planted clusters, in which the key a3i7 belongs to cluster 3.
"""

import json
import pickle

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.algorithms.content.config import CATALOG_METHODS
from kinvec.algorithms.recommenders.registry import RECOMMENDER_PARAMETERS
from kinvec.algorithms.word2vec.config import WORD2VEC_PARAMETERS
from kinvec.errors import InputError, UnknownKeyError
from kinvec.model.integrity import verify_model
from kinvec.model.loading import infer_class_name

KEYS = [f"a{i % 8}i{i // 8}" for i in range(200)]
WORD2VEC_METHODS = WORD2VEC_PARAMETERS["method"].choices
MODEL_IDS = [
    *(f"text {method}" for method in WORD2VEC_METHODS),
    *(f"text {feature}" for feature in ("hs", "subwords", "phrases")),
    *(f"log {method}" for method in RECOMMENDER_PARAMETERS["method"].choices),
    *(f"catalog {method}" for method in CATALOG_METHODS if method != "encoder"),
    *("graph node2vec", "images encoder", "blend both", "gensim skipgram", "table sgd"),
    *(
        pytest.param(f"cuda {method}", marks=pytest.mark.slow)
        for method in ("skipgram", "cbow", "node2vec", "item2vec", "next-item", "als")
    ),
]
SLOW_MODEL_IDS = ("log auto", "log two-tower", "images encoder")


def group_items_by_user(events):
    return events.group_by("user", maintain_order=True).agg("item")["item"].to_list()


def train_text_model(method, events, request, **options):
    # The shuffle prevents repeated n-grams, which would become phrases.
    sentences = np.random.default_rng(0).permuted(group_items_by_user(events) * 4, axis=1).tolist()
    method_options = {"method": method} if method in WORD2VEC_METHODS else {method: True}
    return kinvec.train_text(sentences, threads=1, **method_options, **options)


def train_log_model(method, events, request, **options):
    if method == "two-tower":
        pytest.importorskip("torch")
    if method == "ratings":  # also requires low ratings, for items of other clusters
        user_offset_pairs = [(user, i) for user in range(400) for i in range(28)]
        items = [KEYS[(user + 1 + i % 7 + 8 * (user + i)) % 200] for user, i in user_offset_pairs]
        users = [f"u{user}" for user, _ in user_offset_pairs]
        low_ratings = pl.DataFrame({"user": users, "item": items, "time": -1, "rating": 1})
        events = pl.concat([events, low_ratings], how="vertical_relaxed")
    return kinvec.train_log(events, method=method, threads=1, **options)


def train_catalog_model(method, events, request):
    rng = np.random.default_rng(0)
    item_texts = [" ".join(f"{key[:2]}w{i}" for i in rng.integers(25, size=60)) for key in KEYS]
    # With about one topic per cluster, LDA merges two clusters.
    options = {"dim": 16} if method == "lda" else {}
    items = {"id": KEYS, "text": item_texts}
    return kinvec.train_catalog(items, id="id", text="text", method=method, **options)


def train_graph_model(method, events, request, **options):
    edges = events.select(source="item", target=pl.col("item").shift().over("user")).drop_nulls()
    return kinvec.train_graph(edges, q=0.5, walks=4, walk_length=20, threads=1, **options)


def train_cuda_model(method, events, request):
    """Train with few epochs and dimensions, because without a GPU Triton's interpreter runs it."""
    pytest.importorskip("triton")
    input_type = {"skipgram": "text", "cbow": "text", "node2vec": "graph"}.get(method, "log")
    settings = {"dim": 16, "epochs": 2 if method == "als" else 1}
    if method == "next-item":
        settings["window"] = 4
    elif method == "cbow":
        settings |= {"lr": 0.4, "sample": 6e-4}
    elif method != "als":
        settings |= {"lr": 0.15, "sample": 0 if method == "item2vec" else 3e-4}
    return TRAINERS[input_type](method, events, request, device="cuda", **settings)


def train_image_model(method, events, request):
    encoder_directory = request.getfixturevalue("image_encoder_directory")
    image_directory = request.getfixturevalue("tmp_path_factory").mktemp("images")
    pil_image, rng = pytest.importorskip("PIL.Image"), np.random.default_rng(0)
    cluster_patterns = rng.integers(240, size=(8, 4, 4, 3)).repeat(14, 1).repeat(14, 2)
    for key in KEYS:
        pixel_array = cluster_patterns[int(key[1])] + rng.integers(15, size=(56, 56, 3))
        pil_image.fromarray(pixel_array.astype("u1")).save(image_directory / f"{key}.png")
    return kinvec.train_images(image_directory, encoder=encoder_directory)


def train_blended_model(method, events, request):
    return kinvec.blend(
        [train_log_model("als", events, request), train_catalog_model("tfidf", events, request)]
    )


def train_gensim_model(method, events, request):
    from kinvec.gensim import Word2Vec

    return Word2Vec(group_items_by_user(events), sg=1, sample=0, epochs=20, workers=1).wv.to_model()


def train_table_model(method, events, request):
    table = kinvec.Table(8, optimizer=method, lr=1.0)
    table.update(KEYS, table.lookup(KEYS, train=True) / 2 - np.eye(8)[np.arange(200) % 8])
    return table.to_model()


TRAINERS = {
    "text": train_text_model,
    "log": train_log_model,
    "catalog": train_catalog_model,
    "graph": train_graph_model,
    "cuda": train_cuda_model,
    "images": train_image_model,
    "blend": train_blended_model,
    "gensim": train_gensim_model,
    "table": train_table_model,
}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(model_id, marks=pytest.mark.slow) if model_id in SLOW_MODEL_IDS else model_id
        for model_id in MODEL_IDS
    ],
)
def model(request, clustered_interactions):
    input_type, method = request.param.split()
    return TRAINERS[input_type](method, pl.DataFrame(clustered_interactions), request)


def test_neighbors_are_in_the_same_cluster(model):
    results = zip(model, model.similar_many(model, 3), strict=True)
    is_same_cluster = [neighbor[:2] == key[:2] for key, hits in results for neighbor in hits.keys]
    assert len(model) == 200
    assert np.mean(is_same_cluster) > 0.9


def test_hits_are_sorted_cosines_without_the_query_or_padding(model):
    key = model.keys[5]
    hits = model.similar(key, 1000)
    assert hits.scores == sorted(hits.scores, reverse=True)
    assert len({key, *hits.keys}) == len(hits) + 1 <= 200
    expected = [model.similarity(key, neighbor) for neighbor in hits.keys]
    assert hits.scores == pytest.approx(expected, abs=1e-5)
    for equivalent_hits in model.similar_many(model, 5)[5], model.analogy([key], k=5):
        assert equivalent_hits.scores == pytest.approx(hits.scores[:5], abs=1e-5)


def test_matrix_rows_match_keys(model):
    assert abs(model[model.keys[9]] - model.matrix[9]).max() == 0
    assert (model.keys[9] in model, 9 in model, list(model)) == (True, False, model.keys)


def test_allow_and_deny_filter_the_hits(model):
    nearest_key, *other_keys = model.similar(model.keys[0], 4).keys
    assert model.similar(model.keys[0], 3, deny=[nearest_key]).keys == other_keys
    assert model.similar(model.keys[0], allow=other_keys[1:]).keys == other_keys[1:]


def test_invalid_queries_raise_the_same_errors(model):
    with pytest.raises(UnknownKeyError):
        model.similar("猫猫")
    assert model.similar_many(["猫猫"])[0].to_dict() == {"hits": [], "ignored": ["猫猫"]}
    for invalid_options in {"k": 0}, {"allow": "a1i1"}, {"where": "colour=red"}:
        with pytest.raises(InputError):
            model.similar(model.keys[0], **invalid_options)
    with pytest.raises(TypeError, match="topn"):
        model.similar(model.keys[0], topn=3)


def test_results_are_equal_after_saving_and_pickling_and_in_the_cli(model, run_cli, tmp_path):
    model.save(path := tmp_path / "m.kinvec")
    verify_model(reloaded_model := kinvec.load(path))
    assert type(reloaded_model) is type(model)
    assert (reloaded_model.keys, reloaded_model.info) == (
        model.keys,
        json.loads(json.dumps(model.info)),
    )
    expected = pytest.approx(model.similar(key := model.keys[3]).scores, abs=1e-6)
    assert reloaded_model.similar(key).scores == expected
    assert pickle.loads(pickle.dumps(reloaded_model)).similar(key).scores == expected
    cli_result = json.loads(run_cli("similar", path, key, "--json").stdout)
    assert [hit["score"] for hit in cli_result["hits"]] == expected
    assert run_cli("info", path).stdout.split()[:2] == ["keys", "200"]


def test_the_trainer_selects_the_class_that_the_metadata_implies(model):
    assert model.stored_class_name == infer_class_name(model.arrays, model.info)
