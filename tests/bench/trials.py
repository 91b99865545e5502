"""The runs behind the measures. Each is made once, however many measures use it, on a fresh sandbox."""

import statistics
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from runpod_iac._kinds.field_types.names import without_suffix
from tests.bench.served import serving
from tests.bench.tools import OpenTofu, Rpctl, Sample, Tool

LATENCY_MS = 50
_TURNS = 5
"""A plan of rpctl is so short that one run can differ from the next by a third, so each repeat plans several times."""


class Aftermath(NamedTuple):
    created: float
    """Before the kill."""
    untracked: float
    """Of those, how many the state still lacks after the next apply."""
    duplicated: float
    missing: float
    failures: float
    """1 if the next apply failed."""


def median(samples: Iterable[tuple]):
    samples = list(samples)
    return type(samples[0])(*map(statistics.median, zip(*samples, strict=True)))


def _median_by_step(runs: list[dict[str, Sample]]) -> dict[str, Sample]:
    return {step: median(run[step] for run in runs) for step in runs[0]}


class Trials:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.medians: dict[tuple[int, str], dict[str, Sample]] = {}
        """By size and tool, then by step."""

    @contextmanager
    def fresh(self, name: str, latency_ms: int = LATENCY_MS, parallelism: int = 0) -> Iterator[Tool]:
        with tempfile.TemporaryDirectory(prefix="rpctl-bench-") as folder, serving(latency_ms) as server:
            arguments = Path(folder), server, parallelism or self.options.parallelism
            yield Rpctl(*arguments) if name == Rpctl.name else OpenTofu(*arguments, self.options.conda)

    def repeats(self, what: str) -> Iterator[int]:
        for repeat in range(self.options.repeats):
            print(f"{what}: run {repeat + 1} of {self.options.repeats}", file=sys.stderr)
            yield repeat

    def lives(self, size: int, *names: str) -> list[dict[str, Sample]]:
        """For each tool, `create`, `plan` with no changes and, for rpctl, an `update` of every resource.

        The tools take turns, so that a slow minute affects them alike.
        """
        if any((size, name) not in self.medians for name in names):
            turns = [[self._life(name, size) for name in names] for _ in self.repeats(f"N = {size}")]
            for name, runs in zip(names, zip(*turns, strict=True), strict=True):
                self.medians[size, name] = _median_by_step(list(runs))
        return [self.medians[size, name] for name in names]

    def lives_in_turns(self, small: list[int], large: int) -> list[dict[str, Sample]]:
        """The small sizes run twice before and twice after the large one, so that a slow minute affects all alike."""
        runs = {size: [] for size in [*small, large]}
        for _ in self.repeats(f"rpctl, N = {large} and smaller"):
            for size in [*small * 2, large, *small * 2]:
                runs[size].append(self._life(Rpctl.name, size))
        self.medians[large, Rpctl.name] = _median_by_step(runs[large])
        return [_median_by_step(each) for each in runs.values()]

    def _life(self, name: str, size: int) -> dict[str, Sample]:
        with self.fresh(name) as tool:
            tool.declare(size)
            turns = _TURNS if isinstance(tool, Rpctl) else 1
            steps = {"create": tool.apply(), "plan": median(tool.empty_plan() for _ in range(turns))}
            if (made := len(tool.server.names_by_id())) != size:
                raise SystemExit(f"{name} made {made} objects, not {size}.")
            if isinstance(tool, Rpctl):
                tool.declare(size, tag="v2")
                steps["update"] = tool.apply()
            return steps

    def slow_create(self, size: int, latency_ms: int, parallelism: int) -> Sample:
        samples = []
        for _ in self.repeats(f"rpctl, N = {size} at {latency_ms} ms"):
            with self.fresh(Rpctl.name, latency_ms, parallelism) as tool:
                tool.declare(size)
                samples.append(tool.apply())
        return median(samples)

    def plan_with_secrets(self, size: int, secrets: int) -> Sample:
        with self.fresh(Rpctl.name) as tool:
            tool.declare(size, secrets=secrets)
            tool.apply()
            return median(tool.empty_plan() for _ in self.repeats(f"rpctl, {secrets} secrets"))

    def plans_with_for_each(self, size: int) -> tuple[Sample, Sample]:
        """With `for_each`, and written out. They take turns, so that a slow minute affects both alike."""
        with self.fresh(Rpctl.name) as short, self.fresh(Rpctl.name) as long:
            short.declare_with_for_each(size)
            long.declare(size)
            for tool in (short, long):
                tool.apply()
            turns = [
                (short.empty_plan(), long.empty_plan()) for _ in self.repeats("rpctl, for_each") for _ in range(_TURNS)
            ]
        return median(turn[0] for turn in turns), median(turn[1] for turn in turns)

    def killed(self, name: str, size: int) -> Aftermath:
        return median(self._killed(name, size) for _ in self.repeats(f"{name}, N = {size}, killed"))

    def _killed(self, name: str, size: int) -> Aftermath:
        with self.fresh(name) as tool:
            tool.declare(size)
            if tool.try_apply(kill_if=lambda: tool.server.requests("writes") >= size // 2) >= 0:
                raise SystemExit(f"{name} ended before it could be killed. Use a larger size.")
            tool.server.drain()
            created = tool.server.names_by_id().keys()
            has_failed = tool.try_apply() != 0
            names = [without_suffix(each) for each in tool.server.names_by_id().values()]
            distinct = len(set(names))
            untracked = len(created - tool.tracked_ids())
            return Aftermath(len(created), untracked, len(names) - distinct, size - distinct, has_failed)
