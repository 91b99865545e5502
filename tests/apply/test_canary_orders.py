"""Whatever a stack's graph and quota, a plan with canaries is refused, or writes only new things before they pass."""

import random

import pytest

from tests.apply.stacks import APPLY, endpoint, table, template
from tests.apply.test_canaries import guarded, story


def random_stacks(seed):
    """The same resources before and after, each of which may be new, changed, replaced, removed or as it was."""
    rng, before, after, earlier = random.Random(seed), "", "", []
    for key in "abcdef":
        kind = rng.choice(["endpoint", "endpoint", "endpoint", "secret", "template"])
        fate = rng.choice(["new", "changed", "changed", "replaced", "removed", "same"])
        needs = rng.sample(earlier, min(len(earlier), rng.randrange(3)))
        if kind == "endpoint":
            make = rng.choice([guarded, endpoint])
            old = make(key, workers__max=rng.randrange(1, 3))
            uses = {f"env__USES_{at[-1]}": f"${{{at}.id}}" for at in needs[:1]}
            fields = {"workers__max": rng.randrange(1, 3), "image": "acme/api:2", "depends_on": needs[1:], **uses}
            new = make(key, delete_first=rng.random() < 0.3, **fields)
            new = new.replace('gpu = "ADA_24"', 'cpu = "cpu5c-4"') if fate == "replaced" else new
        elif kind == "secret":
            old = table(f"secret.{key}", value="${env.OLD}")
            new = table(f"secret.{key}", value="${env.NEW}", depends_on=needs)
        else:
            old, new = template(key), template(key, image="acme/base:2", depends_on=needs)
        before += "" if fate == "new" else old
        after += {"removed": "", "same": old}.get(fate, new)
        earlier += [] if fate == "removed" else [f"{kind}.{key}"]
    return before, after, rng.randrange(4)


@pytest.mark.sampled(7)
@pytest.mark.parametrize("seed", range(25))
def test_a_random_plan(rig, seed):
    rig.skip_wire_checks()
    rig.env(OLD="the old value", NEW="the new value")
    before, after, room = random_stacks(seed)
    rig.settings.worker_quota = 20
    rig.write(before)
    rig.ok(*APPLY)
    rig.settings.worker_quota = sum(each["workers"]["max"] for each in rig.all("endpoint")) + room
    rig.write(after)
    result = rig.run(*APPLY)
    if result.code:
        assert (result.code, rig.writes) == (1, []), result.err
        assert "quota" in result.err or "its canary needs the new" in result.err
        return
    writes = story(rig)
    if count := writes.count("canary"):
        last_delete = [at for at, write in enumerate(writes) if write == "DELETE serverless"][count - 1]
        assert "canary" not in writes[last_delete:]
        assert not {"PATCH serverless", "PATCH secrets"} & set(writes[:last_delete])
    assert rig.changes() == {}
