"""Each target, and whether it holds."""

import math
import sys
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runpod_iac._state.hashes import fingerprint
from tests.bench import processes, releasing
from tests.bench.served import PAGE_SIZE, bare_environ
from tests.bench.tools import OpenTofu, Rpctl, Sample
from tests.bench.trials import Trials

_OTHER_READS = 5
_OTHER_REQUESTS_OF_AN_APPLY = 10
_SLOW_LATENCY_MS = 400
_SLOW_PARALLELISM = 16
_SLOW_GUESS_MS = 10
_MOST_BYTES_TO_PLAN = 60e6
_START_UP_SIZE = 2
"""A run of this size stands for what every run pays once."""


class Row(NamedTuple):
    measure: str
    target: str
    result: str
    holds: bool | None
    """None where there is no target."""


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.2f} MB"


def _both(trials: Trials, size: int, step: str) -> tuple[Sample, Sample]:
    ours, theirs = trials.lives(size, Rpctl.name, OpenTofu.name)
    return ours[step], theirs[step]


def _race(trials: Trials, title: str, size: int, step: str, factor: int) -> Row:
    ours, theirs = (sample.seconds for sample in _both(trials, size, step))
    target = "no slower than OpenTofu" if factor == 1 else f"at least {factor} times as fast as OpenTofu"
    result = f"{ours:.2f} s against {theirs:.2f} s: {theirs / ours:.1f} times as fast"
    return Row(f"{title}, N = {size:,}", target, result, theirs >= factor * ours)


def _pages(size: int) -> int:
    return 2 * math.ceil(size / 2 / PAGE_SIZE)


def plan(trials: Trials) -> Iterator[Row]:
    sizes = trials.options.sizes
    for size in sizes:
        _both(trials, size, "plan")
    yield _race(trials, "No-change plan", max(sizes), "plan", 25)
    yield _race(trials, "No-change plan", min(sizes), "plan", 1)


def for_each(trials: Trials) -> Iterator[Row]:
    size = max(trials.options.sizes)
    short, long = (sample.seconds for sample in trials.plans_with_for_each(size))
    result = f"{short:.2f} s against {long:.2f} s"
    yield Row(f"No-change plan from `for_each`, N = {size:,}", "no slower than written out", result, short <= long)


def create(trials: Trials) -> Iterator[Row]:
    options = trials.options
    yield _race(trials, f"Create at parallelism {options.parallelism}", max(options.sizes), "create", 5)


def requests(trials: Trials) -> Iterator[Row]:
    size = max(trials.options.sizes)
    for title, step, each, others in (
        ("for a no-change plan", "plan", 0, _OTHER_READS),
        ("to create", "create", 1, _OTHER_REQUESTS_OF_AN_APPLY),
        ("to update", "update", 2, _OTHER_REQUESTS_OF_AN_APPLY),
    ):
        sent, most = trials.lives(size, Rpctl.name)[0][step].requests, each * size + _pages(size) + others
        target = f"{f'{each} per resource, ' if each else ''}one per kind and page, plus at most {others}"
        yield Row(f"Requests {title}, N = {size:,}", target, f"{sent:,.0f} of {most:,} allowed", sent <= most)


def release(trials: Trials) -> Iterator[Row]:
    for scene in releasing.SCENES:
        counts = [releasing.requests_of(scene) for _ in trials.repeats(f"rpctl, {scene.title}")]
        yield Row(
            f"Requests for a checked release of {releasing.ENDPOINTS} {scene.title}",
            f"one minute's quota of {releasing.QUOTA}",
            f"{max(counts)} at most",
            max(counts) <= releasing.QUOTA,
        )


def latency(trials: Trials) -> Iterator[Row]:
    size = trials.options.slow_size
    round_trips = 1 + max(2, math.ceil(size / _SLOW_PARALLELISM))
    floor = round_trips * _SLOW_LATENCY_MS / 1000
    seconds = trials.slow_create(size, _SLOW_LATENCY_MS, _SLOW_PARALLELISM).seconds
    yield Row(
        f"Apply of {size:,} resources at {_SLOW_LATENCY_MS} ms, parallelism {_SLOW_PARALLELISM}",
        f"within 1.25 times the floor of {round_trips} round trips",
        f"{seconds:.2f} s: {seconds / floor:.2f} times the floor",
        seconds <= 1.25 * floor,
    )


