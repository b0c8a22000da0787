"""Construction of a Matplotlib figure of each plot kind from a model."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from typing import BinaryIO, NamedTuple

import numpy as np
from matplotlib import rc_context, rcParams
from matplotlib.figure import Figure

from kinvec.errors import InputError
from kinvec.model.html_repr import get_display_names
from kinvec.model.model import Model
from kinvec.model.sparse_model import SparseModel
from kinvec.model.thumbnails import get_thumbnails
from kinvec.typing import FloatArray, Int64Array, StrPath
from kinvec.validation import check_integer
from kinvec.visualization import charts
from kinvec.visualization.color_column import read_color_column
from kinvec.visualization.colors import assign_color_groups
from kinvec.visualization.fonts import format_label, select_font_families
from kinvec.visualization.key_expressions import NamedVector, resolve_expressions
from kinvec.visualization.map_config import MapConfig
from kinvec.visualization.projection import project_rows, sample_rows
from kinvec.visualization.scatter_plot import draw_scatter_plot

_DEFAULT_KEY_COUNTS = {"heatmap": 12, "matrix": 12, "arrows": 4}
_DEFAULT_POINT_COUNT = 5_000
_DEFAULT_LABEL_COUNT = 60
_MAX_LABEL_CANDIDATES = 3_000  # points that are considered for a label or thumbnail
_MAX_HEATMAP_TERMS = 50
_METADATA_WITHOUT_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


class _PreparedPlot(NamedTuple):
    """The strings whose glyphs the fonts must contain, and the plot's drawing callback."""

    texts: list[str]
    draw_plot: Callable[[Figure], None]


class NotebookFigure(Figure):
    """A Matplotlib figure that Jupyter displays without pyplot."""

    def write_image(self, file: BinaryIO, image_format: str, dpi: int = 150) -> None:
        """Write the figure to `file` without a timestamp, so that the output is reproducible."""
        metadata = _METADATA_WITHOUT_DATE.get(image_format)
        with _apply_plot_style():
            self.savefig(file, format=image_format, dpi=dpi, metadata=metadata, bbox_inches="tight")

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.write_image(buffer, "png", dpi=100)
        return buffer.getvalue()


def create_figure(
    model: Model,
    kind: str,
    vectors: list[NamedVector],
    *,
    title: str,
    font: StrPath | None,
    map_config: MapConfig,
    label_count: int | None,
) -> NotebookFigure:
    """Draw the plot of `kind`. `map_config` and `label_count` apply only to the kind "map"."""
    if kind == "map":
        prepared_plot = _prepare_scatter_plot(model, vectors, map_config, label_count)
    elif kind == "loss":
        prepared_plot = _prepare_loss_curve(model)
    else:
        prepared_plot = _prepare_vector_chart(model, kind, vectors)
    title = format_label(title, 120)
    font_families = select_font_families([title, *prepared_plot.texts], font)
    with _apply_plot_style():
        rcParams["font.family"] = font_families
        figure = NotebookFigure(layout="constrained")
        if title:
            figure.suptitle(title, size=14)
        prepared_plot.draw_plot(figure)
    return figure


@contextmanager
def _apply_plot_style() -> Iterator[None]:
    """Disable math text and font warnings in the block, and restore `rcParams` after it.

    `select_font_families` reports missing glyphs once instead.
    """
    font_logger = logging.getLogger("matplotlib.font_manager")
    previous_level = font_logger.level
    style_context = rc_context(
        {
            "text.parse_math": False,
            "text.usetex": False,
            "axes.formatter.use_mathtext": False,
            "svg.fonttype": "path",  # renders identically where the font is not installed
            "svg.hashsalt": "kinvec",
        }
    )
    with style_context, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        font_logger.setLevel(logging.ERROR)  # it logs each family without a regular-weight face
        try:
            yield
        finally:
            font_logger.setLevel(previous_level)


def _prepare_loss_curve(model: Model) -> _PreparedPlot:
    if not model.info.get("loss"):
        if "data" in model.info:
            method = model.info.get("settings", {}).get("method") or model.info.get("kind")
            reason = f"{method} is not trained in epochs"
        else:
            reason = "the model stores only vectors"
        raise InputError(f"`kind='loss'` requires a recorded training loss, but {reason}.")
    return _PreparedPlot([], partial(charts.draw_loss_curve, losses=model.info["loss"]))


