"""End-to-end tests against `kinvec serve` in a subprocess."""

import base64
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kinvec
from kinvec.errors import ModelFileError
from kinvec.model.integrity import verify_model
from tests.support.paths import FIXTURE_DIRECTORY
from tests.support.server_process import run_server, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model_path(clustered_interactions, tmp_path_factory):
    path = tmp_path_factory.mktemp("server") / "shop.kinvec"
    id_overrides = {"u0": "0", "a0i0": "0"}  # schemathesis often generates the key "0"
    interactions = {
        name: [id_overrides.get(value, value) for value in column]
        for name, column in clustered_interactions.items()
    }
    kinvec.train_log(interactions, method="ratings", rating="rating", reg=0.5).save(path)
    return path


@pytest.fixture(scope="module")
def client(model_path):
    with run_server(model_path) as client:
        yield client


def approximate_floats(value):
    """Return the JSON `value` with a relative tolerance on each float."""
    return json.loads(json.dumps(value), parse_float=lambda text: pytest.approx(float(text), 1e-4))


def encode_base64(content):
    return base64.b64encode(content).decode()


@pytest.mark.parametrize(
    ("endpoint", "query", "arguments"),
    [
        ("similar", {"key": "a1i1", "k": 3}, "a1i1 -k 3"),
        ("similar", {"user": "u1"}, "--user u1"),
        (
            "analogy",
            {"plus": ["a1i1", "a2i2"], "minus": ["a1i2"]},
            "--plus a1i1 --plus a2i2 --minus a1i2",
        ),
        ("recommend", {"user": "u1", "explain": True}, "--user u1 --explain"),
        ("recommend", {"user": "nobody"}, "--user nobody"),
        ("recommend", {"history": ["a1i1", "gone"]}, "--history a1i1 --history gone"),
        ("together", {"key": "a1i1"}, "a1i1"),
        ("similarity", {"a": "a1i1", "b": "a1i2"}, "a1i1 a1i2"),
        ("odd-one-out", {"keys": ["a1i1", "a1i2", "a5i1"]}, "a1i1 a1i2 a5i1"),
        ("predict", {"user": "u1", "key": "a1i1"}, "a1i1 --user u1"),
    ],
)
def test_get_post_and_batch_equal_the_cli_json(
    client, model_path, run_cli, endpoint, query, arguments
):
    cli_result = run_cli(endpoint, model_path, *arguments.split(), "--json")
    expected = approximate_floats(json.loads(cli_result.stdout))
    assert client.get(f"/{endpoint}", params=query).json() == expected
    assert client.post(f"/{endpoint}", json=query).json() == expected
    batch_response = client.post(f"/{endpoint}/batch", json={"queries": [query] * 2})
    assert batch_response.json() == {"results": [expected] * 2}


def test_an_invalid_query_does_not_affect_the_rest_of_its_batch(client):
    vector = client.get("/vector", params={"key": "a1i1"}).json()["vector"]
    queries = [
        {"key": "gone"},
        {"vector": [1]},
        {"vector": vector},
        {"key": "a1i1", "allow": ["a2i2"]},
    ]
    results = client.post("/similar/batch", json={"queries": queries}).json()["results"]
    assert len(results) == len(queries)
    assert results[0] == {"hits": [], "ignored": ["gone"]}
    assert "dimension, 32; got 1" in results[1]["error"]
    assert results[2]["hits"][0]["key"] == "a1i1"
    assert [hit["key"] for hit in results[3]["hits"]] == ["a2i2"]


def test_concurrent_queries_receive_their_respective_results(client, model_path):
    model, queries = kinvec.load(model_path), [(f"u{i}", 1 + i % 3) for i in range(200)]
    urls = [f"/recommend?user={user}&k={k}" for user, k in queries]
    with ThreadPoolExecutor(16) as executor:
        actual = [response.json() for response in executor.map(client.get, urls)]
    assert actual == [approximate_floats(model.recommend(*query).to_dict()) for query in queries]


def test_suggestions_are_returned_for_unknown_items_but_not_users(client):
    response = client.get("/similar?key=a1i1x")
    assert (response.status_code, response.json()["suggestions"][0]) == (404, "a1i1")
    response = client.get("/similar?user=u1x")
    assert (response.status_code, response.json()["suggestions"]) == (404, [])


