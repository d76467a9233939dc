import math
import random
from collections import Counter

import numpy as np
import pytest

from reshelf.api.requests import Request
from reshelf.candidates.candidate_set import CandidateSet
from reshelf.candidates.feature_schema import FeatureSchema
from reshelf.features.query_match import COLUMNS
from reshelf.state.request_context import RequestContext

TOKENS = ["oak", "pine", "table", "chair", "lamp", "round", "tall", "white", "desk", "shelf"]


def compute_features(shop, items, **options):
    context = RequestContext.from_request(shop._sync_state(), Request(**options), "list")
    candidates = CandidateSet(context, FeatureSchema(), context.resolve_offers(items)[1])
    return dict(zip(COLUMNS._fields, candidates.get_feature_group("search"), strict=True))


def observe_interactions(shop, query, *items, user="u", session="s", event_type="click"):
    fields = {"type": event_type, "query": query, "user": user, "session": session}
    shop.observe([{"item": item, **fields} for item in items])


def test_search_features_are_missing_when_request_has_no_query(empty_shop):
    observe_interactions(empty_shop, "lamp", "a")
    assert np.isnan(list(compute_features(empty_shop, ["a", "b"], user="u").values())).all()


def test_pclick_counts_own_interactions_after_equal_and_similar_queries(empty_shop):
    observe_interactions(empty_shop, "Desk  Lamp", "c", "c", "b")
    observe_interactions(empty_shop, "lamp", "d")
    observe_interactions(empty_shop, "oak table", "e", "e", "e")
    observe_interactions(empty_shop, "desk lamp", "a", "a", "a", user="other", session="t")
    ranking = empty_shop.rank(list("aebdc"), user="u", query="desk lamp", pipeline="pclick")
    assert ranking.items == list("cbdae")
    assert ranking.scores == pytest.approx([2 / 4, 1 / 4, 0.5 / 4, 0, 0])


def test_query_features_count_clicks_and_purchases_by_query_and_item(empty_shop):
    for visitor, item in enumerate("aab"):
        observe_interactions(empty_shop, "lamp", item, user=str(visitor), session=str(visitor))
    observe_interactions(empty_shop, "lamp", "b", event_type="purchase")
    observe_interactions(empty_shop, "table", "c")
    actual = compute_features(empty_shop, list("abc"), query="Lamp")
    assert actual["query_clicks"] == pytest.approx([2 / 3.5, 1 / 3.5, 0])
    assert actual["query_purchases"] == pytest.approx([0, 1 / 1.5, 0])
    assert actual["query_outcomes"].tolist() == [4, 4, 4]


def test_text_match_weights_by_idf_and_matches_plurals_and_brands(empty_shop):
    titles = {"both": "Oak Tables", "rare": "Oak chair", "common": "Pine table", "none": "Lamp", "more": "Tall table"}
    empty_shop.update_items([{"item": item, "title": title} for item, title in titles.items()])
    empty_shop.update_items([{"item": "branded", "title": "Round table", "brand": "Oak"}])
    items = ["both", "branded", "rare", "common", "none", "unknown"]
    both, branded, rare, common, none, unknown = compute_features(empty_shop, items, query="oak table")["text_match"]
    assert both == branded == 1 > rare > common > none == 0
    assert np.isnan(unknown)


@pytest.mark.parametrize("seed", range(4))
def test_cb_pipeline_equals_tfidf_reference(empty_shop, seed):
    rng = random.Random(seed)
    tokens_by_item = {str(item): rng.sample(TOKENS, rng.randint(1, 5)) for item in range(30)}
    earlier, current = rng.choices(list(tokens_by_item), k=6), rng.choices(list(tokens_by_item), k=seed)
    empty_shop.update_items([{"item": item, "title": " ".join(tokens)} for item, tokens in tokens_by_item.items()])
    for session, items in {"earlier": earlier, "current": current}.items():
        observe_interactions(empty_shop, None, *items, session=session, event_type="view")

    document_frequency = Counter(token for tokens in tokens_by_item.values() for token in tokens)

    def compute_unit_vector(item):
        weights = np.array(
            [math.log(31 / (document_frequency[token] + 0.5)) * (token in tokens_by_item[item]) for token in TOKENS]
        )
        return weights / np.linalg.norm(weights)

    profile = 0.6 * sum(map(compute_unit_vector, current)) / max(len(current), 1)
    profile += 0.4 * sum(map(compute_unit_vector, earlier)) / len(earlier)
    ranking = empty_shop.rank(list(tokens_by_item), user="u", session="current", pipeline="cb")
    expected = [compute_unit_vector(item) @ profile / np.linalg.norm(profile) for item in ranking.items]
    assert ranking.scores == pytest.approx(expected, abs=1e-5)
