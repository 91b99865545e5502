"""Finds the volume that an argument names, and opens it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._api.gateway import listing
from runpod_iac._api.gateway.access import DATA_CENTERS, no_gateway
from runpod_iac._api.gateway.bucket import Bucket
from runpod_iac._api.gateway.entry import Entry
from runpod_iac._api.volume_files import VolumeFile
from runpod_iac._commands.volume_files.arguments import KINDS, Remote
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.volume_files import volume_files
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.volume import data_center_of
from runpod_iac._stack.model import Stack
from runpod_iac._workloads.lookup import find, known_address

# Runpod advises this many for transfers.
_ATTEMPTS = 10
_MOUNTS = ("workspace/", "runpod-volume/")


class Volume(NamedTuple):
    """A deployed network volume."""

    address: str
    bucket: Bucket
    capacity: int
    """In bytes, by the larger meaning of a gigabyte."""

    def name_of(self, key: str) -> str:
        return f"{self.address}:{key}"

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """The gateway's errors do not say which volume they are about."""
        try:
            yield
        except ApiError as error:
            raise RpctlError(f"{self.address}: {error.message}.", error.remedy) from None

    def find(self, asked: Remote) -> Entry:
        if not (entry := listing.find(self.bucket, asked.key)):
            remedy = f"{advice.quoted('ls', self.address)} shows what the volume holds."
            if f"{asked.key}/".startswith(_MOUNTS):
                remedy = f"A path starts at the top of the volume, so leave out where it is mounted. {remedy}"
            raise RpctlError(f"There is no {self.name_of(asked.key)}.", remedy)
        if asked.typed.must_be_folder and not entry.is_folder:
            raise RpctlError(f"{self.name_of(asked.key)} is not a folder.", "Leave out the slash at its end.")
        return entry

    def listing(self, asked: Remote, *, recursive: bool) -> list[Entry]:
        """What a folder holds, or the one file. Paths are from the top of the volume."""
        if not (entry := self.find(asked)).is_folder:
            return [entry]
        entries = listing.entries(self.bucket, asked.key, recursive=recursive)
        return [each._replace(path=joined(asked.key, each.path)) for each in entries]


def joined(*keys: str) -> str:
    return "/".join(filter(None, keys))


def open_volume(session: Session, stack: Stack, api: Api, typed: str) -> Volume:
    ledger = session.ledger(stack)
    address = known_address(typed, stack, ledger.state, KINDS)
    if address.kind != "volume":
        raise RpctlError(
            f"{address} is a global volume, and Runpod's S3 gateway serves only network volumes.",
            "Reach its files from a pod that mounts it.",
        )
    live = find(api, stack, ledger, address, KINDS).live
    files, data_center = volume_files(session), data_center_of(live)
    try:
        files.ensure_usable()
    except RpctlError as error:
        # A key would not help there, so nobody is sent to make one.
        reason = error if data_center in DATA_CENTERS else no_gateway(data_center)
        raise RpctlError(f"{address}: {reason.message}.", reason.remedy) from None
    bucket = files.bucket(api, VolumeFile(live.id, data_center, ""), _ATTEMPTS)
    return Volume(address, bucket, int(live.values.get("size") or 0) * 2**30)
