"""The two-tower method: side features and cold start."""

import json

import numpy as np
import polars as pl
import pytest

import kinvec

pytestmark = pytest.mark.slow

pytest.importorskip("torch")


@pytest.fixture(scope="module")
def features():
    """Return features that include one cold-start item and one cold-start user per cluster."""
    items = [
        {"item": f"a{cluster}i{i}", "aisle": f"shelf {cluster}", "price": i}
        for cluster in range(8)
        for i in range(26)
    ]
    return {
        "item_features": pl.DataFrame(items),
        "user_features": {f"u{user}": [f"club{user % 8}"] for user in range(408)},
    }


@pytest.fixture(scope="module")
def model(clustered_interactions, features):
    return kinvec.train_log(clustered_interactions, **features, method="two-tower", threads=1)


def test_cold_start_item_is_recommended_from_its_features(model):
    assert model.info["settings"]["method"] == "two-tower"
    assert model.info["data"]["items_without_events"] == 8
    cold_start_hits = [
        (user, key)
        for user in range(400)
        for key in model.recommend(f"u{user}").keys
        if key.endswith("i25")
    ]
    assert len(cold_start_hits) / 4000 == pytest.approx(8 / 208, abs=0.01)
    assert np.mean([key[1] == str(user % 8) for user, key in cold_start_hits]) > 0.95
    assert all(key.startswith("a3") for key in model.similar("a3i25", k=3).keys)


def test_cold_start_user_is_embedded_from_their_features(model):
    results = model.recommend_many([f"u{user}" for user in range(400, 408)], k=3)
    assert (
        np.mean([key[1] == str(user) for user, hits in enumerate(results) for key in hits.keys])
        > 0.9
    )
    assert not any(results[0].fallback)
    assert all(model.recommend("nobody").fallback)


def test_saved_model_recommends_without_pytorch(model, run_python, tmp_path):
    model.save(tmp_path / "m")
    script_source = "import sys; sys.modules['torch'] = None; import kinvec; "
    script_source += "print(*kinvec.load(sys.argv[1]).recommend(history=['a1i25', 'a1i2']).keys)"
    assert (
        run_python("-c", script_source, tmp_path / "m").stdout.split()
        == model.recommend(history=["a1i25", "a1i2"]).keys
    )


def test_cli_accepts_feature_files(run_cli, clustered_interactions, write_file, tmp_path):
    log_path = write_file(pl.DataFrame(clustered_interactions).write_csv(), "log.csv")
    features_path = write_file(
        json.dumps({f"a{cluster}i{i}": [cluster, 9] for cluster in range(8) for i in range(26)}),
        "items.json",
    )
    arguments = "train", "log", log_path, "-o", tmp_path / "m", "--method", "two-tower"
    arguments += "--epochs", 1, "--item-features"
    assert (
        "Items known only by features: 8"
        in run_cli(*arguments, features_path, "--device", "cpu").stderr
    )
    assert (
        "--device gpu9 is unusable" in run_cli(*arguments, features_path, "--device", "gpu9").stderr
    )
    assert (
        "None of the ids" in run_cli(*arguments, write_file("id,size\n1,2\n", "other.csv")).stderr
    )
    assert (
        "two-tower"
        in run_cli("evaluate", log_path, "--epochs", 1, "--item-features", features_path).stdout
    )


def test_missing_pytorch_error_has_the_install_command(
    run_python, clustered_interactions, write_file, tmp_path
):
    script_source = (
        "import sys; sys.modules['torch'] = None; from kinvec.cli.main import main; main()"
    )
    log_path = write_file(pl.DataFrame(clustered_interactions).write_csv(), "log.csv")
    result = run_python(
        "-c", script_source, "train", "log", log_path, "-o", tmp_path / "m", "--method", "two-tower"
    )
    assert result.stderr.endswith("pip install torch\n")


def test_update_refits_with_the_stored_features(model):
    new_items = {"item": ["new"], "aisle": ["shelf 3"], "price": [4]}
    updated_model = kinvec.update(model, item_features=new_items, epochs=2, threads=1)
    assert all(key.startswith("a3") for key in updated_model.similar("new", k=3).keys)
