import pytest

pytest.register_assert_rewrite("tests.apply.processes", "tests.apply.rig")

from tests.apply.processes import Processes  # noqa: E402
from tests.apply.rig import Rig  # noqa: E402


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as made:
        yield made


@pytest.fixture
def processes(rig):
    with Processes(rig) as made:
        yield made
