"""The container fields, which templates, endpoints, pods and clusters share."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Collection, Iterable
from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._kinds.base import Finding, Live
from runpod_iac._kinds.capabilities import Consumer, Copied
from runpod_iac._kinds.fields import Field, Keys
from runpod_iac._kinds.values import BadValueError, Link, ListOf, Size, Text, Values, ValueType, as_text, describe

ENV = "env."
SECRET_TOKEN = "secret:"
SSH_TOKEN = "ssh"
_ENV_KEYS = Keys(
    platform=re.compile(r"PUBLIC_KEY|JUPYTER_PASSWORD|PORT|PORT_HEALTH|RUNPOD_\w+"),
    injected_by={"PUBLIC_KEY": "ssh", "JUPYTER_PASSWORD": "jupyter"},
)

_PLACEHOLDER = re.compile(r"\{\{\s*RUNPOD_SECRET_([^\s{}]+)\s*\}\}")
_ECR_IMAGE = re.compile(r"(\d+)\.dkr\.ecr\.([\w-]+)\.amazonaws\.com/([^:@]+)")
_MOST_HTTP_PORTS = 10


def ecr_token(account: str, region: str, repository: str) -> str:
    return f"ecr:{region}:{account}:{repository}"


class Image(Text):
    def parse(self, raw: Any) -> Any:
        if not isinstance(raw, str) or re.search(r"\s|:\Z|\A\w+://", raw.strip()):
            raise BadValueError(f"{describe(raw)} is not an image reference", 'Write it like "ghcr.io/acme/app:v1".')
        return super().parse(raw)

    def live_form(self, value: Any) -> Any:
        return re.sub(r"\A((index\.)?docker\.io/)?(library/)?|:latest\Z", "", value.strip())


def _exec_form(args: str) -> Json | None:
    """Runpod stores a command as a shell string, or as JSON text like this."""
    try:
        parsed = json.loads(args) if args.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        return None
    if not parsed or not set(parsed) <= {"cmd", "entrypoint"}:
        return None
    return parsed if all(isinstance(words or [], list) for words in parsed.values()) else None


def _words(command: str | list[str]) -> list[str]:
    try:
        return shlex.split(command) if isinstance(command, str) else command
    except ValueError:
        return [str(command)]


class Command(ValueType):
    """A string is sent as typed, and compared by the arguments that it splits into."""

    label = "text or list"
    is_text = True

    def parse(self, raw: Any) -> Any:
        if isinstance(raw, list):
            return [as_text(word) for word in raw] or None
        if not isinstance(raw, str):
            raise BadValueError(f"expected a command, not {describe(raw)}", "Write a string or a list of strings.")
        if _exec_form(raw):
            raise BadValueError("this is Runpod's JSON form of a command", "Use `command` and `entrypoint` lists.")
        return raw if raw.strip() else None

    def schema(self) -> Json:
        return {"type": ["string", "array"], "items": {"type": ["string", "number", "boolean"]}}

    def live_form(self, value: Any) -> Any:
        return _words(value)


class Entrypoint(Command):
    label = "list"

    def parse(self, raw: Any) -> Any:
        return _words(super().parse(raw) or []) or None


class Port(ValueType):
    label = "ports"

    def parse(self, raw: Any) -> str:
        port = re.fullmatch(r"0*([1-9]\d{0,5})/(http|tcp|udp)", as_text(raw).strip().lower())
        if not port:
            raise BadValueError(f"{describe(raw)} is not a port with a protocol", 'Write "8000/http" or "22/tcp".')
        return f"{port[1]}/{port[2]}"

    def from_wire(self, value: Any) -> Any:
        return str(value or "").strip().lower() or None


class Ports(ListOf):
    def __init__(self) -> None:
        super().__init__(Port())

    def loose_form(self, value: Any) -> Any:
        # Runpod has been seen to fill these in when it was sent none.
        return None if set(value) == {"8888/http", "22/tcp"} else super().loose_form(value)


class EnvValue(ValueType):
    label = "table"
    is_text = True

    def parse(self, raw: Any) -> str:
        return as_text(raw)

    def schema(self) -> Json:
        return {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}

    def loose_form(self, value: Any) -> Any:
        return value.strip()


TEMPLATE = Field(
    "template", Link(), "A template whose fields are merged in; own fields win.", link="template", local=True
)

CONTAINER = (
    Field(
        "image",
        Image(),
        "The container image.",
        "image",
        required=True,
        disturbs=True,
        identifies=True,
        decides_release=True,
    ),
    Field(
        "command",
        Command(),
        "Replaces the image's CMD.",
        disturbs=True,
        identifies=True,
        decides_release=True,
        read_with=("entrypoint",),
    ),
    Field("entrypoint", Entrypoint(), "Replaces the image's ENTRYPOINT.", disturbs=True, decides_release=True),
    Field(
        "disk",
        Size(1),
        "The container disk, wiped on restart.",
        "disk",
        disturbs=True,
        chosen=True,
        clearable=False,
        rounded=True,
    ),
    Field("ports", Ports(), 'Ports to expose, such as `"8000/http"` or `"22/tcp"`.', "ports", disturbs=True),
    Field(
        "env", EnvValue(), "Environment variables, owned key by key.", disturbs=True, identifies=True, keys=_ENV_KEYS
    ),
    Field(
        "registry", Link(), "The registry credential for a private image.", "registry", link="registry", disturbs=True
    ),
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


class ContainerKind(Consumer):
    def default(self, path: str, values: Values) -> Any:
        if path == "persistent_disk.path" and values.get("persistent_disk.size"):
            return "/workspace"
        return super().default(path, values)

    def validate(self, values: Values) -> Iterable[Finding]:
        http_ports = [port for port in values.get("ports") or [] if port.endswith("/http")]
        if len(http_ports) > _MOST_HTTP_PORTS:
            yield Finding("ports", f"{len(http_ports)} HTTP ports", f"Runpod allows {_MOST_HTTP_PORTS}; remove some.")
        if "persistent_disk.path" in values and "persistent_disk.size" not in values:
            yield Finding("persistent_disk.path", "the persistent disk has no size", "Add `size`, 10 or more.")

    def wants(self, values: Values) -> Iterable[str]:
        for value in env_of(values).values():
            if isinstance(value, str) and "{{" in value:
                yield from (SECRET_TOKEN + name for name in _PLACEHOLDER.findall(value))
        if isinstance(self, Copied):
            return
        if isinstance(image := values.get("image"), str) and (ecr := _ECR_IMAGE.match(image)):
            yield ecr_token(*ecr.groups())
        if values.get("ssh"):
            yield SSH_TOKEN

    def read(self, raw: Json) -> Values:
        values = super().read(raw)
        args = raw.get("args") or ""
        form = (_exec_form(args) or {"cmd": args}) if args.strip() else raw
        values["command"], values["entrypoint"] = form.get("cmd") or None, form.get("entrypoint") or None
        for key, value in (raw.get("env") or {}).items():
            values[ENV + key] = value if value is None else str(value)
        if "persistent_disk.size" in self.by_path:
            disk = (raw.get("mounts") or {}).get("persistent") or {}
            if disk.get("size"):
                values["persistent_disk.size"], values["persistent_disk.path"] = disk["size"], disk.get("path") or None
        return values

    def body(self, values: Values, paths: Collection[str], live: Live | None) -> Json:
        body = super().body(values, paths, live)
        if "command" in paths or "entrypoint" in paths:
            body["args"] = _args(values.get("command"), values.get("entrypoint"))
        # A PATCH replaces the whole map, so the keys that are not ours go back with it.
        if any(path.startswith(ENV) for path in paths):
            body["env"] = env_of(values)
        if any(path.startswith("persistent_disk.") for path in paths):
            disk = {"size": values["persistent_disk.size"], "path": values["persistent_disk.path"]}
            body["mounts"] = {"persistent": disk}
        return body


def _args(command: str | list[str] | None, entrypoint: list[str] | None) -> str:
    """Every version of the API takes `args`, and one field cannot half change."""
    if not entrypoint and not isinstance(command, list):
        return command or ""
    form = {"entrypoint": entrypoint, "cmd": command and _words(command)}
    return json.dumps({key: words for key, words in form.items() if words}, separators=(",", ":"), ensure_ascii=False)
