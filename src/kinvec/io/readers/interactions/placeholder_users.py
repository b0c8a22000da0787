"""Detection of user ids that all anonymous users share, such as `guest` and `0`."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from kinvec.io.tabular.value_parsing import MISSING_VALUE_PATTERN, normalize_id_column
from kinvec.typing import BoolArray, Int32Array

_PLACEHOLDER_PATTERN = (
    r"(?i)^\W*((guest|anonymous|unregistered|walk[ _-]?in)([ _-]?(user|customer|checkout))?"
    r"|not[ _-]?(set|logged[ _-]?in)|(游客|遊客|访客|訪客|匿名|散客|未登录|非会员)(用户|用戶)?"
    r"|0{8}(-0{4}){3}-0{12})\W*$"
)
# A real user may have one of these ids, so they are placeholders only with a high row count.
_AMBIGUOUS_PATTERN = (
    r"(?i)^(0+|-1|-?9{2,}|\?|\W*(anon|unknown|undefined|default|visitor|nobody|nil|cash|未知)"
    r"([ _-]?(user|customer)|用户)?\W*|(guest|anonymous|no-?reply|no-?email|none)@.*)$"
    rf"|{MISSING_VALUE_PATTERN}"
)
_MIN_ROW_COUNT = 20
# A placeholder's minimum row count, as a multiple of that of the second most active regular user.
# The most active user is skipped, because it may be a web crawler.
_MIN_ACTIVITY_RATIO = 5


def find_placeholder_users(
    ids: pl.Series, codes: Int32Array, known_placeholders: Sequence[str] | None
) -> BoolArray:
    """Return a Boolean mask of the placeholder `ids`. `codes` has each row's id index, or -1.

    `known_placeholders` come from an earlier log. If not None, they replace the row count test.
    """
    normalized_ids = normalize_id_column(ids)
    is_placeholder = normalized_ids.str.contains(_PLACEHOLDER_PATTERN).to_numpy()
    if normalized_ids.str.starts_with("-").sum() == 1:
        is_placeholder = is_placeholder | (normalized_ids == "-1").to_numpy()
    if known_placeholders is not None:
        known_ids = normalize_id_column(pl.Series(known_placeholders, dtype=pl.String))
        return np.asarray(is_placeholder | normalized_ids.is_in(known_ids.to_list()).to_numpy())
    is_ambiguous = normalized_ids.str.contains(_AMBIGUOUS_PATTERN).to_numpy()
    is_regular = ~(is_placeholder | is_ambiguous)
    if not (is_ambiguous.any() and is_regular.any()):
        return is_placeholder
    row_counts = np.bincount(codes + 1, minlength=len(ids) + 1)[1:]
    reference_count = np.sort(row_counts[is_regular])[-2:][0]
    is_dominant = row_counts >= max(_MIN_ACTIVITY_RATIO * reference_count, _MIN_ROW_COUNT)
    return np.asarray(is_placeholder | (is_ambiguous & is_dominant))
