"""Benchmarks of distributed and single-process runs, on loopback and in network namespaces."""

import contextlib
import json
import lzma
import os
import shutil
import socket
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

import holdout
import numpy as np
import polars as pl
from harness import (
    BENCHMARK_DIRECTORY,
    DATA_DIRECTORY,
    KINVEC_COMMAND,
    format_flags,
    measure_process,
    print_row,
    run_benchmarks,
)

import kinvec

STANDARD_SETTINGS = {
    "dim": 100,
    "window": 5,
    "negative": 5,
    "sample": 0.001,
    "min_count": 5,
    "lr": 0.025,
}
STANDARD_SETTINGS |= {"epochs": 5}
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
RANK_SCRIPT = BENCHMARK_DIRECTORY / "distributed_rank.py"
SUBNET = "10.213.0"  # assigned only inside the namespaces of `create_namespaces`


def get_free_port():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


def run_ip(*arguments):
    subprocess.run(["ip", *map(str, arguments)], check=True)


@contextlib.contextmanager
def create_namespaces(namespace_count, bandwidth=None):
    """Yield the names of `namespace_count` bridged network namespaces. Requires root."""
    bridge_namespace, *host_namespaces = (
        f"kinvec-{os.getpid()}-{index}" for index in range(namespace_count + 1)
    )
    with contextlib.ExitStack() as exit_stack:
        for name in (bridge_namespace, *host_namespaces):
            run_ip("netns", "add", name)
            exit_stack.callback(run_ip, "netns", "del", name)
        run_ip("-n", bridge_namespace, "link", "add", "switch", "up", "type", "bridge")
        for index, host in enumerate(host_namespaces, 1):
            peer_options = ["peer", "name", "eth0", "netns", host]
            run_ip(
                "-n", bridge_namespace, "link", "add", f"port{index}", "type", "veth", *peer_options
            )
            run_ip("-n", bridge_namespace, "link", "set", f"port{index}", "master", "switch", "up")
            run_ip("-n", host, "address", "add", f"{SUBNET}.{index}/24", "dev", "eth0")
            for interface_name in ("lo", "eth0"):
                run_ip("-n", host, "link", "set", interface_name, "up")
            if bandwidth:
                rate_limit_options = ["tbf", "rate", bandwidth, "burst", "256kb", "latency", "50ms"]
                run_ip(
                    "netns",
                    "exec",
                    host,
                    "tc",
                    "qdisc",
                    "add",
                    "dev",
                    "eth0",
                    "root",
                    *rate_limit_options,
                )
        yield host_namespaces


def launch_ranks(rank_count, arguments, host_namespaces=None, restarts=0, env=None):
    """Start one torchrun per namespace in `host_namespaces`, or one on loopback."""
    rendezvous_address = f"{SUBNET}.1" if host_namespaces else "127.0.0.1"
    rendezvous_options = [
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint={rendezvous_address}:{get_free_port()}",
    ]
    rendezvous_options += [f"--max-restarts={restarts}", f"--nnodes={len(host_namespaces or [0])}"]
    rendezvous_options += [f"--nproc-per-node={1 if host_namespaces else rank_count}"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "eth0" if host_namespaces else "lo"} | (env or {})
    launcher_processes = []
    for index, host in enumerate(host_namespaces or [None], 1):
        host_options = [
            f"--local-addr={f'{SUBNET}.{index}' if host_namespaces else rendezvous_address}"
        ]
        host_options += [f"--rdzv-conf=is_host={int(index == 1)}"]
        command = (
            (["ip", "netns", "exec", host] if host else [])
            + TORCHRUN
            + rendezvous_options
            + host_options
            + arguments
        )
        with Path(f"host{index}.log").open("w") as log_file:
            launcher_processes.append(
                subprocess.Popen(list(map(str, command)), stderr=log_file, stdout=log_file, env=env)
            )
    return launcher_processes


def wait_for_jobs(launcher_processes):
    if any([launcher_process.wait() for launcher_process in launcher_processes]):  # noqa: C419 (waits for every job)
        exit_codes = [launcher_process.returncode for launcher_process in launcher_processes]
        log_text = "".join(log_path.read_text() for log_path in Path().glob("host*.log"))
        raise subprocess.SubprocessError(f"torchrun exited with codes {exit_codes}:\n{log_text}")


