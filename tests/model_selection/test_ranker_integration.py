"""The ranker in `tune`, `evaluate`, checkpoints, summaries, the explorer and on several ranks."""

import polars as pl
import pytest

import kinvec
from kinvec.cli.model_report import format_model_report
from kinvec.cli.summary import format_training_summary
from kinvec.model_selection import evaluate, ranker_selection, tune
from kinvec.visualization.payload import build_query_payload
from tests.support.distributed import run_on_ranks

pytestmark = pytest.mark.slow

SETTINGS = {"method": "next-item", "dim": 16, "epochs": 3, "threads": 1, "ranker": True}


@pytest.fixture(scope="module")
def ranked_model(clustered_interactions):
    return kinvec.train_log(clustered_interactions, **SETTINGS)


def test_summary_and_report_show_the_ranker(ranked_model):
    tree_count = ranked_model.info["validation"]["ranker"]["trees"]
    assert f"Ranker: {tree_count} trees." in "".join(format_training_summary(ranked_model))
    assert "    NDCG@10 difference to retrieval" in dict(format_model_report(ranked_model))
    assert "with a ranker" in ranked_model._repr_html_()


def test_explorer_payload_has_only_the_retrieval_stage(ranked_model, clustered_interactions):
    retrieval_model = kinvec.train_log(clustered_interactions, **SETTINGS | {"ranker": False})
    payload, retriever_payload = (
        build_query_payload(ranked_model),
        build_query_payload(retrieval_model),
    )
    assert payload.metadata["omitsRanker"] and not retriever_payload.metadata["omitsRanker"]
    assert payload.arrays.keys() == retriever_payload.arrays.keys()


@pytest.mark.parametrize("train", [False, True])
def test_tuned_auto_method_gets_a_validated_ranker(train, clustered_interactions, monkeypatch):
    pytest.importorskip("optuna")
    for name in ("_MIN_EVENT_COUNT", "_MIN_HELD_OUT_TARGETS"):
        monkeypatch.setattr(ranker_selection, name, 0)
    # An item-to-item model ignores the order of the events, which the ranker then adds.
    monkeypatch.setattr(tune, "get_candidate_methods", lambda _, settings, __: {"itemcf": settings})
    options = {"budget": 0.001, "train": train, "threads": 1}
    result = kinvec.tune(clustered_interactions, **options)
    assert result.settings["ranker"] is True
    assert not train or result.model.recommender.ranker is not None
    assert "ranker" not in kinvec.tune(clustered_interactions, ranker=False, **options).settings


def test_evaluation_includes_the_complete_pipeline(clustered_interactions, monkeypatch):
    monkeypatch.setattr(evaluate, "has_enough_events", lambda _: True)
    options = {"dim": 8, "epochs": 1, "threads": 1}
    assert kinvec.evaluate(clustered_interactions, **options)["auto"].ndcg > 0.3
    scores = kinvec.evaluate(clustered_interactions, ranker=False, **options).scores
    assert "auto" not in [score.method for score in scores]


def test_resumed_run_restores_the_ranker(ranked_model, clustered_interactions, tmp_path):
    options = {**SETTINGS, "checkpoint": tmp_path / "checkpoint", "checkpoint_every": 0}

    def interrupt_training(report):
        if not report.trial and report.epoch == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kinvec.train_log(clustered_interactions, progress=interrupt_training, **options)
    progress_reports = []
    model = kinvec.train_log(clustered_interactions, progress=progress_reports.append, **options)
    assert not any(report.trial for report in progress_reports)
    assert model.recommend("u1") == ranked_model.recommend("u1")


def train_and_recommend(rank, world_size, directory):
    from kinvec import cluster

    if (
        model := cluster.train_log(directory / "log.csv", target_event="buy", **SETTINGS)
    ) is not None:
        model.save(directory / "trained")
    cluster.export_recommended(kinvec.load(directory / "model"), directory / "actual.csv")


def test_ranks_train_and_apply_a_ranker(ranked_model, clustered_interactions, tmp_path):
    pytest.importorskip("torch")
    events = pl.DataFrame(clustered_interactions).drop("rating")
    events.with_columns(event=pl.Series(["view", "buy"] * 2400)).write_csv(tmp_path / "log.csv")
    ranked_model.save(tmp_path / "model")
    run_on_ranks(2, train_and_recommend, tmp_path)
    kinvec.export_recommended(ranked_model, tmp_path / "expected.csv")
    assert pl.read_csv(tmp_path / "actual.csv").equals(pl.read_csv(tmp_path / "expected.csv"))
    model = kinvec.load(tmp_path / "trained")
    assert model.recommender.ranker is not None
    assert model.info["rule"]["type_factors"][1:] == pytest.approx([0.4**0.5, 1.6**0.5])
    assert all(key.startswith("a1") for key in model.recommend("u1", k=3).keys)
