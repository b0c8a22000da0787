"""`device="cuda"` through the public API: on a GPU or in Triton's interpreter."""

import logging
import sys
from functools import partial

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec import devices
from kinvec.errors import InputError, MissingExtraError
from tests.training.test_checkpoint import interrupt_training

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

pytestmark = pytest.mark.slow

USERS = [f"u{n}" for n in range(0, 400, 9)]


@pytest.fixture(scope="module")
def small_interactions(clustered_interactions):
    """Return the events of the 25 users in cluster 0 whose index is below 200."""
    return pl.DataFrame(clustered_interactions)[:2400].filter(pl.col("item").str.starts_with("a0"))


@pytest.fixture(scope="module")
def model_path(clustered_interactions, tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "model.kinvec"
    kinvec.train_log(
        clustered_interactions, method="next-item", epochs=2, dim=16, repeats=True, threads=1
    ).save(path)
    return path


@pytest.fixture
def trainers(small_interactions, topic_sentences):
    settings = {"epochs": 3, "dim": 16, "threads": 1}
    train_log = partial(kinvec.train_log, **settings)
    return {
        "skipgram": partial(kinvec.train_text, topic_sentences[:400], sample=0.002, **settings),
        "next-item": partial(train_log, small_interactions[:48], method="next-item"),
        "als": partial(train_log, small_interactions, method="als"),
    }


@pytest.mark.parametrize("method", ["als", "ratings"])
def test_least_squares_give_the_same_model_on_both_devices(small_interactions, method):
    train_model = partial(
        kinvec.train_log, small_interactions, method=method, dim=6, epochs=2, reg=0.5
    )
    expected, actual = train_model(device="cpu"), train_model(device="cuda")
    assert actual.info["loss"] == pytest.approx(expected.info["loss"], rel=1e-3)
    assert actual.info["settings"] == expected.info["settings"]
    assert actual.recommend("u0").scores == pytest.approx(expected.recommend("u0").scores, abs=1e-3)


@pytest.mark.parametrize("method", ["skipgram", "next-item", "als"])
def test_a_checkpoint_holds_device_state_and_resumes_on_either_device(
    trainers, method, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "kinvec")
    train_model, path = trainers[method], tmp_path / "run"
    interrupt_training(train_model, path, device="cuda")
    checkpoint_bytes, expected_losses = path.read_bytes(), train_model(device="cuda").info["loss"]
    for device in ("cuda", "cpu"):
        path.write_bytes(checkpoint_bytes)
        caplog.clear()
        loss_values = train_model(checkpoint=path, device=device).info["loss"]
        assert "Resuming" in caplog.text
        loss_decrease = expected_losses[0] - expected_losses[-1]
        assert loss_values[-1] == pytest.approx(expected_losses[-1], abs=loss_decrease / 3)


def test_an_update_on_the_device_keeps_frozen_vectors(topic_sentences):
    model = kinvec.train_text(topic_sentences, dim=16, epochs=3, threads=1)
    lines = [
        [*line[:3], "new", *line[3:6]] for line in topic_sentences[:800] if line[0].startswith("t3")
    ]
    updated_model = kinvec.update(model, lines, freeze=True, device="cuda")
    assert np.array_equal(updated_model.matrix[: len(model)], model.matrix)
    assert all(key.startswith("t3") for key in updated_model.similar("new", 3).keys)
    assert "device" not in updated_model.info["settings"]


@pytest.mark.parametrize(
    "options", [{}, {"repeats": False}, {"deny": ["a0i1", "a1i1"]}, {"allow": ["a0i1", "a1i1"]}]
)
def test_recommendations_equal_those_of_the_cpu(model_path, options):
    recommend_batch = partial(
        kinvec.load(model_path).recommend_many, [*USERS, "unknown"], **options
    )
    for actual, expected in zip(recommend_batch(device="cuda"), recommend_batch(), strict=True):
        assert (actual.keys, actual.fallback) == (expected.keys, expected.fallback)
        assert actual.scores == pytest.approx(expected.scores, abs=1e-4)


@pytest.mark.parametrize("storage", ["float16", "int8"])
def test_quantized_vectors_are_searched_on_the_device(model_path, storage):
    model = kinvec.index(model_path, storage=storage)
    actual, expected = (model.similar("a0i1", device=device) for device in ("cuda", "cpu"))
    assert actual.keys == expected.keys
    assert actual.scores == pytest.approx(expected.scores, abs=1e-5)


@pytest.mark.parametrize("command", ["similar", "recommend"])
def test_a_batch_command_writes_the_same_table(model_path, command, run_cli, tmp_path, monkeypatch):
    from kinvec.search.cuda import CudaIndex

    query_counts, original_search = [], CudaIndex.search_top_k

    def count_queries(index, queries, *arguments):
        query_counts.append(len(queries))
        return original_search(index, queries, *arguments)

    monkeypatch.setattr(CudaIndex, "search_top_k", count_queries)
    result_tables = []
    for device in ("cpu", "cuda"):
        output_path = tmp_path / f"{device}.parquet"
        assert (
            run_cli(command, model_path, "--all", "-o", output_path, "--device", device).exit_code
            == 0
        )
        result_tables.append(pl.read_parquet(output_path))
    assert sum(query_counts) == result_tables[0]["query"].n_unique()
    assert result_tables[1].drop("score").equals(result_tables[0].drop("score"))
    assert np.allclose(result_tables[1]["score"], result_tables[0]["score"], atol=1e-4)


def test_evaluation_gives_the_same_scores(small_interactions):
    evaluate_methods = partial(
        kinvec.evaluate, small_interactions, method=["als", "itemcf"], dim=6, epochs=2
    )
    actual, expected = evaluate_methods(device="cuda"), evaluate_methods(device="cpu")
    for method in ("als", "itemcf"):
        assert actual[method].ndcg == pytest.approx(expected[method].ndcg, abs=0.02)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("text --hs", "does not support --hs"),
        ("text --subwords", "does not support --subwords"),
        ("graph --window 51", "does not support --window 51, only up to 50"),
        ("log --method bpr", "does not support --method bpr"),
        ("log --dim 2000", "does not support --dim 2000, only up to 1024"),
        ("log --device gpu", "--device must be cpu, cuda or cuda:N; got 'gpu'"),
    ],
)
def test_unsupported_option_is_rejected_before_reading(
    command, message, run_cli, write_file, tmp_path
):
    input_kind, *options = command.split()
    binary_path = write_file(b"\x89PNG\r\n\x1a\n" + bytes(99))
    result = run_cli(
        "train", input_kind, binary_path, "-o", tmp_path / "m", "--device", "cuda", *options
    )
    assert result.exit_code == 1
    assert message in result.stderr


