"""Identity resolution: the session and the visitor that an event belongs to.

A session id is split into sessions after SESSION_ID_TIMEOUT of inactivity. They form a linked list, newest first, and
have one owner. An anonymous id indexes every session of its device. Those without an owner pass to the next user who
logs in there, and to no later one.
"""

from reshelf.core.id_map import NONE
from reshelf.core.jit import Record, inline_kernel_helper, kernel_helper
from reshelf.core.ragged_array import get_row_bounds, insert_record
from reshelf.events.schema import SECOND, SESSION_TIMEOUT
from reshelf.state.session_index import MAX_SESSIONS, TYPE_BITS, SessionIndex, get_session_time_range

# Much longer than SESSION_TIMEOUT, because a session id is evidence that a pause did not end the session.
SESSION_ID_TIMEOUT = 6 * 3_600 * SECOND


@inline_kernel_helper
def resolve_session(session_index: SessionIndex, event: Record, sort_key: int) -> int:
    """Return the event's session, after creating it and linking it to the event's ids as needed."""
    user, anonymous_id = NONE if event.is_guest else event.user, event.anonymous_id
    session_id, session_count = event.session_id, session_index.session_count[0]
    newest = session_index.session_by_id[session_id] if session_id != NONE else NONE
    if session_id == NONE or belongs_to_other_user(session_index, newest, user, anonymous_id, sort_key):
        session = newest = _resolve_session_without_id(session_index, user, anonymous_id, sort_key)
    else:
        session = _resolve_session_with_id(session_index, session_id, sort_key)
        newest = session_index.session_by_id[session_id]

    record = session_index.sessions[session]
    has_new_link = is_new = session == session_count
    if anonymous_id != NONE and record.anonymous_id != anonymous_id:
        user = user or record.user or _get_next_user(session_index, anonymous_id, sort_key)
        _set_anonymous_id(session_index, session, newest, anonymous_id, sort_key)
        has_new_link = True
    # A session that is indexed under `user` without having an owner is a guest's, and `user` is its anonymous id.
    if user != NONE and record.user == NONE and (is_new or not _is_linked(session_index, user, session)):
        _set_owner(session_index, newest, user, sort_key)
        has_new_link = True
    if has_new_link and user != NONE and record.user == user:
        _transfer_guest_sessions(session_index, record.anonymous_id, user, sort_key)
    if event.is_guest:
        _link_session(session_index, event.user, session, sort_key)
    return session


@inline_kernel_helper
def belongs_to_other_user(
    session_index: SessionIndex, session: int, user: int, anonymous_id: int, sort_key: int
) -> bool:
    """Return whether the session is another visitor's, due to a shared device or per-visitor session ids."""
    record = session_index.sessions[session]
    if user != NONE and record.user != NONE:
        return record.user != user
    if anonymous_id == NONE or record.anonymous_id == NONE:
        return False
    if record.anonymous_id != anonymous_id:
        return True
    device_user = NONE if record.user == NONE else get_device_user(session_index, anonymous_id, sort_key)
    return device_user != NONE and device_user != record.user


@kernel_helper
def get_device_user(session_index: SessionIndex, anonymous_id: int, sort_key: int) -> int:
    """Return the owner of the device's newest owned session that began by `sort_key`, or NONE."""
    start, end = get_row_bounds(session_index.sessions_by_user, anonymous_id)
    for index in range(end - 1, start - 1, -1):
        link = session_index.sessions_by_user.pool[index]
        if link.sort_key <= sort_key and session_index.sessions[link.session].user != NONE:
            return session_index.sessions[link.session].user
    return NONE


@kernel_helper
def _get_next_user(session_index: SessionIndex, anonymous_id: int, sort_key: int) -> int:
    """Return the first user to log in on the device after `sort_key`, or NONE. Only a late event has one."""
    start, end = get_row_bounds(session_index.sessions_by_user, anonymous_id)
    user = NONE
    for index in range(end - 1, start - 1, -1):
        link = session_index.sessions_by_user.pool[index]
        if link.sort_key <= sort_key:
            break
        user = session_index.sessions[link.session].user or user
    return user


