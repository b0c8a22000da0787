"""Fitting boosted trees with LightGBM, under a listwise softmax loss."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import lightgbm
import numpy as np

from kinvec.recommend.ranking.trees import TreeEnsemble
from kinvec.typing import BoolArray, Float64Array, FloatArray, Int64Array

MAX_TREES = 220

_EARLY_STOPPING_ROUNDS = 25
_LEAF_COUNT = 16
_MAX_THREADS = 8
_PARAMETERS = {
    "learning_rate": 0.12,
    "num_leaves": _LEAF_COUNT,
    "min_data_in_leaf": 50,
    "feature_fraction": 0.3,
    "lambda_l2": 30,
    "max_bin": 63,
    "bin_construct_sample_cnt": 50_000,
    "use_missing": False,
    "enable_bundle": False,
    "force_col_wise": True,
    "deterministic": True,
    "metric": "None",
    "verbosity": -1,
}


class RankingExamples(NamedTuple):
    """The sampled candidates of consecutive queries, each of which has a target among them.

    Attributes:
        features: A row for each candidate.
        is_target: Whether each candidate is a target.
        initial_scores: Each candidate's prior logit, minus the log of its sampling probability.
        group_sizes: The candidate count of each query.
    """

    features: FloatArray
    is_target: BoolArray
    initial_scores: FloatArray
    group_sizes: Int64Array

    @classmethod
    def concatenate(cls, parts: Sequence["RankingExamples"]) -> "RankingExamples":
        """Return the row-wise concatenation of the examples in `parts`."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class SoftmaxLoss:
    """The cross-entropy of each query's softmax over its candidates, at each of its targets.

    A query with n targets has the total weight sqrt(n). LightGBM's own listwise loss,
    `rank_xendcg`, gives non-targets random positive labels, and cannot correct for sampling.
    """

    def __init__(self, examples: RankingExamples) -> None:
        self._sizes, self._is_target = examples.group_sizes, examples.is_target
        self._starts = self._sizes.cumsum() - self._sizes
        target_counts = np.add.reduceat(self._is_target, self._starts, dtype=np.float32)
        self._weights: FloatArray = np.sqrt(target_counts).repeat(self._sizes)
        self._labels: FloatArray = self._is_target.astype(np.float32) / self._weights

    def compute_gradients(self, scores: Float64Array, _: object) -> tuple[FloatArray, FloatArray]:
        """Return the gradient of the loss at `scores`, and the diagonal of its Hessian."""
        probabilities = self._compute_probabilities(scores)
        expected_labels = self._weights * probabilities
        return expected_labels - self._labels, expected_labels * (np.float32(1) - probabilities)

    def compute_metric(self, scores: Float64Array, _: object) -> tuple[str, float, bool]:
        """Return LightGBM's metric tuple `(name, loss, is_higher_better)` for `scores`."""
        log_probabilities = np.log(self._compute_probabilities(scores)[self._is_target])
        return "loss", -float(np.mean(self._labels[self._is_target] * log_probabilities)), False

    def _compute_probabilities(self, scores: Float64Array) -> FloatArray:
        exponentials = np.exp(scores.astype(np.float32).clip(-40, 40))
        group_sums = np.add.reduceat(exponentials, self._starts)
        return np.asarray(exponentials / group_sums.repeat(self._sizes))


def fit_trees(
    training_examples: RankingExamples,
    validation_examples: RankingExamples,
    seed: int,
    threads: int,
    report_round: Callable[[int], None],
) -> TreeEnsemble:
    """Fit gradient-boosted trees on `training_examples`, with early stopping on
    `validation_examples`.
    """
    training_set, validation_set = (
        lightgbm.Dataset(examples.features, examples.is_target, init_score=examples.initial_scores)
        for examples in (training_examples, validation_examples)
    )
    # Without this, LightGBM fails on a data set in which no feature can be split.
    parameters = {**_PARAMETERS, "feature_pre_filter": False}
    # OpenMP threads busy-wait, so using every core is many times slower on a loaded machine.
    parameters |= {"seed": seed % 2**31, "num_threads": min(max(threads // 2, 1), _MAX_THREADS)}
    booster = lightgbm.train(
        {**parameters, "objective": SoftmaxLoss(training_examples).compute_gradients},
        training_set,
        MAX_TREES,
        valid_sets=[validation_set],
        feval=SoftmaxLoss(validation_examples).compute_metric,
        callbacks=[
            lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False),
            lambda environment: report_round(environment.iteration + 1),
        ],
    )
    return convert_booster(booster)


def convert_booster(booster: lightgbm.Booster) -> TreeEnsemble:
    """Return the trees of `booster`, which must have only numeric splits and no missing values."""
    root_nodes = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    shape = len(root_nodes), _LEAF_COUNT - 1
    trees = TreeEnsemble(
        np.zeros(shape, np.int32),
        np.zeros(shape, np.float32),
        np.full((*shape, 2), ~0, np.int32),
        np.zeros((len(root_nodes), _LEAF_COUNT), np.float32),
    )
    for tree, root in enumerate(root_nodes):
        node_stack = [root]
        while node_stack:
            node = node_stack.pop()
            if "split_index" not in node:
                trees.leaf_values[tree, node.get("leaf_index", 0)] = node["leaf_value"]
                continue
            split_index, children = node["split_index"], [node["left_child"], node["right_child"]]
            trees.split_features[tree, split_index] = node["split_feature"]
            trees.thresholds[tree, split_index] = _round_down(node["threshold"])
            trees.children[tree, split_index] = [
                child["split_index"] if "split_index" in child else ~child["leaf_index"]
                for child in children
            ]
            node_stack += children
    return trees


def _round_down(threshold: float) -> np.float32:
    """Return the largest finite float32 at most `threshold`, an equivalent split threshold."""
    float32_max = float(np.finfo(np.float32).max)
    rounded_threshold = np.float32(min(max(threshold, -float32_max), float32_max))
    return (
        np.nextafter(rounded_threshold, np.float32(-float32_max))
        if float(rounded_threshold) > threshold
        else rounded_threshold
    )
