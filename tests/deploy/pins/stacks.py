import json

from tests.deploy.pins.mocks import PASSWORD, USER

LOGIN = f"""
[registry.hub]
username = "{USER}"
password = "${{env.REGISTRY_PASSWORD}}"
"""


def pinned(registry, image="acme/app:v1", extra="", table="endpoint.api"):
    gpu = "ADA_24" if table.startswith("endpoint") else "H200 SXM"
    return f'[{table}]\nimage = "{registry.host}/{image}"\npin = true\ngpu = "{gpu}"\n{extra}\n'


def with_login(world, registry, password=PASSWORD, **options):
    world.env(REGISTRY_PASSWORD=password)
    return LOGIN + pinned(registry, extra='registry = "hub"', **options)


def docker_config(world, **config):
    world.write(json.dumps(config), "docker/config.json")
    world.env(DOCKER_CONFIG=str(world.folder / "docker"))


def planned_image(world, *arguments):
    return next(
        each["after"] for each in world.changes(*arguments)["endpoint.api"]["fields"] if each["path"] == "image"
    )
