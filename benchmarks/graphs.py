"""End-to-end node2vec benchmark against PecanPy: wall time, peak memory and micro-F1.

PecanPy needs NumPy 1, so install it in another environment and set PECANPY to its executable.
"""

import gzip
import os
from pathlib import Path

import numpy as np
from harness import (
    DATA_DIRECTORY,
    KINVEC_COMMAND,
    THREAD_COUNT,
    format_flags,
    measure_process,
    print_row,
    run_benchmarks,
)
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

import kinvec


def compute_micro_f1(model, labels_path):
    """Return the mean micro-F1 of three 50% splits, predicting each node's true label count."""
    label_records = [line.split() for line in labels_path.read_text().splitlines()]
    vectors = np.array([model[node] for node, *_ in label_records])
    label_matrix, f1_scores = (
        MultiLabelBinarizer().fit_transform([node_labels for _, *node_labels in label_records]),
        [],
    )
    for seed in range(3):
        train_rows, test_rows = np.array_split(
            np.random.default_rng(seed).permutation(len(label_records)), 2
        )
        classifier = OneVsRestClassifier(LogisticRegression(max_iter=500))
        probabilities = classifier.fit(vectors[train_rows], label_matrix[train_rows]).predict_proba(
            vectors[test_rows]
        )
        predicted_mask = (-probabilities).argsort().argsort() < label_matrix[test_rows].sum(
            axis=1, keepdims=True
        )
        f1_scores.append((predicted_mask * label_matrix[test_rows]).sum() / predicted_mask.sum())
    return float(np.mean(f1_scores))


def time_node2vec():
    """Time node2vec with matched settings (p = q = 0.25, one epoch), and with kinvec's defaults."""
    graph_directory = DATA_DIRECTORY / "graphs"
    edge_bytes_by_graph = {
        "cora": (graph_directory / "cora_edgelist.txt").read_bytes().replace(b" ", b"\t"),
        "blogcatalog": gzip.decompress((graph_directory / "blogcatalog_edges.tsv.gz").read_bytes()),
    }
    shared_settings = {"p": 0.25, "q": 0.25, "walk_length": 80, "epochs": 1}
    kinvec_command = [
        *KINVEC_COMMAND,
        "train",
        "graph",
        "edges.tsv",
        "-o",
        "out",
        "--threads",
        THREAD_COUNT,
    ]
    pecanpy_command = [
        os.environ.get("PECANPY", "pecanpy"),
        "--input",
        "edges.tsv",
        "--output",
        "out",
    ]
    pecanpy_settings = {
        "mode": "SparseOTF",
        "workers": THREAD_COUNT,
        "window_size": 10,
        "num_walks": 10,
    }
    for graph_name, edge_bytes in edge_bytes_by_graph.items():
        Path("edges.tsv").write_bytes(edge_bytes)
        measure_process(*kinvec_command, "--walks", 1)  # warms the kernel cache
        for library_name, command, repeat_count in [
            (
                "PecanPy",
                pecanpy_command
                + format_flags(shared_settings | pecanpy_settings | {"dimensions": 128}),
                1,
            ),
            (
                "kinvec",
                kinvec_command
                + format_flags(shared_settings | {"window": 10, "walks": 10, "dim": 128}),
                3,
            ),
            ("kinvec, no flags", kinvec_command, 3),
        ]:
            process_cost = measure_process(*command, repeat_count=repeat_count)
            micro_f1 = compute_micro_f1(
                kinvec.load("out"), graph_directory / f"{graph_name}_labels.txt"
            )
            print_row(
                graph_name,
                library_name,
                f"{process_cost.seconds:.1f} s",
                f"{process_cost.megabytes:.0f} MB",
                micro_f1,
            )


if __name__ == "__main__":
    run_benchmarks(__doc__, [time_node2vec])
