"""How the runs of a stage's tasks stand, for `status`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._errors import RpctlError, StoppedError
from runpod_iac._events import Leftover
from runpod_iac._kinds import kind_of
from runpod_iac._structs import evolve
from runpod_iac._terminal.outcome import leftover_line
from runpod_iac._terminal.terminal import paint
from runpod_iac._threads import ThreadPool

if TYPE_CHECKING:
    from runpod_iac._api.client import Api
    from runpod_iac._commands.status.drift import Overview
    from runpod_iac._deploy.session import Session
    from runpod_iac._stack.model import Stack
    from runpod_iac._state.ledger import Ledger
    from runpod_iac._workloads.task_runs import Run, Runs

_ENDED_RUNS_SHOWN = 3
_PARALLEL_READS = 8


class TaskRun(Struct, frozen=True):
    """One run of a task. The names of these fields are keys of `status --json`."""

    address: Address
    id: str
    state: str
    """`running`, `exited`, or `ended` if the pod is gone and the exit code is not known."""
    exit_code: int | None = None
    has_pod: bool = False
    detail: str | None = None


def read_task_runs(session: Session, api: Api, stack: Stack, ledger: Ledger, seen: Overview) -> list[TaskRun]:
    """Return every run that has a pod, and the last few of each task that have ended."""
    state = ledger.state
    unseen = {entry.record.id for entry in state.tasks}
    addresses = {entry.address for entry in state.mentioned() if entry.address.kind == "task"}
    if not (addresses := addresses | {each.address for each in state.former if each.address in stack.tasks}):
        return []
    from runpod_iac._workloads.task_runs import Known, Runs

    entries = [*state.tasks, *seen.state.tasks]
    known = Known(
        [(entry, seen.account.find(kind_of(entry.address), entry.record.id)) for entry in entries],
        {each.address: each.live for each in seen.resources if each.live},
    )

    def read(address: Address) -> list[TaskRun]:
        runs = Runs(session, api, stack, ledger, address, known)
        ended = [run for run in runs.newest_first() if not run.live][:_ENDED_RUNS_SHOWN]
        return [*(_with_pod(runs, run) for run in runs.with_pods()), *_ended(runs, ended, unseen)]

    with ThreadPool(_PARALLEL_READS) as pool:
        return [run for asked in [pool.submit(read, at) for at in sorted(addresses)] for run in asked.result()]


def _with_pod(runs: Runs, run: Run) -> TaskRun:
    assert run.live
    if (exit_code := runs.exit_code_in_log(run)) is not None:
        return TaskRun(runs.address, run.id, "exited", exit_code, has_pod=True)
    is_stopped = run.live.raw.get("status") in ("EXITED", "ERROR")
    return TaskRun(runs.address, run.id, "ended" if is_stopped else "running", has_pod=True)


def _ended(runs: Runs, ended: Sequence[Run], unseen: Collection[str]) -> Iterator[TaskRun]:
    """A run of which nothing can be told is left out, unless no command has seen it end."""
    problem = ""
    for run in ended:
        try:
            kept = None if problem else runs.kept(run.id)
        except StoppedError:
            raise
        except RpctlError as error:
            kept, problem = None, f"Its volume cannot be read: {error.message.rstrip('.')}. {error.remedy}"
        if kept and kept.exit_code is not None:
            yield TaskRun(runs.address, run.id, "exited", kept.exit_code)
        elif kept:
            yield TaskRun(runs.address, run.id, "ended", detail="Its pod was removed before the command had finished.")
        elif run.id in unseen:
            yield TaskRun(runs.address, run.id, "ended", detail=problem or "No volume has its exit code.")


def task_lines(runs: Sequence[TaskRun], leftovers: Sequence[Leftover]) -> Iterator[str]:
    """A run with a pod is among the leftovers too, which have its health and its cost."""
    if not runs:
        return
    yield paint("Runs of tasks:", bold=True)
    pods = {each.id: each for each in leftovers}
    said: set[str | None] = {None}
    for run in runs:
        what = "has ended" if run.exit_code is None else f"exited with {run.exit_code}"
        if pod := pods.get(run.id):
            message = pod.message if run.exit_code is None else f"{what}. Its pod is still there"
            text = leftover_line(evolve(pod, message=message))
        else:
            # A missing key is the reason for every run, and is explained once.
            detail = f" {run.detail}" if run.detail not in said else ""
            text = f"  {run.address} ({run.id}) {what}.{detail}"
            said.add(run.detail)
        yield paint(text, "yellow" if run.exit_code else None)
    going = next((run for run in runs if run.has_pod), None)
    if readable := going or next((run for run in runs if run.state == "exited"), None):
        yield f"  For a log, run: {advice.command('logs', readable.address, '--pod', readable.id)}"
    if going:
        yield f"  To end a run, run: {advice.command('run', going.address, '--stop', '--pod', going.id)}"
    yield ""
