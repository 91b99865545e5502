"""The lock, the history and `state stages` name a person in the same way."""

import pytest

from runpod_iac._deploy.session import Session, Settings
from runpod_iac._state.person import user_name
from tests.apply.stacks import APPLY, template
from tests.support.git import git


@pytest.mark.parametrize(
    ("variables", "git_user", "name"),
    [
        ({}, None, user_name()),
        ({}, "Grace Hopper", "Grace Hopper"),
        ({"GITHUB_ACTOR": "octo"}, "Grace Hopper", "octo"),
        ({"CIRCLE_USERNAME": "circle"}, "Grace Hopper", "circle"),
    ],
)
@pytest.mark.sampled(2)
def test_one_name_everywhere(world, on_disk, variables, git_user, name):
    on_disk.clone(world.folder)
    if git_user:
        git(world.folder, "config", "user.name", git_user)
    world.env(**variables)
    world.deploy(template())
    for command in (["history"], ["state", "stages"]):
        assert name in world.ok(*command).out
        assert [each["author"] for each in world.ok(*command, "--json").json()] == [name]
    session = Session(Settings())
    with session.locked(session.load()):
        assert f"is locked by {name}" in world.refused(*APPLY)
