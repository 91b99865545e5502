"""Turns requirements into pins for Linux, with uv. It reads only metadata and never runs a package's code."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from runpod_iac._code.images import TORCH_FAMILY, provided_by
from runpod_iac._code.indexes import uv_settings
from runpod_iac._code.requirements import Requirements, name_of
from runpod_iac._code.spec import CodeError, CodeSpec

# The C library of Ubuntu 22.04, the oldest among the default images.
_PLATFORM = "x86_64-manylinux_2_35"
_UV_TIMEOUT = 600
_MAX_REASON_LENGTH = 2000
_UNRESOLVABLE = 1
"""uv's exit code when it found no solution. Any other failure, such as the network's, has another."""


def resolve(
    spec: CodeSpec, requirements: Requirements, image: str, preferred: Iterable[str]
) -> tuple[list[str], list[str]]:
    """The pins to install, and those to take from the image. `preferred` pins stay wherever they still fit."""
    if not requirements.packages:
        return [], []
    provided = provided_by(image)
    with tempfile.TemporaryDirectory(prefix="rpctl-") as scratch:
        folder = Path(scratch)
        held = [f"{name} @ {_empty_wheel(folder, name, version).as_uri()}" for name, version in provided.items()]
        for name, lines in (
            ("requirements.in", sorted(requirements.packages)),
            ("constraints.in", [*sorted(requirements.constraints), *held]),
            ("pins.txt", [pin for pin in preferred if "@" not in pin]),
        ):
            (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        result = _run_uv(spec, requirements, folder)
        if result.returncode:
            raise _failure(spec, result, image, provided)
        pins, needed_by = _parse((folder / "pins.txt").read_text(encoding="utf-8"))
    pins |= {name: f"{name}=={version.partition('+')[0]}" for name, version in provided.items() if name in pins}
    # An image of the user's own may have torch too, whatever its name.
    from_image = TORCH_FAMILY & set(pins) if provided or spec.image else frozenset()
    needed = _needed(pins, needed_by, set(map(name_of, requirements.packages)), from_image)
    return [pins[name] for name in sorted(needed - from_image)], [pins[name] for name in sorted(needed & from_image)]


def _empty_wheel(folder: Path, name: str, version: str) -> Path:
    """Write a wheel that represents a package of the image. It needs no dependencies, as the image has them."""
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    return path


def _run_uv(spec: CodeSpec, requirements: Requirements, folder: Path) -> subprocess.CompletedProcess[str]:
    arguments, env = uv_settings(requirements, os.environ)
    try:
        from uv import find_uv_bin

        command = [
            *(find_uv_bin(), "pip", "compile", "requirements.in", "--constraints", "constraints.in"),
            *("--output-file", "pins.txt", "--no-header", "--annotate", "--annotation-style", "line"),
            *("--python", sys.executable, "--python-version", spec.python, "--python-platform", _PLATFORM),
            *("--only-binary", ":all:", "--no-python-downloads", "--no-universal", "--no-generate-hashes"),
            *("--strip-extras", "--quiet", "--color", "never", *arguments),
        ]
        return subprocess.run(
            command,
            cwd=folder,
            env=env | {"UV_NO_WRAP": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_UV_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        remedy = "Check the network, or give the packages lower bounds, so that fewer versions are tried."
        raise CodeError("requirements", f"resolving took more than {_UV_TIMEOUT // 60} minutes", remedy) from None
    except (ImportError, OSError) as error:
        raise CodeError("requirements", f"couldn't run uv: {error}", "Install it again: pip install uv") from None


def _failure(
    spec: CodeSpec, result: subprocess.CompletedProcess[str], image: str, provided: Mapping[str, str]
) -> CodeError:
    # uv's hints name its own flags, and an index's address may hold a token.
    reason = re.split(r"\n\s*(?:hint|help):", result.stderr)[0]
    reason = re.sub(r"(?<=://)[^/\s]*@|[\u2500-\u25ff\xd7]|^\s*(error|cause):", "", reason, flags=re.MULTILINE)
    reason = " ".join(reason.replace("No solution found when resolving dependencies", "").split()).lstrip(": ")
    reason = reason[:_MAX_REASON_LENGTH].rstrip(".")
    if result.returncode != _UNRESOLVABLE:
        remedy = "Check the network and your index settings for pip or uv. An up-to-date lock file needs neither."
        return CodeError("requirements", f"couldn't resolve the requirements. uv says: {reason}", remedy)
    remedy = "Check the names and versions. Each package needs a wheel for Linux; for one that has none, use an image."
    if named := [name for name in provided if re.search(rf"(?<![\w-]){name}(?![\w-])", reason)]:
        has = " and ".join(f"{name} {provided[name]}" for name in named)
        remedy = f"The image {image} has {has}. Allow that version, or set `image` to one with the version you need."
    message = f"the requirements do not resolve to wheels for Linux x86_64 and Python {spec.python}. uv says: {reason}"
    return CodeError("requirements", message, remedy)


def _parse(text: str) -> tuple[dict[str, str], dict[str, set[str]]]:
    """Return each package's pin, and the packages that need it, both by name."""
    pins, needed_by = {}, {}
    for line in text.splitlines():
        if line[:1].isalnum():
            pin, _, parents = line.partition(" # via ")
            pins[name_of(pin)] = pin.strip()
            needed_by[name_of(pin)] = set(parents.strip().split(", "))
    return pins, needed_by


def _needed(
    pins: Mapping[str, str], needed_by: Mapping[str, set[str]], asked: set[str], from_image: frozenset[str]
) -> set[str]:
    """Return the needed packages, except those that only the image's packages need, such as CUDA wheels."""
    needed = asked & set(pins)
    while more := {name for name in pins.keys() - needed if needed_by[name] & (needed - from_image)}:
        needed |= more
    return needed
