"""The training data of candidate sources: past interactions, grouped by session."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from reshelf.core.id_map import NONE
from reshelf.core.jit import Ints, Longs
from reshelf.events.schema import CLICK, REFUND, UNCART, VIEW
from reshelf.state.online_state import OnlineState
from reshelf.state.session_index import COUNTED, TYPE_BITS, TYPE_MASK

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Sessions older than the latest MAX_INTERACTION_COUNT interactions cost training time and add little accuracy.
MAX_INTERACTION_COUNT = 4_000_000
# Shard boundaries depend only on the dataset, so float sums are identical in one process and on a cluster.
SHARD_INTERACTION_COUNT = 500_000


@dataclass
class SessionDataset:
    """The interactions that `TrainableSource.fit_parameters` receives, as parallel arrays. Read-only.

    It holds the latest sessions, up to 4,000,000 interactions, ordered by session start and then by time. It omits
    cart removals, refunds and interactions over the per-visitor limits. A click that is directly followed by a view of
    the same item appears as the view alone.

    Attributes:
        model_to_state_index: By model index, the item's index in the state. Model indices are contiguous from 0.
        items: By interaction, the item's model index.
        types: By interaction, the event type: a constant of `reshelf.events.schema`, such as `VIEW` or `CART`.
        times: By interaction, the time in microseconds since the Unix epoch.
        sessions: By interaction, the session's index, from 0 and non-decreasing. A session can be empty.
        session_users: By session, the index of its user, else of its anonymous id, else 0.
        map_shards: The `map` that `sum_over_shards` uses. On a cluster it runs the shards on the workers.
    """

    model_to_state_index: Ints
    items: Ints
    types: Ints
    times: Longs
    sessions: Ints
    session_users: Ints
    map_shards: Callable[..., Iterable] = map

    @classmethod
    def from_state(cls, state: OnlineState) -> "SessionDataset":
        """Copy the interactions out of the state's session index."""
        index = state.session_index
        spans, pool = index.interactions.spans[: index.session_count[0]], index.interactions.pool
        rows = np.flatnonzero(spans["distinct"])
        rows = rows[np.argsort(pool["sort_key"][spans["start"][rows]], kind="stable")]
        rows = rows[np.cumsum(spans["length"][rows][::-1])[::-1] <= MAX_INTERACTION_COUNT]
        lengths = spans["length"][rows]
        sessions = np.repeat(np.arange(len(rows), dtype=np.int32), lengths)
        pool_indices = np.arange(len(sessions)) + (spans["start"][rows] - (np.cumsum(lengths) - lengths))[sessions]
        sort_keys, items = pool["sort_key"][pool_indices], pool["item"][pool_indices]
        types = (sort_keys & TYPE_MASK).astype(np.int32)

        mask = (types != UNCART) & (types != REFUND) & (pool["scope"][pool_indices] == COUNTED)
        # A click and the view that it opens count as one step.
        is_repeat = mask[1:] & (np.diff(items) == 0) & (np.diff(sessions) == 0)
        mask[:-1] &= ~((types[:-1] == CLICK) & (types[1:] == VIEW) & is_repeat)
        model_to_state_index = pl.Series(items[mask]).unique(maintain_order=True).to_numpy(writable=True)
        state_to_model_index = np.zeros(len(state.id_maps.items), np.int32)
        state_to_model_index[model_to_state_index] = np.arange(len(model_to_state_index))
        users, anonymous_ids = index.sessions["user"][rows], index.sessions["anonymous_id"][rows]
        return cls(
            model_to_state_index=model_to_state_index,
            items=state_to_model_index[items[mask]],
            types=types[mask],
            times=sort_keys[mask] >> TYPE_BITS,
            sessions=sessions[mask],
            session_users=np.where(users != NONE, users, anonymous_ids),
        )

    @property
    def item_count(self) -> int:
        """The number of distinct items, which is the number of model indices."""
        return len(self.model_to_state_index)

    @cached_property
    def starts(self) -> Longs:
        """The session offsets: session s is the interactions `starts[s]:starts[s + 1]`."""
        return np.searchsorted(self.sessions, np.arange(len(self.session_users) + 1))

    def sum_over_shards(self, count_shard: Callable[..., "csr_array"], *columns: np.ndarray) -> "csr_array":
        """Apply a counting function to shards of whole sessions, and sum its results in shard order.

        Args:
            count_shard: Called as `count_shard(sessions, items, *columns)` with one shard's slice of each array. It
                must return the same shape for every shard, and be picklable to run on a cluster.
            columns: Further arrays with one value for each interaction.

        Returns:
            The sum, which is identical in one process and on a cluster. An empty dataset is one empty shard.
        """
        boundary_sessions = self.sessions[SHARD_INTERACTION_COUNT::SHARD_INTERACTION_COUNT]
        boundaries = np.searchsorted(self.sessions, boundary_sessions).tolist()
        shards = list(pairwise([0, *boundaries, len(self.items)]))
        slices = ([column[start:end] for start, end in shards] for column in (self.sessions, self.items, *columns))
        return reduce(add, (self.map_shards if boundaries else map)(count_shard, *slices))

    def build_count_matrix(self, *, by_user: bool = False) -> "csr_array":
        """Build the matrix of interaction counts.

        Args:
            by_user: Merge the sessions of each `session_users` value into one row. A session with 0 keeps its own.

        Returns:
            A float32 `scipy.sparse.csr_array` with a row for each session or visitor and a column for each model index.
        """
        from scipy.sparse import csr_array

        rows = np.arange(len(self.session_users))
        if by_user:
            rows = np.unique(np.where(self.session_users > 0, -self.session_users, rows), return_inverse=True)[1]
        shape = (rows.max(initial=-1) + 1, self.item_count)
        coordinates = (rows[self.sessions].astype(np.int32), self.items)
        return csr_array((np.ones(len(self.items), np.float32), coordinates), shape)
