import os
import platform
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_features

from kinvec.kernels import compiler

TRAINING_SCRIPT = "import kinvec; print(len(kinvec.train_text([['a', 'b', 'c']] * 50)))"
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
HAS_NEWER_THAN_AVX2 = IS_X86 and any(map(get_host_cpu_features().get, ("avx512f", "avxvnni")))


@pytest.mark.slow
@pytest.mark.parametrize(
    "env",
    [
        pytest.param({"NUMBA_BOUNDSCHECK": "1"}, id="bounds checked"),
        pytest.param({"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}, id="4 lanes"),
        pytest.param(
            {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"},
            id="8 lanes",
            marks=pytest.mark.skipif(
                not HAS_NEWER_THAN_AVX2, reason="AVX2 is unavailable, or is the native target"
            ),
        ),
    ],
)
def test_kernels_match_their_oracles_for_every_compilation_target(run_python, env):
    test_paths = sorted(set(Path(__file__).parent.glob("test_*.py")) - {Path(__file__)})
    result = run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *test_paths, env=env)
    assert result.exit_code == 0, result.stdout


@pytest.mark.slow
def test_compilation_is_logged_once_and_cached(run_python, tmp_path):
    first_result, second_result = (
        run_python("-c", TRAINING_SCRIPT, env={"NUMBA_CACHE_DIR": str(tmp_path)}) for _ in range(2)
    )
    assert first_result.stderr.count("Compiling") == 1
    assert second_result == (0, first_result.stdout, "")


@pytest.mark.slow
def test_training_works_without_a_writable_cache(run_python, write_file):
    result = run_python(
        "-c", TRAINING_SCRIPT, env={"NUMBA_CACHE_DIR": str(write_file("a file") / "cache")}
    )
    assert result.stdout.strip() == "3"
    assert "NUMBA_CACHE_DIR" in result.stderr


@pytest.mark.parametrize(
    ("suffix", "retained_fraction"), [("nbi", 0), ("nbi", 0.5), ("nbc", 0), ("nbc", 0.5)]
)
def test_a_truncated_cache_file_is_repaired(tmp_path, monkeypatch, suffix, retained_fraction):
    def count_cache_hits():
        """Call a new dispatcher, which has no in-memory cache, and return its disk cache hits."""
        dispatcher = compiler.jit_kernel(increment_value)
        assert dispatcher(41) == 42
        return dispatcher.stats.cache_hits.total()

    monkeypatch.setattr(compiler, "_CACHE_DIRECTORY", str(tmp_path))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
    [path] = tmp_path.rglob(f"*.{suffix}")
    os.truncate(path, int(path.stat().st_size * retained_fraction))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def increment_value(value):
    return value + 1
