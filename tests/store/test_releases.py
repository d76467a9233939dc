"""Shops and models that a release stored open completely. `release_fixtures.py` writes the fixtures."""

import json
import shutil
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path

import pytest

from reshelf import Shop
from tests.store.release_fixtures import START, TORCH_SOURCES, get_scores

RELEASES = sorted(Path(__file__).parent.glob("releases/*"))


def open_fixture(release, name, directory):
    shutil.unpack_archive(release / f"{name}.zip", directory)
    return Shop(directory)


def read_expected(release, name):
    return json.loads((release / f"{name}.json").read_text())


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def model_shop(release, tmp_path_factory):
    with open_fixture(release, "models", tmp_path_factory.mktemp("models")) as shop:
        yield shop


@pytest.fixture(params=["as_stored", "compacted"])
def experiment_shop(request, release, tmp_path):
    if request.param == "as_stored":
        shop = open_fixture(release, "experiment", tmp_path)
    else:
        with open_fixture(release, "experiment", tmp_path) as shop:
            shop.maintain(force=True)
        shop = Shop(tmp_path)
    with shop:
        yield shop


@pytest.mark.parametrize(
    "pipeline", sorted({name for path in RELEASES for name in read_expected(path, "models")["scores"]})
)
def test_stored_model_gives_recorded_scores(release, model_shop, pipeline):
    recorded = read_expected(release, "models")
    if pipeline not in recorded["scores"]:
        pytest.skip(f"{release.name} has no {pipeline}")
    if pipeline in TORCH_SOURCES and find_spec("torch") is None:
        pytest.skip(f"{pipeline} needs PyTorch")
    for request, expected in zip(recorded["requests"], recorded["scores"][pipeline], strict=True):
        assert len(set(expected.values())) > 1
        assert get_scores(model_shop, pipeline, request) == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_stored_shop_keeps_erased_user_erased(release, experiment_shop):
    resent = [
        {"type": "view", "item": "a", "time": START, **visitor}
        for visitor in ({"user": "erased"}, {"session": "s-erased"})
    ]
    assert experiment_shop.observe(resent).accepted == 0
    events = experiment_shop.log.read_events()
    assert len(events) == read_expected(release, "experiment")["event_count"]
    assert {"kept", "erased"} & set(events["user"]) == {"kept"}


def test_stored_shop_keeps_arms(release, experiment_shop):
    expected = read_expected(release, "experiment")["arms"]
    assert [[visitor, experiment_shop.rank(["a"], time=START, **visitor).arm] for visitor, _ in expected] == expected


def test_stored_shop_keeps_catalog_and_its_history(experiment_shop):
    def select_items(**conditions):
        return sorted(
            experiment_shop.rank(list("abcd"), pipeline="rules", time=START, rules={"only": conditions}).items
        )

    assert select_items(min_price=0) == ["a", "b"]  # c is out of stock and d is deleted.
    assert select_items(min_price=6, max_price=6) == ["a"]
    assert select_items(min_price=20, max_price=20, brand="new") == ["b"]
    changes = [item for record in experiment_shop.log.read_item_records() for item in record.body][4:]
    actual = [(item.item, (item.time - START) / timedelta(days=1), item.price) for item in changes]
    assert actual == [("a", -4, 8), ("b", -4, None), ("c", -3, None), ("a", -2, 6), ("b", -2, None), ("d", -1, None)]
