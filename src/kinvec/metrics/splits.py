"""Splitting interactions into training events and held-out target items."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kinvec.data.interactions import Interactions, find_run_starts
from kinvec.errors import InputError
from kinvec.typing import BoolArray, Int32Array

_HOLDOUT_FRACTION = 0.2

# Returns a mask of the training events and a mask of the held-out events.
type SplitStrategy = Callable[[Interactions, np.random.Generator], tuple[BoolArray, BoolArray]]


class Split(NamedTuple):
    """Training interactions, and the held-out target items of some of their sequences.

    Attributes:
        train: The training events.
        target_sequence_ids: The sequence of each target, in ascending order.
        target_item_rows: Each target's item row in `train`, or -1 if `train` lacks the item.
        is_repeat: Whether each target item also has a target event in its sequence's training.
    """

    train: Interactions
    target_sequence_ids: Int32Array
    target_item_rows: Int32Array
    is_repeat: BoolArray

    def count_test_sequences(self) -> int:
        """Return the number of sequences that have a target."""
        return len(np.unique(self.target_sequence_ids))

    def select_targets(self, repeats: bool) -> "Split":
        """Return the split with all targets if `repeats`, and otherwise only the novel ones."""
        keep_mask = ~self.is_repeat | repeats
        return Split(
            self.train,
            self.target_sequence_ids[keep_mask],
            self.target_item_rows[keep_mask],
            self.is_repeat[keep_mask],
        )

    def select_training_events(self, event_mask: BoolArray) -> "Split":
        """Return the split with the same targets, and only the training events in `event_mask`."""
        train_interactions, row_mapping = self.train.select_events(event_mask)
        item_rows = np.where(self.target_item_rows < 0, -1, row_mapping[self.target_item_rows])
        return self._replace(train=train_interactions, target_item_rows=item_rows)


def _get_target_mask(interactions: Interactions) -> BoolArray | np.bool_:
    return np.True_ if interactions.is_target is None else interactions.is_target


def _split_last_basket(
    interactions: Interactions, rng: np.random.Generator
) -> tuple[BoolArray, BoolArray]:
    """Hold out each sequence's last basket with a target event, unless it is the first basket.

    Later baskets are neither training events nor held out.
    """
    histories, sequence_ids = interactions.histories, interactions.sequence_ids
    ages, is_target = histories.ages, interactions.is_target
    held_out_ages: Int32Array | int = 0
    if is_target is not None:
        target_ages = np.full(interactions.sequence_count, len(ages), np.int32)
        np.minimum.at(target_ages, sequence_ids[is_target], ages[is_target])
        held_out_ages = target_ages[sequence_ids]
    has_context = ages[histories.offsets[sequence_ids]] > held_out_ages
    return ~has_context | (ages > held_out_ages), has_context & (ages == held_out_ages)


def _split_by_time(
    interactions: Interactions, rng: np.random.Generator
) -> tuple[BoolArray, BoolArray]:
    """Return masks of the training events and of the next target basket of each sequence.

    The training events are those up to the time quantile `1 - _HOLDOUT_FRACTION`.
    """
    if interactions.times is None:
        raise InputError(
            "`split='time'` requires a timestamp column. Specify it with `time`, or pass "
            "`split='random'`."
        )
    is_train = interactions.times <= np.quantile(interactions.times, 1 - _HOLDOUT_FRACTION)
    later_indices = np.flatnonzero(~is_train & _get_target_mask(interactions))
    first_later_indices = later_indices[find_run_starts(interactions.sequence_ids[later_indices])]
    is_next_basket = np.zeros(len(interactions), np.bool_)
    is_next_basket[interactions.basket_ids[first_later_indices]] = True
    return is_train, ~is_train & is_next_basket[interactions.basket_ids]


def _split_randomly(
    interactions: Interactions, rng: np.random.Generator
) -> tuple[BoolArray, BoolArray]:
    """Return the training and held-out masks, with holdout probability `_HOLDOUT_FRACTION`."""
    is_held_out = rng.random(len(interactions)) < _HOLDOUT_FRACTION
    return ~is_held_out, is_held_out


SPLIT_STRATEGIES: dict[str, SplitStrategy] = {
    "last": _split_last_basket,
    "time": _split_by_time,
    "random": _split_randomly,
}


def get_default_split_strategy(interactions: Interactions) -> str:
    """Return "last" if `interactions` is sequential, and otherwise "random"."""
    return "last" if interactions.is_sequential else "random"


def split_interactions(
    interactions: Interactions,
    strategy: str,
    seed: int,
    max_test_sequences: int | None = None,
    is_relevant: BoolArray | None = None,
) -> Split | None:
    """Return a split by `strategy`, or None if no sequence has both training and held-out events.

    Sequences beyond a random `max_test_sequences` keep their held-out events for training, except
    in a temporal split. If `is_relevant` is passed, only the events in that mask can be targets.
    """
    rng, sequence_ids = np.random.default_rng(seed), interactions.sequence_ids
    is_train, is_held_out = SPLIT_STRATEGIES[strategy](interactions, rng)
    is_held_out &= _get_target_mask(interactions)
    if is_relevant is not None:
        is_held_out &= is_relevant
    train_counts = np.bincount(sequence_ids[is_train], minlength=interactions.sequence_count)
    is_held_out &= train_counts[sequence_ids] > 0
    test_ids = np.flatnonzero(np.bincount(sequence_ids[is_held_out]))
    if not len(test_ids):
        return None
    if max_test_sequences is not None and len(test_ids) > max_test_sequences:
        is_test_sequence = np.zeros(interactions.sequence_count, np.bool_)
        is_test_sequence[rng.choice(test_ids, max_test_sequences, replace=False)] = True
        if strategy != "time":
            is_train |= ~is_test_sequence[sequence_ids]
        is_held_out &= is_test_sequence[sequence_ids]
    train_interactions, row_mapping = interactions.select_events(is_train)
    pair_ids = sequence_ids * np.int64(len(row_mapping)) + interactions.item_rows
    target_pair_ids = np.unique(pair_ids[is_held_out])
    target_sequence_ids, item_rows = np.divmod(target_pair_ids, len(row_mapping))
    is_repeat = np.isin(target_pair_ids, pair_ids[is_train & _get_target_mask(interactions)])
    return Split(
        train_interactions, target_sequence_ids.astype(np.int32), row_mapping[item_rows], is_repeat
    )
