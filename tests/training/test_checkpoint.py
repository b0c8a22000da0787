"""Training writes checkpoints, and an interrupted run resumes from them."""

import logging
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

import kinvec
from kinvec.errors import DivergedError, InputError
from kinvec.model.serialization import read_kinvec_file
from tests.support.paths import FIXTURE_DIRECTORY

MISMATCH_WARNING = "different data or hyperparameters"


class SimulatedKill(BaseException):
    pass


def create_kill_callback(path, epoch):
    """Return a progress callback that raises once `path` holds a checkpoint inside `epoch`."""

    def check_position(report):
        if path.exists():
            training_position = read_kinvec_file(path, "checkpoint")[2]["place"]
            if len(training_position["totals"]) == epoch and 0.4 < training_position["share"] < 1:
                raise SimulatedKill

    return check_position


def interrupt_training(train_model, path, epoch=2, **options):
    progress = create_kill_callback(path, epoch)
    with pytest.raises(SimulatedKill):
        train_model(checkpoint=path, checkpoint_every=0, progress=progress, **options)


def call_trainer(trainer, *, source, **options):
    return trainer(source, **{"threads": 1, "epochs": 3, "dim": 16} | options)


@pytest.fixture
def trainers(topic_sentences, clustered_interactions):
    events = clustered_interactions
    edges = {"a": events["user"], "b": events["item"]}
    replicated_events = {name: column * 8 for name, column in events.items()}
    replicated_events["user"] = [
        f"{user}.{replica_index}" for replica_index in range(8) for user in events["user"]
    ]
    cases_by_method = {
        "skipgram": (kinvec.train_text, topic_sentences, {}),
        "cbow": (kinvec.train_text, topic_sentences, {"method": "cbow"}),
        "graph": (kinvec.train_graph, edges, {"walks": 2}),
        "item2vec": (
            kinvec.train_log,
            replicated_events,
            {"method": "item2vec", "unordered": True},
        ),
        "next-item": (kinvec.train_log, events, {"method": "next-item"}),
        "als": (kinvec.train_log, events, {"method": "als"}),
        "bpr": (kinvec.train_log, replicated_events, {"method": "bpr"}),
    }
    return {
        name: partial(call_trainer, trainer, source=source, **options)
        for name, (trainer, source, options) in cases_by_method.items()
    }


@pytest.mark.parametrize(
    "method", ["skipgram", "cbow", "graph", "item2vec", "next-item", "als", "bpr"]
)
def test_resuming_mid_epoch_matches_an_uninterrupted_run(trainers, method, tmp_path):
    train_model, path, progress_reports = trainers[method], tmp_path / "run", []
    interrupt_training(train_model, path)
    actual, expected = train_model(checkpoint=path, progress=progress_reports.append), train_model()
    first_report = next(report for report in progress_reports if report.total)
    assert first_report.epoch == 2 and 1.4 / 3 < first_report.done / first_report.total < 2 / 3
    assert [report.epoch for report in progress_reports if report.loss is not None] == [2, 3]
    np.testing.assert_array_equal(actual.matrix, expected.matrix)
    assert actual.info["loss"] == pytest.approx(expected.info["loss"])
    assert not list(tmp_path.iterdir())


