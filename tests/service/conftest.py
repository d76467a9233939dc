import httpx
import pytest

from reshelf.service.app import create_app
from reshelf.service.options import ServerOptions


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def config_text():
    return ""


@pytest.fixture
async def http(tmp_path, config_text):
    """A client of the application, which runs in this process on an empty shop configured by `config_text`."""
    (tmp_path / "reshelf.toml").write_text(config_text)
    transport = httpx.ASGITransport(create_app(ServerOptions(tmp_path)))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        await client.post("/v1/rank", json={"items": ["a"], "pipeline": "rules"})
        yield client
