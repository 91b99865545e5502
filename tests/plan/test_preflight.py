import pytest

from tests.support.stacks import ENDPOINT, POD, VOLUME, notes
from tests.support.world import refuse

FAR_VOLUME = VOLUME.replace("data]", "far]").replace("EU-RO-1", "US-KS-2")


@pytest.mark.parametrize(
    ("stack", "said"),
    [
        (ENDPOINT.replace("ADA_24", "RTX 4009"), "Did you mean `RTX 4090`?"),
        (POD.replace("RTX 4090", "L40Z"), 'no GPU "L40Z"'),
        (ENDPOINT.replace("ADA_24", "MI300X"), "not offered for serverless"),
        (ENDPOINT.replace('gpu = "ADA_24"', 'cpu = "cpu5x-4"'), 'no CPU flavour "cpu5x"'),
        (ENDPOINT.replace('gpu = "ADA_24"', 'cpu = "cpu5c-4-64"'), "has 8 GB, not 64"),
        (ENDPOINT.replace('gpu = "ADA_24"', 'cpu = "cpu5c-1024"'), "does not come with 1024 vCPUs"),
        (ENDPOINT + 'data_centers = ["EU-R0-1"]', "Did you mean `EU-RO-1`?"),
        (VOLUME.replace("EU-RO-1", "US-TX-3"), "US-TX-3 offers no network volumes"),
        (VOLUME + 'type = "high-performance"', "offers no high-performance volumes"),
        (POD + "gpu_count = 64", "64 GPUs were asked for"),
        (VOLUME + POD + 'volumes.data = "/a"\ndata_centers = ["US-KS-2"]', "volume.data is in EU-RO-1"),
        (VOLUME + ENDPOINT + 'volumes = ["data"]\ndata_centers = ["US-KS-2"]', "volume.data is in EU-RO-1"),
        (VOLUME + FAR_VOLUME + POD + 'volumes = { data = "/a", far = "/b" }', "different data centres"),
        (VOLUME + VOLUME.replace("data]", "b]") + ENDPOINT + 'volumes = ["data", "b"]', "one volume per data centre"),
        (ENDPOINT + 'env.T = "{{ RUNPOD_SECRET_nope }}"', 'names the secret "nope"'),
        ('[template.t]\nimage = "a"\nenv.T = "x{{RUNPOD_SECRET_nope}}"', 'names the secret "nope"'),
        (POD + 'env.T = "{{ RUNPOD_SECRET_nope }}"', 'names the secret "nope"'),
        ('[template.a]\nimage = "a"\nname = "x"\n[template.b]\nimage = "b"\nname = "x"', "has the same name"),
        ('[volume.v]\nexisting = "nothing"', "the account has no volume"),
    ],
)
def test_what_can_be_known_is_refused_before_any_write(world, stack, said):
    world.write(stack)
    error = world.refused()
    assert said in error
    assert "stack.toml:" in error


def test_every_problem_is_reported_together(world):
    world.deploy(VOLUME)
    world.write(VOLUME.replace("20", "10") + POD.replace("4090", "4091") + ENDPOINT + "workers.max = 11")
    error = world.refused()
    assert "stack.toml:2: volume.data: `size` cannot shrink: it has 20 GB and the stack asks for 10" in error
    assert "RTX 4091" in error
    assert "11 needed and 10 allowed" in error


def test_several_gpus_and_several_volumes_together(world):
    world.deploy(VOLUME + FAR_VOLUME + ENDPOINT.replace('"ADA_24"', '["l40s", "A40"]') + 'volumes = ["data", "far"]')
    live = world.one("endpoint")
    assert live["dataCenterIds"] == ["EU-RO-1", "US-KS-2"]
    assert live["gpu"]["pools"] == ["ADA_48_PRO", "AMPERE_48"]
    assert set(live["gpu"]["excludedTypes"]) == {"NVIDIA L40", "NVIDIA RTX 6000 Ada Generation", "NVIDIA RTX A6000"}
    world.edit_live("endpoint.api", dataCenterIds=[])
    assert world.changes() == {}


