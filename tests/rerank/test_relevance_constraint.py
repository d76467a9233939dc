import random

import pytest

from reshelf.api.config import PipelineSpec
from tests.search.products import build_view_events

VISITOR = {"user": "u", "session": "s"}
TOOLS = [
    *({"item": f"grinder-{n}", "title": f"{'Cordless ' * (n % 2)}Angle Grinder {n}"} for n in range(12)),
    {"item": "long-title", "title": "Heavy duty small angle grinders kit with case, discs, gloves and goggles"},
    *({"item": f"bracket-{n}", "title": f"Angle Bracket {n}"} for n in range(5)),
]


@pytest.mark.parametrize("pipeline", ["rules", "default", "remind", "cb"])
def test_search_keeps_viewed_poor_match_below_good_matches(trained_shop, pipeline):
    trained_shop.update_items(TOOLS)
    trained_shop.observe(build_view_events(VISITOR, *["bracket-3"] * 3))
    actual = trained_shop.search("angle grinder", 20, pipeline=pipeline, **VISITOR)
    assert actual.pipeline == pipeline
    assert actual.items.index("bracket-3") >= 12
    assert actual.scores == sorted(actual.scores, reverse=True)


def test_relevance_constraint_exempts_full_matches_and_clicks_for_query(empty_shop):
    empty_shop.update_items(TOOLS)
    empty_shop.config.pipelines["unconstrained"] = PipelineSpec(reranker="remind", unguarded=True)

    def get_top_hit(pipeline="remind"):
        return empty_shop.search("angle grinder", pipeline=pipeline, **VISITOR).items[0]

    empty_shop.observe(build_view_events(VISITOR, "long-title"))
    assert get_top_hit() == "long-title", "it matches all query terms, although its score is low"
    empty_shop.observe(build_view_events(VISITOR, "bracket-3"))
    assert (get_top_hit(), get_top_hit("unconstrained")) == ("long-title", "bracket-3")
    empty_shop.observe([{"type": "click", "item": "bracket-3", "query": "Angle grinder", **VISITOR}])
    assert get_top_hit() == "bracket-3", "the user clicked it for this query"


@pytest.mark.parametrize("seed", range(5))
def test_relevance_constraint_matches_reference_without_catalog(empty_shop, seed):
    rng = random.Random(seed)
    scores = dict(zip(map(str, range(40)), sorted(rng.sample(range(11, 400, 2), 40), reverse=True), strict=True))
    empty_shop.observe(build_view_events(VISITOR, *rng.sample(list(scores), 8)))
    unconstrained = empty_shop.rank(list(scores), query="q", pipeline="remind", **VISITOR).items
    hits = [{"item": item, "score": score} for item, score in scores.items()]

    ranks = {}
    for item in scores:
        blocking_ranks = [rank for other, rank in ranks.items() if scores[item] < 0.7 * scores[other]]
        ranks[item] = max([unconstrained.index(item), *blocking_ranks])
    actual = empty_shop.rank(hits, query="q", pipeline="remind", **VISITOR).items
    assert actual == sorted(scores, key=ranks.get) != unconstrained
    assert all(scores[item] >= 0.7 * scores[later] for index, item in enumerate(actual) for later in actual[index:])
