"""The OpenAPI description, made from the route table so that the two cannot differ."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from gateway.model.documents import Refusal
from gateway.server.rest.auth import Scope
from gateway.server.rest.exchange import JSON
from gateway.server.rest.router import ARC, Route

Object = dict[str, Any]

_ABOUT = (
    f"ARC's REST interface under {ARC}, and gridgate's own under /api. ARC's paths are also served without /arex and "
    "as version 1.1. A parameter named path may have slashes in it, or be empty. HEAD works wherever GET does."
)
_SCHEMES = {
    "certificate": {"type": "mutualTLS", "description": "A grid certificate or proxy. A limited proxy may only read."},
    "token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT", "description": "WLCG or SciTokens."},
}


def describe(routes: Sequence[Route]) -> Object:
    """Return the OpenAPI document for the routes."""
    kinds: list[type] = [Refusal]
    for route in routes:
        kinds += [kind for kind in (route.options, route.takes, route.gives) if kind and kind not in kinds]
    references, schemas = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    reference = dict(zip(kinds, references, strict=True))
    variants = defaultdict(list)
    for route in routes:
        variants[route.path, route.method].append(route)
    paths: defaultdict[str, Object] = defaultdict(dict)
    for (path, method), same in variants.items():
        # OpenAPI 3.1 has no field for WebDAV's method.
        field = "x-propfind" if method == "PROPFIND" else method.lower()
        paths[path][field] = _operation(same, reference, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "gridgate", "version": version("gridgate"), "description": _ABOUT},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": _SCHEMES},
    }


def _operation(routes: list[Route], reference: dict[type, Object], schemas: Object) -> Object:
    """Describe routes that differ only in `?action=`. OpenAPI treats them as one operation."""

    def content(kind: type | None) -> Object:
        return {"content": {JSON: {"schema": reference[kind]}} if kind else {"*/*": {}}}

    first = routes[0]
    scopes = dict.fromkeys(scope for route in routes for scope in route.rule.scopes)
    operation: Object = {
        "summary": first.summary,
        "parameters": list(_parameters(routes, reference, schemas)),
        "security": [{"token": [scope]} for scope in scopes],
        "responses": {
            "2XX": {"description": "Done", **content(first.gives)},
            "default": {"description": "Refused", **content(Refusal)},
        },
    }
    if first.rule is not Scope.PUBLIC:
        operation["security"].insert(0, {"certificate": []})
    if first.method in ("POST", "PUT"):
        operation["requestBody"] = content(first.takes)
    if first.action:
        operation["summary"] = ", ".join(str(route.action) for route in routes)
        lines = (f"- `{route.action}` ({route.rule.value}): {route.summary}" for route in routes)
        operation["description"] = "\n".join(lines)
    return operation


def _parameters(routes: list[Route], reference: dict[type, Object], schemas: Object) -> Iterator[Object]:
    """Yield the parameters of one operation: those in its path, then those in its query."""
    for name in re.findall(r"\{(\w+)\}", routes[0].path):
        yield {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
    if routes[0].action:
        yield {"name": "action", "in": "query", "required": True, "schema": {"enum": [r.action for r in routes]}}
    for options in (route.options for route in routes if route.options):
        for name, schema in schemas[reference[options]["$ref"].rpartition("/")[2]]["properties"].items():
            yield {"name": name, "in": "query", "schema": schema}
