"""End-to-end runs of the scripts in examples/."""

import re
from importlib.util import find_spec

import pytest

from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.slow

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"


@pytest.fixture
def run_example(run_python):
    def run_example(script_name, *arguments, required_module="torch"):
        if not (find_spec("torch") and find_spec(required_module)):
            pytest.skip("requires the extra [examples]")
        result = run_python(EXAMPLES_DIRECTORY / f"{script_name}.py", *arguments)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    return run_example


def test_embedding_lookup_equals_one_hot_product(run_example):
    assert "All three agree" in run_example("lookup_is_one_hot")


def test_keras_layer_returns_each_keys_vector(run_example, toy_model, tmp_path):
    toy_model.save(tmp_path / "m")
    stdout = run_example(
        "keras_embedding", tmp_path / "m", "king", "x", "man", required_module="keras"
    )
    assert stdout.splitlines() == [
        "king 1 [2. 0. 2. 0.]",
        "x 0 [0. 0. 0. 0.]",
        "man 3 [0. 0. 1. 0.]",
    ]


def test_adult_classifier_learns_similar_degree_embeddings(run_example, data_directory):
    stdout = run_example("adult_classifier", data_directory / "tables/adult.data.gz", 4)
    assert float(re.search(r"AUC (\S+)", stdout)[1]) > 0.9
    assert re.search(r"Nearest neighbors of Doctorate: .*(Masters|Prof-school)", stdout)


def test_conditional_gan_generates_requested_digit(run_example, data_directory, tmp_path):
    arguments = data_directory / "tables/mnist_5k.csv.gz", tmp_path / "digits.png", 5
    stdout = run_example("conditional_gan", *arguments, required_module="matplotlib")
    assert "10 x 8" in stdout
    assert float(stdout.split()[-1]) > 0.5
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")


def test_missing_argument_prints_usage(run_python):
    pytest.importorskip("torch")
    result = run_python(EXAMPLES_DIRECTORY / "adult_classifier.py")
    assert result.exit_code == 1
    assert "adult.data [EPOCHS]" in result.stderr