def scaling(trials: Trials) -> Iterator[Row]:
    size = max(trials.options.sizes)
    start_up, small, large = trials.lives_in_turns([_START_UP_SIZE, size], 10 * size)

    def each(steps: dict[str, Sample], step: str, count: int) -> float:
        return 1000 * (steps[step].cpu_seconds - start_up[step].cpu_seconds) / (count - _START_UP_SIZE)

    for step in small:
        few, many = each(small, step, size), each(large, step, 10 * size)
        yield Row(
            f"CPU per resource to {step}, net of start-up, N = {10 * size:,} against {size:,}",
            "at most 1.25 times",
            f"{many:.2f} ms against {few:.2f} ms" + (f": {many / few:.2f} times" if few > 0 else ""),
            many <= 1.25 * few,
        )
    for title, quantity in (("State I/O", "written_bytes"), ("Memory", "peak_bytes")):
        # A plan writes no state.
        steps = [step for step in small if (quantity, step) != ("written_bytes", "plan")]
        growth = {step: getattr(large[step], quantity) / getattr(small[step], quantity) for step in steps}
        result = ", ".join(f"{step} {times:.1f} times" for step, times in growth.items())
        yield Row(
            f"{title}, N = {10 * size:,} against {size:,}", "at most 10 times", result, max(growth.values()) <= 10
        )


def memory(trials: Trials) -> Iterator[Row]:
    size = max(trials.options.sizes)
    for step in ("plan", "create"):
        ours, theirs = (sample.peak_bytes for sample in _both(trials, size, step))
        most = _MOST_BYTES_TO_PLAN if step == "plan" else theirs / 2
        target = f"under {megabytes(most)}" if step == "plan" else "under half of OpenTofu's with its provider"
        result = f"{megabytes(ours)} against {megabytes(theirs)}"
        yield Row(f"Peak memory to {step}, N = {size:,}", target, result, ours < most)


def secrets(trials: Trials) -> Iterator[Row]:
    count = trials.options.secrets
    hidden, plain = (trials.plan_with_secrets(2 * count, used).seconds for used in (count, 0))
    yield Row(
        f"No-change plan with {count} distinct secrets, N = {2 * count}",
        "at most twice as long as with none",
        f"{hidden:.2f} s against {plain:.2f} s",
        hidden <= 2 * plain,
    )
    guess_ms = 1000 * min(timeit.repeat(lambda: fingerprint("guess", "salt"), number=1, repeat=5))
    target = f"slow: at least {_SLOW_GUESS_MS} ms"
    yield Row("One guess at a fingerprint", target, f"{guess_ms:.0f} ms", guess_ms >= _SLOW_GUESS_MS)


def imports(trials: Trials) -> Iterator[Row]:
    usage = processes.run([sys.executable, "-X", "importtime", "-m", "runpod_iac", "--help"], Path(), bare_environ())
    if usage.code:
        raise SystemExit(f"`rpctl --help` exited with {usage.code}.")
    heavy = {"httpx", "jsonschema"} & {line.rpartition("|")[2].strip() for line in usage.output.splitlines()}
    result = f"imports {' and '.join(sorted(heavy)) or 'neither'}"
    yield Row("`rpctl --help`", "imports neither httpx nor jsonschema", result, not heavy)


def kill(trials: Trials) -> Iterator[Row]:
    size = max(trials.options.sizes)
    for name in (Rpctl.name, OpenTofu.name):
        after = trials.killed(name, size)
        result = (
            f"{after.untracked:.0f} of {after.created:.0f} untracked; "
            f"the next apply {'fails' if after.failures else 'succeeds'}, "
            f"with {after.duplicated:.0f} duplicated and {after.missing:.0f} never made"
        )
        is_clean = not (after.untracked or after.duplicated or after.missing or after.failures)
        target, holds = ("nothing untracked or duplicated", is_clean) if name == Rpctl.name else ("", None)
        yield Row(f"{name} killed halfway through a create, N = {size:,}", target, result, holds)


MEASURES = {
    measure.__name__: measure
    for measure in (plan, for_each, requests, release, create, latency, scaling, memory, secrets, imports, kill)
}
