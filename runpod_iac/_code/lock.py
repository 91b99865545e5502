"""FILESTEM.lock: the pins and the default image for each set of requirements, and the commit of each model.

An entry is found by its request, so resources and stages with the same requirements get the same pins. `used_by`
only tells when an entry may be dropped.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli
from msgspec import Struct
from msgspec.structs import asdict, fields

from runpod_iac import _advice as advice
from runpod_iac._code.ignoring import LOCK_HEADER
from runpod_iac._code.spec import CodeError
from runpod_iac._files import display_path, write_atomically
from runpod_iac._structs import evolve
from runpod_iac._text import decode, encoding_of
from runpod_iac._version import __version__

_VERSION = 2
_HEADER = f"{LOCK_HEADER} Commit this file, and do not edit it.\n"


class Request(Struct, frozen=True):
    """Everything that decides the pins, apart from the index and the date."""

    python: str
    target: str
    """`cpu` or `gpu` for a default image. For the user's image, `image` and the torch version in its tag."""
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    """Each is a package's name, a space and its entry in [tool.uv.sources]."""
    settings: str = ""
    """A digest of whatever else uv reads, such as overrides and a uv.lock."""
    archives: str = ""
    """A digest of the wheels and source distributions in the code's folder."""


class Entry(Struct):
    """A request and its result."""

    request: Request
    used_by: tuple[str, ...] = ()
    """Each is a stage, a space and an address."""
    image: str = ""
    sdk: str = ""
    notes: tuple[str, ...] = ()
    """Sentences for the user, each of which starts with a package's name and version."""
    install_options: tuple[str, ...] = ()
    """The options that the worker needs. An index that pins are tied to is named in those pins instead."""
    from_image: tuple[str, ...] = ()
    install: tuple[str, ...] = ()


class PinnedWeights(Struct, frozen=True):
    """One item of `weights`, and what the hub said about it."""

    repo: str
    revision: str
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    commit: str
    size: int
    needs_token: bool
    large_files: Mapping[str, int]
    """Their sizes by the start of their hash."""
    is_given: bool = False
    """The stack names the commit itself."""
    used_by: tuple[str, ...] = ()

    @property
    def request(self) -> tuple[str, str, tuple[str, ...], tuple[str, ...], str]:
        return self.repo, self.revision, self.include, self.exclude, self.commit if self.is_given else ""


def lock_path(stack_path: Path) -> Path:
    return stack_path.with_name(f"{stack_path.stem}.lock")


