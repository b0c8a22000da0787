"""Ranker training on held-out targets, and validation of its NDCG gain over the retriever."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from kinvec.algorithms.ranker.boosting import MAX_TREES, RankingExamples, fit_trees
from kinvec.algorithms.ranker.examples import FoldRetriever, generate_examples
from kinvec.algorithms.ranker.folds import Fold, HeldOutQueries
from kinvec.algorithms.ranker.item_arrays import build_item_arrays, find_attribute_neighbors
from kinvec.data.feature_matrix import FeatureMatrix
from kinvec.data.interactions import Interactions
from kinvec.metadata import RankerReport
from kinvec.metrics.ranking import RankingResult, compute_mean_and_margin
from kinvec.parallel import limit_blas_threads
from kinvec.recommend.pipeline import recommend_top_items
from kinvec.recommend.ranking.features import FeatureExtractor
from kinvec.recommend.ranking.item_data import create_item_data
from kinvec.recommend.ranking.ranker import Ranker
from kinvec.recommend.ranking.trees import TreeEnsemble
from kinvec.recommend.scorers import Scorer
from kinvec.training.loop import Progress, ProgressCallback
from kinvec.typing import Float64Array, NamedArrays

_MAX_QUERIES_PER_FOLD = 30_000
_MAX_EXAMPLE_COUNT = 600_000  # no fold starts once two thirds of this are collected
_VALIDATION_QUERY_COUNT = 5_000
_MIN_VALIDATION_FRACTION, _MAX_VALIDATION_FRACTION = 0.08, 0.25
_VALIDATION_BATCH_SIZE = 1024
_NDCG_CUTOFF = 10


class RankerFit(NamedTuple):
    """A trained tree ensemble, with its metrics on the validation queries."""

    trees: TreeEnsemble
    report: RankerReport


class _FoldData(NamedTuple):
    retriever: FoldRetriever
    validation_queries: HeldOutQueries


def create_extractor(
    interactions: Interactions, item_arrays: NamedArrays, scorer: Scorer
) -> FeatureExtractor:
    """Return the feature extractor of `item_arrays` and the side features of `interactions`."""
    item_features, user_features = (
        None if matrix is None else FeatureMatrix.from_sparse(matrix)
        for matrix in (interactions.item_features, interactions.user_features)
    )
    return FeatureExtractor(create_item_data(item_arrays, item_features, user_features), scorer)


def train_ranker(
    interactions: Interactions,
    folds: Sequence[Fold],
    fit_scorer: Callable[[Interactions], Scorer],
    repeat_weight: float | None,
    seed: int,
    threads: int,
    progress: ProgressCallback | None,
) -> RankerFit | None:
    """Train a ranker on `folds` with retrievers from `fit_scorer`; return None without examples.

    A random validation split of the sequences is used for early stopping and the NDCG gain.
    """
    rng = np.random.default_rng([seed, len(folds)])
    query_count = sum(min(len(fold.queries.stops), _MAX_QUERIES_PER_FOLD) for fold in folds)
    validation_fraction = np.clip(
        _VALIDATION_QUERY_COUNT / max(query_count, 1),
        _MIN_VALIDATION_FRACTION,
        _MAX_VALIDATION_FRACTION,
    )
    is_validation_sequence = rng.random(interactions.sequence_count) < validation_fraction
    attribute_neighbors = find_attribute_neighbors(interactions) if folds else None
    # An item without events cannot be a target, so as a candidate it would teach the trees to rank
    # every cold-start item last.
    allowed_mask = None if interactions.item_counts.all() else interactions.item_counts > 0
    training_batches: list[RankingExamples] = []
    validation_batches: list[RankingExamples] = []
    fold_data, example_count = [], 0
    for train_mask, queries in folds:
        if 3 * example_count > 2 * _MAX_EXAMPLE_COUNT:
            break
        training_events = interactions.mask_events(train_mask)
        scorer = fit_scorer(training_events)
        item_arrays = build_item_arrays(training_events, scorer, seed, threads, attribute_neighbors)
        extractor = create_extractor(training_events, item_arrays, scorer)
        retriever = FoldRetriever(
            scorer, extractor, repeat_weight, len(training_events.users), allowed_mask
        )
        query_indices = rng.permutation(len(queries.stops))[:_MAX_QUERIES_PER_FOLD]
        is_validation = is_validation_sequence[queries.sequence_ids[query_indices]]
        training_queries = queries.select_queries(query_indices[~is_validation])
        validation_queries = queries.select_queries(query_indices[is_validation])
        fold_data.append(_FoldData(retriever, validation_queries))
        with limit_blas_threads():
            validation_batches += generate_examples(retriever, validation_queries, seed, threads)
            with closing(
                generate_examples(retriever, training_queries, seed, threads)
            ) as example_batches:
                for example_batch in example_batches:
                    training_batches.append(example_batch)
                    example_count += len(example_batch.is_target)
                    if example_count > _MAX_EXAMPLE_COUNT:
                        break
    if not example_count or not any(
        len(example_batch.is_target) for example_batch in validation_batches
    ):
        return None
    training_examples = RankingExamples.concatenate(training_batches)
    training_batches.clear()

    def report_round(tree_count: int) -> None:
        if progress:
            progress(Progress(tree_count, MAX_TREES, trial="ranker"))

    validation_examples = RankingExamples.concatenate(validation_batches)
    trees = fit_trees(training_examples, validation_examples, seed, threads, report_round)
    return RankerFit(trees, _measure_gain(fold_data, trees, threads))


def _measure_gain(fold_data: list[_FoldData], trees: TreeEnsemble, threads: int) -> RankerReport:
    """Compare the NDCG with and without `trees`. Each validation sequence is one observation."""
    sequence_ids = np.concatenate([fold.validation_queries.sequence_ids for fold in fold_data])
    _, sequence_indices, query_counts = np.unique(
        sequence_ids, return_inverse=True, return_counts=True
    )

    def compute_sequence_means(trees: TreeEnsemble | None) -> Float64Array:
        ndcg_scores = np.concatenate([_compute_ndcg(*fold, trees, threads) for fold in fold_data])
        return np.asarray(np.bincount(sequence_indices, ndcg_scores) / query_counts)

    ranked_scores, retrieval_scores = compute_sequence_means(trees), compute_sequence_means(None)
    ndcg_gain, confidence_margin = compute_mean_and_margin(ranked_scores - retrieval_scores)
    return {
        "users": len(query_counts),
        "trees": len(trees.children),
        "ndcg": float(ranked_scores.mean()),
        "gain": ndcg_gain,
        "gain_margin": confidence_margin,
    }


def _compute_ndcg(
    retriever: FoldRetriever, held_out: HeldOutQueries, trees: TreeEnsemble | None, threads: int
) -> Float64Array:
    ranker = None if trees is None else Ranker(retriever.extractor, trees)
    query_indices, ndcg_scores = np.arange(len(held_out.stops)), [np.zeros(0)]
    for start in range(0, len(query_indices), _VALIDATION_BATCH_SIZE):
        batch = held_out.select_queries(query_indices[start : start + _VALIDATION_BATCH_SIZE])
        top_k = recommend_top_items(
            retriever.scorer,
            ranker,
            retriever.create_queries(batch),
            _NDCG_CUTOFF,
            retriever.repeat_weight,
            retriever.allowed_mask,
            threads,
        )
        is_hit = batch.find_targets(top_k.rows) & (top_k.scores > -np.inf)
        result = RankingResult(is_hit, np.diff(batch.target_offsets), 0.0)
        ndcg_scores.append(result.compute_metrics()["ndcg"])
    return np.concatenate(ndcg_scores)
