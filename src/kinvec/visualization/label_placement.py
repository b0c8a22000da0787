"""Greedy placement of non-overlapping point labels."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox

from kinvec.typing import FloatArray

MUTED_TEXT_COLOR = "#626c7a"

_DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (1, -1), (-1, 1), (-1, -1))
# Distances and margins are in typographic points.
_OPTIONAL_LABEL_DISTANCES = (5,)
_REQUIRED_LABEL_DISTANCES = (7, 18, 30, 44, 60, 80)
_OPTIONAL_LABEL_MARGIN, _REQUIRED_LABEL_MARGIN = 7, 1
_MARKER_RADIUS = 3


class PointLabel(NamedTuple):
    """The text and style of one label. None selects Matplotlib's default color."""

    text: str
    font_size: float
    color: str | None = None
    zorder: int = 3


def finalize_layout(axes: Axes) -> Bbox:
    """Compute and freeze the figure's layout, and return the pixel bounds of `axes`."""
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    return axes.get_window_extent()


def _compute_inward_component(point: FloatArray, direction: tuple[int, int]) -> float:
    return float(-point @ direction / np.hypot(*direction))


def draw_labels(
    axes: Axes,
    points: FloatArray,
    labels: Sequence[PointLabel],
    required_count: int,
    max_label_count: int | None = None,
    prefer_outward: bool = False,
) -> None:
    """Draw `labels` beside the first `points`, up to `max_label_count` of them.

    The first `required_count` labels are always drawn, with a leader line if they are displaced.
    Any other label is omitted if it would overlap. With `prefer_outward`, directions that point
    away from the origin are tried first.
    """
    axes_bounds = finalize_layout(axes)
    pixels_per_point = axes.figure.dpi / 72
    pixel_positions = axes.transData.transform(points)
    marker_radius = _MARKER_RADIUS * pixels_per_point
    occupied_boxes = [
        Bbox([position - marker_radius, position + marker_radius])
        for position in pixel_positions[:required_count]
    ]
    label_count = 0
    for i, (point, position, label) in enumerate(
        zip(points, pixel_positions, labels, strict=False)
    ):
        is_required = i < required_count
        margin_pixels = (
            _REQUIRED_LABEL_MARGIN if is_required else _OPTIONAL_LABEL_MARGIN
        ) * pixels_per_point
        if not is_required:
            if max_label_count is not None and label_count >= max_label_count:
                break
            if Bbox([position - margin_pixels, position + margin_pixels]).count_overlaps(
                occupied_boxes
            ):
                continue
        annotation = axes.annotate(
            label.text,
            point,
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            size=label.font_size,
            color=label.color,
            zorder=label.zorder,
        )
        half_size = np.array(annotation.get_window_extent().size) / 2
        directions = list(_DIRECTIONS)
        if prefer_outward:
            directions.sort(key=partial(_compute_inward_component, point))
        candidate_offsets = [
            (
                distance,
                np.array(direction)
                * (half_size + distance * pixels_per_point / np.hypot(*direction)),
            )
            for distance in (
                _REQUIRED_LABEL_DISTANCES if is_required else _OPTIONAL_LABEL_DISTANCES
            )
            for direction in directions
        ]
        candidate_boxes = [
            Bbox([position + offset - half_size, position + offset + half_size])
            for _, offset in candidate_offsets
        ]
        candidate_index = _find_free_box(
            candidate_boxes, axes_bounds, occupied_boxes, margin_pixels
        )
        if candidate_index is None:
            if not is_required:
                annotation.remove()
                continue
            candidate_index = 0
        distance, offset = candidate_offsets[candidate_index]
        label_box = candidate_boxes[candidate_index]
        text_outline = withStroke(linewidth=3, foreground="white")
        annotation.set(position=offset / pixels_per_point, path_effects=[text_outline])
        occupied_boxes.append(label_box)
        label_count += 1
        if distance > _REQUIRED_LABEL_DISTANCES[0]:
            line_end = axes.transData.inverted().transform(position.clip(*label_box.get_points()))
            x, y = zip(point, line_end, strict=True)
            axes.plot(x, y, c=MUTED_TEXT_COLOR, lw=0.6, scalex=False, scaley=False)


def _find_free_box(
    candidate_boxes: list[Bbox], axes_bounds: Bbox, occupied_boxes: list[Bbox], margin_pixels: float
) -> int | None:
    """Return the index of the first box inside `axes_bounds` that overlaps no occupied box."""
    for index, box in enumerate(candidate_boxes):
        is_inside = axes_bounds.count_contains(box.corners()) == 4
        if is_inside and not box.padded(margin_pixels).count_overlaps(occupied_boxes):
            return index
    return None
