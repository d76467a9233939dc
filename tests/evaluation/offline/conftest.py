import pytest

from tests.evaluation.offline.helpers import observe_session


@pytest.fixture
def small_shop(empty_shop):
    observe_session(empty_shop, "u", -2, "old c c")
    observe_session(empty_shop, "u", -1, "c")
    observe_session(empty_shop, "u", 0, "impression:a,b,c click:b b a cart:a c d purchase:a,c")
    return empty_shop