def run_ranks(rank_count, arguments, host_namespaces=None):
    """Return rank 0's measurements from `distributed_rank.py`, and the command's wall time."""
    start_time = time.perf_counter()
    if rank_count:
        wait_for_jobs(launch_ranks(rank_count, [RANK_SCRIPT, *arguments], host_namespaces))
    else:
        measure_process(sys.executable, RANK_SCRIPT, *arguments)
    return json.loads(Path("measurements.json").read_text()) | {
        "wall_time": time.perf_counter() - start_time
    }


def train_model(input_kind, path, settings, rank_count, host_namespaces=None):
    arguments = [
        "train",
        input_kind,
        path,
        "-o",
        "m.kinvec",
        *format_flags(settings | {"threads": 1}),
    ]
    return run_ranks(rank_count, arguments, host_namespaces), kinvec.load("m.kinvec")


@cache
def write_wikipedia():
    Path("wiki.txt").write_bytes(
        lzma.decompress((DATA_DIRECTORY / "text/enwiki_17m.txt.xz").read_bytes())
    )
    return "wiki.txt"


@cache
def write_training_split(name):
    """Write the training split, and return the held-out last events of up to 25,000 users."""
    is_generated = name == "generated"
    events = holdout.generate_interactions(5_000_000, 100_000, 30_000) if is_generated else None
    train_events, test_events = holdout.split_last_event(
        holdout.encode_ids(events) if is_generated else holdout.load_interactions(name)
    )
    train_events.write_csv(f"{name}.csv")
    return holdout.get_relevant_items(train_events, test_events.tail(25_000))


def summarize_run(rank_measurements, model, quality_score):
    """Return the statistics of one run.

    They are training time, wall time, megabytes sent, `quality_score`, and the mean vector
    norm of the 100 most frequent keys and of all keys.
    """
    vector_norms = np.linalg.norm(model.matrix, axis=1)
    run_durations = rank_measurements["training"], rank_measurements["wall_time"]
    return (
        *run_durations,
        rank_measurements["sent"] / 1e6,
        quality_score,
        vector_norms[:100].mean(),
        vector_norms.mean(),
    )


def print_summary(name, *run_statistics):
    """Print the minimum durations and the mean of the other statistics in `run_statistics`."""
    run_durations = (
        f"{duration_seconds:.1f} s" for duration_seconds in np.min(run_statistics, axis=0)[:2]
    )
    sent_megabytes, quality_score, frequent_norm, mean_norm = np.mean(run_statistics, axis=0)[2:]
    print_row(
        name,
        *run_durations,
        f"{sent_megabytes:.0f} MB",
        f"{quality_score:.4f}",
        f"{frequent_norm:.2f} / {mean_norm:.2f}",
    )


def measure_text(settings, rank_count, host_namespaces=None):
    rank_measurements, model = train_model(
        "text", write_wikipedia(), settings, rank_count, host_namespaces
    )
    analogy_result = kinvec.evaluate_analogies(
        model, DATA_DIRECTORY / "eval/questions-words.txt", top=30_000
    )
    return summarize_run(rank_measurements, model, analogy_result.accuracy)


def measure_interactions(settings, rank_count, host_namespaces=None, name="beauty"):
    relevant_items = write_training_split(name)
    rank_measurements, model = train_model(
        "log", f"{name}.csv", settings, rank_count, host_namespaces
    )
    return summarize_run(rank_measurements, model, holdout.evaluate_model(model, relevant_items)[1])


def compare_rank_counts(measure_run, settings_by_label, rank_counts):
    """Measure three seeds, interleaving `rank_counts` to control for CPU throughput drift."""
    for label, settings in settings_by_label.items():
        run_statistics = [
            [measure_run(settings | {"seed": seed}, rank_count) for rank_count in rank_counts]
            for seed in (1, 2, 3)
        ]
        for rank_count, seed_runs in zip(
            rank_counts, zip(*run_statistics, strict=True), strict=True
        ):
            print_summary(
                f"{label}, {f'{rank_count} ranks' if rank_count else 'one process'}", *seed_runs
            )


