"""The commands for interaction logs and graphs."""

import json

import polars as pl
import pytest

import kinvec


@pytest.fixture
def log_path(clustered_interactions, tmp_path):
    pl.DataFrame(clustered_interactions).write_csv(tmp_path / "log.csv")
    return tmp_path / "log.csv"


@pytest.fixture
def labels_path(clustered_interactions, write_file):
    item_ids = set(clustered_interactions["item"])
    return write_file("id,name\n" + "".join(f"{key},Name {key}\x1b\n" for key in item_ids))


@pytest.fixture
def model_path(log_path, labels_path, tmp_path):
    kinvec.train_log(log_path, labels=labels_path, method="als", dim=8).save(tmp_path / "m.kinvec")
    return tmp_path / "m.kinvec"


@pytest.mark.slow
def test_train_log_reports_data_statistics_and_reusable_flags(run_cli, log_path, tmp_path):
    command = ["train", "log", log_path, "-o", tmp_path / "m"]
    result = run_cli(*command)
    assert (result.exit_code, result.stdout) == (0, "")
    for expected in (
        "--item item",
        "Selected ",
        "Rows read: 4,800",
        "Users: 400",
        "not recommended",
    ):
        assert expected in result.stderr
    settings_line = next(
        line for line in result.stderr.splitlines() if line.startswith("Settings:")
    )
    assert run_cli(*command, "-q", *settings_line.split()[1:]) == (0, "", "")


def test_query_results_equal_those_of_the_python_api(run_cli, model_path):
    model = kinvec.load(model_path)
    for command_line, expected in [
        ("recommend --user u1 -k 3", model.recommend("u1", k=3)),
        ("recommend --user u1 --repeats --active 2", model.recommend("u1", repeats=True, active=2)),
        ("recommend --history a1i1 --history x", model.recommend(history=["a1i1", "x"])),
        ("similar --user u1", model.users.similar("u1")),
        ("together a1i1", model.together("a1i1")),
    ]:
        command, *arguments = command_line.split()
        actual = json.loads(run_cli(command, model_path, *arguments, "--json").stdout)
        assert actual == expected.to_dict()


def test_hits_show_labels_explanations_and_fallbacks(run_cli, model_path, write_file):
    cli_flags = "--history", "a1i1", "--explain", "--allow", write_file("a1i2\n", "allowed.txt")
    result = run_cli("recommend", model_path, *cli_flags)
    assert result.stdout.split("\t")[2:] == ["Name a1i2\\x1b", "because of Name a1i1\\x1b\n"]
    result = run_cli("recommend", model_path, "--user", "u1x", "-k", 1)
    assert result.stdout.endswith("\t(popular)\n")
    assert "Similar keys: 'u1'" in result.stderr


def test_recommendations_and_user_vectors_are_exported(run_cli, model_path, write_file, tmp_path):
    all_path, subset_path = tmp_path / "all.csv", tmp_path / "subset.csv"
    assert run_cli("recommend", model_path, "--all", "-o", all_path, "-k", 2).exit_code == 0
    assert len(pl.read_csv(all_path)) == 800
    run_cli("recommend", model_path, "--users", write_file("u7\n", "ids.txt"), "-o", subset_path)
    assert set(pl.read_csv(subset_path)["query"]) == {"u7"}
    run_cli("export", model_path, tmp_path / "users.txt", "--users")
    assert kinvec.load(tmp_path / "users.txt").keys == kinvec.load(model_path).users.keys


def test_evaluate_prints_a_metrics_table_or_json(run_cli, log_path):
    result = run_cli("evaluate", log_path, "--method", "ease", "--method", "ratings", "-k", 5)
    header, *rows = (line.split() for line in result.stdout.splitlines())
    assert " ".join(header) == "method HR@5 recall@5 NDCG@5 MRR@5 coverage seconds RMSE"
    assert (rows[0][0], len(rows)) == ("ease", 5)
    result = run_cli("evaluate", log_path, "--method", "svd", "--json")
    assert json.loads(result.stdout)["users"] == 400


def test_a_rating_model_reports_rmse_and_predicts(run_cli, log_path, tmp_path):
    output_path = tmp_path / "m"
    result = run_cli("train", "log", log_path, "-o", output_path, "--method", "ratings")
    assert "RMSE" in result.stderr
    assert 4 <= float(run_cli("predict", output_path, "a1i1", "--user", "u1").stdout) <= 5


def test_tune_prints_flags_that_train_log_accepts(run_cli, log_path, tmp_path):
    pytest.importorskip("optuna")
    cli_flags = run_cli("tune", log_path, "--budget", 0.5, "--method", "itemcf").stdout.split()
    assert run_cli("train", "log", log_path, "-o", tmp_path / "m", *cli_flags).exit_code == 0


def test_a_graph_model_recommends_non_adjacent_nodes(run_cli, write_file, tmp_path):
    result = run_cli("train", "graph", write_file("a b\nb c\nc a\nc d\n"), "-o", tmp_path / "m")
    assert "Edges: 4 (undirected)" in result.stderr
    assert run_cli("recommend", tmp_path / "m", "--user", "a").stdout.split()[::2] == ["d"]


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("train log LOG -o LOG", "also an input"),
        ("train log LOG --labels LABELS -o LABELS", "also an input"),
        ("train log LABELS -o MODEL", "Its columns are: id, name"),
        ("train log MODEL -o LOG", "not text"),
        ("recommend MODEL --all", "-o FILE"),
        ("recommend MODEL --all -o MODEL", "also an input"),
        ("recommend MODEL --all --deny LABELS -o LABELS", "also an input"),
        ("similar MODEL u1", "not in the model"),
        ("evaluate MODEL", "pass the interaction log"),
    ],
)
def test_invalid_input_is_reported_and_modifies_no_file(
    run_cli, model_path, log_path, labels_path, tmp_path, command_line, expected_message
):
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    path_by_placeholder = {"MODEL": model_path, "LOG": log_path, "LABELS": labels_path}
    result = run_cli(*(path_by_placeholder.get(word, word) for word in command_line.split()))
    assert (result.exit_code, result.stdout) == (1, "")
    assert expected_message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents


def test_a_single_recommendation_imports_no_slow_dependency(run_python, model_path):
    result = run_python("-X", "importtime", "-m", "kinvec", "recommend", model_path, "--user", "u1")
    module_names = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.exit_code == 0
    assert not module_names & {"numba", "polars", "scipy", "sklearn"}
