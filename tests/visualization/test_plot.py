"""Static plots: their data, colors, labels, fonts and errors."""

import logging
import sys
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

import kinvec
from kinvec.errors import InputError
from kinvec.visualization.color_column import ColorColumn, read_color_column
from kinvec.visualization.colors import assign_color_groups
from kinvec.visualization.map_config import MapConfig
from kinvec.visualization.projection import project_rows, sample_rows
from tests.support.markup_keys import MARKUP_KEYS


@pytest.fixture
def plot_model():
    pytest.importorskip("matplotlib")
    return kinvec.plot


@pytest.fixture(scope="module")
def clustered_model():
    """A model in which key i belongs to cluster i % 4."""
    rng = np.random.default_rng(0)
    return kinvec.Model(range(240), np.tile(np.eye(4, 16), (60, 1)) + rng.normal(0, 0.1, (240, 16)))


def get_figure_texts(figure):
    return [
        text_artist.get_text()
        for text_artist in figure.findobj(lambda artist: hasattr(artist, "get_text"))
    ]


def get_row_labels(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def get_image_values(figure):
    return figure.axes[0].images[0].get_array()


def normalize_vector(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize(
    "key_arguments",
    [
        {"keys": ["king", "man", "woman", "king - man + woman", "queen"]},
        {"keys": "king-man+woman"},
        {"plus": ["king", "woman"], "minus": "man"},
    ],
)
def test_heatmap_shows_operands_sum_and_nearest_neighbor(plot_model, toy_model, key_arguments):
    figure = plot_model(toy_model, kind="heatmap", **key_arguments)
    assert get_row_labels(figure) == ["king", "man", "woman", "king − man + woman", "queen"]
    unit_vectors = {key: normalize_vector(toy_model[key]) for key in toy_model.keys[:4]}
    analogy_operands = [unit_vectors[key] for key in ("king", "man", "woman")]
    unit_sum = normalize_vector(analogy_operands[0] - analogy_operands[1] + analogy_operands[2])
    expected = [*analogy_operands, unit_sum, unit_vectors["queen"]]
    np.testing.assert_allclose(get_image_values(figure), expected, atol=1e-6)
    expected_cosine = toy_model.analogy(["king", "woman"], ["man"]).scores[0]
    assert f"{expected_cosine:.2f}" in get_figure_texts(figure)


def test_matrix_values_equal_model_similarities(plot_model, toy_model):
    actual = get_image_values(plot_model(toy_model, kind="matrix", keys=toy_model.keys))
    expected = [
        [toy_model.similarity(column_key, row_key) for column_key in toy_model]
        for row_key in toy_model
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_arrow_angles_match_cosine_similarities(plot_model, toy_model):
    keys = ["king", "queen", "man", "apple"]
    figure = plot_model(toy_model, kind="arrows", keys=keys)
    arrow_endpoints = np.array(
        [annotation.xy for annotation in figure.axes[0].texts if annotation.arrow_patch]
    )
    expected_cosines = [toy_model.similarity("king", key) for key in keys]
    assert arrow_endpoints @ arrow_endpoints[0] == pytest.approx(expected_cosines, abs=1e-3)
    for left_key, right_key in combinations(keys, 2):
        cosine = toy_model.similarity(left_key, right_key)
        assert f"{cosine:.3f}   {left_key}  |  {right_key}" in get_figure_texts(figure)


def test_loss_curve_plots_recorded_losses(plot_model, topic_sentences):
    model = kinvec.train_text(topic_sentences[:500], epochs=3, dim=8)
    assert list(plot_model(model, kind="loss").axes[0].lines[0].get_ydata()) == model.info["loss"]


def test_sparse_model_plots_show_terms_and_attributes(plot_model):
    catalog = {"id": list("abcd"), "text": ["red fox", "red hen", "blue jay", "blue tit"]}
    model = kinvec.train_catalog(
        catalog | {"Kind": list("xxyy")}, id="id", text="text", attribute="Kind"
    )
    heatmap_figure = plot_model(model, kind="heatmap", keys=["a", "c"])
    assert {"red", "fox", "jay"} <= set(get_figure_texts(heatmap_figure))
    assert {"Kind", "x", "y", "a", "d"} <= set(get_figure_texts(plot_model(model, color="kind")))
    assert "red" in model._repr_html_()
    with pytest.raises(InputError, match="tfidf is not trained in epochs"):
        plot_model(model, kind="loss")


@pytest.mark.parametrize("method", ["pca", "tsne"])
def test_projection_preserves_clusters_and_is_deterministic(clustered_model, method):
    pytest.importorskip("openTSNE")
    projection = project_rows(clustered_model, np.arange(240), method, 0)
    coordinates = projection.coordinates
    centroids = np.array([coordinates[i::4].mean(axis=0) for i in range(4)])
    nearest_clusters = np.linalg.norm(coordinates[:, None] - centroids, axis=2).argmin(axis=1)
    assert np.mean(nearest_clusters == np.arange(240) % 4) > (0.99 if method == "tsne" else 0.7)
    repeated_projection = project_rows(clustered_model, np.arange(240), method, 0)
    np.testing.assert_array_equal(coordinates, repeated_projection.coordinates)
    group_indices = assign_color_groups(clustered_model, projection, None).group_indices
    for group_index in set(group_indices):
        assert len(set(np.flatnonzero(group_indices == group_index) % 4)) == 1


@pytest.mark.parametrize("matrix", [np.ones((1, 3)), np.ones((40, 3)), np.arange(-20, 20)[:, None]])
def test_degenerate_matrices_have_finite_coordinates(plot_model, matrix):
    pytest.importorskip("openTSNE")
    figure = plot_model(kinvec.Model(range(len(matrix)), matrix), labels=3)
    assert np.isfinite(figure.axes[0].collections[0].get_offsets()).all()


def test_sample_selects_most_frequent_nonzero_vectors():
    arrays = {"vectors": np.array([[1], [0], [2], [3]], "f4")}
    model = kinvec.Model.from_arrays(kinvec.Dictionary("abcd", [1, 9, 5, 7]), arrays, {})
    rows, description = sample_rows(model, 2)
    assert (rows.tolist(), description) == ([3, 2], "a sample of 2 of 4 keys (most frequent)")


def test_map_uses_table_colors_and_nonoverlapping_labels(plot_model, clustered_model, write_file):
    from matplotlib.colors import to_hex

    genres = ["Drama", "Drama|Horror", "Comedy|Drama", "Comedy"]
    lines = [f'{i}.0,"Film, {i}",{genres[i % 4]}' for i in range(300, 0, -1)]
    table_path = write_file("\n".join(["movieId,title,genres", *lines]), "movies.csv")
    figure = plot_model(
        clustered_model, keys=[5, 9], points=240, color="genres", table=table_path, method="pca"
    )
    axes = figure.axes[0]
    legend_entries = zip(axes.get_legend().texts, axes.get_legend().legend_handles, strict=True)
    genre_by_color = {
        handle.get_color(): text_artist.get_text() for text_artist, handle in legend_entries
    }
    actual = [genre_by_color[to_hex(color)] for color in axes.collections[0].get_facecolors()[::-1]]
    keys = [5, 9, *(i for i in range(240) if i not in (5, 9))]
    expected = [["Drama", "Horror", "Comedy", "Comedy"][i % 4] if i else "(no value)" for i in keys]
    assert actual == expected
    assert [label.get_text() for label in axes.texts][:2] == ["5", "9"]
    assert len(axes.texts) > 10
    label_boxes = [label.get_window_extent() for label in axes.texts]
    assert not any(box.overlaps(other_box) for box, other_box in combinations(label_boxes, 2))


def test_numeric_values_are_binned_and_rare_categories_merged(clustered_model):
    projection = project_rows(clustered_model, np.arange(240), "pca", 0)
    year_column = ColorColumn("year", ["NA", *map(str, range(1781, 2020))])
    year_groups = assign_color_groups(clustered_model, projection, year_column)
    assert year_groups.names[0] == "1781 to 1814"
    assert year_groups.names[-2:] == ["1985 to 2019", "(no value)"]
    assert (np.diff(year_groups.group_indices[1:]) >= 0).all()
    category_column = ColorColumn("", [f"['v{min(i, 20)}']" for i in range(240)])
    group_names = assign_color_groups(clustered_model, projection, category_column).names
    assert (group_names[0], group_names[-1], len(group_names)) == ("v20", "(other)", 13)


def test_color_table_is_joined_by_id(clustered_model, write_file):
    headerless_config = MapConfig(table=write_file("0 a\n1 b\n"))
    color_column = read_color_column(clustered_model, np.array([1, 0, 2]), headerless_config)
    assert color_column.values == ["b", "a", None]
    disjoint_config = MapConfig(color="kind", table={"id": ["x"], "kind": ["y"]})
    with pytest.raises(InputError, match="No model key has a `color` value"):
        read_color_column(clustered_model, np.arange(240), disjoint_config)


@pytest.mark.parametrize("kind", ["map", "heatmap", "arrows", "matrix"])
def test_markup_in_keys_is_rendered_literally(plot_model, tmp_path, kind):
    model = kinvec.Model(MARKUP_KEYS, np.random.default_rng(0).normal(size=(len(MARKUP_KEYS), 5)))
    color = {key: key for key in MARKUP_KEYS} if kind == "map" else None
    svg_path = tmp_path / "a.svg"
    figure = plot_model(model, svg_path, kind=kind, keys=MARKUP_KEYS, title="$\\frac$", color=color)
    first_lines = {figure_text.partition("\n")[0] for figure_text in get_figure_texts(figure)}
    assert {*MARKUP_KEYS[1:-1], "\\x1b[2J"} <= first_lines
    assert not any("script" in node.tag for node in ElementTree.parse(svg_path).iter())
    figure.savefig(tmp_path / "later.png", dpi=20)  # raises if the title is parsed as math text


def test_key_containing_operator_is_valid_operand(plot_model):
    model = kinvec.Model(["a - b", "a", "b", "c"], np.eye(4))
    figure = plot_model(model, kind="heatmap", keys=["a - b + c", "b - a"])
    expected = np.array([[1, 0, 0, 1], [0, -1, 1, 0]]) / 2**0.5
    np.testing.assert_allclose(get_image_values(figure), expected, atol=1e-6)


def test_sum_label_truncates_each_operand_and_keys_accepts_hits(plot_model):
    model = kinvec.Model(["a" * 60, "b" * 60, "c"], np.eye(3))
    figure = plot_model(model, kind="heatmap", plus="a" * 60, minus="b" * 60)
    assert get_row_labels(figure)[2] == "a" * 12 + "… − " + "b" * 12 + "…"
    hits = model.analogy(model.keys[:2])
    assert get_row_labels(plot_model(model, kind="matrix", keys=hits)) == ["c"]


def test_chinese_labels_use_fallback_font(plot_model, caplog):
    from kinvec.visualization import fonts

    font_paths = (font_entry.fname for font_entry in fonts._iter_installed_fonts())
    if not any(fonts._find_supported_characters(path, {"猫"}) for path in font_paths):
        pytest.skip("no Chinese font is installed")
    images = [plot_model(kinvec.Model([key], [[1]]), kind="matrix")._repr_png_() for key in "猫狗"]
    assert images[0] != images[1]  # two missing-glyph boxes would be identical
    assert not caplog.records


def test_missing_glyph_warning_names_font_package(plot_model, caplog, monkeypatch):
    monkeypatch.setattr("kinvec.visualization.fonts._iter_installed_fonts", lambda: iter([]))
    with caplog.at_level(logging.WARNING):
        plot_model(kinvec.Model(["猫"], [[1]]), kind="matrix")
    assert ["fonts-noto-cjk" in message for message in caplog.messages] == [True]


def test_plot_command_writes_png_and_svg(plot_model, run_cli, toy_model, tmp_path):
    toy_model.save(model_path := tmp_path / "toy.kinvec")
    for filename, magic_bytes in (("a.png", b"\x89PNG"), ("a.svg", b"<?xml")):
        output_path = tmp_path / filename
        result = run_cli("plot", model_path, "--kind", "arrows", "king", "queen", "-o", output_path)
        assert (result.exit_code, result.stdout) == (0, "")
        assert output_path.read_bytes().startswith(magic_bytes)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["kinng"], "Similar keys: 'king'"),
        (["king - mann", "--kind", "heatmap"], "'mann' is not in the model"),
        (["king - man", "queen"], "not the sum"),
        (["nothing", "--kind", "arrows"], "zero vector"),
        (["nothing", "king"], "zero vector"),
        (["king"] * 13 + ["--kind", "arrows"], "at most 12 keys; got 13"),
        (["--kind", "loss"], "the model stores only vectors"),
        (["--kind", "matrix", "--color", "genre"], "--color has no effect"),
        (["--color", "genre"], "with --table"),
        (["king", "man", "--method", "tsne"], "at least 5 points"),
        (["--font", "nowhere.ttf"], "--font must be a font file"),
        (["-o", "a.txt"], ".png, .svg"),
    ],
)
def test_invalid_arguments_fail_without_output(
    plot_model, run_cli, toy_model, tmp_path, arguments, expected_message
):
    toy_model.save(model_path := tmp_path / "toy.kinvec")
    result = run_cli("plot", model_path, "-o", tmp_path / "a.png", *arguments)
    assert result.exit_code == 1
    assert expected_message in result.stderr
    assert list(tmp_path.iterdir()) == [model_path]


@pytest.mark.parametrize("command", ["plot", "explore"])
def test_missing_extra_error_lists_packages(run_cli, toy_model, tmp_path, monkeypatch, command):
    toy_model.save(model_path := tmp_path / "toy.kinvec")
    monkeypatch.delitem(sys.modules, "kinvec.visualization.figures", raising=False)
    for module_name in ("matplotlib", "plotly", "plotly.offline"):
        monkeypatch.setitem(sys.modules, module_name, None)
    result = run_cli(command, model_path, "-o", tmp_path / "a.png")
    assert "pip install matplotlib openTSNE plotly" in result.stderr


@pytest.mark.parametrize(("function_name", "filename"), [("plot", "m.png"), ("explore", "m.html")])
def test_unknown_keyword_argument_is_rejected(toy_model, tmp_path, function_name, filename):
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour'"):
        getattr(kinvec, function_name)(toy_model, tmp_path / filename, colour="genre")
