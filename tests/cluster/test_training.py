"""Distributed training and batch recommendation, with one process per rank."""

import gzip
import inspect
import os
import signal
import sys
import time

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.errors import DivergedError, InputError, LostRankError
from kinvec.model.serialization import read_kinvec_file
from tests.support.distributed import LOOPBACK_ENVIRONMENT, find_free_port, run_on_ranks

torch = pytest.importorskip("torch")

from kinvec import cluster  # noqa: E402
from kinvec.cluster.synchronization import SynchronizationCallback  # noqa: E402

pytestmark = pytest.mark.slow

TEXT_OPTIONS = {"min_count": 5, "stopwords": ["the"], "dim": 32, "epochs": 8, "threads": 1}
LOG_OPTIONS = {"dim": 32, "threads": 1, "where": "time>0"}
TRAINING_CASES = {
    "skipgram": ("text", TEXT_OPTIONS),
    "cbow": ("text", TEXT_OPTIONS | {"method": "cbow"}),
    "next-item": ("log", LOG_OPTIONS | {"method": "next-item", "epochs": 8}),
    "item2vec": ("log", LOG_OPTIONS | {"method": "item2vec", "epochs": 10}),
}


@pytest.fixture(scope="module")
def input_directory(topic_sentences, clustered_interactions, tmp_path_factory):
    """Return a directory with a topic-sorted (non-i.i.d.) corpus and a log partitioned by time."""
    directory = tmp_path_factory.mktemp("inputs")
    lines = [" ".join(sentence) for sentence in sorted(topic_sentences)]
    lines[::500] = [f"{line} spread rare{index} The" for index, line in enumerate(lines[::500])]
    (directory / "text").mkdir()
    (directory / "text/a.txt").write_text("\n".join(lines[:2500]))
    (directory / "text/b.gz").write_bytes(gzip.compress("\n".join(lines[2500:]).encode("utf-16")))
    (directory / "text/c.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)))
    (directory / "log").mkdir()
    event_frame = pl.DataFrame(clustered_interactions).sort("time", "user")
    for index, partition in enumerate(event_frame.iter_slices(1_000)):
        partition.write_csv(directory / f"log/{index}.csv")
    (directory / "log/_SUCCESS").touch()
    return directory


def train_model(package, method, input_directory, **overrides):
    input_kind, options = TRAINING_CASES[method]
    trainer = package.train_text if input_kind == "text" else package.train_log
    return trainer(input_directory / input_kind, **options | overrides)


@pytest.fixture(scope="module")
def single_process_models(input_directory):
    return {method: train_model(kinvec, method, input_directory) for method in TRAINING_CASES}


def train_all_methods(rank, world_size, input_directory, output_directory):
    """Save each model, and return the sums of its final parameters on this rank."""
    original_start_training, run_parameters = SynchronizationCallback.start_training, []

    def record_parameters(callback, state, *arguments):
        run_parameters.append(state.parameters)
        return original_start_training(callback, state, *arguments)

    SynchronizationCallback.start_training = record_parameters
    for method in TRAINING_CASES:
        model = train_model(cluster, method, input_directory)
        assert (model is None) == (rank > 0)
        if model is not None:
            model.save(output_directory / method)
    return [
        [float(matrix.sum(dtype=float)) for matrix in parameters.values()]
        for parameters in run_parameters
    ]


def compute_neighbor_purity(model):
    keys = [key for key in model.keys if key[1].isdigit()]
    results = zip(keys, model.similar_many(keys, 10), strict=True)
    return np.mean([neighbor[:2] == key[:2] for key, hits in results for neighbor in hits.keys])


def get_key_counts(model):
    return dict(zip(model.keys, model.dictionary.counts, strict=True))


def compute_mean_norm(model):
    return np.linalg.norm(model.matrix, axis=1).mean()


@pytest.mark.parametrize("world_size", [2, 8])
def test_distributed_training_matches_single_process_quality(
    input_directory, single_process_models, world_size, tmp_path
):
    parameter_sums = run_on_ranks(world_size, train_all_methods, input_directory, tmp_path)
    assert parameter_sums == parameter_sums[:1] * world_size
    for method, expected in single_process_models.items():
        actual = kinvec.load(tmp_path / method)
        assert get_key_counts(actual) == get_key_counts(expected)
        assert actual.info["ranks"] == world_size
        assert actual.info["settings"] == expected.info["settings"]
        if "corpus" in actual.info:
            assert actual.info["corpus"] == expected.info["corpus"] and "spread" in actual
        else:
            assert actual.info["data"] == expected.info["data"]
            assert actual.users.keys == expected.users.keys
            assert all(key.startswith("a5") for key in actual.recommend(user="u5", k=3).keys)
        # An eighth of these events is less than one span, so item2vec synchronizes once per epoch.
        min_ratio = 0.97 if world_size == 2 else 0.9 if method == "item2vec" else 0.95
        min_purity = min_ratio * compute_neighbor_purity(expected)
        assert compute_neighbor_purity(actual) > min_purity > 0.85, method
        assert compute_mean_norm(actual) == pytest.approx(compute_mean_norm(expected), rel=0.15)


@pytest.mark.parametrize("name", ["train_text", "train_log", "export_recommended"])
def test_keyword_parameters_match_the_single_process_function(name):
    def get_keyword_defaults(function):
        return {
            parameter.name: parameter.default
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind is not parameter.VAR_POSITIONAL
        }

    expected = get_keyword_defaults(getattr(kinvec, name))
    assert get_keyword_defaults(getattr(cluster, name)) == expected


def check_error_propagation(rank, input_directory, output_directory):
    """Check that each error is raised on every rank, and that the process group remains usable."""
    text_path, log_path = input_directory / "text", input_directory / "log"
    tiny_path = output_directory / "tiny"
    error_cases = [
        ("`method='als'` is not supported", cluster.train_log, log_path, {"method": "als"}),
        ("`phrases` is not supported", cluster.train_text, text_path, {"phrases": True}),
        ("standard input", cluster.train_text, "-", {}),
        ("must be a path", cluster.train_text, [["a", "b"]], {}),
        ("differ in their input files", cluster.train_text, [text_path, tiny_path][rank], {}),
        ("differ in their hyperparameters", cluster.train_text, text_path, {"dim": 16 + rank}),
        ("contains no words. Use fewer ranks", cluster.train_text, tiny_path, {}),
        ("removed all 210 words", cluster.train_text, text_path, {"min_count": 10**6}),
        ("has no column 'x'", cluster.train_log, log_path, {"user": "x"}),
        ("two or more events; .* Use fewer", cluster.train_log, tiny_path, {"sequences": True}),
        ("is not a checkpoint", cluster.train_text, text_path, {"checkpoint": tiny_path}),
    ]
    for message, trainer, source, options in error_cases:
        with pytest.raises(InputError, match=message):
            trainer(source, **options)
    with pytest.raises(DivergedError):
        cluster.train_text(text_path, lr=1e4, epochs=2)
    model = cluster.train_log(log_path / "0.csv", dim=16, epochs=1)
    return model and model.info["settings"]["method"]


def export_recommendations(directory):
    model = kinvec.load(directory / "model")
    cluster.export_recommended(model, directory / "actual.csv", k=5, explain=True)
    return cluster.export_recommended(model, directory / "subset.parquet", ["u7", "nobody"], 3)


def check_errors_and_export(rank, world_size, input_directory, output_directory):
    method = check_error_propagation(rank, input_directory, output_directory)
    return method, export_recommendations(output_directory)


def test_errors_propagate_to_all_ranks_and_exports_match_a_single_process(
    input_directory, single_process_models, tmp_path
):
    (tmp_path / "tiny").write_text("a b c\n")
    (model := single_process_models["next-item"]).save(tmp_path / "model")
    kinvec.export_recommended(model, tmp_path / "expected.csv", k=5, explain=True)
    results = run_on_ranks(2, check_errors_and_export, input_directory, tmp_path)
    assert results == [("next-item", ["nobody"]), (None, [])]
    actual, expected = pl.read_csv(tmp_path / "actual.csv"), pl.read_csv(tmp_path / "expected.csv")
    assert actual.drop("score").equals(expected.drop("score")) and len(actual) == 2_000
    np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-4)
    queries = pl.read_parquet(tmp_path / "subset.parquet")["query"].to_list()
    assert queries == ["u7"] * 3 + ["nobody"] * 3


