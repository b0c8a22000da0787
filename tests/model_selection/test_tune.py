"""Hyperparameter tuning."""

import pytest

import kinvec

pytestmark = pytest.mark.slow


def test_tuning_keeps_fixed_settings_and_scores_at_least_the_defaults(clustered_interactions):
    pytest.importorskip("optuna")
    result = kinvec.tune(clustered_interactions, method="als", dim=8, budget=1, train=True)
    assert result.score >= result.default_score
    assert result.settings["dim"] == 8
    assert result.settings.items() <= result.model.info["settings"].items()
