"""A resource with `code`: its other fields are pulled, and its carrier never is."""

import pytest

from runpod_iac._kinds.field_types.code import is_carrier_key
from tests.code.shipping.helpers import ENDPOINT, without_uv, write_code
from tests.commands.pull.helpers import change, pull


@pytest.fixture(autouse=True)
def deployed(world):
    without_uv(world)
    write_code(world)
    world.deploy(ENDPOINT + 'requirements = ["torch", "numpy"]\n[stage.prod]\n')


def test_other_fields_while_the_code_has_a_pending_edit(world):
    change(world, "endpoint.api", workers={"max": 2}, env={"MODE": "two"})
    write_code(world, 2)
    assert pull(world, left=["endpoint.api"])[1:] == ["+endpoint.api.workers.max = 2", '+endpoint.api.env.MODE = "two"']
    assert [each["path"] for each in world.changes()["endpoint.api"]["fields"]] == ["code"]
    world.apply()
    assert world.one("endpoint")["env"]["MODE"] == "two"


def test_the_carrier_is_named_and_not_written(world):
    change(world, "endpoint.api", env={key: "x" for key in world.one("endpoint")["env"] if is_carrier_key(key)})
    assert pull(world, left=["endpoint.api"]) == []
    assert "(code): code is never read back" in world.said


def test_another_image(world):
    change(world, "endpoint.api", image="acme/other:1")
    # The new image implies no CUDA version, so the stack must now state the limit that the endpoint has.
    assert pull(world) == ["+[stage.default]", '+endpoint.api.image = "acme/other:1"', '+endpoint.api.cuda = ">=13.0"']
    assert "pins its requirements for the new image" in world.said
