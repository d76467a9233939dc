"""End-to-end training: on whole simulations, and in separate processes."""

import json
import subprocess
import sys

import pytest

from reshelf import ReshelfError
from reshelf.events.simulator import Effects, simulate
from tests.training.helpers import create_small_model_shop

SCRIPT_WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from reshelf import Shop
from reshelf.errors import ReshelfError

with Shop(sys.argv[1]) as shop:
    shop.observe({"type": "view", "item": item, "session": "s"} for item in "ab")
    shop.train()
    assert shop.recommend(session="s").items
    try:
        shop.train("sasrec")
    except ReshelfError as error:
        print(error)
"""


@pytest.fixture
def shop(tmp_path):
    with create_small_model_shop(tmp_path) as shop:
        yield shop


def test_train_recovers_planted_discount_effect(shop):
    simulation = simulate(15_000, effects=Effects.only(discount=3))
    shop.import_files(simulation.events, items=simulation.items)
    shop.train()
    offers = [{"item": str(n), "price": 50 if n == 7 else 100, "list_price": 100} for n in range(10)]
    assert shop.rank(offers).items[0] == "7"


def test_train_is_deterministic_and_can_be_rolled_back(shop, simulation):
    shop.import_files(simulation.events, items=simulation.items)
    shop.train()
    first = shop.recommend(time=simulation.end)
    shop.train()
    second = shop.recommend(time=simulation.end)
    assert (first.model, second.model, first.items, first.scores) == ("1", "2", second.items, second.scores)
    assert shop.roll_back() == shop.recommend().model == "1"
    with pytest.raises(ReshelfError, match="no earlier model"):
        shop.roll_back()


def test_train_command_reports_trained_objectives_and_errors(shop, simulation):
    shop.import_files(simulation.events.filter(type="view"))
    command = [sys.executable, "-m", "reshelf", "train"]
    training = json.loads(subprocess.run([*command, shop.directory, "--json"], capture_output=True, check=True).stdout)
    assert [result["job"] for result in training["jobs"] if result["chosen"] != "none"] == ["view"]
    assert shop.recommend().model == training["version"]

    process = subprocess.run([*command, shop.directory / "missing"], capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)


def test_train_fails_only_for_neural_source_when_torch_is_missing(tmp_path):
    command = [sys.executable, "-c", SCRIPT_WITHOUT_TORCH, tmp_path]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout == "sasrec needs PyTorch: pip install 'reshelf[neural]'\n"
