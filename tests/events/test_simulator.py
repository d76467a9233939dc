import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from reshelf.cli import app
from reshelf.errors import InputError
from reshelf.events.schema import EVENT_COLUMNS, EVENT_TYPES, sort_in_replay_order
from reshelf.events.simulator import Effects, simulate
from reshelf.events.validation import parse_event, parse_item


@pytest.fixture(scope="module")
def simulation():
    """The default simulation, which is larger than the root fixture's."""
    return simulate()


def get_events(simulation, event_type):
    return simulation.events.filter(type=event_type)


def test_simulate_depends_only_on_seed():
    first, same_seed, other_seed = (simulate(2_000, seed, days=5) for seed in (1, 1, 2))
    assert_frame_equal(first.events, same_seed.events)
    assert_frame_equal(first.items, same_seed.items)
    assert not first.events.equals(other_seed.events)


def test_simulate_generates_valid_log_with_enough_purchases(simulation):
    assert len(simulation.events) == pytest.approx(50_000, rel=0.02)
    assert set(simulation.events["type"]) == set(EVENT_TYPES) - {"unseen"}
    assert 300 < len(get_events(simulation, "purchase")) < 1_000
    assert simulation.events.schema.items() <= EVENT_COLUMNS.items()
    assert_frame_equal(simulation.events, sort_in_replay_order(simulation.events))
    for event in simulation.events.group_by("type").head(50).iter_rows(named=True):
        parse_event(event)
    assert len({parse_item(item).item for item in simulation.items.iter_rows(named=True)}) == len(simulation.items)


def test_simulate_generates_anonymous_single_session_and_frequent_visitors(simulation):
    session_counts = get_events(simulation, "view").group_by("user").agg(pl.col("session").n_unique())
    assert session_counts["user"].has_nulls()
    user_session_counts = session_counts.drop_nulls()["session"]
    assert (user_session_counts == 1).mean() > 0.3
    assert user_session_counts.max() > 10


def test_simulate_generates_launches_stockouts_and_discounts(simulation):
    events = simulation.events.join(simulation.items, on="item", suffix="_of_item")
    assert (events["time"] >= events["time_of_item"]).all()
    assert (simulation.items["time"] > simulation.start).any()
    assert 0 < (~simulation.items["in_stock"]).mean() < 0.1
    last_day = get_events(simulation, "view").filter(pl.col("time") > simulation.end - timedelta(days=1))
    last_day = last_day.join(simulation.items, on="item")
    assert last_day["in_stock"].all()
    assert (last_day["price"] == last_day["price_right"]).all()
    assert 0.1 < (last_day["price"] < last_day["list_price"]).mean() < 0.6


def test_simulate_generates_complete_lists_that_match_query(simulation):
    impressions = get_events(simulation, "impression")
    lists = impressions.group_by("list").agg(pl.len(), pl.col("item").n_unique(), pl.col("position").max())
    assert (lists["len"] == lists["item"]).all()
    assert (lists["len"] == lists["position"]).all()
    assert {20, 50} <= set(lists["len"])
    results = impressions.drop_nulls("query").join(simulation.items, on="item")
    assert results.select(pl.col("title").str.contains(pl.col("query").str.split(" ").list.last()).all()).item()


@pytest.mark.parametrize(
    ("event_type", "previous_type", "keys"),
    [
        ("click", "impression", ["list", "position", "item"]),
        ("cart", "view", ["session", "item"]),
        ("purchase", "cart", ["session", "item", "price"]),
        ("refund", "purchase", ["user", "order", "item", "price", "quantity"]),
    ],
)
def test_simulate_generates_events_in_funnel_order(simulation, event_type, previous_type, keys):
    previous = get_events(simulation, previous_type).group_by(keys).agg(previous_time=pl.col("time").min())
    events = get_events(simulation, event_type)
    assert len(events.join(previous, on=keys).filter(pl.col("previous_time") < pl.col("time"))) == len(events)


def test_simulate_stops_at_end_and_rejects_future_end():
    end = datetime.now(UTC)
    times = simulate(5_000, days=3, end=end).events["time"]
    assert end - timedelta(days=3) <= times.min()
    assert end - timedelta(hours=3) < times.max() <= end
    with pytest.raises(InputError, match="future"):
        simulate(100, end=end + timedelta(hours=1))


@pytest.mark.parametrize(("items", "visitors"), [(1, 1), (30, 5), (20_000, 600)])
def test_simulate_generates_requested_counts(items, visitors):
    simulation = simulate(10_000, items=items, visitors=visitors, days=5)
    assert len(simulation.events) == pytest.approx(10_000, rel=0.1)
    assert len(simulation.items) == items
    assert simulation.events["user"].drop_nulls().n_unique() == visitors