@inline_kernel_helper
def _resolve_session_with_id(session_index: SessionIndex, session_id: int, sort_key: int) -> int:
    time, newest = sort_key >> TYPE_BITS, session_index.session_by_id[session_id]
    later, earlier, depth = NONE, newest, 1
    while earlier != NONE:
        first, last = get_session_time_range(session_index, earlier)
        if time > last + SESSION_ID_TIMEOUT:
            break
        if time >= first - SESSION_ID_TIMEOUT or depth == MAX_SESSIONS:
            return earlier
        later, earlier, depth = earlier, session_index.sessions[earlier].previous, depth + 1

    session = _create_session(session_index)
    record = session_index.sessions[session]
    record.has_id, record.previous = True, earlier
    if later == NONE:
        session_index.session_by_id[session_id] = session
    else:
        session_index.sessions[later].previous = session
    record.user = session_index.sessions[newest].user
    record.anonymous_id = session_index.sessions[newest].anonymous_id
    _link_session(session_index, record.user, session, sort_key)
    _link_session(session_index, record.anonymous_id, session, sort_key)
    return session


@kernel_helper
def _resolve_session_without_id(session_index: SessionIndex, user: int, anonymous_id: int, sort_key: int) -> int:
    session = _find_session_without_id(session_index, user, user, NONE, sort_key)
    session = session or _find_session_without_id(session_index, anonymous_id, user, anonymous_id, sort_key)
    return session or _create_session(session_index)


@kernel_helper
def _find_session_without_id(
    session_index: SessionIndex, visitor: int, user: int, anonymous_id: int, sort_key: int
) -> int:
    """Return the newest session of `visitor` that has no id, is no other user's and is within SESSION_TIMEOUT."""
    start, end = get_row_bounds(session_index.sessions_by_user, visitor)
    for index in range(end - 1, start - 1, -1):
        session = session_index.sessions_by_user.pool[index].session
        if not session_index.sessions[session].has_id:
            first, last = get_session_time_range(session_index, session)
            is_within_timeout = first - SESSION_TIMEOUT <= sort_key >> TYPE_BITS <= last + SESSION_TIMEOUT
            if is_within_timeout and not belongs_to_other_user(session_index, session, user, anonymous_id, sort_key):
                return session
    return NONE


@kernel_helper
def _create_session(session_index: SessionIndex) -> int:
    session_index.session_count[0] += 1
    return session_index.session_count[0] - 1


@kernel_helper
def _set_anonymous_id(session_index: SessionIndex, session: int, newest: int, anonymous_id: int, sort_key: int) -> None:
    """Set `anonymous_id` on `session`, and on the sessions in the linked list from `newest` that have none."""
    other, depth = newest, 0
    while other != NONE and depth < MAX_SESSIONS:
        if other == session or session_index.sessions[other].anonymous_id == NONE:
            session_index.sessions[other].anonymous_id = anonymous_id
            _link_session(session_index, anonymous_id, other, sort_key)
        other, depth = session_index.sessions[other].previous, depth + 1


@kernel_helper
def _set_owner(session_index: SessionIndex, newest: int, user: int, sort_key: int) -> None:
    """Set `user` on the sessions in the linked list from `newest` that have no owner."""
    session, depth = newest, 0
    while session != NONE and depth < MAX_SESSIONS:
        if session_index.sessions[session].user == NONE:
            session_index.sessions[session].user = user
            _link_session(session_index, user, session, sort_key)
        session, depth = session_index.sessions[session].previous, depth + 1


@kernel_helper
def _transfer_guest_sessions(session_index: SessionIndex, anonymous_id: int, user: int, sort_key: int) -> None:
    """Make `user` the owner of the device's sessions that began by `sort_key` and have none."""
    links = session_index.sessions_by_user
    for offset in range(links.spans[anonymous_id].length):
        link = links.pool[links.spans[anonymous_id].start + offset]
        if link.sort_key <= sort_key and session_index.sessions[link.session].user == NONE:
            session_index.sessions[link.session].user = user
            _link_session(session_index, user, link.session, sort_key)


@inline_kernel_helper
def _link_session(session_index: SessionIndex, visitor: int, session: int, sort_key: int) -> None:
    """Index the session under `visitor` by its start, or by `sort_key` if it has no event yet."""
    if visitor != NONE and not _is_linked(session_index, visitor, session):
        first, last = get_session_time_range(session_index, session)
        start_key = first << TYPE_BITS if first <= last else sort_key
        insert_record(session_index.sessions_by_user, visitor, start_key, MAX_SESSIONS).session = session


@kernel_helper
def _is_linked(session_index: SessionIndex, visitor: int, session: int) -> bool:
    start, end = get_row_bounds(session_index.sessions_by_user, visitor)
    for index in range(end - 1, start - 1, -1):  # noqa: SIM110 - Numba compiles no generator.
        if session_index.sessions_by_user.pool[index].session == session:
            return True
    return False
