"""The hyperparameters of node2vec. The CLI imports this module, so it avoids Numba and Polars."""

from dataclasses import dataclass

from kinvec.metadata import Settings
from kinvec.training.parameters import COMMON_PARAMETERS, ParameterSpec

_SKIPGRAM_NAMES = ("dim", "window", "epochs", "negative", "sample", "lr", "seed", "threads")

GRAPH_PARAMETERS = {
    "p": ParameterSpec("node2vec return parameter; above 1, less backtracking", float, 1e-6, 10**6),
    "q": ParameterSpec("node2vec in-out parameter; above 1, more local walks", float, 1e-6, 10**6),
    "walks": ParameterSpec("number of random walks per node", int, 1, 10_000),
    "walk_length": ParameterSpec("number of nodes per random walk", int, 2, 10_000),
    **{name: COMMON_PARAMETERS[name] for name in (*_SKIPGRAM_NAMES, "device")},
}


@dataclass(frozen=True)
class RandomWalkConfig:
    """The resolved hyperparameters of walk generation, as described in `GRAPH_PARAMETERS`."""

    p: float
    q: float
    walks: int
    walk_length: int
    seed: int
    threads: int


def get_default_graph_settings(node_count: int) -> Settings:
    """Return the default hyperparameters for a graph of `node_count` nodes."""
    return {
        "p": 1.0,
        "q": 1.0,
        "walks": 10,
        "walk_length": 80,
        "window": 10,
        "dim": 128 if node_count > 200 else 32,
        "epochs": min(max(3_000 // node_count, 1), 20),
        "negative": 5,
        "sample": 0.001 if node_count > 1000 else 0.0,
        "lr": 0.025,
        "seed": 1,
    }
