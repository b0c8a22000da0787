"""The contract of every recommender method, on interactions with planted clusters."""

import numpy as np
import pytest

import kinvec
from kinvec.algorithms.recommenders.registry import (
    METHODS,
    RECOMMENDER_PARAMETERS,
    select_method_settings,
)
from kinvec.errors import DivergedError

METHOD_DEVICE_PARAMS = [
    pytest.param((method, "cpu"), id=method) for method in RECOMMENDER_PARAMETERS["method"].choices
]
METHOD_DEVICE_PARAMS += [
    pytest.param((method, "cuda"), id=f"{method}-cuda", marks=pytest.mark.gpu)
    for method in ("auto", *(name for name, spec in METHODS.items() if spec.supports_cuda))
]

pytestmark = pytest.mark.slow


def skip_without_pytorch(method, device="cpu"):
    if device == "cuda" or (method in METHODS and METHODS[method].uses_pytorch):
        pytest.importorskip("torch")


def requires_ratings(method):
    return method in METHODS and METHODS[method].requires_ratings


@pytest.fixture(scope="module", params=METHOD_DEVICE_PARAMS)
def method_and_device(request):
    skip_without_pytorch(*request.param)
    return request.param


@pytest.fixture(scope="module")
def method(method_and_device):
    return method_and_device[0]


@pytest.fixture(scope="module")
def device(method_and_device):
    return method_and_device[1]


@pytest.fixture(scope="module")
def events(method, clustered_interactions):
    """Return the clustered events, plus low ratings of other clusters for a rating predictor."""
    events = {name: list(column) for name, column in clustered_interactions.items()}
    if requires_ratings(method):
        for user in range(400):
            for offset in range(1, 29):
                values = f"u{user}", f"a{(user + offset % 7 + 1) % 8}i{(user + offset) % 25}", -1, 1
                for column, value in zip(events.values(), values, strict=True):
                    column.append(value)
    return events


@pytest.fixture(scope="module")
def train_model(method, device, events):
    def train_model(source=events, **settings):
        return kinvec.train_log(source, method=method, device=device, **settings)

    return train_model


@pytest.fixture(scope="module")
def model(train_model):
    return train_model(threads=1)


def compute_cluster_precision(results):
    """Return the fraction of hits in the expected cluster, which for `results[i]` is `i % 8`."""
    return np.mean(
        [key[1] == str(index % 8) for index, hits in enumerate(results) for key in hits.keys]
    )


USER_IDS = [f"u{index}" for index in range(400)]


def test_similar_items_and_users_are_in_the_same_cluster(model):
    assert (
        compute_cluster_precision(
            model.similar_many([f"a{index % 8}i{index // 8}" for index in range(200)], k=3)
        )
        > 0.95
    )
    similar_users = model.users.similar_many(USER_IDS, k=3)
    is_same_cluster = [
        int(key[1:]) % 8 == index % 8
        for index, hits in enumerate(similar_users)
        for key in hits.keys
    ]
    assert np.mean(is_same_cluster) > 0.95


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_recommendations_are_in_the_cluster_of_the_user(train_model, threads):
    assert (
        compute_cluster_precision(train_model(threads=threads).recommend_many(USER_IDS, k=3)) > 0.9
    )


def test_fold_in_of_a_new_history_recommends_its_cluster(model):
    results = model.recommend_many(
        histories=[[f"a{index}i3", f"a{index}i4"] for index in range(8)], k=3
    )
    assert compute_cluster_precision(results) > 0.9
    assert not any(is_fallback for hits in results for is_fallback in hits.fallback)


def test_hits_are_sorted_unseen_and_unpadded(model, clustered_interactions):
    hits = model.recommend("u0", k=1000)
    assert hits.scores == sorted(hits.scores, reverse=True)
    assert np.isfinite(hits.scores).all()
    assert set(hits.keys).isdisjoint(clustered_interactions["item"][:12])
    assert len(set(hits.keys)) == len(hits) in (200 - 12, 200 - 12 - 28)
    assert len(model.recommend("u0", k=1000, repeats=True)) == 200


def test_batch_query_matches_single_queries(model):
    for user, hits in zip(USER_IDS[:5], model.recommend_many(USER_IDS, k=4), strict=False):
        assert hits.scores == pytest.approx(model.recommend(user, k=4).scores, rel=1e-4, abs=1e-6)


def test_top_explanation_is_a_history_item_of_the_same_cluster(model):
    hits = model.recommend(history=["a1i3", "a2i3", "a1i4", "a2i4"], k=3, explain=True)
    for key, reasons in zip(hits.keys, hits.reasons, strict=True):
        assert reasons[0][:2] == key[:2]


def test_single_threaded_training_is_invariant_to_row_order(train_model, events, model, device):
    if device == "cuda":
        pytest.skip("atomic additions on a GPU have no fixed order")
    reversed_model = train_model({name: column[::-1] for name, column in events.items()}, threads=1)
    assert reversed_model.keys == model.keys
    assert np.array_equal(reversed_model.matrix, model.matrix)


