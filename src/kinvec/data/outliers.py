"""Detection of outlier sequences and timestamps, which global statistics must omit."""

import math
import time

import numpy as np

from kinvec.typing import BoolArray, Float64Array, Int32Array, IntArray

RECENT_SECONDS = 30 * 86_400

_YEAR_SECONDS = 365 * 86_400
_MAX_OUTLIER_SEQUENCES = 10
_ACTIVITY_RATIO = 4
_MIN_EVENT_COUNT = 20  # the minimum size of an outlier sequence, and of a dataset with a tail
_MIN_SEQUENCE_COUNT = 10  # from this count, the latest sequence's events can be a tail
_GAP_RATIO = 3
# With a smaller fraction of past timestamps, a dataset uses another calendar or is synthetic.
_MIN_PAST_FRACTION = 0.1
_SAMPLE_SIZE = 100_000


def find_outlier_sequences(event_counts: IntArray) -> BoolArray:
    """Return a mask of the sequences, such as web crawlers, whose `event_counts` are outliers.

    The candidates are the most active 1% of sequences: at least one, and at most
    `_MAX_OUTLIER_SEQUENCES`. An outlier has over `_ACTIVITY_RATIO` times the event count of every
    non-candidate, and over `_MIN_EVENT_COUNT` events.
    """
    nonzero_counts = event_counts[event_counts > 0]
    if len(nonzero_counts) < 3:
        return np.zeros(len(event_counts), np.bool_)
    reference_rank = min(max(len(nonzero_counts) // 100, 1), _MAX_OUTLIER_SEQUENCES) + 1
    reference_count = np.partition(nonzero_counts, -reference_rank)[-reference_rank]
    return np.asarray(event_counts > max(_ACTIVITY_RATIO * reference_count, _MIN_EVENT_COUNT))


def find_max_valid_time(
    times: Float64Array,
    sequence_ids: Int32Array,
    has_timestamps: bool,
    previous_time: float | None = None,
) -> float:
    """Return the latest of `times` that is not an outlier, or infinity if there is no outlier.

    Outliers follow a gap in the tail of `times` that exceeds both `RECENT_SECONDS` (the range of
    the inliers, if `has_timestamps` is false) and `_GAP_RATIO` times the largest inlier gap.
    `sequence_ids` is sorted. In an update, `previous_time` is the last stored timestamp.
    """
    if not len(times):
        return math.inf
    max_start_time = max(time.time(), previous_time or 0) + _YEAR_SECONDS
    if has_timestamps and previous_time is not None and times.min() > max_start_time:
        return previous_time
    sample_times = np.sort(times[:: len(times) // _SAMPLE_SIZE + 1])
    is_update = previous_time is not None
    tail_start = _find_tail_start(times, sample_times, sequence_ids, has_timestamps, is_update)
    inlier_times = sample_times[sample_times <= tail_start]
    inlier_times = inlier_times[len(inlier_times) // 10 :]  # omits outliers such as 1970-01-01
    inlier_range = tail_start - inlier_times.min(initial=tail_start) + 1
    min_gap = RECENT_SECONDS if has_timestamps else inlier_range
    min_gap = max(min_gap, _GAP_RATIO * np.diff(inlier_times).max(initial=0))
    tail_times = np.unique(times[times >= tail_start])
    gap_indices = np.flatnonzero(np.diff(tail_times) > min_gap)
    return float(tail_times[gap_indices[0]]) if len(gap_indices) else math.inf


def _find_tail_start(
    times: Float64Array,
    sample_times: Float64Array,
    sequence_ids: Int32Array,
    has_timestamps: bool,
    is_update: bool,
) -> float:
    """Return the value of `times` after which events are candidate outliers.

    It is the minimum of the 99th percentile of `sample_times`, the last time outside the latest of
    `sequence_ids`, and, if `has_timestamps`, the last time that is not in the future.
    """
    start_times = [times.max()]
    if len(times) >= _MIN_EVENT_COUNT:
        start_times.append(sample_times[-1 - max(len(sample_times) // 100, 1)])
    if sequence_ids[-1] - sequence_ids[0] + 1 >= _MIN_SEQUENCE_COUNT:
        is_other_sequence = sequence_ids != sequence_ids[times.argmax()]
        start_times.append(times.max(where=is_other_sequence, initial=-np.inf))
    if has_timestamps:
        past_times = sample_times[sample_times <= time.time()]
        has_enough_past = len(past_times) >= _MIN_PAST_FRACTION * len(sample_times)
        if len(past_times) and (is_update or has_enough_past):
            start_times.append(past_times[-1])
    return float(min(start_times))
