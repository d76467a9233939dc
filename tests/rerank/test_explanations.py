from dataclasses import dataclass
from functools import partial

import polars as pl
import pytest

from reshelf import InputError, Shop
from reshelf.rerank.base import Reranker


@dataclass(kw_only=True)
class ScoreOnlyReranker(Reranker):
    def score(self, candidates):
        return 5 + 2 * candidates.get_feature("views") + candidates.get_feature("discounted")


def get_most_active_users(simulation, user_count):
    event_counts = simulation.events["user"].drop_nulls().value_counts()
    return event_counts.sort("count", "user")["user"].tail(user_count).to_list()


@pytest.mark.parametrize("pipeline", ["default", "rules", "sknn", "trending", "remind", "sknn+fm_filter", "wr"])
def test_explain_factors_sum_to_score_and_leave_ranking_unchanged(trained_shop, simulation, pipeline):
    [user] = get_most_active_users(simulation, 1)
    request = {"user": user, "time": simulation.end, "pipeline": pipeline, "query": "boots"}
    items = [*simulation.items["item"][:30], "unknown"]
    for get_ranking in (partial(trained_shop.rank, items), partial(trained_shop.recommend, 40)):
        expected, actual = get_ranking(**request), get_ranking(explain=True, **request)
        assert (expected.items, expected.scores, expected.explanations) == (actual.items, actual.scores, None)
        assert [sum(entry.factors.values()) for entry in actual.explanations] == pytest.approx(expected.scores)
        assert {"reminders", "trends", "discounts", "intent"} <= set(actual.explanations[0].factors)


def test_explain_has_no_residual_for_rules_pipeline(untrained_shop, simulation):
    ranking = untrained_shop.recommend(20, user=get_most_active_users(simulation, 1)[0], explain=True)
    assert [entry.factors["other"] for entry in ranking.explanations] == pytest.approx([0] * 20, abs=1e-5)


def test_explain_attributes_view_to_reminders_for_trained_model(trained_shop):
    viewed_item = trained_shop.recommend(30).items[-1]
    ranking = trained_shop.recommend(30, events=[{"type": "view", "item": viewed_item}] * 3, explain=True)
    contributions = [entry.factors["reminders"] for entry in ranking.explanations]
    assert ranking.items[contributions.index(max(contributions))] == viewed_item


def test_reasons_agree_with_visitor_history(trained_shop, simulation):
    event_type_by_keyword = {"viewed": "view", "cart": "cart", "bought": "purchase", "wish": "wish"}
    reason_factors = set()
    for user in get_most_active_users(simulation, 8):
        user_sessions = pl.col("session").filter(user=user).implode()
        user_events = simulation.events.filter(pl.col("session").is_in(user_sessions))
        ranking = trained_shop.recommend(20, user=user, time=simulation.end, explain=True)
        for item, entry in zip(ranking.items, ranking.explanations, strict=True):
            reason_factors.add(entry.factor)
            for keyword, event_type in event_type_by_keyword.items():
                assert keyword not in entry.reason or event_type in user_events.filter(item=item)["type"].cast(str)
    assert len(reason_factors) > 1


def test_reason_names_largest_factor(empty_shop):
    empty_shop.observe([{"type": "view", "item": "c", "user": "u"}])
    ranking = empty_shop.rank(["a", {"item": "b", "price": 7, "list_price": 10}, "c"], user="u", explain=True)
    assert dict(zip(ranking.items, (entry.reason for entry in ranking.explanations), strict=True)) == {
        "c": "You viewed this in this visit",
        "a": "Number 1 in the original order",
        "b": "30% off",
    }


def test_explain_uses_ablation_when_reranker_has_no_explain_method(tmp_path):
    (tmp_path / "reshelf.toml").write_text(f'pipelines.custom.reranker = "{__name__}:ScoreOnlyReranker"')
    items = [{"item": item, "price": 5 if item == "b" else 10, "list_price": 10} for item in "abc"]
    with Shop(tmp_path) as shop:
        ranking = shop.rank(items, events=[{"type": "view", "item": "c"}], pipeline="custom", explain=True)
    actual = [{name: value for name, value in entry.factors.items() if value} for entry in ranking.explanations]
    assert actual == [{"reminders": 2, "other": 5}, {"discounts": 1, "other": 5}, {"other": 5}]


def test_explain_accepts_empty_list_and_backfill_but_rejects_list_over_limit(empty_shop):
    assert empty_shop.rank([], explain=True).explanations == []
    empty_shop.update_items([{"item": "a"}])
    assert [entry.reason for entry in empty_shop.recommend(explain=True).explanations] == ["Also in the shop"]
    with pytest.raises(InputError, match="at most 1,000"):
        empty_shop.rank(list(map(str, range(1_001))), explain=True)