def test_sparse_model_rejects_cuda(clustered_interactions, tmp_path):
    catalog = kinvec.train_catalog({"id": ["a", "b"], "text": ["x y", "y z"]}, id="id", text="text")
    with pytest.raises(InputError, match="does not support queries on a tfidf model"):
        kinvec.export_similar(catalog, tmp_path / "out.csv", device="cuda")
    with pytest.raises(InputError, match="does not support queries on an itemcf or ease model"):
        kinvec.train_log(clustered_interactions, method="itemcf").recommend("u0", device="cuda")


def test_a_missing_device_is_reported(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(InputError, match=r"'cuda:99'` is unavailable: PyTorch .* finds \d+ CUDA"):
        kinvec.train_text([["a", "b"]], device="cuda:99")


def test_missing_pytorch_is_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match="requires torch, which is not installed"):
        kinvec.train_graph({"a": ["x"], "b": ["y"]}, device="cuda")


@pytest.mark.parametrize("method", ["skipgram", "next-item", "als", "search"])
def test_insufficient_memory_is_reported_before_training(trainers, model_path, method, monkeypatch):
    monkeypatch.setattr(devices, "get_free_bytes", lambda device: 1_000)
    progress_reports = []
    with pytest.raises(InputError, match=r"has 0\.00 GB of free memory, and .* requires"):
        if method == "search":
            kinvec.load(model_path).similar("a0i1", device="cuda")
        else:
            trainers[method](device="cuda", progress=progress_reports.append)
    assert not any(report.epoch for report in progress_reports)


def test_model_trained_on_cuda_is_queried_without_pytorch(trainers, run_python, tmp_path):
    model = trainers["als"](device="cuda")
    model.save(tmp_path / "m.kinvec")
    script_source = (
        "import sys; sys.modules['torch'] = sys.modules['triton'] = None; import kinvec; "
        "print(*kinvec.load(sys.argv[1]).recommend('u0').keys)"
    )
    assert (
        run_python("-c", script_source, tmp_path / "m.kinvec").stdout.split()
        == model.recommend("u0").keys
    )
