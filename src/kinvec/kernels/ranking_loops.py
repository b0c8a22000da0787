"""The loops of the ranking stage, as plain functions that `kernels/ranking.py` compiles.

This module does not import Numba. A one-off query interprets the same source that training and
serving compile, so every expression must have the same dtype in NumPy and in Numba.

A feature block has the shape (features, queries, candidates), and is zero on entry. A scratch
array has a row per item or per attribute, and is zero on entry and on return.
"""

import math

import numpy as np

from kinvec.kernels.ranking_types import (
    CHANNEL_COUNT,
    PROFILE_COUNT,
    SIMILARITY_LENGTH,
    Candidates,
    EventBatch,
    ItemGraph,
    Profiles,
    SparseRows,
)
from kinvec.typing import (
    BoolArray,
    FloatArray,
    Int32Array,
    Int64Array,
    UInt64Array,
)

MISSING = -1.0  # the value of an undefined feature; defined values of those are non-negative

_RECENT_EVENT_COUNT = 24  # the profile rows that neighbor sources and item means read
_MAX_OWN_ITEM_EVENTS = 4096
_COSINE_TOLERANCE = np.float32(1e-5)  # BLAS can round the products of a repeated item differently
_SHORT_DECAY, _LONG_DECAY = 0.7, 0.95  # of an own item's count, per basket


def build_profiles(
    events: EventBatch, age_weights: FloatArray, type_weights: FloatArray, out: Profiles
) -> None:
    """Write the profiles of `events` to `out`. The weights of a profile sum to 1, or are all 0."""
    for q in range(len(out.counts)):
        event_count = 0
        for i in range(events.offsets[q + 1] - 1, events.offsets[q] - 1, -1):
            if event_count == out.rows.shape[1]:
                break
            if events.weights[i] > 0:
                out.rows[q, event_count] = events.rows[i]
                basket_age = min(events.ages[i], len(age_weights) - 1)
                type_weight = type_weights[min(events.types[i], len(type_weights) - 1)]
                for profile_index in range(PROFILE_COUNT):
                    out.weights[q, event_count, profile_index] = (
                        age_weights[basket_age, profile_index] * type_weight
                    )
                event_count += 1
        out.counts[q] = event_count
        for profile_index in range(PROFILE_COUNT):
            total_weight = np.float32(1e-30)
            for i in range(event_count):
                total_weight += out.weights[q, i, profile_index]
            for i in range(event_count):
                out.weights[q, i, profile_index] /= total_weight


def get_edge_range(offsets: Int64Array, row: np.int32) -> range:
    """Return the indices of CSR `row` as unsigned integers, which need no wraparound check."""
    return range(np.uint64(offsets[row]), np.uint64(offsets[row + 1]))


def is_eligible(row: int | np.int32, slots: Int32Array, allowed_mask: BoolArray) -> bool:
    """Return whether `row` is allowed, and is neither excluded nor a candidate already."""
    return bool(slots[row] == 0 and (len(allowed_mask) == 0 or allowed_mask[row]))


def append_candidate(
    out: Candidates, q: int, row: int | np.int32, slots: Int32Array, allowed_mask: BoolArray
) -> None:
    """Append `row` to query q's candidates if it is eligible."""
    if is_eligible(row, slots, allowed_mask):
        out.rows[q, out.counts[q]] = row
        out.counts[q] += 1
        slots[row] = 1


def append_neighbors(
    out: Candidates,
    q: int,
    quota: int,
    graph: SparseRows,
    profiles: Profiles,
    allowed_mask: BoolArray,
    slots: Int32Array,
    scores: FloatArray,
) -> None:
    """Append the `quota` new items with the largest sums of `graph` over the recent profile."""
    start = int(out.counts[q])
    stop, threshold = start, np.float32(0)
    event_count = min(profiles.counts[q], _RECENT_EVENT_COUNT)
    for i in range(event_count):
        source_row, weight = profiles.rows[q, i], profiles.weights[q, i, 2]
        for edge_index in get_edge_range(graph.offsets, source_row):
            scores[np.uint32(graph.columns[edge_index])] += weight * graph.values[edge_index]
    for i in range(event_count):
        source_row = profiles.rows[q, i]
        for edge_index in get_edge_range(graph.offsets, source_row):
            row = graph.columns[edge_index]
            score = scores[np.uint32(row)]
            if not score > threshold or not is_eligible(row, slots, allowed_mask):
                continue
            if stop - start == quota:  # evict the lowest entry of the sorted list
                stop -= 1
                slots[out.rows[q, stop]] = 0
            j = stop
            while j > start and scores[out.rows[q, j - 1]] < score:
                out.rows[q, j] = out.rows[q, j - 1]
                j -= 1
            out.rows[q, j], slots[row] = row, 1
            stop += 1
            if stop - start == quota:
                threshold = scores[out.rows[q, stop - 1]]
    out.counts[q] = stop
    for i in range(event_count):
        source_row = profiles.rows[q, i]
        for edge_index in get_edge_range(graph.offsets, source_row):
            scores[np.uint32(graph.columns[edge_index])] = 0


