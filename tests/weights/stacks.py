"""Stacks with weights, and what their containers are given."""

import json
import os
import subprocess
import sys

from runpod_iac._kinds.field_types.weights import Repository, Weights
from runpod_iac._kinds.shared.container import env_of
from runpod_iac._kinds.shared.weights_pod import pod_values

MODEL = "acme/tiny"
FILES = {"config.json": '{"version": 1}', "model.safetensors": b"one" * 1000, "onnx/model.onnx": b"onnx" * 1000}
VOLUME = """
[volume.models]
size = 10
data_center = "EU-RO-1"
"""
ENDPOINT = f"""{VOLUME}
[endpoint.api]
image = "acme/serve:v1"
gpu = "L40S"
workers.max = 1
volumes = ["models"]
weights = ["{MODEL}"]
"""
POD = f"""{VOLUME}
[pod.box]
image = "acme/serve:v1"
gpu = "L40S"
volumes = {{ models = "/models" }}
weights = "{MODEL}"
"""
NO_VOLUME = f"""
[endpoint.api]
code = "src"
function = "main:predict"
gpu = "L40S"
workers.max = 1
weights = ["{MODEL}"]
"""


def commits(raw):
    return [each["commit"] for each in json.loads(raw["env"]["RPCTL_WEIGHTS"])["repos"]]


def pinned(commit, repo=MODEL, *, mount=None, **more):
    return Weights((Repository(repo, commit=commit, **more),), mount and str(mount))


def volume_job(volume, owner, *fill, keep=None, env=None):
    """Start the program of the pod that fills a volume, as its values say."""
    values = pod_values(owner, "id", fill=fill, keep=keep, env=env)
    code = volume.with_name("program")
    for name, file in values["code"].bundle.files.items() if not code.exists() else ():
        (code / name).parent.mkdir(parents=True, exist_ok=True)
        (code / name).write_bytes(file.data)
    words = [word.replace(values["volumes"]["id"], str(volume)) for word in values["command"][1:]]
    return subprocess.Popen(
        [sys.executable, *words], cwd=code, env=os.environ | env_of(values), stderr=subprocess.PIPE, text=True
    )


def finished(process, code=0):
    log = process.communicate()[1]
    assert process.returncode == code, log
    return log
