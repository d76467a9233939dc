import polars as pl
import pytest

from reshelf import InputError, ReshelfError
from reshelf.ranking.pipeline import Pipeline
from reshelf.replay.replayer import Replayer
from reshelf.training import trainer
from tests.evaluation.offline.helpers import CUT, POPULAR_BASELINE, get_ranks, observe_session
from tests.training.helpers import create_small_model_shop


def test_evaluate_scores_lists_against_baselines(small_shop):
    actual = small_shop.evaluate("recent", tasks="lists", cut=CUT)
    assert dict(actual.table("lists").select("pipeline", "mrr").iter_rows()) == pytest.approx(
        {"as shown": 1 / 2, "recent first": 1 / 3, POPULAR_BASELINE: 1 / 3, "recent": 1 / 3}
    )
    assert set(actual.scores["group"]) == {"all", "new targets", "occasional visitors"}
    assert actual.get_verdict("lists")[0].startswith("Too few cases")
    assert not actual.comparisons["significant"].any()


def test_history_option_excludes_older_events(empty_shop):
    observe_session(empty_shop, "early", -5, "a b")
    observe_session(empty_shop, "late", -1, "x y z")
    observe_session(empty_shop, "u", 0, "a b")
    actual = get_ranks(empty_shop, "next", "ar", history=2)
    assert (actual["ar", "b"], actual["ar (2 days)", "b"]) == (1, None)
    assert get_ranks(empty_shop, "next", "bpr", history=0.001)["bpr (0.001 days)", "b"] is None


def test_evaluate_falls_back_to_rules_only_for_default(small_shop):
    assert "`default` fell back to `rules`" in small_shop.evaluate(cut=CUT).notes[0]
    with pytest.raises(ReshelfError, match="led to a purchase"):
        small_shop.evaluate("thesis", cut=CUT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pipelines": "nope"}, "nope"),
        ({"tasks": "nope"}, "not one of lists"),
        ({"cut": "soon"}, "cut: expected an ISO 8601 time .* got 'soon'"),
        ({"cut": "2001-01-01"}, "both sides.* got 2001-01-01 00:00:00$"),
        ({"cut": CUT, "split": "sliding"}, "cut: requires split 'time', got split 'sliding'"),
        ({"cut": CUT, "tasks": "lists", "min_list_length": 4}, "no cases"),
        ({"split": "users", "frozen": True}, "frozen: requires split 'time' or 'sliding'"),
        ({"min_session_length": 99}, "too few events"),
        ({"split": "random"}, "time, sliding, users"),
        ({"k": 0}, "k: "),
        ({"colour": 1}, "colour"),
    ],
)
def test_evaluate_rejects_invalid_option(small_shop, options, message):
    with pytest.raises(InputError, match=message):
        small_shop.evaluate(**{"pipelines": "recent"} | options)


@pytest.mark.parametrize(
    ("event_types", "expected"), [(["view", "impression", "click"], ["list"]), (["view"], ["view"])], ids=str
)
def test_evaluate_fits_only_model_that_serves_task(tmp_path, simulation, monkeypatch, event_types, expected):
    cut = simulation.events["time"].quantile(0.9)
    events = simulation.events.filter(pl.col("type").is_in(event_types) | (pl.col("time") >= cut))
    fit_pipelines, fitted_models = trainer.fit_pipelines, []

    def record_models(pipelines, *arguments):
        results = fit_pipelines(pipelines, *arguments)
        fitted_models.append(pipelines[0].reranker.models)
        return results

    with create_small_model_shop(tmp_path) as shop:
        shop.import_files(events.filter(pl.col("time") < cut), simulation.items)
        reference = Pipeline.from_name("default", shop.config.pipelines)
        fit_pipelines([reference], Replayer(shop.build_timeline()))
        shop.import_files(events.filter(pl.col("time") >= cut))
        monkeypatch.setattr(trainer, "fit_pipelines", record_models)
        evaluation = shop.evaluate("default", tasks="lists", cut=cut)
    assert fitted_models[-1] == {objective: reference.reranker.models[objective] for objective in expected}
    assert not any("fell back" in note for note in evaluation.notes)
