import threading

import pytest

from runpod_iac._api.errors import ApiError
from runpod_iac._api.pacing import Pacer
from runpod_iac._clock import Clock
from runpod_iac._errors import StoppedError

POLICY = '"minute";q=180;w=60, "hour";q=7200;w=3600'


class StillClock(Clock):
    """Moves only when it is slept on."""

    time = 0.0

    def now(self):
        return self.time

    def sleep(self, seconds, stop=None):
        super().sleep(0, stop)
        self.time += seconds


class Paced:
    def __init__(self):
        self.clock, self.said = StillClock(), []
        self.pacer = Pacer(self.clock, 900, self.said.append)

    def answered(self, *reports):
        """Requests that are in flight together, and are answered in this order."""
        for _ in reports:
            self.pacer.acquire(None)
        for report in reports:
            self.pacer.release({"ratelimit": report, "ratelimit-policy": POLICY})

    def next_goes_at(self):
        self.answered("")
        return self.clock.time


@pytest.fixture
def paced():
    return Paced()


@pytest.mark.parametrize("report", ['"minute";r=1;t=30', "", "nonsense", '"minute";r=0', '"minute";r=x;t=y'])
def test_nothing_waits_while_quota_is_left_or_unknown(paced, report):
    paced.answered(report)
    assert (paced.next_goes_at(), paced.said) == (0, [])


def test_a_spent_window_holds_requests_until_it_resets(paced):
    paced.answered('"minute";r=0;t=30, "hour";r=7000;t=800')
    assert (paced.next_goes_at(), paced.next_goes_at()) == (30, 30)
    assert paced.said == ["Waiting 30s for Runpod's rate limit."]


def test_the_last_of_the_spent_windows_decides(paced):
    paced.answered('"minute";r=0;t=30, "hour";r=0;t=800')
    assert paced.next_goes_at() == 800


def test_an_answer_that_was_overtaken_gives_no_quota_back(paced):
    paced.answered('"minute";r=0;t=30', '"minute";r=1;t=30')
    assert paced.next_goes_at() == 30


def test_a_slow_answer_gives_no_quota_back(paced):
    paced.pacer.acquire(None)
    paced.answered('"minute";r=0;t=30')
    paced.clock.time = 5
    paced.pacer.release({"ratelimit": '"minute";r=90;t=30'}, took=5)
    assert paced.next_goes_at() == 30


def test_a_late_answer_from_the_last_window_does_not_hold_up_the_new_one(paced):
    paced.answered('"minute";r=179;t=60', '"minute";r=0;t=1')
    assert paced.next_goes_at() == 0


def test_requests_in_flight_count_against_what_is_left(paced):
    paced.answered('"minute";r=1;t=30')
    paced.pacer.acquire(None)
    went_at = []
    second = threading.Thread(target=lambda: went_at.append(paced.next_goes_at()))
    second.start()
    second.join(0.05)
    paced.pacer.release({"ratelimit": '"minute";r=0;t=30'})
    second.join()
    assert went_at == [30]


def test_a_shorter_retry_after_does_not_cut_a_longer_one_short(paced):
    paced.pacer.hold(40)
    paced.pacer.hold(1)
    assert paced.next_goes_at() == 40


def test_a_wait_beyond_the_limit_is_refused(paced):
    paced.answered('"hour";r=0;t=3000')
    with pytest.raises(ApiError, match=r"(?s)another 3000s.*--wait-timeout"):
        paced.pacer.acquire(None)


def test_a_stop_ends_the_wait(paced):
    paced.answered('"minute";r=0;t=30')
    stop = threading.Event()
    stop.set()
    with pytest.raises(StoppedError):
        paced.pacer.acquire(stop)
