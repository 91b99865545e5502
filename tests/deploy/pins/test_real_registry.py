"""Against Debian's `docker-registry`, when RPCTL_TEST_REGISTRY is the path of its binary."""

from contextlib import closing

import pytest

from tests.deploy.pins.mocks import AMD64, ARM64, BASIC, BINARY, DOCKER, OCI, PASSWORD, RealRegistry
from tests.deploy.pins.stacks import docker_config, pinned, planned_image, with_login
from tests.support.stacks import fields

pytestmark = pytest.mark.skipif(not BINARY, reason="set RPCTL_TEST_REGISTRY to the path of docker-registry's binary")


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    with closing(RealRegistry(tmp_path_factory.mktemp("public"), has_password=False)) as registry:
        yield registry


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    with closing(RealRegistry(tmp_path_factory.mktemp("private"), has_password=True)) as registry:
        yield registry


@pytest.mark.parametrize("has_password", [False, True])
def test_a_moved_tag_is_deployed_and_rolled_back(world, request, has_password):
    registry = request.getfixturevalue("private" if has_password else "public")
    first = registry.push("acme/app:v1")
    world.deploy(with_login(world, registry) if has_password else pinned(registry))
    assert world.one("endpoint")["image"] == first

    second = registry.push("acme/app:v1", [ARM64, AMD64])
    assert fields(world.changes()["endpoint.api"]) == {"image": (first, second, "edit")}
    world.ok("plan", "--out", "plan.json")
    registry.push("acme/app:v1")
    world.ok("apply", "plan.json")
    assert world.one("endpoint")["image"] == second

    world.ok("rollback", "--yes")
    assert world.one("endpoint")["image"] == first
    assert PASSWORD not in world.on_disk()


@pytest.mark.parametrize("types", [OCI, DOCKER], ids=["oci", "docker"])
@pytest.mark.parametrize("is_index", [False, True])
def test_every_format_is_judged_by_its_platform(world, public, types, is_index):
    world.write(pinned(public))
    image = public.push("acme/app:v1", [AMD64, "unknown/unknown"] if is_index else AMD64, types)
    assert planned_image(world) == image
    public.push("acme/app:v1", [ARM64, "unknown/unknown"] if is_index else ARM64, types)
    assert "it has no image for linux/amd64, only for linux/arm64\n" in world.refused()


@pytest.mark.parametrize("image", ["acme/app:never", "acme/never:v1", "acme/app@sha256:" + "1" * 64])
def test_what_was_never_pushed_stops_the_plan(world, public, image):
    public.push("acme/app:v1")
    world.write(pinned(public, image))
    error = world.refused()
    assert f"endpoint.api: cannot pin {public.host}/{image}: the " in error
    assert f"was not found on {public.host}" in error


def test_a_wrong_password_is_named_and_not_shown(world, private):
    private.push("acme/app:v1")
    world.write(with_login(world, private, "MARKERwrong-password"))
    error = world.refused()
    assert "the user and password of its `registry`" in error
    assert "MARKER" not in error


def test_an_existing_credential_needs_dockers_own_config(world, private):
    image = private.push("acme/app:v1")
    world.console("POST", "/v2/registries", {"name": "shared", "username": "u", "password": "p"})
    world.write('[registry.hub]\nexisting = "shared"\n' + pinned(private, extra='registry = "hub"'))
    assert f"docker login {private.host}" in world.refused()
    docker_config(world, auths={private.host: {"auth": BASIC.split()[1]}})
    assert planned_image(world) == image