TEXT_CASES = {
    "skip-gram": STANDARD_SETTINGS,
    "CBOW": STANDARD_SETTINGS | {"method": "cbow"},
    "no flags": {},
}
INTERACTION_CASES = {
    "next-item": {"method": "next-item", "epochs": 13},
    "item2vec": {"method": "item2vec"},
}


def warm_kernel_cache():
    """Compile and cache the kernels."""
    write_training_split("beauty")
    for settings in INTERACTION_CASES.values():
        for rank_count in (0, 2):
            train_model("log", "beauty.csv", settings | {"epochs": 1}, rank_count)
    train_model("text", DATA_DIRECTORY / "text/journey_to_the_west.txt", {"epochs": 1}, 2)
    run_ranks(2, ["table", "uniform", 512])


def compare_text():
    """Print training time, wall time, bytes sent, analogy accuracy and norms on Wikipedia."""
    compare_rank_counts(measure_text, TEXT_CASES, (0, 2))


def compare_interactions():
    """Print training time, wall time, bytes sent, leave-last-out NDCG@10 and norms on Beauty."""
    compare_rank_counts(measure_interactions, INTERACTION_CASES, (0, 2))


def compare_large_log():
    """Print training time, wall time, bytes sent, NDCG@10 and norms on 5M synthetic events."""
    settings_by_label = {name: {"method": name, "repeats": False} for name in INTERACTION_CASES}
    settings_by_label["next-item"]["epochs"] = 1
    compare_rank_counts(partial(measure_interactions, name="generated"), settings_by_label, (0, 2))


def compare_eight_ranks():
    """Print quality and norms for eight ranks. The CPU is oversubscribed, so ignore the times."""
    compare_rank_counts(measure_text, TEXT_CASES, (8,))
    compare_rank_counts(measure_interactions, INTERACTION_CASES, (8,))


def compare_unseen_data():
    """Print accuracy metrics and vector norms on datasets not used to tune delta merging.

    For Journey to the West, the metric is top-10 overlap with `seed=2` over the top 1,000 words.
    """
    novel_path = DATA_DIRECTORY / "text/journey_to_the_west.txt"
    reference_model = kinvec.train_text(novel_path, seed=2, threads=1)
    keys = reference_model.keys[:1000]
    for rank_count in 0, 2, 8:
        rank_measurements, model = train_model("text", novel_path, {}, rank_count)
        hit_pairs = zip(model.similar_many(keys), reference_model.similar_many(keys), strict=True)
        top_k_overlap = np.mean(
            [
                len({*actual_hits.keys} & {*reference_hits.keys}) / 10
                for actual_hits, reference_hits in hit_pairs
            ]
        )
        print_summary(
            f"Journey, {rank_count or 1}", summarize_run(rank_measurements, model, top_k_overlap)
        )
    compare_rank_counts(
        partial(measure_interactions, name="movielens"), INTERACTION_CASES, (0, 2, 8)
    )


def time_namespaces():
    """Time two ranks in separate network namespaces, with unlimited bandwidth and at 1 Gbit/s."""
    for bandwidth in (None, "1gbit"):
        with create_namespaces(2, bandwidth) as host_namespaces:
            print_summary(
                f"skip-gram, {bandwidth or 'no limit'}",
                measure_text(STANDARD_SETTINGS, 2, host_namespaces),
            )
            print_summary(
                f"next-item, {bandwidth or 'no limit'}",
                measure_interactions(INTERACTION_CASES["next-item"], 2, host_namespaces),
            )
            measure_table(f"table, {bandwidth or 'no limit'}", "zipf", 65_536, 2, host_namespaces)


def measure_table(name, distribution, batch_size, rank_count, host_namespaces=None):
    rank_measurements = run_ranks(rank_count, ["table", distribution, batch_size], host_namespaces)
    shard_sizes = np.array(rank_measurements["sizes"])
    traffic_text = (
        f"{rank_measurements['sent'] / 1e6:.2f} MB, {rank_measurements['distinct']:,.0f} distinct"
    )
    imbalance_text = f"{np.abs(shard_sizes / shard_sizes.mean() - 1).max():.2%}"
    print_row(
        name,
        distribution,
        batch_size,
        f"{rank_measurements['rate'] / 1e6:.2f}M",
        traffic_text,
        imbalance_text,
        f"{rank_measurements['row']:.0f} B",
    )


