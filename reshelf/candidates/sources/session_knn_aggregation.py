"""Score aggregation for session k-NN: each interaction of a neighbor contributes a weight to its item's score."""

import numpy as np

from reshelf.core.jit import Doubles, Records, kernel, kernel_helper
from reshelf.core.prefetch import prefetch
from reshelf.state.session_index import PRIVATE

# Each decay factor is at least exp(−MAX_DECAY_EXPONENT), so that their product does not underflow in float32.
MAX_DECAY_EXPONENT = 20.0

# A neighbor session. Its contributions are the rows from the previous neighbor's `end` to its own, and row r belongs to
# the interaction at pool index `origin` − r. Their weights decay with the distance from `anchor_row`.
NEIGHBOR_DTYPE = np.dtype(
    [("origin", "i8"), ("end", "u4"), ("session", "u4"), ("anchor_item", "u4"), ("anchor_row", "i4"), ("weight", "f4")],
    align=True,
)
# The weight that one interaction of a neighbor adds to its item, which is the `key`.
CONTRIBUTION_DTYPE = np.dtype([("key", "u4"), ("neighbor", "u4"), ("weight", "f4")])


@kernel
def build_contributions(neighbors: Records, spans: Records, interactions: Records) -> Records:
    """Return a contribution for each interaction of each neighbor, newest first. Sets `origin` and `end`.

    One flat loop fills the rows, because a short inner loop for each neighbor is slower.
    """
    row_count = 0
    for index in range(len(neighbors)):
        span = spans[neighbors[index].session]
        for half_count in range(3):  # the start, middle and end of the span
            prefetch(interactions, span.start + half_count * span.length // 2)
        row_count += span.length
        neighbors[index].origin, neighbors[index].end = span.start + row_count - 1, row_count
    contributions, neighbor = np.zeros(row_count + 1, CONTRIBUTION_DTYPE), np.uint32(0)
    for index in range(len(neighbors)):
        contributions[neighbors[index].end].neighbor += 1
    for row in range(row_count):
        contribution = contributions[row]
        neighbor += contribution.neighbor
        interaction = interactions[np.uint64(neighbors[neighbor].origin - row)]
        contribution.key, contribution.neighbor = interaction.item, neighbor
        contribution.weight = neighbors[neighbor].weight * np.float32(interaction.scope != PRIVATE)
    return contributions[:row_count]


@kernel
def decay_from_anchors(contributions: Records, neighbors: Records, rate: float) -> None:
    """Multiply each weight by exp(−rate × its distance from the neighbor's newest interaction with `anchor_item`)."""
    start = max_length = 0
    for neighbor in neighbors:
        neighbor.anchor_row, max_length = start, max(max_length, neighbor.end - start)
        while neighbor.anchor_row + 1 < neighbor.end and contributions[neighbor.anchor_row].key != neighbor.anchor_item:
            neighbor.anchor_row += 1
        start = neighbor.end
    decays = np.empty(max_length, np.float32)
    for distance in range(max_length):
        decays[distance] = compute_decay(distance * rate)
    for row in range(len(contributions)):
        contributions[row].weight *= decays[np.uint64(abs(row - neighbors[contributions[row].neighbor].anchor_row))]


@kernel
def aggregate_scores(contributions: Records, first_row_by_key: Records) -> Doubles:
    """Sum each item's contributions into its first row, and return a `SparseScores.table`.

    Of a neighbor's contributions to one item, only the newest counts. `first_row_by_key` is a scratch buffer.
    """
    first_rows, item_count = np.empty(len(contributions) + 1, np.uint32), np.uint64(0)
    index_first_rows(contributions, first_row_by_key)
    for row in range(len(contributions)):
        first_rows[item_count] = row
        item_count += np.uint64(first_row_by_key[contributions[row].key] == row)
    for row in range(len(contributions)):
        contribution = contributions[row]
        total = contributions[first_row_by_key[contribution.key]]
        total.weight += contribution.weight * _is_different(total.neighbor, contribution.neighbor)
        total.neighbor = contribution.neighbor
    table = np.empty((np.int64(item_count), 2))
    for row in range(len(table)):
        table[row, 0], table[row, 1] = contributions[first_rows[row]].key, contributions[first_rows[row]].weight
    return table


@kernel_helper
def index_first_rows(records: Records, first_row_by_key: Records) -> None:
    """Store the first row of each `key` in `records`. The entries of other keys stay stale."""
    for row in range(len(records) - 1, -1, -1):
        first_row_by_key[records[np.uint64(row)].key] = row


@kernel_helper
def _is_different(left: int, right: int) -> np.float32:
    """Return 1.0 or 0.0. A comparison would compile to a branch that is often mispredicted."""
    return min(np.float32(left ^ right), np.float32(1))


@kernel_helper
def compute_decay(exponent: float) -> np.float32:
    """Return exp(−exponent), with `exponent` clipped to [0, MAX_DECAY_EXPONENT]."""
    if exponent > 0:
        return np.exp(np.float32(-exponent if exponent < MAX_DECAY_EXPONENT else -MAX_DECAY_EXPONENT))
    return np.float32(1)
