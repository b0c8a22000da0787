"""Offline evaluation of methods and baselines."""

import numpy as np
import pytest

import kinvec

pytestmark = pytest.mark.slow


def test_evaluation_includes_the_baselines(sequential_events):
    result = kinvec.evaluate(sequential_events, method=["next-item", "svd"], k=1)
    expected_methods = {"next-item", "svd", "most popular", "popular lately", "buy again"}
    assert {score.method for score in result.scores} == expected_methods
    assert (result.split, result.users, result.repeats) == ("last", 600, False)
    assert result["next-item"].hr > 0.95 > 0.05 > result["most popular"].hr
    baseline_score = result["most popular"]
    assert baseline_score.margins["hr"] == pytest.approx(
        1.96 * (baseline_score.hr / 600) ** 0.5, rel=0.05
    )
    assert baseline_score.coverage < 0.1 < 0.9 < result["next-item"].coverage


def test_held_out_events_do_not_leak():
    rng = np.random.default_rng(0)
    events = {
        "user": np.arange(6000) // 10,
        "item": rng.integers(500, size=6000),
        "time": range(6000),
    }
    assert kinvec.evaluate(events).scores[0].hr < 0.05


def test_repeat_baseline_outperforms_popularity_on_repeat_purchases(repeat_purchase_events):
    result = kinvec.evaluate(repeat_purchase_events, method="als", split="time")
    assert result.repeats
    assert min(result["buy again"].ndcg, result["als"].ndcg) > 0.7 > result["most popular"].ndcg
