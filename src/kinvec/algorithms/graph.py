"""Node embeddings from random walks: DeepWalk and node2vec."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kinvec.algorithms.graph_config import RandomWalkConfig
from kinvec.algorithms.recommenders.fit_result import FitResult, embed_in_batches
from kinvec.algorithms.recommenders.skipgram import create_skipgram_scorer, train_skipgram
from kinvec.algorithms.recommenders.warm_start import WarmStart
from kinvec.algorithms.word2vec.config import Word2VecConfig
from kinvec.data.corpus import Corpus, SpooledArray
from kinvec.data.interactions import Interactions
from kinvec.kernels.random_walks import WalkGraph, generate_walks
from kinvec.metadata import Settings
from kinvec.parallel import run_jobs_in_order
from kinvec.training.loop import Progress, ProgressCallback, TrainingCallback
from kinvec.training.parameters import create_config
from kinvec.typing import Int32Array, IntArray

_STEPS_PER_JOB = 1 << 17
_MIN_REPLAY_FRACTION = 0.1  # the minimum fraction of the walks that an update retrains on

type _WalkBatch = tuple[Int32Array, IntArray]  # the concatenated walks, and their lengths


def fit_graph(
    edges: Interactions,
    settings: Settings,
    progress: ProgressCallback | None,
    warm_start: WarmStart | None = None,
    callback: TrainingCallback | None = None,
) -> FitResult:
    """Train skip-gram on random walks over `edges`, with a value in `settings` for each parameter.

    With `warm_start`, train only on a sample of the walks and on the windows around new nodes.
    """
    config = create_config(Word2VecConfig, settings | {"method": "skipgram", "min_count": 1})
    walk_config = create_config(RandomWalkConfig, settings)
    corpus = training_corpus = _generate_walk_corpus(edges, walk_config, progress)
    if warm_start:
        new_edge_fraction = float(warm_start.is_new_event.mean())
        replay_fraction = min(max(2 * new_edge_fraction, _MIN_REPLAY_FRACTION), 1)
        base_node_count = len(warm_start.item_counts)
        training_corpus = _sample_update_corpus(corpus, base_node_count, replay_fraction, config)
    result = train_skipgram(training_corpus, config, warm_start, progress, callback)
    scorer = create_skipgram_scorer(result, corpus, config.exponent, np.ones(1, np.float32))
    neighborhood_vectors = embed_in_batches(scorer, edges.histories, len(edges.items))
    return FitResult(scorer, settings, result.losses, (result.vectors + neighborhood_vectors) / 2)


def _sample_update_corpus(
    corpus: Corpus, base_node_count: int, replay_fraction: float, config: Word2VecConfig
) -> Corpus:
    """Return the context windows of the new nodes, and `replay_fraction` of all walks."""
    walk_lengths, window = np.diff(corpus.offsets), config.window
    is_replayed = np.random.default_rng(config.seed).random(len(walk_lengths)) < replay_fraction
    is_new_node = corpus.indices > base_node_count
    prefix_counts = np.pad(is_new_node, (window + 1, window)).cumsum(dtype=np.int32)
    is_in_new_window = prefix_counts[2 * window + 1 :] > prefix_counts[: len(is_new_node)]
    sampled_positions = np.flatnonzero(is_in_new_window | is_replayed.repeat(walk_lengths))
    gap_offsets = np.flatnonzero(np.diff(sampled_positions) > 1) + 1
    offsets = np.union1d(sampled_positions.searchsorted(corpus.offsets), gap_offsets).astype(
        np.int64
    )
    sampled_corpus = replace(corpus, indices=corpus.indices[sampled_positions], offsets=offsets)
    return replace(sampled_corpus, counts=sampled_corpus.count_occurrences())


def build_walk_graph(edges: Interactions, p: float, q: float) -> WalkGraph:
    """Return the adjacency lists of `edges`, whose sequence ids are the source nodes."""
    offsets, source_rows = edges.histories.offsets, edges.sequence_ids
    cumulative_weights = np.zeros(0)
    if edges.weights.min() < edges.weights.max():
        # Normalizing each row first keeps huge weights from costing later rows their precision.
        weight_sums = np.bincount(source_rows, edges.weights)
        cumulative_weights = np.cumsum(edges.weights / weight_sums[source_rows])
        cumulative_weights -= np.append(0, cumulative_weights)[offsets[source_rows]]
    return WalkGraph(offsets, edges.item_rows, cumulative_weights, 1 / p, 1 / q)


def _generate_walk_corpus(
    edges: Interactions, config: RandomWalkConfig, progress: ProgressCallback | None
) -> Corpus:
    graph, node_count = build_walk_graph(edges, config.p, config.q), len(edges.items)

    def generate_batch(start_nodes: Int32Array, seed: int) -> _WalkBatch:
        walks = np.empty((len(start_nodes), config.walk_length), np.int32)
        generate_walks(graph, start_nodes, seed, walks)
        return walks[walks > 0], np.count_nonzero(walks, axis=1)

    def create_jobs() -> Iterator[Callable[[], _WalkBatch]]:
        rng = np.random.default_rng(config.seed)
        batch_count = node_count * config.walk_length // _STEPS_PER_JOB + 1
        for _ in range(config.walks):
            node_order = rng.permutation(node_count).astype(np.int32)
            for start_nodes in np.array_split(node_order, batch_count):
                yield partial(generate_batch, start_nodes, int(rng.integers(2**63)))

    # An empty batch compiles the kernel in the calling thread, where SIGINT can interrupt it.
    generate_batch(np.zeros(0, np.int32), 0)
    spooled_indices = SpooledArray(np.int32)
    visit_counts, step_count = np.zeros(node_count + 1, np.int64), 0
    walk_lengths: list[IntArray] = [np.zeros(1, np.intp)]
    with spooled_indices.file:
        for indices, batch_lengths in run_jobs_in_order(create_jobs(), config.threads):
            spooled_indices.append(indices)
            walk_lengths.append(batch_lengths)
            np.add.at(visit_counts, indices, 1)
            step_count += len(indices)
            if progress:
                progress(Progress(step_count))
        offsets = np.concatenate(walk_lengths).cumsum()
        return Corpus(edges.items, spooled_indices.to_array(), offsets, visit_counts[1:])