def select_candidates(
    retrieved_rows: Int32Array,
    retrieved_scores: FloatArray,
    events: EventBatch,
    profiles: Profiles,
    transitions: SparseRows,
    attribute_neighbors: SparseRows,
    popular_rows: Int32Array,
    quotas: Int32Array,
    allowed_mask: BoolArray,
    slots: Int32Array,
    scores: FloatArray,
    out: Candidates,
) -> None:
    """Write the union of the candidate sources to `out`, starting with `retrieved_rows`.

    `quotas` limits the new items from the history, `transitions`, `attribute_neighbors` and
    `popular_rows`. An empty `allowed_mask` allows every item.
    """
    for q in range(len(out.counts)):
        start, stop = events.offsets[q], events.offsets[q + 1]
        for i in range(start, stop):
            if events.is_excluded[i]:
                slots[events.rows[i]] = 1
        for j in range(retrieved_rows.shape[1]):
            if retrieved_scores[q, j] > -np.inf:
                append_candidate(out, q, retrieved_rows[q, j], slots, allowed_mask)
        max_count = out.counts[q] + quotas[0]
        for i in range(stop - 1, start - 1, -1):
            if out.counts[q] == max_count:
                break
            append_candidate(out, q, events.rows[i], slots, allowed_mask)
        append_neighbors(out, q, quotas[1], transitions, profiles, allowed_mask, slots, scores)
        append_neighbors(
            out, q, quotas[2], attribute_neighbors, profiles, allowed_mask, slots, scores
        )
        max_count = out.counts[q] + quotas[3]
        for row in popular_rows:
            if out.counts[q] == max_count:
                break
            append_candidate(out, q, row, slots, allowed_mask)
        for i in range(start, stop):
            slots[events.rows[i]] = 0
        for j in range(out.counts[q]):
            slots[out.rows[q, j]] = 0


def write_retrieval_features(
    retrieved_scores: FloatArray,
    products: FloatArray,
    bias: FloatArray,
    candidates: Candidates,
    out: FloatArray,
) -> None:
    """Write to `out` the retrieval rank and score, user vector score and per-query score range.

    A candidate from another source has the rank after the last retrieved item, and its score.
    `products[q, -1, j]` is the dot product of the user vector and candidate j's embedding.
    """
    for q in range(len(candidates.counts)):
        retrieved_count, vector_scores = retrieved_scores.shape[1], out[2, q]
        for j in range(candidates.counts[q]):
            vector_scores[j] = products[q, -1, j] + bias[candidates.rows[q, j]]
        while retrieved_count > 1 and not retrieved_scores[q, retrieved_count - 1] > -np.inf:
            retrieved_count -= 1
        best_score, mean_vector_score = retrieved_scores[q, 0], np.float32(0)
        for j in range(retrieved_count):
            mean_vector_score += vector_scores[j] / np.float32(retrieved_count)
        for j in range(candidates.counts[q]):
            out[0, q, j] = min(j, retrieved_count)
            out[1, q, j] = retrieved_scores[q, min(j, retrieved_count - 1)] - best_score
            out[3, q, j] = vector_scores[j] - vector_scores[0]
            out[4, q, j] = vector_scores[j] - mean_vector_score
            out[5, q, j], out[6, q, j] = (
                best_score,
                best_score - retrieved_scores[q, retrieved_count - 1],
            )


