import pytest

from tests.support.stacks import ENDPOINT, POD, VOLUME

DIGEST = "@sha256:" + "a" * 64


def with_image(image):
    return ENDPOINT.replace("acme/app:v1", image)


@pytest.mark.sampled(5)
@pytest.mark.parametrize(
    ("rule", "image", "is_allowed"),
    [
        ('images = ["ghcr.io/acme/*"]', "ghcr.io/acme/team/app:v1", True),
        ('images = ["ghcr.io/acme/*"]', "ghcr.io/acme-evil/app:v1", False),
        ('images = ["ghcr.io/acme/*"]', "evil.io/ghcr.io/acme/app:v1", False),
        ('images = ["ghcr.io/acme/app"]', "ghcr.io/acme/app:v1" + DIGEST, True),
        ('images = ["ghcr.io/acme/app:v*"]', "ghcr.io/acme/app:nightly", False),
        ('images = ["docker.io/library/*"]', "ubuntu:24.04", True),
        ('images = ["acme/*"]', "docker.io/acme/app:v1", True),
        ('images = ["acme/*"]', "ghcr.io/acme/app:v1", False),
        ('images = ["ghcr.io/acme/*"]', "docker.io/ghcr.io/acme/app:v1", False),
        ('deny_tags = ["latest"]', "acme/app", False),
        ('deny_tags = ["latest"]', "localhost:5000/app", False),
        ('deny_tags = ["latest"]', "acme/app" + DIGEST, True),
        ('deny_tags = ["*-dev"]', "acme/app:1-dev", False),
        ('deny_tags = ["latest"]', "acme/latest:v1", True),
    ],
)
def test_images_and_tags(world, rule, image, is_allowed):
    world.write(f"{with_image(image)}[policy]\n{rule}")
    result = world.run("plan")
    assert (result.code, "the policy's" in result.err) == ((0, False) if is_allowed else (1, True))


@pytest.mark.parametrize(
    ("stack", "words"),
    [
        (ENDPOINT, "may run anywhere"),
        (POD + 'data_centers = ["EU-RO-1", "US-KS-2"]', "does not allow US-KS-2"),
        (VOLUME.replace("EU-RO-1", "US-KS-2"), "does not allow US-KS-2"),
        (VOLUME + ENDPOINT + 'volumes = ["data"]', None),
        (ENDPOINT + 'data_centers = ["eu-ro-1"]', None),
    ],
)
def test_data_centres(world, stack, words):
    world.write(stack + '\n[policy]\ndata_centers = ["eu-*"]')
    assert words in world.refused() if words else world.changes()


def test_every_breach_is_named_and_resolved_values_count(world):
    world.write("""
        [vars]
        tag = "v1"
        [policy]
        deny_tags = ["latest"]
        require_check = true
        [template.t]
        serverless = true
        image = "acme/app:${var.tag}"
        [endpoint.e]
        for_each = ["a", "b"]
        template = "t"
        gpu = "ADA_24"
    """)
    error = world.refused("apply", "--yes", "--var", "tag=latest")
    assert (error.count("`deny_tags`"), error.count("`require_check`")) == (1, 1)
    assert (error.count("template.t"), error.count("endpoint.e[a]"), error.count("endpoint.e[b]")) == (1, 2, 2)


def test_a_pod_needs_a_check_only_if_it_has_an_http_port(world):
    world.write("[policy]\nrequire_check = true\n" + POD)
    assert list(world.changes()) == ["pod.box"]
    world.write("[policy]\nrequire_check = true\n" + POD + 'ports = ["8000/http"]')
    assert "has no `check`" in world.refused()


def test_a_stage_adds_a_rule_or_lifts_one(world):
    stages = "[stage.prod.policy]\nrequire_check = true\n[stage.lab.policy]\ndeny_tags = []\n"
    world.write(with_image("acme/app:${var.tag}") + '[vars]\ntag = "v1"\n[policy]\ndeny_tags = ["latest"]\n' + stages)
    error = world.refused("plan", "--stage", "prod", "--var", "tag=latest")
    assert ("`require_check`" in error, "`deny_tags`" in error) == (True, True)
    assert list(world.changes("--stage", "lab", "--var", "tag=latest")) == ["endpoint.api"]


def test_what_is_deployed_already_is_judged_and_can_be_destroyed(world):
    world.deploy(ENDPOINT)
    world.write(ENDPOINT + '[policy]\nimages = ["ghcr.io/*"]')
    assert "does not allow acme/app:v1" in world.refused("plan")
    world.edit("[policy]", "[policy]\nimagse = 3")
    assert "Did you mean `images`?" in world.refused("plan")
    world.ok("destroy", "--yes")
    assert world.all("endpoint") == []


def test_a_task_and_a_rollback_are_judged_too(world):
    world.deploy(with_image("acme/app"))
    task = '[task.t]\nimage = "acme/job"\ngpu = "RTX 4090"\ncommand = "true"\n'
    world.deploy(ENDPOINT + task + '[policy]\ndeny_tags = ["latest"]')
    assert "no tag means `latest`" in world.refused("run", "task.t")
    assert "no tag means `latest`" in world.refused("rollback", "--yes")


def test_a_secret_image_is_judged_and_not_shown(world):
    world.env(IMAGE="evil.io/MARKER".lower())
    world.write(with_image("${env.IMAGE}") + '[policy]\nimages = ["acme/*"]')
    error = world.refused()
    assert ("which is secret" in error, "marker" in error) == (True, False)
