"""The neighbor search that all session k-NN variants share. They differ only in their weights:

    sim(s)   = Σ query(j) over the visitor's items j in s, as a cosine or a dot product, × exp(−age of s)
    score(i) = Σ sim(s) × match(a) × exp(−steps from a to i in s), over those of the k most similar s that contain i

where the anchor a is the newest of the visitor's items in s.

Cache misses would dominate the run time. The kernels therefore prefetch rows, and make short passes over flat arrays
whose iterations are independent, unlike the probes of a hash table.
"""

from typing import NamedTuple

import numpy as np

from reshelf.candidates.sources.session_knn_aggregation import (
    NEIGHBOR_DTYPE,
    aggregate_scores,
    build_contributions,
    compute_decay,
    decay_from_anchors,
    index_first_rows,
)
from reshelf.core.jit import Doubles, Floats, Ints, Longs, Records, kernel, kernel_helper
from reshelf.core.prefetch import prefetch
from reshelf.core.top_k import select_top_k
from reshelf.events.schema import DAY
from reshelf.state.counters import ALL_TIME, SESSIONS
from reshelf.state.session_index import TYPE_BITS, SessionIndex

# The query is limited to the visitor's newest items.
MAX_QUERY_ITEMS = 20


class KnnIndex(NamedTuple):
    """The arrays of `SessionIndex` that the kernels read."""

    interaction_spans: Records
    interactions: Records
    posting_spans: Records
    postings: Records
    scratch: Records  # indexed by session or by item


class KnnParameters(NamedTuple):
    """The weighting of one variant. A power or rate of 0 disables its factor.

    A query item that is d of the visitor's n steps old has the weight (1 − d/n)^power × exp(−d × rate).
    """

    k: int
    sample: int
    sessions: int
    query_power: float = 0.0
    query_rate: float = 0.0
    match_power: float = 0.0
    match_rate: float = 0.0
    age_rate: float = 0.0  # per day
    item_rate: float = 0.0  # per step in the neighbor
    cosine: bool = True
    successors_only: bool = False


# The weights query(j) and match(j) of one query item.
QUERY_WEIGHT_DTYPE = np.dtype([("query", "f4"), ("match", "f4")])
# An interaction of the session `key` with the query item `recent_items[query_index]`.
POSTING_DTYPE = np.dtype([("sort_key", "i8"), ("key", "u4"), ("query_index", "u4")])

# All requests share this buffer, which is safe only while the kernels hold the GIL.
_scratch = np.zeros(0, np.uint32)


def build_knn_index(session_index: SessionIndex) -> tuple:
    """Return a `KnnIndex` as a plain tuple, which Numba dispatches microseconds faster than a named one."""
    global _scratch
    scratch = _scratch  # Read once, because another thread can replace the global.
    interactions, postings = session_index.interactions, session_index.sessions_by_item
    if len(scratch) < (key_count := len(interactions.spans) + len(postings.spans)):
        scratch = _scratch = np.zeros(key_count, np.uint32)
    return interactions.spans, interactions.pool, postings.spans, postings.pool, scratch


@kernel
def compute_knn_scores(
    index_tuple: tuple, recent_items: Records, visitor_sessions: Ints, parameter_tuple: tuple
) -> Doubles:
    """Return the `SparseScores.table` of the items in the nearest sessions."""
    index, parameters = KnnIndex(*index_tuple), KnnParameters(*parameter_tuple)
    query_length = posting_count = step_count = 0
    max_length = min(len(recent_items), MAX_QUERY_ITEMS)
    while query_length < max_length and recent_items[query_length].sessions_ago < parameters.sessions:
        span = index.posting_spans[recent_items[query_length].item]
        prefetch(index.postings, span.start + span.length - 1)
        posting_count += min(span.length, parameters.sample)
        step_count = recent_items[query_length].step + 1
        query_length += 1
    query_weights = np.empty(query_length, QUERY_WEIGHT_DTYPE)
    for query_index in range(query_length):
        weights, step = query_weights[query_index], recent_items[query_index].step
        weights.query = _compute_step_weight(step, step_count, parameters.query_power, parameters.query_rate)
        weights.match = _compute_step_weight(step, step_count, parameters.match_power, parameters.match_rate)

    postings, similarities = np.empty(posting_count, POSTING_DTYPE), np.zeros(posting_count, np.float32)
    _gather_postings(postings, index, recent_items, query_length, parameters.sample)
    session_sizes = np.empty(posting_count, np.float32)
    _compute_similarities(similarities, session_sizes, postings, query_weights, index, parameters, visitor_sessions)
    top_rows = select_top_k(similarities, parameters.k)

    neighbors = np.empty(len(top_rows), NEIGHBOR_DTYPE)
    for neighbor_index, row in enumerate(top_rows):
        neighbor, posting = neighbors[neighbor_index], postings[np.uint32(row)]
        neighbor.session, neighbor.anchor_item = posting.key, recent_items[posting.query_index].item
        neighbor.weight = similarities[np.uint32(row)] * query_weights[posting.query_index].match
    contributions = build_contributions(neighbors, index.interaction_spans, index.interactions)
    if parameters.item_rate:
        decay_from_anchors(contributions, neighbors, parameters.item_rate)

    table = aggregate_scores(contributions, index.scratch)
    if parameters.successors_only and len(table):
        _filter_successors(table, index, recent_items[0].item)
    return table


