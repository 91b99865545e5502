import pytest

from runpod_iac._errors import StackError
from runpod_iac._stack.loader import Inputs, load


@pytest.fixture
def loaded(world):
    def _loaded(text, stage=None, vars=None, **environ):
        world.write(text)
        return load(Inputs(world.folder / "stack.toml", stage, vars or {}, environ))

    return _loaded


@pytest.fixture
def problems(loaded):
    def _problems(text, *arguments, **more):
        with pytest.raises(StackError) as raised:
            loaded(text, *arguments, **more)
        assert all(problem.remedy for problem in raised.value.problems)
        return raised.value.problems

    return _problems
