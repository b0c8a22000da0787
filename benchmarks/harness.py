"""Shared benchmark code: data paths, process timing and Markdown output."""

import argparse
import atexit
import compileall
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import psutil

BENCHMARK_DIRECTORY = Path(__file__).parent
DATA_DIRECTORY = Path(
    os.environ.get("KINVEC_DATA", BENCHMARK_DIRECTORY.parents[1] / "shared" / "data")
).resolve()
KINVEC_COMMAND = [sys.executable, "-m", "kinvec"]
THREAD_COUNT = 2

sys.path.append(str(BENCHMARK_DIRECTORY.parent / "tools"))
from gensim_process import GensimProcess, get_gensim_python  # noqa: E402, F401


class ProcessCost(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory, excluding mapped files
    output: str = ""


def measure_process(
    *command: object, repeat_count: int = 1, env: dict[str, str] | None = None
) -> ProcessCost:
    """Return the median wall time and the peak memory of `repeat_count` runs of `command`."""
    process_costs = [
        _measure_once(list(map(str, command)), os.environ | (env or {}))
        for _ in range(repeat_count)
    ]
    peak_memory = max(process_cost.megabytes for process_cost in process_costs)
    return ProcessCost(
        statistics.median(process_cost.seconds for process_cost in process_costs),
        peak_memory,
        process_costs[-1].output,
    )


def _measure_once(command: list[str], env: dict[str, str]) -> ProcessCost:
    peak_memory, start_time = 0, time.perf_counter()
    with tempfile.TemporaryFile() as output_file:
        child_process = psutil.Popen(command, stdout=output_file, stderr=output_file, env=env)
        while child_process.poll() is None:
            with contextlib.suppress(psutil.Error):
                memory_info = child_process.memory_info()
                peak_memory = max(peak_memory, memory_info.rss - getattr(memory_info, "shared", 0))
            time.sleep(min((time.perf_counter() - start_time) / 200 + 0.001, 0.02))
        duration_seconds = time.perf_counter() - start_time
        output_file.seek(0)
        output_text = output_file.read().decode()
    if child_process.returncode:
        raise subprocess.SubprocessError(
            f"{command} exited with status {child_process.returncode}:\n{output_text}"
        )
    return ProcessCost(duration_seconds, peak_memory / 1e6, output_text)


def measure_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median duration of `repeat_count` calls of `function`."""
    call_durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        call_durations.append(time.perf_counter() - start_time)
    return statistics.median(call_durations)


def time_call(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    """Return the result of one call, and its duration in seconds."""
    start_time = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start_time


def time_per_query(run_query: Callable[[Any], object], queries: Sequence[Any]) -> float:
    """Return the mean seconds of `run_query` over `queries`, as a median of five passes."""
    return measure_seconds(lambda: list(map(run_query, queries)), 5) / len(queries)


@cache
def start_gensim_process() -> GensimProcess:
    """Return the shared `GensimProcess`, which is terminated when this process exits."""
    exit_stack = contextlib.ExitStack()
    atexit.register(exit_stack.close)
    return exit_stack.enter_context(GensimProcess(BENCHMARK_DIRECTORY))


def import_in_gensim_process(name: str) -> Any:
    """Return a proxy of the module `name` in gensim's environment.

    To exclude IPC overhead, time gensim with the functions of the proxied `harness` module.
    """
    return start_gensim_process().import_module(name)


def format_flags(settings: dict[str, object]) -> list[str]:
    """Return the CLI flags for the keyword arguments in `settings`."""
    flag_values = ((name.replace("_", "-"), value) for name, value in settings.items())
    return [
        f"--no-{name}" if value is False else f"--{name}={value}" for name, value in flag_values
    ]


def print_row(*cell_values: object) -> None:
    """Print `cell_values` as a Markdown table row."""
    formatted_cells = (
        f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cell_values
    )
    print("|", " | ".join(formatted_cells), "|", flush=True)


def run_benchmarks(description: str | None, benchmarks: Sequence[Callable[[], None]]) -> None:
    """Run the `benchmarks` named on the command line, or all, in a temporary directory."""
    benchmarks_by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(benchmarks_by_name)}")
    selected_names = parser.parse_args().names or benchmarks_by_name
    # An editable install may have no bytecode, whereas pip precompiles the baseline libraries.
    compileall.compile_dir(Path(find_spec("kinvec").origin).parent, quiet=2)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name in selected_names:
            print(f"\n{name}: {benchmarks_by_name[name].__doc__}\n", flush=True)
            benchmarks_by_name[name]()
