"""Write the fixtures in `releases/`, which never change. To add a set, run this file with the release's code:

PYTHONPATH=RELEASE_CHECKOUT python tests/store/release_fixtures.py tests/store/releases/COMMIT

It therefore uses only public names, and imports nothing from `tests`.
"""

import json
import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import tomlkit

from reshelf import Shop
from reshelf.events.simulator import simulate

START = datetime(2025, 3, 1, 12, tzinfo=UTC)
TORCH_SOURCES = ("fpmc", "fism", "fossil", "smf", "gru4rec", "narm", "stamp", "nextitnet", "sasrec", "srgnn")
MEMBERS = {"sources": {"sr": {"candidates": 8}, "bpr": {"factors": 4}}}
SOURCES = {
    **{name: {} for name in ("pop", "rpop", "spop", "ar", "mc", "sr", "ct", "iknn", "graph")},
    **{name: {"factors": 4, "epochs": 2} for name in TORCH_SOURCES},
    **dict.fromkeys(("weighted", "cascade", "switching"), MEMBERS),
    "embedding": {"dimensions": 8},
    "bpr": {"factors": 4},
}
RERANKERS = {"lambdamart": {"trees": 25}, "rf": {"trees": 5}, "deeprank": {"units": 8}, "hr2": {}, "hr3": {}}
PIPELINES = {
    **{name: {"sources": {name: parameters}} for name, parameters in SOURCES.items()},
    **{
        name: {"sources": {"graph": {}, "embedding": SOURCES["embedding"]}, "reranker": {"method": name, **parameters}}
        for name, parameters in RERANKERS.items()
    },
}


def create_model_shop(directory):
    """Store one model per trainable method, and return requests with their expected scores.

    The training log is left out. The shop's own log has only a few recent views and no prices, so the scores depend on
    the stored models and on little feature code.
    """
    simulation = simulate(6_000, items=60, seed=1, end=START)
    with TemporaryDirectory() as training_directory:
        for path in (training_directory, directory):
            write_config(path, {"pipelines": PIPELINES})
        with Shop(training_directory) as shop:
            shop.import_files(simulation.events, simulation.items)
            for name in PIPELINES:
                assert shop.train(name).version == "1", name
        shutil.copytree(Path(training_directory, "models"), directory / "models")

    items = simulation.events["item"].drop_nulls().unique(maintain_order=True).to_list()[:16]
    request_time = (START + timedelta(minutes=10)).isoformat()
    requests = [
        {"items": items, "time": request_time, "events": [{"type": "view", "item": item} for item in viewed_items]}
        for viewed_items in (items[:1], items[3:6])
    ]
    with Shop(directory) as shop:
        shop.update_items(simulation.items.select("item", "category", "brand", "color").to_dicts())
        shop.observe(
            {"type": "view", "item": item, "user": f"user-{index}", "time": START + timedelta(seconds=position)}
            for index in range(12)
            for position, item in enumerate(items[index :: 2 + index % 3][:3])
        )
        scores = {name: [get_scores(shop, name, request) for request in requests] for name in PIPELINES}
    return {"requests": requests, "scores": scores}


def get_scores(shop, pipeline, request):
    ranking = shop.rank(**request, pipeline=pipeline)
    assert (ranking.pipeline, ranking.model) == (pipeline, "1")
    return {item: round(score, 6) for item, score in zip(ranking.items, ranking.scores, strict=True)}


def create_experiment_shop(directory):
    """Store an experiment, an erased user, dated catalog changes and a snapshot, and return each visitor's arm."""

    def set_control_weight(weight):
        arms = {"control": {"pipeline": "original", "weight": weight}, "treatment": {"pipeline": "rules"}}
        write_config(directory, {"experiment": {"name": "spring", "arms": arms}})

    def update_item(item, day, **fields):
        shop.update_items([{"item": item, "time": START + timedelta(days=day), **fields}])

    def show_lists(visitors):
        for visitor in visitors:
            shop.rank(["b"], shown=1, time=START, **visitor)

    visitors = [{field: f"{field}-{index}"} for index in range(12) for field in ("user", "session")]
    set_control_weight(4)
    with Shop(directory) as shop:
        catalog = {"item": list("abcd"), "title": "boots", "price": [10.0, 20.0, 30.0, 40.0], "brand": "old"}
        views = {"type": "view", "item": "b", "user": ["kept", "erased"], "session": ["s-kept", "s-erased"]}
        shop.import_files(
            pl.DataFrame(views | {"time": START}), pl.DataFrame(catalog | {"time": START - timedelta(days=5)})
        )
        update_item("a", -4, price=8.0)
        update_item("b", -4, in_stock=False)
        update_item("c", -3, in_stock=False)
        show_lists([{"user": "erased"}, *visitors[:8]])
        shop.forget("erased")
        shop.maintain(force=True)  # Records up to here are in segments and the snapshot; the rest stay in the tail.
        update_item("a", -2, price=6.0)
        update_item("b", -2, in_stock=True, brand="new")
        update_item("d", -1, deleted=True)
        show_lists(visitors[8:16])
    set_control_weight(0.5)  # Logged visitors keep arms that their hash would not give them under these weights.
    with Shop(directory) as shop:
        arms = [[visitor, shop.rank(["a"], time=START, **visitor).arm] for visitor in visitors]
        return {"arms": arms, "event_count": shop.check().events}


def write_config(directory, config):
    Path(directory, "reshelf.toml").write_text(tomlkit.dumps(config))


def write_fixtures(output_directory):
    output_directory.mkdir(parents=True)
    for name, create_shop in (("models", create_model_shop), ("experiment", create_experiment_shop)):
        with TemporaryDirectory() as directory:
            expected = create_shop(Path(directory))
            shutil.make_archive(output_directory / name, "zip", directory)
        (output_directory / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
