import numpy as np
import polars as pl
import pytest

from kinvec.algorithms.ranker.folds import create_folds
from tests.support.interaction_logs import read_dataset
from tests.support.ranker_logs import create_chain_log


def read_log(kind):
    log = create_chain_log(100, has_timestamps=kind == "timestamps")
    if kind == "baskets":
        log = log.with_columns(
            pl.col("time") // 3, basket=pl.format("{}-{}", "user", pl.col("time") // 3)
        )
    return read_dataset(log.drop("time") if kind == "unordered" else log).interactions


def iterate_queries(queries):
    """Yield each query's sequence id, history and target rows."""
    histories = queries.build_histories()
    for q, sequence_id in enumerate(queries.sequence_ids):
        targets = queries.target_rows[slice(*queries.target_offsets[q : q + 2])]
        yield sequence_id, histories.get_sequence(q), targets


@pytest.mark.parametrize("kind", ["steps", "baskets", "timestamps", "unordered"])
def test_a_target_is_in_neither_the_training_events_nor_its_history(kind):
    interactions, all_targets = read_log(kind), []
    for train_mask, queries in create_folds(interactions, repeats=False, seed=1):
        training_histories = interactions.mask_events(train_mask).histories
        for sequence_id, history, targets in iterate_queries(queries):
            assert history.ages[-1] == 0
            assert np.isin(targets, interactions.histories.get_sequence(sequence_id).rows).all()
            assert not np.isin(targets, history.rows).any()
            assert not np.isin(targets, training_histories.get_sequence(sequence_id).rows).any()
            all_targets += [(sequence_id, row) for row in targets]
    assert len(set(all_targets)) == len(all_targets) > 150


@pytest.mark.parametrize("kind", ["steps", "baskets", "timestamps"])
def test_a_history_is_every_basket_before_the_targets(kind):
    interactions = read_log(kind)
    for _, queries in create_folds(interactions, repeats=True, seed=1):
        for sequence_id, history, targets in iterate_queries(queries):
            sequence, length = interactions.histories.get_sequence(sequence_id), len(history.rows)
            assert history.rows.tolist() == sequence.rows[:length].tolist()
            assert (
                targets.tolist() == sequence.rows[sequence.ages == sequence.ages[length]].tolist()
            )


def test_with_timestamps_every_training_event_precedes_every_target():
    interactions = read_log("timestamps")
    folds = list(create_folds(interactions, repeats=True, seed=1))
    assert len(folds) == 3
    for train_mask, queries in folds:
        assert interactions.times[train_mask].max() < interactions.times[queries.stops].min()


def test_only_target_events_are_targets():
    log = create_chain_log(100).with_columns(
        event=pl.when(pl.col("time") % 4 == 2).then(pl.lit("buy")).otherwise(pl.lit("view"))
    )
    interactions = read_dataset(log, target_event="buy").interactions
    stops = np.concatenate([fold.queries.stops for fold in create_folds(interactions, True, 1)])
    assert len(stops) == 300
    assert interactions.is_target[stops].all()
