"""The wheels that the tests' workers install are the ones that rpctl asks for, whatever has been released since."""

from pathlib import Path

import pytest

from runpod_iac._code import resolving
from runpod_iac._code.bootstrap import installing, weights_store


@pytest.mark.parametrize("requirement", [f"runpod{resolving._SDK_RANGE}", installing._UV, weights_store._CLIENT])
def test_wheels_are_fetched_in_the_range_that_rpctl_asks_for(requirement):
    listed = Path(__file__).parents[1] / "worker-requirements.txt"
    assert requirement in listed.read_text(encoding="utf-8").splitlines()
