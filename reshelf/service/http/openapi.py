"""The OpenAPI document: FastAPI's routes, and the JSON endpoints as their msgspec types describe them."""

import inspect
import re
from importlib.metadata import PackageNotFoundError, version
from typing import Any, get_type_hints

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from reshelf.api import requests, responses
from reshelf.events import schema as event_schema
from reshelf.service.errors import Problem
from reshelf.service.http.api_routes import ENDPOINTS, Endpoint
from reshelf.service.http.auth import PUBLIC_PATHS

REFERENCE_TEMPLATE = "#/components/schemas/{name}"
STRUCT_MODULES = (requests, responses, event_schema)

ERROR_DESCRIPTIONS = {
    "400": "The request is invalid. The reason names the field.",
    "401": "The API key is missing or wrong.",
    "403": "The server has no API key, and the request names another host or comes from another site's page.",
    "408": "The body stopped arriving.",
    "409": "The pipeline has no model yet.",
    "413": "The body exceeds a size limit.",
    "415": "The body's content type is not JSON.",
    "4XX": "Another client error.",
    "500": "An internal error, which the server's log locates.",
    "502": "The search engine is unreachable or rejected the request.",
    "503": "The server is overloaded or the store is unavailable. Retry after `Retry-After` seconds.",
    "504": "The search engine timed out.",
}
# The statuses that only these routes return.
PATHS_BY_STATUS = {
    **dict.fromkeys(("408", "413", "415"), tuple(ENDPOINTS)),
    "409": ("/v1/rank", "/v1/recommend", "/v1/search"),
    **dict.fromkeys(("502", "504"), ("/v1/search",)),
}


def build_openapi_document(app: FastAPI, needs_key: bool) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=_get_version(), summary=app.summary, routes=app.routes)
    schemas = document.setdefault("components", {}).setdefault("schemas", {})
    post_paths = {path: {"post": _build_operation(endpoint, schemas)} for path, endpoint in ENDPOINTS.items()}
    document["paths"] = post_paths | document["paths"]
    _describe_fields(schemas)
    _add_validation_rules(schemas)

    error_content = _build_content(Problem, schemas)
    for path, operations in document["paths"].items():
        is_protected = needs_key and path not in PUBLIC_PATHS
        for operation in operations.values():
            operation["responses"].pop("422", None)
            for status, description in ERROR_DESCRIPTIONS.items():
                if path in PATHS_BY_STATUS.get(status, (path,)) and (status != "401" or is_protected):
                    operation["responses"][status] = {"description": description, "content": error_content}
            if is_protected:
                operation["security"] = [{"key": []}]
    for unused_name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused_name, None)
    if needs_key:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return document


def _build_operation(endpoint: Endpoint, schemas: dict[str, Any]) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(endpoint.handler) or "").partition("\n\n")
    response_type = get_type_hints(endpoint.handler)["return"]
    return {
        "operationId": endpoint.handler.__name__,
        "summary": summary.rstrip("."),
        "description": description,
        "requestBody": {"required": True, "content": _build_content(endpoint.body, schemas, example=endpoint.example)},
        "responses": {"200": {"description": "Success.", "content": _build_content(response_type, schemas)}},
    }


def _build_content(body_type: Any, schemas: dict[str, Any], **media_fields: Any) -> dict[str, Any]:
    """Return the `content` object of a JSON body, and add the structs that it references to `schemas`."""
    (schema,), components = msgspec.json.schema_components([body_type], ref_template=REFERENCE_TEMPLATE)
    schemas.update(components)
    return {"application/json": {"schema": schema, **media_fields}}


def _describe_fields(schemas: dict[str, Any]) -> None:
    """Take each field's description from the `Attributes` section of its struct's docstring, or of a base class's."""
    structs = {name: struct for module in STRUCT_MODULES for name, struct in vars(module).items() if name in schemas}
    for name, struct in structs.items():
        schemas[name]["description"] = (inspect.getdoc(struct) or "").partition("\n\nAttributes:")[0]
        for base in reversed(struct.__mro__[: struct.__mro__.index(msgspec.Struct)]):
            section = (inspect.getdoc(base) or "").partition("Attributes:")[2]
            for field, description in re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", section, re.M):
                schemas[name]["properties"][field]["description"] = " ".join(description.split())


def _add_validation_rules(schemas: dict[str, Any]) -> None:
    """Add what `events.validation` enforces and the types do not express."""
    schemas["Event"]["properties"]["type"]["enum"] = list(event_schema.EVENT_TYPES)
    del schemas["Item"]["properties"]["attributes"]
    schemas["Item"]["additionalProperties"] = True


def _get_version() -> str:
    try:
        return version("reshelf")
    except PackageNotFoundError:
        return "source"
