"""The least version of CUDA that a host's driver must support for an image and its pins."""

from __future__ import annotations

import re
from collections.abc import Iterator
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


def _of_image(image: str) -> Iterator[tuple[tuple[int, int], str]]:
    for pattern in _CUDA_IN_TAG:
        if match := pattern.match(image.removeprefix("docker.io/")):
            yield (int(match[1]), int(match[2])), f"the image {image}"


def _of_pins(pins: Pins) -> Iterator[tuple[tuple[int, int], str]]:
    """CUDA's libraries run on any driver of their major version, so asking for more would refuse hosts that work."""
    torch = next((f"torch {version_of(pin)}".strip() for pin in pins.install if name_of(pin) == "torch"), "")
    for pin in pins.install:
        name, version = name_of(pin), version_of(pin)
        match = _BUILD.search(pin) or _MAJOR_IN_NAME.fullmatch(name)
        if match := match or (re.match(r"(\d\d)\.", version) if _RUNTIME.fullmatch(name) else None):
            is_for_torch = torch and name.startswith(("nvidia-", "cuda-"))
            yield (int(match[1]), 0), torch if is_for_torch else f"{name} {version}".strip()
