"""rpctl beside OpenTofu, on the served sandbox. From the root of the repository, on Linux:

    micromamba create -p PREFIX -c conda-forge opentofu terraform-provider-restapi
    python -m venv VENV && VENV/bin/pip install .
    VENV/bin/python -m tests.bench --conda PREFIX

It prints Markdown, and exits 2 if a target is missed.
"""

import argparse
import os
import platform
import sys
from collections.abc import Iterable
from pathlib import Path

from tests.bench.measures import MEASURES, megabytes
from tests.bench.trials import LATENCY_MS, Trials

_COMPARISONS = ("plan", "create", "memory", "kill")
_VERDICTS = {True: "yes", False: "**no**", None: ""}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m tests.bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--conda", type=lambda text: Path(text).resolve(), metavar="PREFIX", help="has bin/tofu and plugins/")
    add("--measures", nargs="+", choices=MEASURES, default=list(MEASURES), help="default: all")
    add(
        "--sizes",
        nargs="+",
        type=int,
        default=[10, 100, 1000],
        metavar="N",
        help="targets are judged at the largest, and `scaling` adds ten times that (default: 10 100 1000)",
    )
    add("--repeats", type=int, default=3, help="runs behind each median (default: 3)")
    add("--parallelism", type=int, default=32, help="of both tools (default: 32)")
    add("--slow-size", type=int, default=320, metavar="N", help="resources for `latency` (default: 320)")
    add("--secrets", type=int, default=50, metavar="N", help="distinct secrets for `secrets` (default: 50)")
    options = parser.parse_args()
    if any(size < 2 or size % 2 for size in [*options.sizes, options.slow_size]):
        parser.error("sizes must be even: half are templates and half endpoints")
    if "scaling" in options.measures and max(options.sizes) == 2:
        parser.error("scaling: a size of 2 is all start-up; give a larger one")
    if min(options.repeats, options.parallelism, options.secrets) < 1:
        parser.error("--repeats, --parallelism and --secrets must be 1 or more")
    has_tofu = options.conda and (options.conda / "bin" / "tofu").exists()
    if not has_tofu and (compared := [name for name in options.measures if name in _COMPARISONS]):
        parser.error(f"{', '.join(compared)}: pass --conda with a prefix that has OpenTofu")
    return options


def _print_rows(rows: Iterable[Iterable[str]]) -> None:
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def _print_header(*titles: str) -> None:
    print()
    _print_rows([titles, ["---"] * len(titles)])


def main() -> int:
    options = _options()
    trials = Trials(options)
    print(
        f"Medians of {options.repeats}, at {LATENCY_MS} ms of latency and parallelism {options.parallelism}, on "
        f"{len(os.sched_getaffinity(0))} cores with Python {platform.python_version()}. Times are of the whole process."
        "\nOpenTofu uses the generic restapi provider, not one made for Runpod."
    )
    _print_header("Measure", "Target", "Result", "Holds")
    verdicts = []
    for name in options.measures:
        for row in MEASURES[name](trials):
            verdicts.append(row.holds)
            _print_rows([[row.measure, row.target, row.result, _VERDICTS[row.holds]]])
    if trials.medians:
        _print_header("N", "Tool", "Step", "Time", "CPU", "Requests", "Peak memory", "State I/O")
    for (size, tool), steps in sorted(trials.medians.items()):
        for step, sample in steps.items():
            times = f"{sample.seconds:.2f} s", f"{sample.cpu_seconds:.2f} s"
            # OpenTofu's count would include its traffic with the provider.
            written = megabytes(sample.written_bytes) if tool == "rpctl" else ""
            _print_rows(
                [[f"{size:,}", tool, step, *times, f"{sample.requests:,.0f}", megabytes(sample.peak_bytes), written]]
            )
    return 2 if False in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
