"""Lists the files of a code folder that belong in its bundle, as far as their names decide.

In a checkout those are the files that git tracks or does not ignore. `.rpctlignore` then has the last word, and since
it can bring back what git ignores, the folders are walked here and git's list is consulted for each name.
"""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from runpod_iac._code import ignoring
from runpod_iac._code.checkout import Checkout
from runpod_iac._code.ignoring import GIT_IGNORE, OWN_IGNORE, Rules
from runpod_iac._code.spec import CodeError
from runpod_iac._files import display_path

MAX_FILES = 20_000
LEAVE_OUT = f"name it in {OWN_IGNORE}"
_PACKAGE_SUFFIXES = (".whl", ".tar.gz", ".zip")


class Found(NamedTuple):
    """A file that no rule leaves out by its name."""

    path: str
    """The path in the bundle."""
    source: str
    """The path on disk."""
    is_asked_for: bool


class _Folder(NamedTuple):
    """A folder to list, and the rules that apply in it."""

    source: str
    start: str
    """The start of its files' paths in the bundle."""
    above: tuple[str, ...]
    own_rules: Rules
    git_rules: Rules
    asks_git: bool
    """Whether a file that git does not list is left out."""
    reads_git_rules: bool
    """Whether an untracked file is matched against `git_rules`, because git has no complete answer here."""