def time_sharded_table():
    """Print ids per second, bytes per rank and step, shard imbalance and bytes per row."""
    for distribution, batch_size in (("zipf", 65_536), ("uniform", 65_536), ("zipf", 512)):
        for rank_count in (0, 2):
            measure_table(
                f"{rank_count} ranks" if rank_count else "Table",
                distribution,
                batch_size,
                rank_count,
            )
    measure_table("4 ranks", "uniform", 65_536, 4)


def time_batch_recommend():
    """Time `recommend --all` for 200,000 users and 50,000 items, on one core per rank."""
    events = holdout.generate_interactions(2_000_000, 200_000, 50_000)
    kinvec.train_log(events, method="als", epochs=1, dim=64).save("large.kinvec")
    for rank_count in (0, 2):
        rank_measurements = run_ranks(
            rank_count, ["recommend", "large.kinvec", "--all", "-o", f"{rank_count}.parquet"]
        )
        print_row(
            rank_count or 1,
            f"{rank_measurements['command']:.1f} s",
            f"{rank_measurements['wall_time']:.1f} s",
        )
    single_result, distributed_result = (
        pl.read_parquet(f"{rank_count}.parquet").drop("score") for rank_count in (0, 2)
    )
    print_row("equal rows", f"{(single_result['key'] == distributed_result['key']).mean():.4%}")


def wait_until(condition, launcher_processes):
    start_time = time.perf_counter()
    while not condition():
        if time.perf_counter() - start_time > 300 or all(
            launcher_process.poll() is not None for launcher_process in launcher_processes
        ):
            raise subprocess.SubprocessError(
                "`condition` was still false after 300 s or after every process exited:\n"
                + Path("host1.log").read_text()
            )
        time.sleep(0.01)
    return f"{time.perf_counter() - start_time:.1f} s"


def time_failure_recovery():
    """Time the resumption after a rank is killed, and the detection of a link failure."""
    import psutil

    shutil.copy(DATA_DIRECTORY / "text/three_kingdoms.txt.gz", "novel.gz")
    arguments = [
        *KINVEC_COMMAND[1:],
        "train",
        "text",
        "novel.gz",
        "-o",
        "n.kinvec",
        "--checkpoint-every=1",
    ]
    arguments, checkpoint_path = (
        [*arguments, "--epochs=60", "--threads=1"],
        Path("n.kinvec.checkpoint"),
    )
    with create_namespaces(2) as host_namespaces:
        launcher_processes = launch_ranks(2, arguments, host_namespaces, restarts=2)
        wait_until(checkpoint_path.exists, launcher_processes)
        psutil.Process(launcher_processes[1].pid).children()[0].kill()
        print_row(
            "rank 1 killed",
            wait_until(lambda: "Resuming" in Path("host1.log").read_text(), launcher_processes),
        )
        wait_for_jobs(launcher_processes)
        print_row("epochs in the model", len(kinvec.load("n.kinvec").info["loss"]))
        launcher_processes = launch_ranks(
            2, arguments, host_namespaces, env={"KINVEC_TIMEOUT": "10"}
        )
        try:
            wait_until(checkpoint_path.exists, launcher_processes)
            run_ip("-n", host_namespaces[1], "link", "set", "eth0", "down")
            log_paths = [Path("host1.log"), Path("host2.log")]
            detection_time = wait_until(
                lambda: all("lost a peer" in log_path.read_text() for log_path in log_paths),
                launcher_processes,
            )
            print_row(
                "link down, KINVEC_TIMEOUT=10",
                detection_time,
                f"checkpoint kept: {checkpoint_path.exists()}",
            )
        finally:
            for launcher_process in launcher_processes:
                launcher_process.kill()
                launcher_process.wait()


if __name__ == "__main__":
    training_benchmarks = [warm_kernel_cache, compare_text, compare_interactions, compare_large_log]
    training_benchmarks += [compare_eight_ranks, compare_unseen_data]
    run_benchmarks(
        __doc__,
        [
            *training_benchmarks,
            time_sharded_table,
            time_batch_recommend,
            time_namespaces,
            time_failure_recovery,
        ],
    )
