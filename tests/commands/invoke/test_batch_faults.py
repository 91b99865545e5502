"""Whatever goes wrong, a batch ends with the result of each input, and reruns only the inputs that it has named."""

import random
import signal

import httpx
import pytest

from runpod_iac._commands.invoke.batch import packing
from tests.commands.invoke.job_host import DIED, FUNCTION, IMAGE, SAVED, JobHost, in_doubt, numbers, saved, write_inputs
from tests.support.world import problem

COUNT, ROUGH_RUNS = 40, 5


class Faults:
    """Spoils requests at random, and ends a run by a kill or by Ctrl-C."""

    def __init__(self, world, host, chance):
        self._world, self._host, self._chance = world, host, chance
        self._requests_left = chance.randrange(1, 60)
        self._at_kill = None

    def __call__(self, verb, answer):
        self._requests_left -= 1
        if self._requests_left == 0 and self._chance.random() < 0.25:
            signal.raise_signal(signal.SIGINT)
        elif self._requests_left == 0:
            # The journal is read first, as the results are written first. From here on the run reaches nobody.
            self._at_kill = {
                name: (self._world.folder / name).read_bytes() for name in ("out.jsonl.rpctl", "out.jsonl")
            }
            if self._chance.random() < 0.5:
                answer()
        if self._at_kill:
            return problem(401, "killed")
        return self._fault(verb, answer) if self._chance.random() < 0.15 else None

    def _fault(self, verb, answer):
        fault = self._chance.choice(["lost", "reset", "500", "429", "paused", "purged", "nonsense"])
        if fault in ("lost", "500", "nonsense"):
            answer()
        if fault in ("lost", "reset"):
            raise httpx.ReadError("connection reset")
        if fault == "purged" and self._host.jobs:
            self._chance.choice(list(self._host.jobs.values())).is_gone = True
            return None
        if fault == "nonsense":
            return httpx.Response(200, html="<html>")
        return problem({"500": 500, "429": 429}.get(fault, 409), fault)

    def leave_files_as_at_the_kill(self):
        for name, data in (self._at_kill or {}).items():
            torn = b'{"index": 3, "output": 6}' if name == "out.jsonl" else b'{"sending": [1, 2]}'
            (self._world.folder / name).write_bytes(data + torn[: self._chance.randrange(len(torn))])


@pytest.mark.sampled(2)
@pytest.mark.parametrize("seed", range(12))
def test_faults_and_kills_change_no_result(world, seed):
    chance = random.Random(seed)
    host = JobHost(world, FUNCTION if seed % 3 else IMAGE, workers=chance.choice([1, 4]), seconds=chance.random() * 3)
    world.patch.setattr(packing, "_MAX_SIZE", chance.choice([3, 12]))
    if seed % 3 == 2:
        host.is_old = lambda: chance.random() < 0.1
    failing, dying = chance.sample(range(COUNT), 6), chance.sample(range(COUNT), 2)
    write_inputs(world, numbers(COUNT, fail=failing, die=dying))
    named = set()
    for _ in range(ROUGH_RUNS):
        host.before = faults = Faults(world, host, chance)
        named |= in_doubt(world.run(*SAVED).err)
        faults.leave_files_as_at_the_kill()
        world.clock.ahead += chance.choice([0, 0, 20, 4000])
    host.before = lambda verb, answer: None
    last = world.run(*SAVED)
    assert f"{len({*failing, *dying})} of {COUNT} inputs failed" in last.err
    expected = [DIED if n in dying else f"bad {n}" if n in failing else 2 * n for n in range(COUNT)]
    assert [line["index"] for line in saved(world)] == list(range(COUNT))
    assert [line["error"].split("\n")[0] if "error" in line else line["output"] for line in saved(world)] == expected
    world.clock.ahead += 1000
    host.work()
    assert {n for n, count in host.runs.items() if count > 1} <= named | in_doubt(last.err)
