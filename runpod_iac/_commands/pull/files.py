"""Edits the stack's own files: in memory first, and then on disk in their own encoding."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from runpod_iac._commands.pull.diffs import unified_diff
from runpod_iac._commands.pull.editing import Edit, Editor, parsed, value_at, with_edits
from runpod_iac._errors import RpctlError
from runpod_iac._files import display_path, write_atomically
from runpod_iac._stack.loader import read
from runpod_iac._stack.read.overlay import Table
from runpod_iac._text import exact_encoding
from runpod_iac._toml.scanning import BOM, LINE_END, Keys


class File:
    """One file as it was read, and its text after the edits."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = display_path(path)
        self.data = self.on_disk()
        self.before = self.text = self.data.decode(exact_encoding(self.data), errors="replace")

    def on_disk(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError as error:
            raise RpctlError(
                f"Couldn't read {self.name}: {error.strerror}", "Check the file, and pull again."
            ) from None

    def diff(self) -> Iterator[str]:
        before, after = (LINE_END.split(text.removeprefix(BOM).rstrip("\r\n")) for text in (self.before, self.text))
        return unified_diff(before, after, self.name)


class StackFiles:
    """The stack file and what it includes. A module's file may be shared with other stacks, so it is never edited."""

    def __init__(self, path: Path) -> None:
        if os.path.exists(path) and not os.path.isfile(path):
            raise RpctlError(
                f"{display_path(path)} is not a regular file, so it cannot be edited.", "Give one with -f."
            )
        self._files = [File(each) for each in read(path)[0].paths]
        # The document is read after the bytes, so that `save` notices a change that was made in between.
        self.document = read(path)[1]

    @property
    def changed(self) -> list[File]:
        return [file for file in self._files if file.text != file.before]

    def edit(self, edits: Iterable[Edit], glob: str | None) -> Table:
        """Make each edit in the file that has its table, and return the document that the new texts give.

        A copy of the stage `glob` goes into the same file as the original, because paths are relative to their file.
        """
        editors = [Editor(file.before) for file in self._files]
        shares: dict[Editor, list[Edit]] = {each: [] for each in editors}
        for edit in edits:
            places = [edit.keys, *([(edit.keys[0], glob, *edit.keys[2:])] if glob else [])]
            shares[max(editors, key=lambda each: max(_depth_in(each, place) for place in places))].append(edit)
        for editor, share in shares.items():
            editor.make(share)
        found: list[Edit] = []
        for file, editor in zip(self._files, editors, strict=True):
            file.text = editor.text
            found += _differences(parsed(file.before), editor.document, ())
        return with_edits(self.document, found)

    def save(self) -> None:
        for file in self._files:
            if file.on_disk() != file.data:
                raise RpctlError(f"{file.name} changed during the pull, so nothing was written.", "Pull again.")
        for file in self.changed:
            try:
                # Replacing a file needs no permission on the file, so check first that it is not read-only.
                file.path.open("ab").close()
                write_atomically(file.path, file.text.encode(exact_encoding(file.data)))
            except OSError as error:
                self._restore()
                remedy = "Nothing was changed. Make it and its folder writable, and pull again."
                raise RpctlError(f"Couldn't write {file.name}: {error.strerror}", remedy) from None

    def _restore(self) -> None:
        for file in self.changed:
            with suppress(OSError):
                if file.path.read_bytes() == file.text.encode(exact_encoding(file.data)):
                    write_atomically(file.path, file.data)


def _depth_in(editor: Editor, keys: Keys) -> int:
    """Count how many of the leading keys exist in the editor's document."""
    return sum(value_at(editor.document, keys[: at + 1]) is not None for at in range(len(keys)))


def _differences(old: Any, new: Any, keys: Keys) -> Iterator[Edit]:
    """Yield the edits that turn `old` into `new`, key by key, because another file may add to the same table."""
    if isinstance(new, dict) and (isinstance(old, dict) or (old is None and new)):
        for key in (old or {}) | new:
            yield from _differences((old or {}).get(key), new.get(key), (*keys, key))
    elif isinstance(old, dict) and new is None and len(keys) < (4 if keys[0] == "stage" else 2):
        for key in old:
            yield from _differences(old[key], None, (*keys, key))
    elif repr(old) != repr(new):
        yield Edit(keys, new)
