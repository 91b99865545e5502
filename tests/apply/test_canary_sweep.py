"""Every fault at every write of a release with two canaries, whether they pass or not, and during their checks."""

import re

import pytest

from tests.apply.faults import FAULTS
from tests.apply.rig import KILLED, assert_all_tracked, assert_truthful, shape
from tests.apply.stacks import endpoint
from tests.apply.test_canaries import JOBS, SECRET, USES_SECRET, canaries, guarded

APPLY = ("apply", "--yes", "--json")


def stack(tag, **fields):
    image = f"acme/api:{tag}"
    return guarded(image=image, **fields) + guarded("second", image=image) + endpoint("plain", image=image)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("tag", "flags"),
    [("2", ("--parallelism", 1)), ("broken", ("--parallelism", 1)), ("broken", ("--parallelism", 8, "--no-rollback"))],
)
def test_a_fault_at_each_write_and_in_a_check(rig, tag, flags, fault):
    rig.skip_wire_checks()
    rig.env(TOKEN="a new value")
    rig.deploy(stack("1"))
    before = rig.objects()
    good, this = (SECRET + stack(each, **USES_SECRET) for each in ("2", tag))
    start = rig.moment()
    rig.deploy(good)
    desired = shape(rig.objects())
    rig.rewind(start)
    rig.write(this)
    rig.run(*APPLY, *flags)
    # Among parallel steps, only the secret and one canary's create and delete are sure to be sent.
    count = 3 if "--no-rollback" in flags else len(rig.writes)

    for index in [*range(count), None]:
        rig.rewind(start)
        rig.write(this)
        hit = []

        def handler(request, forward, hit=hit):
            hit.append(f"{request.method} {request.url.path}")
            if fault == "refusal" and request.method == "DELETE":
                rig.on("DELETE", re.escape(request.url.path), FAULTS[fault](rig), times=None)
            return FAULTS[fault](rig)(request, forward)

        rig.on("POST", JOBS, handler) if index is None else rig.at_write(index, handler)
        result = rig.run(*APPLY, *flags)
        assert hit and (result is KILLED) == fault.startswith("kill"), index
        assert_truthful(rig, result, before)
        if tag == "broken":
            assert before.items() <= rig.objects().items() and result.code != 0, hit
            assert not any(each.method == "PATCH" for each in rig.writes), hit
        assert all(each["workers"]["min"] == 0 for each in canaries(rig))
        if not (result is KILLED or (fault == "refusal" and hit[0].startswith("DELETE"))):
            assert not canaries(rig), hit

        rig.heal()
        if result.code != 0:
            rig.write(good)
            rig.ok(*APPLY)
        assert shape(rig.objects()) == desired, hit
        assert_all_tracked(rig)
