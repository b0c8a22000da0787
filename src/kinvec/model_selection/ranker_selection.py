"""Ranker selection, from the option `ranker`, the dataset size and the validation NDCG gain."""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kinvec.data.interactions import Interactions
from kinvec.errors import InputError, MissingExtraError
from kinvec.metadata import RankerReport, Settings
from kinvec.model_selection.trials import TRAINING_ERRORS, sample_sequences
from kinvec.parallel import count_available_cores
from kinvec.recommend.ranking.trees import TreeEnsemble
from kinvec.recommend.scorers import Scorer
from kinvec.training.loop import ProgressCallback
from kinvec.typing import Array, Json

if TYPE_CHECKING:
    from kinvec.algorithms.ranker.training import RankerFit
    from kinvec.recommend.ranking.ranker import Ranker

IF_VALIDATED = "validated"  # the internal value of the setting `ranker` that "auto" implies

# Below these counts, an NDCG gain is not statistically significant, so "auto" skips the ranker.
_MIN_EVENT_COUNT = 30_000
_MIN_HELD_OUT_TARGETS, _MIN_HELD_OUT_SEQUENCES = 4_000, 200

_logger = logging.getLogger("kinvec")


type RankerTrees = list[Json]  # the fields of a `TreeEnsemble` as lists, which checkpoints store


class RankerSelection(NamedTuple):
    """The selected ranker's `trees` and its validation `report`; each is None if unavailable."""

    trees: RankerTrees | None = None
    report: RankerReport | None = None


def get_ranker_setting(method: str, settings: Settings) -> bool | str:
    """Return `settings["ranker"]`; by default `IF_VALIDATED` if `method` is "auto", else False."""
    ranker_setting = settings.get("ranker", IF_VALIDATED if method == "auto" else False)
    return IF_VALIDATED if ranker_setting == IF_VALIDATED else bool(ranker_setting)


def has_enough_events(interactions: Interactions) -> bool:
    """Return whether `interactions` has the `_MIN_EVENT_COUNT` events for an automatic ranker."""
    return len(interactions) >= _MIN_EVENT_COUNT


def select_ranker(
    interactions: Interactions,
    ranker_setting: bool | str,
    settings: Settings,
    fit_scorer: Callable[[Interactions], Scorer],
    repeat_weight: float | None,
    progress: ProgressCallback | None,
) -> RankerSelection:
    """Train a ranker for `fit_scorer`; select it if `ranker_setting` is True or it improves the
    NDCG.
    """
    if not ranker_setting or (
        ranker_setting == IF_VALIDATED and not has_enough_events(interactions)
    ):
        return RankerSelection()
    start_time, is_required = time.perf_counter(), ranker_setting != IF_VALIDATED
    try:
        ranker_fit = _train_on_sample(
            interactions, is_required, settings, fit_scorer, repeat_weight, progress
        )
    except (*TRAINING_ERRORS, MissingExtraError) as error:
        if is_required:
            raise
        _logger.warning("Skipped the ranker: %s", error)
        return RankerSelection()
    if ranker_fit is None:
        if is_required:
            raise InputError(
                "`ranker=True` requires held-out events: at least 1 retrievable target in each of "
                "the training and validation splits; got 0 in one of them, from "
                f"{len(interactions):,} events. Omit `ranker`."
            )
        return RankerSelection()
    report = ranker_fit.report
    is_selected = is_required or report["gain"] > report["gain_margin"]
    _logger.info(
        "%s the ranker: validation NDCG@10 %.4f, a change of %+.4f ± %.4f, in %.1f s.",
        "Selected" if is_selected else "Omitted",
        report["ndcg"],
        report["gain"],
        report["gain_margin"],
        time.perf_counter() - start_time,
    )
    return RankerSelection(
        [array.tolist() for array in ranker_fit.trees] if is_selected else None, report
    )


def _train_on_sample(
    interactions: Interactions,
    is_required: bool,
    settings: Settings,
    fit_scorer: Callable[[Interactions], Scorer],
    repeat_weight: float | None,
    progress: ProgressCallback | None,
) -> "RankerFit | None":
    from kinvec.algorithms.ranker.folds import create_folds

    seed, threads = _get_seed_and_threads(settings)
    sampled_interactions = sample_sequences(interactions, seed)
    folds = list(create_folds(sampled_interactions, repeat_weight is not None, seed))
    target_count = sum(len(fold.queries.target_rows) for fold in folds)
    sequence_count = len({i for fold in folds for i in fold.queries.sequence_ids.tolist()})
    if not is_required and (
        target_count < _MIN_HELD_OUT_TARGETS or sequence_count < _MIN_HELD_OUT_SEQUENCES
    ):
        return None
    try:
        from kinvec.algorithms.ranker.training import train_ranker
    except OSError as error:  # LightGBM's wheels do not include the OpenMP runtime
        raise MissingExtraError(
            "LightGBM cannot load its library. Install OpenMP, with `brew install libomp` on macOS "
            f"or `apt install libgomp1` on Debian. ({error})"
        ) from None
    return train_ranker(
        sampled_interactions, folds, fit_scorer, repeat_weight, seed, threads, progress
    )


def restore_trees(trees: RankerTrees) -> TreeEnsemble:
    """Return the `TreeEnsemble` that is serialized as the nested lists `trees`."""
    split_features, thresholds, children, leaf_values = trees
    return TreeEnsemble(
        np.array(split_features, np.int32),
        np.array(thresholds, np.float32),
        np.array(children, np.int32),
        np.array(leaf_values, np.float32),
    )


def build_ranker_arrays(
    trees: TreeEnsemble, interactions: Interactions, scorer: Scorer, settings: Settings
) -> dict[str, Array]:
    """Return the stored arrays of `trees`, with the item data of `scorer` and `interactions`."""
    from kinvec.algorithms.ranker.item_arrays import build_item_arrays

    return trees.to_arrays() | build_item_arrays(
        interactions, scorer, *_get_seed_and_threads(settings)
    )


def build_ranker(
    trees: TreeEnsemble, interactions: Interactions, scorer: Scorer, settings: Settings
) -> "Ranker":
    """Return an in-memory `Ranker` from `trees`, `scorer` and its training `interactions`."""
    from kinvec.algorithms.ranker.training import create_extractor
    from kinvec.recommend.ranking.ranker import Ranker

    arrays = build_ranker_arrays(trees, interactions, scorer, settings)
    return Ranker(create_extractor(interactions, arrays, scorer), trees)


def _get_seed_and_threads(settings: Settings) -> tuple[int, int]:
    return int(settings.get("seed", 1)), int(settings.get("threads") or count_available_cores())
