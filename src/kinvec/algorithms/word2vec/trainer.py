"""The parameters of a word2vec run, and the kernel workspaces that train them."""

import math
from collections.abc import Callable
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kinvec.algorithms.word2vec.config import Word2VecConfig
from kinvec.algorithms.word2vec.huffman_tree import HuffmanPaths, extend_huffman_tree
from kinvec.data.corpus import Corpus
from kinvec.devices import check_free_memory, is_cuda_requested
from kinvec.kernels.aligned_matrix import (
    Replica,
    create_aligned_matrix,
    create_random_matrix,
    create_replica,
)
from kinvec.kernels.hierarchical_softmax import TreeWorkspace, create_tree_workspace
from kinvec.kernels.sampling import build_alias_table, compute_thresholds, shuffle_segments
from kinvec.kernels.skipgram_cbow import SpanWorkspace, create_span_workspace
from kinvec.kernels.subwords import SubwordWorkspace, create_subword_workspace
from kinvec.kernels.word2vec import TOKENS_PER_SPAN, EpochSchedule, Word2VecTask, train_spans
from kinvec.training.loop import check_finite
from kinvec.typing import Array, Float64Array, FloatArray, Int64Array, NamedArrays

if TYPE_CHECKING:
    from kinvec.algorithms.cuda.word2vec import CudaWord2Vec
    from kinvec.algorithms.word2vec.subwords import SubwordEmbeddings

# The stored arrays, besides the input vectors, from which an update continues training.
WARM_START_ARRAYS = ("outputs", "tree", "nodes", "subwords.buckets", "subwords.vectors")

_FINAL_LR_FRACTION = 0.004
# On out-of-distribution data, trained vectors may have this multiple of the loss of random ones.
_WARM_START_LOSS_FACTOR = 5
_MIN_SPANS_PER_THREAD = 4


class Word2VecResult(NamedTuple):
    """The result of a word2vec run.

    Attributes:
        vectors: The input vectors, which are the model's embeddings.
        output_vectors: The output vectors of negative sampling.
        losses: The mean loss of each epoch.
        sampled_token_count: The expected number of tokens per epoch after subsampling.
        extra_arrays: The stored arrays of hierarchical softmax and of subwords.
    """

    vectors: FloatArray
    output_vectors: FloatArray
    losses: list[float]
    sampled_token_count: int
    extra_arrays: NamedArrays = MappingProxyType({})


class _ThreadWorkspace(NamedTuple):
    """The per-thread arguments of `train_spans`, in its parameter order."""

    inputs: Replica
    outputs: Replica
    span: SpanWorkspace
    tree: TreeWorkspace | None
    subwords: SubwordWorkspace | None


def compute_keep_probabilities(word_counts: Int64Array, sample: float) -> Float64Array:
    """Return the probability that subsampling at the threshold `sample` keeps each word."""
    if not sample:
        return np.ones(len(word_counts))
    threshold_ratios = sample * word_counts.sum() / word_counts.clip(1)
    return np.asarray(np.minimum(np.sqrt(threshold_ratios) + threshold_ratios, 1))


