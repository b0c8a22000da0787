"""Top-k ranking metrics on the held-out targets of a split."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kinvec.devices import is_cuda_requested
from kinvec.metrics.splits import Split
from kinvec.recommend.pipeline import recommend_top_items
from kinvec.recommend.queries import Queries
from kinvec.recommend.scorers import Scorer
from kinvec.typing import BoolArray, Float64Array, FloatArray, Int64Array, IntArray

if TYPE_CHECKING:
    from kinvec.recommend.ranking.ranker import Ranker

_Z_95 = 1.96


class RankingResult(NamedTuple):
    """The top-k lists of the test sequences, compared with their targets.

    Attributes:
        is_hit: For each test sequence and rank, whether the recommended item is a target.
        relevant_counts: The number of targets of each test sequence.
        coverage: The fraction of the catalog that is in at least one list.
    """

    is_hit: BoolArray
    relevant_counts: Int64Array
    coverage: float

    def compute_metrics(self) -> dict[str, Float64Array]:
        """Return each test sequence's hit rate, recall, NDCG and reciprocal rank."""
        k = self.is_hit.shape[1]
        rank_discounts, has_hit = 1 / np.log2(np.arange(k) + 2), self.is_hit.any(axis=1)
        ideal_dcg = rank_discounts.cumsum()[np.minimum(self.relevant_counts, k) - 1]
        return {
            "hr": has_hit.astype(np.float64),
            "recall": self.is_hit.sum(axis=1) / self.relevant_counts,
            "ndcg": self.is_hit @ rank_discounts / ideal_dcg,
            "mrr": has_hit / (self.is_hit.argmax(axis=1) + 1),
        }


def evaluate_rankings(split: Split, ranked_rows: IntArray) -> RankingResult:
    """Compare `ranked_rows`, a list per test sequence padded with -1, with the targets."""
    _, list_indices, relevant_counts = np.unique(
        split.target_sequence_ids, return_inverse=True, return_counts=True
    )
    item_count, is_valid = len(split.train.items), ranked_rows >= 0
    target_pair_ids = list_indices * item_count + split.target_item_rows
    ranked_pair_ids = np.arange(len(ranked_rows))[:, None] * item_count + ranked_rows
    is_hit = np.isin(ranked_pair_ids, target_pair_ids[split.target_item_rows >= 0]) & is_valid
    coverage = len(np.unique(ranked_rows[is_valid])) / item_count
    return RankingResult(is_hit, relevant_counts, coverage)


def evaluate_scorer(
    split: Split,
    scorer: Scorer,
    user_vectors: FloatArray | None,
    k: int,
    repeat_weight: float | None = None,
    threads: int | None = None,
    device: str | None = None,
    ranker: "Ranker | None" = None,
) -> RankingResult:
    """Rank all items for each test sequence of `split`, and evaluate the top `k`.

    `user_vectors` has a row for every sequence, or is None to embed the histories. A CUDA `device`
    runs the vector search; item-to-item scorers and other devices use the CPU.
    """
    test_ids = np.unique(split.target_sequence_ids)
    histories = split.train.histories.select_sequences(test_ids)
    query_vectors = (
        scorer.embed_histories(histories) if user_vectors is None else user_vectors[test_ids]
    )
    queries = Queries(
        histories, query_vectors, np.where(test_ids < len(split.train.users), test_ids, -1)
    )
    if scorer.scores_all_items or not is_cuda_requested(device):
        device = None
    top_k = recommend_top_items(
        scorer, ranker, queries, k, repeat_weight, threads=threads, device=device
    )
    return evaluate_rankings(split, np.where(top_k.scores > -np.inf, top_k.rows, -1))


def compute_mean_and_margin(values: Float64Array) -> tuple[float, float]:
    """Return the mean of `values`, and the half-width of its 95% confidence interval."""
    standard_deviation = float(values.std(ddof=1)) if len(values) > 1 else 1 / _Z_95
    return float(values.mean()), _Z_95 * standard_deviation / len(values) ** 0.5
