import lightgbm
import numpy as np

from kinvec.algorithms.ranker.boosting import (
    RankingExamples,
    SoftmaxLoss,
    convert_booster,
    fit_trees,
)


def create_examples(rng, query_count):
    """Return queries of five candidates, whose target has the largest first feature."""
    features = rng.random((query_count, 5, 3), np.float32)
    is_target = features[..., 0] == features[..., 0].max(axis=1, keepdims=True)
    initial_scores, group_sizes = np.zeros(is_target.size, np.float32), np.full(query_count, 5)
    return RankingExamples(features.reshape(-1, 3), is_target.ravel(), initial_scores, group_sizes)


def predict_scores(trees, features):
    scores = np.zeros(len(features), np.float32)
    trees.add_scores(features.T, scores)
    return scores


def test_converted_trees_predict_as_lightgbm_does():
    rng = np.random.default_rng(0)
    # Adjacent float32 values have a threshold between them that float32 cannot represent.
    features = np.float32(1) + np.finfo(np.float32).eps * rng.integers(9, size=(500, 3), dtype="i1")
    labels = (features[:, 0] > features[:, 1]) + rng.random(500)
    parameters = {"num_leaves": 9, "use_missing": False, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(features, labels), 10)
    expected = booster.predict(features, num_threads=1)
    assert expected.std() > 0.1
    np.testing.assert_allclose(predict_scores(convert_booster(booster), features), expected, 1e-5)


def test_the_gradient_is_the_derivative_of_the_loss():
    is_target = np.array([1, 0, 0, 1, 1, 0, 0], bool)
    loss = SoftmaxLoss(RankingExamples(None, is_target, None, np.array([3, 4])))
    scores = np.random.default_rng(0).standard_normal(7)
    expected = [
        (loss.compute_metric(scores + step, None)[1] - loss.compute_metric(scores - step, None)[1])
        * (is_target.sum() / 0.02)
        for step in 0.01 * np.eye(7)
    ]
    np.testing.assert_allclose(loss.compute_gradients(scores, None)[0], expected, atol=1e-3)


def test_boosting_learns_the_informative_feature():
    rng = np.random.default_rng(0)
    training, validation = create_examples(rng, 600), create_examples(rng, 200)
    trees = fit_trees(training, validation, 1, 1, lambda tree_count: None)
    top_indices = predict_scores(trees, validation.features).reshape(-1, 5).argmax(axis=1)
    assert validation.is_target.reshape(-1, 5)[np.arange(200), top_indices].mean() > 0.8


def test_constant_features_give_constant_scores():
    examples = create_examples(np.random.default_rng(0), 4)
    examples.features[:] = 1
    trees = fit_trees(examples, examples, 1, 1, lambda tree_count: None)
    assert np.ptp(predict_scores(trees, examples.features)) == 0
