"""The same work for each tool: N/2 templates, and N/2 endpoints that use one each."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.bench import processes
from tests.bench.served import RPCTL, Server, bare_environ

_IMAGE = "ghcr.io/acme/worker"
_POOL = "ADA_24"


class Sample(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: float
    written_bytes: float
    requests: float


class Tool:
    name: str
    apply_command: list[str]
    plan_command: list[str]
    """It exits 0 only if the plan is empty."""

    def __init__(self, folder: Path, server: Server) -> None:
        self.folder = folder
        self.server = server
        self.environ = bare_environ() | server.variables | {"HOME": str(folder)}

    def declare(self, size: int) -> None:
        raise NotImplementedError

    def tracked_ids(self) -> set[str]:
        raise NotImplementedError

    def apply(self) -> Sample:
        return self._measure(self.apply_command)

    def empty_plan(self) -> Sample:
        return self._measure(self.plan_command)

    def try_apply(self, kill_if: Callable[[], bool] | None = None) -> int:
        return processes.run(self.apply_command, self.folder, self.environ, kill_if).code

    def _measure(self, command: list[str]) -> Sample:
        before = self.server.requests()
        usage = processes.run(command, self.folder, self.environ)
        if usage.code:
            raise SystemExit(f"{' '.join(command)} exited with {usage.code}:\n{usage.output[-3000:]}")
        requests = self.server.requests() - before
        return Sample(usage.seconds, usage.cpu_seconds, usage.peak_bytes, usage.written_bytes, requests)

    def _state(self, file: str) -> dict:
        path = self.folder / file
        return json.loads((path.read_text() if path.exists() else "") or "{}")


class Rpctl(Tool):
    name = "rpctl"

    def __init__(self, folder: Path, server: Server, parallelism: int) -> None:
        super().__init__(folder, server)
        self.apply_command = [*RPCTL, "apply", "--yes", f"--parallelism={parallelism}"]
        self.plan_command = [*RPCTL, "plan", "--detailed-exitcode", f"--parallelism={parallelism}"]

    def declare(self, size: int, tag: str = "v1", secrets: int = 0) -> None:
        """The first `secrets` templates take their one env value from the environment."""
        tables = ['[stack]\nname = "bench"\n']
        for index in _indexes(size):
            value = f"value-{index}"
            if int(index) < secrets:
                self.environ[f"SECRET_{index}"], value = value, f"${{env.SECRET_{index}}}"
            tables += [
                f'[template.t{index}]\nserverless = true\nimage = "{_IMAGE}:{tag}"\nenv.SETTING = "{value}"\n',
                f'[endpoint.e{index}]\ntemplate = "t{index}"\ngpu = "{_POOL}"\nworkers = {{ min = 0, max = 1 }}\n',
            ]
        (self.folder / "stack.toml").write_text("\n".join(tables))

    def declare_with_for_each(self, size: int) -> None:
        """The same objects as `declare` gives, from two tables."""
        rows = "".join(f'i{index} = {{ setting = "value-{index}" }}\n' for index in _indexes(size))
        (self.folder / "stack.toml").write_text(
            f'[stack]\nname = "bench"\n[vars.all]\n{rows}'
            f'[template.t]\nfor_each = "${{var.all}}"\nserverless = true\nimage = "{_IMAGE}:v1"\n'
            'env.SETTING = "${each.value.setting}"\n'
            f'[endpoint.e]\nfor_each = "${{var.all}}"\ntemplate = "t[${{each.key}}]"\ngpu = "{_POOL}"\n'
            "workers = { min = 0, max = 1 }\n"
        )

    def tracked_ids(self) -> set[str]:
        return {record["id"] for record in self._state(".rpctl/stack.default.state.json").get("resources", {}).values()}


class OpenTofu(Tool):
    """With the generic restapi provider, not one made for Runpod."""

    name = "OpenTofu"

    def __init__(self, folder: Path, server: Server, parallelism: int, conda: Path) -> None:
        super().__init__(folder, server)
        self._tofu = str(conda / "bin" / "tofu")
        self._mirror = conda / "plugins"
        options = ["-input=false", "-no-color", f"-parallelism={parallelism}"]
        self.apply_command = [self._tofu, "apply", "-auto-approve", *options]
        self.plan_command = [self._tofu, "plan", "-detailed-exitcode", *options]
        # With no `direct` block, the mirror is the only place where providers are looked for.
        config = folder / "cli.tfrc"
        config.write_text(
            f"provider_installation {{\n  filesystem_mirror {{\n    path = {json.dumps(str(self._mirror))}\n  }}\n}}\n"
        )
        self.environ |= {"CHECKPOINT_DISABLE": "1", "TF_CLI_CONFIG_FILE": str(config), "TF_IN_AUTOMATION": "1"}

    def declare(self, size: int) -> None:
        objects = {}
        for index in _indexes(size):
            template = {
                "name": f"bench-t{index}",
                "serverless": True,
                "image": f"{_IMAGE}:v1",
                "env": {"SETTING": f"value-{index}"},
            }
            endpoint = {
                "name": f"bench-e{index}",
                "type": "QUEUE",
                "templateId": f"${{restapi_object.t{index}.id}}",
                "gpu": {"pools": [_POOL]},
                "workers": {"min": 0, "max": 1},
                "scaling": {"type": "QUEUE_DELAY", "queueDelay": 4},
            }
            objects[f"t{index}"] = _object("/v2/templates", template)
            # Runpod copies the template and does not report the link.
            objects[f"e{index}"] = _object("/v2/serverless", endpoint) | {"ignore_changes_to": ["templateId"]}
        provider = {
            "uri": self.server.variables["RUNPOD_API_BASE_URL"],
            "bearer_token": self.server.variables["RUNPOD_API_KEY"],
            "write_returns_object": True,
            "update_method": "PATCH",
        }
        document = {
            "terraform": {"required_providers": {"restapi": {"source": self._provider_source()}}},
            "provider": {"restapi": provider},
            "resource": {"restapi_object": objects},
        }
        (self.folder / "main.tf.json").write_text(json.dumps(document))
        self._measure([self._tofu, "init", "-input=false", "-no-color"])

    def _provider_source(self) -> str:
        for folder in self._mirror.glob("*/*/restapi"):
            return folder.relative_to(self._mirror).as_posix()
        raise SystemExit(f"{self._mirror} has no restapi provider. Install terraform-provider-restapi there.")

    def tracked_ids(self) -> set[str]:
        resources = self._state("terraform.tfstate").get("resources", [])
        return {instance["attributes"]["id"] for resource in resources for instance in resource["instances"]}


def _object(path: str, body: dict) -> dict:
    return {"path": path, "data": json.dumps(body), "ignore_server_additions": True}


def _indexes(size: int) -> list[str]:
    """Of one width, so that ten times the resources is ten times the stack and no more."""
    return [f"{index:05}" for index in range(size // 2)]
