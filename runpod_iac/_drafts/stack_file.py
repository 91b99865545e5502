"""Appends tables to the stack file, and keeps every byte that is there."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._drafts import toml_text
from runpod_iac._errors import RpctlError
from runpod_iac._files import display_path, write_atomically
from runpod_iac._kinds import KINDS
from runpod_iac._stack import limits
from runpod_iac._stack.loader import Inputs, load, load_snapshot
from runpod_iac._stack.model import DEFAULT_STAGE, Snapshot
from runpod_iac._stack.read.files import parse_toml, read_text
from runpod_iac._stack.read.overlay import Table, matching_stage
from runpod_iac._stack.read.sources import Sources
from runpod_iac._stack.resources.naming import stack_name_for
from runpod_iac._text import exact_encoding


class StackFile:
    """The stack file that an import adds tables to."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self._path = inputs.path
        self.name = display_path(self._path)
        self._stage = inputs.stage or DEFAULT_STAGE
        self._bytes = self._read()
        self._text = "" if self._bytes is None else read_text(self._path, limits.STACK_BYTES)
        self._document = {} if self._bytes is None else Sources(self.name).read(self._path)
        self._heading = "" if self._document else toml_text.heading(stack_name_for(self._path), self._stage)
        if self._heading:
            self.stack = load_snapshot(inputs, Snapshot(self.document_with(""), {}), self.name)
        else:
            self.stack = load(inputs)

    def _read(self) -> bytes | None:
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise RpctlError(f"Couldn't read {self.name}: {error.strerror}", "Check the path given with -f.") from None

    def addresses(self) -> set[Address]:
        """Return the addresses that a new table would clash with, or that a stage would lay over it."""
        stages = self._document.get("stage", {})
        overlays = stages.values() if self._stage == DEFAULT_STAGE else [stages.get(self._stage, {})]
        return addresses_in([self._document, *overlays])

    def document_with(self, tables: str) -> Table:
        return _joined(self._document, parse_toml(self._heading + tables))

    def refuse_unless_appendable(self, tables: str) -> None:
        stages = self._document.get("stage", {})
        if self._stage not in [DEFAULT_STAGE, *stages] and (glob := matching_stage(self._stage, stages)):
            raise RpctlError(
                f'A table for the stage {self._stage} alone would take the place of [stage."{glob}"].',
                f"Declare it yourself, then run {advice.quoted('import', 'ADDR', 'ID')}, which only binds it.",
            )
        try:
            parse_toml(self._text + self._addition(tables))
        except ValueError:
            raise RpctlError(
                f"Tables cannot be appended to {self.name}, as it declares their kind or stage as an inline table.",
                "Write that one with [headers], and import again.",
            ) from None

    def _addition(self, tables: str) -> str:
        gap = "\n" if self._text and not self._text.endswith("\n") else ""
        return gap + ("\n" if self._text and self._heading else "") + self._heading + tables

    def append(self, tables: str) -> None:
        if self._read() != self._bytes:
            raise RpctlError(f"{self.name} changed during the import, so nothing was written.", "Import again.")
        self._write((self._bytes or b"") + _encoded_like(self._bytes or b"", self._addition(tables)))

    def restore(self) -> None:
        if self._bytes is None:
            self._path.unlink(missing_ok=True)
        else:
            self._write(self._bytes)

    def _write(self, data: bytes) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, data)
        except OSError as error:
            remedy = "Nothing was recorded. Make it writable, and import again."
            raise RpctlError(f"Couldn't write {self.name}: {error.strerror}", remedy) from None


def _joined(base: Table, more: Table) -> Table:
    joined: dict[str, Any] = dict(base)
    for key, value in more.items():
        joined[key] = _joined(base[key], value) if isinstance(base.get(key), dict) else value
    return joined


def addresses_in(sections: Iterable[Table]) -> set[Address]:
    """Return the address of each resource table in these sections, which are whole documents or stages."""
    texts = (f"{kind}.{key}" for section in sections for kind in KINDS for key in section.get(kind, {}))
    return {address for text in texts if (address := Address.parse(text))}


def _encoded_like(data: bytes, text: str) -> bytes:
    encoding = exact_encoding(data)
    return text.replace("\n", "\r\n" if "\r\n".encode(encoding) in data else "\n").encode(encoding)
