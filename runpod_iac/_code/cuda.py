"""What an image and its pins need of CUDA: the least version of a host's driver, and libraries in the container."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from runpod_iac._code.bundle import Pins
from runpod_iac._code.requirements import name_of, version_of

# These images derive from NVIDIA's, which do not start on a driver that is older than their own version of CUDA.
_CUDA_IN_TAG = (
    re.compile(r"runpod/[\w-]+:[^@]*\bcu(?:da)?(\d\d)(\d)\d\b"),
    re.compile(r"(?:runpod/[\w-]+|pytorch/pytorch):[^@]*\bcuda(\d\d)\.(\d+)"),
    re.compile(r"(?:nvcr\.io/)?nvidia/cuda:(\d\d)\.(\d+)"),
)
_BUILD = re.compile(r"(?:\+|%2[Bb])cu(\d\d)(\d)")
_MAJOR_IN_NAME = re.compile(r"(?:nvidia-.*-cu|cupy-cuda|jax-cuda)(\d\d)(?:x|-\w+)?")
# These packages have the version of the CUDA that they belong to.
_RUNTIME = re.compile(r"cuda-toolkit|nvidia-cuda-runtime(?:-cu\d\d)?")
_LOAD_LIBRARIES = {"onnxruntime-gpu": {11: "1.7", 12: "1.19", 13: "1.27"}, "ctranslate2": {11: "2", 12: "4"}}
"""These load CUDA's libraries without requiring them. Each has its first version on PyPI for each major CUDA."""


class Libraries(NamedTuple):
    """The libraries of one major version of CUDA, and the package that loads them."""

    major: int
    cause: str
    fitting: str = ""
    """A requirement for the versions of that package that load the libraries which the container does have."""


class Need(NamedTuple):
    """A version such as `12.8`, and what needs it, in words for a message."""

    version: str
    cause: str


def least_cuda(image: str, pins: Pins) -> Need | None:
    """Return the highest need of the image and the pins, or None if neither tells of any."""
    needs = [*_of_image(image), *_of_pins(pins)]
    if not needs:
        return None
    (major, minor), cause = max(needs, key=lambda need: need[0])
    return Need(f"{major}.{minor}", cause)


def missing_libraries(image: str, pins: Sequence[str], options: Iterable[str] = ()) -> list[Libraries]:
    """What the pins load, and neither they nor the image have. Nothing is missing from an image that is not known."""
    have = [major for (major, _), _ in _of_image(image)]
    # Another index may have other builds under the same versions.
    if not (have or image.startswith("python:")) or any("onnxruntime" in option for option in options):
        return []
    have += [int(version_of(pin).partition(".")[0] or 0) for pin in pins if name_of(pin).startswith("nvidia-cublas")]
    missing = []
    for each in _loaded_by(pins):
        name = name_of(each.cause)
        if each.major not in have:
            first = _LOAD_LIBRARIES[name]
            usable = next((major for major in have if major in first), 0)
            limit = f",<{first[usable + 1]}" if usable + 1 in first else ""
            missing.append(each._replace(fitting=f"{name}>={first[usable]}{limit}" if usable else ""))
    return missing


def _loaded_by(pins: Iterable[str]) -> Iterator[Libraries]:
    for pin in pins:
        name, version = name_of(pin), version_of(pin)
        # A pin that is tied to an index may be another build.
        first = _LOAD_LIBRARIES.get(name, {}) if pin == f"{name}=={version}" else {}
        if majors := [major for major in first if _numbers(first[major]) <= _numbers(version)]:
            yield Libraries(max(majors), f"{name} {version}")


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))


def _of_image(image: str) -> Iterator[tuple[tuple[int, int], str]]:
    for pattern in _CUDA_IN_TAG:
        if match := pattern.match(image.removeprefix("docker.io/")):
            yield (int(match[1]), int(match[2])), f"the image {image}"


def _of_pins(pins: Pins) -> Iterator[tuple[tuple[int, int], str]]:
    """CUDA's libraries run on any driver of their major version, so asking for more would refuse hosts that work."""
    yield from (((each.major, 0), each.cause) for each in _loaded_by(pins.install))
    torch = next((f"torch {version_of(pin)}".strip() for pin in pins.install if name_of(pin) == "torch"), "")
    for pin in pins.install:
        name, version = name_of(pin), version_of(pin)
        match = _BUILD.search(pin) or _MAJOR_IN_NAME.fullmatch(name)
        if match := match or (re.match(r"(\d\d)\.", version) if _RUNTIME.fullmatch(name) else None):
            is_for_torch = torch and name.startswith(("nvidia-", "cuda-"))
            yield (int(match[1]), 0), torch if is_for_torch else f"{name} {version}".strip()
