"""The CUDA back end against the CPU and gensim on the same host: checks, speed and quality.

KINVEC_BENCHMARK_SCALE is a scale factor from 0 to 1 for the size of the synthetic inputs.
"""

import contextlib
import dataclasses
import lzma
import os
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import torch
from graphs import compute_micro_f1
from harness import (
    BENCHMARK_DIRECTORY,
    DATA_DIRECTORY,
    KINVEC_COMMAND,
    format_flags,
    import_in_gensim_process,
    measure_process,
    measure_seconds,
    print_row,
    run_benchmarks,
    time_call,
)
from holdout import (
    evaluate_model,
    generate_interactions,
    get_relevant_items,
    load_interactions,
    split_last_event,
)
from word2vec import METHODS, STANDARD_SETTINGS, evaluate_english

import kinvec
from kinvec.algorithms.recommenders.registry import fit_recommender
from kinvec.algorithms.word2vec import text_pipeline
from kinvec.algorithms.word2vec.epochs import train_word2vec
from kinvec.model_selection.auto import MethodSelection
from kinvec.model_selection.pipeline import build_log_model, prepare_training
from kinvec.model_selection.score_adjustment import ScoreWeights
from kinvec.nn import Embedding
from kinvec.recommend.retrieval import retrieve_top_items
from kinvec.recommend.scorers import create_scorer

THREAD_COUNTS = (2, 4, 8, 16)
SCALE = float(os.environ.get("KINVEC_BENCHMARK_SCALE", 1))
CATALOG_SIZE = int(1_000_000 * SCALE)  # the user count and the item count
SAMPLE_SECONDS = 5  # the measured interval from which an epoch's duration is extrapolated


@cache
def write_wikipedia():
    corpus_bytes = lzma.decompress((DATA_DIRECTORY / "text/enwiki_17m.txt.xz").read_bytes())
    Path("wiki.txt").write_bytes(
        corpus_bytes[: int(len(corpus_bytes) * SCALE)].rpartition(b"\n")[0] + b"\n"
    )
    return Path("wiki.txt")


@cache
def generate_events():
    return generate_interactions(50 * CATALOG_SIZE, CATALOG_SIZE, CATALOG_SIZE)


@cache
def read_generated_log():
    return prepare_training([generate_events()], {})[0]


@cache
def train_als():
    return fit_recommender(
        "als", read_generated_log().interactions, {"threads": 16, "device": "cuda"}
    )


def run_checks():
    """Run the CUDA tests, including the comparisons of the kernels with their oracles."""
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__, "threads", os.cpu_count())
    command = [sys.executable, "-m", "pytest", "-q", "-n", "8", "-k", "cuda", "--tb=short"]
    test_directories = "algorithms", "kernels/cuda", "model", "nn"
    subprocess.run(
        command + [f"tests/{test_directory}" for test_directory in test_directories],
        cwd=BENCHMARK_DIRECTORY.parent,
    )


def time_word2vec():
    """Print setup and training seconds, words per second and benchmark scores on Wikipedia."""
    text_input = text_pipeline.open_text_input([write_wikipedia()], STANDARD_SETTINGS)
    encoded_text = text_pipeline.encode_text(text_input.reader, text_input.settings, None)
    prepared_text = text_pipeline.prepare_text(text_input, encoded_text)
    word_count = len(encoded_text.corpus.indices) * STANDARD_SETTINGS["epochs"]

    def create_trainer(**overrides):
        return prepared_text._replace(
            config=dataclasses.replace(prepared_text.config, **overrides)
        ).create_trainer()

    for method in METHODS:
        for device in ("cpu", "cuda"):
            train_word2vec(create_trainer(method=method, device=device, epochs=1), None)  # warm-up
        cpu_settings = [
            {"device": "cpu", "threads": thread_count} for thread_count in THREAD_COUNTS
        ]
        for device_settings in cpu_settings + [
            {"device": "cuda", "seed": seed} for seed in (1, 2, 3)
        ]:
            trainer, setup_seconds = time_call(create_trainer, method=method, **device_settings)
            result, duration_seconds = time_call(train_word2vec, trainer, None)
            metrics = evaluate_english(text_pipeline.build_text_model(prepared_text, result))
            throughput_text = f"{word_count / duration_seconds / 1e6:.1f}M"
            print_row(
                method, device_settings, setup_seconds, duration_seconds, throughput_text, *metrics
            )


