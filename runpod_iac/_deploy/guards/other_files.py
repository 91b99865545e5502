"""What the other stack files of a checkout are called. They are only read as TOML, and never loaded."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from runpod_iac._errors import RpctlError
from runpod_iac._stack.loader import read
from runpod_iac._state.document import State
from runpod_iac._state.origin import ask_git, checkout_of, path_in_checkout, repository_around

_REFERENCE = re.compile(r"\$\{.*\}")


def names_in(file: Path) -> set[str]:
    """Each `name` that the file gives its stack in any stage, as it is written. Empty if it is no stack file."""
    with suppress(RpctlError, AttributeError):
        document = read(file)[1] if os.path.isfile(file) else {}
        names = (table.get("stack", {}).get("name") for table in [document, *document.get("stage", {}).values()])
        return {name for name in names if isinstance(name, str)}
    return set()


def may_be_named(file: Path, name: str) -> bool:
    """A name that is built from a variable can be many names."""
    patterns = (".*".join(map(re.escape, _REFERENCE.split(written))) for written in names_in(file))
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def files_named(name: str, own_file: Path, *, or_nearby: bool = False) -> list[Path]:
    """The other stack files in the checkout that have exactly this name. `or_nearby` adds the current folder."""
    files = {*_toml_files(own_file), *(Path.cwd().glob("*.toml") if or_nearby else ())}
    return [file for file in sorted(files) if not is_same_file(file, own_file) and name in names_in(file)]


def file_of(state: State, own_file: Path) -> Path | None:
    """The file that wrote a state, if it is in this checkout and still has the state's name."""
    if state.origin:
        file = checkout_of(own_file) / state.origin.path
    elif state.file:
        file = own_file.with_name(f"{os.path.basename(state.file)}.toml")
    else:
        return None
    return file if is_inside(file, checkout_of(own_file)) and may_be_named(file, state.stack) else None


def is_same_file(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return os.path.samefile(one, other)
    return False


def is_inside(file: Path, folder: Path) -> bool:
    """A path in a state comes from whoever can write the state, so it may point anywhere."""
    return "\0" not in str(file) and Path(os.path.realpath(file.parent)).is_relative_to(folder)


def _toml_files(own_file: Path) -> list[Path]:
    top = checkout_of(own_file)
    asked = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.toml")
    if repository_around(own_file) and (listed := ask_git(top, *asked)) is not None:
        return [top / path for path in listed.split("\0") if path]
    beside = (top / path_in_checkout(own_file)).parent
    return [*top.glob("*.toml"), *top.glob("*/*.toml"), *beside.glob("*.toml")]
