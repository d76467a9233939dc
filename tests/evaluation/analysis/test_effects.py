import polars as pl
import pytest

from reshelf.evaluation.analysis.effects import add_verdicts


def test_add_verdicts_applies_holm_correction_per_family():
    p = [0.01, 0.04, None, 0.03, 0.005, 0.02]
    table = pl.DataFrame(
        {"segment": ["all"] * 5 + ["new"], "p": p, "p_unadjusted": [0.001, 0.001, None, 0.5, 0.5, 0.5]}
    )
    table = table.with_columns(unadjusted_ratio=2.0, ratio_low=0.9, ratio_high=1.5)
    actual = add_verdicts(table.with_columns(verdict=pl.when(pl.col("p").is_null()).then(pl.lit("too few cases"))))
    assert actual["p"].to_list() == pytest.approx([0.03, 0.06, None, 0.06, 0.02, 0.02])
    assert actual["verdict"].to_list()[:4] == ["finding", "may be a stand-in", "too few cases", "unclear"]
