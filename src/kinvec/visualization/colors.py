"""Assignment of points to color groups: by category, by quantile bin or by k-means cluster."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kinvec.io.tabular.delimiters import CATEGORY_SEPARATORS
from kinvec.model.html_repr import get_display_names
from kinvec.model.model import Model
from kinvec.typing import Int64Array
from kinvec.visualization.color_column import ColorColumn
from kinvec.visualization.projection import Projection

CATEGORICAL_PALETTE = (
    *("#3b74c4", "#f08c2e", "#35a166", "#dc4451", "#8d62c9", "#22b2c7"),
    *("#e374b8", "#8f6240", "#b5b820", "#1c3a6e", "#f2c12e", "#861f4f"),
)
_VIRIDIS_PALETTE = ("#440154", "#443983", "#31688e", "#21918c", "#35b779", "#90d743", "#f1d51c")
_OTHER_CATEGORY_COLOR, _MISSING_VALUE_COLOR = "#9aa1ab", "#d3d7dd"
_CATEGORY_DELIMITER_PATTERN = re.compile(f"[{CATEGORY_SEPARATORS}]")
_MIN_POINTS_FOR_CLUSTERING = 200
_MIN_POINTS_PER_CLUSTER = 25  # the minimum mean cluster size
_CLUSTER_NAME_CANDIDATE_COUNT = 60


class ColorGroups(NamedTuple):
    """The legend entries of a scatter plot. Point i belongs to group `group_indices[i]`."""

    title: str
    names: list[str]
    colors: list[str]
    group_indices: Int64Array


class _ValueGrouping(NamedTuple):
    names: Sequence[str]
    colors: Sequence[str]
    group_index_by_value: dict[str, int]


def assign_color_groups(
    model: Model, projection: Projection, column: ColorColumn | None
) -> ColorGroups:
    """Group the points by `column`, or by k-means cluster from `_MIN_POINTS_FOR_CLUSTERING`."""
    if column is None:
        if len(projection.rows) >= _MIN_POINTS_FOR_CLUSTERING:
            return _group_by_cluster(model, projection)
        group_indices = np.zeros(len(projection.rows), np.intp)
        return ColorGroups("", [""], [CATEGORICAL_PALETTE[0]], group_indices)
    value_counts = Counter(value for value in column.values if value)
    if len(value_counts) > len(CATEGORICAL_PALETTE) and (
        parsed_numbers := _parse_numbers(value_counts)
    ):
        grouping = _group_by_quantile(value_counts, parsed_numbers)
    else:
        grouping = _group_by_category(value_counts)
    group_names = [*grouping.names, "(other)", "(no value)"]
    colors = [*grouping.colors, _OTHER_CATEGORY_COLOR, _MISSING_VALUE_COLOR]
    missing_group_index = len(group_names) - 1
    point_groups = [
        grouping.group_index_by_value.get(value or "", missing_group_index)
        for value in column.values
    ]
    nonempty_groups, group_indices = np.unique(point_groups, return_inverse=True)
    return ColorGroups(
        column.title,
        [group_names[i] for i in nonempty_groups],
        [colors[i] for i in nonempty_groups],
        group_indices,
    )


def _group_by_category(value_counts: Counter[str]) -> _ValueGrouping:
    """Group by the top categories; a multi-category value maps to its least frequent group."""
    categories_by_value = {value: _split_categories(value) for value in value_counts}
    category_counts: Counter[str] = Counter()
    for value, count in value_counts.items():
        category_counts.update(dict.fromkeys(categories_by_value[value], count))
    group_names = sorted(category_counts, key=lambda name: (-category_counts[name], name))
    group_names = group_names[: len(CATEGORICAL_PALETTE)]
    category_ranks = {name: rank for rank, name in enumerate(group_names)}
    group_index_by_value = {
        value: max(
            (category_ranks[name] for name in categories if name in category_ranks),
            default=len(group_names),
        )
        for value, categories in categories_by_value.items()
    }
    return _ValueGrouping(
        group_names, CATEGORICAL_PALETTE[: len(group_names)], group_index_by_value
    )


def _split_categories(value: str) -> set[str]:
    """Return the categories in a `value` such as "Comedy|Drama" or "['Comedy', 'Drama']"."""
    is_list_literal = value.startswith("[") and value.endswith("]")
    strip_characters = " []'\"" if is_list_literal else " "
    return {name.strip(strip_characters) for name in _CATEGORY_DELIMITER_PATTERN.split(value)} - {
        ""
    }


def _parse_numbers(value_counts: Counter[str]) -> dict[str, float] | None:
    """Parse each non-missing value as a float. Return None if any is not a finite number."""
    from kinvec.io.tabular.value_parsing import MISSING_VALUE_PATTERN

    try:
        parsed_numbers = {
            value: float(value)
            for value in value_counts
            if not re.match(MISSING_VALUE_PATTERN, value)
        }
    except ValueError:
        return None
    return parsed_numbers if np.isfinite(list(parsed_numbers.values())).all() else None


def _group_by_quantile(
    value_counts: Counter[str], parsed_numbers: dict[str, float]
) -> _ValueGrouping:
    """Split the parsed `parsed_numbers` into bins with approximately equal point counts."""
    distinct_numbers = list(parsed_numbers.values())
    point_counts = [value_counts[value] for value in parsed_numbers]
    sorted_numbers = np.sort(np.repeat(distinct_numbers, point_counts))
    max_bin_count = len(_VIRIDIS_PALETTE)
    quantile_indices = np.arange(max_bin_count) * len(sorted_numbers) // max_bin_count
    lower_bounds = np.unique(sorted_numbers[quantile_indices])
    bin_offsets = [*sorted_numbers.searchsorted(lower_bounds), len(sorted_numbers)]
    group_names = [
        _format_range(sorted_numbers[start], sorted_numbers[end - 1])
        for start, end in pairwise(bin_offsets)
    ]
    color_indices = np.linspace(0, max_bin_count - 1, len(lower_bounds)).round().astype(int)
    bin_indices = lower_bounds.searchsorted(distinct_numbers, "right") - 1
    return _ValueGrouping(
        group_names,
        [_VIRIDIS_PALETTE[i] for i in color_indices],
        dict(zip(parsed_numbers, bin_indices.tolist(), strict=True)),
    )


def _format_range(minimum: float, maximum: float) -> str:
    minimum_text, maximum_text = f"{minimum:.6g}", f"{maximum:.6g}"
    return minimum_text if minimum_text == maximum_text else f"{minimum_text} to {maximum_text}"


def _group_by_cluster(model: Model, projection: Projection) -> ColorGroups:
    """Run k-means, and name each cluster by the two high-priority keys nearest its centroid."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    cluster_count = min(len(CATEGORICAL_PALETTE), len(projection.rows) // _MIN_POINTS_PER_CLUSTER)
    # Duplicate vectors can yield fewer clusters than requested, which scikit-learn warns about.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        kmeans = KMeans(cluster_count, max_iter=30, random_state=0).fit(projection.unit_vectors)
    nonempty_clusters, group_indices = np.unique(kmeans.labels_, return_inverse=True)
    group_names = []
    for group_index, centroid in enumerate(kmeans.cluster_centers_[nonempty_clusters]):
        candidate_indices = np.flatnonzero(group_indices == group_index)[
            :_CLUSTER_NAME_CANDIDATE_COUNT
        ]
        similarity_order = np.argsort(-projection.unit_vectors[candidate_indices] @ centroid)
        candidate_names = get_display_names(
            model, projection.rows[candidate_indices[similarity_order]]
        )
        group_names.append(" · ".join(list(dict.fromkeys(candidate_names))[:2]))
    colors = list(CATEGORICAL_PALETTE[: len(group_names)])
    return ColorGroups("k-means clusters", group_names, colors, group_indices)
