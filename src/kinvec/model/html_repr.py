"""The notebook representation of a model, and display names for plots."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.model.base import BaseModel
from kinvec.model.html_table import (
    escape_cells,
    escape_text,
    render_bar,
    render_omitted_count,
    render_table,
)
from kinvec.typing import FloatArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_ROWS = 8
_MAX_HEATMAP_CELLS = 128
_MAX_TERMS = 5


def get_display_names(model: BaseModel, rows: Iterable[int]) -> list[str]:
    """Return the label of each of `rows`, or its key if it has no label."""
    row_list = list(map(int, rows))
    keys = model.dictionary.get_keys(row_list)
    if not model.key_resolver.has_labels:
        return keys
    labels = model.key_resolver.get_labels(row_list)
    return [label or key for label, key in zip(labels, keys, strict=True)]


def render_model_html(model: BaseModel, terms: Dictionary | None) -> str:
    """Return the size, type and first rows of `model` as HTML. A sparse model passes `terms`."""
    rows, dim = list(range(min(len(model), _MAX_ROWS))), model.info["dim"]
    columns = {"key": escape_cells(model.dictionary.get_keys(rows))}
    if model.key_resolver.has_labels:
        columns["label"] = escape_cells(model.key_resolver.get_labels(rows))
    if model.dictionary.counts is not None:
        columns["count"] = [f"{key_count:,}" for key_count in model.dictionary.counts[rows]]
    if terms is not None:
        top_terms = (_format_top_terms(model.matrix[[row]], terms) for row in rows)
        columns["top terms"] = escape_cells(top_terms)
    else:
        heading = "vector" if dim <= _MAX_HEATMAP_CELLS else f"vector (first {_MAX_HEATMAP_CELLS})"
        columns[heading] = [
            _render_heatmap(vector[:_MAX_HEATMAP_CELLS] * dim**0.5)
            for vector in model.get_unit_vectors(rows)
        ]
    kind_and_method = model.info.get("kind"), model.info.get("settings", {}).get("method")
    properties = [f"{len(model):,} keys", f"{dim:,} dimensions"]
    properties += [str(name) for name in kind_and_method if name]
    if model.info.get("settings", {}).get("ranker"):
        properties.append("with a ranker")
    title = f"<b>kinvec model</b>: {escape_text(', '.join(properties))}"
    return render_table(title, columns, render_omitted_count(len(model) - len(rows)))


def _format_top_terms(sparse_row: "csr_array", terms: Dictionary) -> str:
    term_indices = sparse_row.indices[np.argsort(-sparse_row.data)[:_MAX_TERMS]]
    return ", ".join(terms.get_keys(term_indices.tolist()))


def _render_heatmap(values: FloatArray) -> str:
    """Return a one-row heatmap of unit-scale `values`: blue if negative and red if positive."""
    intensities = (values / 2.5).clip(-1, 1)[:, None]
    saturated_colors = np.where(intensities > 0, [178, 24, 43], [33, 102, 172])
    colors = (247 + abs(intensities) * (saturated_colors - 247)).astype(np.uint8)
    end_percentages = np.linspace(0, 100, len(values) + 1)[1:]
    color_stops = (
        f"#{color.tobytes().hex()} 0 {end_percentage:.1f}%"
        for color, end_percentage in zip(colors, end_percentages, strict=True)
    )
    return render_bar(320, f"linear-gradient(90deg,{','.join(color_stops)})")
