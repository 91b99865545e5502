"""A call that names no stage, while `dev` is running in the same folder."""

from contextlib import closing

import pytest

import runpod_iac
from runpod_iac._deploy.session import Session, Settings
from runpod_iac._workloads.dev_progress import DevProgress

CALL = ("invoke", "endpoint.api", "--input", '{"n": 1}')


@pytest.fixture
def dev(world):
    world.write('[endpoint.api]\nimage = "acme/api:1"\ngpu = "L4"')
    world.ok("apply", "--yes", "--stage", "dev-a")
    with Session(Settings(), lambda event: None) as session, closing(DevProgress(session, "dev-a")) as progress:
        progress.begin()
        progress.caught_up(2**62)
        yield progress


@pytest.mark.slow
def test_it_goes_to_the_stage_of_dev_only_while_that_runs(world, dev):
    assert "Using the stage dev-a" in world.ok(*CALL).err
    assert "Using the stage dev-a" in world.ok("logs", "endpoint.api").err
    assert "not deployed in the stage default" in world.run(*CALL, "--stage", "default").err
    dev.close()
    assert "not deployed in the stage default" in world.run(*CALL).err


def test_a_caller_is_warned_for_as_long_as_the_last_save_is_not_live(world, dev):
    dev.note_save(is_live=False)
    assert "the old code answers" in world.ok(*CALL).err
    world.env(RPCTL_STAGE="dev-a")
    with pytest.warns(UserWarning, match="the old code answers"):
        runpod_iac.invoke("stack.toml", "api", {"n": 1})
    dev.close()
    assert "old code" not in world.ok(*CALL).err


def test_a_deployed_default_stage_is_still_the_one_that_is_called(world, dev):
    world.ok("apply", "--yes")
    said = world.ok(*CALL).err
    assert "This is the stage default" in said and "--stage dev-a" in said and "Using" not in said