def compute_click_z_scores(effects):
    """Return each factor's correlation with clicks, in standard errors, computed from the log alone."""
    simulation = simulate(80_000, effects=effects, days=8)
    brands = simulation.items.select("item", "brand")
    events = simulation.events.join(brands, on="item", how="left", maintain_order="left")
    is_view = pl.col("type") == "view"
    impressions = events.select(
        "type",
        clicked=(pl.col("type") == "click").any().over("list", "item"),
        reminder=is_view.cum_sum().over("session", "item") > 0,
        trend=is_view.cum_sum().over("item").rank().over(pl.col("time").dt.date()),
        discount=1 - pl.col("price") / pl.col("list_price"),
        intent=is_view.cum_sum().over("session", "brand") / (1 + is_view.cum_sum().over("session")),
        position=(
            pl.col("position").log().filter(pl.col("type") == "impression").mean() - pl.col("position").log()
        ).over("list"),
    ).filter(pl.col("type") == "impression")
    return impressions.select(pl.corr(name, "clicked") * pl.len().sqrt() for name in vars(effects)).row(0, named=True)


@pytest.mark.parametrize("name", vars(Effects()))
def test_effect_has_highest_click_correlation_when_dominant(name):
    z_scores = compute_click_z_scores(Effects(**{name: 3}))
    assert max(z_scores, key=z_scores.get) == name, z_scores


def test_clicks_are_uncorrelated_when_all_effects_are_zero():
    z_scores = compute_click_z_scores(Effects.only())
    assert max(map(abs, z_scores.values())) < 3, z_scores


@pytest.mark.parametrize("name", ["discount", "position"])
def test_effect_is_uncorrelated_with_clicks_when_zero_and_others_are_active(name):
    z_scores = compute_click_z_scores(Effects(**{name: 0}))
    assert abs(z_scores.pop(name)) < 3
    assert min(z_scores.values()) > 5, z_scores


@pytest.mark.parametrize("reminder", [0, 1])
def test_view_changes_relevance_only_when_reminder_effect_is_active(reminder):
    relevances = {}

    def rank_list(shown):
        for item, relevance in zip(shown.items, shown.relevance, strict=True):
            relevances.setdefault((shown.session, item), set()).add(round(relevance, 9))
        return shown.items

    simulate(1_000, effects=Effects(reminder=reminder), days=1).run(3_000, 1, rank=rank_list)
    assert max(map(len, relevances.values())) == 1 + reminder


def test_run_samples_clicks_from_order_returned_by_rank():
    def count_clicks(sign):
        simulation, expected, observed = simulate(3_000, days=3), [], []

        def rank_list(shown):
            ranked = sorted(zip(shown.relevance, shown.items, strict=True), key=lambda pair: -sign * pair[0])
            expected.extend(relevance / position**0.5 for position, (relevance, _) in enumerate(ranked, 1))
            return [item for _, item in ranked]

        initial_count = len(simulation.events)
        events = simulation.run(15_000, days=2, rank=rank_list, observe=observed.append)
        assert len(simulation.events) == initial_count + len(events)
        assert_frame_equal(pl.concat(observed), events, check_row_order=False)
        assert (events["engine_rank"] != events["position"]).mean() > 0.5
        clicks = (events["type"] == "click").sum()
        assert clicks == pytest.approx(sum(expected), abs=3 * clicks**0.5)
        return clicks

    assert count_clicks(+1) > 1.3 * count_clicks(-1)


def test_run_rejects_ranking_when_item_is_missing():
    with pytest.raises(InputError, match="each item"):
        simulate(100, days=1).run(500, 1, rank=lambda shown: shown.items[1:])


def test_simulate_command_output_equals_python_result(tmp_path):
    options = "--events 1000 --seed 3 --days 2 --end 2024-02-01 --effect trend=0 --effect intent=2 --json"
    result = CliRunner().invoke(app, ["simulate", str(tmp_path / "new"), *options.split()])
    simulation = simulate(1_000, 3, Effects(trend=0, intent=2), days=2, end=datetime(2024, 2, 1))
    assert json.loads(result.stdout)["events"] == len(simulation.events)
    assert_frame_equal(pl.read_parquet(tmp_path / "new/events.parquet"), simulation.events)
    assert_frame_equal(pl.read_parquet(tmp_path / "new/items.parquet"), simulation.items)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--events 0", "events"),
        ("--seed -1", "seed"),
        ("--end soon", "--end"),
        ("--effect luck=1", "reminder, trend"),
        ("--effect trend", "expected NAME=NUMBER"),
        ("--effect trend=nan", "from 0 to 10"),
    ],
)
def test_simulate_command_names_invalid_option_and_writes_nothing(tmp_path, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        CliRunner().invoke(app, ["simulate", str(tmp_path / "new"), *options.split()], catch_exceptions=False)
    assert not (tmp_path / "new").exists()