class Lock(Struct):
    """The entries of one lock file."""

    path: Path
    entries: list[Entry] = []
    weights: list[PinnedWeights] = []

    @classmethod
    def read(cls, path: Path, *, may_be_damaged: bool = False) -> Lock:
        try:
            data = path.read_bytes() if os.path.isfile(path) else b""
        except OSError as error:
            raise _error(path, f"couldn't read it: {error.strerror}", "Check its permissions.") from None
        if not data.strip():
            return cls(path)
        if LOCK_HEADER not in data.decode(encoding_of(data), "replace"):
            raise _error(
                path, "rpctl keeps its pins here, but did not write this file", "Rename it, or the stack file."
            )
        try:
            document = tomli.loads(decode(data))
            if document["version"] > _VERSION:
                writer = f"rpctl {document['written_by']}" if "written_by" in document else "a newer rpctl"
                raise _error(path, f"{writer} wrote it", "Upgrade rpctl. The file was left as it is.")
            entries = [_entry(table) for table in document.get("pins", ())]
            if document["version"] == 1:
                entries = [evolve(entry, install_options=entry.request.options) for entry in entries]
            return cls(path, entries, [_weights(table) for table in document.get("weights", ())])
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            if may_be_damaged:
                return cls(path)
            remedy = f"Restore it from version control, or write a new one with {advice.quoted('lock', '--upgrade')}."
            raise _error(path, "it is damaged, or has a merge conflict", remedy) from None

    def find(self, request: Request) -> Entry | None:
        # Version 1 recorded no archives, and its entries stay valid.
        fitting = (request, evolve(request, archives=""))
        return next((entry for each in fitting for entry in self.entries if entry.request == each), None)

    def use(self, entry: Entry, user: str) -> None:
        """Add the entry, replacing any for the same request, and remove the user from all other entries."""
        earlier = next((each for each in self.entries if each.request == entry.request), None)
        users = {user, *(earlier.used_by if earlier else ())}
        self.entries = [each for each in self.entries if each is not earlier]
        self.drop([user])
        entry.used_by = tuple(sorted(users))
        self.entries.append(entry)

    def drop(self, users: Collection[str]) -> None:
        for entry in self.entries:
            entry.used_by = tuple(user for user in entry.used_by if user not in users)
        self.entries = [entry for entry in self.entries if entry.used_by]

    def use_weights(self, used: Mapping[str, Sequence[PinnedWeights]], is_lasting: Callable[[str], bool]) -> None:
        """Give each user these entries and no others. Once a lasting user keeps an entry, the others are not named."""
        entries = {each.request: each for each in self.weights}
        users = {each.request: set(each.used_by) - used.keys() for each in self.weights}
        for user, pins in used.items():
            for each in pins:
                entries[each.request] = each
                users.setdefault(each.request, set()).add(user)
        self.weights = [
            evolve(each, used_by=tuple(sorted(set(filter(is_lasting, users[request])) or users[request])))
            for request, each in sorted(entries.items())
            if users[request]
        ]

    def write(self) -> None:
        from runpod_iac._toml.writing import assignment

        text = f"{_HEADER}version = {_VERSION}\n{assignment('written_by', __version__)}\n"
        for entry in sorted(self.entries, key=lambda entry: entry.used_by):
            table = {"used_by": entry.used_by} | asdict(entry.request) | asdict(entry)
            lines = (f"{assignment(key, value)}\n" for key, value in table.items() if value and key != "request")
            text += "\n[[pins]]\n" + "".join(lines)
        for pinned in self.weights:
            large_files = [f"{name} {size}" for name, size in pinned.large_files.items()]
            table = {"used_by": pinned.used_by} | asdict(pinned) | {"large_files": large_files}
            text += "\n[[weights]]\n" + "".join(f"{assignment(key, value)}\n" for key, value in table.items() if value)
        try:
            write_atomically(self.path, text.encode())
        except OSError as error:
            remedy = f"Run {advice.quoted('lock')} where the folder is writable, and commit the file."
            raise _error(self.path, f"it is out of date and couldn't be written: {error.strerror}", remedy) from None


def _entry(table: dict[str, Any]) -> Entry:
    def values(model: type[Struct]) -> dict[str, Any]:
        found = {
            each.name: _checked(table[each.name], each.default == ()) for each in fields(model) if each.name in table
        }
        return {name: value for name, value in found.items() if name != "request"}

    entry = Entry(Request(**values(Request)), **values(Entry))
    if not all(pin[:1].isalnum() for pin in entry.install + entry.from_image):
        raise ValueError("not a pin")
    if entry.request.target in ("cpu", "gpu") and not entry.image:
        raise ValueError("no image")
    return entry


def _weights(table: dict[str, Any]) -> PinnedWeights:
    def texts(key: str) -> tuple[str, ...]:
        return tuple(_checked(table.get(key, []), is_list=True))

    size, is_given, needs_token = table.get("size", 0), table.get("is_given", False), table.get("needs_token", False)
    large_files = {name: int(size) for name, size in map(str.split, texts("large_files"))}
    if not (re.fullmatch(r"[0-9a-f]{40}", table["commit"]) and {type(is_given), type(needs_token)} == {bool}):
        raise ValueError("not a pin")
    if not all(type(each) is int and 0 <= each < 1 << 63 for each in (size, *large_files.values())):
        raise ValueError("not a size")
    repo, revision = (_checked(table[key], is_list=False) for key in ("repo", "revision"))
    patterns = texts("include"), texts("exclude")
    return PinnedWeights(
        repo, revision, *patterns, table["commit"], size, needs_token, large_files, is_given, texts("used_by")
    )


def _checked(value: Any, is_list: bool) -> Any:
    items = value if is_list else [value]
    if not isinstance(items, list) or not all(isinstance(item, str) and "\n" not in item for item in items):
        raise TypeError("not text")
    return tuple(items) if is_list else value


def _error(path: Path, message: str, remedy: str) -> CodeError:
    return CodeError("requirements", message, remedy, display_path(path))
