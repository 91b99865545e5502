"""Holds requests and responses to Runpod's OpenAPI document, which is not part of this repository."""

import functools
import json
import os
import re
from pathlib import Path

import httpx
import pytest
from jsonschema import Draft202012Validator

_BESIDE_THE_REPOSITORY = Path(__file__).resolve().parents[3] / "shared" / "runpod" / "openapi-2026-08.json"
_DOCUMENT = Path(os.environ.get("RUNPOD_OPENAPI") or _BESIDE_THE_REPOSITORY)

AVAILABLE = _DOCUMENT.is_file()
needs_openapi = pytest.mark.skipif(not AVAILABLE, reason="set RUNPOD_OPENAPI to the path of Runpod's OpenAPI document")

_PAGED = ("/v2/templates", "/v2/serverless", "/v2/pods", "/v2/network-volumes", "/v2/clusters")

# What Runpod added or reshaped after August 2026. These go unchecked here; the sandbox has its own rules for them.
NEWER_THAN_SPEC = {
    "routes": [
        r"GET /v2/account(/limits)?",
        r"GET /v2/(organization|billing/balance)",
        r"\w+ /v2/account/secrets(/[^/]+)?",
        r"\w+ /v2/global-volumes(/[^/]+)?",
        r"GET /v2/serverless/[^/]+/metrics/(requests|cold-starts|workers)",
        r"PATCH /v2/registries/[^/]+",
    ],
    "query": dict.fromkeys(_PAGED, ("cursor", "limit")),
    "fields": {
        "BaseContainerConfig": ["cmd", "entrypoint"],
        "Mounts": ["global"],
        "CreateGpuConfig": ["minRamPerGpu", "minVcpuCountPerGpu"],
        "UpdatePodRequest": ["mounts"],
        "EndpointWorkers": ["initTimeout"],
        "Endpoint": ["mounts", "userId", "version"],
        "CreateEndpointRequest": ["mounts"],
        "UpdateEndpointRequest": ["mounts"],
        "CreateClusterRequest": ["registry", "templateId"],
        "ListTemplatesResponse": ["pagination"],
        "ListEndpointsResponse": ["pagination"],
        "ListPodsResponse": ["pagination"],
        "ListNetworkVolumesResponse": ["pagination"],
        "ListClustersResponse": ["pagination"],
    },
    "max_items": {("Mounts", "network"): 4},
}
_NEWER_ROUTE = re.compile("|".join(NEWER_THAN_SPEC["routes"]))


@functools.cache
def _document():
    document = json.loads(_DOCUMENT.read_text(encoding="utf-8"))
    schemas = document["components"]["schemas"]
    for name, fields in NEWER_THAN_SPEC["fields"].items():
        own_part = schemas[name].get("allOf", [schemas[name]])[-1]
        own_part["properties"].update({field: {} for field in fields})
    for (name, field), most in NEWER_THAN_SPEC["max_items"].items():
        schemas[name]["properties"][field]["maxItems"] = most
    return document


def _inlined(node):
    """`node` with no references left, which jsonschema is slow to follow."""
    if isinstance(node, list):
        return [_inlined(item) for item in node]
    if not isinstance(node, dict):
        return node
    inlined = {key: _inlined(value) for key, value in node.items() if key != "$ref"}
    if "$ref" in node:
        return _inlined(functools.reduce(dict.__getitem__, node["$ref"].split("/")[1:], _document())) | inlined
    return inlined


def _parts(schema):
    yield schema
    for part in schema.get("allOf", []):
        yield from _parts(part)


def _value_checker(schema):
    validator = Draft202012Validator(schema)

    @functools.lru_cache(maxsize=4096)
    def verdict(text):
        return [f"{error.json_path[1:]}: {error.message}" for error in validator.iter_errors(json.loads(text))]

    # Ids and timestamps never repeat, so they would only churn the cache.
    any_string = schema.get("type") == "string" and not schema.keys() & {"enum", "const", "pattern", "minLength"}
    return lambda value: [] if any_string and isinstance(value, str) else verdict(json.dumps(value))


def _field_checker(schema):
    if schema.get("type") == "array" and "id" in _fields(schema.get("items", {})) and "minItems" not in schema:
        item = _object_checker(schema["items"])
        return lambda value: [p for entry in value for p in item(entry)] if isinstance(value, list) else [": no array"]
    return _value_checker(schema)


def _fields(schema):
    found = {}
    for part in _parts(schema):
        for name, field in part.get("properties", {}).items():
            found[name] = {"allOf": [found[name], field]} if name in found else field
    return found


