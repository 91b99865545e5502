"""Finding and reading the files of modules. Each is read once, however often it is called."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from runpod_iac._files import display_path
from runpod_iac._kinds.field_types.scalars import BadValueError, describe
from runpod_iac._stack import limits
from runpod_iac._stack.model import SavedModule
from runpod_iac._stack.read.overlay import Table
from runpod_iac._stack.read.sources import REMOTE_SOURCE, Sources

MODULE_FILE = "module.toml"


class ModuleFile(Struct, frozen=True):
    """The file of a module, read and not yet checked."""

    name: str
    """Its path, relative to the stack file."""
    sources: Sources
    document: Table
    identity: str
    """The real path, which is the same however the file was reached. It is used to find cycles."""

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.name)


class ModuleFiles:
    """The module files of one load. A saved plan brings its own copies, so it needs none on disk."""

    def __init__(self, folder: Path, saved: Mapping[str, SavedModule]) -> None:
        self.used: dict[str, SavedModule] = {}
        """The files that were used, by the path that was asked for, relative to the stack file."""
        self.paths: list[Path] = []
        """Every file that was read or looked for."""
        self._folder = folder
        self._saved = saved
        self._files: dict[str, ModuleFile] = {}
        self._bytes = 0

    @property
    def files(self) -> list[ModuleFile]:
        return list(self._files.values())

    def read(self, folder: str, source: str) -> ModuleFile:
        """`folder` is that of the calling file. Raises BadValueError, or StackError for a file that is not TOML."""
        if REMOTE_SOURCE.match(source):
            remedy = "Keep a copy in the repository, for example as a git submodule, and give its path."
            raise BadValueError("a module is a file or a folder, and rpctl downloads none", remedy)
        asked = posixpath.normpath(posixpath.join(folder, source.replace("\\", "/")))
        if asked not in self._files:
            self._files[asked] = file = self._from_copy(asked) if asked in self._saved else self._from_disk(asked)
            self.used[asked] = SavedModule(file.name, file.document)
        return self._files[asked]

    def _from_copy(self, asked: str) -> ModuleFile:
        name, document = self._saved[asked]
        return ModuleFile(name, Sources(name), document, name)

    def _from_disk(self, asked: str) -> ModuleFile:
        name = posixpath.normpath(f"{asked}/{MODULE_FILE}") if os.path.isdir(self._folder / asked) else asked
        self.paths.append(path := self._folder / name)
        if not os.path.isfile(path):
            remedy = f"Name a .toml file, or a folder with a {MODULE_FILE}, relative to the file that calls it."
            raise BadValueError(f"there is no file {describe(name)}", remedy)
        sources = Sources(display_path(path))
        document = sources.read_alone(path)
        self._bytes += os.path.getsize(path)
        limits.enforce(self._bytes, limits.STACK_BYTES, "bytes of modules")
        return ModuleFile(name, sources, document, os.path.realpath(path))
