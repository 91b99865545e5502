"""Putting a bundle on a volume, and taking it off again.

A file is named by its digest, so an upload changes nothing that runs. The release is the write that follows it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from runpod_iac._address import Address
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.volume_files import VolumeFile, VolumeFiles
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.leftovers import explain
from runpod_iac._apply.transaction import Step, Transaction
from runpod_iac._events import Event
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.code import volume_file
from runpod_iac._plan.operations import Upload
from runpod_iac._polling import Poller
from runpod_iac._state.document import Uploaded

_NEW_VOLUME_SECONDS = 30
"""How long the gateway may take to learn of a new volume."""


class UploadStep(Step):
    """Uploads a bundle. The state names the file first, so that a later run can remove what a crash leaves behind."""

    action = "upload"
    verb = "upload the code of"

    def __init__(
        self,
        transaction: Transaction,
        journal: Journal,
        volumes: VolumeFiles,
        operation: Upload,
        live: Mapping[Address, Live | None],
        is_in_use: Callable[[], bool],
    ) -> None:
        """`live` has the volume by the time the step runs.

        `is_in_use` is called after the bundle's users are undone.
        """
        super().__init__(transaction, operation.address)
        self._journal = journal
        self._volumes = volumes
        self._operation = operation
        self._live = live
        self._is_in_use = is_in_use
        self._uploaded: Uploaded | None = None
        self._is_in_doubt = False

    def do(self) -> None:
        volume, archive = self._live[self._operation.volume], self._operation.bundle.archive
        assert volume
        file = volume_file(volume, self._operation.key)
        self._uploaded = Uploaded(*file, len(archive))
        self._journal.announce_upload(self._uploaded)
        self._is_in_doubt = True
        self._put(file, archive, is_new=volume.id not in {each.record.id for each in self._journal.start.entries()})
        self._is_in_doubt = False

    def _put(self, file: VolumeFile, archive: bytes, *, is_new: bool) -> None:
        api = self.transaction.api
        for is_last in Poller(api, _NEW_VOLUME_SECONDS if is_new else 0):
            try:
                return self._volumes.put(api, file, archive)
            except ApiError as error:
                if is_last or error.status not in (403, 404):
                    self._is_in_doubt = isinstance(error, UnclearError)
                    raise
        return None

    def undo(self) -> None:
        digest, uploaded = self._operation.bundle.digest, self._uploaded
        is_of_a_revision = any(digest in revision.bundles for revision in self._journal.start.history)
        if not uploaded or is_of_a_revision or self._is_in_use():
            return
        try:
            self._volumes.delete(self.transaction.api.stopped_by(None), VolumeFile(*uploaded.place))
        except Exception as error:
            reason = explain(error, self.transaction.api)[0]
            message = f"Its new code may stay on {self._operation.volume} until a later apply removes it: {reason}"
            self.transaction.tell(Event("note", str(self.address), message=message))
            return
        # An upload that got no answer may still arrive, so the state goes on naming its file.
        if not self._is_in_doubt:
            self._journal.forget_upload(uploaded)
