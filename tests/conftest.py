import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import gensim_process
import numpy as np
import pytest
from hypothesis import settings

import kinvec
from kinvec.cli.main import main
from tests.support.paths import REPOSITORY_ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

HAS_GPU = Path("/dev/nvidiactl").exists()
if not HAS_GPU:  # Triton reads this when it is imported
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("requires an NVIDIA GPU")


@pytest.fixture(scope="session")
def data_directory():
    directory = Path(os.environ.get("KINVEC_DATA", REPOSITORY_ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("requires the datasets; set KINVEC_DATA to their directory")
    return directory


@pytest.fixture(scope="session")
def gensim_subprocess():
    """Yield a `GensimProcess`. Skip if its environment is absent and not explicitly configured."""
    is_required = gensim_process.ENVIRONMENT_VARIABLE in os.environ
    if not is_required and not gensim_process.GENSIM_PYTHON.exists():
        pytest.skip("needs the gensim environment: python tools/create_gensim_environment.py")
    with gensim_process.GensimProcess() as process:
        yield process


@pytest.fixture(scope="session")
def gensim(gensim_subprocess):
    """Return a subprocess proxy of the gensim package."""
    return gensim_subprocess.import_module("gensim")


@pytest.fixture(scope="session")
def topic_sentences():
    """Return sentences whose tokens, such as t3w7, are sampled from one of eight topics."""
    rng = np.random.default_rng(0)
    return [
        [f"t{topic}w{word}" for word in rng.integers(25, size=12)]
        for topic in rng.integers(8, size=4000)
    ]


@pytest.fixture
def toy_model():
    """Return a six-word model whose dimensions are royal, female, male and fruit."""
    vectors = {
        "king": [2, 0, 2, 0],
        "queen": [1, 1, 0, 0],
        "man": [0, 0, 1, 0],
        "woman": [0, 3, 0, 0],
        "apple": [0, 0, 0.1, 1],
        "nothing": [0, 0, 0, 0],
    }
    return kinvec.Model(vectors, list(vectors.values()))


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="input.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(capsys):
    def run_cli(*arguments):
        try:
            exit_code = main(list(map(str, arguments)))
        except SystemExit as exit_request:
            exit_code = exit_request.code
        return CommandResult(exit_code, *capsys.readouterr())

    return run_cli


@pytest.fixture
def run_python():
    """Return a function that runs a Python subprocess."""

    def run_python(*arguments, env=None, stdin=b""):
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            capture_output=True,
            input=stdin,
            env=os.environ | (env or {}),
            timeout=300,
        )
        return CommandResult(result.returncode, result.stdout.decode(), result.stderr.decode())

    return run_python


@pytest.fixture(scope="session")
def clustered_interactions():
    """Return 12 sequential events per user; user u5 has items of cluster 5 of 8, such as a5i7."""
    rng, events = np.random.default_rng(0), {"user": [], "item": [], "time": [], "rating": []}
    for user in range(400):
        start = rng.integers(25)
        for step, offset in enumerate(np.sort(rng.choice(15, 12, replace=False))):
            values = f"u{user}", f"a{user % 8}i{(start + offset) % 25}", step, rng.integers(4, 6)
            for column, value in zip(events.values(), values, strict=True):
                column.append(value)
    return events


@pytest.fixture(scope="session")
def image_encoder_directory(tmp_path_factory):
    """Return the directory of a small untrained DINOv2 model, so that nothing is downloaded."""
    transformers, directory = (
        pytest.importorskip("transformers"),
        tmp_path_factory.mktemp("encoder"),
    )
    pytest.importorskip("torch").manual_seed(0)
    small_config = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Dinov2Config(**small_config, initializer_range=0.3)
    transformers.Dinov2Model(config).save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(
        '{"crop_size": {"height": 56, "width": 56}}'
    )
    return str(directory)
