"""`kinvec.explore`: a self-contained HTML page with an interactive scatter plot and queries."""

import hashlib
import json
import logging
from base64 import b64encode
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from string import Template

import numpy as np

from kinvec.formats.load import resolve_model
from kinvec.io.tabular.sources import TableSource, is_path
from kinvec.model.model import Model
from kinvec.model.thumbnails import get_thumbnails
from kinvec.storage.atomic import check_output_path, write_atomically
from kinvec.typing import StrPath
from kinvec.validation import require_extra
from kinvec.visualization.color_column import read_color_column
from kinvec.visualization.colors import assign_color_groups
from kinvec.visualization.map_config import ColorSource, MapConfig
from kinvec.visualization.payload import (
    PagePayload,
    PayloadArray,
    build_query_payload,
    get_basket_mode,
    to_typed_array,
)
from kinvec.visualization.projection import project_rows, sample_rows

_SCRIPT_FILENAMES = (  # in dependency order
    "data.js",
    "scorers.js",
    "queries.js",
    "canvas_points.js",
    "label_overlay.js",
    "scatter_plot.js",
    "autocomplete.js",
    "query_panel.js",
)
_VALUES_PER_CHUNK = 3 << 20  # per script element, because browsers limit the length of a string
_DEFAULT_POINT_COUNT = 50_000
_DEFAULT_SERVED_POINT_COUNT = 20_000  # a served page is rendered during its first request
_MAX_THUMBNAIL_COUNT = 20_000
_DEFAULT_TITLE = "kinvec"

_logger = logging.getLogger("kinvec")


def explore(
    model: Model | StrPath,
    path: StrPath,
    *,
    color: ColorSource | None = None,
    table: TableSource | None = None,
    id: str | None = None,
    method: str | None = None,
    points: int | None = None,
    title: str = _DEFAULT_TITLE,
    seed: int = 0,
) -> None:
    """Write an HTML page that plots and queries a model, and makes no network request.

    The page embeds every key, label and vector, so its results equal those of exact search even
    if the plot is a sample. It contains no users, interaction histories or file paths.

    Args:
        model: A model, or the path of a model or vector file.
        path: The output file, or `"-"` for standard output.
        color: The name of a catalog attribute or of a column of `table`, or a mapping from keys to
            values. By default, 200 or more points are colored by k-means cluster.
        table: A table file or data frame with the `color` column, joined by key or else by label.
        id: The key column of `table`. Inferred by default.
        method: The projection, `"tsne"` or `"pca"`. The default is t-SNE from 30 points.
        points: The maximum number of plotted points, up to 500,000. The default is 50,000.
        title: The page title.
        seed: The random seed of the projection.

    Raises:
        InputError: An argument is invalid, `path` is also an input, or the vectors exceed 300 MB.
        MissingExtraError: The `plot` extra is not installed.
    """
    input_paths = [source for source in (model, table) if is_path(source)]
    check_output_path(path, input_paths)
    config = MapConfig(color, table, id, method, points, seed)
    html_fragments = _iter_html_fragments(resolve_model(model), config, title, is_served=False)
    with write_atomically(path) as file:
        file.writelines(fragment.encode(errors="backslashreplace") for fragment in html_fragments)


def render_page(model: Model, is_served: bool = False, config: MapConfig | None = None) -> str:
    """Return the explorer HTML for `model`. With `is_served`, the page queries its server."""
    return "".join(_iter_html_fragments(model, config or MapConfig(), _DEFAULT_TITLE, is_served))


def _iter_html_fragments(
    model: Model, config: MapConfig, title: str, is_served: bool
) -> Iterator[str]:
    with require_extra("plot", "The explorer"):
        from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

    payload, description = _build_page_payload(model, config, is_served)
    scripts = [get_plotlyjs(), "\n".join(map(_read_asset, _SCRIPT_FILENAMES))]
    yield Template(_read_asset("page.html")).substitute(
        policy=_build_content_security_policy(scripts, is_served),
        style=_read_asset("page.css"),
        title=escape(title),
        description=description,
    )
    metadata_json = json.dumps(payload.metadata, ensure_ascii=False, separators=(",", ":"))
    metadata_json = metadata_json.replace("<", "\\u003c")  # so that no key can close the element
    yield f'<script type="application/json" id="metadata">{metadata_json}</script>\n'
    for name, array in payload.arrays.items():
        yield from _iter_array_elements(name, array)
    for script in scripts:
        yield f"<script>{script}</script>\n"