class Word2VecTrainer:
    """Holds the parameters of one run, and creates the jobs that train them.

    `initial_arrays` maps "inputs" and "outputs" to the values of their leading rows, and may hold
    the other `WARM_START_ARRAYS`. The first `frozen_count` rows of each of them, and all of their
    subwords if any row is frozen, are used in the forward pass but not updated.

    `parameters` holds every array that training updates. On the CPU it may be read or written
    between jobs. A CUDA device reads it at the first job, and `copy_to_host` refreshes it.
    """

    def __init__(
        self,
        corpus: Corpus,
        config: Word2VecConfig,
        *,
        initial_arrays: NamedArrays | None = None,
        frozen_count: int = 0,
    ) -> None:
        self.corpus, self.config = corpus, config
        self.rng = np.random.default_rng(config.seed)
        self.span_count = math.ceil(len(corpus.indices) / TOKENS_PER_SPAN)
        self.thread_count = max(min(config.threads, self.span_count // _MIN_SPANS_PER_THREAD), 1)
        self.final_lr_fraction = _FINAL_LR_FRACTION  # final over initial learning rate
        self.min_window_radius = 1  # each radius is sampled from this to `config.window`
        self._initial_arrays, self._frozen_count = initial_arrays or {}, frozen_count

        self._keep_probabilities = compute_keep_probabilities(corpus.counts, config.sample)
        noise_weights = np.asarray(corpus.counts.clip(1) ** float(config.exponent), np.float64)
        self._noise_probabilities = noise_weights / noise_weights.sum()
        self._task = Word2VecTask(
            corpus.indices,
            corpus.offsets,
            compute_thresholds(np.append(0, self._keep_probabilities)),
            build_alias_table(noise_weights),
            config.method == "cbow",
            config.window,
            config.negative,
        )

        word_count = len(corpus.counts)
        self.parameters: dict[str, FloatArray] = {
            "inputs": create_random_matrix(self.rng, word_count, config.dim, 1 / config.dim),
            "outputs": create_aligned_matrix(word_count, config.dim),
        }
        self._huffman_paths = self._add_tree_parameters() if config.hs else None
        self._frozen_views = self._load_initial_arrays()
        self._subwords = self._add_subword_parameters() if config.subwords else None
        self.initial_loss = self._estimate_initial_loss()
        occurrences_per_span = corpus.count_occurrences() / max(self.span_count, 1)
        self._updates_per_span = self.estimate_update_counts(occurrences_per_span)
        self._cuda_trainer = self._create_cuda_trainer()
        workspace_count = 0 if self._cuda_trainer else self.thread_count
        self._workspaces = [self._create_workspace() for _ in range(workspace_count)]

    def create_jobs(self, schedule: EpochSchedule) -> list[Callable[[], tuple[float, int]]]:
        """Return one job per thread. Each returns its summed loss and its prediction count."""
        if self._cuda_trainer:
            return [partial(self._cuda_trainer.train_spans, schedule)]
        task = self._task._replace(min_radius=self.min_window_radius)
        return [partial(train_spans, task, schedule, *workspace) for workspace in self._workspaces]

    def shuffle_tokens(self, offsets: Int64Array, seed: int) -> None:
        """Shuffle the corpus in place, within each segment between consecutive `offsets`."""
        if len(offsets) <= len(self.corpus.indices):  # otherwise every segment has one token
            shuffle_segments(self.corpus.indices, offsets, seed)
            if self._cuda_trainer:
                self._cuda_trainer.is_corpus_static = False

    def copy_to_host(self) -> None:
        """Refresh `parameters` from the CUDA device, if training runs on one."""
        if self._cuda_trainer:
            self._cuda_trainer.parameters.copy_to_host()

    def estimate_update_counts(
        self, word_counts: Int64Array | Float64Array
    ) -> dict[str, Float64Array]:
        """Return the expected number of updates to each parameter row, given `word_counts`."""
        sampled_counts, negative_sample_count = (
            word_counts * self._keep_probabilities,
            self.config.negative,
        )
        negative_count = (
            sampled_counts.sum() * negative_sample_count / (2 if self._task.is_cbow else 1)
        )
        update_counts = {
            "inputs": sampled_counts,
            "outputs": negative_count * self._noise_probabilities,
        }
        if negative_sample_count:
            update_counts["outputs"] += sampled_counts
        if self._huffman_paths:
            update_counts["nodes"] = self._huffman_paths.sum_over_leaves(sampled_counts)
        if self._subwords:
            update_counts["grams"] = self._subwords.sum_over_words(sampled_counts)
        return update_counts

    def get_result(self, losses: list[float]) -> Word2VecResult:
        """Return the current embeddings, without padding. Raise DivergedError on NaN or inf."""
        check_finite(self.config.lr, *self.parameters.values())
        dim, input_vectors = self.config.dim, self.parameters["inputs"]
        extra_arrays: dict[str, Array] = {}
        if self._huffman_paths:
            extra_arrays["tree"] = children = self._huffman_paths.children
            extra_arrays["nodes"] = self.parameters["nodes"][: len(children), :dim]
        if self._subwords:
            extra_arrays |= self._subwords.to_arrays()
            input_vectors = self._subwords.compose_word_vectors(input_vectors)
            if self._frozen_count:  # undo the rounding error of decomposing and composing
                frozen_vectors = self._initial_arrays["inputs"][: self._frozen_count]
                input_vectors[: self._frozen_count, :dim] = frozen_vectors
        return Word2VecResult(
            vectors=np.ascontiguousarray(input_vectors[:, :dim]),
            output_vectors=self.parameters["outputs"][:, :dim],
            losses=losses,
            sampled_token_count=round(self._updates_per_span["inputs"].sum() * self.span_count),
            extra_arrays=extra_arrays,
        )

    def _add_tree_parameters(self) -> HuffmanPaths:
        initial_tree = self._initial_arrays.get("tree", np.zeros(0, np.int32))
        huffman_paths = HuffmanPaths(extend_huffman_tree(initial_tree, self.corpus.counts))
        self.parameters["nodes"] = create_aligned_matrix(len(self.corpus.counts), self.config.dim)
        return huffman_paths

    def _load_initial_arrays(self) -> list[FloatArray]:
        """Copy the initial arrays into `parameters`, and return views of the frozen rows."""
        frozen_views = []
        for name, matrix in self.parameters.items():
            if name in self._initial_arrays:
                initial_rows = self._initial_arrays[name]
                matrix[: len(initial_rows), : self.config.dim] = initial_rows
                frozen_views.append(matrix[: min(self._frozen_count, len(initial_rows))])
        return frozen_views

    def _add_subword_parameters(self) -> "SubwordEmbeddings":
        from kinvec.algorithms.word2vec.subwords import SubwordEmbeddings  # imports SciPy

        subwords = SubwordEmbeddings(
            list(self.corpus.dictionary),
            self.corpus.counts * self._keep_probabilities,
            self.config.subword_hashing,
            self.config.dim,
            self._initial_arrays,
        )
        initialized_count = len(self._initial_arrays.get("inputs", ()))
        subwords.decompose_word_vectors(self.parameters["inputs"], initialized_count)
        self.parameters["grams"] = subwords.vectors
        frozen_count = subwords.pretrained_count if self._frozen_count else 0
        self._frozen_views.append(subwords.vectors[:frozen_count])
        return subwords

    def _estimate_initial_loss(self) -> float:
        """Return the loss per prediction before training: the baseline of divergence detection."""
        loss = (1 + self.config.negative) * math.log(2) if self.config.negative else 0.0
        if self._huffman_paths:
            sampled_counts = self.corpus.counts.clip(1) * self._keep_probabilities
            mean_depth = float(np.average(self._huffman_paths.depths, weights=sampled_counts))
            loss += mean_depth * math.log(2)
        if self._initial_arrays.keys() & WARM_START_ARRAYS:
            loss *= _WARM_START_LOSS_FACTOR
        return loss

    def _create_cuda_trainer(self) -> "CudaWord2Vec | None":
        config, tokens_per_span = self.config, self._updates_per_span["inputs"]
        if not is_cuda_requested(config.device):
            return None
        # Subsampling a chunk of up to 2**24 tokens takes about 64 bytes per token.
        chunk_bytes = 64 * min(len(self.corpus.indices), 1 << 24)
        check_free_memory(
            config.device,
            2 * self.parameters["inputs"].nbytes + 24 * len(tokens_per_span) + chunk_bytes,
            f"training {len(tokens_per_span):,} vectors with `dim={config.dim}`",
        )
        from kinvec.algorithms.cuda.word2vec import CudaWord2Vec

        training_token_count = float(tokens_per_span.sum()) * self.span_count * config.epochs
        token_frequencies = tokens_per_span / max(tokens_per_span.sum(), 1e-30)
        frozen_count = min(self._frozen_count, len(self._initial_arrays.get("inputs", ())))
        return CudaWord2Vec(
            self._task,
            self.parameters,
            token_frequencies,
            self._noise_probabilities,
            training_token_count,
            frozen_count,
            config.device,
        )

    def _create_workspace(self) -> _ThreadWorkspace:
        # Two threads can train private copies of frequent rows and sum their deltas. With more
        # threads the sum overshoots and diverges, and damping it costs accuracy, so they update the
        # shared matrices directly. Frozen rows are read-only, so they need no copies.
        uses_private_rows = self.thread_count == 2 and not self._frozen_count
        step_count = self.span_count / 2 if uses_private_rows else 0
        replicas = {
            name: create_replica(matrix, self._updates_per_span[name], step_count)
            for name, matrix in self.parameters.items()
        }
        config, max_token_count = self.config, 2 * TOKENS_PER_SPAN
        span_workspace = create_span_workspace(
            max_token_count, config.dim, config.window, config.negative, self._frozen_views
        )
        tree_workspace = subword_workspace = None
        if huffman_paths := self._huffman_paths:
            tree_workspace = create_tree_workspace(
                replicas["nodes"],
                huffman_paths.segments,
                huffman_paths.segment_offsets,
                max_token_count,
            )
        if subwords := self._subwords:
            subword_workspace = create_subword_workspace(
                replicas["grams"],
                subwords.ngram_rows,
                subwords.word_offsets,
                max_token_count,
                span_workspace.ring_size,
            )
        return _ThreadWorkspace(
            replicas["inputs"],
            replicas["outputs"],
            span_workspace,
            tree_workspace,
            subword_workspace,
        )