def add_card(world, **differences):
    card = next(gpu for gpu in world.sandbox.catalog.gpus if gpu["name"] == "L40S")
    world.sandbox.catalog.gpus.append(card | {"id": "NVIDIA Z900", "name": "Z900"} | differences)


def test_something_new_in_the_catalog_works(world):
    add_card(world, pool="ZETA_900")
    world.deploy(ENDPOINT.replace("ADA_24", "z900") + POD.replace("RTX 4090", "ZETA_900"))
    assert world.one("endpoint")["gpu"]["pools"] == ["ZETA_900"]
    assert world.one("pod")["gpu"]["id"] == "NVIDIA Z900"


@pytest.mark.parametrize("gpu", ["any", "L40S"])
def test_a_catalog_that_moves_is_no_change(world, gpu):
    world.deploy(ENDPOINT.replace("ADA_24", gpu) + POD.replace("RTX 4090", gpu))
    assert '"any"' not in str([sent.body for sent in world.writes]).replace("'", '"')
    add_card(world)
    add_card(world, id="NVIDIA Z901", name="Z901", pool="ZETA_900")
    assert world.changes() == {}
    world.sandbox.catalog.gpus[:] = [each for each in world.sandbox.catalog.gpus if each["name"] != "L40S"]
    assert world.changes() == {}


def test_low_stock_is_a_warning(world):
    world.settings.out_of_stock = {"NVIDIA GeForce RTX 4090"}
    world.write(ENDPOINT)
    assert "RTX 4090 is out of stock" in notes(world)
    world.apply()


def test_a_key_that_may_not_read_the_catalog_or_limits_gets_a_note(world):
    world.deploy(ENDPOINT.replace("ADA_24", "L40S") + POD)
    world.settings.denied_scopes = {"catalog:read", "account:read"}
    assert world.changes() == {}
    assert "Couldn't read the catalog" in notes(world)
    assert "the worker quota was not checked" in notes(world)
    world.edit('"L40S"', '"ampere_80"')
    world.apply()
    world.edit('"ampere_80"', '"A40"')
    assert "cannot be looked up without the catalog" in world.refused()


@pytest.mark.parametrize("status", [404, 405])
def test_routes_that_an_older_api_lacks_degrade(world, status):
    world.on("GET", "/v2/account(/limits)?", refuse(status), times=None)
    world.deploy(ENDPOINT)
    assert "account" not in world.state()


def test_a_missing_expired_or_under_scoped_key_is_refused(world):
    world.write(ENDPOINT + POD)
    world.settings.denied_scopes = {"pods:read", "serverless:read"}
    error = world.refused()
    assert all(said in error for said in ("pods:read", "serverless:read", "Grant it"))
    world.settings.api_key = "another"
    assert "wrong or has expired" in world.refused()
    world.env(RUNPOD_API_KEY=None)
    assert "set RUNPOD_API_KEY" in world.refused()


def test_a_placeholder_may_name_a_secret_of_the_account_but_not_one_that_is_leaving(world):
    world.env(TOKEN="some-token")
    user = ENDPOINT + 'env.T = "{{ RUNPOD_SECRET_app-token }}"\nenv.U = "{{ RUNPOD_SECRET_theirs }}"\n'
    world.console("POST", "/v2/account/secrets", {"name": "theirs", "value": "x"})
    world.deploy(user + '[secret.token]\nvalue = "${env.TOKEN}"')
    assert [sent.path for sent in world.writes] == ["/v2/account/secrets", "/v2/serverless"]
    world.write(user)
    assert "endpoint.api still uses it" in world.refused()
    world.write(user.replace("api", "new"))
    assert "endpoint.new still uses it" in world.refused()
