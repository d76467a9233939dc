"""The findings of the analysis on simulated shops, whose true effects are known."""

import polars as pl
import pytest

from reshelf.evaluation.analysis.dataset import build_dataset
from reshelf.evaluation.analysis.effects import add_verdicts, estimate_effects
from reshelf.events.simulator import Effects, simulate
from reshelf.replay.timeline import Timeline

FACTOR_BY_EFFECT = {"reminder": "reminders", "trend": "trends", "discount": "discounts", "intent": "intent"}
FACTOR_BY_EFFECT["position"] = "position"


@pytest.fixture
def simulate_shop(empty_shop):
    def import_simulation(event_count, effects, excluded_types=()):
        simulation = simulate(event_count, effects=effects)
        empty_shop.import_files(simulation.events.remove(pl.col("type").is_in(excluded_types)), simulation.items)
        return empty_shop

    return import_simulation


@pytest.mark.parametrize("effect", FACTOR_BY_EFFECT)
def test_analyze_ranks_planted_effect_first(simulate_shop, effect):
    shop = simulate_shop(12_000, Effects(**{effect: 3}), excluded_types=["wish", "cart", "purchase"])
    top_finding = shop.analyze().findings[0]
    assert top_finding.factor == FACTOR_BY_EFFECT[effect]
    assert top_finding.ratios["clicked"] > 1.5


@pytest.mark.parametrize("effect", FACTOR_BY_EFFECT)
def test_verdicts_exclude_only_the_factor_with_zero_effect(simulate_shop, effect):
    # A false positive needs a large log, so only the steps that determine the verdicts are run.
    shop = simulate_shop(50_000, Effects(**{effect: 0}))
    rows = build_dataset(Timeline.from_log(shop.log), max_rows=50_000, seed=0).rows
    table = pl.concat(estimate_effects(rows, label) for label in ("clicked", "wished", "carted", "bought"))
    table = add_verdicts(table.with_columns(segment=pl.lit("all")))
    assert set(table.filter(verdict="finding")["factor"]) == set(FACTOR_BY_EFFECT.values()) - {FACTOR_BY_EFFECT[effect]}
    is_confounded = "may be a stand-in" in table.filter(factor=FACTOR_BY_EFFECT[effect])["verdict"]
    assert is_confounded == (effect in ("reminder", "trend", "intent"))


def test_analyze_reports_no_finding_when_all_effects_are_zero(simulate_shop):
    analysis = simulate_shop(12_000, Effects.only()).analyze()
    assert analysis.summary[0] == "No factor has a significant effect in this log."
    assert "finding" not in analysis.tables["effects"]["verdict"]


def test_analyze_finds_planted_effect_when_log_has_no_lists(simulate_shop):
    shop = simulate_shop(20_000, Effects.only(discount=3), excluded_types=["impression", "click", "wish"])
    analysis = shop.analyze()
    assert [finding.comparison for finding in analysis.findings] == ["on discount"]
    assert analysis.labels == ["carted", "bought"]
