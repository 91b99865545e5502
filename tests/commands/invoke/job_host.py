"""A queue that shares nothing with the sandbox. Its few workers run the real bootstrap, in this process."""

import asyncio
import json
import re
import threading
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

import httpx

from runpod_iac._code.bootstrap import jobs, packs
from runpod_iac._code.bootstrap.reporting import StartError
from runpod_iac._commands.invoke.batch import window
from tests.code.shipping.helpers import without_uv
from tests.support.world import problem

FUNCTION = '[endpoint.api]\ncode = "main.py"\nfunction = "main:run"\ngpu = "L4"\nworkers.max = 2\n'
IMAGE = '[endpoint.api]\nimage = "acme/api:v1"\ngpu = "L4"\nworkers.max = 2\n'
EACH = ("invoke", "api", "--each", "in.jsonl")
SAVED = (*EACH, "--out", "out.jsonl")
DIED = "The code's process exited with 9."


def write_inputs(world, inputs):
    (world.folder / "in.jsonl").write_text("".join(json.dumps(each) + "\n" for each in inputs))


def numbers(count, **cases):
    """Inputs for `JobHost.function`. A case such as `fail=[3]` gives those inputs that case."""
    extras = {n: {"case": case} for case, chosen in cases.items() for n in chosen}
    return [{"n": n} | extras.get(n, {}) for n in range(count)]


def doubles(count):
    return [{"index": n, "output": 2 * n} for n in range(count)]


def saved(world):
    return [json.loads(line) for line in (world.folder / "out.jsonl").read_bytes().splitlines()]


def in_doubt(text):
    spans = re.findall(r"(\d+)(?:-(\d+))?", " ".join(re.findall(r"Sending inputs? ([-\d, ]+) again", text)))
    return {index for first, last in spans for index in range(int(first), int(last or first) + 1)}


class JobHost:
    """It deploys the stack, and then answers every job route of the world."""

    def __init__(self, world, stack=FUNCTION, *, workers=2, seconds=1.0):
        self.world, self.seconds = world, seconds
        self.jobs, self.runs, self._queue = {}, Counter(), []
        self.free_at = [0.0] * workers
        self.is_old = lambda: stack == IMAGE
        """Whether the worker that takes the next job knows no packs."""
        self.before = lambda verb, answer: None
        """It may answer in the host's place, with or without calling `answer`."""
        self.lock = threading.RLock()
        without_uv(world)
        world.write("def run(n, case=''): ...", "main.py")
        world.deploy(stack)
        world.patch.setattr(packs, "__file__", str(world.folder / ".rpctl/packs.py"))
        world.patch.setattr(packs, "_failures_owed", 0.0)
        # The real timer would end the tests' own process.
        world.patch.setattr(packs, "_watch", lambda: None)
        # On a busy machine the first packs would leave before all inputs are read.
        world.patch.setattr(window, "_SECONDS_TO_FILL_A_PACK", 60)
        world.on(".*", "/jobs/.*", self._handle, times=None)

    def function(self, n, case=""):
        self.runs[n] += 1
        if case == "fail":
            raise ValueError(f"bad {n}")
        if case == "die":
            error = StartError(DIED)
            self._last_words = packs.salvage(self._running, error, True) or {"error": DIED}
            asyncio.get_event_loop_policy().get_event_loop().stop()
        return 2 * n

    def _handle(self, request, forward):
        verb, _, id = request.url.path.split("/", 3)[3].partition("/")
        with self.lock:
            self.work()
            return self.before(verb, lambda: self._answer(verb, id, request)) or self._answer(verb, id, request)

    def _answer(self, verb, id, request):
        now = self.world.clock.now()
        if verb == "run":
            id = f"job{len(self.jobs)}"
            self.jobs[id] = job = SimpleNamespace(id=id, sent=now, ends=None, is_cancelled=False, is_gone=False)
            job.input = json.loads(request.content)["input"]
            self._queue.append(job)
        if not (job := self.jobs.get(id)) or job.is_gone or (job.ends and now > job.ends + 1800):
            return problem(404, "job not found")
        if verb == "cancel" and self.status(job) in ("IN_QUEUE", "IN_PROGRESS"):
            job.is_cancelled = True
        shown = {"id": id, "status": self.status(job)} | ({"workerId": "worker1"} if job.ends else {})
        if shown["status"] in ("COMPLETED", "FAILED"):
            shown |= {"error": job.result["error"]} if "error" in job.result else job.result
        return httpx.Response(200, json=shown)

    def status(self, job):
        if job.is_cancelled or not job.ends:
            return "CANCELLED" if job.is_cancelled else "IN_QUEUE"
        return (
            "IN_PROGRESS" if self.world.clock.now() < job.ends else "FAILED" if "error" in job.result else "COMPLETED"
        )

    def statuses(self):
        return Counter(self.status(job) for job in self.jobs.values())

    def work(self):
        """Start the jobs whose turn has come."""
        while self._queue and (free_at := min(self.free_at)) <= self.world.clock.now():
            job = self._queue.pop(0)
            if not (job.is_cancelled or job.is_gone):
                job.ends = self.free_at[self.free_at.index(free_at)] = max(free_at, job.sent) + self.seconds
                job.result = self._run(job)

    def _run(self, job):
        self._running, self._last_words = job.id, None
        settings, supervisor = {"run": "function", "concurrency": 1}, SimpleNamespace(tell=lambda *news: None)
        caller, given = jobs._Caller(self.function, settings, supervisor), {"id": job.id, "input": job.input}
        try:
            result = asyncio.run(caller.result(given) if self.is_old() else caller.answer(given))
        except Exception as error:
            return self._last_words or {"error": json.dumps({"error_message": str(error)})}
        with suppress(TypeError, KeyError):
            return {"error": result["error"]}
        return {"output": result}
