"""The explorer page: its embedded data, and its behavior in Chromium."""

import base64
import json
import re
import shutil
from io import BytesIO

import numpy as np
import pytest

import kinvec
from kinvec.errors import InputError
from kinvec.model.thumbnails import build_thumbnail_arrays
from kinvec.search.scalar_quantization import QuantizedMatrix
from kinvec.visualization import payload
from kinvec.visualization.explore import explore, render_page
from kinvec.visualization.map_config import MapConfig
from tests.support.server_process import run_server

pytestmark = pytest.mark.slow

pytest.importorskip("plotly")

INJECTION_KEYS = [
    *("<script>window.ran=1</script>", "</script>", "<!--", "$x$", "=1+1", "__proto__", "孙悟空"),
    *('"><img src=x onerror="window.ran=1">', "$title &amp"),
]
CATALOG = {
    "id": [f"p{i}" for i in range(60)],
    "title": [f"Product {i}" for i in range(60)],
    "text": [
        " ".join(f"w{i % 4}x{j}" for j in np.random.default_rng(i).integers(30, size=5 + i))
        for i in range(60)
    ],
}
ANALOGY_INPUTS = ("#analogy-base", "#analogy-minus", "#analogy-plus")


@pytest.fixture(scope="module")
def word_model():
    rng, keys = np.random.default_rng(0), INJECTION_KEYS + [f"w{i}" for i in range(300)]
    vectors = rng.normal(size=(len(keys), 24)) * rng.uniform(0.1, 5, (len(keys), 1))
    vectors[-1] = 0
    return kinvec.Model(keys, vectors)


@pytest.fixture(scope="module")
def image_model():
    """A model in the format of `train images`, with 8 products of 3 images each."""
    pil_image = pytest.importorskip("PIL.Image")
    from kinvec.io.readers.images import encode_thumbnail
    from kinvec.model.content_model import ContentModel
    from kinvec.model.key_resolver import build_label_arrays

    rng, products = np.random.default_rng(0), [f"product{i // 3}" for i in range(24)]
    arrays = {"vectors": rng.normal(size=(24, 8)).astype("f4")} | build_label_arrays(products)
    arrays |= build_thumbnail_arrays(
        [encode_thumbnail(pil_image.new("RGB", (200, 100), (10 * i, 0, 0))) for i in range(24)]
    )
    encoder_spec = {"input": "image", "dim": 8, "weight": 1.0, "encoder": "/home/someone/encoder"}
    info = {"kind": "images", "products": True, "parts": [encoder_spec], "columns": []}
    dictionary = kinvec.Dictionary(f"{product}/{i}.jpg" for i, product in enumerate(products))
    return ContentModel.from_arrays(dictionary, arrays, info)


@pytest.fixture(scope="module")
def browser():
    playwright_api = pytest.importorskip("playwright.sync_api")
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable_path:
        pytest.skip("Chromium is not on PATH")
    with playwright_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture
def page_errors():
    """Yield a list of script errors, CSP violations and requests; assert that it stays empty."""
    errors = []
    yield errors
    assert errors == []


@pytest.fixture
def page(browser, page_errors):
    page = browser.new_page(
        viewport={"width": 1200, "height": 800},
        http_credentials={"username": "anyone", "password": "sesame"},
    )

    def record_policy_violation(message):
        if "Content Security" in message.text:
            page_errors.append(message.text)

    page.set_default_timeout(30_000)
    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("console", record_policy_violation)
    yield page
    page.close()


@pytest.fixture
def open_explorer(page, page_errors, tmp_path):
    """Return a function that loads a model's standalone page, and records network requests."""
    html_path = tmp_path / "map.html"

    def record_network_request(request):
        if not request.url.startswith((html_path.as_uri(), "data:")):
            page_errors.append(request)

    def open_explorer(model, **options):
        explore(model, html_path, method="pca", **options)
        page.on("request", record_network_request)
        page.goto(html_path.as_uri())
        page.evaluate("kinvec.ready")

    return open_explorer


