"""`kinvec serve` under load from wrk, which must be installed."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import numpy as np
import psutil
from harness import (
    BENCHMARK_DIRECTORY,
    KINVEC_COMMAND,
    get_gensim_python,
    print_row,
    run_benchmarks,
)
from search import generate_clustered_vectors

import kinvec

ITEM_COUNT, DIM = 100_000, 100
WRK_SCRIPT = """
request = function() return wrk.format("GET", "%s" .. math.random(0, %d)) end
done = function(s, latency)
  local e = s.errors
  print(string.format("\\n[%%d, %%d, %%d, %%d]", s.requests, s.duration, latency:percentile(99),
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""


@contextlib.contextmanager
def start_server(build_command, env=None):
    """Run `build_command(port)`, and yield the process and its base URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    arguments, env = list(map(str, build_command(port))), os.environ | (env or {})
    server_process = psutil.Popen(arguments, stderr=subprocess.DEVNULL, env=env)
    try:
        while server_process.poll() is None:
            with contextlib.suppress(OSError):
                urllib.request.urlopen(f"http://127.0.0.1:{port}/docs").close()
                break
            time.sleep(0.1)
        yield server_process, f"http://127.0.0.1:{port}"
    finally:
        server_process.terminate()
        server_process.wait()


def start_kinvec_server(worker_count):
    return start_server(
        lambda port: [
            *KINVEC_COMMAND,
            "serve",
            "m.kinvec",
            "--port",
            port,
            "--workers",
            worker_count,
        ]
    )


def start_gensim_server(worker_count):
    command = [get_gensim_python(), BENCHMARK_DIRECTORY / "gensim_server.py", "m.bin"]
    env = {"OMP_NUM_THREADS": str(2 // worker_count)}
    return start_server(lambda port: [*command, port, worker_count], env)


def start_load(url, duration, connections=64, path="/similar?key=", key_count=ITEM_COUNT):
    Path("load.lua").write_text(WRK_SCRIPT % (path, key_count - 1))
    command = ["wrk", "-t1", f"-c{connections}", f"-d{duration}", "-s", "load.lua", url]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def read_load_result(wrk_process):
    """Return the request count, requests per second, p99 milliseconds and error count."""
    request_count, duration_microseconds, p99_microseconds, error_count = json.loads(
        wrk_process.communicate()[0].splitlines()[-1]
    )
    return (
        request_count,
        round(request_count / duration_microseconds * 1e6),
        p99_microseconds / 1e3,
        error_count,
    )


def measure_server(name, server_context, **load_options):
    with server_context as (_, url):
        read_load_result(start_load(url, 2, **load_options))
        for connections in 1, 64:
            print_row(
                name,
                connections,
                *read_load_result(start_load(url, 4, connections, **load_options))[1:],
            )


def measure_throughput():
    """Load-test GET /similar on 100,000 x 100 vectors, and GET /recommend for random users."""
    model = kinvec.Model(range(ITEM_COUNT), generate_clustered_vectors(ITEM_COUNT, DIM))
    model.save("m.kinvec")
    kinvec.export(model, "m.bin")
    print_row("server", "connections", "requests/s", "p99 ms", "errors")
    for worker_count in 1, 2:
        measure_server(f"gensim, {worker_count}", start_gensim_server(worker_count))
        measure_server(f"kinvec, {worker_count}", start_kinvec_server(worker_count))
    rng, users = np.random.default_rng(0), np.arange(1_000_000) // 20
    items = (users % 500) * 200 + rng.integers(200, size=len(users))
    kinvec.train_log({"user": users, "item": items}, method="als", dim=DIM, epochs=2).save(
        "m.kinvec"
    )
    measure_server(
        "kinvec recommend, 1", start_kinvec_server(1), path="/recommend?user=", key_count=50_000
    )


def measure_hot_reload():
    """Print the resident megabytes after each of ten model reloads under 64 connections."""
    vectors = generate_clustered_vectors(ITEM_COUNT + 10, DIM)
    kinvec.Model(range(ITEM_COUNT), vectors[:ITEM_COUNT]).save("m.kinvec")
    with start_kinvec_server(1) as (server_process, url):
        wrk_process, resident_megabytes = start_load(url, 45), []
        for reload_index in range(1, 11):
            time.sleep(1.5)
            kinvec.Model(
                range(ITEM_COUNT + reload_index), vectors[: ITEM_COUNT + reload_index]
            ).save("m.kinvec")
            while (
                json.load(urllib.request.urlopen(f"{url}/health"))["keys"]
                != ITEM_COUNT + reload_index
            ):
                time.sleep(0.1)
            time.sleep(0.3)
            resident_megabytes.append(round(server_process.memory_info().rss / 1e6))
        print_row(
            *resident_megabytes,
            "all under load" if wrk_process.poll() is None else "the load ended early",
        )
        print_row("requests", "requests/s", "p99 ms", "errors")
        print_row(*read_load_result(wrk_process))


if __name__ == "__main__":
    run_benchmarks(__doc__, [measure_throughput, measure_hot_reload])