def test_reloaded_model_returns_identical_results(model, tmp_path):
    model.save(tmp_path / "m.kinvec")
    reloaded_model = kinvec.load(tmp_path / "m.kinvec")
    for query in ({"user": "u3"}, {"history": ["a1i1", ["a1i2", "a1i3"]], "explain": True}):
        assert reloaded_model.recommend(**query) == model.recommend(**query)
    assert (reloaded_model.info, reloaded_model.together("a1i1")) == (
        model.info,
        model.together("a1i1"),
    )
    assert reloaded_model.users.similar("u3") == model.users.similar("u3")


def count_expected_epochs(model):
    """Return the configured epoch count of `model`, or 0 for a closed-form method."""
    settings = model.info["settings"]
    is_iterative = "epochs" in METHODS[settings["method"]].setting_names
    return settings["epochs"] if is_iterative else 0


def test_explicit_hyperparameters_are_applied_and_recorded(train_model, method):
    settings = {"dim": 7, "epochs": 2, "reg": 0.5, "window": 3, "negative": 9, "exponent": -0.5}
    settings = select_method_settings(method if method in METHODS else "svd", settings)
    model = train_model(**settings)
    assert settings.items() <= model.info["settings"].items()
    assert model.matrix.shape == (200, 7)
    assert len(model.info["loss"]) == count_expected_epochs(model)


def test_loss_decreases_and_is_reported(train_model):
    progress_reports = []
    model = train_model(progress=progress_reports.append)
    loss_values, epoch_count = model.info["loss"], count_expected_epochs(model)
    assert [report.loss for report in progress_reports if report.loss is not None] == loss_values
    assert len(loss_values) == epoch_count
    if epoch_count:
        assert loss_values[-1] < loss_values[0]


def create_event_rows(histories, method):
    """Return the events of `histories`, plus low ratings of the next user's items if required."""
    rows = [
        {"user": f"u{user}", "item": item, "time": time, "rating": 5}
        for user, items in enumerate(histories)
        for time, item in enumerate(items)
    ]
    if requires_ratings(method):
        for user, items in enumerate(histories):
            for item in histories[(user + 1) % len(histories)][:3]:
                if item not in items:
                    rows.append({"user": f"u{user}", "item": item, "time": -1, "rating": 1})
    return rows


@pytest.mark.parametrize("method", RECOMMENDER_PARAMETERS["method"].choices)
def test_small_catalog_clusters_are_separated(method):
    """On a small catalog, an overfitted model ranks unseen items of the user's cluster last."""
    skip_without_pytorch(method)
    rng = np.random.default_rng(0)
    histories = [
        [f"g{index % 2}i{i}" for i in rng.choice(20, 5, replace=False)] for index in range(400)
    ]
    model = kinvec.train_log(create_event_rows(histories, method), method=method, threads=1)
    results = enumerate(model.recommend_many(USER_IDS, k=5))
    assert (
        np.mean([key[1] == str(index % 2) for index, hits in results for key in hits.keys]) > 0.95
    )


@pytest.mark.parametrize(
    "method",
    [method for method in RECOMMENDER_PARAMETERS["method"].choices if not requires_ratings(method)],
)
def test_small_catalog_without_preferences_is_ranked_by_popularity(method):
    """Items are drawn independently of users, so the popularity ranking is optimal."""
    skip_without_pytorch(method)
    rng, probabilities = np.random.default_rng(0), 1 / np.arange(4, 104)
    probabilities /= probabilities.sum()
    histories = [rng.choice(100, 8, replace=False, p=probabilities).tolist() for _ in range(1000)]
    model = kinvec.train_log(create_event_rows(histories, method), method=method, threads=1)
    actual_mass = optimal_mass = 0
    for history, hits in zip(histories, model.recommend_many(USER_IDS), strict=False):
        actual_mass += probabilities[list(map(int, hits.keys))].sum()
        optimal_mass += np.delete(probabilities, history)[:10].sum()
    assert actual_mass / optimal_mass > 0.8


def test_result_is_shorter_than_k_if_few_items_are_unseen(train_model):
    rows = [("x", "a"), ("x", "b"), ("x", "c"), ("y", "c"), ("y", "d")]
    events = [
        {"user": user, "item": item, "time": time, "rating": 1 + time}
        for time, (user, item) in enumerate(rows)
    ]
    assert train_model(events).recommend("x", k=3).keys == ["d"]


@pytest.mark.parametrize("method", ["bpr", "item2vec"])
def test_divergence_raises_an_error(clustered_interactions, method):
    with pytest.raises(DivergedError, match="lower `lr`"):
        kinvec.train_log(clustered_interactions, method=method, lr=1e4)
