"""Reads the files that `code` names.

Every file is read and hashed each time. That is fast enough, and unlike a cache of timestamps it cannot miss an edit.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

from runpod_iac._code import ignoring
from runpod_iac._code.bundle import BundleFile, name_largest
from runpod_iac._code.checkout import Checkout
from runpod_iac._code.credential_files import is_credential_file, is_env_file, is_named_as_secret
from runpod_iac._code.files import LEAVE_OUT, Found, Listing, normalized_name
from runpod_iac._code.ignoring import OWN_IGNORE, Rules, SecretFiles
from runpod_iac._code.spec import CodeError
from runpod_iac._files import display_path
from runpod_iac._wording import in_units

MAX_BYTES = 200_000_000
_MAX_FILES_LISTED = 10
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_IS_CODE = re.compile(r"(\.py|(?<![^/])requirements[^/]*\.txt)\Z")
_QUOTED_NAME = re.compile(rb"""["'/]([^"'/\n]{1,255}+)(?=["'])""")
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*oid sha256:")


class Walk:
    """One pass over a folder or a single file."""

    def __init__(
        self,
        code: Path,
        stack_path: Path,
        left_out: Collection[str],
        secret_files: Callable[[Path], SecretFiles],
        needed: Collection[Path] = (),
    ) -> None:
        """`left_out` holds real paths. `secret_files` finds the secret files of a stack file.

        `needed` are the files, and the folders of wheels, that the requirements name. Git may ignore those.
        """
        self._needed = needed
        self._code = code
        self._root = Path(os.path.realpath(code))
        self._stack_folder = Path(os.path.realpath(stack_path.parent))
        self._secret_files = secret_files
        self._secrets = secret_files(stack_path)
        self._left_out = {*left_out, *self._secrets.named}
        self.visited: list[str] = [str(code)]
        """The files and folders whose change could change the result."""
        self.asked_for: set[str] = set()
        """The files that .rpctlignore includes by their exact names. They are shipped whatever they hold."""

    def read(self) -> dict[str, BundleFile]:
        try:
            if not self._root.is_dir():
                found, checkout = self._one_file(), Checkout(self._root.parent)
                checkout.read(str(self._root.parent), self._root.name)
                return self._read(found, checkout)
            checkout = Checkout(self._root)
            found = Listing(self._code, checkout, self._left_out, self.visited).files(self._stack_folder, self._needed)
            self.asked_for = {each.path for each in found if each.is_asked_for}
            files = self._read(found, checkout)
        except OSError as error:
            name = display_path(Path(error.filename or self._code))
            remedy = f"Check its permissions, or {LEAVE_OUT}."
            raise CodeError("code", f"couldn't read {name}: {error.strerror}", remedy) from None
        if not files:
            remedy = (
                "Add your code to it. Caches, credentials and what git ignores are left out, "
                f"unless a line such as `!NAME` in {OWN_IGNORE} brings them back."
            )
            raise CodeError("code", f"{display_path(self._code)} has no files to deploy", remedy)
        return files

    def _one_file(self) -> list[Found]:
        name = display_path(self._code)
        if not os.path.isfile(self._root):
            problem = "is not a file or a folder" if os.path.exists(self._root) else "does not exist"
            raise CodeError("code", f"{name} {problem}", "Give a path relative to the file that says `code`.")
        if ignoring.is_ignored_by_default(self._root.name) or str(self._root) in self._secrets.named:
            raise CodeError("code", f"{name} is a kind of file that is never deployed", "Name your code instead.")
        name = normalized_name(self._code.name, self._code.parent)
        if Rules(OWN_IGNORE).entering(self._code.parent, "").ask_for(name, name, is_folder=False):
            self.asked_for = {name}
        return [Found(name, str(self._root), is_asked_for=True)]

    def _read(self, found: list[Found], checkout: Checkout) -> dict[str, BundleFile]:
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
                files[path] = BundleFile.of(*checkout.as_committed(source, data, mode))
        files = _without_secret_files(secrets, files, [each for each in found if not each.is_asked_for])
        self._refuse_lfs_pointers(files)
        return files

    def _refuse_lfs_pointers(self, files: dict[str, BundleFile]) -> None:
        pointers = [path for path, file in files.items() if _LFS_POINTER.match(file.data)]
        if pointers := sorted(set(pointers) - self.asked_for):
            shown = display_path(self._code / pointers[0] if self._root.is_dir() else self._code)
            remedy = f"Run `git lfs pull` to fetch it, or {LEAVE_OUT} if the code does not need it."
            remedy += f" The same goes for {', '.join(pointers[1:_MAX_FILES_LISTED])}." * (len(pointers) > 1)
            raise CodeError("code", f"{shown} is only a Git LFS pointer, not the file that it stands for", remedy)

    def _holds_credentials(self, path: str, source: str, data: bytes) -> bool:
        if is_named_as_secret(path, data) or is_env_file(path, data, self._secrets.variables, self._secrets.stages):
            return True
        # A link has two names, and either of them may show that it holds credentials.
        names = {path, source.removeprefix(str(self._root.parent)).replace(os.sep, "/")}
        return ignoring.is_private_key(path, data) or any(is_credential_file(name, data) for name in names)


def _without_secret_files(
    secrets: list[SecretFiles], files: dict[str, BundleFile], found: list[Found]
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


def _too_large(code: Path, found: list[Found]) -> CodeError:
    sizes = {each.path: os.path.getsize(each.source) for each in found}
    return CodeError(
        "code",
        f"{display_path(code)} holds {in_units(sum(sizes.values()))}, and the limit for code is {in_units(MAX_BYTES)}. "
        f"The largest files are {name_largest(sizes)}",
        f"Name what is not code in {OWN_IGNORE}. Models and data belong on a volume.",
    )
