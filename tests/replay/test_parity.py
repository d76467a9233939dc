"""Training and serving compute the same features, and neither depends on later events."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

from reshelf import Shop
from reshelf.api.requests import Offer, RankRequest
from reshelf.candidates.candidate_set import CandidateSet
from reshelf.candidates.feature_schema import FeatureSchema
from reshelf.events.schema import to_datetime
from reshelf.features.registry import FEATURE_GROUPS, FEATURE_LOCATIONS, THESIS_FEATURES
from reshelf.ranking.pipeline import Pipeline
from reshelf.replay.labeling import build_latest_requests
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import Timeline
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext

SOURCES = Pipeline.from_name("rules", {}).sources
GROUP_NAMES = [*FEATURE_GROUPS, *SOURCES]


def read_log(shop):
    return shop.log.read_events(), Timeline.from_log(shop.log)


def compute_training_features(timeline, requests):
    replayer, matrices = Replayer(timeline), []
    for request in requests:
        context = replayer.advance_and_build_context(request)
        candidates = CandidateSet(context, FeatureSchema(SOURCES), replayer.build_offers(request))
        matrices.append(candidates.get_feature_matrix(GROUP_NAMES))
    return matrices


def compute_serving_features(shop, list_events):
    """Return the feature matrix of a live request for the list, from the shop's log."""
    state = OnlineState()
    state.apply_log(shop.log)
    first = list_events.row(0, named=True)
    offers = [Offer(*row) for row in list_events.select("item", "price", "list_price").rows()]
    request = RankRequest(items=offers, **{field: first[field] for field in ("user", "session", "query", "time")})
    context = RequestContext.from_request(state, request, "list")
    candidates = CandidateSet(context, FeatureSchema(SOURCES), context.resolve_offers(offers)[1])
    return candidates.get_feature_matrix(GROUP_NAMES)


@pytest.fixture
def shop_with_undated_catalog(tmp_path, simulation):
    """The catalog holds from the start, so that a live shop can receive it before any event."""
    with Shop(tmp_path / "undated") as shop:
        shop.import_files(simulation.events[:4_000], items=simulation.items.drop("time"))
        yield shop


def test_serving_features_equal_training_features(shop_with_undated_catalog, empty_shop, simulation):
    events, timeline = read_log(shop_with_undated_catalog)
    requests = build_latest_requests(timeline, "list", 1_000)[5::12]
    empty_shop.update_items(simulation.items.drop("time").to_dicts())
    observed_count = 0
    for request, expected in zip(requests, compute_training_features(timeline, requests), strict=True):
        empty_shop.observe(events[observed_count : request.event_index].to_dicts())
        observed_count = request.event_index
        actual = compute_serving_features(empty_shop, events[list(request.list_event_indices)])
        np.testing.assert_array_equal(actual, expected)
    assert len(requests) >= 5


@pytest.mark.parametrize(
    ("priced_types", "catalog_time"),
    [([], None), ([], datetime(2020, 1, 1)), (["impression", "view", "uncart"], datetime(2020, 1, 1))],
)
def test_serving_features_equal_training_features_when_catalog_arrives_after_events(
    empty_shop, simulation, priced_types, catalog_time
):
    prices = pl.when(pl.col("type").cast(pl.String).is_in(priced_types)).then(pl.col("price", "list_price")).name.keep()
    events = simulation.events[:4_000].filter(pl.col("type") != "uncart").with_columns(prices)
    items = simulation.items.with_columns(time=catalog_time)
    with Shop(empty_shop.directory.with_name("training")) as training_shop:
        training_shop.import_files(events, items)
        events, timeline = read_log(training_shop)
    request = max(
        build_latest_requests(timeline, "list", 1_000),
        key=lambda request: request.user and sum(timeline.events["user"][: request.event_index] == request.user),
    )
    empty_shop.import_files(events[: request.event_index])
    empty_shop.import_files(items=items)
    actual = compute_serving_features(empty_shop, events[list(request.list_event_indices)])
    [expected] = compute_training_features(timeline, [request])
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_serving_features_equal_training_features_when_item_is_unknown(empty_shop, simulation):
    events = simulation.events[:1_500]
    with Shop(empty_shop.directory.with_name("training")) as training_shop:
        training_shop.import_files(events)
        events, timeline = read_log(training_shop)
    request = build_latest_requests(timeline, "list", 1_000)[5]
    empty_shop.observe(events[: request.event_index].to_dicts())
    list_events = events[list(request.list_event_indices)]
    assert set(list_events["item"]) - set(events["item"][: request.event_index])
    [expected] = compute_training_features(timeline, [request])
    np.testing.assert_array_equal(compute_serving_features(empty_shop, list_events), expected)


def test_training_features_do_not_depend_on_later_events(shop_with_undated_catalog):
    events, timeline = read_log(shop_with_undated_catalog)
    requests = build_latest_requests(timeline, "list", 1_000)
    requests = [request for request in requests if request.list_event_indices[-1] < 3_000]
    future = events[3_000:].with_columns(pl.col("item").shuffle(0), pl.col("user").shuffle(1), price=1.0)
    changed = Timeline(pl.concat([events[:3_000], future]), timeline.catalog)
    assert len(requests) > 20
    expected_matrices = compute_training_features(timeline, requests)
    for actual, expected in zip(compute_training_features(changed, requests), expected_matrices, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_replay_history_equals_serving_history_for_inline_events(shop_with_undated_catalog):
    events, timeline = read_log(shop_with_undated_catalog)
    replayer = Replayer(timeline)
    replayer.advance_to(2_000)
    requests = [
        request
        for request in build_latest_requests(timeline, "view", 1_000)
        if request.inline_event_indices and request.inline_event_indices[0] >= 2_000
    ]
    assert len(requests) > 20
    for request in requests:
        inline_events = events[list(request.inline_event_indices)]
        ids = inline_events.select("user", "session").row(-1, named=True)
        rank_request = RankRequest(items=[], events=inline_events.to_dicts(), time=to_datetime(request.time), **ids)
        expected = RequestContext.from_request(replayer.state, rank_request, "view").visitor
        actual = replayer.build_context(request).visitor
        assert actual.recent_items.tolist() == expected.recent_items.tolist()


def test_thesis_features_all_exist_and_vary(shop_with_undated_catalog):
    timeline = Timeline.from_log(shop_with_undated_catalog.log)
    replayer, values_by_feature = Replayer(timeline), {name: set() for name in THESIS_FEATURES}
    for request in build_latest_requests(timeline, "list", 1_000):
        context = replayer.advance_and_build_context(request)
        candidates = CandidateSet(context, FeatureSchema(), replayer.build_offers(request))
        for name, values in values_by_feature.items():
            values.update(candidates.get_feature(name)[~np.isnan(candidates.get_feature(name))].tolist())
    assert len(values_by_feature) == 32
    assert set(values_by_feature) <= set(FEATURE_LOCATIONS)
    assert [name for name, values in values_by_feature.items() if len(values) < 2] == []
