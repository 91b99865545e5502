"""Reads the files that `code` names.

Every file is read and hashed each time. That is fast enough, and unlike a cache of timestamps it cannot miss an edit.
"""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from runpod_iac._code import ignoring
from runpod_iac._code.bundle import BundleFile, in_units, name_largest
from runpod_iac._code.checkout import Checkout
from runpod_iac._code.credential_files import is_credential_file, is_env_file, is_named_as_secret
from runpod_iac._code.ignoring import GIT_IGNORE, OWN_IGNORE, Rules, SecretFiles
from runpod_iac._code.spec import CodeError, display
from runpod_iac._git import repository_root

MAX_BYTES = 200_000_000
MAX_FILES = 20_000
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_IS_CODE = re.compile(r"(\.py|(?<![^/])requirements[^/]*\.txt)\Z")
_QUOTED_NAME = re.compile(rb"""["'/]([^"'/\n]{1,255}+)(?=["'])""")
_LEAVE_OUT = f"name it in {OWN_IGNORE}"


class _Found(NamedTuple):
    """A file that no rule leaves out by its name."""

    path: str
    """The path in the bundle."""
    source: str
    """The path on disk."""
    is_asked_for: bool


class Walk:
    """One pass over a folder or a single file."""

    def __init__(
        self, code: Path, stack_path: Path, left_out: Collection[str], secret_files: Callable[[Path], SecretFiles]
    ) -> None:
        """`left_out` holds real paths. `secret_files` finds the secret files of a stack file."""
        self._code = code
        self._root = Path(os.path.realpath(code))
        self._stack_folder = Path(os.path.realpath(stack_path.parent))
        self._secret_files = secret_files
        self._secrets = secret_files(stack_path)
        self._left_out = {*left_out, *self._secrets.named}
        self._prefix = ""
        """The path to the code's folder from the highest folder whose ignore files count."""
        self.visited: list[str] = [str(code)]
        """The files and folders whose change could change the result."""
        self.asked_for: set[str] = set()
        """The files that .rpctlignore includes by their exact names. They are shipped whatever they hold."""

    def read(self) -> dict[str, BundleFile]:
        try:
            if not self._root.is_dir():
                return self._read(self._one_file(), self._root.parent)
            found = self._list()
            self.asked_for = {each.path for each in found if each.is_asked_for}
            files = self._read(found, self._root)
        except OSError as error:
            name = display(Path(error.filename or self._code))
            remedy = f"Check its permissions, or {_LEAVE_OUT}."
            raise CodeError("code", f"couldn't read {name}: {error.strerror}", remedy) from None
        if not files:
            remedy = f"Add your code to it, and check what {GIT_IGNORE} and {OWN_IGNORE} leave out."
            raise CodeError("code", f"{display(self._code)} has no files to deploy", remedy)
        return files

    def _one_file(self) -> list[_Found]:
        name = display(self._code)
        if not os.path.isfile(self._root):
            problem = "is not a file or a folder" if os.path.exists(self._root) else "does not exist"
            raise CodeError("code", f"{name} {problem}", "Give a path relative to the file that says `code`.")
        if ignoring.is_ignored_by_default(self._root.name) or str(self._root) in self._secrets.named:
            raise CodeError("code", f"{name} is a kind of file that is never deployed", "Name your code instead.")
        name = _normalized_name(self._code.name, self._code.parent)
        if Rules().entering(self._code.parent, "", (OWN_IGNORE,)).ask_for(name, name, is_folder=False):
            self.asked_for = {name}
        return [_Found(name, str(self._root), is_asked_for=True)]

    def _list(self) -> list[_Found]:
        found: list[_Found] = []
        root = str(self._root)
        waiting: list[tuple[str, str, Rules, tuple[str, ...]]] = [(root, "", self._rules_from_above(), (root,))]
        folders = 0
        while waiting:
            folder, start, rules, above = waiting.pop()
            folders += 1
            with os.scandir(folder) as listing:
                entries = list(listing)
            names = {_normalized_name(entry.name, folder): entry for entry in entries}
            if start and ignoring.is_made_by_a_tool(names):
                continue
            if len(names) < len(entries):
                message = f"two names in {display(Path(folder))} differ only in how their accents are encoded"
                raise CodeError("code", message, "Rename one of them.")
            self.visited += [folder, *(names[name].path for name in (GIT_IGNORE, OWN_IGNORE) if name in names)]
            rules = rules.entering(Path(folder), self._prefix + start, names)
            for name, source, is_folder, is_asked_for in self._kept(names, start, rules.narrowed(names)):
                if not is_folder:
                    found.append(_Found(start + name, source, is_asked_for))
                elif source in above:
                    message = f"{self._shown(start + name)} is a link to a folder that holds it"
                    raise CodeError("code", message, f"Remove the link, or {_LEAVE_OUT}.")
                else:
                    waiting.append((source, f"{start}{name}/", rules, (*above, source)))
            if max(len(found), folders) > MAX_FILES:
                raise _too_many(self._code, [each.path for each in found])
        return found

    def _kept(
        self, entries: dict[str, os.DirEntry[str]], start: str, rules: Rules
    ) -> Iterator[tuple[str, str, bool, bool]]:
        """Yield (name, real path, is a folder, was asked for) for each entry that is not left out."""
        for name, entry in sorted(entries.items()):
            is_link = entry.is_symlink()
            is_folder = os.path.isdir(entry.path) if is_link else entry.is_dir()
            path = self._prefix + start + name
            is_asked_for = bool(rules.own) and rules.ask_for(path, name, is_folder)
            if ignoring.is_ignored_by_default(name) and not is_asked_for:
                continue
            if entry.path in self._left_out or rules.ignore(path, name, is_folder):
                continue
            if is_link:
                if target := self._follow(entry.path, start + name):
                    yield name, target, is_folder, is_asked_for
            elif is_folder or entry.is_file():
                yield name, entry.path, is_folder, is_asked_for

    def _follow(self, link: str, path: str) -> str | None:
        """A link inside the folder is deployed as a copy, unless it leads to something like an env file."""
        target = Path(os.path.realpath(link))
        if not target.is_relative_to(self._root):
            message = f"{self._shown(path)} is a link out of the code's folder"
            raise CodeError("code", message, f"Copy what it points to into the folder, or {_LEAVE_OUT}.")
        if not os.path.exists(target):
            raise CodeError("code", f"{self._shown(path)} is a link to nothing", f"Remove it, or {_LEAVE_OUT}.")
        if str(target) in self._left_out or any(
            map(ignoring.is_ignored_by_default, target.relative_to(self._root).parts)
        ):
            return None
        return str(target) if target.is_dir() or target.is_file() else None

    def _rules_from_above(self) -> Rules:
        """Read the ignore files above the code, up to the repository's root or else up to the stack's folder."""
        top = repository_root(self._root) or self._stack_folder
        rules, folder = Rules(), top
        for name in self._root.relative_to(top).parts if self._root.is_relative_to(top) else ():
            rules = rules.entering(folder, self._prefix, (GIT_IGNORE, OWN_IGNORE))
            self.visited += [str(folder / GIT_IGNORE), str(folder / OWN_IGNORE)]
            composed = unicodedata.normalize("NFC", name)
            if rules.ignore(self._prefix + composed, composed, is_folder=True):
                # The stack asks for a folder that git ignores, such as a build's output. Git's rules end there.
                rules = Rules(own=rules.own)
            folder, self._prefix = folder / name, f"{self._prefix}{composed}/"
        return rules

    def _read(self, found: list[_Found], folder: Path) -> dict[str, BundleFile]:
        checkout = Checkout(folder)
        self.visited += [each.source for each in found]
        files, bytes_left, secrets = {}, MAX_BYTES, [self._secrets]
        for path, source, is_asked_for in found:
            try:
                data, mode = _read_file(source, bytes_left)
            except FileNotFoundError:
                continue  # An editor's temporary file can go away between the listing and the read.
            if data is None:
                raise _too_large(self._code, found)
            bytes_left -= len(data)
            is_rpctl_file = ignoring.is_rpctl_file(path, data)
            if is_rpctl_file and path.endswith(".toml"):
                secrets.append(self._secret_files(Path(source)))
            if is_asked_for or not (is_rpctl_file or self._holds_credentials(path, source, data)):
                files[path] = BundleFile.of(*checkout.as_committed(path, data, mode))
        return _without_secret_files(secrets, files, [each for each in found if not each.is_asked_for])

    def _holds_credentials(self, path: str, source: str, data: bytes) -> bool:
        if is_named_as_secret(path, data) or is_env_file(path, data, self._secrets.variables, self._secrets.stages):
            return True
        # A link has two names, and either of them may show that it holds credentials.
        names = {path, source.removeprefix(str(self._root.parent)).replace(os.sep, "/")}
        return ignoring.is_private_key(path, data) or any(is_credential_file(name, data) for name in names)

    def _shown(self, path: str) -> str:
        return display(self._code / path)


