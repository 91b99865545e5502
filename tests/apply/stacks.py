"""Tables to build small stacks from, and ways to bend Runpod's answers."""

import json

import httpx

APPLY = ("apply", "--yes")
IN_ORDER = (*APPLY, "--parallelism", 1)
ENDPOINTS, ENDPOINT = "/v2/serverless", "/v2/serverless/[^/]+"
PODS, POD = "/v2/pods", "/v2/pods/[^/]+"
TEMPLATES, TEMPLATE = "/v2/templates", "/v2/templates/[^/]+"


def table(address, **fields):
    lines = (f"{name.replace('__', '.')} = {json.dumps(value)}\n" for name, value in fields.items())
    return f"[{address}]\n{''.join(lines)}\n"


def endpoint(key="api", **fields):
    return table(f"endpoint.{key}", **{"image": "acme/api:1", "gpu": "ADA_24", "workers__max": 1} | fields)


def pod(key="box", **fields):
    return table(f"pod.{key}", **{"image": "acme/box:1", "gpu": "A40"} | fields)


def template(key="base", **fields):
    return table(f"template.{key}", **{"image": "acme/base:1"} | fields)


def volume(key="data", **fields):
    return table(f"volume.{key}", **{"size": 10, "data_center": "EU-RO-1"} | fields)


def failing(*after):
    """A resource that Runpod refuses, once these are done."""
    return pod("bad", image="acme/missing:1", depends_on=list(after))


def rewriting(change):
    """A handler by which Runpod acts on `change(body)` in place of the body."""

    def handler(request, forward):
        body = change(json.loads(request.content))
        headers = {"Authorization": request.headers["Authorization"]}
        return forward(httpx.Request(request.method, request.url, json=body, headers=headers))

    return handler


def sent(world, method):
    return [each for each in world.writes if each.method == method]
