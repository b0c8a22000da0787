"""`kinvec.plot`: static plots of a model as PNG, SVG or PDF."""

from pathlib import Path
from typing import TYPE_CHECKING

from kinvec.errors import InputError
from kinvec.formats.load import resolve_model
from kinvec.io.tabular.sources import TableSource
from kinvec.model.model import Model
from kinvec.model.query_options import Keys, to_key_list
from kinvec.storage.atomic import check_output_path, write_atomically
from kinvec.storage.stdout import is_stdout
from kinvec.typing import StrPath
from kinvec.validation import check_choice, drop_none, reject_unused_options, require_extra
from kinvec.visualization import MAX_KEYS_BY_PLOT_KIND
from kinvec.visualization.key_expressions import resolve_expressions
from kinvec.visualization.map_config import ColorSource, MapConfig

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_IMAGE_SUFFIXES = (".png", ".svg", ".pdf")


def plot(
    model: Model | StrPath,
    path: StrPath | None = None,
    *,
    kind: str = "map",
    keys: Keys = (),
    plus: Keys = (),
    minus: Keys = (),
    title: str | None = None,
    font: StrPath | None = None,
    color: ColorSource | None = None,
    table: TableSource | None = None,
    id: str | None = None,
    method: str | None = None,
    points: int | None = None,
    labels: int | None = None,
    seed: int | None = None,
) -> "Figure":
    """Plot a model's embeddings or training loss, and optionally save the image.

    `color`, `table`, `id`, `method`, `points`, `labels` and `seed` apply only to `kind="map"`.

    Args:
        model: A model, or the path of a model or vector file.
        path: The output file. Its suffix, `.png`, `.svg` or `.pdf`, selects the format; `"-"`
            writes SVG to standard output. If None, no file is written.
        kind: `"map"` (a 2-D scatter plot, up to 500 keys), `"heatmap"` (one row per unit vector,
            up to 200), `"arrows"` (angles between vectors, up to 12), `"matrix"` (pairwise cosine
            similarities, up to 200) or `"loss"` (the training loss by epoch).
        keys: The keys or labels to plot; by default the most frequent keys. Except in a map, an
            entry can be an expression of unit vectors, such as `"king - man + woman"`. A single
            expression is plotted with its terms and its nearest neighbor.
        plus: The keys to add in one additional expression.
        minus: The keys to subtract in that expression.
        title: The figure title.
        font: A font file or installed font name. Other installed fonts supply missing glyphs.
        color: The name of a catalog attribute or of a column of `table`, or a mapping from keys to
            values. By default, 200 or more points are colored by k-means cluster.
        table: A table file or data frame with the `color` column, joined by key or else by label.
        id: The key column of `table`. Inferred by default.
        method: The projection, `"tsne"` or `"pca"`. The default is t-SNE from 30 points.
        points: The maximum number of sampled points, up to 500,000. The default is 5,000, or no
            sample if `keys` is set.
        labels: The maximum number of point labels besides those of `keys`. The default is 60.
        seed: The random seed of the projection. The default is 0.

    Returns:
        The Matplotlib figure, which Jupyter displays without pyplot.

    Raises:
        InputError: An argument is invalid or does not apply to `kind`, or `kind="loss"` and the
            model has no recorded loss.
        UnknownKeyError: A key is not in the model.
        MissingExtraError: The `plot` extra is not installed.
    """
    check_choice("kind", kind, MAX_KEYS_BY_PLOT_KIND)
    if path is not None:
        image_format = _infer_image_format(path)
        check_output_path(path)
    if kind != "map":
        map_options = {"color": color, "table": table, "id": id, "method": method}
        map_options |= {"points": points, "labels": labels, "seed": seed}
        reject_unused_options(drop_none(map_options), f"with `kind={kind!r}`")
    with require_extra("plot", "Plotting"):
        from kinvec.visualization.figures import create_figure

    model = resolve_model(model)
    key_list, plus_keys, minus_keys = map(to_key_list, (keys, plus, minus))
    _check_key_count(kind, len(key_list) + (1 if plus_keys or minus_keys else 0))
    named_vectors = resolve_expressions(model, key_list, plus_keys, minus_keys)
    _check_key_count(kind, len(named_vectors))  # a single expression expands to several vectors
    map_config = MapConfig(color, table, id, method, points, 0 if seed is None else seed)
    figure = create_figure(
        model,
        kind,
        named_vectors,
        title=title or "",
        font=font,
        map_config=map_config,
        label_count=labels,
    )
    if path is not None:
        with write_atomically(path) as file:
            figure.write_image(file, image_format)
    return figure


def _infer_image_format(path: StrPath) -> str:
    suffix = ".svg" if is_stdout(path) else Path(path).suffix.lower()
    if suffix not in _IMAGE_SUFFIXES:
        raise InputError(
            f"`path` must end in one of {', '.join(_IMAGE_SUFFIXES)}; got {str(path)!r}."
        )
    return suffix.removeprefix(".")


def _check_key_count(kind: str, key_count: int) -> None:
    max_key_count = MAX_KEYS_BY_PLOT_KIND[kind]
    if key_count > max_key_count:
        allowed_count = f"at most {max_key_count}" if max_key_count else "no"
        raise InputError(f"`kind={kind!r}` accepts {allowed_count} keys; got {key_count:,}.")
