"""Assignment of visitors to the arms of an experiment.

A new visitor's arm is a hash of their anonymous id, or else their user id, or else their session id. It passes to the
user at login and is constant within a session. From the first logged list on, new weights do not change it.
"""

import math
from contextlib import suppress
from functools import partial
from hashlib import blake2b

from reshelf.api.config import ExperimentConfig
from reshelf.api.requests import Request
from reshelf.errors import UnreachableError
from reshelf.ranking.assignment_table import AssignmentTable
from reshelf.state.online_state import OnlineState
from reshelf.store.event_log import EventLog


def format_arm_label(experiment_name: str, arm_name: str) -> str:
    """Return the arm's name in the log. It is also hashed, so another format would reassign visitors."""
    return f"{experiment_name}/{arm_name}"


def hash_to_arm(weights: dict[str, float], visitor_id: str) -> str:
    """Select an arm by weighted rendezvous hashing: changing an arm's weight moves visitors only to or from it."""

    def hash_to_exponential(arm: str) -> float:
        bits = int.from_bytes(blake2b(f"{arm}/{visitor_id}".encode(errors="replace"), digest_size=6).digest())
        return -math.log((bits + 0.5) / 2**48) / weights[arm]

    return min(weights, key=hash_to_exponential)


class ArmAssigner:
    """Assigns arms from an `AssignmentTable`, which it builds on first use. `arms` maps each label to its settings."""

    def __init__(self, experiment: ExperimentConfig, log: EventLog) -> None:
        self.arms = {format_arm_label(experiment.name, name): arm for name, arm in experiment.arms.items()}
        self._hash_to_arm = partial(hash_to_arm, {label: arm.weight for label, arm in self.arms.items() if arm.weight})
        self._log = log
        self._table: AssignmentTable | None = None

    def get_arm(self, request: Request, state: OnlineState) -> str | None:
        """Return the label of the visitor's arm, or None if `request` has no visitor id."""
        table = self._table  # `prepare` may replace it concurrently.
        if table is None or table.offset < state.offset:
            with suppress(UnreachableError):  # While the log is unreachable, the known assignments apply.
                if table is None:
                    table = self._table = AssignmentTable(self.arms, self._hash_to_arm, self._log, state.offset)
                table.synchronize(state.offset)
        session_user = None if request.user else _find_session_user(state, request.session)
        if (visitor_id := request.user or session_user or request.anonymous_id or request.session) is None:
            return None
        if table is None:
            return self._hash_to_arm(visitor_id)
        return table.assign_arm(request.user, request.session, request.anonymous_id, session_user)

    def prepare(self, state: OnlineState) -> None:
        """Rebuild the table for a rebuilt `state` if events have expired since its scan. Runs off the request path."""
        expiries = [record.offset for record in self._log.get_manifest().get_records("expire") if record.body.events]
        if self._table and self._table.scan_offset < max(expiries, default=0):
            self._table = AssignmentTable(self.arms, self._hash_to_arm, self._log, state.offset)


def _find_session_user(state: OnlineState, session_id: str | None) -> str | None:
    row = state.session_index.session_by_id[state.id_maps.sessions.find_index(session_id)]
    return state.id_maps.users.get_id(state.session_index.sessions["user"][row])
