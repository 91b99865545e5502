"""The container fields, which templates, endpoints, pods and clusters share."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any, ClassVar

from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types import command_rules, commands, env, gpus, ports
from runpod_iac._kinds.field_types.commands import Command, Entrypoint, Script
from runpod_iac._kinds.field_types.images import Image
from runpod_iac._kinds.field_types.scalars import Finding, typed
from runpod_iac._kinds.field_types.values import DesiredValues, Flag, Link, LiveValues, Size, Text, Values
from runpod_iac._kinds.schema.capabilities import Consumer, RunsImage, TemplateKind, Transient, UpdateRules
from runpod_iac._kinds.schema.fields import Field, Keys
from runpod_iac._kinds.schema.kind import Live

ENV = "env."
SECRET_TOKEN = "secret:"
SSH_TOKEN = "ssh"
_ENV_KEYS = Keys(
    platform=re.compile(r"PUBLIC_KEY|JUPYTER_PASSWORD|PORT|PORT_HEALTH|RUNPOD_\w+"),
    injected_by={"PUBLIC_KEY": "ssh", "JUPYTER_PASSWORD": "jupyter"},
)

ECR_IMAGE = re.compile(r"(\d+)\.dkr\.ecr\.([\w-]+)\.amazonaws\.com/([^:@]+)")
_MAX_HTTP_PORTS = 10


def ecr_token(account: str, region: str, repository: str) -> str:
    return f"ecr:{region}:{account}:{repository}"


TEMPLATE = Field(
    "template", Link(), "A template whose fields are merged in; own fields win.", link="template", local=True
)

_IMAGE = Field(
    "image",
    Image(),
    "The container image.",
    "image",
    required=True,
    disturbs=True,
    identifies=True,
    decides_release=True,
)
_PIN = Field("pin", Flag(), "Ask the image's registry for the tag's digest at each plan, and deploy that.", local=True)
_REGISTRY = Field(
    "registry", Link(), "The registry credential for a private image.", "registry", link="registry", disturbs=True
)

CONTAINER = (
    _IMAGE,
    _PIN,
    Field(
        "command",
        Command(),
        "Replaces the image's CMD. A string is split into words, and no shell runs it.",
        disturbs=True,
        identifies=True,
        decides_release=True,
        read_with=("entrypoint",),
    ),
    Field("entrypoint", Entrypoint(), "Replaces the image's ENTRYPOINT.", disturbs=True, decides_release=True),
    Field(
        "script",
        Script(),
        "Shell code to run with `bash`, or `sh` without it, instead of `command` and `entrypoint`.",
        disturbs=True,
        identifies=True,
        decides_release=True,
    ),
    Field(
        "disk",
        Size(1),
        "The container disk, wiped on restart. A new pod, task or cluster gets 20 GB unless it is set.",
        "disk",
        disturbs=True,
        chosen=True,
        clearable=False,
        rounded=True,
    ),
    Field("ports", ports.Ports(), 'Ports to expose, such as `"8000/http"` or `"22/tcp"`.', "ports", disturbs=True),
    Field(
        "env",
        env.EnvValue(),
        "Environment variables. Keys that the stack never declared are left alone.",
        disturbs=True,
        identifies=True,
        keys=_ENV_KEYS,
    ),
    _REGISTRY,
)

PERSISTENT_DISK = (
    Field("persistent_disk.size", Size(10), "A disk on the host that outlives restarts.", chosen=True, clearable=False),
    Field(
        "persistent_disk.path",
        Text(r"/.*", "/workspace"),
        "Where it is mounted. Default `/workspace`.",
        chosen=True,
        clearable=False,
    ),
)


def env_of(values: Values) -> dict[str, str]:
    return {path[len(ENV) :]: value for path, value in values.items() if path.startswith(ENV) and value is not None}


def _check_mistakes(checks: list[Json]) -> Iterable[Finding]:
    if any(str(check.get("path")).lower().startswith(("http://", "https://")) for check in checks):
        yield Finding("check", "the check's `path` takes a path, not a whole URL", 'Write it like "/ping".')


def _mount_mistakes(values: Values) -> Iterable[Finding]:
    for path in ("volumes", "global_volume", "persistent_disk.path"):
        value = values.get(path)
        for folder in value.values() if isinstance(value, dict) else [value] if isinstance(value, str) else ():
            if re.search(r":(/|(ro|rw|z|Z)(,|\Z))", folder):
                yield Finding(
                    path,
                    f"`{path}` has a mount path in Docker's form, and Runpod would take the `:` as part of the name",
                    'Write the folder alone, such as "/workspace". Runpod has no read-only mounts.',
                )


class ContainerKind(Consumer, UpdateRules, RunsImage):
    """A kind that describes a container: its image, what it runs, its env and its ports."""

    varying_defaults: ClassVar[tuple[str, ...]] = ("persistent_disk.path",)
    image_field = _IMAGE
    pin_field = _PIN
    credential_field = _REGISTRY

    def has_credential(self, values: Values) -> bool:
        return super().has_credential(values) or bool(ECR_IMAGE.match(str(values.get(_IMAGE.path))))

    def default(self, path: str, values: Values) -> Any:
        if path == "persistent_disk.path" and values.get("persistent_disk.size"):
            return "/workspace"
        return super().default(path, values)

    def validate(self, values: Values) -> Iterable[Finding]:
        yield from command_rules.conflicts(values)
        http_ports = [port for port in values.get("ports") or [] if port.endswith("/http")]
        if len(http_ports) > _MAX_HTTP_PORTS:
            yield Finding("ports", f"{len(http_ports)} HTTP ports", f"Runpod allows {_MAX_HTTP_PORTS}; remove some.")
        if "persistent_disk.path" in values and "persistent_disk.size" not in values:
            yield Finding("persistent_disk.path", "the persistent disk has no size", "Add `size`, 10 or more.")

    def refuse_writing(self, values: Values) -> Iterable[Finding]:
        yield from super().refuse_writing(values)
        yield from command_rules.mistakes(values, is_task=isinstance(self, Transient))
        yield from ports.mistakes(values.get("ports") or [])
        yield from gpus.mistakes(values.get("gpu"))
        yield from _mount_mistakes(values)
        yield from _check_mistakes(values.get("check") or [])
        for key, value in env_of(values).items():
            yield from env.mistakes(ENV + key, value)

    def interpret(self, values: Values) -> Values:
        return commands.interpret(super().interpret(values))

    def follows(self, path: str, desired: DesiredValues, live: LiveValues) -> str | None:
        # Runpod stores all three in one field, so setting a script removes the command, and the reverse.
        if path == "script" and "script" not in desired:
            return "command"
        if path in ("command", "entrypoint") and "script" in desired:
            return "script"
        return super().follows(path, desired, live)

    def wants(self, values: Values) -> Iterable[str]:
        for value in env_of(values).values():
            if isinstance(value, str) and "{{" in value:
                yield from (SECRET_TOKEN + name for name in env.PLACEHOLDER.findall(value))
        if isinstance(self, TemplateKind):
            return
        if isinstance(image := values.get("image"), str) and (ecr := ECR_IMAGE.match(image)):
            yield ecr_token(*ecr.groups())
        if values.get("ssh"):
            yield SSH_TOKEN

    def read(self, raw: Json) -> Values:
        values = super().read(raw) | commands.read_args(raw)
        for key, value in (typed(raw.get("env"), dict) or {}).items():
            values[ENV + key] = value if value is None else str(value)
        if "persistent_disk.size" in self.by_path:
            disk = typed((typed(raw.get("mounts"), dict) or {}).get("persistent"), dict) or {}
            if size := Size().from_wire(disk.get("size")):
                values["persistent_disk.size"], values["persistent_disk.path"] = size, typed(disk.get("path"), str)
        return values

    def body(self, values: Values, paths: Collection[str], live: Live | None) -> Json:
        body = super().body(values, paths, live)
        if any(path in paths for path in commands.PATHS):
            commands.refuse_unclosed_quote(values)
            body["args"] = commands.args_for(values, paths)
        # A PATCH replaces the whole env, so the keys that the stack does not manage are sent back too.
        if any(path.startswith(ENV) for path in paths):
            body["env"] = env_of(values)
        if any(path.startswith("persistent_disk.") for path in paths):
            disk = {"size": values["persistent_disk.size"], "path": values["persistent_disk.path"]}
            body["mounts"] = {"persistent": disk}
        return body
