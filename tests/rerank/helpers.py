from datetime import UTC, datetime, timedelta

from reshelf.ranking.pipeline import Pipeline
from reshelf.replay.replayer import Replayer
from reshelf.training import trainer

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)


def observe_sessions(shop, *sessions, user="u"):
    """Log `sessions` a day apart, the last just before NOON. Each is a string such as `boot purchase:boot`."""
    for days_ago, session in enumerate(reversed(sessions)):
        for index, token in enumerate(session.split()):
            event_type, _, item = token.rpartition(":")
            time = NOON - timedelta(days=days_ago, minutes=20 - index)
            shop.observe([{"type": event_type or "view", "item": item, "user": user, "time": time}])


def train_models(shop):
    """Train, and return the selected model by objective."""
    return {result["job"]: result["chosen"] for result in shop.train().jobs}


def train_and_save_pipelines(shop, specs):
    """Add `specs` to the shop's configuration, fit them in one replay and store their models."""
    shop.config.pipelines.update(specs)
    pipelines, replayer = [Pipeline(name, spec) for name, spec in specs.items()], Replayer(shop.build_timeline())
    trainer.fit_pipelines(pipelines, replayer)
    for pipeline in pipelines:
        pipeline.save(shop.models, replayer.state)
