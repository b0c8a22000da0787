"""Reference implementations of the recommender kernels, in Python and NumPy."""

import itertools

import numpy as np

from tests.support.oracles import draw_integer, generate_bits, iterate_alias_samples


def build_context(baskets, basket_index, item_index, window):
    """Return the `(row, age, weight)` entries that predict `baskets[basket_index][item_index]`.

    The baskets must be small enough not to be subsampled.
    """
    context_baskets = baskets[:basket_index][::-1][:window] or [np.delete(baskets[0], item_index)]
    return [
        (row, age, len(rows) ** -0.5) for age, rows in enumerate(context_baskets) for row in rows
    ]


def compute_next_item_loss(
    embeddings,
    bias,
    position_weights,
    examples,
    negative_rows,
    log_expected_counts,
    inverse_temperature,
):
    """Return the summed sampled softmax loss. An example is `(positive, context, dropout_mask)`."""
    unit_vectors, loss = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True), 0.0
    for positive_row, context, dropout_mask in examples:
        query_vector = dropout_mask * sum(
            embeddings[row] * position_weights[age] * weight for row, age, weight in context
        )
        masked_rows = [positive_row, *(row for row, _, _ in context)]
        rows = [positive_row, *negative_rows[~np.isin(negative_rows, masked_rows)]]
        logits = (
            inverse_temperature * unit_vectors[rows] @ query_vector / np.linalg.norm(query_vector)
        )
        logits += bias[rows] - log_expected_counts[rows]
        loss += np.logaddexp.reduce(logits) - logits[0]
    return loss


def solve_least_squares(problem, fixed_factor, gram_diagonal, initial_factor):
    """Return each row's exact solution, and the sum of `x'Ax - 2b'x` at `initial_factor`."""
    solutions, loss = np.zeros(initial_factor.shape), 0.0
    for row, x in enumerate(initial_factor):
        nonzero_slice = slice(*problem.offsets[row : row + 2])
        y = fixed_factor[problem.column_indices[nonzero_slice]].astype(float)
        system_matrix = np.diag(gram_diagonal + problem.l2_penalties[row])
        system_matrix = system_matrix + (y.T * problem.confidences[nonzero_slice]) @ y
        right_hand_side = problem.targets[nonzero_slice] @ y
        solutions[row] = np.linalg.solve(system_matrix, right_hand_side)
        loss += x @ system_matrix @ x - 2 * right_hand_side @ x
    return solutions, loss


def compute_bpr_updates(problem, group_size, seed, user_factors, item_factors):
    """Return one chunk's user updates, item updates and per-pair losses.

    The updates are for a learning rate of 1, with every gradient evaluated at the initial factors.
    """
    user_updates, item_updates = np.zeros(user_factors.shape), np.zeros(item_factors.shape)
    loss_values, l2_penalty = [], problem.l2_penalty
    negative_rows = iterate_alias_samples(problem.noise_table, generate_bits(seed, 0))
    for user, start in problem.pair_groups:
        user_vector = user_factors[user]
        user_items = problem.item_rows[problem.offsets[user] : problem.offsets[user + 1]]
        for nonzero_index, negative_row in zip(
            range(start, start + group_size), negative_rows, strict=False
        ):
            if nonzero_index >= problem.offsets[user + 1] or negative_row in user_items:
                continue
            positive_row = problem.item_rows[nonzero_index]
            factor_difference = item_factors[positive_row] - item_factors[negative_row]
            margin = user_vector.astype(float) @ factor_difference
            prediction_error = 1 / (1 + np.exp(margin))
            user_updates[user] += prediction_error * factor_difference - l2_penalty * user_vector
            item_updates[positive_row] += (
                prediction_error * user_vector - l2_penalty * item_factors[positive_row]
            )
            item_updates[negative_row] -= (
                prediction_error * user_vector + l2_penalty * item_factors[negative_row]
            )
            loss_values.append(np.logaddexp(0, -margin))
    user_updates[:, problem.bias_column] = 0
    return user_updates, item_updates, loss_values


def compute_transition_probabilities(weights, previous_node, node, p, q):
    """Return node2vec's distribution of the next node, for the dense adjacency matrix `weights`."""
    search_bias = np.where(weights[previous_node] > 0, 1, 1 / q)
    search_bias[previous_node] = 1 / p
    return weights[node] * search_bias / (weights[node] @ search_bias)


def shuffle_segments(values, offsets, seed):
    """Return `values` with a Fisher-Yates shuffle applied to each segment between `offsets`."""
    values = list(values)
    for start, end in itertools.pairwise(offsets.tolist()):
        for i in range(start + 1, end):
            j = start + draw_integer(generate_bits(seed, i), i - start + 1)
            values[i], values[j] = values[j], values[i]
    return values


def select_top_k(scores, k):
    """Return each row's top-k column indices, without -inf scores. Ties go to the lower index."""
    top_columns = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return [
        columns[row_scores[columns] > -np.inf].tolist()
        for columns, row_scores in zip(top_columns, scores, strict=True)
    ]