def _prepare_vector_chart(model: Model, kind: str, vectors: list[NamedVector]) -> _PreparedPlot:
    """Prepare a heatmap, matrix or arrow diagram of `vectors`, or by default of frequent keys."""
    if not vectors:
        rows, _ = sample_rows(model, _DEFAULT_KEY_COUNTS[kind])
        vectors = resolve_expressions(model, model.dictionary.get_keys(rows.tolist()))
    display_names = [format_label(vector.name) for vector in vectors]
    unit_vectors = np.stack([vector.unit_vector for vector in vectors])
    sum_index = next((i for i, vector in enumerate(vectors) if vector.is_sum), None)
    if kind == "heatmap":
        return _prepare_heatmap(model, display_names, unit_vectors, sum_index)
    if kind == "matrix":
        return _PreparedPlot(
            display_names,
            partial(charts.draw_similarity_matrix, names=display_names, unit_vectors=unit_vectors),
        )
    if zero_vector_names := [vector.name for vector in vectors if not vector.unit_vector.any()]:
        raise InputError(
            f"`kind='arrows'` requires nonzero vectors, but {zero_vector_names[0]!r} is a "
            "zero vector."
        )
    draw_plot = partial(
        charts.draw_arrows,
        names=display_names,
        unit_vectors=unit_vectors,
        reference_index=sum_index or 0,
    )
    return _PreparedPlot(display_names, draw_plot)


def _prepare_heatmap(
    model: Model, display_names: list[str], unit_vectors: FloatArray, sum_index: int | None
) -> _PreparedPlot:
    cosines_to_sum = []
    if sum_index is not None:
        cosines_to_sum = charts.compute_cosine_matrix(unit_vectors)[sum_index].tolist()
    terms = []
    if isinstance(model, SparseModel):
        # Select the highest-weighted terms, grouped by the vector in which each peaks.
        term_indices = np.argsort(-np.abs(unit_vectors).sum(axis=0), kind="stable")[
            :_MAX_HEATMAP_TERMS
        ]
        term_indices = term_indices[
            np.argsort(unit_vectors[:, term_indices].argmax(axis=0), kind="stable")
        ]
        unit_vectors = unit_vectors[:, term_indices]
        terms = [format_label(term, 24) for term in model.terms.get_keys(term_indices.tolist())]
    draw_plot = partial(
        charts.draw_heatmap,
        names=display_names,
        unit_vectors=unit_vectors,
        cosines_to_sum=cosines_to_sum,
        terms=terms,
    )
    return _PreparedPlot(display_names + terms, draw_plot)


def _prepare_scatter_plot(
    model: Model, vectors: list[NamedVector], config: MapConfig, label_count: int | None
) -> _PreparedPlot:
    if sum_names := [vector.name for vector in vectors if vector.is_sum]:
        raise InputError(
            f"With `kind='map'`, each of `keys` must be a single key, not the sum "
            f"{sum_names[0]!r}. Pass `kind='arrows'`."
        )
    if label_count is None:
        label_count = _DEFAULT_LABEL_COUNT
    label_count = check_integer("labels", label_count, 0, _MAX_LABEL_CANDIDATES)
    highlighted_rows = list(dict.fromkeys(row for vector in vectors for row in vector.rows))
    if zero_rows := [row for row in highlighted_rows if np.isnan(model.inverse_norms[row])]:
        name = get_display_names(model, zero_rows)[0]
        raise InputError(f"`kind='map'` requires nonzero vectors, but {name!r} has a zero vector.")
    rows, sample_description = _select_plotted_rows(model, highlighted_rows, config.points)
    color_column = read_color_column(model, rows, config)
    logging.getLogger("kinvec").info("Projecting %s.", sample_description)
    projection = project_rows(model, rows, config.method, config.seed)
    color_groups = assign_color_groups(model, projection, color_column)
    color_groups = color_groups._replace(
        title=format_label(color_groups.title), names=list(map(format_label, color_groups.names))
    )
    candidate_rows = rows[: _MAX_LABEL_CANDIDATES if label_count else len(highlighted_rows)]
    display_names = [format_label(name, 30) for name in get_display_names(model, candidate_rows)]
    draw_plot = partial(
        draw_scatter_plot,
        projection=projection,
        groups=color_groups,
        names=display_names,
        thumbnails=get_thumbnails(model, candidate_rows.tolist()),
        highlighted_count=len(highlighted_rows),
        max_optional_labels=label_count,
        caption=f"{projection.method_name} projection of {sample_description}",
    )
    return _PreparedPlot([*display_names, color_groups.title, *color_groups.names], draw_plot)


def _select_plotted_rows(
    model: Model, highlighted_rows: list[int], point_count: int | None
) -> tuple[Int64Array, str]:
    """Return `highlighted_rows` followed by a sample of other rows, and a description.

    The sample is omitted if there are highlighted rows and `point_count` is None.
    """
    rows = np.array(highlighted_rows, np.intp)
    if highlighted_rows and point_count is None:
        return rows, f"{len(rows):,} of {len(model):,} keys"
    sampled_rows, sample_description = sample_rows(
        model, _DEFAULT_POINT_COUNT if point_count is None else point_count
    )
    rows = np.append(rows, sampled_rows[~np.isin(sampled_rows, rows)])
    if len(rows) > len(sampled_rows):
        sample_description += f", and {len(rows) - len(sampled_rows):,} more"
    return rows, sample_description