def _object_checker(schema):
    """Checks field by field, so that verdicts can be reused between bodies. Unknown fields are violations."""
    fields = {name: _field_checker(field) for name, field in _fields(schema).items()}
    required = [name for part in _parts(schema) for name in part.get("required", [])]
    across_fields = [
        Draft202012Validator(rule)
        for part in _parts(schema)
        if (rule := {key: part[key] for key in ("if", "then", "else", "minProperties") if key in part})
    ]

    def check(body):
        if not isinstance(body, dict):
            return [": not an object"]
        problems = [f".{name}: missing" for name in required if name not in body]
        for name, value in body.items():
            problems += [f".{name}{problem}" for problem in (fields[name](value) if name in fields else [": unknown"])]
        return problems + [f": {error.message}" for rule in across_fields for error in rule.iter_errors(body)]

    return check


# Most answers repeat, and the largest of them, the catalog, is in nearly every command.
@functools.lru_cache(maxsize=512)
def _body_problems(check, content):
    try:
        return [f"${problem}" for problem in check(json.loads(content))]
    except ValueError:
        return ["the body is not JSON"]


def _query_value(text, schema):
    if schema.get("type") == "array":
        return text.split(",")
    if schema.get("type") in ("integer", "boolean") and re.fullmatch(r"-?(0|[1-9][0-9]*)|true|false", text):
        return json.loads(text)
    return text


class _Operation:
    def __init__(self, path, method):
        item = _document()["paths"][path]
        self._spec = _inlined(item[method])
        parameters = [entry for entry in self._spec.get("parameters", []) if entry["in"] == "query"]
        schemas = {entry["name"]: entry["schema"] for entry in parameters}
        schemas |= {name: {} for name in NEWER_THAN_SPEC["query"].get(path, ()) if method == "get"}
        self._query = {name: (schema, _value_checker(schema)) for name, schema in schemas.items()}
        body = self._spec.get("requestBody")
        self._body = body and _object_checker(body["content"]["application/json"]["schema"])
        self._answers = {}

    def request_problems(self, request):
        problems = []
        for name, text in request.url.params.multi_items():
            if name in self._query:
                schema, check = self._query[name]
                problems += [f"?{name}{problem}" for problem in check(_query_value(text, schema))]
            else:
                problems.append(f"?{name}: unknown")
        if self._body:
            return problems + _body_problems(self._body, request.content)
        return [*problems, "takes no body"] if request.content else problems

    def response_problems(self, response):
        status, responses = response.status_code, self._spec["responses"]
        if status >= 500:  # These may come from a proxy, in any format.
            return []
        answer = responses.get(str(status)) or (status >= 400 and responses.get("default"))
        if not answer:
            return ["undocumented status"]
        if "content" not in answer:
            return ["should have no body"] if response.read() else []
        media_type = response.headers.get("Content-Type", "").partition(";")[0]
        if media_type not in answer["content"]:
            return [f"undocumented content type {media_type!r}"]
        if media_type == "text/event-stream":
            return []
        if status not in self._answers:
            self._answers[status] = _object_checker(answer["content"][media_type]["schema"])
        return _body_problems(self._answers[status], response.read())


@functools.cache
def _paths():
    literal_first = sorted(_document()["paths"], key=lambda path: path.count("{"))
    return [(re.compile(re.sub(r"\{\w+\}", "[^/]+", path)), path) for path in literal_first]


_operation = functools.cache(_Operation)


class Checked(httpx.BaseTransport):
    """Wraps a transport. A /v2/ exchange that breaks the document raises, and is kept in `violations`."""

    def __init__(self, transport):
        self.transport = transport
        self.violations = []

    def handle_request(self, request):
        method, path = request.method, request.url.path
        if not AVAILABLE or not path.startswith("/v2/") or _NEWER_ROUTE.fullmatch(f"{method} {path}"):
            return self.transport.handle_request(request)
        documented = next((template for pattern, template in _paths() if pattern.fullmatch(path)), None)
        if method.lower() not in _document()["paths"].get(documented, {}):
            self._refuse(f"{method} {path}", ["undocumented route"])
        operation = _operation(documented, method.lower())
        request.read()
        self._refuse(f"{method} {path}", operation.request_problems(request))
        response = self.transport.handle_request(request)
        self._refuse(f"the {response.status_code} from {method} {path}", operation.response_problems(response))
        return response

    def close(self):
        self.transport.close()

    def _refuse(self, subject, problems):
        if problems:
            violation = f"{subject} breaks the OpenAPI document: {'; '.join(problems)}"
            self.violations.append(violation)
            raise AssertionError(violation)
