"""Moving records from one state to another, so that their hashes stay valid there."""

from __future__ import annotations

from collections.abc import Iterable

from runpod_iac._address import Address
from runpod_iac._errors import RpctlError
from runpod_iac._state.document import Hashes, Record, State
from runpod_iac._state.hashes import with_salt
from runpod_iac._structs import evolve


def transfer(source: State, target: State, addresses: Iterable[Address]) -> None:
    """Move records between the two states in memory. If their accounts differ, it raises and changes neither."""
    is_one_account = source.account == target.account or (
        source.organization and source.organization == target.organization
    )
    if target.is_empty:
        target.account, target.organization = source.account, source.organization
    elif not (is_one_account or None in (source.account, target.account)):
        raise RpctlError("The two states belong to different accounts.", "Runpod cannot move an object between them.")
    addresses = list(addresses)
    needed = {each for address in addresses for each in source.resources[address].dependencies}
    if source.borrowed and not needed <= source.resources.keys():
        # A moved object uses something `existing`, whose name must keep standing for the same id. The next apply of
        # the target drops the names that its file does not use.
        target.borrowed = source.borrowed | (target.borrowed or {})
    target.salts = source.salts | target.salts
    for address in addresses:
        target.resources[address] = _for_another_state(source.resources.pop(address), source.salt)


def _for_another_state(record: Record, salt: str) -> Record:
    fields = {path: Hashes(*(with_salt(digest, salt) for digest in pair)) for path, pair in record.fields.items()}
    earlier = {path: [with_salt(each, salt) for each in found] for path, found in record.earlier_secrets.items()}
    # The target did not create the object, so no rollback there may delete it.
    return evolve(record, fields=fields, earlier_secrets=earlier, created=None, is_unclaimed=True, moved_back_from=None)
