import os
import uuid

import httpx
import pytest

from reshelf import Shop
from reshelf.search import indexing
from tests.integration.requirements import skip_or_fail
from tests.search.products import PRODUCTS, encode_ndjson


@pytest.fixture(scope="session")
def engine_url():
    """The URL of a real Elasticsearch or OpenSearch server, on which the tests create and delete their own indices."""
    return os.environ.get("RESHELF_TEST_SEARCH_URL") or skip_or_fail(
        "RESHELF_TEST_SEARCH_URL is unset: start a search server with `.ci/opensearch start`"
    )


@pytest.fixture(scope="session")
def engine(engine_url):
    with httpx.Client(base_url=engine_url, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture(scope="session")
def new_index(engine):
    """A function that returns a unique index name. The indices are deleted after the test session."""
    names = []

    def generate_name():
        names.append(f"reshelf-test-{uuid.uuid4().hex[:8]}")
        return names[-1]

    yield generate_name
    for index_name in names:
        engine.delete(f"/{index_name}")


@pytest.fixture(scope="session")
def products_index(tmp_path_factory, engine_url, new_index):
    """An index of `PRODUCTS` created by `reshelf index`. Read-only."""
    index = new_index()
    with Shop(tmp_path_factory.mktemp("indexed"), search_url=engine_url, search_index=index) as shop:
        shop.update_items(PRODUCTS)
        indexing.index_catalog(shop.searcher)
    return index


@pytest.fixture(scope="session")
def foreign_index(engine, new_index):
    """An index of `PRODUCTS` that Reshelf did not create."""
    index = new_index()
    lines = [line for product in PRODUCTS for line in ({"index": {"_id": product["item"]}}, product)]
    engine.post(f"/{index}/_bulk?refresh=true", **encode_ndjson(lines)).raise_for_status()
    return index


@pytest.fixture(params=["products_index", "foreign_index"])
def index(request):
    """`products_index` has ids as doc values. `foreign_index` has only `_id`, as field data on some engines."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def visitor():
    return {"user": uuid.uuid4().hex, "session": uuid.uuid4().hex}
