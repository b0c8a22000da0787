"""End-to-end benchmarks of the CLI, Python and HTTP APIs against baselines, on synthetic inputs.

The environment variable JOBS, such as "train_log,recommend_user", selects the jobs. Each training
job must precede the jobs that load its model.
"""

import contextlib
import io
import os
import re
import socket
import sys
import time
from pathlib import Path

import end_to_end_baselines
import numpy as np
import polars as pl
from end_to_end_jobs import JOBS, get_model_path, time_warm_call
from harness import (
    BENCHMARK_DIRECTORY,
    KINVEC_COMMAND,
    get_gensim_python,
    measure_process,
    print_row,
    run_benchmarks,
)
from PIL import Image
from search import generate_clustered_vectors
from serving import start_server

import kinvec


def build_job_command(role, name):
    """Return the command that runs job `name` in the environment that it requires."""
    uses_gensim = role != "kinvec" and name in end_to_end_baselines.GENSIM_JOBS
    python_path = get_gensim_python() if uses_gensim else sys.executable
    return [python_path, BENCHMARK_DIRECTORY / "end_to_end_jobs.py", role, name]


def generate_inputs(scale):
    """Write the input files of every job, with sizes proportional to `scale`.

    At `scale=1`: 500,000 tokens, 200,000 events, 5,000 nodes, 5,000 texts and 50,000 vectors.
    """
    rng = np.random.default_rng(0)

    def sample_zipf_ids(prefix, cardinality, id_count):
        popularity_ranks = (cardinality ** rng.random(int(id_count))).astype(int)
        return pl.Series(popularity_ranks).cast(pl.String).str.replace("^", prefix)

    def generate_lines(line_count, line_length):
        words = sample_zipf_ids("w", 30_000 * scale**0.5, int(line_count) * line_length)
        return words.reshape((-1, line_length)).arr.join(" ")

    Path("text.txt").write_text("\n".join(generate_lines(25_000 * scale, 20)))
    pl.DataFrame({"text": generate_lines(5_000 * scale, 60)}).with_row_index("id").write_csv(
        "items.csv"
    )
    event_count, node_count = int(200_000 * scale), int(5_000 * scale)
    user_ids = (
        pl.Series(rng.integers(event_count // 20, size=event_count))
        .cast(pl.String)
        .str.replace("^", "u")
    )
    columns = {
        "user": user_ids,
        "item": sample_zipf_ids("i", 10_000 * scale**0.7, event_count),
        "time": range(event_count),
    }
    pl.DataFrame(columns).write_csv("log.csv")
    edge_endpoints = (
        [f"n{i % node_count}" for i in range(10 * node_count)],
        sample_zipf_ids("n", node_count, 10 * node_count),
    )
    pl.DataFrame(edge_endpoints, ["source", "target"], orient="col").write_csv("edges.csv")
    Path("more.txt").write_text("\n".join(generate_lines(25_000 * scale, 20)))
    vector_count = int(50_000 * scale)
    kinvec.export(
        kinvec.Model(range(vector_count), generate_clustered_vectors(vector_count, 100)),
        "vectors.bin",
    )
    Path("photos").mkdir(exist_ok=True)
    for index in range(max(int(30 * scale), 2)):
        noise_image = Image.fromarray(rng.integers(255, size=(6, 8, 3), dtype=np.uint8))
        noise_image.resize((640, 480)).save(f"photos/{index}.jpg")
    clauses = re.findall(
        r"[一-鿿]+", (BENCHMARK_DIRECTORY.parent / "README.zh.md").read_text("utf-8")
    )
    sentences = rng.choice(clauses, (int(20_000 * scale), 4))
    Path("chinese.txt").write_text("\n".join(map("，".join, sentences)), "utf-8")
    Path("keys.txt").write_text("\n".join(map(str, range(1000))))
    np.save("ids.npy", ((1e6 * scale) ** rng.random(int(16_384 * scale))).astype(np.int64))


def time_python_job(role, name):
    """Return a job's cold-start and warm latency in seconds, and its peak memory in MB."""
    start_time = time.time()
    process_cost = measure_process(*build_job_command(role, name))
    first_result_seconds, warm_seconds = (
        process_cost.output.partition("first:")[2].split()[0],
        process_cost.output.split()[-1],
    )
    return float(first_result_seconds) - start_time, float(warm_seconds), process_cost.megabytes


def time_http_request(build_command, url):
    with start_server(build_command) as (_, address), contextlib.redirect_stdout(io.StringIO()):
        host, port = address.removeprefix("http://").split(":")
        connection = socket.create_connection(
            (host, port)
        )  # the overhead of http.client would exceed the server's latency
        request_bytes, response_stream = (
            f"GET {url} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode(),
            connection.makefile("rb"),
        )

        def send_request():
            connection.sendall(request_bytes)
            header_bytes = b"".join(iter(response_stream.readline, b"\r\n"))
            assert header_bytes.startswith(b"HTTP/1.1 200"), header_bytes
            response_stream.read(int(re.search(rb"content-length: (\d+)", header_bytes)[1]))

        return time_warm_call(send_request)


def format_comparison(kinvec_seconds, baseline_seconds):
    if kinvec_seconds is None:
        return ""
    duration_text = (
        f"{kinvec_seconds:.2f} s" if kinvec_seconds >= 0.1 else f"{kinvec_seconds * 1e3:.2g} ms"
    )
    return duration_text + (
        f" ({baseline_seconds / kinvec_seconds:.1f}x)" if baseline_seconds else ""
    )


def measure_job(name):
    job, has_baseline = JOBS[name], hasattr(end_to_end_baselines, name)
    _, warm_seconds, python_megabytes = time_python_job("kinvec", name)
    command_cost = job.command and measure_process(*KINVEC_COMMAND, *job.command.split())
    first_result_seconds, baseline_seconds, baseline_megabytes = (
        time_python_job("baseline", name) if has_baseline else (None, None, None)
    )
    http_seconds = baseline_http_seconds = None
    if job.url:
        http_seconds = time_http_request(
            lambda port: [*KINVEC_COMMAND, "serve", get_model_path(name), "--port", port], job.url
        )
        baseline_http_seconds = time_http_request(
            lambda port: [*build_job_command("serve", name), port], job.url
        )
    peak_megabytes = (
        command_cost.megabytes if command_cost else python_megabytes,
        baseline_megabytes,
    )
    time_cells = (
        format_comparison(command_cost and command_cost.seconds, first_result_seconds),
        format_comparison(warm_seconds, baseline_seconds),
        format_comparison(http_seconds, baseline_http_seconds),
    )
    print_row(
        name.replace("_", " "),
        *time_cells,
        ", ".join(f"{megabyte_count:.0f}" for megabyte_count in peak_megabytes if megabyte_count),
    )


def measure_at_scale(scale):
    generate_inputs(scale)
    print_row("Job", "Command", "Python", "HTTP", "MB: kinvec, baseline")
    for name in os.environ["JOBS"].split(",") if "JOBS" in os.environ else JOBS:
        measure_job(name)


def time_small_inputs():
    """Time every job on inputs of 2% of the medium size."""
    measure_at_scale(0.02)


def time_medium_inputs():
    """Time every job on 500,000 tokens, 200,000 events, 5,000 nodes and texts, 50,000 vectors."""
    measure_at_scale(1)


def time_large_inputs():
    """Time every job on inputs of ten times the medium size."""
    measure_at_scale(10)


if __name__ == "__main__":
    run_benchmarks(__doc__, [time_small_inputs, time_medium_inputs, time_large_inputs])
