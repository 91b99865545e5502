"""What all kinds share, and the kinds that run nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sandbox.driver import L4, MINIMAL


@pytest.mark.parametrize("collection", MINIMAL)
def test_create_list_delete(api, collection):
    made = api.create(collection)
    assert next(iter(api.get(collection).values())) == api.sandbox.objects(collection) == [made]
    api.wait(300)
    api.delete(collection, made)
    api.delete(collection, made, 404)
    assert api.sandbox.objects(collection) == []


@pytest.mark.parametrize("collection", MINIMAL)
@pytest.mark.parametrize("wrong", [{"surprise": 1}, {"name": 7}])
def test_bodies_are_strict(api, collection, wrong):
    response = api.sandbox.call("POST", f"/v2/{collection}", {"name": "a", **MINIMAL[collection], **wrong})
    assert (response.status_code, response.headers["Content-Type"]) == (422, "application/problem+json")
    assert next(iter(wrong)) in response.json()["errors"][0]


def test_malformed_requests(api):
    assert api.sandbox.call("POST", "/v2/pods").status_code == 400
    assert api.sandbox.call("GET", "/v2/pods", {"a": 1}).status_code == 422
    assert api.sandbox.call("PUT", "/v2/pods", {}).status_code == 405
    assert api.sandbox.call("GET", "/v2/nothing").status_code == 404
    api.create("pods", 413, env={"BIG": "x" * 102_400})


def test_pages_run_newest_first_and_survive_deletes(api):
    api.settings.page_size = 2
    made = [api.create("templates") for _ in range(4)]
    first = api.get("templates?limit=1000")
    cursor = first["pagination"]["nextCursor"]
    api.delete("templates", made[2])
    second = api.get(f"templates?cursor={cursor}")
    assert first["templates"] + second["templates"] == made[::-1]
    assert second["pagination"] == {"nextCursor": None, "hasNextPage": False}
    api.get(f"pods?cursor={cursor}", 422)


def test_listings_can_lag(api):
    api.settings.list_lag = 3
    made = api.create("templates")
    assert api.get("templates")["templates"] == []
    assert api.get(f"templates/{made['id']}") == made
    api.wait(3)
    assert api.get("templates")["templates"] == [made]


def test_keys_and_scopes(api):
    assert api.http.get("pods", headers={"Authorization": ""}).status_code == 401
    api.settings.denied_scopes = {"pods:write"}
    api.get("pods")
    assert "pods:write" in api.create("pods", 403)["detail"]
    api.settings.api_key = "another"
    api.get("pods", 401)
    assert api.sandbox.call("POST", "/v2/pods", {"name": "a", **MINIMAL["pods"]}).status_code == 201


def test_rate_limit_windows_follow_the_clock(api):
    assert "RateLimit" not in api.http.get("pods").headers
    api.settings.rate_limit = 1
    api.wait(45)
    assert api.http.get("pods").headers["RateLimit"] == '"minute";r=0;t=15'
    refused = api.http.get("pods")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "15")
    api.wait(15)
    api.get("pods")


def test_threads_cannot_overrun_the_quota(api):
    def create(number):
        body = {"name": f"e{number}", **MINIMAL["serverless"], "workers": {"max": 1}}
        return api.http.post("serverless", json=body).status_code

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(create, range(30))).count(201) == 10


def test_template_defaults_and_patches(api):
    disk = {"persistent": {"size": 10, "path": "/w"}}
    made = api.create("templates", env={"A": "1"}, mounts=disk)
    assert (made["startSsh"], made["disk"], made["ports"], made["args"], made["registry"]) == (True, 10, [], "", None)
    patched = api.patch("templates", made, env={"B": "2"}, mounts={})
    assert (patched["env"], patched["mounts"]) == ({"B": "2"}, disk)
    api.create("templates", 400, name=made["name"])
    api.patch("templates", made, 422, image="app:missing")


def test_cmd_and_entrypoint_are_views_of_args(api):
    made = api.create("templates", args="run 'a b'")
    assert made["cmd"] == ["run", "a b"]
    assert api.patch("templates", made, entrypoint=["sh"])["args"] == '{"entrypoint":["sh"],"cmd":["run","a b"]}'
    api.patch("templates", made, 400, args="x", cmd=["y"])
    cleared = api.patch("templates", made, cmd=[], entrypoint=[])
    assert cleared["args"] == "" and "cmd" not in cleared


def test_network_volumes_only_grow_and_resist_deletion(api):
    api.create("network-volumes", 400, dataCenter="US-TX-3")
    volume = api.create("network-volumes")
    api.patch("network-volumes", volume, 400, size=10)
    assert api.patch("network-volumes", volume, size=30)["size"] == 30
    pod = api.create("pods", mounts={"network": [{"volumeId": volume["id"], "path": "/v"}]})
    api.delete("network-volumes", volume, 400)
    api.delete("pods", pod)
    assert "retry after 2027-01-15T08:05:00Z" in api.delete("network-volumes", volume, 409)["detail"]


def test_a_mounted_global_volume_stays(api):
    volume = api.create("global-volumes")
    api.create("serverless", mounts={"global": [{"volumeId": volume["id"]}]})
    api.delete("global-volumes", volume, 409)


def test_only_pods_hold_a_registry(api):
    registry = api.create("registries")
    assert api.patch("registries", registry, username="u", password="p") == registry
    api.patch("registries", registry, 422, password="p")
    template, pod = api.create("templates", registry=registry["id"]), api.create("pods", registry=registry["id"])
    api.delete("registries", registry, 400)
    api.delete("pods", pod)
    api.delete("registries", registry)
    assert api.get(f"templates/{template['id']}")["registry"] is None


def test_secrets_show_only_when_they_were_rotated(api):
    secret = api.create("account/secrets", name="Token")
    api.create("account/secrets", 409, name="token")
    api.create("account/secrets", 422, name="RunPod_x")
    assert api.get("account/secrets?name=TOKEN")["secrets"] == [secret]
    assert api.patch("account/secrets", secret, description="d")["valueLastUpdatedAt"] == secret["valueLastUpdatedAt"]
    assert api.patch("account/secrets", secret, value="v")["valueLastUpdatedAt"] > secret["valueLastUpdatedAt"]


def test_account(api):
    assert api.get("account")["id"] == api.settings.account_id
    assert api.get("account/limits")["serverlessWorkers"] == {"limit": 10}


def test_catalog_shows_stock(api):
    for path in ("gpus", "cpus?include=AVAILABILITY&product=POD", "datacenters?include=GPU_AVAILABILITY"):
        api.get(f"catalog/{path}")
    api.get("catalog/gpus?include=AVAILABILITY", 400)
    api.settings.out_of_stock = {"NVIDIA A40", f"{L4}@US-KS-2"}
    cards = {card["name"]: card for card in api.get("catalog/gpus?include=AVAILABILITY&product=POD,SERVERLESS")["gpus"]}
    assert (cards["A40"]["availability"], cards["L4"]["availability"]) == ("NONE", "HIGH")
    assert [place["id"] for place in cards["L4"]["dataCenters"] if place["availability"] == "NONE"] == ["US-KS-2"]


def test_catalog_can_grow(api):
    api.create("serverless", 400, gpu={"pools": ["NEXT_512"]})
    api.sandbox.catalog.gpus.append(api.sandbox.catalog.gpus[0] | {"id": "NVIDIA Next", "pool": "NEXT_512"})
    api.create("serverless", gpu={"pools": ["NEXT_512"]})
