"""A PyTorch implementation of the next-item model, as a baseline."""

import numpy as np
import torch
from harness import THREAD_COUNT
from holdout import compute_metrics
from torch.nn import functional


class NextItem(torch.nn.Module):
    """The next-item network. Row 0 of the embedding table is the padding row."""

    def __init__(self, item_count, dim, window):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(item_count + 1, dim) * 0.01)
        self.bias = torch.nn.Parameter(torch.zeros(item_count + 1))
        self.positions = torch.nn.Parameter(torch.arange(window, 0, -1.0) ** -0.7)

    def embed_contexts(self, contexts):
        context_weights = functional.dropout(self.positions * (contexts > 0), 0.2, self.training)
        context_sums = functional.embedding_bag(
            contexts, self.table, mode="sum", per_sample_weights=context_weights
        )
        return 10 * functional.normalize(functional.dropout(context_sums, 0.2, self.training))

    def get_unit_vectors(self, rows):
        return functional.normalize(functional.embedding(rows, self.table))


def _pad_context(rows, window):
    return ([0] * window + rows[-window:])[-window:]


def create_trainer(histories, dim, window, negative, epochs, batch_size=1024):
    """Return a model and a function that trains it on `histories`."""
    torch.set_num_threads(THREAD_COUNT)
    rows = [[item + 1 for item in items] for items in histories.values()]
    contexts = torch.tensor(
        [_pad_context(history[:i], window) for history in rows for i in range(1, len(history))]
    )
    target_rows = torch.tensor([row for history in rows for row in history[1:]])
    noise_weights = (
        torch.bincount(torch.tensor([row for history in rows for row in history])) ** 0.5
    )
    model, log_expected_counts = (
        NextItem(len(noise_weights) - 1, dim, window),
        (negative * noise_weights / noise_weights.sum()).log(),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.003, fused=True)

    def train_model():
        for _ in range(epochs):
            for batch_indices in torch.randperm(len(target_rows)).split(batch_size):
                query_vectors, positive_rows = (
                    model.embed_contexts(contexts[batch_indices]),
                    target_rows[batch_indices],
                )
                negative_rows = torch.multinomial(noise_weights, negative, replacement=True)
                positive_logits = (
                    (query_vectors * model.get_unit_vectors(positive_rows)).sum(1)
                    + model.bias[positive_rows]
                    - log_expected_counts[positive_rows]
                )
                negative_logits = torch.addmm(
                    model.bias[negative_rows] - log_expected_counts[negative_rows],
                    query_vectors,
                    model.get_unit_vectors(negative_rows).T,
                )
                loss = (
                    torch.logaddexp(positive_logits, negative_logits.logsumexp(1)) - positive_logits
                ).mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

    return model, train_model


@torch.no_grad()
def evaluate_torch(model, histories, relevant_items):
    model.eval()
    unit_vectors, recommendations = functional.normalize(model.table), []
    for users in np.array_split(list(relevant_items), 50):
        rows = [[item + 1 for item in histories[user]] for user in users]
        contexts = torch.tensor([_pad_context(history, len(model.positions)) for history in rows])
        item_scores = model.embed_contexts(contexts) @ unit_vectors.T + model.bias
        for user_scores, seen_rows in zip(item_scores, rows, strict=True):
            user_scores[[0, *seen_rows]] = -torch.inf
        recommendations += (item_scores.topk(10).indices - 1).tolist()
    return compute_metrics(recommendations, relevant_items)
