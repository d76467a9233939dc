import os

import pytest


def skip_or_fail(reason):
    """Skip the test, or fail it if RESHELF_REQUIRE_SERVERS=1."""
    (pytest.fail if os.environ.get("RESHELF_REQUIRE_SERVERS") == "1" else pytest.skip)(reason)