def write_graph_features(
    graph: ItemGraph,
    profiles: Profiles,
    candidates: Candidates,
    slots: Int32Array,
    matches: UInt64Array,
    out: FloatArray,
) -> None:
    """Write to `out` the edge sums per profile and channel, then the adjacent long-term weight.

    `matches` has room for an edge per candidate, and one more.
    """
    last_match = np.uint64(len(matches) - 1)
    for q in range(len(candidates.counts)):
        for j in range(candidates.counts[q]):
            slots[candidates.rows[q, j]] = j + 1
        for i in range(profiles.counts[q]):
            row, weights = profiles.rows[q, i], profiles.weights[q, i]
            first_profile = 0
            while first_profile < PROFILE_COUNT - 1 and weights[first_profile] == 0:
                first_profile += 1
            match_count = np.uint64(0)
            for edge_index in get_edge_range(graph.offsets, row):  # a branch would be unpredictable
                matches[min(match_count, last_match)] = edge_index
                match_count += np.uint64(slots[np.uint32(graph.columns[edge_index])] != 0)
            for profile_index in range(first_profile, PROFILE_COUNT):
                weight, sums = weights[profile_index], out[profile_index * CHANNEL_COUNT :]
                for match in range(min(match_count, last_match)):
                    edge_index = matches[match]
                    column = np.uint32(slots[np.uint32(graph.columns[edge_index])] - 1)
                    for channel in range(CHANNEL_COUNT):
                        sums[channel, q, column] += (
                            weight * graph.levels[graph.codes[edge_index, channel]]
                        )
                    if profile_index == PROFILE_COUNT - 1:
                        sums[CHANNEL_COUNT, q, column] += weight
        for j in range(candidates.counts[q]):
            slots[candidates.rows[q, j]] = 0


def write_attribute_features(
    profile_attributes: SparseRows,
    profiles: Profiles,
    item_attributes: SparseRows,
    candidates: Candidates,
    attribute_sums: FloatArray,
    out: FloatArray,
) -> None:
    """Write the dot product of each profile's sum of attribute rows with each candidate's row."""
    for q in range(len(candidates.counts)):
        for i in range(profiles.counts[q]):
            row = profiles.rows[q, i]
            for k in get_edge_range(profile_attributes.offsets, row):
                column, attribute_value = (
                    profile_attributes.columns[k],
                    profile_attributes.values[k],
                )
                for profile_index in range(PROFILE_COUNT):
                    attribute_sums[np.uint32(column), profile_index] += (
                        profiles.weights[q, i, profile_index] * attribute_value
                    )
        for j in range(candidates.counts[q]):
            row = candidates.rows[q, j]
            for k in get_edge_range(item_attributes.offsets, row):
                column, attribute_value = item_attributes.columns[k], item_attributes.values[k]
                for profile_index in range(PROFILE_COUNT):
                    out[profile_index, q, j] += (
                        attribute_sums[np.uint32(column), profile_index] * attribute_value
                    )
        for i in range(profiles.counts[q]):
            row = profiles.rows[q, i]
            for k in get_edge_range(profile_attributes.offsets, row):
                for profile_index in range(PROFILE_COUNT):
                    attribute_sums[profile_attributes.columns[k], profile_index] = 0


def write_similarity_features(
    products: FloatArray,
    inverse_norms: FloatArray,
    profiles: Profiles,
    candidates: Candidates,
    scales: FloatArray,
    out: FloatArray,
) -> None:
    """Write to `out` the cosines with the last 3 items, and the max, argmax and weighted means.

    `products[q, i, j]` is the dot product of the embeddings of profile row i and candidate j.
    `scales` is a scratch array with one element per candidate.
    """
    for q in range(len(candidates.counts)):
        candidate_count = np.uint32(candidates.counts[q])
        for j in range(candidate_count):
            scales[j], out[3, q, j] = inverse_norms[candidates.rows[q, j]], -1
        for i in range(min(profiles.counts[q], SIMILARITY_LENGTH)):
            inverse_norm, cosines = inverse_norms[profiles.rows[q, i]], products[q, i]
            max_cosines, max_indices = out[3, q], out[4, q]
            for j in range(candidate_count):
                cosines[j] *= scales[j] * inverse_norm
            for j in range(candidate_count if i < 3 else np.uint32(0)):
                out[i, q, j] = cosines[j]
            for j in range(candidate_count):
                is_higher = cosines[j] > max_cosines[j] + _COSINE_TOLERANCE
                max_indices[j] = np.float32(i) if is_higher else max_indices[j]
                max_cosines[j] = max(max_cosines[j], cosines[j])
            for profile_index in range(2, PROFILE_COUNT):
                weight, mean_cosines = (
                    profiles.weights[q, i, profile_index],
                    out[3 + profile_index, q],
                )
                for j in range(candidate_count):
                    mean_cosines[j] += weight * cosines[j]


