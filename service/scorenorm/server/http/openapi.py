"""Builds the OpenAPI document: FastAPI's, plus authentication, errors and what bypasses FastAPI."""

import json
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, TypeAdapter

from scorenorm.schemas.problems import Problem
from scorenorm.server.http import error_handlers

SCHEMA_REF_TEMPLATE = "#/components/schemas/{model}"
ERROR_DESCRIPTIONS = {
    "401": "No key, or a revoked or expired one.",
    "403": "The key's role or matchers don't allow this.",
    "404": "Something named in the request doesn't exist.",
    "409": "The current state doesn't allow this, such as having no active calibration.",
    "413": "The body exceeds a limit.",
    "422": "Bad input, or a target that the scores can't support. Nothing was changed.",
    "429": "Too many heavy jobs are running. Retry after Retry-After seconds.",
    "503": "The database is down, hung or full. Retry after Retry-After seconds.",
}
FILE_CONTENT = {"schema": {"type": "string", "format": "binary"}}
CSV_RESPONSE: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/csv": {"schema": {"type": "string"}}}}
}

# Types that FastAPI doesn't see, such as bodies that a route parses itself or passes to a job process.
_extra_schema_types: set[Any] = {Problem}
# Paths that FastAPI doesn't route.
_extra_paths: dict[str, Any] = {}


def add_operation(path: str, response_type: Any, operation: dict[str, Any]) -> None:
    """Register the POST `operation` of a `path` that FastAPI doesn't route."""
    responses = {
        "200": {"description": "Successful Response", "content": describe_body(response_type)["content"]}
    }
    _extra_paths[path] = {"post": operation | {"responses": responses}}


def describe_body(schema_type: Any, *, allows_file: bool = False) -> dict[str, Any]:
    """Register `schema_type`, and return the request body object that refers to it.

    With `allows_file`, the body can also be a file.
    """
    _extra_schema_types.add(schema_type)
    content = {
        "application/json": {"schema": {"$ref": SCHEMA_REF_TEMPLATE.format(model=schema_type.__name__)}}
    }
    file_content = {"text/csv": FILE_CONTENT, "application/octet-stream": FILE_CONTENT} if allows_file else {}
    return {"required": True, "content": content | file_content}


def describe_query(model: type[BaseModel]) -> list[dict[str, Any]]:
    """Return an optional query parameter object for each field of `model`."""
    fields = model.model_json_schema()["properties"]
    return [
        {"name": name, "in": "query", "required": False, "schema": schema} for name, schema in fields.items()
    ]


def build_openapi(app: FastAPI) -> dict[str, Any]:
    """Return the OpenAPI document of `app`."""
    document = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    document["paths"] = _extra_paths | document["paths"]
    adapters = [
        (schema_type, "validation", TypeAdapter(schema_type))
        for schema_type in sorted(_extra_schema_types, key=lambda schema_type: schema_type.__name__)
    ]
    _, definitions = TypeAdapter.json_schemas(adapters, ref_template=SCHEMA_REF_TEMPLATE)  # type: ignore[arg-type]
    components = document["components"]
    schemas = {
        name: schema for name, schema in components["schemas"].items() if not name.endswith("ValidationError")
    }
    components["schemas"] = dict(sorted((schemas | definitions["$defs"]).items()))
    for schema in components["schemas"].values():
        for field in schema.get("properties", {}).values():
            _move_default_to_description(field)
    for name in ("Matcher", "Fusion"):  # A caller may leave options out, but a response has them all.
        schemas[name]["required"] = list(schemas[name]["properties"])
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    problem_content = {
        error_handlers.MEDIA_TYPE: {"schema": {"$ref": SCHEMA_REF_TEMPLATE.format(model="Problem")}}
    }
    components["responses"] = {
        status: {"description": description, "content": problem_content}
        for status, description in ERROR_DESCRIPTIONS.items()
    }
    for path, operations in document["paths"].items():
        for operation in operations.values():
            for status in _list_error_statuses(path, operation):
                if status != "413" or "requestBody" in operation:
                    operation["responses"][status] = {"$ref": f"#/components/responses/{status}"}
    return document


def _list_error_statuses(path: str, operation: dict[str, Any]) -> list[str]:
    if "x-role" in operation:
        return list(ERROR_DESCRIPTIONS)
    return ["503"] if path == "/readyz" else []


def _move_default_to_description(field: dict[str, Any]) -> None:
    """Replace the field's `default` by a sentence, because openapi-typescript makes such a field required."""
    if (default := field.pop("default", None)) is not None:
        field["description"] = f"{field.get('description', '')} Default: {json.dumps(default)}.".lstrip()
        field.setdefault("examples", [default])
