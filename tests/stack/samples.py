ENDPOINT = '[endpoint.a]\nimage = "app:1"\ngpu = "L40S"\n'
POD = '[pod.a]\nimage = "app:1"\ngpu = "L40S"\n'
TEMPLATE = '[template.t]\nserverless = true\nimage = "app:1"\n'
USERS = "".join(f'[endpoint.e{index}]\ntemplate = "t"\ngpu = "L40S"\n' for index in range(5))

SERVICE = """\
[stack]
name = "chat"

[vars]
tag = "v1.4.0"

[secret.hf_token]
value = "${env.HF_TOKEN}"
description = "Jeton créé à Zürich, 東京"

[registry.ghcr]
username = "acme"
password = "${env.GHCR_TOKEN}"

[volume.models]
size = 100
data_center = "EU-RO-1"

[template.vllm]
serverless = true
image = "ghcr.io/acme/vllm:${var.tag}"
registry = "ghcr"
disk = 40
ports = ["8000/http"]

[template.vllm.env]
MAX_MODEL_LEN = 8192
UTILIZATION = 0.90
HF_TOKEN = "${secret.hf_token.ref}"
PROMPT = \"""
Be brief.
Be kind.\"""

[endpoint.api]
template = "vllm"
type = "queue"
gpu = ["ADA_24", "L40S"]
volumes = ["models"]
workers = { min = 0, max = 2 }
job_timeout = "10m"
check = { input = { prompt = "ping" } }

[pod.box]
image = "app:1"
cpu = ["cpu5c-4"]

[stage.prod]
endpoint.api.workers = { min = 1, max = 5 }

[output]
url = "${endpoint.api.url}"
"""
