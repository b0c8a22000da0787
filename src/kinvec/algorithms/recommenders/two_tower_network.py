"""The two-tower network, in PyTorch."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from kinvec.nn import Embedding
from kinvec.typing import Float64Array, FloatArray, IntArray

_INITIAL_NORM = 0.1
_MIN_DENSE_FRACTION = 0.05  # a feature present in a larger fraction of rows is stored densely
_ID_DROPOUT = 0.15  # the probability that the id of an item with features is masked in training
_MASKED_LOGIT = -1e4


class TowerHyperparameters(NamedTuple):
    """The hyperparameters of the network; `TwoTowerConfig` describes them."""

    dim: int
    window: int
    learning_rate: float
    dropout: float
    temperature: float


class ExampleBatch(NamedTuple):
    """A batch of examples. The `context_` arrays hold their contexts in CSR layout."""

    user_rows: IntArray  # -1 for an anonymous session
    target_rows: IntArray
    context_offsets: IntArray  # the start of each example's context
    context_rows: IntArray
    context_ages: IntArray
    context_weights: FloatArray


class Tower(torch.nn.Module):
    """Embeds users or items: the sum of their feature embeddings, plus an item's id embedding.

    Id dropout makes an item's features sufficient for cold start. A user has no id embedding: it
    would memorize that user's targets, and so rank similar unseen items, which are the ones to
    recommend, below unrelated items.
    """

    def __init__(
        self, features: csr_array, has_ids: bool, seed: int, hyperparameters: TowerHyperparameters
    ) -> None:
        """Initialize from `features`: one row per id, and a final zero row for the index -1."""
        super().__init__()
        dim, (row_count, feature_count) = hyperparameters.dim, features.shape
        self._has_features = np.diff(features.indptr) > 0
        feature_frequencies = np.bincount(features.indices, minlength=feature_count)
        is_dense = feature_frequencies > _MIN_DENSE_FRACTION * row_count
        self._dense_columns = np.flatnonzero(is_dense)
        self._sparse_columns = np.flatnonzero(~is_dense)
        self._dense_features = features[:, self._dense_columns].toarray()
        self._sparse_features = features[:, self._sparse_columns]
        self.id_embedding = _create_embedding(hyperparameters, seed) if has_ids else None
        self.feature_embedding = _create_embedding(hyperparameters, seed + 1)
        hidden_layer = torch.nn.Linear(dim, dim, bias=False)
        output_layer = torch.nn.Linear(dim, dim, bias=False)
        torch.nn.init.zeros_(output_layer.weight)
        self.residual_mlp = torch.nn.Sequential(hidden_layer, torch.nn.ReLU(), output_layer)

    def forward(self, rows: IntArray) -> Tensor:
        """Return the vector of each user or item in `rows`."""
        if self.id_embedding is None:
            embedding = self.feature_embedding
            id_vectors: Tensor = embedding.anchor.new_zeros(len(rows), embedding.table.dim)
        else:
            id_vectors = self.id_embedding(rows)
        dense_count = len(self._dense_columns)
        if not (dense_count or self._sparse_features.nnz):
            return id_vectors
        if self.training:
            is_masked = (torch.rand(len(rows)).numpy() < _ID_DROPOUT) & self._has_features[rows]
            id_vectors = id_vectors * torch.from_numpy(~is_masked).to(id_vectors)[:, None]
        sparse_batch = self._sparse_features[rows]
        unique_columns, inverse_indices = np.unique(sparse_batch.indices, return_inverse=True)
        feature_columns = np.append(self._dense_columns, self._sparse_columns[unique_columns])
        embeddings = self.feature_embedding(feature_columns)
        dense_batch = torch.from_numpy(self._dense_features[rows]).to(id_vectors)
        feature_vectors = dense_batch @ embeddings[:dense_count]
        if sparse_batch.nnz:
            feature_values = torch.from_numpy(sparse_batch.data).to(id_vectors)
            feature_vectors = feature_vectors + _sum_bags(
                embeddings[dense_count:], inverse_indices, sparse_batch.indptr[:-1], feature_values
            )
        vectors: Tensor = id_vectors + feature_vectors + self.residual_mlp(feature_vectors)
        return vectors


class TwoTowerNetwork(torch.nn.Module):
    """Scores by cosine. A query is the user tower's output plus a weighted sum of context items."""

    def __init__(
        self,
        user_tower: Tower,
        item_tower: Tower,
        item_probabilities: Float64Array,
        hyperparameters: TowerHyperparameters,
    ) -> None:
        """Initialize the network. `item_probabilities` is the distribution of target items."""
        super().__init__()
        self.user_tower, self.item_tower = user_tower, item_tower
        self._item_probabilities, self._dropout = item_probabilities, hyperparameters.dropout
        self._inverse_temperature = 1 / hyperparameters.temperature
        initial_weights = torch.arange(1.0, 1 + hyperparameters.window) ** -0.7
        self._age_weights = torch.nn.Parameter(initial_weights)

    @property
    def position_weights(self) -> Tensor:
        """The weight of each basket age, L2-normalized so that user features cannot dominate."""
        return functional.normalize(self._age_weights, dim=0)

    def forward(self, batch: ExampleBatch) -> Tensor:
        """Return the summed in-batch softmax loss of `batch`, with logQ correction."""
        example_count, device = len(batch.target_rows), self._age_weights.device
        candidate_rows, labels = np.unique(batch.target_rows, return_inverse=True)
        queries = self._compute_queries(batch)
        inclusion_probabilities = -np.expm1(
            -example_count * self._item_probabilities[candidate_rows]
        )
        logit_offsets = torch.from_numpy(-np.log(inclusion_probabilities)).to(queries)
        candidate_vectors = functional.normalize(self.item_tower(candidate_rows))
        logits = torch.addmm(logit_offsets, queries, candidate_vectors.T)
        # The items in an example's context are not used as its negatives.
        context_lengths = np.diff(batch.context_offsets, append=len(batch.context_rows))
        example_indices = np.repeat(np.arange(example_count), context_lengths)
        candidate_indices = candidate_rows.searchsorted(batch.context_rows).clip(
            max=len(candidate_rows) - 1
        )
        is_candidate = candidate_rows[candidate_indices] == batch.context_rows
        is_masked = is_candidate & (candidate_indices != labels[example_indices])
        masked_rows = _to_index_tensor(example_indices[is_masked], device)
        with torch.no_grad():
            logits[masked_rows, _to_index_tensor(candidate_indices[is_masked], device)] = (
                _MASKED_LOGIT
            )
        return functional.cross_entropy(logits, _to_index_tensor(labels, device), reduction="sum")

    def _compute_queries(self, batch: ExampleBatch) -> Tensor:
        device = self._age_weights.device
        unique_rows, inverse_indices = np.unique(batch.context_rows, return_inverse=True)
        age_weights = self.position_weights[_to_index_tensor(batch.context_ages, device)]
        weights = age_weights * torch.from_numpy(batch.context_weights).to(device)
        item_vectors = self.item_tower(unique_rows)
        context_vectors = _sum_bags(item_vectors, inverse_indices, batch.context_offsets, weights)
        queries = context_vectors + self.user_tower(batch.user_rows)
        queries = functional.dropout(queries, self._dropout, self.training)
        return self._inverse_temperature * functional.normalize(queries)


def _create_embedding(hyperparameters: TowerHyperparameters, seed: int) -> Embedding:
    dim = hyperparameters.dim
    learning_rate = hyperparameters.learning_rate / dim**0.5
    init_scale = _INITIAL_NORM * (3 / dim) ** 0.5
    return Embedding(dim, "rowwise-adagrad", learning_rate, init=init_scale, seed=seed, padding=-1)


def _to_index_tensor(indices: IntArray, device: torch.device) -> Tensor:
    return torch.from_numpy(indices).to(device, torch.int64)


def _sum_bags(vectors: Tensor, indices: IntArray, offsets: IntArray, weights: Tensor) -> Tensor:
    """Return the weighted sum of `vectors[indices]` in each bag that starts at `offsets`."""
    return functional.embedding_bag(
        _to_index_tensor(indices, vectors.device),
        vectors,
        _to_index_tensor(offsets, vectors.device),
        mode="sum",
        per_sample_weights=weights,
    )
