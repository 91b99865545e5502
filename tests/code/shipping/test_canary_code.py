"""The canary of an endpoint with code runs the new code, wherever that is carried."""

import pytest

from tests.apply.faults import meanwhile
from tests.apply.test_canaries import canaries
from tests.code.shipping.helpers import ENDPOINT, LARGE_ENDPOINT, running, write_code

GUARD = "canary = true\ncheck.input.n = 1\n"


def code_of_canaries(world, files=None):
    versions = []
    record = meanwhile(lambda: versions.extend(running(each, files) for each in canaries(world)))
    world.on("DELETE", "/v2/serverless/[^/]+", record)
    world.apply()
    return versions


@pytest.mark.parametrize("version", [1, 2])
def test_code_in_env_whether_or_not_it_is_what_changed(world, version):
    world.deploy(ENDPOINT + GUARD)
    write_code(world, version)
    world.edit('"one"', '"two"')
    assert code_of_canaries(world) == [version]


def test_code_is_uploaded_first_even_while_its_volume_waits_to_grow(world, gateway):
    world.deploy(LARGE_ENDPOINT + GUARD)
    write_code(world, 2, large=True)
    world.edit("size = 10", "size = 20")
    assert code_of_canaries(world, gateway.files) == [2]
    assert [each.method for each in world.writes] == ["POST", "DELETE", "PATCH", "PATCH"]


def test_code_is_uploaded_to_a_new_volume_first(world, gateway):
    world.deploy('[endpoint.api]\nimage = "acme/api:1"\ngpu = "L40S"\n' + GUARD)
    world.write(LARGE_ENDPOINT + GUARD)
    assert code_of_canaries(world, gateway.files) == [1]


@pytest.mark.slow
def test_the_upload_of_a_failed_canary_is_removed(world, gateway):
    world.deploy(LARGE_ENDPOINT + GUARD)
    files = dict(gateway.files)
    write_code(world, 2, large=True)
    world.edit("check.input.n = 1", 'check.input.fail = "no"')
    assert world.run("apply", "--yes").code == 3 and gateway.files == files