def test_a_resumed_run_may_change_the_thread_count(trainers, tmp_path, caplog):
    caplog.set_level(logging.INFO, "kinvec")
    interrupt_training(trainers["skipgram"], tmp_path / "run")
    model = trainers["skipgram"](checkpoint=tmp_path / "run", threads=2)
    assert "Resuming" in caplog.text
    assert all(key.startswith("t3") for key in model.similar("t3w1").keys)


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("skipgram", {"lr": 0.03}),
        ("skipgram", {"seed": 2}),
        ("skipgram", "line order"),
        ("item2vec", {"exponent": 0.5}),
        ("graph", {"q": 2.0}),
        ("als", {"alpha": 3.0}),
    ],
)
def test_different_data_or_hyperparameters_restart_training(
    trainers, topic_sentences, method, overrides, tmp_path, caplog
):
    train_model, path = trainers[method], tmp_path / "run"
    if overrides == "line order":  # the same words, counts and lengths
        overrides = {"source": [*topic_sentences[:-2], topic_sentences[-1], topic_sentences[-2]]}
    interrupt_training(train_model, path)
    checkpoint_bytes = path.read_bytes()
    actual, expected = train_model(checkpoint=path, **overrides), train_model(**overrides)
    np.testing.assert_array_equal(actual.matrix, expected.matrix)
    assert MISMATCH_WARNING in caplog.text
    assert path.read_bytes() == checkpoint_bytes


@pytest.mark.parametrize("resume_order", [(0, 1), (1, 0)])
def test_runs_with_different_hyperparameters_write_separate_checkpoints(
    trainers, resume_order, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "kinvec")
    train_model, path, alpha_values = trainers["als"], tmp_path / "run", (2.0, 3.0)
    interrupt_training(train_model, path, alpha=alpha_values[0])
    first_checkpoint = path.read_bytes()

    def kill_after_checkpoint(report):
        if len(list(tmp_path.iterdir())) == 2:
            raise SimulatedKill

    with pytest.raises(SimulatedKill):
        train_model(
            checkpoint=path,
            checkpoint_every=0,
            progress=kill_after_checkpoint,
            alpha=alpha_values[1],
        )
    assert path.read_bytes() == first_checkpoint
    for index in resume_order:
        caplog.clear()
        actual = train_model(checkpoint=path, checkpoint_every=0, alpha=alpha_values[index])
        assert "Resuming" in caplog.text
        np.testing.assert_array_equal(actual.matrix, train_model(alpha=alpha_values[index]).matrix)
    assert not list(tmp_path.iterdir())


def test_an_update_resumes_unless_freeze_differs(trainers, topic_sentences, tmp_path, caplog):
    caplog.set_level(logging.INFO, "kinvec")
    path, new_sentences = tmp_path / "run", [[*sentence, "new"] for sentence in topic_sentences]
    update_model = partial(
        kinvec.update, trainers["skipgram"](), new_sentences, epochs=3, lr=0.02, threads=1
    )
    interrupt_training(update_model, path)
    update_model(checkpoint=path, freeze=True)
    assert MISMATCH_WARNING in caplog.text and "Resuming" not in caplog.text
    np.testing.assert_array_equal(update_model(checkpoint=path).matrix, update_model().matrix)
    assert "Resuming" in caplog.text


@pytest.mark.slow
def test_validation_trials_write_no_checkpoint_and_are_not_repeated(
    clustered_interactions, tmp_path
):
    path, progress_reports = tmp_path / "run", []

    def record_and_kill(report):
        progress_reports.append(report)
        assert not (report.trial and path.exists())
        create_kill_callback(path, 1)(report)

    train_model = partial(
        kinvec.train_log, clustered_interactions, method="next-item", dim=16, threads=1
    )
    with pytest.raises(SimulatedKill):
        train_model(checkpoint=path, checkpoint_every=0, progress=record_and_kill)
    assert any(report.trial for report in progress_reports)
    progress_reports.clear()
    actual = train_model(checkpoint=path, progress=progress_reports.append)
    assert progress_reports[0].done > 0 and not any(report.trial for report in progress_reports)
    expected = train_model()
    np.testing.assert_array_equal(actual.matrix, expected.matrix)
    assert actual.info["validation"] == expected.info["validation"]


def test_a_run_shorter_than_the_interval_writes_no_checkpoint(trainers, tmp_path):
    observed_paths = []
    trainers["skipgram"](
        checkpoint=tmp_path / "run", progress=lambda _: observed_paths.extend(tmp_path.iterdir())
    )
    assert not observed_paths


