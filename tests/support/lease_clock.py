"""Time for a lease in git, which passes only when a test says so. A slow machine then cannot cost anyone a lock."""

from runpod_iac._clock import Clock


class LeaseClock(Clock):
    """A wait takes no real time, and oversleeps to `step` seconds. `meanwhile` is what others do during each."""

    def __init__(self, meanwhile=lambda: None, step=20, ahead=0):
        self.passed, self.ahead = 0, ahead
        self._meanwhile, self._step = meanwhile, step

    def monotonic(self):
        return self.passed

    def now(self):
        return 1_800_000_000 + self.passed + self.ahead

    def sleep(self, seconds, stop=None):
        self.passed += max(seconds, self._step)
        self._meanwhile()
