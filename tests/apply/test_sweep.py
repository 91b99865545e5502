"""Every fault at every write, for a stack of every kind going through create, update, replace and delete."""

import json
import re
from contextlib import contextmanager

import pytest

from runpod_iac._kinds import KINDS
from runpod_iac._kinds.schema.capabilities import Transient
from tests.apply.faults import FAULTS
from tests.apply.rig import KILLED, assert_all_tracked, assert_truthful, shape, without_leftovers
from tests.support.world import problem

STACK = """
[secret.token]
name = "token"
value = "${env.TOKEN}"
description = "first"

[registry.hub]
name = "hub"
username = "acme"
password = "${env.PASSWORD}"

[ecr_delegation.ecr]
arn = "arn:aws:ecr:us-east-2:123456789012:repository/app"

[ssh_key.me]
public_key = "ssh-ed25519 AAAAfirst me"

[volume.models]
name = "models"
size = 10
data_center = "EU-RO-1"

[global_volume.shared]
name = "shared"

[template.worker]
serverless = true
image = "acme/worker:1"
registry = "hub"
env = { TOKEN = "${secret.token.ref}" }

[endpoint.api]
template = "worker"
gpu = "ADA_24"
volumes = ["models"]
workers.max = 2

[pod.box]
image = "acme/box:1"
gpu = "A40"
ssh = true
env = { API = "${endpoint.api.id}", MODE = "first" }
global_volume = { shared = "/shared" }

[cluster.train]
name = "train"
type = "training"
image = "acme/train:1"
gpu = "H100 SXM"
pods = 2
delete_first = true

# Refusing this one's write makes a run undo all the others.
[template.last]
image = "last:1"
depends_on = ["ecr_delegation.ecr", "pod.box", "cluster.train"]
"""
EDITS = {
    "create": {},
    "update": {
        "env.TOKEN": "env.NEW_TOKEN",
        'description = "first"': 'description = "second"',
        "env.PASSWORD": "env.NEW_PASSWORD",
        'name = "models"\nsize = 10': 'name = "weights"\nsize = 20',
        'name = "shared"': 'name = "common"',
        "worker:1": "worker:2",
        "workers.max = 2": "workers.max = 4",
        'MODE = "first" }': 'EXTRA = "1" }\nlocked = true',
        'name = "train"': 'name = "tune"',
        "last:1": "last:2",
    },
    "replace": {
        'name = "token"': 'name = "token2"',
        'name = "hub"': 'name = "hub2"',
        "repository/app": "repository/other",
        "AAAAfirst": "AAAAsecond",
        "EU-RO-1": "EU-CZ-1",
        'gpu = "ADA_24"': 'gpu = "ADA_24"\ntype = "load-balancer"',
        'gpu = "A40"': 'gpu = "L40S"',
        "pods = 2": "pods = 3",
        "last:1": "last:2",
    },
    "delete": {},
}
PHASES = [(journey, "forward") for journey in EDITS] + [(journey, "undo") for journey in EDITS if journey != "delete"]


class Sweep:
    """A journey's starting point, what it should lead to, and which of its writes belong to the phase."""

    def __init__(self, rig, journey, phase):
        self._rig, self._phase = rig, phase
        self._command = ["destroy" if journey == "delete" else "apply", "--yes", "--json", "--allow-delete", "*"]
        rig.env(TOKEN="token-one", NEW_TOKEN="token-two", PASSWORD="password-one", NEW_PASSWORD="password-two")
        rig.console("PUT", "/v2/account/ssh-keys", {"keys": ["ssh-ed25519 AAAAtheirs them"]})
        rig.console("POST", "/v2/templates", {"name": "theirs", "image": "theirs:1"})
        self._strangers = rig.objects()
        rig.write(STACK)
        if journey != "create":
            rig.ok("apply", "--yes")
        for old, new in EDITS[journey].items():
            rig.edit(old, new)
        rig.clock.sleep(600)
        self._before, self._start = rig.objects(), rig.moment()
        rig.ok(*self._command)
        self._desired = shape(rig.objects())
        first = 0
        if phase == "undo":
            self._run(parallelism=1)
            first = [_is_last(sent.body) for sent in rig.writes].index(True) + 1
        self.writes = range(first, len(rig.writes))

    def _run(self, parallelism, index=None, fault=None):
        rig = self._rig
        rig.rewind(self._start)
        if self._phase == "undo":
            rig.on("POST|PATCH", "/v2/templates.*", _refuse_the_last, times=None)
        if fault:
            rig.at_write(index, fault)
        return rig.run(*self._command, "--parallelism", parallelism)

    def check(self, index, name, parallelism):
        rig, hit = self._rig, []

        def fault(request, forward):
            hit.append(f"{request.method} {request.url.path}")
            if name == "refusal" and request.method == "DELETE":
                # A volume's delete is tried again for a while, in case something has only just let go of it.
                rig.on("DELETE", re.escape(request.url.path), FAULTS[name](rig), times=None)
            return FAULTS[name](rig)(request, forward)

        result = self._run(parallelism, index, fault)
        with _noting(f"{name} at write {index}, {hit}:\n{result.err}"):
            assert hit
            assert (result is KILLED) == name.startswith("kill")
            assert_truthful(rig, result, self._before)
            if result.code in (0, 5):
                assert shape(without_leftovers(rig.objects(), result)) == self._desired
            if name in ("5xx-before", "5xx-after", "lost-answer"):
                assert result.code == 0 if self._phase == "forward" else "undoing that failed" not in result.err
            if name == "refusal":
                assert result.code != 0
            rig.heal()
            if result.code != 0:
                rig.ok(*self._command)
            assert shape(rig.objects()) == self._desired
            assert self._strangers.items() <= rig.objects().items()
            assert_all_tracked(rig, self._strangers)
            if self._command[0] == "apply":
                assert rig.changes() == {}


@contextmanager
def _noting(case):
    try:
        yield
    except AssertionError as error:
        error.add_note(case)
        raise


def _is_last(body):
    return (body or {}).get("image", "").startswith("last:")


def _refuse_the_last(request, forward):
    return problem(400, "refused") if _is_last(json.loads(request.content)) else forward()


def _parallel_cases(writes):
    """Each write gets one of the faults."""
    return [(index, name) for shift, name in enumerate(FAULTS) for index in writes[shift :: len(FAULTS)]]


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("journey", "phase"), PHASES)
def test_a_fault_at_each_write(rig, journey, phase, fault):
    rig.skip_wire_checks()
    sweep = Sweep(rig, journey, phase)
    assert sweep.writes
    for index in sweep.writes:
        sweep.check(index, fault, parallelism=1)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("journey", "phase"), PHASES)
def test_faults_among_parallel_steps(rig, journey, phase):
    rig.skip_wire_checks()
    sweep = Sweep(rig, journey, phase)
    assert sweep.writes
    for index, fault in _parallel_cases(sweep.writes):
        sweep.check(index, fault, parallelism=16)


def test_the_stack_holds_every_kind_that_apply_creates():
    assert set(re.findall(r"^\[(\w+)\.", STACK, re.MULTILINE)) == {
        k.name for k in KINDS.values() if not isinstance(k, Transient)
    }
