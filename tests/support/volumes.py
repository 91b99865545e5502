"""The sandbox's S3 gateway, for tests of commands that read or write files on a volume."""

from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.support.world import ORIGIN

ON_THE_GATEWAY = "(?s)/s3/.*"
"""The path pattern for `World.on`."""


def use_gateway(world):
    """From now on rpctl reaches `world.sandbox.volume_folder(id)` through the gateway, with its faults."""
    world.env(
        RUNPOD_S3_ACCESS_KEY_ID=ACCESS_KEY, RUNPOD_S3_SECRET_ACCESS_KEY=SECRET_KEY, RPCTL_VOLUME_S3_URL=f"{ORIGIN}/s3"
    )
