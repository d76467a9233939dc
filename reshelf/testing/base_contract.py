"""The tests and the simulated shop that all kinds of component share."""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import fields
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import pytest
import tomlkit

from reshelf.api.config import CONFIG_FILE_NAME
from reshelf.api.registry import Registry, allow_imports
from reshelf.api.requests import Request
from reshelf.core.jit import Records
from reshelf.errors import InputError
from reshelf.events.simulator import Simulation, simulate
from reshelf.replay.replayer import Replayer
from reshelf.shop import Shop
from reshelf.state.online_state import OnlineState
from reshelf.state.request_context import RequestContext

Table = dict[str, Any]
PIPELINE = "under-test"


class ComponentContract:
    """The base of the contracts. A subclass names the component under test.

    Attributes:
        method: The component's entry point name, or its `package.module:Class` path.
        parameters: Its parameters, as in `reshelf.toml`.
    """

    method: ClassVar[str]
    parameters: ClassVar[Mapping[str, Any]] = {}
    registry: ClassVar[Registry[Any]]

    @pytest.fixture
    def configured_table(self) -> Table:
        """Override it with a parametrized fixture to test several components or parameter sets."""
        return {"method": self.method, **self.parameters}

    @pytest.fixture
    def table(self, configured_table: Table) -> Table:
        with allow_imports():
            self.registry.create_component(configured_table)
        return configured_table

    def test_component_rejects_invalid_parameter(self, table: Table) -> None:
        for field in fields(self.registry.get_class(table["method"])):
            with pytest.raises(InputError, match=field.name):
                self.registry.create_component(table | {field.name: object()})

    def test_component_is_picklable_for_dask(self, table: Table) -> None:
        component = self.registry.create_component(table)
        assert pickle.loads(pickle.dumps(component)) == component


@cache
def get_simulation() -> Simulation:
    return simulate(3_000, seed=0)


def open_simulated_shop(directory: Path, pipeline_table: Table) -> Shop:
    """Create a shop that holds the simulation, with `pipeline_table` as the pipeline named `PIPELINE`."""
    (directory / CONFIG_FILE_NAME).write_text(tomlkit.dumps({"pipelines": {PIPELINE: pipeline_table}}))
    shop = Shop(directory)
    shop.import_files(get_simulation().events, get_simulation().items)
    return shop


@cache
def get_simulated_state() -> OnlineState:
    with TemporaryDirectory() as directory, open_simulated_shop(Path(directory), {"reranker": "rules"}) as shop:
        replayer = Replayer(shop.build_timeline())
    replayer.advance_to(len(replayer.timeline))
    return replayer.state


def iter_requests(state: OnlineState) -> Iterator[tuple[RequestContext, Records]]:
    """Yield each objective for a returning and an unknown visitor, with long, empty and unknown input lists."""
    simulation = get_simulation()
    user, query = (simulation.events[name].drop_nulls().mode().sort()[0] for name in ("user", "query"))
    item_ids = simulation.items["item"].head(30).to_list()
    for request in (Request(user=user, query=query, time=simulation.end), Request(time=simulation.end)):
        for objective in ("list", "purchase", "view"):
            context = RequestContext.from_request(state, request, objective)
            for input_list in ([*item_ids, "unknown"], [], ["unknown"]):
                yield context, context.resolve_offers(input_list)[1]
