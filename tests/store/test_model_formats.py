"""A model that an earlier release trained reproduces the scores that are recorded in `answers.json`.

Each directory in `model_formats/` is a frozen shop with `default` trained. When the format changes, add one:

    python -m tests.store.test_model_formats tests/store/model_formats/NUMBER
"""

import json
import shutil
import sys
from pathlib import Path

import pytest
import tomlkit

from reshelf import Shop
from reshelf.events.simulator import simulate
from reshelf.ranking.pipeline import PRESETS

FROZEN_DIRECTORIES = sorted(Path(__file__).parent.glob("model_formats/*"))
# These scores also depend on price and popularity features, which releases refine; `test_releases.py` has the exact
# comparison. Within a request, the scores' standard deviation is 0.67 or more.
SCORE_TOLERANCE = 0.1


def collect_scores(shop):
    events = shop.log.read_events()
    items = events["item"].drop_nulls().unique(maintain_order=True)[:20].to_list()
    rankings = []
    for user in events["user"].drop_nulls().unique(maintain_order=True)[:3]:
        request = {"user": user, "time": events["time"].max()}
        rankings += [shop.rank(items, **request), shop.recommend(10, goal="view", **request)]
    assert {ranking.pipeline for ranking in rankings} == {"default"}
    return [dict(zip(ranking.items, ranking.scores, strict=True)) for ranking in rankings]


def create_shop(directory):
    simulation = simulate(6_000, items=60, seed=1)
    pipeline_config = {"sources": PRESETS["default"].sources, "reranker": {"method": "lambdamart", "trees": 25}}
    Path(directory).mkdir(parents=True)
    Path(directory, "reshelf.toml").write_text(tomlkit.dumps({"pipelines": {"default": pipeline_config}}))
    with Shop(directory) as shop:
        shop.import_files(simulation.events, simulation.items)
        shop.train()
        Path(directory, "answers.json").write_text(json.dumps(collect_scores(shop)) + "\n")
    shutil.rmtree(Path(directory, "snapshots"), ignore_errors=True)
    for path in (*Path(directory).glob("*.lock"), *Path(directory).glob("*-bell")):
        path.unlink()


@pytest.mark.parametrize("frozen_directory", FROZEN_DIRECTORIES, ids=lambda path: path.name)
def test_stored_model_reproduces_recorded_scores(tmp_path, frozen_directory):
    with Shop(shutil.copytree(frozen_directory, tmp_path / "shop")) as shop:
        events = shop.log.read_events()
        users = events["user"].drop_nulls().unique(maintain_order=True)[:3]
        # The pipeline demotes a user's purchased items, whatever the model's score. Each user has two requests.
        purchases = [set(events.filter(type="purchase", user=user)["item"]) for user in users for _ in range(2)]
        recorded = json.loads((frozen_directory / "answers.json").read_text())
        requests = zip(collect_scores(shop), recorded, purchases, strict=True)
        matches = [
            actual.get(item) == pytest.approx(expected[item], abs=SCORE_TOLERANCE)
            for actual, expected, purchased_items in requests
            for item in expected.keys() - purchased_items
        ]
    # Rounding differs between CPUs, which can move an item across a tree's split threshold.
    assert sum(matches) >= 0.95 * len(matches)


if __name__ == "__main__":
    create_shop(sys.argv[1])
