"""Reference implementations of the sampling, word2vec and search kernels, in Python and NumPy."""

import heapq
import itertools
from collections import Counter

import numpy as np

UINT64_MASK = 2**64 - 1


def generate_bits(seed, counter):
    """Return the output at index `counter` of the SplitMix64 generator."""
    x = (seed + counter * 0x9E3779B97F4A7C15) & UINT64_MASK
    x = ((x ^ x >> 30) * 0xBF58476D1CE4E5B9) & UINT64_MASK
    x = ((x ^ x >> 27) * 0x94D049BB133111EB) & UINT64_MASK
    return x ^ x >> 31


def draw_integer(random_bits, upper_bound):
    return (random_bits >> 32) * upper_bound >> 32


def is_below_threshold(random_bits, threshold):
    return random_bits % 2**31 < int(threshold)


def compute_alias_probabilities(table):
    """Return the probability distribution that the alias `table` encodes."""
    keep_probabilities = table[:, 0] / 2**31
    alias_probabilities = np.bincount(table[:, 1], 1 - keep_probabilities, len(table))
    return (keep_probabilities + alias_probabilities) / len(table)


def iterate_alias_samples(table, seed):
    for counter in itertools.count():
        random_bits = generate_bits(seed, counter)
        slot_index = draw_integer(random_bits, len(table))
        yield (
            slot_index
            if is_below_threshold(random_bits, table[slot_index, 0])
            else int(table[slot_index, 1])
        )


def split_into_spans(sequence_offsets, span_size):
    """Return token ranges that start every `span_size` tokens, or at a nearby sequence start."""
    token_count, span_starts = int(sequence_offsets[-1]), []
    for position in range(0, token_count, span_size):
        sequence_start = int(sequence_offsets[sequence_offsets <= position][-1])
        span_starts.append(sequence_start if position - sequence_start < span_size else position)
    return list(itertools.pairwise([*span_starts, token_count]))


def iterate_windows(task, start, stop, seed):
    """Yield the row and the context rows of each token in `start:stop` that subsampling retains."""
    for sequence_range in itertools.pairwise(task.sequence_offsets.clip(start, stop).tolist()):
        rows, token_bits = [], []
        for position in range(*sequence_range):
            index, random_bits = task.token_indices[position], generate_bits(seed, position)
            if is_below_threshold(random_bits, task.keep_thresholds[index]):
                rows.append(index - 1)
                token_bits.append(random_bits)
        if len(rows) < 2:
            continue
        for i, (row, random_bits) in enumerate(zip(rows, token_bits, strict=True)):
            window_radius = 1 + draw_integer(random_bits, task.window)
            yield row, rows[max(i - window_radius, 0) : i] + rows[i + 1 : i + 1 + window_radius]


def compute_word2vec_updates(
    task, seed, span_size, input_vectors, output_vectors, children=None, component_counts=None
):
    """Return one epoch's input updates, output updates, summed loss and prediction count.

    The updates are for a learning rate of 1, with every gradient evaluated at the initial vectors.
    `children` is a Huffman tree, whose nodes are the rows of `output_vectors` after the words.
    With subwords, `component_counts` gives each word's weight in a context mean.
    """
    input_vectors, output_vectors = input_vectors.astype(float), output_vectors.astype(float)
    input_updates, output_updates = np.zeros_like(input_vectors), np.zeros_like(output_vectors)
    loss_values = []
    paths = {} if children is None else compute_tree_paths(children)
    for span_index, (start, stop) in enumerate(split_into_spans(task.sequence_offsets, span_size)):
        noise_samples = iterate_alias_samples(task.noise_table, generate_bits(~seed, span_index))
        for i, (center_row, context_rows) in enumerate(iterate_windows(task, start, stop, seed)):
            if not (task.is_cbow and i % 2):
                negative_rows = list(itertools.islice(noise_samples, task.negative_count))
            labeled_targets = [(center_row, True)] if negative_rows else []
            labeled_targets += [(row, False) for row in negative_rows if row != center_row]
            labeled_targets += [
                (len(input_vectors) + node, is_first_child)
                for node, is_first_child in paths.get(center_row, [])
            ]
            targets, labels = map(np.array, zip(*labeled_targets, strict=True))
            for rows in [context_rows] if task.is_cbow else [[row] for row in context_rows]:
                weights = None if component_counts is None else component_counts[rows]
                hidden_vector = np.average(input_vectors[rows], 0, weights)
                logits = output_vectors[targets] @ hidden_vector
                prediction_errors = labels - 1 / (1 + np.exp(-logits))
                np.add.at(input_updates, rows, prediction_errors @ output_vectors[targets])
                np.add.at(output_updates, targets, np.outer(prediction_errors, hidden_vector))
                loss_values.append(np.logaddexp(0, np.where(labels, -logits, logits)).sum())
    return input_updates, output_updates, sum(loss_values), len(loss_values)


def compute_tree_paths(children, node=0, path_prefix=()):
    """Return each word's path from the root, as a list of `(node, is_first_child)`."""
    paths = {}
    for child, is_first_child in zip(children[node].tolist(), (True, False), strict=True):
        path = [*path_prefix, (node, is_first_child)]
        paths |= {~child: path} if child < 0 else compute_tree_paths(children, child, path)
    return paths


def compute_optimal_code_length(token_counts):
    """Return the total length of a Huffman code for symbols with the frequencies `token_counts`."""
    heap, total_length = sorted(token_counts), 0
    while len(heap) > 1:
        merged_count = heapq.heappop(heap) + heapq.heappop(heap)
        heapq.heappush(heap, merged_count)
        total_length += merged_count
    return total_length


def compute_ngram_buckets(word, min_n, max_n, bucket_count):
    """Return fastText's FNV-1a hash bucket for each character n-gram of `word`."""
    delimited_word, buckets = f"<{word}>", []
    for start, n in itertools.product(range(len(delimited_word)), range(min_n, max_n + 1)):
        is_boundary_marker = n == 1 and start in (0, len(delimited_word) - 1)
        if start + n <= len(delimited_word) and not is_boundary_marker:
            hash_value = 2166136261
            for byte in delimited_word[start : start + n].encode():
                signed_byte = byte - 256 if byte > 127 else byte
                hash_value = (hash_value ^ signed_byte) * 16777619 % 2**32
            buckets.append(hash_value % bucket_count)
    return buckets


def intern_tokens(sequences):
    """Return the vocabulary in order of first occurrence, its counts, and each token's id."""
    tokens = list(itertools.chain.from_iterable(sequences))
    token_counts = Counter(tokens)
    ids_by_token = dict(zip(token_counts, itertools.count()))
    return (
        list(token_counts),
        list(token_counts.values()),
        [ids_by_token[token] for token in tokens],
    )


def find_nearest_rows(matrix, query, k, excluded_rows=()):
    """Return the `k` rows with the highest cosine similarity to `query`, and the similarities."""
    vector_norms = np.linalg.norm(matrix.astype(float), axis=1)
    rows = np.array([row for row in np.flatnonzero(vector_norms) if row not in excluded_rows], int)
    cosine_similarities = (
        matrix[rows] @ query.astype(float) / vector_norms[rows] / np.linalg.norm(query)
    )
    rank_order = np.argsort(-cosine_similarities, kind="stable")[:k]
    return rows[rank_order], cosine_similarities[rank_order]
