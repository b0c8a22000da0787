"""Embedding tables and dictionaries against PyTorch, FBGEMM, scikit-learn and pandas."""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
from harness import THREAD_COUNT, measure_process, measure_seconds, print_row, run_benchmarks

import kinvec

ROW_COUNT, DIM, LEARNING_RATE = 5_000_000, 32, 0.1


def to_raw_ids(indices):
    """Map `indices` to distinct ids spread over the 64-bit range."""
    return np.asarray(indices, np.int64) * np.int64(0x2545F4914F6CDD1D)


def _create_fbgemm_step():
    """Return a training step on FBGEMM's CPU table, or None if it is not installed."""
    try:
        import fbgemm_gpu.split_table_batched_embeddings_ops_training as ops
    except (ImportError, OSError):
        return None
    import torch

    table_specs = [(ROW_COUNT, DIM, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)]
    layer = ops.SplitTableBatchedEmbeddingBagsCodegen(
        table_specs, optimizer=ops.OptimType.EXACT_ADAGRAD, learning_rate=LEARNING_RATE
    )
    return lambda rows, ids, gradients: layer(rows, torch.arange(len(rows) + 1)).backward(gradients)


def time_training_steps():
    """Print lookup and Adagrad update throughput in M ids/s. Baselines receive row indices."""
    import torch

    from kinvec.nn import Embedding

    torch.set_num_threads(THREAD_COUNT)
    torch.sparse.check_sparse_tensor_invariants.disable()
    table, rng = kinvec.Table(DIM, "adagrad", LEARNING_RATE), np.random.default_rng(0)
    initial_weights = torch.from_numpy(table.lookup(to_raw_ids(np.arange(ROW_COUNT)), train=True))
    layer, torch_layer = (
        Embedding(table),
        torch.nn.Embedding.from_pretrained(initial_weights, False, sparse=True),
    )
    optimizer, row_permutation = (
        torch.optim.Adagrad(torch_layer.parameters(), LEARNING_RATE),
        rng.permutation(ROW_COUNT),
    )

    def run_pytorch_step(rows, ids, gradients):
        optimizer.zero_grad()
        torch_layer(rows).backward(gradients)
        optimizer.step()

    def run_table_step(rows, ids, gradients):
        table.lookup(ids.numpy(), train=True)
        table.update(ids.numpy(), gradients.numpy())

    step_functions = {
        "PyTorch": run_pytorch_step,
        "Table": run_table_step,
        "FBGEMM": _create_fbgemm_step(),
    }
    step_functions["kinvec.nn"] = lambda rows, ids, gradients: layer(ids).backward(gradients)
    samplers_by_distribution = {
        "Zipf": lambda n: (rng.zipf(1.1, n) - 1) % ROW_COUNT,
        "uniform": lambda n: rng.integers(ROW_COUNT, size=n),
    }
    for name, sample_rows in samplers_by_distribution.items():
        for batch_size, batch_count in ((512, 400), (65_536, 20)):
            durations = {
                library_name: []
                for library_name, step_function in step_functions.items()
                if step_function
            }
            for repetition_index in range(10):  # Table and kinvec.nn alternate on one table
                rows = row_permutation[sample_rows((batch_count, batch_size))]
                batches = list(zip(*map(torch.from_numpy, (rows, to_raw_ids(rows))), strict=True))
                gradients = torch.randn(batch_size, DIM)
                for library_name in durations.keys() - {
                    ("Table", "kinvec.nn")[repetition_index % 2]
                }:
                    start_time = time.perf_counter()
                    for batch in batches:
                        step_functions[library_name](*batch, gradients)
                    durations[library_name].append(time.perf_counter() - start_time)
            throughputs = {
                library_name: batch_size * batch_count / np.median(duration) / 1e6
                for library_name, duration in durations.items()
            }
            formatted_cells = (
                f"{library_name} {throughput:.2f} ({throughput / throughputs['PyTorch']:.1f}x)"
                for library_name, throughput in throughputs.items()
            )
            print_row(name, f"{batch_size:,}", *formatted_cells)
    weight_differences = np.abs(
        table.lookup(to_raw_ids(np.arange(ROW_COUNT))) - torch_layer.weight.detach().numpy()
    )
    print_row("largest difference from PyTorch", f"{weight_differences.max():.1e}")


