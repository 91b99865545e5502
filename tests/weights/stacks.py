"""Stacks with weights, and what their containers are given."""

import json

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
