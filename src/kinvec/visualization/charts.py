"""The heatmap, similarity matrix, arrow diagram and loss curve."""

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.patches import Arc
from matplotlib.ticker import MaxNLocator

from kinvec.typing import FloatArray
from kinvec.visualization.colors import CATEGORICAL_PALETTE
from kinvec.visualization.fonts import format_label
from kinvec.visualization.label_placement import MUTED_TEXT_COLOR, PointLabel, draw_labels
from kinvec.visualization.projection import project_onto_principal_axes

if TYPE_CHECKING:
    from matplotlib.axes._secondary_axes import SecondaryAxis

_MAX_LISTED_PAIRS = 21
_MAX_ANNOTATED_MATRIX_SIZE = 20  # the maximum row count at which cell values are printed


def compute_cosine_matrix(unit_vectors: FloatArray) -> FloatArray:
    """Return the pairwise cosine similarities of `unit_vectors`."""
    return np.asarray(unit_vectors @ unit_vectors.T).clip(-1, 1)


def draw_heatmap(
    figure: Figure,
    names: list[str],
    unit_vectors: FloatArray,
    cosines_to_sum: list[float],
    terms: list[str],
) -> None:
    """Draw one row per vector, annotated with `cosines_to_sum` if that is not empty.

    `terms` are the column labels of a sparse model, and empty for a dense one.
    """
    row_count, column_count = unit_vectors.shape
    term_label_height = 0.07 * max(map(len, terms), default=0)
    row_height = 0.45 if row_count < 15 else 0.22
    figure.set_size_inches(12, 1.3 + term_label_height + row_count * row_height)
    axes = figure.add_subplot()
    max_magnitude = float(np.abs(unit_vectors).max())
    color_limit = max_magnitude or 1.0
    if not terms:
        color_limit = min(color_limit, 3.5 / column_count**0.5)
    image = axes.imshow(
        unit_vectors,
        "RdBu_r",
        aspect="auto",
        vmin=-color_limit,
        vmax=color_limit,
        interpolation="none",
    )
    axes.hlines(np.arange(row_count - 1) + 0.5, -0.5, column_count - 0.5, "white", lw=3)
    axes.set_yticks(range(row_count), names)
    axes.set_xlabel("highest-weighted terms" if terms else "dimension")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if terms:
        axes.set_xticks(range(len(terms)), terms, rotation=60, ha="right", rotation_mode="anchor")
    _hide_spines_and_ticks(axes)
    if cosines_to_sum:
        axes.set_title(
            "cosine similarity to the sum", loc="right", color=MUTED_TEXT_COLOR, fontsize=9
        )
        right_axis = axes.secondary_yaxis("right")
        right_axis.set_yticks(range(row_count), [f"{cosine:z.2f}" for cosine in cosines_to_sum])
        _hide_spines_and_ticks(right_axis)
    colorbar = figure.colorbar(
        image,
        label="L2-normalized value",
        pad=0.02,
        extend="both" if max_magnitude > color_limit else "neither",
        aspect=5 + row_count,
    )
    _hide_outline(colorbar)


def draw_similarity_matrix(figure: Figure, names: list[str], unit_vectors: FloatArray) -> None:
    """Draw the pairwise cosine similarities of `unit_vectors`."""
    vector_count, cosines = len(names), compute_cosine_matrix(unit_vectors)
    label_width = 0.06 * max(map(len, names))
    side_length = min(2 + 0.5 * vector_count, max(10, 0.2 * vector_count)) + label_width
    figure.set_size_inches(side_length + 1.2, side_length)
    axes = figure.add_subplot()
    image = axes.imshow(cosines, "RdBu_r", vmin=-1, vmax=1, interpolation="none")
    axes.set_yticks(range(vector_count), names)
    axes.set_xticks(range(vector_count), names, rotation=45, ha="right", rotation_mode="anchor")
    _hide_spines_and_ticks(axes)
    if vector_count <= _MAX_ANNOTATED_MATRIX_SIZE:
        for (y, x), cosine in np.ndenumerate(cosines):
            color = "white" if abs(cosine) > 0.6 else "black"
            axes.text(x, y, f"{cosine:z.2f}", ha="center", va="center", color=color, fontsize=9)
    _hide_outline(figure.colorbar(image, label="cosine similarity", pad=0.02, shrink=0.7))


