"""A watch against a model of Runpod that shares nothing with the sandbox, and varies what the reports leave open."""

import math
import random
from bisect import bisect
from types import SimpleNamespace

import pytest

from runpod_iac._api.metrics import Metrics
from runpod_iac._api.times import parse_time, timestamp
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.health.watch import ReleaseWatch
from runpod_iac._kinds.health.watch_readings import Subject

FAILING = {"good": 0, "bad": 1, "flaky": 0.5}
WINDOW_STARTS = {
    "exact": lambda at: at,
    "down": lambda at: at // 60 * 60,
    "up": lambda at: math.ceil(at / 60) * 60,
}


class Runpod(SimpleNamespace):
    """Two jobs a second, from `history` seconds before a release until `until` seconds after it.

    Its workers have no version, and its records only their counts. A `new` of "hangs" or "idles" finishes no job.
    """

    old, new, history, until, lingers, old_serves, shows_work = "good", "good", 120, 600, 0, False, False
    second, lag, health_lag, counts_in_health, window_starts = 1, 0, 0, True, "exact"
    wait_timeout = 900

    def watch(self, seconds):
        """The error if it fails, or else the notes, and the time that it took."""
        self.time = self.released = 1_800_000_000 + self.second
        self.clock, self.ended = SimpleNamespace(now=lambda: self.time - 500), {"good": [], "bad": [], "stuck": []}
        for number in range(-2 * self.history, 2 * self.until):
            is_old = number < 0 or (self.old_serves and number < 2 * self.lingers and number % 4 < 2)
            share = FAILING.get(self.old if is_old else self.new)
            outcome = "stuck" if share is None else "bad" if number % 2 < 2 * share else "good"
            self.ended[outcome].append(self.released + number / 2)
        live, kind = SimpleNamespace(id="e", raw={}, values={"job_timeout": 3600}), SimpleNamespace(health_url=id)
        subject = Subject("endpoint.api", kind, live, live, self.clock.now() - 1, False)
        watch = ReleaseWatch(self, Metrics(self), subject, {"time": seconds, "max_failed": 0.05})
        try:
            while (notes := watch.look()) is None:
                self.time += 4
        except RpctlError as error:
            return f"Error: {error.message}", self.time - self.released
        return " ".join(notes), self.time - self.released

    def count(self, outcome, start, end):
        return bisect(self.ended[outcome], end - 0.01) - bisect(self.ended[outcome], start - 0.01)

    def get(self, path, query=None, timeout=None):
        return self.metrics(query) if query else self.workers() if isinstance(path, str) else self.health()

    def metrics(self, query):
        start = max(WINDOW_STARTS[self.window_starts](parse_time(query["startTime"])), self.released - 180)
        end, records = self.time - self.lag, []
        for minute in range(int(start // 60 * 60), int(end) + 1, 60):
            done, failed = (self.count(each, max(minute, start), min(minute + 60, end)) for each in ("good", "bad"))
            if done + failed > 0:
                records.append({"time": timestamp(minute), "completed": done, "failed": failed})
        return {"endTime": timestamp(self.time), "records": records}

    def workers(self):
        new = {"id": "new", "status": "RUNNING" if self.shows_work or self.new == "hangs" else "IDLE"}
        old = {"id": "old", "status": "RUNNING" if self.shows_work and self.old_serves else "IDLE", "isStale": True}
        return {"workers": [new, old] if self.time < self.released + self.lingers else [new]}

    def health(self):
        done, failed, stuck = (self.count(each, 0, self.time - self.health_lag) for each in self.ended)
        running = min(stuck, 1) if self.new == "hangs" else 0
        finished = {"completed": done * self.counts_in_health, "failed": failed * self.counts_in_health}
        return {"jobs": {"inQueue": stuck - running, "inProgress": running, **finished}}


@pytest.mark.parametrize("new", ["good", "bad", "hangs", "idles"])
def test_a_short_watch_gives_the_right_verdict_soon(new):
    for seed in range(40):
        choice = random.Random(seed).choice
        lingers = choice([0, 0, 20, 70, math.inf])
        runpod = Runpod(
            old=choice(list(FAILING)),
            new=new,
            history=choice([0, 8, 120]),
            lingers=lingers,
            old_serves=lingers < math.inf and choice([True, False]),
            shows_work=new != "idles" and choice([True, False]),
            second=choice([0, 1.5, 30, 59.5]),
            lag=choice([0, 5, 40]),
            health_lag=choice([0, 20, 50]),
            counts_in_health=choice([True, False]),
            window_starts=choice(list(WINDOW_STARTS)),
        )
        verdict, seconds = runpod.watch(choice([5, 30]))
        assert verdict.startswith("Error") == (new != "good") and seconds < 145 + min(lingers, 70), (seed, verdict)


@pytest.mark.parametrize(("new", "verdict"), [("good", "0 of "), ("bad", "Error: ")])
def test_numbers_that_come_at_once_give_a_verdict_at_once(new, verdict):
    said, seconds = Runpod(new=new).watch(5)
    assert said.startswith(verdict) and seconds <= 16


@pytest.mark.parametrize("lag", [0, 40])
def test_failures_in_the_minute_of_the_release_are_told_apart_by_the_second(lag):
    assert Runpod(new="bad", until=10, lag=lag).watch(30)[0].startswith("Error")
    for window_starts in WINDOW_STARTS:
        runpod = Runpod(old="bad", history=20, until=0, second=30, lag=lag, window_starts=window_starts)
        assert "40 of 40 jobs failed around the release" in runpod.watch(30)[0]


def test_failures_while_old_workers_were_up_do_not_delay_the_verdict():
    verdict, seconds = Runpod(new="bad", lingers=8, old_serves=True).watch(30)
    assert verdict.startswith("Error") and seconds <= 24


def test_what_old_workers_failed_never_counts_once_they_have_gone():
    runpod = Runpod(old="bad", new="bad", second=50, until=70, lingers=75, old_serves=True)
    assert "The old release may have run them" in runpod.watch(300)[0]


def test_an_old_worker_that_is_never_seen_at_work_does_not_explain_failures():
    runpod = Runpod(old="flaky", new="flaky", lingers=math.inf, shows_work=True)
    assert runpod.watch(30)[0].startswith("Error")


def test_jobs_that_succeed_show_that_a_worker_is_ready_although_none_is_listed():
    runpod = Runpod(workers=lambda: {"workers": []})
    runpod.health = lambda: {"jobs": {"inQueue": 5, "inProgress": 1, "completed": 0, "failed": 0}}
    verdict, seconds = runpod.watch(30)
    assert verdict.startswith("0 of ") and seconds < 60
