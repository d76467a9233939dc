def test_feature_rows_use_only_earlier_events(small_shop):
    rows = small_shop.feature_rows("lists")
    assert rows.select("item", "label", "views").rows() == [("a", 0, 0), ("b", 1, 0), ("c", 0, 3)]
    latest = small_shop.feature_rows("next", pipeline="ar", max_cases=3)
    assert latest["case"].n_unique() <= 3 and "ar.score" in latest.columns
    assert "d" not in latest["item"]