def time_string_encoding():
    """Time `fit` and `encode` on 3M string ids such as user_1234567, in seconds."""
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    from sklearn.preprocessing import OrdinalEncoder

    rng = np.random.default_rng(0)
    for indices in (rng.integers(1_000_000, size=3_000_000), rng.zipf(1.2, 3_000_000) % 10**7):
        id_strings = [f"user_{n}" for n in indices.tolist()]
        object_array, arrow_array = np.array(id_strings, object), pa.array(id_strings)
        durations = {
            "OrdinalEncoder": measure_seconds(
                lambda values=object_array: OrdinalEncoder().fit_transform(values[:, None])
            ),
            "factorize, objects": measure_seconds(
                lambda values=object_array: pd.factorize(values), 5
            ),
            "factorize, Arrow": measure_seconds(
                pd.Series(id_strings, dtype="string[pyarrow]").factorize, 5
            ),
        }
        for name, values in {
            "list": id_strings,
            "NumPy": object_array,
            "Arrow": arrow_array,
            "Polars": pl.Series(id_strings),
        }.items():
            durations[f"kinvec, {name}"] = measure_seconds(
                lambda values=values: kinvec.Dictionary.fit(values).encode(values), 5
            )
            durations[f"kinvec in one call, {name}"] = measure_seconds(
                lambda values=values: kinvec.Dictionary.fit_encode(values), 5
            )
        for name, duration in durations.items():
            print_row(f"{len(set(id_strings)):,} distinct", name, duration)


def run_table_lifecycle(id_count):
    """Insert, update, save, reload and verify `id_count` rows; write the times to times.txt."""
    import resource

    def iter_batches():
        for batch_start in range(0, id_count, 1 << 18):
            indices = np.arange(batch_start, min(batch_start + (1 << 18), id_count))
            yield (
                to_raw_ids(indices),
                np.unpackbits(indices.astype("<u4").view("u1")).reshape(-1, 32),
            )

    def to_marker_vectors(id_bits):
        return id_bits[:, :16] + 2 * id_bits[:, 16:]  # unique per id, with values from 0 to 3

    def record_phase(name):
        nonlocal start_time
        peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(
            f"| {name} | {time.perf_counter() - start_time:.1f} s | {peak_gigabytes:.1f} GB |",
            file=timing_file,
        )
        start_time = time.perf_counter()

    with Path("times.txt").open("w") as timing_file:
        table, start_time = (
            kinvec.Table(16, "rowwise-adagrad", 1, dtype="float16"),
            time.perf_counter(),
        )
        for ids, _ in iter_batches():
            table.lookup(ids, train=True)
        record_phase("insert")
        for ids, id_bits in iter_batches():
            table.assign(ids, to_marker_vectors(id_bits))
        record_phase("assign")
        for ids, _ in iter_batches():
            table.update(ids, np.full((len(ids), 16), -2, np.float32))  # adds exactly 1
        record_phase("update")
        table.save("table.kinvec")
        record_phase("save")
        del table
        table = kinvec.Table.load("table.kinvec")
        record_phase("reopen")
        assert len(table) == id_count
        assert all(
            (table.lookup(ids) == to_marker_vectors(id_bits) + 1).all()
            for ids, id_bits in iter_batches()
        )
        record_phase("read back and compare")


def time_large_table():
    """Print time and peak memory for 200M ids, 16 float16 dimensions and row-wise Adagrad."""
    if (free_bytes := shutil.disk_usage(".").free) < 12e9:
        raise SystemExit(f"Expected 12 GB of free disk space; found {free_bytes / 1e9:.1f} GB.")
    script_source = (
        f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import embedding_tables; "
    )
    measure_process(
        sys.executable, "-c", script_source + "embedding_tables.run_table_lifecycle(200_000_000)"
    )
    print(Path("times.txt").read_text(), end="")
    print_row("file", f"{Path('table.kinvec').stat().st_size / 1e9:.1f} GB")


if __name__ == "__main__":
    run_benchmarks(__doc__, [time_training_steps, time_string_encoding, time_large_table])