class Listing:
    """One pass over a code folder."""

    def __init__(self, code: Path, checkout: Checkout, left_out: Collection[str], visited: list[str]) -> None:
        """`left_out` holds real paths. The folders and ignore files that are read are added to `visited`."""
        self._code = code
        self._root = Path(os.path.realpath(code))
        self._checkout = checkout
        self._left_out = left_out
        self._visited = visited
        self._needed: set[str] = set()
        self._prefix = ""
        """The path to the code's folder from the highest folder whose ignore files count."""

    def files(self, stack_folder: Path, needed: Collection[Path]) -> list[Found]:
        """`needed` are files, and folders of packages, that are listed even if git ignores them."""
        for path in (Path(os.path.realpath(each)) for each in needed):
            packages = [each for each in path.glob("*") if each.name.endswith(_PACKAGE_SUFFIXES)]
            self._needed.update(map(str, [path, *path.parents, *packages]))
        self._visited += self._checkout.index_folders()
        found: list[Found] = []
        waiting, folders = [self._top(stack_folder)], 0
        while waiting:
            folders += 1
            for each in self._contents(waiting.pop()):
                if isinstance(each, Found):
                    found.append(each)
                else:
                    waiting.append(each)
            if max(len(found), folders) > MAX_FILES:
                raise _too_many(self._code, [each.path for each in found])
        return found

    def _top(self, stack_folder: Path) -> _Folder:
        """Read the ignore files above the code, up to the repository's root or else up to the stack's folder."""
        folder = self._checkout.root or stack_folder
        own_rules, git_rules = Rules(OWN_IGNORE), Rules(GIT_IGNORE)
        for name in self._root.relative_to(folder).parts if self._root.is_relative_to(folder) else ():
            own_rules, git_rules = own_rules.entering(folder, self._prefix), git_rules.entering(folder, self._prefix)
            self._visited += [str(folder / GIT_IGNORE), str(folder / OWN_IGNORE)]
            composed = unicodedata.normalize("NFC", name)
            path = self._prefix + composed
            is_brought_back = own_rules.ignore(path, composed, is_folder=True) is False
            if git_rules.ignore(path, composed, is_folder=True) and not is_brought_back:
                git_rules = Rules(GIT_IGNORE)
            folder, self._prefix = folder / name, f"{path}/"
        # The stack may ask for a folder that git ignores, such as a build's output. The rules above it end there.
        asks_git = self._checkout.read(root := str(self._root)) and not self._checkout.ignores_folder(self._root)
        return _Folder(root, "", (root,), own_rules, git_rules, asks_git, reads_git_rules=not asks_git)

    def _contents(self, folder: _Folder) -> Iterator[Found | _Folder]:
        with os.scandir(folder.source) as listing:
            entries = list(listing)
        names = {normalized_name(entry.name, folder.source): entry for entry in entries}
        if folder.start and ignoring.is_made_by_a_tool(names):
            return
        if len(names) < len(entries):
            message = f"two names in {display_path(Path(folder.source))} differ only in how their accents are encoded"
            raise CodeError("code", message, "Rename one of them.")
        self._visited += [folder.source, *(names[name].path for name in (GIT_IGNORE, OWN_IGNORE) if name in names)]
        if self._checkout.is_submodule(folder.source) and names.keys() <= {".git"}:
            remedy = f"Run `git submodule update --init --recursive`, or {LEAVE_OUT}."
            raise CodeError("code", f"{self._shown(folder.start)} is a git submodule that is not checked out", remedy)
        if folder.start and (".git" in names or self._checkout.is_submodule(folder.source)):
            folder = self._as_repository(folder, has_git=".git" in names)
        base = self._prefix + folder.start
        if OWN_IGNORE in names:
            folder = folder._replace(own_rules=folder.own_rules.entering(folder.source, base))
        if GIT_IGNORE in names:
            folder = folder._replace(git_rules=folder.git_rules.entering(folder.source, base))
        of_batches = _files_of_batches(names)
        for name, entry in sorted(names.items()):
            if entry.path not in self._left_out and (kept := self._kept(folder, name, entry, name in of_batches)):
                yield kept

    def _as_repository(self, folder: _Folder, *, has_git: bool) -> _Folder:
        """A repository inside the code lists its own files, but knows nothing of the .gitignore files above it."""
        if folder.asks_git and not self._is_listed(folder.source):
            return folder
        return folder._replace(asks_git=has_git and self._checkout.read(folder.source), reads_git_rules=True)

    def _kept(self, folder: _Folder, name: str, entry: os.DirEntry[str], is_of_a_batch: bool) -> Found | _Folder | None:
        is_link, source = entry.is_symlink(), entry.path
        is_folder = os.path.isdir(source) if is_link else entry.is_dir()
        path, full_path = folder.start + name, self._prefix + folder.start + name
        is_ignored = folder.own_rules.ignore(full_path, name, is_folder)
        is_asked_for = is_ignored is False and folder.own_rules.ask_for(full_path, name, is_folder)
        is_no_code = ignoring.is_ignored_by_default(name) or (is_of_a_batch and not self._checkout.tracks(source))
        if is_ignored or (is_no_code and not (is_asked_for or ignoring.is_hub_code(source))):
            return None
        is_needed = source in self._needed or (is_folder and folder.own_rules.ask_inside(full_path))
        if is_ignored is None and not is_needed and self._git_ignores(folder, name, entry, is_folder):
            return None
        if is_folder:
            has_git_rule = folder.git_rules.ignore(full_path, name, is_folder)
            if is_link or (is_ignored is False and (has_git_rule or not self._is_listed(source))):
                # Git does not look behind a link, nor in a folder that only .rpctlignore includes.
                folder = folder._replace(asks_git=False, reads_git_rules=True)
            elif has_git_rule:
                # The folder is entered only for the files in it that are tracked or asked for.
                folder = folder._replace(asks_git=True)
        if is_link and not (source := self._follow(source, path)):
            return None
        if not is_folder:
            return Found(path, source, is_asked_for) if is_link or entry.is_file() else None
        if source in folder.above:
            message = f"{self._shown(path)} is a link to a folder that holds it"
            raise CodeError("code", message, f"Remove the link, or {LEAVE_OUT}.")
        return folder._replace(source=source, start=f"{path}/", above=(*folder.above, source))

    def _git_ignores(self, folder: _Folder, name: str, entry: os.DirEntry[str], is_folder: bool) -> bool:
        # A line such as `models/` is meant for a link to a folder elsewhere too, though git does not read it so.
        leads_out = entry.is_symlink() and not Path(os.path.realpath(entry.path)).is_relative_to(self._root)
        if self._checkout.tracks(entry.path) and not leads_out:
            return False
        is_unlisted = folder.asks_git and not self._is_listed(entry.path)
        if is_unlisted and (entry.is_symlink() or not is_folder):
            return True
        # Git lists no folder without files. Such a folder is entered unless a line names it, as `dev` must watch it.
        if folder.reads_git_rules or is_unlisted or entry.is_symlink():
            return bool(folder.git_rules.ignore(self._prefix + folder.start + name, name, is_folder))
        return False

    def _is_listed(self, source: str) -> bool:
        return self._checkout.tracks(source) or self._checkout.could_add(source)

    def _follow(self, link: str, path: str) -> str:
        """A link inside the folder is deployed as a copy, unless it leads to something like an env file."""
        target = Path(os.path.realpath(link))
        if not target.is_relative_to(self._root):
            message = f"{self._shown(path)} is a link out of the code's folder"
            raise CodeError("code", message, f"Copy what it points to into the folder, or {LEAVE_OUT}.")
        if not os.path.exists(target):
            raise CodeError("code", f"{self._shown(path)} is a link to nothing", f"Remove it, or {LEAVE_OUT}.")
        parts = target.relative_to(self._root).parts
        if str(target) in self._left_out or any(map(ignoring.is_ignored_by_default, parts)):
            return ""
        return str(target) if target.is_dir() or target.is_file() else ""

    def _shown(self, path: str) -> str:
        return display_path(self._code / path)


def _files_of_batches(names: Collection[str]) -> set[str]:
    """Return what `invoke --out` writes. Results may hold secrets, and under `dev` each would roll the workers."""
    results = {name.rpartition(".rpctl")[0] for name in names if name.endswith((".rpctl", ".rpctl.lock"))} - {""}
    return {name + suffix for name in results for suffix in ("", ".rpctl", ".rpctl.lock")}


def normalized_name(name: str, folder: str | Path) -> str:
    """macOS may store an accent as a character of its own, where Linux keeps what git gave it."""
    if name.isascii():
        return name
    try:
        name.encode()
    except UnicodeEncodeError:
        message = f"the name {name!a} in {display_path(Path(folder))} is not UTF-8"
        raise CodeError("code", message, "Rename the file.") from None
    return unicodedata.normalize("NFC", name)


def _too_many(code: Path, paths: list[str]) -> CodeError:
    from collections import Counter

    largest = Counter(path.partition("/")[0] + "/" for path in paths if "/" in path).most_common(3)
    return CodeError(
        "code",
        f"{display_path(code)} holds more than the limit of {MAX_FILES:,} files"
        + (f". Most are in {', '.join(name for name, _ in largest)}" if largest else ""),
        f"Name what is not code in {OWN_IGNORE}.",
    )