@pytest.fixture(scope="module")
def open_without_plotly(browser, tmp_path_factory):
    """Return a function that loads a page with a stub of Plotly, which is slow to load."""
    page = browser.new_page()
    plotly_stub = "const Plotly = { newPlot: () => new Promise(() => {}), relayout() {} };"

    def open_without_plotly(model):
        html_path = tmp_path_factory.mktemp("page") / "map.html"
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr("plotly.offline.get_plotlyjs", lambda: plotly_stub)
            explore(model, html_path, method="pca", points=20)
        page.goto(html_path.as_uri())
        return page

    return open_without_plotly


def assert_query_matches(page, endpoint, body, expected_hits):
    """Assert that the page returns equal scores, and equal keys except where scores are tied."""
    response = page.evaluate(
        "([endpoint, body]) => kinvec.executeQuery(endpoint, body)", [endpoint, body | {"k": 10}]
    )
    expected_scores = np.array(expected_hits.scores)
    tolerance = 2e-5 * np.abs(expected_scores).max(initial=1)
    actual_scores = [hit["score"] for hit in response["hits"]]
    assert actual_scores == pytest.approx(expected_hits.scores, abs=tolerance)
    masked_fields = {"score": 0, "terms": 0}
    for actual, expected in zip(response["hits"], expected_hits.to_dict()["hits"], strict=True):
        is_tied = np.count_nonzero(abs(expected_scores - expected["score"]) < tolerance) > 1
        if not is_tied:
            assert actual | masked_fields == expected | masked_fields
            assert len(actual.get("terms", [])) == len(expected.get("terms", []))


