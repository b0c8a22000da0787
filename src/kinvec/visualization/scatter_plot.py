"""The static scatter plot: colored points with non-overlapping labels or thumbnails."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from PIL import Image

from kinvec.typing import FloatArray
from kinvec.visualization import PROJECTION_METHODS
from kinvec.visualization.colors import ColorGroups
from kinvec.visualization.label_placement import (
    MUTED_TEXT_COLOR,
    PointLabel,
    draw_labels,
    finalize_layout,
)
from kinvec.visualization.projection import Projection

_THUMBNAIL_SIZE = 34  # typographic points
_MAX_VECTOR_MARKERS = 5_000  # above this count, SVG and PDF output rasterizes the markers
_MAX_POINTS_IN_SMALL_FIGURE = 60


def draw_scatter_plot(
    figure: Figure,
    *,
    projection: Projection,
    groups: ColorGroups,
    names: Sequence[str],
    thumbnails: Sequence[bytes],
    highlighted_count: int,
    max_optional_labels: int,
    caption: str,
) -> None:
    """Draw `projection`, and highlight its first `highlighted_count` points.

    `names` and `thumbnails` belong to the first points, and can be shorter than the projection.
    """
    point_count, coordinates = len(projection.rows), projection.coordinates
    is_large = point_count > _MAX_POINTS_IN_SMALL_FIGURE
    figure.set_size_inches((12, 9) if is_large else (9, 6.5))
    axes = figure.add_subplot()
    point_colors = np.array(groups.colors)[groups.group_indices]
    # Reversed, so that the highest-priority points are drawn on top.
    x, y = coordinates[::-1].T
    axes.scatter(
        x,
        y,
        c=point_colors[::-1],
        s=float(np.clip(1300 / point_count**0.55, 2, 60)),
        lw=0,
        alpha=0.8,
        rasterized=point_count > _MAX_VECTOR_MARKERS,
    )
    if 0 < highlighted_count < point_count:
        x, y = coordinates[:highlighted_count].T
        axes.scatter(x, y, c=point_colors[:highlighted_count], s=60, edgecolors="black", zorder=3)
    if projection.method_name == PROJECTION_METHODS["pca"]:  # PCA distances are meaningful
        axes.set_aspect("equal", "datalim")
    axes.margins(0.04 if is_large else 0.12)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_color("#dfe3e9")
    axes.set_xlabel(caption, loc="left", color=MUTED_TEXT_COLOR, size=9)
    if groups.names[0]:
        _draw_legend(axes, groups)
    if any(thumbnails):
        _draw_thumbnails(axes, coordinates, thumbnails, point_colors.tolist())
        names = names[:highlighted_count]
    labels = [
        PointLabel(name, font_size=10.5 if i < highlighted_count else 8.5, zorder=5)
        for i, name in enumerate(names)
    ]
    draw_labels(
        axes, coordinates, labels, highlighted_count, highlighted_count + max_optional_labels
    )


def _draw_legend(axes: Axes, groups: ColorGroups) -> None:
    legend_handles = [Line2D([], [], color=color, marker="o", ls="") for color in groups.colors]
    # Matplotlib drops a label that starts with an underscore, so the texts are set afterwards.
    legend = axes.legend(
        legend_handles,
        ["x"] * len(legend_handles),
        title=groups.title,
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
    )
    for legend_text, name in zip(legend.get_texts(), groups.names, strict=True):
        legend_text.set_text(name)


def _draw_thumbnails(
    axes: Axes, coordinates: FloatArray, thumbnails: Sequence[bytes], point_colors: list[str]
) -> None:
    """Draw each of the JPEG `thumbnails` that does not overlap a previous one."""
    finalize_layout(axes)
    point_positions = axes.transData.transform(coordinates) * 72 / axes.figure.dpi
    drawn_indices: list[int] = []
    for i, jpeg_bytes in enumerate(thumbnails):
        if not jpeg_bytes:
            continue
        distances = np.abs(point_positions[drawn_indices] - point_positions[i]).max(axis=1)
        if (distances > _THUMBNAIL_SIZE + 2).all():
            image = Image.open(BytesIO(jpeg_bytes), formats=["JPEG"])
            image_box = OffsetImage(np.asarray(image), zoom=_THUMBNAIL_SIZE / max(image.size))
            border_style = {"ec": point_colors[i], "lw": 2}
            axes.add_artist(
                AnnotationBbox(
                    image_box, tuple(coordinates[i]), pad=0, bboxprops=border_style, zorder=2
                )
            )
            drawn_indices.append(i)