def draw_arrows(
    figure: Figure, names: list[str], unit_vectors: FloatArray, reference_index: int
) -> None:
    """Draw each vector at its exact angle to the one at `reference_index`, and list the cosines.

    Two dimensions cannot preserve every pairwise angle. The sign of an angle is that of the first
    principal component of the vector's residual, orthogonal to the reference.
    """
    cosines = compute_cosine_matrix(unit_vectors)
    reference_cosines, reference_name = cosines[reference_index], names[reference_index]
    max_name_length = max(map(len, names))
    panel_widths = [6.5 + 0.05 * max_name_length, 1.2 + 0.15 * min(max_name_length, 24)]
    figure.set_size_inches(sum(panel_widths), 6)
    axes, table_axes = figure.subplots(1, 2, width_ratios=panel_widths)

    residuals = unit_vectors - reference_cosines[:, None] * unit_vectors[reference_index]
    angle_signs = np.where(project_onto_principal_axes(residuals)[:, 0] < 0, -1, 1)
    angles = np.arccos(reference_cosines) * angle_signs
    endpoints = np.stack([np.cos(angles), np.sin(angles)], 1)
    min_x, min_y = np.minimum(endpoints.min(axis=0), 0) - 0.15
    max_x, max_y = np.maximum(endpoints.max(axis=0), 0) + 0.15
    label_margin = 0.02 * max_name_length + 0.3
    if min_x < -0.2:
        min_x -= label_margin
    axes.set(
        aspect="equal", xlim=(min_x, max_x + label_margin), ylim=(min(min_y, -0.4), max(max_y, 0.4))
    )
    axes.add_patch(Arc((0, 0), 2, 2, color="#d3d7dd", linestyle="--"))
    arc_radii = 0.2 + 0.55 * np.abs(angles).argsort().argsort() / len(names)
    for endpoint, angle, radius, color in zip(
        endpoints, np.degrees(angles), arc_radii, CATEGORICAL_PALETTE, strict=False
    ):
        arrow_style = {"arrowstyle": "-|>", "color": color, "lw": 2, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", endpoint, (0, 0), arrowprops=arrow_style | {"mutation_scale": 18})
        start_angle, end_angle = sorted([0, angle])
        axes.add_patch(
            Arc((0, 0), 2 * radius, 2 * radius, theta1=start_angle, theta2=end_angle, ec=color)
        )
    axes.set_axis_off()

    _draw_cosine_table(table_axes, names, cosines)
    caption = f"Each arrow is drawn at its exact angle to {reference_name}."
    figure.supxlabel(caption, color=MUTED_TEXT_COLOR, size=9)
    label_texts = [
        f"{name}\ncos {cosine:z.2f}" for name, cosine in zip(names, reference_cosines, strict=True)
    ]
    label_texts[reference_index] = reference_name
    labels = [
        PointLabel(text, font_size=11, color=color)
        for text, color in zip(label_texts, CATEGORICAL_PALETTE, strict=False)
    ]
    draw_labels(axes, endpoints, labels, required_count=len(names), prefer_outward=True)


def _draw_cosine_table(axes: Axes, names: list[str], cosines: FloatArray) -> None:
    index_pairs = sorted(combinations(range(len(names)), 2), key=lambda pair: -cosines[pair])
    heading = "Cosines" if len(index_pairs) <= _MAX_LISTED_PAIRS else "Highest cosines"
    axes.text(0, 1, heading, color=MUTED_TEXT_COLOR)
    for line_number, (i, j) in enumerate(index_pairs[:_MAX_LISTED_PAIRS], 1):
        line = (
            f"{cosines[i, j]:z.3f}   {format_label(names[i], 24)}  |  {format_label(names[j], 24)}"
        )
        axes.text(0, 1 - line_number / (_MAX_LISTED_PAIRS + 1), line)
    axes.set_axis_off()


def draw_loss_curve(figure: Figure, losses: Sequence[float]) -> None:
    """Draw the mean training loss of each epoch."""
    figure.set_size_inches(7, 4.2)
    axes = figure.add_subplot()
    epoch_count, color = len(losses), CATEGORICAL_PALETTE[0]
    marker = "o" if epoch_count <= 50 else ""
    axes.plot(range(1, epoch_count + 1), losses, color=color, lw=2, marker=marker, ms=5)
    axes.annotate(
        f"{losses[-1]:.4g}",
        (epoch_count, losses[-1]),
        xytext=(0, 8),
        textcoords="offset points",
        ha="center",
        color=color,
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel="training loss")
    axes.grid(axis="y", color="#e8ebef")
    axes.spines[["top", "right"]].set_visible(False)


def _hide_spines_and_ticks(axes: "Axes | SecondaryAxis") -> None:
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _hide_outline(colorbar: Colorbar) -> None:
    colorbar.ax.spines["outline"].set_visible(False)
