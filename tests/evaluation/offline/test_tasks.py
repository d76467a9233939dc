import pytest

from tests.evaluation.offline.helpers import CUT, POPULAR_BASELINE, get_ranks, get_targets, observe_session


@pytest.mark.parametrize(
    ("task", "options", "expected"),
    [
        ("lists", {}, "b"),
        ("lists.bought", {}, "a+c"),
        ("purchase", {}, "a c a c c c"),
        ("purchase.other", {}, "a c c c"),
        ("purchase.reveal", {}, "c a"),
        ("purchase.noreveal", {}, "c a"),
        ("next", {}, "a c d"),
        ("next.fixed", {"given": 2}, "c"),
        ("next.last", {}, "d"),
        ("next.remaining", {}, "a+c+d c+d d"),
    ],
)
def test_task_yields_expected_targets(small_shop, task, options, expected):
    assert sorted(get_targets(small_shop, task, **options).split()) == sorted(expected.split())


def test_reveal_provides_only_views_and_noreveal_only_earlier_sessions(small_shop):
    revealed = get_ranks(small_shop, "purchase.reveal")
    assert (revealed["recent", "c"], revealed["recent", "a"]) == (2, 3)
    assert revealed[POPULAR_BASELINE, "a"] == 3  # The baseline excludes carted items, so the cart event was unrevealed.
    unrevealed = get_ranks(small_shop, "purchase.noreveal")
    assert (unrevealed["recent", "c"], unrevealed["recent", "a"]) == (1, None)


def test_sessions_option_limits_earlier_sessions(empty_shop):
    observe_session(empty_shop, "other", -3, "x x y y z z")
    observe_session(empty_shop, "u", -2, "old")
    observe_session(empty_shop, "u", -1, "z")
    observe_session(empty_shop, "u", 0, "purchase:old")
    assert [
        get_ranks(empty_shop, "purchase.noreveal", sessions=count)[POPULAR_BASELINE, "old"] for count in (1, 2)
    ] == [4, 2]


def test_lists_task_treats_views_as_clicks_when_log_has_no_clicks(empty_shop):
    observe_session(empty_shop, "u", -1, "a")
    observe_session(empty_shop, "u", 0, "impression:a,b,c c")
    assert get_targets(empty_shop, "lists") == "c"


def test_default_tasks_use_noreveal_when_log_has_only_purchases(empty_shop):
    observe_session(empty_shop, "u", -1, "purchase:a,b")
    observe_session(empty_shop, "u", 0, "purchase:a")
    assert empty_shop.evaluate("recent", cut=CUT).tasks == ["purchase.noreveal"]


def test_default_tasks_use_noreveal_when_no_purchase_follows_a_view(empty_shop):
    observe_session(empty_shop, "u", -1, "purchase:a,b")
    observe_session(empty_shop, "u", 0, "purchase:a")
    observe_session(empty_shop, "v", 1, "a b")
    assert empty_shop.evaluate("rules", cut=CUT).tasks == ["purchase.noreveal", "next"]
