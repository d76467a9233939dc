import pytest

from reshelf.search.pagination import build_page_order


@pytest.mark.parametrize(
    ("ranked", "hits", "saved", "expected_removed", "expected_moved_last"),
    [
        pytest.param("ca", "abc", None, "ca", "cab", id="first page"),
        pytest.param("ca", "abc", "bac", "bac", "bac", id="saved item is hidden"),
        pytest.param("ca", "ac", "abc", "a-c", "a-c", id="saved item is gone"),
        pytest.param("dca", "acde", "abc", "a-cd", "adce", id="new hits"),
        pytest.param("a", "abab", None, "a", "ab", id="duplicate hits"),
    ],
)
def test_build_page_order_keeps_saved_positions(ranked, hits, saved, expected_removed, expected_moved_last):
    """Each letter is an item, and `-` is a gap."""
    for hidden, expected in (("remove", expected_removed), ("move_last", expected_moved_last)):
        actual = build_page_order(list(ranked), list(hits), saved and list(saved), hidden=hidden)
        assert "".join(item or "-" for item in actual) == expected
