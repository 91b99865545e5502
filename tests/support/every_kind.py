"""Stacks that several test files deploy."""

SECRETS = {"TOKEN": "MARKER-token", "PASSWORD": "MARKER-password", "DB": "MARKER-db"}

API = """
    [vars]
    tag = "v1"

    [endpoint.api]
    image = "acme/api:${var.tag}"
    gpu = "L40S"
    workers.max = 2
"""

EVERYTHING = """
    [vars]
    tag = "v1"

    [secret.token]
    value = "${env.TOKEN}"

    [registry.hub]
    username = "acme"
    password = "${env.PASSWORD}"

    [ecr_delegation.app]
    arn = "arn:aws:ecr:us-east-2:123456789012:repository/app"

    [ssh_key.ada]
    public_key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExampleExampleExampleExampleExample000 ada@laptop"

    [volume.data]
    size = 20
    data_center = "EU-RO-1"

    [global_volume.shared]

    [template.base]
    serverless = true
    image = "acme/api:${var.tag}"
    registry = "hub"
    env = { RATIO = 0.90, TOKEN = "${secret.token.ref}", DB = "${env.DB}" }

    [endpoint.api]
    template = "base"
    gpu = ["L40S", "ADA_24"]
    cuda = ">=12.4"
    volumes = ["data"]
    workers.max = 2
    job_timeout = "10m"
    flashboot = true

    [endpoint.web]
    type = "load-balancer"
    image = "acme/web:1"
    command = ["serve", "--name", "a b"]
    ports = ["8000/http"]
    cpu = "cpu5c-4"

    [pod.box]
    image = "acme/box:1"
    command = "sleep infinity"
    gpu = "RTX 4090"
    ssh = true
    cuda = ["12.8"]
    global_volume = { shared = "/shared" }
    env.API = "${endpoint.api.url}"

    [cluster.train]
    type = "training"
    image = "acme/train:1"
    gpu = "H200 SXM"
    pods = 2
    env.DB = "${env.DB}"

    [output]
    url = "${endpoint.api.url}"
"""


def ids(world, stage="default"):
    return {address: record["id"] for address, record in world.state(stage)["resources"].items()}