def _without_secret_files(
    secrets: list[SecretFiles], files: dict[str, BundleFile], found: list[_Found]
) -> dict[str, BundleFile]:
    """Remove the secret files of this stack, and of any other stack whose file is in the code's folder."""
    named = {path for each in secrets for path in each.named}
    possible = {path for each in secrets for path in each.possible}
    matching = [each.path for each in found if each.source in possible and not _IS_CODE.search(each.path)]
    sources = [file.data for path, file in files.items() if path.endswith(".py")] if matching else []
    # A file that only fits a pattern, and that the code opens by its name, is the code's own.
    mentioned = {name.decode(errors="replace") for data in sources for name in _QUOTED_NAME.findall(data)}
    gone = {path for path in matching if path.rpartition("/")[2] not in mentioned}
    gone.update(each.path for each in found if each.source in named)
    return {path: file for path, file in files.items() if path not in gone}


def _read_file(path: str, max_bytes: int) -> tuple[bytes | None, int]:
    """Return the content, or None if it is too large, and the mode. `open` would double the system calls."""
    descriptor = os.open(path, _READ_FLAGS)
    try:
        status = os.fstat(descriptor)
        if status.st_size > max_bytes:
            return None, status.st_mode
        data = os.read(descriptor, status.st_size + 1)
        if len(data) != status.st_size:
            with open(descriptor, "rb", closefd=False) as rest:
                data += rest.read()
        return data, status.st_mode
    finally:
        os.close(descriptor)