@kernel_helper
def _gather_postings(out: Records, index: KnnIndex, recent_items: Records, query_length: int, sample: int) -> None:
    """Write the newest `sample` postings of each query item to `out`."""
    end = np.uint64(0)
    for query_index in range(query_length):
        span = index.posting_spans[recent_items[query_index].item]
        for offset in range(min(span.length, sample)):
            posting = index.postings[np.uint64(span.start + span.length - 1 - offset)]
            prefetch(index.interaction_spans, posting.session)
            prefetch(index.scratch, posting.session)
            out[end].key, out[end].query_index, out[end].sort_key = posting.session, query_index, posting.sort_key
            end += np.uint64(1)


@kernel_helper
def _compute_similarities(
    out: Floats,
    session_sizes: Floats,
    postings: Records,
    query_weights: Records,
    index: KnnIndex,
    parameters: KnnParameters,
    visitor_sessions: Ints,
) -> None:
    """Write each session's similarity to `out`, in the row of its first posting. The query's own sessions get 0.

    `out` must be zeroed, and `session_sizes` is a scratch buffer.
    """
    index_first_rows(postings, index.scratch)
    for row in range(len(postings)):
        posting = postings[row]
        out[index.scratch[posting.key]] += query_weights[posting.query_index].query
        session_sizes[row] = index.interaction_spans[posting.key].distinct
    for sessions_ago in range(min(len(visitor_sessions), parameters.sessions)):
        first_row = index.scratch[visitor_sessions[sessions_ago]]
        if first_row < len(postings) and postings[first_row].key == visitor_sessions[sessions_ago]:
            out[first_row] = 0

    squared_norm, newest_sort_key = np.float32(0), 0
    for query_index in range(len(query_weights)):
        squared_norm += query_weights[query_index].query * query_weights[query_index].query
    for row in range(len(postings)):
        divisor = np.sqrt(squared_norm * session_sizes[row]) if parameters.cosine else np.float32(len(query_weights))
        # Most real sessions have one item. They would be the nearest neighbors, but contribute no other item.
        out[row] = out[row] / divisor * np.float32(session_sizes[row] > 1)
    if parameters.age_rate:
        # Ages are relative to the newest neighbor, so that the scores do not depend on the age of the log.
        for row in range(len(postings)):
            newest_sort_key = max(newest_sort_key, postings[row].sort_key * (out[row] > 0))
        for row in range(len(postings)):
            age = max(newest_sort_key - postings[row].sort_key, 0)
            out[row] *= compute_decay(age * (parameters.age_rate / (DAY << TYPE_BITS)))


@kernel
def _filter_successors(table: Doubles, index: KnnIndex, last_item: int) -> None:
    """Zero the scores of the items that have never directly followed `last_item`."""
    span, is_successor = index.posting_spans[last_item], index.scratch
    neighbors = np.zeros(span.length, NEIGHBOR_DTYPE)
    for offset in range(span.length):
        neighbors[offset].session = index.postings[np.uint64(span.start + offset)].session
    contributions = build_contributions(neighbors, index.interaction_spans, index.interactions)
    for row in range(len(table)):
        is_successor[np.uint32(table[row, 0])] = 0
    for row in range(len(contributions) - 1):
        current, previous = contributions[row], contributions[row + 1]
        is_successor[current.key] |= (previous.key == last_item) & (previous.neighbor == current.neighbor)
    for row in range(len(table)):
        table[row, 1] *= is_successor[np.uint32(table[row, 0])]


@kernel_helper
def _compute_step_weight(step: int, step_count: int, power: float, rate: float) -> np.float32:
    return compute_decay(step * rate - power * np.log(1 - step / step_count)) if step else np.float32(1)


@kernel
def apply_idf(table: Doubles, item_counters: Doubles, session_count: Longs, idf: float) -> None:
    """Multiply each score by 1 + idf × ln(sessions / sessions with the item). `session_count[0]` includes NONE."""
    frequencies = np.empty(len(table))
    for row in range(len(table)):  # A separate loop lets the cache misses overlap.
        frequencies[row] = item_counters[np.uint32(table[row, 0]), SESSIONS, ALL_TIME]
    for row in range(len(table)):
        table[row, 1] *= 1 + idf * np.log(np.float32(max((session_count[0] - 1) / max(frequencies[row], 1.0), 1.0)))
