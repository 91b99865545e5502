"""Runs a task that is a function, for the Python API's `invoke`."""

from __future__ import annotations

import json
import warnings
from collections import deque
from collections.abc import Mapping
from typing import Any

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Json
from runpod_iac._api.log_events import LogLine
from runpod_iac._api.logs import SYSTEM, plain_lines
from runpod_iac._apply.tasks.wrapper import Request
from runpod_iac._commands.run.pod import load_task
from runpod_iac._commands.run.request import returns_value
from runpod_iac._commands.run.task import TaskResult, run_task
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.signals import INTERRUPTED
from runpod_iac._errors import RpctlError
from runpod_iac._redaction import masker
from runpod_iac._stack.model import Stack

_LINES_IN_AN_ERROR = 60


def task_named(stack: Stack, typed: str) -> Address | None:
    """Return the task with this address. A key alone names a task only if no endpoint has it too."""
    meant = [at for at in [*stack.resources, *stack.tasks] if typed in (at, at.key) and at.kind in ("endpoint", "task")]
    return meant[0] if len(meant) == 1 and meant[0] in stack.tasks else None


def call_task(session: Session, address: Address, input: Mapping[str, Any]) -> Any:
    request = Request(input=_as_json(input))
    stack, address = load_task(session, address)
    if not returns_value(stack.tasks[address]):
        remedy = f"Give it a `function`, or use {advice.quoted('run', address)}."
        raise RpctlError(f"{address} runs a command, which returns no value.", remedy)
    last_lines: deque[LogLine] = deque(maxlen=_LINES_IN_AN_ERROR)
    result = run_task(session, stack, address, request, last_lines.append)
    if result.has_value and not result.leftovers:
        return result.value
    if result.exit_code == INTERRUPTED and result.failures and not result.leftovers:
        raise KeyboardInterrupt
    error = _error(result, [line for line in last_lines if line.source != SYSTEM], stack)
    if not result.has_value:
        raise error
    # The result may have cost hours, so a pod that is left must not hide it.
    warnings.warn(f"{error.message} {error.remedy}", stacklevel=3)
    return result.value


def _error(result: TaskResult, log: list[LogLine], stack: Stack) -> RpctlError:
    lines = [failure.message for failure in result.failures]
    remedies = [failure.remedy for failure in result.failures]
    if result.pod_left_running:
        lines.append(f"The terminal closed. {result.address} goes on in the pod {result.pod_left_running}.")
        remedies.append(f"For its result, run {advice.quoted('logs', result.address, '--follow', '--result')}.")
    elif not result.has_value:
        lines = lines or [f"{result.address} exited with {result.exit_code}."]
        lines += [row for line in log for row in plain_lines(line.text)]
    if result.leftovers:
        lines += [f"{left.address} ({left.id}) {left.message}." for left in result.leftovers]
        remedies.append(f"To remove it, run {advice.quoted('destroy', '--target', result.address)}.")
    return RpctlError(masker.current().text(stack.redact("\n".join(lines))), " ".join(filter(None, remedies)))


def _as_json(input: object) -> Json:
    if not isinstance(input, Mapping):
        raise RpctlError("The input is not a dict.", "Give the function's arguments by name, or {} for none.")
    try:
        checked: Json = json.loads(json.dumps(dict(input), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        remedy = "Use text, numbers, booleans, None, lists and dicts. Encode bytes with base64."
        raise RpctlError(f"The input cannot be sent as JSON: {error}.", remedy) from None
    return checked
