"""The stages of a recommendation query, which models, validation and evaluation all run."""

from typing import TYPE_CHECKING

from kinvec.recommend.queries import Queries
from kinvec.recommend.retrieval import retrieve_top_items
from kinvec.recommend.scorers import Scorer
from kinvec.search.top_k import TopKResult
from kinvec.typing import BoolArray

if TYPE_CHECKING:
    from kinvec.recommend.ranking.ranker import Ranker


def recommend_top_items(
    scorer: Scorer,
    ranker: "Ranker | None",
    queries: Queries,
    k: int,
    repeat_weight: float | None = None,
    allowed_mask: BoolArray | None = None,
    threads: int | None = None,
    exact: bool | None = None,
    device: str | None = None,
) -> TopKResult:
    """Return the top `k` items of `retrieve_top_items`, reranked by `ranker` if it is given."""
    retrieved_top_k = retrieve_top_items(
        scorer,
        queries.histories,
        queries.user_vectors,
        k if ranker is None else max(k, ranker.retrieved_count),
        repeat_weight,
        allowed_mask,
        threads,
        exact,
        device,
    )
    if ranker is None:
        return retrieved_top_k
    return ranker.rank_items(
        queries, retrieved_top_k, k, repeat_weight is not None, allowed_mask, threads
    )
