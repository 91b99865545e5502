"""What an image and its pins need of a host, and what they cost."""

import pytest

from runpod_iac._code.bundle import Pins
from runpod_iac._code.cuda import least_cuda
from runpod_iac._code.images import provided_by, replaced_torch

SLIM, RUNPOD = "python:3.13.11-slim-bookworm", "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404"


@pytest.mark.parametrize(
    ("image", "install", "expected"),
    [
        (RUNPOD, (), ("12.8", f"the image {RUNPOD}")),
        ("nvidia/cuda:12.4.1-base-ubuntu22.04", (), ("12.4", "the image nvidia/cuda:12.4.1-base-ubuntu22.04")),
        (RUNPOD, ("nvidia-cuda-runtime==13.2.51", "torch==2.16.0"), ("13.0", "torch 2.16.0")),
        (SLIM, ("torch==2.6.0+cu124 --index http://127.0.0.1/whl",), ("12.0", "torch 2.6.0+cu124")),
        (SLIM, ("onnxruntime-gpu==1.32.0",), ("13.0", "onnxruntime-gpu 1.32.0")),
        (SLIM, ("onnxruntime-gpu==1.26.0",), ("12.0", "onnxruntime-gpu 1.26.0")),
        (SLIM, ("onnxruntime-gpu==1.32.0 --index http://127.0.0.1/cuda-12",), None),
        (SLIM, ("cupy-cuda12x==13.6.0",), ("12.0", "cupy-cuda12x 13.6.0")),
        (SLIM, ("torch==2.6.0+cpu", "nvidia-ml-py==13.580.82"), None),
        ("acme/cuda12.4-worker:1", (), None),
    ],
)
def test_the_least_cuda(image, install, expected):
    assert least_cuda(image, Pins(install)) == expected


def test_a_torch_that_is_installed_over_the_images_has_a_cost():
    assert "has torch 2.8.0, but the requirements need torch 2.6.0" in replaced_torch(RUNPOD, Pins(("torch==2.6.0",)))
    assert replaced_torch(RUNPOD, Pins(from_image=("torch==2.8.0",))) is None
    assert "Unless the image has that version" in replaced_torch(
        "acme/own:1", Pins(("torch==2.6.0",), ("torch==2.6.0",))
    )
    assert replaced_torch(SLIM, Pins(("torch==2.6.0",))) is None


def test_what_an_image_holds():
    assert provided_by("runpod/pytorch:1.5.1-cu1300-torch2130-ubuntu2404") == {
        "torch": "2.13.0+cu130",
        "torchaudio": "2.11.0+cu130",
        "torchvision": "0.28.0+cu130",
        "triton": "3.7.1",
    }