def _normalized_name(name: str, folder: str | Path) -> str:
    """macOS may store an accent as a character of its own, where Linux keeps what git gave it."""
    if name.isascii():
        return name
    try:
        name.encode()
    except UnicodeEncodeError:
        message = f"the name {name!a} in {display(Path(folder))} is not UTF-8"
        raise CodeError("code", message, "Rename the file.") from None
    return unicodedata.normalize("NFC", name)


def _too_large(code: Path, found: list[_Found]) -> CodeError:
    sizes = {each.path: os.path.getsize(each.source) for each in found}
    return CodeError(
        "code",
        f"{display(code)} holds {in_units(sum(sizes.values()))}, and the limit for code is {in_units(MAX_BYTES)}. "
        f"The largest files are {name_largest(sizes)}",
        f"Name what is not code in {OWN_IGNORE}. Models and data belong on a volume.",
    )


def _too_many(code: Path, paths: list[str]) -> CodeError:
    from collections import Counter

    largest = Counter(path.partition("/")[0] + "/" for path in paths if "/" in path).most_common(3)
    return CodeError(
        "code",
        f"{display(code)} holds more than the limit of {MAX_FILES:,} files"
        + (f". Most are in {', '.join(name for name, _ in largest)}" if largest else ""),
        f"Name what is not code in {OWN_IGNORE}.",
    )
