"""What a local process is given in place of a container: an env, an empty home, local ports and local folders."""

from __future__ import annotations

import json
import os
import re
import shlex
import socket
import sys
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from runpod_iac._sandbox.account import Json

# What pip and uv need to reach an index or a folder of wheels, and what a download needs to reach a model hub.
# Nothing else of the user's env is passed on.
_FOR_INSTALLERS = re.compile(
    r"PIP_((EXTRA_)?INDEX_URL|FIND_LINKS|NO_INDEX|CERT|CLIENT_CERT|TRUSTED_HOST|PROXY|CONFIG_FILE)"
    r"|UV_(INDEX(_\w+)?|DEFAULT_INDEX|EXTRA_INDEX_URL|FIND_LINKS|NO_INDEX|OFFLINE|NATIVE_TLS|INSECURE_HOST)"
    r"|UV_(CONFIG_FILE|NO_CONFIG)|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE|(?i:(https?|all|no)_proxy)"
    r"|HF_(ENDPOINT|HUB_DISABLE_XET)"
)
_SETTINGS_IN_HOME = {
    "PIP_CONFIG_FILE": ("~/.pip/pip.conf", "~/.config/pip/pip.conf", "~/Library/Application Support/pip/pip.conf"),
    "UV_CONFIG_FILE": ("~/.config/uv/uv.toml",),
}
_PLACEHOLDER = re.compile(r"\{\{ *RUNPOD_SECRET_([^\s{}]+) *\}\}")
_ENDPOINT_MOUNT = "/runpod-volume"
_FILE_ERROR = re.compile(r"No such file|does not exist|Permission denied|Read-only file system")
# A script that was written for a container must not change the user's machine.
_NO_APT = """echo "rpctl: The sandbox never installs apt packages, so it skipped: ${0##*/} $*" >&2"""
_STAND_INS = {
    **dict.fromkeys(("apt", "apt-get", "aptitude", "apt-key", "add-apt-repository"), _NO_APT),
    # The real one has a PATH of its own, and a container needs none.
    "sudo": 'while case $1 in -*) ;; *) false ;; esac; do shift; done; exec env "$@"',
}


def new_folder() -> Path:
    """A container's own folder, with `home`, `tmp` and `bin` in it."""
    folder = Path(tempfile.mkdtemp(prefix="rpctl-sandbox-"))
    for name in ("home", "tmp", "bin"):
        (folder / name).mkdir()
    for name, line in {"python3": f'exec {shlex.quote(sys.executable)} "$@"', **_STAND_INS}.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / "bin" / name).chmod(0o755)
    # An apt that is called by its path finds no sources under this folder, and only pretends.
    (folder / "apt.conf").write_text(f'Dir "{folder}/apt/";\nAPT::Get::Simulate "true";\n')
    if uv := _uv():
        (folder / "bin/uv").symlink_to(uv)
    # The bootstrap keeps installed packages here. All containers share them, so that only the first start is slow.
    packages = folder.with_name(f"rpctl-packages-{os.getuid()}")
    with suppress(OSError):
        packages.mkdir(0o700, exist_ok=True)
        if packages.lstat().st_uid == os.getuid():
            (folder / "tmp" / packages.name).symlink_to(packages)
    return folder


def base_env(folder: Path) -> dict[str, str]:
    """Return the variables that an image would set."""
    env = {
        name: str(path)
        for name, places in _SETTINGS_IN_HOME.items()
        for path in map(Path, map(os.path.expanduser, places))
        if os.path.isfile(path)
    }
    for name, value in os.environ.items():
        if _FOR_INSTALLERS.fullmatch(name):
            is_path = name.endswith(("_LINKS", "_FILE", "CERT")) and os.path.exists(value)
            env[name] = os.path.abspath(value) if is_path else value
    programs = [folder / "bin", Path(sys.executable).parent, "/usr/local/bin", "/usr/bin", "/bin"]
    # The user's own programs stand in for apt packages, wherever they are installed.
    programs += [each for each in os.get_exec_path() if os.path.isabs(each)]
    return env | {
        "PATH": os.pathsep.join(dict.fromkeys(map(str, programs))),
        "LANG": "C.UTF-8",
        "RUNPOD_DEBUG_LEVEL": "INFO",
    }


def fixed_env(folder: Path, image: str) -> dict[str, str]:
    """Return the variables that the stack cannot override. The SDK's start-up checks would call public addresses."""
    return {
        "HOME": str(folder / "home"),
        "TMPDIR": str(folder / "tmp"),
        # By this the bootstrap knows that it must install nothing on the machine itself.
        "RPCTL_SANDBOX_IMAGE": image or "unknown",
        "RPCTL_SANDBOX_TORCH_ADVICE": "" if image.startswith("python:") else torch_advice(sys.executable),
        "APT_CONFIG": str(folder / "apt.conf"),
        "RPCTL_LISTEN_ON": "127.0.0.1",
        **dict.fromkeys(
            (f"RUNPOD_SKIP_{what}" for what in ("AUTO_SYSTEM_CHECKS", "GPU_CHECK", "FITNESS_CHECKS")), "true"
        ),
    }