def time_gensim():
    """Time gensim's `corpus_file` mode: a full run at 16 threads, otherwise 20% of an epoch."""
    gensim, remote_harness = map(import_in_gensim_process, ("gensim", "harness"))
    lines = write_wikipedia().read_text(encoding="utf-8").splitlines(keepends=True)
    Path("sample.txt").write_text("".join(lines[::5]), encoding="utf-8")
    for method in METHODS:
        for thread_count in THREAD_COUNTS[::-1]:
            is_full_run = thread_count == THREAD_COUNTS[-1]
            if is_full_run:
                model = gensim.models.Word2Vec(sg=method == "skipgram")
                model.build_vocab(corpus_file="wiki.txt")
            word_count = sum(len(line.split()) for line in lines[:: 1 if is_full_run else 5])
            model.workers, epochs = thread_count, STANDARD_SETTINGS["epochs"] if is_full_run else 1
            path = "wiki.txt" if is_full_run else "sample.txt"
            _, duration_seconds = remote_harness.time_call(
                model.train, corpus_file=path, total_words=word_count, epochs=epochs
            )
            vectors = kinvec.Model(model.wv.index_to_key, model.wv.vectors) if is_full_run else None
            throughput_text = f"{word_count * epochs / duration_seconds / 1e6:.2f}M"
            print_row(
                method,
                thread_count,
                throughput_text,
                *(evaluate_english(vectors) if is_full_run else ()),
            )


def measure_epoch(method, **settings):
    """Return the seconds per epoch of `method`, between its first and last progress report."""
    progress_samples = []

    def record_progress(report):
        if (epochs := report.done / report.total * report.epochs) > (progress_samples or [(0, 0)])[
            -1
        ][1]:
            progress_samples.append((time.perf_counter(), epochs))
            if progress_samples[-1][0] - progress_samples[0][0] > SAMPLE_SECONDS:
                raise TimeoutError(f"The measurement exceeded SAMPLE_SECONDS={SAMPLE_SECONDS}.")

    with contextlib.suppress(TimeoutError):
        fit_recommender(
            method, read_generated_log().interactions, {"epochs": 4} | settings, record_progress
        )
    duration_seconds, epochs = np.subtract(progress_samples[-1], progress_samples[0])
    return duration_seconds / epochs


def time_recommenders():
    """Time one epoch on 50M generated events of 1M users and 1M items, at 128 dimensions."""
    for method in ("next-item", "als"):
        print_row(method, "cuda", measure_epoch(method, threads=16, device="cuda"))
        for thread_count in THREAD_COUNTS:
            print_row(
                method,
                f"{thread_count} threads",
                measure_epoch(method, threads=thread_count, device="cpu"),
            )