def write_item_features(
    statistics: FloatArray, profiles: Profiles, candidates: Candidates, out: FloatArray
) -> None:
    """Write to `out` each candidate's `statistics` and their deviations from the recent mean.

    The final feature is the first statistic of the latest item in `profiles`.
    """
    column_count = statistics.shape[1]
    for q in range(len(candidates.counts)):
        for column in range(column_count):
            recent_mean = np.float32(0)
            for i in range(min(profiles.counts[q], _RECENT_EVENT_COUNT)):
                recent_mean += profiles.weights[q, i, 2] * statistics[profiles.rows[q, i], column]
            for j in range(np.uint32(candidates.counts[q])):
                statistic_value = statistics[np.uint32(candidates.rows[q, j]), column]
                out[column, q, j], out[column_count + column, q, j] = (
                    statistic_value,
                    statistic_value - recent_mean,
                )
        for j in range(np.uint32(candidates.counts[q])):
            out[2 * column_count, q, j] = statistics[profiles.rows[q, 0], 0]


def write_history_features(
    events: EventBatch,
    current_time: float,
    candidates: Candidates,
    slots: Int32Array,
    out: FloatArray,
) -> None:
    """Write per-candidate history features to `out[:10]`, and query features to `out[10:18]`."""
    for q in range(len(candidates.counts)):
        candidate_count, stop = candidates.counts[q], events.offsets[q + 1]
        start = max(events.offsets[q], stop - _MAX_OWN_ITEM_EVENTS)
        while start < stop and not events.weights[start] > 0:  # negative feedback comes first
            start += 1
        if start == stop:
            continue
        for j in range(candidate_count):
            slots[candidates.rows[q, j]] = j + 1
            out[4, q, j], out[5, q, j], out[6, q, j] = MISSING, MISSING, MISSING
        last_time, basket_count = events.times[stop - 1], np.float64(events.ages[start]) + 1
        reference_time = (
            current_time if current_time > last_time else last_time
        )  # NaN without times
        short_weight, long_weight, basket_age = 1.0, 1.0, events.ages[stop - 1]
        last_basket_size, last_gap, repeat_count = 0, np.nan, 0
        for i in range(stop - 1, start - 1, -1):
            if events.ages[i] != basket_age:
                basket_age = events.ages[i]
                short_weight, long_weight = short_weight * _SHORT_DECAY, long_weight * _LONG_DECAY
            if basket_age == 0:
                last_basket_size += 1
            elif basket_age == 1:
                last_gap = last_time - events.times[i]
            j = slots[events.rows[i]] - 1
            if j < 0:
                continue
            elapsed_time = reference_time - events.times[i]
            if out[0, q, j] == 0:
                out[4, q, j], out[7, q, j] = basket_age, events.types[i]
                out[5, q, j] = elapsed_time if elapsed_time >= 0 else MISSING
            else:
                repeat_count += 1
                mean_interval = (elapsed_time - np.float64(out[5, q, j])) / np.float64(out[0, q, j])
                if mean_interval > 0:
                    out[6, q, j] = np.float64(out[5, q, j]) / mean_interval
            out[0, q, j] += np.float32(1)
            out[1, q, j] += np.float32(1 / basket_count)
            out[2, q, j] += np.float32(short_weight)
            out[3, q, j] += np.float32(long_weight)
            out[8, q, j] = max(out[8, q, j], np.float32(events.types[i]))
            out[9, q, j] += events.weights[i]
        for j in range(candidate_count):
            slots[candidates.rows[q, j]] = 0
            out[10, q, j], out[11, q, j] = stop - start, basket_count
            out[12, q, j], out[13, q, j] = last_basket_size, repeat_count / (stop - start)
            out[14, q, j] = reference_time - last_time if reference_time >= last_time else MISSING
            out[15, q, j] = last_gap if last_gap >= 0 else MISSING
            out[16, q, j], out[17, q, j] = events.types[stop - 1], events.weights[stop - 1]


def select_top_candidates(
    candidates: Candidates, logits: FloatArray, top_rows: Int32Array, top_scores: FloatArray
) -> None:
    """Write the top candidates in order, with the softmax of their `logits`; -inf is padding."""
    k = top_rows.shape[1]
    for q in range(len(candidates.counts)):
        count, rows, scores = candidates.counts[q], top_rows[q], top_scores[q]
        scores[:], rows[:] = -np.inf, 0
        for j in range(count):
            index = min(j, k - 1)
            if logits[q, j] > scores[index]:
                while index > 0 and scores[index - 1] < logits[q, j]:
                    rows[index], scores[index] = rows[index - 1], scores[index - 1]
                    index -= 1
                rows[index], scores[index] = candidates.rows[q, j], logits[q, j]
        max_logit, total = np.float64(scores[0]), 0.0
        for j in range(count):
            total += math.exp(logits[q, j] - max_logit)
        for j in range(min(count, k)):
            scores[j] = math.exp(scores[j] - max_logit) / total
