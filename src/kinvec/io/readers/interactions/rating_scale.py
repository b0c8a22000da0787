"""Inference of a rating column's scale."""

from typing import NamedTuple

import numpy as np

from kinvec.errors import InputError
from kinvec.typing import FloatArray, Int32Array

_SCALE_MAXIMA = (1, 2, 3, 5, 6, 7, 10, 20, 100)
_MIN_USER_COUNT_TO_TRIM = 10
_TRIMMED_USER_FRACTION = 0.02
# With a larger fraction of low values, a column that exceeds 5 holds counts instead of ratings.
_MAX_LOW_RATING_FRACTION = 0.85
_MAX_UNRATED_FRACTION = 0.1
_MIN_UNRATED_COUNT = 2


class RatingScale(NamedTuple):
    """The minimum and maximum rating of a scale."""

    minimum: float
    maximum: float

    @property
    def threshold(self) -> float:
        """The midpoint of the scale. A lower rating is not positive feedback."""
        return (self.minimum + self.maximum) / 2


def infer_rating_scale(ratings: FloatArray, user_codes: Int32Array) -> RatingScale | None:
    """Return the smallest conventional scale that fits `ratings`, or None if they are counts.

    The bounds are trimmed extremes of the per-user minima and maxima, so that an outlier rating or
    user does not change the scale. Each row whose `user_codes` value is -1 counts as a separate
    user.
    """
    rater_ids = user_codes.copy()
    is_anonymous = rater_ids < 0
    rater_ids[is_anonymous] = rater_ids.max() + 1 + np.arange(np.count_nonzero(is_anonymous))
    min_rating = -_find_trimmed_maximum(-ratings, rater_ids)
    max_rating = _find_trimmed_maximum(ratings, rater_ids)
    maximum = next((maximum for maximum in _SCALE_MAXIMA if max_rating <= maximum), None)
    if maximum is None:
        return None
    if -maximum <= min_rating <= -maximum / 2:
        return RatingScale(-maximum, maximum)
    scale = RatingScale(1 if 1 < maximum <= 10 else 0, maximum)
    if maximum > 5:
        rating_counts = np.bincount(rater_ids, ratings > 0)
        low_rating_counts = np.bincount(rater_ids, (ratings > 0) & (ratings < scale.threshold))
        has_ratings = rating_counts > 0
        low_fractions = low_rating_counts[has_ratings] / rating_counts[has_ratings]
        if np.mean(low_fractions) > _MAX_LOW_RATING_FRACTION:
            return None
    return scale


def reject_unrated_markers(ratings: FloatArray, scale: RatingScale, column_name: str) -> None:
    """Raise InputError if over `_MAX_UNRATED_FRACTION` of `ratings` are the ambiguous 0 or -1.

    On a five-point scale, they must also be over 3 times as frequent as ratings of 1.
    """
    if scale.minimum != 1 or scale.maximum < 5:
        return
    marker_count = np.count_nonzero((ratings == 0) | (ratings == -1))
    if marker_count < _MIN_UNRATED_COUNT or marker_count <= _MAX_UNRATED_FRACTION * len(ratings):
        return
    if scale.maximum < 10 and marker_count <= 3 * np.count_nonzero(ratings == 1):
        return
    raise InputError(
        f"Column {column_name!r} has ratings of 1 to {scale.maximum:g}, but "
        f"{marker_count / len(ratings):.0%} of its rows are 0 or -1. If those are unrated "
        "interactions, pass `rating='none'` to train on every row. If they are dislikes, pass "
        f"`rating={column_name!r}` or `min_weight={scale.threshold:g}`."
    )


def _find_trimmed_maximum(values: FloatArray, rater_ids: Int32Array) -> float:
    """Return the maximum of `values`, excluding the raters with the highest values."""
    rater_maxima = np.full(rater_ids.max() + 1, -np.inf, np.float32)
    np.maximum.at(rater_maxima, rater_ids, values)
    rater_maxima = np.sort(rater_maxima[rater_maxima > -np.inf])
    if len(rater_maxima) < _MIN_USER_COUNT_TO_TRIM:
        return float(rater_maxima[-1])
    return float(rater_maxima[-1 - max(int(len(rater_maxima) * _TRIMMED_USER_FRACTION), 1)])
