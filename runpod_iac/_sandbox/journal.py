"""An account on disk: a snapshot, and a journal of the changes since. The caller holds the folder's lock."""

from __future__ import annotations

import json
import os
import secrets
from pathlib import Path

from runpod_iac._sandbox.account import Account, Change

_FORMAT = 1


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.tmp")
    with open(draft, "wb", opener=_owner_only) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)


class Journal:
    """The journal's first line is a random mark that changes with each snapshot. Each later line is one request."""

    def __init__(self, folder: Path) -> None:
        self._snapshot = folder / "account.json"
        self._log = folder / "account.journal"
        self._mark: bytes | None = None
        self._read_to = 0

    def catch_up(self, account: Account) -> Account:
        """Return the account with the changes that other processes have made."""
        if not (self._snapshot.exists() and self._log.exists()):
            account = self._read_snapshot() if self._snapshot.exists() else Account()
            self._write_snapshot(account)
            return account
        with self._log.open("rb") as log:
            mark = log.readline()
            if mark != self._mark:
                account, self._read_to = self._read_snapshot(), len(mark)
            log.seek(self._read_to)
            for line in log:
                if line.endswith(b"\n"):  # Otherwise its writer was killed, and never acknowledged it.
                    for change in json.loads(line):
                        account.replay(*change)
                    self._read_to += len(line)
        self._mark = mark
        return account

    def append(self, changes: list[Change]) -> None:
        line = json.dumps(changes, separators=(",", ":")).encode() + b"\n"
        with self._log.open("r+b") as log:
            log.truncate(self._read_to)
            log.seek(self._read_to)
            log.write(line)
        self._read_to += len(line)

    def compact(self, account: Account) -> None:
        if self._read_to > len(self._mark or b""):
            self._write_snapshot(account)

    def forget(self) -> None:
        """Read everything again next time, because memory may now differ from the disk."""
        self._mark = None

    def _read_snapshot(self) -> Account:
        document, account = json.loads(self._snapshot.read_bytes()), Account()
        if document["format"] != _FORMAT:
            raise ValueError("written by another version of rpctl")
        for change in document["rows"]:
            account.replay(*change)
        return account

    def _write_snapshot(self, account: Account) -> None:
        # A kill between the two writes is harmless. Changes hold whole rows, so replaying the old journal gives the
        # same account.
        _replace(self._snapshot, json.dumps({"format": _FORMAT, "rows": account.everything()}).encode())
        mark = f"{secrets.token_hex(8)}\n".encode()
        _replace(self._log, mark)
        self._mark, self._read_to = mark, len(mark)
