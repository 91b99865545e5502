"""Neither `pull` nor `import` prints or writes a credential, whichever field holds it."""

import pytest

from tests.commands.pull.helpers import API, change

TOKEN = "hf_QZk3vTn8LwPb5XcRj2MhYd7GsFa9UeNq4K"
CHANGES = [
    {"env": {"A": "Authorization=Basic QZnotbase64"}},
    {"env": {"A": "Authorization=Basic%20UVo6UVpwYXNz,b=QZ"}},
    {"env": {"A": "Cookie: id=QZ"}},
    {"env": {"A": "QZhunt2", "DB_PASSWORD": "QZhunt2"}},
    {"env": {TOKEN: "1"}},
    {"image": f"acme/api:{TOKEN}"},
    {"image": "me:QZpass@registry.example/acme/api:1"},
    {"name": f"api-for {TOKEN}"},
    {"args": "curl -H 'Authorization: Token QZabc'"},
]


@pytest.mark.sampled(3)
@pytest.mark.parametrize("body", CHANGES)
def test_pull(world, body):
    world.deploy(API + 'env.A = "one"\n')
    change(world, "endpoint.api", **body)
    result = world.run("pull", "--yes")
    assert "may hold a credential" in result.out
    assert "QZ" not in result.text + world.on_disk(but=[world.state_path().name])
    assert result.code == world.run("plan", "--detailed-exitcode").code * 2


@pytest.mark.sampled(3)
@pytest.mark.parametrize("body", CHANGES)
def test_import(world, body):
    world.console("POST", "/v2/templates", {"name": "theirs", "image": "acme/api:1"} | body)
    result = world.ok("import", "--all")
    assert "[template." in world.on_disk()
    assert "QZ" not in result.text + world.on_disk() and "qzk3" not in result.text + world.on_disk()
    assert world.changes() == {}


def test_a_secret_that_was_changed_leaves_drift(world):
    world.env(VALUE="the-first-value")
    world.deploy('[secret.s]\nvalue = "${env.VALUE}"')
    world.clock.ahead += 60
    world.edit_live("secret.s", value="the-second-value")
    result = world.run("pull", "--yes")
    assert result.code == 4 and "Drift remains" in result.out


def test_drift_on_a_pod_that_an_apply_leaves_alone_is_pulled_or_counts_as_left(world):
    world.deploy('[pod.box]\nimage = "acme/box:1"\ngpu = "RTX 4090"\nenv = { A = "one", B = "one" }')
    change(world, "pod.box", env={"A": "two", "B": TOKEN})
    assert world.run("pull", "--yes").code == 4
    assert 'A = "two", B = "one"' in world.on_disk()
