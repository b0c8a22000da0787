"""The commands for word embeddings, and the behavior that all commands share."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

import kinvec


@pytest.fixture
def model_path(toy_model, tmp_path):
    toy_model.save(tmp_path / "toy.kinvec")
    return tmp_path / "toy.kinvec"


@pytest.fixture
def corpus_path(topic_sentences, write_file):
    return write_file("\n".join(map(" ".join, topic_sentences)))


def test_train_text_writes_a_queryable_model(run_cli, corpus_path, tmp_path):
    output_path = tmp_path / "m.kinvec"
    command = ["train", "text", corpus_path, "-o", output_path]
    result = run_cli(*command, "--epochs", 3, "--dim", 12, "--min-count", 2)
    assert (result.exit_code, result.stdout) == (0, "")
    for expected in ("Epoch 3/3: loss", "tokens/s", "read: 48,000", "kept: 48,000", "dropped: 0"):
        assert expected in result.stderr
    assert run_cli("similar", output_path, "T3W1", "-k", 1).stdout.startswith("t3w")
    assert json.loads(run_cli("info", output_path, "--json").stdout)["settings"]["min_count"] == 2
    assert "48,000" in run_cli("info", output_path).stdout
    assert run_cli(*command, "--epochs", 1, "-q") == (0, "", "")


def test_queries_print_tab_separated_hits(run_cli, model_path):
    def run_query(command, *arguments):
        return run_cli(command, model_path, *arguments).stdout

    assert run_query("similar", "king", "-k", 2) == "man\t0.70711\nqueen\t0.50000\n"
    assert run_query("similar", "-k", 1, "king") == "man\t0.70711\n"
    assert run_query("similar", "--vector", "[-0.0, 1, 0, 0]", "-k", 1) == "woman\t1.00000\n"
    assert run_query("similarity", "king", "queen") == "0.50000\n"
    assert run_query("odd-one-out", "king", "apple", "queen", "man").startswith("apple")
    assert run_query("similar", "king", "--limit", 2) == "queen\t0.50000\n"


def test_queries_print_json(run_cli, model_path):
    analogy_operands = "--plus", "king", "--plus", "woman", "--minus", "man"
    actual = json.loads(run_cli("analogy", model_path, *analogy_operands, "--json").stdout)
    assert actual["hits"][0] == {"key": "queen", "score": pytest.approx(0.9586, abs=1e-3)}
    assert actual["ignored"] == []
    result = run_cli("similarity", model_path, "man", "man", "--json")
    assert json.loads(result.stdout) == {"score": 1}


def test_similar_exports_a_neighbor_table(run_cli, model_path, write_file, tmp_path):
    table_path = tmp_path / "n.csv"
    assert run_cli("similar", model_path, "--all", "-o", table_path, "-k", 2).exit_code == 0
    assert len(table_path.read_text().splitlines()) == 1 + 5 * 2
    keys_path = write_file("king\nlion\n")
    result = run_cli("similar", model_path, "--keys", keys_path, "-o", table_path, "-k", 1)
    assert "'lion'" in result.stderr
    assert table_path.read_text().startswith("query,rank,key,score\nking,1,man,0.7071")


def test_evaluate_scores_exported_word_vectors(run_cli, model_path, write_file, tmp_path):
    assert run_cli("export", model_path, tmp_path / "v", "--format", "glove").exit_code == 0
    cli_flags = ["--analogies", write_file("man king woman queen\na b c d", "q")]
    cli_flags += ["--pairs", write_file("king man 2\nking woman 1", "p")]
    assert (
        "accuracy 1.0000, coverage 50.0%" in run_cli("evaluate", tmp_path / "v", *cli_flags).stdout
    )
    scores = json.loads(run_cli("evaluate", model_path, *cli_flags, "--json").stdout)
    assert scores["pairs"][0]["spearman"] == pytest.approx(1)


def test_segmented_text_trains_the_same_model(run_cli, write_file, tmp_path):
    raw_path = write_file("小猫喜欢吃鱼。The cat!\n\n我们在公园散步\n")
    segmented_path = tmp_path / "out.txt.gz"
    assert run_cli("segment", raw_path).stdout == "小猫 喜欢 吃 鱼 the cat\n我们 在 公园 散步\n"
    run_cli("segment", raw_path, "-o", segmented_path)
    expected = kinvec.train_text(raw_path).similar("cat")
    assert kinvec.train_text(segmented_path, pretokenized=True).similar("cat") == expected


def test_control_characters_in_keys_are_escaped(run_cli, tmp_path):
    key, path = "\x1b[2J\x9b\u202e[red]", tmp_path / "m"
    kinvec.Model(["a", key], [[1], [1]]).save(path)
    assert run_cli("similar", path, "a").stdout == "\\x1b[2J\\x9b\\u202e[red]\t1.00000\n"
    json_text = run_cli("similar", path, "a", "--json").stdout
    assert json_text.strip().isprintable()
    assert json.loads(json_text)["hits"][0]["key"] == key


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("similar MODEL kong", "Similar keys: 'king'"),
        ("similar MODEL king -k 0", "-k must be an integer of at least 1"),
        ("similar MODEL", "required"),
        ("similar MODEL --all", "-o FILE"),
        ("similar MODEL --all -o MODEL", "also an input"),
        ("similar MODEL --vector 1,x", "'x'"),
        ("similar absent.kinvec king", "absent.kinvec: No such file"),
        ("similar TEXT king", "appears to be text"),
        ("evaluate MODEL", "--analogies"),
        ("export MODEL MODEL --format glove", "also an input"),
        ("train text TEXT -o TEXT", "also an input"),
        ("train text DIRECTORY -o TEXT", "also an input"),
        ("segment DIRECTORY -o TEXT", "also an input"),
        ("train text TEXT -o absent/m.kinvec", "does not exist"),
        ("train text TEXT -o MODEL --lr 500", "diverged"),
        ("train text TEXT -o MODEL --epochs 0", "--epochs must be an integer from 1 to 100,000"),
        ("train text MODEL -o DIRECTORY", "is a directory"),
        ("export MODEL", "required"),
        ("encode TEXT -o TEXT.csv --save ./TEXT.csv", "the same file"),
        ("", "usage"),
    ],
)
def test_invalid_input_is_reported_and_modifies_no_file(
    run_cli, model_path, corpus_path, tmp_path, command_line, expected_message
):
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    path_by_placeholder = {"MODEL": model_path, "TEXT": corpus_path, "DIRECTORY": tmp_path}
    result = run_cli(*(path_by_placeholder.get(word, word) for word in command_line.split()))
    assert result.exit_code in (1, 2)
    assert expected_message in result.stderr
    assert result.stdout == ""
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents


@pytest.mark.parametrize(
    "command_line", ["train log x -o m --dims 3", "train log x", "train log x --dim y"]
)
def test_a_usage_error_is_one_line_that_refers_to_help(run_cli, command_line):
    result = run_cli(*command_line.split())
    assert result.exit_code == 2
    assert re.fullmatch(r"Error: .*\. See `kinvec train log --help`\.\n", result.stderr)


def test_export_accepts_its_output_positionally_or_as_a_flag(run_cli, model_path, tmp_path):
    assert run_cli("export", model_path, "--format", "glove", tmp_path / "a").exit_code == 0
    assert run_cli("export", model_path, "-o", tmp_path / "b", "--format", "glove").exit_code == 0
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_stdin_and_arguments_are_decoded_in_the_c_locale(run_python, tmp_path):
    environment = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    corpus_bytes, path = "小猫喜欢吃鱼，小狗喜欢骨头。\n".encode("gb18030") * 9, tmp_path / "m"
    arguments = "-m", "kinvec", "train", "text", "-", "-o", path
    assert run_python(*arguments, env=environment, stdin=corpus_bytes).exit_code == 0
    assert "小狗" in run_python("-m", "kinvec", "similar", path, "小猫", env=environment).stdout


@pytest.mark.parametrize("command_line", ["similar MODEL king", "--help", "train log --help"])
def test_queries_and_help_import_no_slow_dependency(run_python, model_path, command_line):
    arguments = [model_path if word == "MODEL" else word for word in command_line.split()]
    result = run_python("-X", "importtime", "-m", "kinvec", *arguments)
    module_names = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "numpy" in module_names
    assert not module_names & {"numba", "polars", "scipy", "sklearn", "rjieba", "rich", "chardet"}


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_sigint_stops_training_and_preserves_the_output_file(corpus_path, model_path):
    original_content = model_path.read_bytes()
    script_source = "import signal, sys; from kinvec.cli.main import main\n"
    script_source += "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    command = [sys.executable, "-c", script_source, "train", "text", corpus_path, "-o", model_path]
    with subprocess.Popen([*command, "--epochs", "100000"], stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.startswith(b"Epoch 2/"))
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith(b"Interrupted.\n")
    assert process.returncode == 130
    assert model_path.read_bytes() == original_content


@pytest.mark.slow
def test_demo_trains_and_queries_two_models(run_cli, tmp_path):
    result = run_cli("demo", "-o", tmp_path / "demo.kinvec")
    assert result.exit_code == 0
    assert "near socket:" in result.stdout
    assert "generated" in result.stderr
    assert len(re.findall(r"(?m)^Trained [\w-]+ in [\d.]+ s\.$", result.stderr)) == 2
    assert not re.search(r"(?m)^(Epoch|Validating|Reading)", result.stderr)
    assert "sleeping bag" in result.stdout.partition("after tent")[2].partition("\n")[0]
    assert "year" in kinvec.load(tmp_path / "demo.kinvec").similar("month").keys
