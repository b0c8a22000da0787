"""A method that cannot train on a split does not abort the comparison."""

import numpy as np
import pytest

import kinvec
from kinvec.errors import DivergedError, InputError
from kinvec.model_selection import trials


@pytest.fixture(scope="module")
def two_event_log():
    """Return a log in which each of 100 users has two events on consecutive days."""
    items = [f"{prefix}{user % 10}" for user in range(100) for prefix in "ab"]
    dates = ["2024-03-01", "2024-03-02"] * 100
    return {"user": np.repeat(np.arange(1, 101), 2), "item": items, "date": dates}


def test_auto_trains_on_two_events_per_user(two_event_log):
    model = kinvec.train_log(two_event_log, threads=1)
    assert model.info["validation"]["users"] == 50
    assert model.recommend(history=["a3"], k=1).keys == ["b3"]


def test_evaluate_skips_a_method_that_cannot_train(two_event_log, caplog):
    evaluation = kinvec.evaluate(two_event_log, threads=1)
    methods = {score.method for score in evaluation.scores}
    assert methods == {"als", "ease", "most popular", "popular lately", "buy again"}
    assert "Skipped next-item" in caplog.text
    with pytest.raises(InputError):
        kinvec.evaluate(two_event_log, method="next-item")


@pytest.mark.parametrize("error_class", [InputError, DivergedError])
def test_auto_skips_a_candidate_that_cannot_train(two_event_log, monkeypatch, caplog, error_class):
    run_trial = trials.run_trial

    def run_trial_only_for_ease(split, method, *arguments):
        if method != "ease":
            raise error_class("simulated failure")
        return run_trial(split, method, *arguments)

    monkeypatch.setattr(trials, "run_trial", run_trial_only_for_ease)
    assert list(kinvec.train_log(two_event_log).info["validation"]["ndcg"]) == ["ease"]
    assert "Skipped als, which cannot train on the split: simulated failure" in caplog.text