def test_divergence_deletes_the_checkpoint(trainers, tmp_path):
    with pytest.raises(DivergedError):
        trainers["skipgram"](checkpoint=tmp_path / "run", checkpoint_every=0, lr=1e4)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_does_not_abort_training(trainers, tmp_path, caplog):
    (directory := tmp_path / "deleted").mkdir()
    model = trainers["als"](
        checkpoint=directory / "run",
        checkpoint_every=0,
        progress=lambda _: shutil.rmtree(directory, ignore_errors=True),
    )
    assert len(model.info["loss"]) == 3 and "Failed to write a checkpoint" in caplog.text


def test_invalid_checkpoint_files_and_options_are_rejected(
    trainers, toy_model, write_file, tmp_path
):
    toy_model.save(tmp_path / "model")
    for path in (write_file("my notes"), tmp_path / "model"):
        with pytest.raises(InputError, match="is not a checkpoint"):
            trainers["als"](checkpoint=path)
        assert path.exists()
    interrupt_training(trainers["als"], path := tmp_path / "run")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="Delete it to restart training"):
        trainers["als"](checkpoint=path)
    for options in ({"checkpoint": True}, {"checkpoint_every": 5}):
        with pytest.raises(InputError, match="`checkpoint`"):
            trainers["als"](**options)


def test_a_format_1_checkpoint_is_recognized(trainers, tmp_path, caplog):
    path = shutil.copy(FIXTURE_DIRECTORY / "format-1-checkpoint.kinvec", tmp_path)
    trainers["als"](checkpoint=path)
    assert MISMATCH_WARNING in caplog.text
    with pytest.raises(InputError, match="holds a checkpoint, not a model"):
        kinvec.load(path)


@pytest.mark.slow
def test_the_cli_resumes_after_sigkill(run_cli, topic_sentences, write_file, tmp_path):
    text_path = write_file("\n".join(map(" ".join, topic_sentences)), "texts/a.txt")
    model_path = text_path.with_name("m.kinvec")
    checkpoint_path = text_path.with_name(".m.kinvec.checkpoint")
    arguments = ["train", "text", text_path.parent, "--epochs=150", "--threads=1", "--dim=16", "-o"]
    command = [sys.executable, "-m", "kinvec", *arguments, model_path, "--checkpoint-every=0", "-q"]
    with subprocess.Popen(command) as process:
        while not checkpoint_path.exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    text_path.with_name(f".{checkpoint_path.name}.0123abcd.tmp").write_bytes(b"half a checkpoint")
    assert not model_path.exists()
    result = run_cli(*arguments, model_path)
    assert result.exit_code == 0 and "Resuming from" in result.stderr
    assert sorted(text_path.parent.iterdir()) == [text_path, model_path]
    actual_path, expected_path = (
        model_path.rename(tmp_path / "actual.kinvec"),
        tmp_path / "expected",
    )
    assert run_cli(*arguments, expected_path, "--no-checkpoint").exit_code == 0
    assert np.array_equal(kinvec.load(actual_path).matrix, kinvec.load(expected_path).matrix)


def test_the_checkpoint_is_deleted_only_after_the_model_is_saved(
    run_cli, write_file, tmp_path, monkeypatch
):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    arguments = "train", "text", write_file("a b c d\n" * 50), "-o", tmp_path / "m", "--epochs=2"
    with monkeypatch.context() as scoped_monkeypatch:
        scoped_monkeypatch.setattr(kinvec.Model, "save", raise_disk_full)
        assert run_cli(*arguments, "--checkpoint-every=0").exit_code == 1
    assert (tmp_path / "m.checkpoint").exists()
    assert "with 100% of training done" in run_cli(*arguments).stderr
    assert not (tmp_path / "m.checkpoint").exists()
    assert "also the output" in run_cli(*arguments, "--checkpoint", tmp_path / "m").stderr
