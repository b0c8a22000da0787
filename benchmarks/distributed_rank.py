"""One rank of `distributed.py`, or a single process. Rank 0 writes its measurements."""

import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np

import kinvec
from kinvec.cli.main import main
from kinvec.training.loop import TrainingLoop

RANK, WORLD_SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
ROW_COUNT, DIM = 5_000_000, 32


def get_sent_bytes():
    if WORLD_SIZE == 1:
        return 0
    from kinvec.distributed.rendezvous import get_process_group

    return get_process_group("gloo").sent_bytes


def time_command(arguments):
    """Run kinvec with `arguments`; return its duration, last training time and bytes sent."""
    rank_measurements, original_init, original_exit = (
        {},
        TrainingLoop.__init__,
        TrainingLoop.__exit__,
    )

    def start_timer(*arguments, **keywords):
        rank_measurements["training"] = -time.perf_counter()
        original_init(*arguments, **keywords)

    def stop_timer(*arguments):
        original_exit(*arguments)
        rank_measurements["training"] += time.perf_counter()

    TrainingLoop.__init__, TrainingLoop.__exit__ = start_timer, stop_timer
    get_sent_bytes()  # imports PyTorch, and joins the process group
    start_time = time.perf_counter()
    if main(arguments):
        raise SystemExit(1)
    return rank_measurements | {
        "command": time.perf_counter() - start_time,
        "sent": get_sent_bytes(),
    }


def time_table(distribution, batch_size):
    rng = np.random.default_rng(RANK)
    table_class = import_module("kinvec.cluster").ShardedTable if WORLD_SIZE > 1 else kinvec.Table
    table = table_class(DIM, "adagrad", threads=1)
    for rows in np.array_split(np.arange(RANK, ROW_COUNT, WORLD_SIZE), 20):
        table.lookup(rows * 1_000_003, train=True)
    step_count = 60 if batch_size > 10_000 else 1_000
    sampled_rows = (
        rng.zipf(1.1, (step_count, batch_size))
        if distribution == "zipf"
        else rng.integers(2**40, size=(step_count, batch_size))
    )
    id_batches, gradients = (
        sampled_rows % ROW_COUNT * 1_000_003,
        rng.normal(size=(batch_size, DIM)).astype(np.float32),
    )
    table.update(id_batches[0], gradients)
    initial_bytes, start_time = get_sent_bytes(), time.perf_counter()
    for batch_ids in id_batches:
        table.lookup(batch_ids, train=True)
        table.update(batch_ids, gradients)
    return {
        "rate": WORLD_SIZE * id_batches.size / (time.perf_counter() - start_time),
        "sent": (get_sent_bytes() - initial_bytes) / step_count,
        "distinct": np.mean([len(np.unique(batch_ids)) for batch_ids in id_batches[:10]]),
        "sizes": table.sizes() if WORLD_SIZE > 1 else [len(table)],
        "row": table.nbytes / len(table),
    }


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity") and sys.argv[1] == "recommend":  # no --threads flag
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[RANK % len(cores)]])
    result = (
        time_table(sys.argv[2], int(sys.argv[3]))
        if sys.argv[1] == "table"
        else time_command(sys.argv[1:])
    )
    if RANK == 0:
        Path("measurements.json").write_text(json.dumps(result))