def train_until_killed(rank, world_size, method, input_directory, path, failing_rank):
    """Kill rank 1 during training, or rank 0 while it replaces the checkpoint."""

    def kill_process(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    def inject_failure(report):
        if report.epoch == 2 and report.done > 0.15 * report.total and rank == failing_rank:
            if rank > 0:
                kill_process()
            os.fsync = kill_process

    options = {"checkpoint": path, "checkpoint_every": 0, "progress": inject_failure}
    with pytest.raises(LostRankError):
        train_model(cluster, method, input_directory, **options)
    return True


def resume_training(rank, world_size, method, input_directory, path):
    """Return the resumed fraction of the run, and whether it matches an uninterrupted run."""
    progress_reports = []
    options = {"checkpoint": path, "checkpoint_every": 0, "progress": progress_reports.append}
    actual = train_model(cluster, method, input_directory, **options)
    first_report = next(report for report in progress_reports if report.total)
    expected = train_model(cluster, method, input_directory, **options)
    is_identical = actual and np.array_equal(actual.matrix, expected.matrix)
    return first_report.done / first_report.total, is_identical


@pytest.mark.usefixtures("single_process_models")  # warms the kernel cache
@pytest.mark.parametrize(("method", "failing_rank"), [("skipgram", 1), ("next-item", 0)])
def test_a_job_resumes_from_its_last_checkpoint_after_a_rank_is_killed(
    input_directory, method, failing_rank, tmp_path
):
    path = tmp_path / "run"
    results = run_on_ranks(2, train_until_killed, method, input_directory, path, failing_rank)
    assert results[1 - failing_rank]
    assert len(list(tmp_path.iterdir())) == 2 - failing_rank
    training_position = read_kinvec_file(path, "checkpoint")[2]["place"]
    committed_fraction = (len(training_position["totals"]) - 1 + training_position["share"]) / 8
    (rank_0_fraction, is_identical), (rank_1_fraction, _) = run_on_ranks(
        2, resume_training, method, input_directory, path
    )
    assert rank_0_fraction == rank_1_fraction == pytest.approx(committed_fraction, abs=1e-3)
    assert committed_fraction > 0.14
    assert is_identical and not list(tmp_path.iterdir())


@pytest.mark.usefixtures("single_process_models")
def test_torchrun_restarts_a_job_from_its_checkpoint(input_directory, tmp_path):
    psutil = pytest.importorskip("psutil")
    model_path, checkpoint_path = tmp_path / "m.kinvec", tmp_path / "m.kinvec.checkpoint"
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--max-restarts=1", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"]
    command += [f"--rdzv-endpoint=127.0.0.1:{find_free_port()}", "--rdzv-conf=is_host=1"]
    command += ["-m", "kinvec", "train", "text", input_directory / "text", "-o", model_path]
    command += ["--checkpoint-every=0"]
    with (tmp_path / "log").open("w") as log_file:
        launcher_process = psutil.Popen(
            command, stderr=log_file, env=os.environ | LOOPBACK_ENVIRONMENT
        )
    try:
        while not checkpoint_path.exists() and launcher_process.poll() is None:
            time.sleep(0.005)
        next(
            child for child in launcher_process.children() if child.environ().get("RANK") == "1"
        ).kill()
        exit_code = launcher_process.wait(280)
    finally:
        if launcher_process.poll() is None:
            launcher_process.terminate()
    stderr = (tmp_path / "log").read_text()
    assert exit_code == 0 and stderr.count("Resuming from") == stderr.count("Saved ") == 1, stderr
    assert compute_neighbor_purity(kinvec.load(model_path)) > 0.95 and not checkpoint_path.exists()


def test_single_process_commands_reject_a_distributed_launch(
    run_cli, input_directory, tmp_path, monkeypatch
):
    for name, value in {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    for arguments in (
        ["train", "graph", input_directory / "log"],
        ["segment", input_directory / "text"],
    ):
        result = run_cli(*arguments, "-o", tmp_path / "out")
        assert result.exit_code == 1 and "cannot be split over 2 ranks" in result.stderr
    assert "cannot be split" in run_cli("recommend", "model", "--user", "u1").stderr
    assert not list(tmp_path.iterdir())


def test_single_process_training_does_not_import_torch(run_python, input_directory, tmp_path):
    model_path = tmp_path / "m"
    argv = ["train", "text", str(input_directory / "text"), "-o", str(model_path), "--epochs=1"]
    script_source = (
        f"import sys; from kinvec.cli.main import main; main({argv}); print(*sys.modules)"
    )
    assert "torch" not in run_python("-c", script_source).stdout.split() and model_path.exists()
