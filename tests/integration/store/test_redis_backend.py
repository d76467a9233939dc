"""The backend-neutral tests of `tests/store/`, collected again so that they get this package's Redis fixtures."""

# ruff: noqa: F401, F403

from tests.store.test_anonymous_erasure import test_forget_command_erases_anonymous_events_and_keeps_other_users
from tests.store.test_backup import (
    test_backup_holds_prefix_of_log_during_concurrent_writes,
    test_backup_is_independent_shop,
)
from tests.store.test_erasure import *
from tests.store.test_event_log import *
from tests.store.test_factory import test_open_rejects_archive_of_another_shop, test_open_rejects_newer_format
from tests.store.test_recovery import *
from tests.store.test_retention import *
from tests.store.test_snapshots import *
