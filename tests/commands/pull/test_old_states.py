"""A pull works on a state that any release wrote."""

import pytest

from tests.commands.pull.helpers import pull
from tests.deploy.test_formats import folder, recorded  # noqa: F401


@pytest.mark.sampled(1)
def test_only_the_pulled_field_changes(world, recorded):  # noqa: F811
    answers, _ = recorded
    pending = world.changes()
    answers["/v2/serverless"]["endpoints"][0]["timeout"] = 77_000
    assert any(line.endswith('job_timeout = "77s"') for line in pull(world, left=pending))
    assert world.changes() == pending
