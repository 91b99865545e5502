"""Small stacks that many tests start from."""

import json

import httpx

ENDPOINT = """
[endpoint.api]
image = "acme/app:v1"
gpu = "ADA_24"
"""
POD = """
[pod.box]
image = "acme/app:v1"
gpu = "RTX 4090"
"""
VOLUME = """
[volume.data]
size = 20
data_center = "EU-RO-1"
"""


def fields(change):
    return {field["path"]: (field["before"], field["after"], field["cause"]) for field in change["fields"]}


def notes(world, *arguments):
    return "\n".join(world.ok("plan", "--json", *arguments).json()["notes"])


def rewriting(edit):
    """A handler for `World.on` that edits each object in Runpod's answer."""

    def handler(request, forward):
        response = forward()
        if not response.is_success or not response.read() or "json" not in response.headers["content-type"]:
            return response
        answer = json.loads(response.content)
        lists = [value for value in answer.values() if isinstance(value, list)]
        for each in [answer] if "id" in answer else [item for items in lists for item in items]:
            if isinstance(each, dict):
                edit(each)
        return httpx.Response(response.status_code, json=answer)

    return handler
