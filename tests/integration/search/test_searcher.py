"""`Shop.search` and `reshelf index` on a search server."""

import json

import pytest
from typer.testing import CliRunner

from reshelf import Shop
from reshelf.cli import app
from reshelf.errors import EngineError, InputError
from tests.integration.servers import find_free_port
from tests.search import test_searcher as embedded_tests
from tests.search.products import PRODUCTS


class TestRemoteSearch(embedded_tests.TestSearch):
    @pytest.fixture
    def engine_options(self, engine_url, products_index):
        return {"search_url": engine_url, "search_index": products_index}


def test_search_errors_omit_password(tmp_path):
    with pytest.raises(InputError, match="URL") as input_error:
        Shop(tmp_path, search_url="http://admin:se/cret@127.0.0.1")
    with Shop(tmp_path, search_url=f"http://admin:secret@127.0.0.1:{find_free_port()}") as shop:
        with pytest.raises(EngineError, match="cannot be reached") as engine_error:
            shop.search("boots")
        with pytest.raises(InputError, match="size"):
            shop.search("boots", filters={"size": 9})
    assert "cret" not in str(input_error.value) + str(engine_error.value)


def run_index_command(*arguments):
    result = CliRunner().invoke(app, ["index", *map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def test_index_command_writes_catalog_and_removes_deleted_items(empty_shop, engine, engine_url, new_index):
    index_name = new_index()
    arguments = (empty_shop.directory, "--search-url", engine_url, "--search-index", index_name)
    empty_shop.update_items([*PRODUCTS[:3], {"item": "a/b c", "title": "Lamp", "fit": "wide"}])
    assert run_index_command(empty_shop.directory)["items"] == run_index_command(*arguments)["items"] == 4
    empty_shop.update_items([{"item": "001", "deleted": True}])
    assert run_index_command(*arguments)["items"] == engine.get(f"/{index_name}/_count").json()["count"] == 3
    assert engine.get(f"/{index_name}/_doc/000").json()["_source"] == PRODUCTS[0]


def test_index_command_reads_catalog_with_field_mapping(tmp_path, engine, engine_url, new_index):
    index_name = new_index()
    for sku, price in {"A-7": 9.5, "A-8": -1, "A-9": 20}.items():
        document = {"sku": sku, "name": f"Lamp {sku}", "maker": [{"name": "Oxlade"}], "price": price}
        engine.post(f"/{index_name}/_doc?refresh=true", json=document).raise_for_status()
    config_text = f'url = "{engine_url}"\nindex = "{index_name}"\nid_field = "sku"\n'
    (tmp_path / "reshelf.toml").write_text(f'[search]\n{config_text}fields = {{title = "name", brand = "maker.name"}}')
    report = run_index_command(tmp_path, "--read")
    assert (report["items"], report["rejected"]) == (2, 1)
    assert report["first_reason"].startswith("A-8: price")
    with Shop(tmp_path) as shop:
        assert shop.get_catalog().select("item", "title", "brand").rows() == [
            ("A-7", "Lamp A-7", "Oxlade"),
            ("A-9", "Lamp A-9", "Oxlade"),
        ]
        assert shop.search("lamp", filters={"brand": "oxlade", "min_price": 10}).items == ["A-9"]


@pytest.mark.parametrize("through_alias", [False, True])
def test_index_command_requires_force_when_index_is_foreign(empty_shop, engine, engine_url, new_index, through_alias):
    foreign, own, alias = new_index(), new_index(), new_index()
    engine.put(f"/{foreign}", json={"aliases": {alias: {"is_write_index": True}}}).raise_for_status()
    engine.put(f"/{own}", json={"mappings": {"_meta": {"reshelf": 1}}, "aliases": {alias: {}}}).raise_for_status()
    engine.put(f"/{foreign}/_doc/000", json={"name": "Original"}).raise_for_status()
    empty_shop.update_items(PRODUCTS[:1])
    arguments = (empty_shop.directory, "--search-url", engine_url, "--search-index")
    target = alias if through_alias else foreign
    with pytest.raises(InputError, match="not created by Reshelf"):
        run_index_command(*arguments, target)
    assert engine.get(f"/{foreign}/_source/000").json() == {"name": "Original"}
    assert run_index_command(*arguments, own)["items"] == run_index_command(*arguments, target, "--force")["items"] == 1
    assert engine.get(f"/{foreign}/_source/000").json() == PRODUCTS[0]
