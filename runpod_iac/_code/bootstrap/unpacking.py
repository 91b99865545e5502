"""Taking the bundle from env or from a volume, checking it, and writing out its files."""

from __future__ import annotations

import base64
import hashlib
import io
import os
import tarfile
import zlib
from typing import Any, NamedTuple

from .reporting import StartError

BUNDLED_WHEELS = "--find-links code/"
IN_BUNDLE = "file:///${RPCTL_BUNDLE}/"
TIED_TO = " --index "
_CODE = "code/"
_DAMAGED = "The bundle of code is damaged, or is not the one that was deployed. Apply the stack again."


class Needs(NamedTuple):
    """What must be installed and run before the code. The first three are lines of a requirements file."""

    options: list[str]
    install: list[str]
    from_image: list[str]
    apt: list[str]
    setup: str


def unpack(settings: dict[str, Any], folder: str) -> Needs:
    """Nothing is written unless the whole bundle has the digest that was deployed."""
    try:
        with tarfile.open(fileobj=io.BytesIO(zlib.decompress(_archive(settings), 31)), encoding="utf-8") as tar:
            members = {
                each.name: (content.read(), bool(each.mode & 0o100))
                for each in tar
                if each.isfile() and (content := tar.extractfile(each))
            }
        lines, from_image = (
            members[name][0].decode().splitlines() for name in ("requirements.txt", "image-packages.txt")
        )
        apt, setup = (members[name][0].decode() if name in members else "" for name in ("apt.txt", "setup.sh"))
    except (zlib.error, tarfile.TarError, KeyError, ValueError):
        raise StartError(_DAMAGED) from None
    options = [line for line in lines if line.startswith("-")]
    needs = Needs(options, lines[len(options) :], from_image, apt.splitlines(), setup)
    files = {name[len(_CODE) :]: file for name, file in members.items() if name.startswith(_CODE)}
    if _digest(files, needs) != settings["digest"] or not all(map(stays_inside, files)):
        raise StartError(_DAMAGED)
    os.makedirs(folder)
    for name, (data, is_executable) in files.items():
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # As Windows saves a script, Linux cannot start it, and a shell takes the CR for a part of each last word.
        if data.partition(b"\n")[0].endswith(b"\r") and (name.endswith(".sh") or data.startswith(b"#!")):
            data = data.replace(b"\r\n", b"\n")
        write(path, data, is_executable)
    return needs


def stays_inside(name: str) -> bool:
    return not {"", ".", ".."} & set(name.split("/"))


def write(path: str, data: bytes, is_executable: bool = False) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755 if is_executable else 0o644), "wb") as file:
        file.write(data)


def _archive(settings: dict[str, Any]) -> bytes:
    if settings["parts"]:
        return base64.b64decode("".join(os.environ[f"RPCTL_CODE_{index}"] for index in range(settings["parts"])))
    path = os.environ["RPCTL_CODE_FILE"]
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise StartError(
            f"Couldn't read the bundle of code at {path}: {error.strerror}. "
            "See that its volume is mounted, and apply the stack to upload it again."
        ) from None


def _digest(files: dict[str, tuple[bytes, bool]], needs: Needs) -> str:
    """The same as `Bundle.digest`."""
    parts = [f"{path}\0{flag:d}{hashlib.sha256(data).hexdigest()}" for path, (data, flag) in sorted(files.items())]
    for lines in (needs.options, needs.install, needs.from_image):
        parts += ["", *lines]
    if needs.apt:
        parts += ["", "apt", *needs.apt]
    if needs.setup:
        parts += ["", "setup", needs.setup]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()