def _build_page_payload(
    model: Model, config: MapConfig, is_served: bool
) -> tuple[PagePayload, str]:
    """Return the data that the page embeds, and the description for its header."""
    metadata, arrays = PagePayload({}, {}) if is_served else build_query_payload(model)
    point_count = config.points
    if point_count is None:
        point_count = _DEFAULT_SERVED_POINT_COUNT if is_served else _DEFAULT_POINT_COUNT
    plotted_rows, sample_description = sample_rows(model, point_count)
    color_column = read_color_column(model, plotted_rows, config)
    _logger.info("Projecting %s.", sample_description)
    if model.info.get("kind") == "users":
        _logger.warning("This page contains user ids. Restrict access to it.")
    projection = project_rows(model, plotted_rows, config.method, config.seed)
    color_groups = assign_color_groups(model, projection, color_column)

    # A served page embeds only the plotted keys, so its row indices are relative to those.
    embedded_rows = plotted_rows.tolist() if is_served else list(range(len(model)))
    arrays["plottedRows"] = np.arange(len(plotted_rows)) if is_served else plotted_rows
    arrays["coordinates"] = projection.coordinates
    arrays["groupIndices"] = color_groups.group_indices
    key_resolver = model.key_resolver
    metadata |= {
        "isServed": is_served,
        "hasAllKeys": len(embedded_rows) == len(model),
        "keys": model.dictionary.get_keys(embedded_rows),
        "labels": key_resolver.get_labels(embedded_rows) if key_resolver.has_labels else None,
        "dimension": model.info["dim"],
        "isSparse": model.is_sparse,
        "basketMode": get_basket_mode(model),
        "legend": {
            "title": color_groups.title,
            "names": color_groups.names,
            "colors": color_groups.colors,
        },
        "thumbnails": _encode_thumbnails(model, plotted_rows.tolist(), embedded_rows),
    }
    description = f"{projection.method_name} projection of {sample_description}."
    if len(plotted_rows) < len(model):
        description += " Queries search all keys."
    return PagePayload(metadata, arrays), description


def _iter_array_elements(name: str, array: PayloadArray) -> Iterator[str]:
    """Yield `array` as base64 chunks in script elements, which page/data.js decodes."""
    array_type, flat_values = to_typed_array(array)
    html_attributes = f'type="text/plain" data-array="{name}" data-type="{array_type}"'
    html_attributes += f' data-length="{len(flat_values)}"'
    for offset in range(0, max(len(flat_values), 1), _VALUES_PER_CHUNK):
        base64_text = b64encode(flat_values[offset : offset + _VALUES_PER_CHUNK].data).decode()
        yield f'<script {html_attributes} data-offset="{offset}">{base64_text}</script>\n'


def _encode_thumbnails(
    model: Model, plotted_rows: list[int], embedded_rows: list[int]
) -> list[str] | None:
    """Return a base64 JPEG for each of `embedded_rows`, or None if the model has no thumbnails.

    Above `_MAX_THUMBNAIL_COUNT` rows, only the first `plotted_rows` get a non-empty string.
    """
    is_truncated = len(embedded_rows) > _MAX_THUMBNAIL_COUNT
    rows = plotted_rows[:_MAX_THUMBNAIL_COUNT] if is_truncated else embedded_rows
    thumbnails_by_row = dict(zip(rows, get_thumbnails(model, rows), strict=True))
    if not any(thumbnails_by_row.values()):
        if model.info.get("kind") == "images":
            _logger.warning("The model has no thumbnails. `kinvec train images` stores them.")
        return None
    if is_truncated:
        _logger.info("The page embeds at most %s thumbnails.", f"{_MAX_THUMBNAIL_COUNT:,}")
    return [b64encode(thumbnails_by_row.get(row, b"")).decode() for row in embedded_rows]


def _read_asset(filename: str) -> str:
    return (files("kinvec.visualization") / "page" / filename).read_text("utf-8")


def _build_content_security_policy(scripts: list[str], is_served: bool) -> str:
    """Return a policy that allows only `scripts`, and same-origin requests only if `is_served`."""
    script_digests = (
        b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts
    )
    script_sources = " ".join(f"'sha256-{digest}'" for digest in script_digests)
    directives = [
        "default-src 'none'",
        f"script-src {script_sources} 'unsafe-eval'",  # Plotly's WebGL renderer requires eval
        "style-src 'unsafe-inline'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
    ]
    if is_served:
        directives.append("connect-src 'self'")
    return "; ".join(directives)