def assert_random_queries_match(page, model):
    rng = np.random.default_rng(0)
    for history_length in (1, 2, 3, 5, 20):
        key, plus_key, minus_key = rng.choice(model.keys, 3, replace=False).tolist()
        assert_query_matches(page, "similar", {"key": key}, model.similar(key))
        analogy_operands = {"plus": [key, plus_key], "minus": [minus_key]}
        assert_query_matches(page, "analogy", analogy_operands, model.analogy(**analogy_operands))
        repeated_keys = [key] * (history_length // 3 * 2)
        history = rng.choice(model.keys, history_length).tolist() + repeated_keys
        if payload.get_basket_mode(model) != "sum":
            expected_hits = model.recommend(history=history)
            assert_query_matches(page, "recommend", {"history": history}, expected_hits)


def wait_for_results(page, expected_keys):
    """Wait until the results panel lists exactly `expected_keys`."""
    actual_keys = "[...document.querySelectorAll('.result')].map(row => row.dataset.key)"
    page.wait_for_function(
        f"keys => JSON.stringify({actual_keys}) == JSON.stringify(keys)", arg=expected_keys
    )


def submit_search(page, input_text):
    page.fill("#search", input_text)
    page.press("#search", "Enter")


def fill_analogy_inputs(page, *input_values):
    for selector, input_text in zip(ANALOGY_INPUTS, input_values, strict=True):
        page.fill(selector, input_text)


def get_pixel_position(page, key):
    return np.array(page.evaluate("kinvec.scatterPlot.getPixelPosition", key))


def measure_pixel_distance(page, key, other_key):
    return np.hypot(*(get_pixel_position(page, key) - get_pixel_position(page, other_key)))


def click_point(page, key):
    plot_bounds, (x, y) = page.locator("#plot").bounding_box(), get_pixel_position(page, key)
    page.mouse.click(plot_bounds["x"] + x, plot_bounds["y"] + y)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("next-item", {"repeats": True}),
        ("item2vec", {"time": "none"}),
        ("als", {}),
        ("bpr", {}),
        ("svd", {}),
        ("itemcf", {"repeats": True}),
        ("ease", {}),
        ("ratings", {}),
    ],
)
def test_javascript_scorers_match_library(
    open_without_plotly, clustered_interactions, method, options
):
    interactions = clustered_interactions
    if options:  # repeat every fifth event at a later time
        event_count = len(interactions["time"])
        interactions = {name: column + column[::5] for name, column in interactions.items()}
        interactions["time"][event_count:] = range(100, 100 + event_count // 5)
    model = kinvec.train_log(interactions, method=method, threads=1, **options)
    assert bool(model.info["rule"].get("habit")) == ("repeats" in options)
    assert_random_queries_match(open_without_plotly(model), model)


@pytest.mark.parametrize("model_kind", ["graph", "tfidf", "blend"])
def test_graph_and_content_queries_match_library(open_without_plotly, model_kind):
    if model_kind == "graph":
        sources, targets = np.random.default_rng(0).integers(60, size=(2, 300)).tolist()
        model = kinvec.train_graph({"source": sources, "target": targets}, walk_length=10, epochs=2)
    else:
        model = kinvec.train_catalog(CATALOG, id="id", text="text")
    if model_kind == "blend":
        model = kinvec.blend([model, kinvec.Model(CATALOG["id"][:40], np.eye(40) + 0.1)])
    page = open_without_plotly(model)
    assert_random_queries_match(page, model)
    submit_search(page, "7" if model_kind == "graph" else "product  7")
    wait_for_results(page, model.similar("7" if model_kind == "graph" else "p7").keys)


def test_int8_vectors_are_dequantized(open_without_plotly, word_model):
    arrays = {"vectors": QuantizedMatrix.from_matrix(word_model.matrix, "int8")}
    quantized_model = kinvec.Model.from_arrays(word_model.dictionary, arrays, {})
    assert_random_queries_match(open_without_plotly(quantized_model), quantized_model)


def test_image_results_have_thumbnails_and_one_hit_per_product(open_without_plotly, image_model):
    page = open_without_plotly(image_model)
    assert_random_queries_match(page, image_model)
    submit_search(page, "product2")
    expected_keys = image_model.similar("product2").keys
    wait_for_results(page, expected_keys)
    data_urls = page.locator(".result img").evaluate_all("images => images.map(image => image.src)")
    pil_image = pytest.importorskip("PIL.Image")
    for key, data_url in zip(expected_keys, data_urls, strict=True):
        thumbnail = pil_image.open(BytesIO(base64.b64decode(data_url.partition(",")[2])))
        assert thumbnail.size == (96, 48)
        expected_red = 10 * image_model.keys.index(key)
        assert thumbnail.getpixel((9, 9))[0] == pytest.approx(expected_red, abs=4)


def test_sampled_page_reports_sample_and_queries_all_keys(open_without_plotly, word_model):
    page = open_without_plotly(word_model)
    assert "a sample of 20 of 309 keys" in page.inner_text("#description")
    assert_random_queries_match(page, word_model)
    zero_vector_key = "w299"
    assert_query_matches(
        page, "similar", {"key": zero_vector_key}, word_model.similar(zero_vector_key)
    )
    submit_search(page, "w250")
    wait_for_results(page, word_model.similar("w250").keys)
    assert "not plotted" in page.inner_text(".query")


def test_click_search_basket_and_analogy_controls(page, open_explorer, clustered_interactions):
    labels = {item: f"Name of {item}" for item in clustered_interactions["item"]}
    model = kinvec.train_log(clustered_interactions, method="svd", labels=labels, dim=24)
    open_explorer(model, color={item: item[:2] for item in labels})
    assert page.locator("#legend button").all_inner_texts() == [f"a{i}" for i in range(8)]
    click_point(page, model.keys[0])
    page.wait_for_selector(".query")
    # The click selects that point, or another whose label covers it.
    selected_key = page.get_attribute(".query", "data-key")
    assert measure_pixel_distance(page, model.keys[0], selected_key) < 70
    wait_for_results(page, model.similar(selected_key).keys)

    page.fill("#search", "of a3i1")
    page.click("#completions li:has-text('a3i12')")
    wait_for_results(page, model.similar("a3i12").keys)
    pixel_script = "strip => [...strip.getContext('2d').getImageData(0, 0, strip.width, 1).data]"
    rgba_values = page.eval_on_selector(".query .heatmap-strip", pixel_script)
    red_channel, _, blue_channel, _ = np.reshape(rgba_values, (-1, 4)).T
    assert np.corrcoef(red_channel - blue_channel, model["a3i12"])[0, 1] > 0.9

    neighbor_key = model.similar("a3i12").keys[0]
    page.click(".query .add-button")
    wait_for_results(page, model.recommend(history=["a3i12"]).keys)
    submit_search(page, neighbor_key)
    page.click(f".query[data-key={neighbor_key}] .add-button")
    wait_for_results(page, model.recommend(history=["a3i12", neighbor_key]).keys)
    page.click(".chip")
    wait_for_results(page, model.recommend(history=[neighbor_key]).keys)

    fill_analogy_inputs(page, "a1i1", "Name of a1i2", "a2i3")
    page.press("#analogy-plus", "Enter")
    wait_for_results(page, model.analogy(["a1i1", "a2i3"], ["a1i2"]).keys)
    fill_analogy_inputs(page, "a1i1-a1i3 + a2i4", "", "")
    page.click("#analogy-form button")
    wait_for_results(page, model.analogy(["a1i1", "a2i4"], ["a1i3"]).keys)
    submit_search(page, "name of a3")
    assert "is not in the model" in page.inner_text(".error")
    assert page.locator(".suggestion").count() == 5


@pytest.mark.parametrize("is_accelerated", [False, True])
def test_rendered_points_match_positions_after_zoom_and_pan(
    page, open_explorer, toy_model, is_accelerated
):
    # Chromium emulates WebGL without a GPU; this stub controls the page's GPU detection.
    page.add_init_script(
        """const originalGetContext = HTMLCanvasElement.prototype.getContext;
        HTMLCanvasElement.prototype.getContext = function (type, options) {
          if (!options?.failIfMajorPerformanceCaveat)
            return originalGetContext.call(this, type, options);
          return %s ? { getExtension: () => null } : null;
        };""".replace("%s", json.dumps(is_accelerated))
    )
    if is_accelerated and not page.evaluate(
        "!!document.createElement('canvas').getContext('webgl')"
    ):
        pytest.skip("this Chromium build has no WebGL")
    open_explorer(toy_model)
    assert page.evaluate("kinvec.scatterPlot.isAccelerated") == is_accelerated
    initial_x = get_pixel_position(page, "king")[0]
    initial_distance = measure_pixel_distance(page, "king", "apple")
    page.mouse.move(400, 400)
    page.mouse.wheel(0, 100)
    page.wait_for_function(
        "x => kinvec.scatterPlot.getPixelPosition('king')[0] != x", arg=initial_x
    )
    page.wait_for_timeout(300)  # Plotly debounces wheel events before it commits a zoom
    assert measure_pixel_distance(page, "king", "apple") < 0.95 * initial_distance
    zoomed_position = get_pixel_position(page, "king")
    page.mouse.down()
    page.mouse.move(420, 415, steps=3)
    page.mouse.up()
    page.mouse.move(1100, 700)
    x, y = get_pixel_position(page, "king")
    assert [x, y] == pytest.approx(zoomed_position + [20, 15], abs=1)
    page.evaluate(
        "new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))"
    )
    png_bytes = page.locator("#plot-container").screenshot()
    screenshot = pytest.importorskip("PIL.Image").open(BytesIO(png_bytes))
    red_channel, _, blue_channel = screenshot.convert("RGB").getpixel((int(x), int(y) + 1))
    assert blue_channel > red_channel + 60
    click_point(page, "king")
    wait_for_results(page, toy_model.similar("king").keys)


def test_markup_in_keys_is_rendered_as_text(page, open_explorer, word_model):
    open_explorer(word_model, title=INJECTION_KEYS[0], color={key: key for key in INJECTION_KEYS})
    assert page.title() == page.inner_text("h1") == INJECTION_KEYS[0]
    legend_texts = page.locator("#legend button").all_text_contents()
    assert set(legend_texts) == {*INJECTION_KEYS, "(no value)"}
    for key in INJECTION_KEYS:
        page.evaluate("showNeighbors", key)
        wait_for_results(page, word_model.similar(key).keys)
        assert page.text_content(".query .name") == key
    page.click(".query .add-button")
    wait_for_results(page, word_model.analogy([INJECTION_KEYS[-1]]).keys)
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


def test_served_page_queries_its_server(page, word_model, tmp_path):
    html = render_page(word_model, is_served=True, config=MapConfig(points=20, method="pca"))
    assert "w250" not in html
    assert 'data-array="vectors"' not in html

    word_model.save(model_path := tmp_path / "m.kinvec")
    with run_server(model_path, "--token", "sesame") as client:
        page.goto(str(client.base_url))
        page.evaluate("kinvec.ready")
        submit_search(page, "w250x")
        assert "'w250x' is not in the model" in page.inner_text(".error")
        page.click(".suggestion")
        wait_for_results(page, word_model.similar("w250").keys)
        page.click(".result .add-button")
        wait_for_results(page, word_model.analogy(word_model.similar("w250").keys[:1]).keys)


def test_api_docs_make_no_cross_origin_request(page, word_model, tmp_path):
    word_model.save(model_path := tmp_path / "m.kinvec")
    blocked_routes = []

    def block_request(route):
        blocked_routes.append(route)
        route.abort()

    with run_server(model_path, "--token", "sesame") as client:
        base_url = str(client.base_url.join("/"))
        page.route(lambda url: not url.startswith(base_url), block_request)
        page.goto(f"{base_url}docs")
        page.wait_for_selector('[data-path="/similar/batch"]')
        assert not blocked_routes


def test_page_contains_no_user_history_or_path(
    run_cli, clustered_interactions, image_model, tmp_path
):
    output_directory = tmp_path / "private-directory"
    output_directory.mkdir()
    model_path, html_path = output_directory / "shop.kinvec", output_directory / "map.html"
    users = [f"secret{user}" for user in clustered_interactions["user"]]
    kinvec.train_log(clustered_interactions | {"user": users}, method="als").save(model_path)
    result = run_cli("explore", model_path, "-o", html_path, "--method", "pca")
    html = html_path.read_text()
    assert (result.exit_code, result.stdout) == (0, "")
    assert "<title>shop</title>" in html
    assert "secretu" not in html
    assert "private-directory" not in html
    array_names = set(re.findall(r'data-array="([\w.]+)"', html))
    assert array_names - {"itemBiases"} == {
        *("vectors", "inverseNorms", "gramMatrix"),
        *("plottedRows", "coordinates", "groupIndices"),
    }
    assert "someone" not in render_page(image_model)


def test_invalid_arguments_modify_no_file(run_cli, word_model, tmp_path, monkeypatch):
    word_model.save(model_path := tmp_path / "words.kinvec")
    with pytest.raises(InputError, match="is also an input"):
        explore(model_path, model_path)
    command = "explore", model_path, "-o", tmp_path / "a.html"
    assert "--points must be" in run_cli(*command, "--points", 0).stderr
    monkeypatch.setattr(payload, "MAX_PAYLOAD_BYTES", 20_000)
    assert "--limit 200." in run_cli(*command).stderr
    assert list(tmp_path.iterdir()) == [model_path]
    assert len(kinvec.load(model_path)) == len(word_model)
    assert run_cli(*command, "--limit", 200, "--points", 9).exit_code == 0
