"""Finds the runs of a task, and reads what those that have ended left on its volume."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._api.log_events import LogLine
from runpod_iac._api.logs import CONTAINER, MAX_LINES, pod_logs, recent_lines
from runpod_iac._api.volume_files import VolumeFile
from runpod_iac._apply.tasks.output import Output
from runpod_iac._apply.tasks.wrapper import KEPT_FOLDER, token_of
from runpod_iac._deploy.planning import read_context
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.volume_files import volume_files
from runpod_iac._errors import RpctlError, StoppedError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.code import volume_file
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import Entry
from runpod_iac._state.ledger import Ledger
from runpod_iac._wording import listed
from runpod_iac._workloads.lookup import find

_EXIT_FILE = re.compile(rb"(\w++) ([0-9]{1,9})?\s*+")
_LINES_TO_SEARCH = 20
_SAVE_IT = "Have the function write its data to a volume, and return the path."


class Run(NamedTuple):
    """One run of a task. It is known by the id of its pod."""

    id: str
    live: Live | None
    """None once the pod is gone."""
    began: int = 0
    """In seconds since the epoch, if that is known."""


class Kept(NamedTuple):
    """What the wrapper noted of a run, and where."""

    stem: VolumeFile
    token: str
    exit_code: int | None
    """None if the pod was removed while the command ran."""


class Known(NamedTuple):
    """What a command has read already, so that a stage with many tasks needs no request for each."""

    runs: Sequence[tuple[Entry, Live | None]]
    """Those that the state names, and those that an unfinished run has started."""
    volumes: Mapping[Address, Live]


class Runs:
    """The runs of one task in one stage."""

    def __init__(
        self, session: Session, api: Api, stack: Stack, ledger: Ledger, address: Address, known: Known | None = None
    ) -> None:
        self.address = address
        self._known = known
        self._api, self._stack, self._ledger = api, stack, ledger
        self._files = volume_files(session)
        task = stack.tasks.get(address)
        self.volumes = sorted(at for at in (task.needs if task else ledger.state.resources) if at.kind == "volume")

    @cached_property
    def _recorded(self) -> list[Run]:
        """The runs whose end no command has recorded yet, newest first."""
        found = self._known.runs if self._known else self._read_runs()
        own = ((entry.record, live) for entry, live in found if entry.address == self.address)
        return [*reversed({record.id: Run(record.id, live, record.created or 0) for record, live in own}.values())]

    def _read_runs(self) -> list[tuple[Entry, Live | None]]:
        stored = self._ledger.state
        entries = stored.tasks
        if any(intent.action == "create" and intent.address == self.address for intent in stored.pending):
            entries = [*entries, *read_context(self._api, self._stack, self._ledger, ()).state.tasks]
        own = {entry.record.id: entry for entry in entries if entry.address == self.address}
        return [(entry, kind_of(self.address).get(self._api, id)) for id, entry in own.items()]

    def with_pods(self) -> list[Run]:
        return [run for run in self._recorded if run.live]

    def newest_first(self) -> list[Run]:
        former = (each for each in reversed(self._ledger.state.former) if each.address == self.address)
        runs = [*self._recorded, *(Run(each.id, None, each.created or 0) for each in former)]
        return sorted(runs, key=lambda run: -run.began)

    def exit_code_in_log(self, run: Run) -> int | None:
        """A pod stays for a while after its command has ended, and then only its log tells."""
        assert run.live
        output = Output(token_of(run.live.values))
        for line in recent_lines(self._api, pod_logs(run.id), CONTAINER, _LINES_TO_SEARCH) or ():
            output.take(line)
        return output.exit_code

    def unfinished(self) -> list[Run]:
        return [run for run in self.with_pods() if self.exit_code_in_log(run) is None]

    def choose(self, pod_id: str | None) -> Run:
        """Return the run with this pod, or else the newest that is still going, or else the newest."""
        if not (runs := self.newest_first()):
            raise RpctlError(f"{self.address} is not running.", f"Start it with {advice.quoted('run', self.address)}.")
        if not pod_id and runs[1:]:
            runs = self.unfinished() or runs
        if found := next((run for run in runs if pod_id in (None, run.id)), None):
            return found
        remedy = f"Its newest runs had: {listed([run.id for run in runs])}."
        raise RpctlError(f"No run of {self.address} had the pod {pod_id}.", remedy)

    # What is on the volume

    @cached_property
    def _folders(self) -> list[VolumeFile]:
        self._files.ensure_usable()
        known = self._known.volumes if self._known else {}
        found = (known.get(at) or self._volume(at) for at in self.volumes)
        return [volume_file(live, KEPT_FOLDER) for live in found]

    def _volume(self, address: Address) -> Live:
        return find(self._api, self._stack, self._ledger, address, ("volume",)).live

    def kept(self, pod_id: str) -> Kept | None:
        """None if no volume has a note of this run. Raises if the volumes cannot be read."""
        for folder in self._folders if self.volumes else ():
            stem = folder._replace(key=f"{folder.key}/{pod_id}")
            if noted := _EXIT_FILE.fullmatch(self._read(stem, ".exit")):
                return Kept(stem, noted[1].decode(), int(noted[2]) if noted[2] else None)
        return None

    def _read(self, stem: VolumeFile, suffix: str) -> bytes:
        return self._files.read(self._api, stem._replace(key=stem.key + suffix)) or b""

    def kept_lines(self, kept: Kept) -> list[LogLine]:
        """The wrapper has masked only the secrets that it knew of, and only as they are written."""
        return _lines(self._read(kept.stem, ".old") + self._read(kept.stem, ".log"))

    def result(self, run: Run, output: Output) -> Any:
        """Return what the function of a run that succeeded returned. `output` has the log that was read so far."""
        result = output.result
        if run.live and not (result.is_whole() or result.is_too_large_for_a_log):
            for line in recent_lines(self._api, pod_logs(run.id), CONTAINER, MAX_LINES) or ():
                output.take(line)
        if result.is_whole():
            return result.value
        what = f"The result of {self.address} " + (
            "is too large for its log" if result.is_too_large_for_a_log else "is not whole in its log"
        )
        try:
            for line in self._kept_result(run.id):
                output.take(line)
        except StoppedError:
            raise
        except RpctlError as error:
            again = advice.quoted("logs", self.address, "--result", "--pod", run.id)
            message = f"{what}, and the copy on its volume cannot be read: {error.message.rstrip('.')}."
            raise RpctlError(message, f"{error.remedy} Then run {again}.") from None
        if result.is_whole():
            return result.value
        if not result.has_begun:
            remedy = "Only a `function` that returns has one. See the log."
            raise RpctlError(f"{self.address} exited with 0, but left no result.", remedy)
        raise RpctlError(f"{what}, and no volume has a whole copy.", _SAVE_IT)

    def _kept_result(self, pod_id: str) -> Iterator[LogLine]:
        if kept := self.kept(pod_id):
            yield from _lines(self._read(kept.stem, ".result"))


def _lines(data: bytes) -> list[LogLine]:
    texts = data.decode(errors="replace").removesuffix("\n").split("\n") if data else []
    return [LogLine("", "", CONTAINER, text) for text in texts]
