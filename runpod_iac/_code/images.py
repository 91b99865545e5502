"""The default images, and the packages that an image is known to have."""

from __future__ import annotations

import re
from collections.abc import Sequence

from runpod_iac._code.bundle import Pins
from runpod_iac._code.cuda import missing_libraries
from runpod_iac._code.requirements import name_of, version_of
from runpod_iac._code.spec import CodeError, CodeSpec

TORCH_FAMILY = frozenset({"torch", "torchvision", "torchaudio", "triton"})

_CPU = {
    "3.10": "python:3.10.19-slim-bookworm",
    "3.11": "python:3.11.14-slim-bookworm",
    "3.12": "python:3.12.12-slim-bookworm",
    "3.13": "python:3.13.11-slim-bookworm",
    "3.14": "python:3.14.2-slim-bookworm",
}
# A PyTorch image has torch for one version of Python. With another, torch is installed like any other package.
_GPU = _CPU | {
    "3.11": "pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime",
    "3.12": "runpod/pytorch:1.5.1-cu1300-torch2130-ubuntu2404",
}
_CUDA_12_IMAGE = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404"
_TRITON = {(13, 0): "3.7.1"}
"""By the minor and patch version of torch 2."""
_TORCH_IN_TAG = (
    re.compile(r"runpod/pytorch:[^@]*-cu(?P<cuda>\d{3})\d-torch2(?P<minor>\d\d?)(?P<patch>\d)-"),
    re.compile(r"(?:runpod|pytorch)/pytorch:2\.(?P<minor>\d\d?)\.(?P<patch>\d)-[^@]*cuda(?P<cuda>\d\d\.\d)"),
)


def default_image(spec: CodeSpec) -> str:
    images = _GPU if spec.has_gpu else _CPU
    if spec.python not in images:
        remedy = f"Use one of {', '.join(images)}, or set `image` to one that has this version."
        raise CodeError("python", f"there is no default image for Python {spec.python}", remedy)
    return images[spec.python]


def default_image_for(image: str, pins: Sequence[str]) -> str:
    """Return this default image, or an older one if the pins need libraries that it lacks."""
    lacks_12 = image == _GPU["3.12"] and any(each.major == 12 for each in missing_libraries(image, pins))
    return _CUDA_12_IMAGE if lacks_12 else image


def example_with(major: int) -> str:
    """The end of a sentence that names an image with this version of CUDA, if one is known."""
    image = {12: _CUDA_12_IMAGE, 13: _GPU["3.12"]}.get(major)
    return f', such as "{image}" with python = "3.12"' if image else ""


def python_of(image: str, python: str) -> str:
    """The version of Python with its patch, if the image's tag tells it."""
    match = re.match(rf"(?:docker\.io/)?(?:library/)?python:({re.escape(python)}\.\d+)", image)
    return match[1] if match else python


def provided_by(image: str) -> dict[str, str]:
    """The versions that the tag of a PyTorch image promises. The packages of the family are released together."""
    match = next(filter(None, (pattern.match(image.removeprefix("docker.io/")) for pattern in _TORCH_IN_TAG)), None)
    if not match:
        return {}
    minor, patch, build = int(match["minor"]), int(match["patch"]), "+cu" + match["cuda"].replace(".", "")
    versions = {
        "torch": f"2.{minor}.{patch}{build}",
        # torchaudio stopped following torch's releases at 2.11, which works with every later torch.
        "torchaudio": f"2.{minor}.{patch}{build}" if minor <= 11 else f"2.11.0{build}",
        "torchvision": f"0.{minor + 15}.{patch}{build}",
    }
    # Triton's version follows from torch's only for some releases.
    triton = f"3.{minor - 4}.0" if 4 <= minor <= 9 and not patch else _TRITON.get((minor, patch))
    return versions | ({"triton": triton} if triton else {})


def companions_of(torch: str) -> dict[str, str]:
    """The releases of torchvision and torchaudio that work with a version of torch 2, each as `major.minor`."""
    if not (match := re.match(r"2\.(\d+)", torch)):
        return {}
    return {"torchvision": f"0.{int(match[1]) + 15}", "torchaudio": f"2.{min(int(match[1]), 11)}"}


def replaced_torch(image: str, pins: Pins) -> str | None:
    """A sentence on what it costs that the pins install a torch although the image has one."""
    has = provided_by(image).get("torch")
    pin = next((pin for pin in pins.install if name_of(pin) == "torch"), None)
    if not pin or not (has or pins.from_image):
        return None
    version = version_of(pin) or "from a URL"
    size = "about 1 GB of disk" if version.endswith("+cpu") else "about 7 GB of disk with its CUDA libraries"
    cost = f"installs it, which takes {size} and can take minutes of billed time."
    if not has:
        return f"The requirements need torch {version}. Unless the image has that version, each cold start {cost}"
    had = has.partition("+")[0]
    return f"The image has torch {had}, but the requirements need torch {version}. Each cold start {cost}"
