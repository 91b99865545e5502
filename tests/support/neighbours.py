"""Several stacks on one account, with their states in one folder, git remote or bucket."""

import re
import shlex
from contextlib import contextmanager

import pytest

from runpod_iac._state.stores.git.store import GitStore
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._state.stores.s3.store import S3Store
from tests.apply.faults import Killed
from tests.support.git import git, new_origin
from tests.support.s3 import new_bucket

API = '[endpoint.api]\nname = "api"\nimage = "acme/app:v1"\ngpu = "ADA_24"\n'
OTHER = '[template.other]\nimage = "acme/other:v1"\n'
_WRITES = ("write", "retire", "write_revision", "delete_revision", "write_bundle", "delete_bundle")


class Team:
    """The stack NAME is the file NAME.toml at the top of the world's folder."""

    def __init__(self, world, place, origin=None):
        self.world, self.place, self.origin = world, place, origin

    def write(self, name, text, file=None):
        self.world.write(f'{text}\n[stack]\nname = "{name}"\nstate = "{self.place}"\n', file or f"{name}.toml")

    def deploy(self, name, text, *arguments, file=None):
        self.write(name, text, file)
        return self.world.ok("apply", "--yes", "-f", file or f"{name}.toml", *arguments)

    def ok(self, name, *arguments):
        return self.world.ok(*arguments, "-f", f"{name}.toml")

    def refused(self, name, *arguments):
        return self.world.refused(*arguments, "-f", f"{name}.toml")

    def held(self, name, *arguments):
        return {each["address"]: each["id"] for each in self.ok(name, "state", "list", "--json", *arguments).json()}

    def actions(self, name, *arguments):
        return {at: each["action"] for at, each in self.world.changes("-f", f"{name}.toml", *arguments).items()}

    def would_delete(self, name, *arguments):
        """With no terminal and no --yes, a destroy shows its plan and stops."""
        events = self.world.run("destroy", "--json", "-f", f"{name}.toml", *arguments).events()
        changes = (change for event in events for change in event.get("changes", ()))
        return {change["address"] for change in changes if change["action"] == "delete"}

    def commit(self):
        git(self.world.folder, "add", "--all", "--", "*.toml")
        git(self.world.folder, "commit", "--message", "Edit the stacks")


@pytest.fixture
def team(request, world, tmp_path_factory):
    """The place is git, unless the test is parametrized with `in_places`."""
    place = getattr(request, "param", "git")
    with new_origin(tmp_path_factory.mktemp("git"), "path") as origin:
        origin.clone(world.folder)
        if place == "s3":
            bucket = new_bucket(request.getfixturevalue("s3_server")("moto"))
            world.env(**bucket.environ)
            place = bucket.url
        yield Team(world, place, origin)


def in_places(*places):
    return pytest.mark.parametrize("team", places, indirect=True)


def follow(world, said, starting="state"):
    """Run the commands that a message advises."""
    commands = re.findall(rf"`rpctl ({starting}.*?)`", said)
    assert commands, said
    return [world.ok(*shlex.split(command)) for command in commands]


@contextmanager
def killed_at(point):
    """Kill the command before or after one of its writes to a store. Yields a list that says whether it was."""
    passed, killed = [0], []

    def step():
        passed[0] += 1
        if passed[0] > point:
            killed.append(True)
            raise Killed

    def faulty(real):
        def method(*arguments):
            step()
            real(*arguments)
            step()

        return method

    with pytest.MonkeyPatch.context() as patch:
        for store in (LocalStore, GitStore, S3Store):
            for name in _WRITES:
                patch.setattr(store, name, faulty(getattr(store, name)))
        try:
            yield killed
        except Killed:
            assert killed