@pytest.mark.parametrize(
    ("path", "body", "expected_message"),
    [
        ("/similar", {"key": "a1i1", "k": 1001}, "1000"),
        ("/similar", {"key": "a1i1", "k": 0}, "k:"),
        ("/similar", {"key": "a1i1", "user": "u1"}, "exactly one"),
        ("/similar", {"key": "a1i1", "topn": 3}, "topn"),
        ("/similar/batch", {"queries": [{"key": "a1i1"}] * 1001}, "1000"),
        ("/similar/batch", {"queries": [{"key": "a1i1", "k": 1000}] * 101}, "100,000 hits"),
        ("/recommend", {"user": "u1", "allow": "allow.txt"}, "list"),
    ],
)
def test_an_invalid_body_gets_422_with_the_violated_constraint(
    client, path, body, expected_message
):
    response = client.post(path, json=body)
    assert response.status_code == 422, response.text
    assert expected_message in response.json()["error"]


@pytest.mark.parametrize(
    ("query_string", "expected_message"),
    [("key=a1i1&k=0", "k:"), ("key=a1i1&topn=3", "topn"), ("key=a1i1&key=a1i2", "repeated")],
)
def test_an_invalid_url_parameter_gets_422(client, query_string, expected_message):
    response = client.get(f"/similar?{query_string}")
    assert response.status_code == 422, response.text
    assert expected_message in response.json()["error"]


def test_an_oversized_body_gets_413_with_or_without_content_length(client):
    with socket.create_connection((client.base_url.host, client.base_url.port), 60) as connection:
        connection.sendall(
            b"POST /similar HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999\r\n\r\n"
        )
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert client.post("/similar", content=iter([b" " * 2**20] * 17)).status_code == 413


def test_a_body_without_a_json_content_type_is_rejected(client):
    assert "Content-Type" in client.post("/similar", content=b'{"key": 1}').json()["error"]


def test_a_non_loopback_host_header_gets_403(client):
    assert client.get("/info", headers={"Host": "shop.example"}).status_code == 403
    assert client.get("/info", headers={"Host": "[::1]:80"}).json()["kind"] == "log"


def test_metrics_are_labeled_only_with_registered_paths(client):
    client.get("/similar?key=a1i1")
    client.get("/wp-admin")
    metrics_text = client.get("/metrics").text
    assert 'kinvec_request_seconds_count{path="/similar",status="200"}' in metrics_text
    assert "wp-admin" not in metrics_text
    assert "kinvec_model_keys 200.0" in metrics_text


def test_the_explorer_and_the_api_docs_are_served(client):
    assert "swagger" in client.get("/docs").text
    assert client.get("/static-offline-docs/swagger-ui.css").status_code == 200
    assert client.get("/static-offline-docs/%2e%2e/core.py").status_code == 404
    pytest.importorskip("plotly")
    response = client.get("/")
    assert (response.status_code, "a1i1" in response.text) == (200, True)


def test_responses_conform_to_the_openapi_description(client, tmp_path):
    pytest.importorskip("schemathesis")
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis as s; s()", "run"]
    # A query can match the schema and still set none or two of its alternative input fields.
    cli_flags = (
        "--seed 1 --max-examples 10 --phases fuzzing --exclude-checks positive_data_acceptance"
    )
    command += [f"{client.base_url}/openapi.json", *cli_flags.split()]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=300)
    assert result.returncode == 0, result.stdout[-6000:]


def test_text_queries_are_served_and_never_interpreted_as_paths(tmp_path, write_file):
    rows = {"id": ["a", "b", "c"], "text": ["red tent", "red kettle", "blue tent"], "n": [1, 2, 3]}
    model = kinvec.train_catalog(rows, id="id", text="text", attribute="n")
    model.save(path := tmp_path / "m.kinvec")
    with run_server(path) as client:
        actual = client.get("/similar", params={"text": "tent", "where": "n>1"}).json()
        assert actual == approximate_floats(model.similar(text="tent", where="n>1").to_dict())
        assert client.post("/similar", json={"text": str(write_file("tent"))}).json()["hits"] == []
        assert client.get("/similar", params={"image": path}).status_code == 422
        response = client.post("/similar", json={"image": encode_base64(bytes(path))})
        assert "has no image encoder" in response.text