def time_search():
    """Time ALS top-10 retrieval for all users. CPU times are extrapolated from a sample."""
    result, histories = train_als(), read_generated_log().interactions.histories

    def time_users(user_count, **options):
        sampled_histories = histories.select_sequences(
            np.arange(user_count) * (histories.sequence_count // user_count)
        )
        user_vectors = result.user_vectors[:: histories.sequence_count // user_count][:user_count]
        return time_call(retrieve_top_items, scorer, sampled_histories, user_vectors, 10, **options)

    scorer = create_scorer(result.scorer.arrays, result.scorer.spec)
    time_users(min(histories.sequence_count, 1_000), device="cuda")  # warm-up
    scorer = create_scorer(result.scorer.arrays, result.scorer.spec)  # so that the upload is timed
    gpu_top_k, duration_seconds = time_users(histories.sequence_count, device="cuda")
    print_row("cuda", duration_seconds)
    time_users(max(int(2_000 * SCALE), 20), threads=16)  # builds the int8 index; JIT warm-up
    for thread_count in THREAD_COUNTS:
        user_count = max(int(1_000 * thread_count * SCALE), 20)
        cpu_top_k, duration_seconds = time_users(user_count, threads=thread_count)
        agreement_rate = np.mean(
            cpu_top_k.rows == gpu_top_k.rows[:: histories.sequence_count // user_count][:user_count]
        )
        print_row(
            f"{thread_count} threads",
            duration_seconds * histories.sequence_count / user_count,
            f"{agreement_rate:.3%} equal",
        )


def time_commands():
    """Time CLI processes with a warm kernel cache, on the GPU and then on the CPU."""
    corpus_path, dataset = write_wikipedia(), read_generated_log()
    Path("fivefold.txt").write_bytes(corpus_path.read_bytes() * 5)
    generate_events().write_parquet("50m.parquet")
    generate_interactions(2 * CATALOG_SIZE, CATALOG_SIZE // 10, CATALOG_SIZE // 10).write_parquet(
        "2m.parquet"
    )
    build_log_model(
        dataset, MethodSelection("als", {}, ScoreWeights(), {}), train_als(), False
    ).save("als.kinvec")
    Path("users.txt").write_text("\n".join(list(dataset.interactions.users)[::10]))
    next_item_flags = "--method", "next-item", "--epochs", 10, "--no-repeats"
    commands = [
        ("train", "text", corpus_path, *format_flags(STANDARD_SETTINGS), "-o", "out.kinvec"),
        (
            "train",
            "text",
            "fivefold.txt",
            *format_flags(STANDARD_SETTINGS | {"min_count": 25}),
            "-o",
            "out.kinvec",
        ),
        ("train", "log", "2m.parquet", *next_item_flags, "-o", "out.kinvec"),
        ("recommend", "als.kinvec", "--users", "users.txt", "-o", "out.parquet"),
    ]
    gpu_commands = [
        ("train", "log", "50m.parquet", *next_item_flags, "-o", "out.kinvec"),
        ("recommend", "als.kinvec", "--all", "-o", "out.parquet"),
    ]
    measure_process(
        *KINVEC_COMMAND, *commands[2], "--device", "cuda"
    )  # compiles the kernels for this log's negative sample count
    for command in commands + gpu_commands:
        devices = ("cuda", "cpu") if command in commands else ("cuda",)
        process_costs = (
            measure_process(*KINVEC_COMMAND, *command, "--device", device) for device in devices
        )
        print_row(
            " ".join(map(str, command[:5])),
            *(f"{process_cost.seconds:.1f} s" for process_cost in process_costs),
        )


def compare_quality():
    """Print leave-last-out NDCG@10 and node classification micro-F1 on the CPU and the GPU."""
    for name in ("beauty", "movielens"):
        train_events, test_events = split_last_event(load_interactions(name))
        events, relevant_items = (
            train_events.select("user", "item", "time"),
            get_relevant_items(train_events, test_events),
        )
        for method, settings in {"next-item": {"epochs": 10}, "als": {}, "item2vec": {}}.items():
            train_model = partial(
                kinvec.train_log, events, method=method, repeats=False, **settings
            )
            mean_ndcgs = (
                np.mean(
                    [
                        evaluate_model(train_model(device=device, seed=seed), relevant_items)[1]
                        for seed in (1, 2, 3)
                    ]
                )
                for device in ("cpu", "cuda")
            )
            print_row(name, method, *(f"{mean_ndcg:.4f}" for mean_ndcg in mean_ndcgs))
    edges = pl.read_csv(
        DATA_DIRECTORY / "graphs/cora_edgelist.txt", separator=" ", has_header=False
    )
    models = (kinvec.train_graph(edges, device=device) for device in ("cpu", "cuda"))
    print_row(
        "cora",
        "node2vec",
        *(
            compute_micro_f1(graph_model, DATA_DIRECTORY / "graphs/cora_labels.txt")
            for graph_model in models
        ),
    )


def time_training_steps(layer, optimizer, batches):
    """Return the seconds per forward pass, backward pass and update."""

    def train_batches():
        for ids in batches:
            layer(ids).square().sum().backward()
            if optimizer:
                optimizer.step()
                optimizer.zero_grad()
        torch.accelerator.synchronize()

    train_batches()
    return measure_seconds(train_batches, 3) / len(batches)


def time_layers():
    """Time an Adagrad step of kinvec.nn and of sparse torch.nn.Embedding, in microseconds."""
    rng = np.random.default_rng(0)
    samplers_by_distribution = {
        "Zipf": partial(rng.zipf, 1.1),
        "uniform": partial(rng.integers, 0, 2**40),
    }
    for batch_size in (512, 65_536):
        for distribution_name, sample_ids in samplers_by_distribution.items():
            batches = torch.from_numpy(sample_ids((20, batch_size)) % CATALOG_SIZE).cuda()
            torch_layer = torch.nn.Embedding(CATALOG_SIZE, 64, sparse=True, device="cuda")
            layers_and_optimizers = [(Embedding(64, "adagrad", 0.1).cuda(), None)]
            layers_and_optimizers.append(
                (torch_layer, torch.optim.Adagrad(torch_layer.parameters(), 0.1))
            )
            print_row(
                batch_size,
                distribution_name,
                *(
                    round(1e6 * time_training_steps(*layer_and_optimizer, batches))
                    for layer_and_optimizer in layers_and_optimizers
                ),
            )


def time_two_tower():
    """Time three epochs of two-tower on Amazon Beauty, on the CPU and then on the GPU."""
    train_model = partial(
        kinvec.train_log, load_interactions("beauty"), method="two-tower", repeats=False
    )
    for device in ("cpu", "cuda"):
        train_model(device=device, epochs=1)
        print_row(device, measure_seconds(partial(train_model, device=device, epochs=3)))


if __name__ == "__main__":
    benchmarks = [run_checks, time_word2vec, time_gensim, time_recommenders, time_search]
    run_benchmarks(
        __doc__, [*benchmarks, time_commands, compare_quality, time_layers, time_two_tower]
    )
