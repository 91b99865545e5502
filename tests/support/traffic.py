"""Stacks that are watched while the sandbox plays other callers' jobs."""

from runpod_iac._clock import Clock

CHECK = 'check.input.prompt = "hi"'


def stack(tag, *lines, watch='"10m"'):
    head = ["[endpoint.api]", f'image = "acme/api:{tag}"', 'gpu = "L4"', *([f"watch = {watch}"] if watch else [])]
    return "\n".join([*head, *lines]) + "\n"


def serving(world, tag, *lines, seconds=300, **settings):
    """Deploy a release that is not watched, and let it take jobs for a while."""
    for name, value in ({"traffic": 20} | settings).items():
        setattr(world.settings, name, value)
    world.deploy(stack(tag, *lines, watch=None))
    world.clock.sleep(seconds)


def release(world, tag, *lines, flags=(), **keys):
    """The result of the apply, and the seconds that it took."""
    world.write(stack(tag, *lines, **keys))
    began = world.clock.now()
    return world.run("apply", "--yes", *flags), world.clock.now() - began


def tag_of(world):
    return world.one("endpoint")["image"].partition(":")[2]


class Skewed(Clock):
    """Runpod's clock, when this machine's is wrong."""

    def __init__(self, clock, seconds):
        self._clock, self._seconds = clock, seconds

    def now(self):
        return self._clock.now() + self._seconds

    def sleep(self, seconds, stop=None):
        self._clock.sleep(seconds, stop)
