"""A stack that gives its workers the key that deploys it."""

import pytest

from tests.support.world import API_KEY

ENDPOINT = '[endpoint.api]\nimage = "acme/api:v1"\ngpu = "L4"\n'
WARNING = "is the API key that rpctl deploys with"


@pytest.mark.parametrize(
    "lines", ['env.KEY = "${secret.key.ref}"\n[secret.key]\nvalue = "${env.KEY}"', 'env.KEY = "${env.KEY}"']
)
def test_the_plan_that_writes_it_warns_and_no_other(world, lines):
    world.env(KEY=API_KEY)
    first = world.deploy(ENDPOINT + lines).text
    assert WARNING in first and API_KEY not in first
    assert WARNING not in world.ok("plan").text
    world.env(KEY="a-restricted-key")
    assert WARNING not in world.apply().text
