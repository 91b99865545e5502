"""Planning code: whether it can be sent, which files it changes, and what must first be uploaded to a volume."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from runpod_iac._address import Address
from runpod_iac._api.volume_files import VolumeFile
from runpod_iac._errors import RpctlError, StoppedError
from runpod_iac._kinds.field_types.code import Carrier, Code
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._kinds.shared.runs_code import RunsCode
from runpod_iac._kinds.volume import data_center_of
from runpod_iac._plan.code_hosts import host_findings, with_cuda_shown
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Create, FileChanges, Operation, Update, Upload
from runpod_iac._structs import evolve
from runpod_iac._wording import in_units

if TYPE_CHECKING:
    from runpod_iac._code.bundle import Bundle


def volume_file(volume: Live, key: str) -> VolumeFile:
    return VolumeFile(volume.id, data_center_of(volume), key)


def too_large(bundle: Bundle, path: str, room: int | None = None) -> Finding:
    from runpod_iac._code.carrier import MAX_SIZE_IN_ENV, encoded_size

    size, most = in_units(encoded_size(bundle.archive)), in_units(room or MAX_SIZE_IN_ENV)
    return Finding(
        path,
        f"the code comes to {size} when packed, and env holds {most}. The largest files are {bundle.largest()}",
        "Leave files out in .rpctlignore, or mount a volume and name it in `code_volume`.",
    )


class CodePlanner:
    """Completes the plan of each resource that has code. `planned` must include the volumes that they link to."""

    def __init__(self, context: Context, planned: Mapping[Address, Planned], remarks: Remarks) -> None:
        assert context.shipping
        self._shipping = context.shipping
        self._planned = planned
        self._remarks = remarks
        self._sizes = {(each.volume, each.key): each.size for each in context.state.uploads}
        self._is_there: dict[VolumeFile, bool] = {}

    def with_code(self, operations: Iterable[Operation]) -> list[Operation]:
        """The operations, with the changed files added to each write of code, followed by the uploads."""
        uploads = [upload for each in self._planned.values() if each.is_managed for upload in self.uploads(each)]
        return [
            *(self._with_files(each) if isinstance(each, Create | Update) else each for each in operations),
            *uploads,
        ]

    def uploads(self, planned: Planned) -> list[Upload]:
        """The uploads that one resource needs. If its code cannot be sent, this reports why."""
        kind, resource = planned.kind, planned.resource
        if not (isinstance(kind, RunsCode) and isinstance(code := planned.values.get(kind.code_field.path), Code)):
            return []
        path = kind.code_field.path
        is_written = planned.creates or path in planned.updates
        if is_written and not self._can_send(planned, code, path):
            return []
        if is_written or "image" in planned.updates:
            for finding in host_findings(planned, code, partial(self._live_bundle, planned)):
                self._remarks.report(resource, finding)
        carrier = code.carrier if is_written else planned.live and planned.live.values.get(path)
        if not (is_written or kind.code_field.type.same(code, carrier)):
            # The change is ignored. The history still keeps the bundle, so it must hold no secret.
            self._shipping.check(planned.address, self._remarks)
            return []
        if not (carrier and carrier.file):
            return []
        try:
            self._shipping.volumes.ensure_usable()
            missing = [at for at in kind.code_volumes(resource.links) if self._lacks(self._planned[at], code)]
        except StoppedError:
            raise
        except RpctlError as error:
            if is_written:
                self._remarks.refuse(resource, path, f"its code goes to a volume, but {error.message}", error.remedy)
            else:
                message = f"Its code was not looked for on its volume: {error.message}"
                self._remarks.report(resource, Finding(path, message, error.remedy, is_warning=True))
            return []
        if missing and not code.bundle:
            self._refuse_lost(planned, path)
        return [Upload(planned.address, at, code.key, code.bundle, not is_written) for at in missing if code.bundle]

    def _can_send(self, planned: Planned, code: Code, path: str) -> bool:
        if not code.bundle:
            self._refuse_lost(planned, path)
            return False
        self._shipping.check(planned.address, self._remarks)
        if not (code.fits_in_env or code.file):
            self._remarks.report(planned.resource, too_large(code.bundle, path, code.room_in_env))
            return False
        return True

    def _refuse_lost(self, planned: Planned, path: str) -> None:
        remedy = "Choose another revision, or check out its commit and apply that."
        self._remarks.refuse(planned.resource, path, "the history does not have its code of that time", remedy)

    def _lacks(self, volume: Planned, code: Code) -> bool:
        if volume.creates or not volume.live:
            return True
        file = volume_file(volume.live, code.key)
        if file not in self._is_there:
            size = self._shipping.volumes.size(self._shipping.api, file)
            # An upload that was cut short can leave part of a file.
            self._is_there[file] = size is not None and size in (-1, self._sizes.get((file.volume, file.key), size))
        return not self._is_there[file]

    def _with_files(self, write: Create | Update) -> Create | Update:
        planned = self._planned[write.address]
        fields = []
        for change in write.fields:
            code, files = planned.values.get(change.path), None
            if isinstance(code, Code) and code.bundle:
                live = planned.live.values.get(change.path) if planned.live else None
                files = self._file_changes(planned, code.bundle, live)
            fields.append(evolve(change, files=files) if files else change)
        return with_cuda_shown(evolve(write, fields=tuple(fields)), planned)

    def _live_bundle(self, planned: Planned) -> Bundle | None:
        """None if the code that is live cannot be read."""
        carrier: Carrier | None = planned.live.values.get(RunsCode.code_field.path) if planned.live else None
        with suppress(RpctlError):
            if carrier and carrier.release:
                return carrier.bundle() or self._shipping.kept(carrier.release.digest)
        return None

    def _file_changes(self, planned: Planned, now: Bundle, live: Carrier | None) -> FileChanges | None:
        """None if the code that is live cannot be read."""
        if live is None:
            return _with_setup(compare(None, now), None, now)
        if live.release and live.release.digest == now.digest:
            return FileChanges()
        before = self._live_bundle(planned)
        return _with_setup(compare(before, now), before, now) if before else None


def compare(before: Bundle | None, after: Bundle) -> FileChanges:
    old, new = before.files if before else {}, after.files
    old_pins, new_pins = set(_pins(before)), set(_pins(after))
    return FileChanges(
        added=sorted(new.keys() - old.keys()),
        changed=sorted(path for path in new.keys() & old.keys() if new[path] != old[path]),
        removed=sorted(old.keys() - new.keys()),
        pins_added=sorted(new_pins - old_pins),
        pins_removed=sorted(old_pins - new_pins),
    )


def _with_setup(changes: FileChanges, before: Bundle | None, after: Bundle) -> FileChanges:
    """Add `apt` and `setup`. Runpod has no such fields, so a plan shows them as parts of the code."""
    apt, setup = (set(before.apt), before.setup) if before else (set(), "")
    return changes._replace(
        apt_added=sorted(set(after.apt) - apt),
        apt_removed=sorted(apt - set(after.apt)),
        setup=(setup, after.setup) if setup != after.setup else None,
    )


def _pins(bundle: Bundle | None) -> Iterator[str]:
    if bundle:
        yield from (*bundle.pins.options, *bundle.pins.install, *bundle.pins.from_image)
