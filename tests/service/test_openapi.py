import httpx
import pytest

from reshelf.service.app import create_app
from reshelf.service.options import ServerOptions


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_openapi_describes_every_field_and_error(tmp_path, anyio_backend):
    transport = httpx.ASGITransport(create_app(ServerOptions(tmp_path, api_key="secret")))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        document = (await client.get("/openapi.json")).json()

    operations = [operation for path in document["paths"].values() for operation in path.values()]
    fields = {
        f"{name}.{field}": field_schema
        for name, schema in document["components"]["schemas"].items()
        for field, field_schema in schema["properties"].items()
    }
    fields |= {parameter["name"]: parameter for each in operations for parameter in each.get("parameters", ())}
    assert [name for name, schema in fields.items() if not schema.get("description")] == []
    assert fields["SearchRequest.user"]["description"] == "The id of the logged-in user."
    assert {"400", "401", "409", "413", "502", "503"} <= document["paths"]["/v1/search"]["post"]["responses"].keys()
    assert not {"401", "409", "502"} & document["paths"]["/health"]["get"]["responses"].keys()
