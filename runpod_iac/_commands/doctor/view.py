"""The report of `rpctl doctor`, as lines and as JSON."""

from __future__ import annotations

import platform
from collections import Counter
from typing import Any

from runpod_iac._commands.doctor.report import Check, Report, Status
from runpod_iac._terminal import terminal
from runpod_iac._terminal.terminal import line, paint
from runpod_iac._version import __version__
from runpod_iac._wording import counted

_COLOURS = {Status.OK: "green", Status.WARN: "yellow", Status.FAIL: "red", Status.SKIP: None}
_PROBE = "probe"


def show(check: Check) -> None:
    name = check.name.ljust(30 if check.name.startswith(_PROBE) else 12)
    status = paint(check.status.ljust(4), _COLOURS[check.status], bold=check.status == Status.FAIL)
    first, *rest = [*check.message.split("\n"), *check.remedy.splitlines()]
    terminal.out(line(status, f"  {name}  ", first), *(" " * (len(name) + 8) + each for each in rest))


def summary(report: Report) -> str:
    counts = Counter(check.status for check in report.checks)
    warnings = f" {counted(counts[Status.WARN], 'warning')}." if counts[Status.WARN] else ""
    if report.ok:
        return paint(f"Nothing failed.{warnings}", "green")
    return paint(f"{counted(counts[Status.FAIL], 'check')} failed.{warnings}", "red")


def as_json(report: Report) -> dict[str, Any]:
    return {
        "format_version": 1,
        "ok": report.ok,
        "rpctl": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "sandbox": report.sandbox,
        "checks": [check._asdict() for check in report.checks],
    }