def test_images_are_sent_as_base64_bytes(tmp_path, image_encoder_directory):
    pil_image, rng = pytest.importorskip("PIL.Image"), np.random.default_rng(0)
    for product in "tea", "jam":
        image_path = tmp_path / "gallery" / product / "1.png"
        image_path.parent.mkdir(parents=True)
        pil_image.fromarray(rng.integers(255, size=(60, 60, 3), dtype="u1")).save(image_path)
    model = kinvec.train_images(tmp_path / "gallery", encoder=image_encoder_directory)
    model.save(path := tmp_path / "m.kinvec")
    encoded_image = encode_base64(image_path.read_bytes())
    with run_server(path) as client:
        actual = client.post("/similar", json={"image": encoded_image}).json()
        assert actual == approximate_floats(model.similar(image=image_path).to_dict())
        actual = client.post("/check", json={"product": "jam", "frames": [encoded_image]}).json()
        assert actual == approximate_floats(vars(kinvec.check(model, "jam", [image_path])))
        response = client.post("/similar", json={"image": encode_base64(bytes(image_path))})
        assert "not a JPEG" in response.json()["error"]


def test_a_non_loopback_address_requires_a_token(run_cli, model_path, monkeypatch):
    pytest.importorskip("fastapi")
    monkeypatch.delenv("KINVEC_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("bound a socket"))
    assert "KINVEC_TOKEN" in run_cli("serve", model_path, "--host", "0.0.0.0").stderr


def test_a_port_in_use_and_an_invalid_model_are_reported(run_cli, model_path, client):
    assert "Cannot listen" in run_cli("serve", model_path, "--port", client.base_url.port).stderr
    assert "is not a model" in run_cli("serve", __file__, "--port", 0).stderr


def test_workers_reload_only_valid_files_without_failing_requests(tmp_path):
    def create_model(key_count):
        vectors = np.random.default_rng(key_count).normal(size=(key_count, 64))
        return kinvec.Model(range(key_count), vectors)

    def get_health():
        """Use a new connection each time, so that requests reach every worker."""
        return client.get("/health", headers={"Connection": "close"}).json()

    def wait_for_health(**expected):
        wait_until(lambda: all(expected.items() <= get_health().items() for _ in range(8)))

    def collect_status_codes():
        status_codes = set()
        while not should_stop:
            status_codes.add(client.get("/similar?key=1", auth=("", "sesame")).status_code)
        return status_codes

    create_model(500).save(path := tmp_path / "m.kinvec")
    create_model(700).save(replacement_path := tmp_path / "other.kinvec")
    valid_content, should_stop = replacement_path.read_bytes(), False
    with (
        run_server(path, "--workers", "2", "--token", "sesame") as client,
        ThreadPoolExecutor(2) as executor,
    ):
        futures = [executor.submit(collect_status_codes) for _ in range(2)]
        try:
            create_model(600).save(path)
            wait_for_health(keys=600, refused=False)
            for corrupt_content, previous_key_count in (
                (b"", 600),
                (valid_content[:-9], 700),
                (valid_content[:-99_999] + bytes(99_999), 700),
            ):
                path.write_bytes(corrupt_content)  # in place, as cp does
                wait_for_health(keys=previous_key_count, refused=True)
                path.write_bytes(valid_content)
                wait_for_health(keys=700, refused=False)
            path.unlink()
            wait_for_health(keys=700, refused=True)
        finally:
            should_stop = True
        assert [future.result() for future in futures] == [{200}, {200}]
        for authorization in "", "Bearer sesam", "Basic !":
            for url in "/", "/similar?key=1", "/metrics", "/openapi.json":
                assert client.get(url, headers={"Authorization": authorization}).status_code == 401
        metrics_text = client.get("/metrics", headers={"Authorization": "Bearer sesame"}).text
        assert 'kinvec_request_seconds_count{path="/similar",status="401"} 3.0' in metrics_text


@pytest.mark.parametrize("name", ["format-1", "format-1-als", "format-1-tfidf", "format-1-blend"])
def test_verification_accepts_valid_models_and_rejects_corrupt_keys(name, write_file):
    path = FIXTURE_DIRECTORY / f"{name}.kinvec"
    verify_model(model := kinvec.load(path))
    key_bytes = model.dictionary.to_arrays()["keys.text"].tobytes()
    corrupt_content = path.read_bytes().replace(key_bytes, b"~" + key_bytes[1:])
    with pytest.raises(ModelFileError, match="keys"):
        verify_model(kinvec.load(write_file(corrupt_content, "m.kinvec")))


def test_web_concurrency_does_not_override_the_worker_count(toy_model, tmp_path, monkeypatch):
    monkeypatch.setenv("WEB_CONCURRENCY", "2")
    toy_model.save(path := tmp_path / "m.kinvec")
    with run_server(path) as client:
        assert client.get("/health").json()["keys"] == len(toy_model)
