"""An account that has been spending for a while."""

import httpx

DAY = 86400


def wait(world, days):
    world.clock.ahead += days * DAY


def report(world, *arguments):
    """`cost --json`, which must add up and write nothing."""
    found = world.ok("cost", "--json", *arguments).json()
    assert {sent.method for sent in world.requests} == {"GET"}
    for part in ("items", "stages", "days"):
        assert sum(round(each["spent"] * 100) for each in found[part]) == round(found["total"] * 100), part
    return found


def owners(found):
    return {item["id"]: (item["stage"], item["address"], item["deleted"]) for item in found["items"]}


def console_pod(world, name="theirs", **more):
    body = {"name": name, "image": "acme/app:v1", "disk": 20, "gpu": {"id": "NVIDIA A40"}}
    return world.console("POST", "/v2/pods", body | more)["id"]


def console_volume(world, name="theirs", size=100):
    return world.console("POST", "/v2/network-volumes", {"name": name, "size": size, "dataCenter": "EU-RO-1"})["id"]


def answering(body):
    return lambda request, forward: httpx.Response(200, json=body)


def paged(*pages):
    def answer(request, forward):
        assert "startTime" in request.url.params
        number = int(request.url.params.get("cursor", 0))
        cursor = str(number + 1) if pages[number + 1 :] else None
        pagination = {"nextCursor": cursor, "hasNextPage": bool(cursor)}
        return httpx.Response(200, json={"records": pages[number], "pagination": pagination})

    return answer