def hub_token(env: Mapping[str, str]) -> dict[str, str]:
    """A hub takes no stand-in, so the download of weights, and nothing else, gets the token of the user's shell."""
    token = os.environ.get("HF_TOKEN")
    fetches = "RPCTL_WEIGHTS" in env or "RPCTL_WEIGHTS_JOB" in env
    return {"RPCTL_HUB_TOKEN": token} if token and fetches and env.get("HF_TOKEN", "").startswith("stand-in-") else {}


def torch_advice(python: str) -> str:
    words = [_uv() or "uv", "pip", "install", "--python", python, "--torch-backend", "cpu"]
    command = shlex.join([*words, "torch", "torchvision", "torchaudio"])
    return f"The sandbox lacks the image's packages, such as torch. For a CPU build, run: {command}"


def _uv() -> str | None:
    with suppress(ImportError, OSError):
        from uv import find_uv_bin

        return find_uv_bin()
    return None


def queue_env(url: str, key: str) -> dict[str, str]:
    return {
        "RUNPOD_WEBHOOK_GET_JOB": f"{url}/job-take/$ID?gpu=none",
        "RUNPOD_WEBHOOK_POST_OUTPUT": f"{url}/job-done/$RUNPOD_POD_ID/$ID?gpu=none",
        "RUNPOD_WEBHOOK_POST_STREAM": f"{url}/job-stream/$RUNPOD_POD_ID/$ID?gpu=none",
        "RUNPOD_WEBHOOK_PING": f"{url}/ping/$RUNPOD_POD_ID?gpu=none",
        "RUNPOD_PING_INTERVAL": "10000",
        "RUNPOD_AI_API_KEY": key,
    }


def with_secrets(value: str, secrets: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: secrets.get(found[1], found[0]), value)


def mounts_of(container_id: str, doc: Json) -> dict[str, str]:
    """The name of a local folder, by the path at which the container expects it."""
    mounts = doc["mounts"]
    found = {
        each.get("path", _ENDPOINT_MOUNT): each["volumeId"] for each in reversed(mounts["network"] + mounts["global"])
    }
    return found | ({mounts["persistent"]["path"]: container_id} if "persistent" in mounts else {})


def with_local_paths(text: str, folders: Mapping[str, Path]) -> str:
    """Nothing can be mounted here, so a volume's path is replaced where env or a command names it."""
    by_path = {path.rstrip("/"): folder for path, folder in folders.items() if path.strip("/")}
    if not by_path:
        return text
    paths = "|".join(map(re.escape, sorted(by_path, key=len, reverse=True)))
    return re.sub(rf"(?<![\w./+~-])({paths})(?![\w.+-])", lambda found: str(by_path[found[1]]), text)


def end_of_file_errors(lines: Iterable[str]) -> int:
    """The number of the last line that reports an error about a file, or 0 if none does."""
    return max((number for number, line in enumerate(lines, 1) if _FILE_ERROR.search(line)), default=0)


def mount_advice(lines: Iterable[str], mount_paths: Iterable[str]) -> list[str]:
    """Explain the error of code that spells out where a volume is mounted, which is right on Runpod."""
    errors = "\n".join(filter(_FILE_ERROR.search, lines))
    return [
        f"The sandbox cannot mount a volume at {path}. Give your code that path in `env`, where it is replaced."
        for path in mount_paths
        if with_local_paths(errors, {path: Path()}) != errors
    ]


def local_ports(doc: Json, env: dict[str, str], words: list[str], taken: Collection[int]) -> dict[str, int]:
    """A local port for each HTTP port of the container. One that env names can be moved, and env is then changed."""
    is_balancer = doc.get("type") == "LOAD_BALANCER"
    if is_balancer:
        env.setdefault("PORT", "80")
    named = [name for name in ("PORT", "PORT_HEALTH") if env.get(name, "").isdecimal()]
    exposed = [port.removesuffix("/http") for port in doc["ports"] if port.endswith("/http")]
    found, given = {}, dict(env)
    for port in dict.fromkeys([env[name] for name in named] if is_balancer else exposed):
        names = [name for name in named if given[name] == port]
        can_move = names and not any(re.search(rf"\b{port}\b", word) for word in words)
        if int(port) not in taken and not _is_application(env) and _bind(int(port)):
            found[port] = int(port)
        elif can_move:
            found[port] = _bind(0)
            env |= dict.fromkeys(names, str(found[port]))
    return found


def _is_application(env: Mapping[str, str]) -> bool:
    with suppress(LookupError, ValueError, TypeError):
        return bool(json.loads(env["RPCTL_CODE"])["run"] == "app")
    return False


def _bind(port: int) -> int:
    """Return the port if it is free, and 0 if it is not. Given 0, return any free port."""
    with suppress(OSError, OverflowError), socket.create_server(("127.0.0.1", port)) as listener:
        return int(listener.getsockname()[1])
    return 0
