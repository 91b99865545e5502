"""The logins that `docker login` and Docker's credential helpers keep."""

from __future__ import annotations

import base64
import json
import re
import shutil
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from runpod_iac._api.registries.logins import Login

_HUB = "docker.io"
_HUB_KEY = "https://index.docker.io/v1/"
_HUB_HOSTS = (_HUB, "index.docker.io", "registry-1.docker.io")
_MAX_CONFIG_BYTES = 4 << 20


class DockerConfig:
    """Reads Docker's config when a login is needed, and runs a helper once for each host. Threads may share it."""

    def __init__(self, environ: Mapping[str, str], timeout: float) -> None:
        self._environ = environ
        self._timeout = timeout
        self._logins: dict[str, Login | None] = {}
        self._problems: dict[str, str] = {}
        self._lock = threading.Lock()

    def login(self, host: str) -> Login | None:
        with self._lock:
            if host not in self._logins:
                config = self._read(host)
                self._logins[host] = self._from_helper(config, host) or _from_file(config, host)
            return self._logins[host]

    def problem(self, host: str) -> str:
        """Explain why no login was found, if something went wrong. The text never quotes the file or a helper."""
        return self._problems.get(host, "")

    def _read(self, host: str) -> dict[str, Any]:
        try:
            path = Path(self._environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"
        except RuntimeError:
            return {}
        try:
            if not path.is_file():
                return {}
            with path.open("rb") as file:
                return _as_dict(json.loads(file.read(_MAX_CONFIG_BYTES).strip() or b"{}"))
        except OSError as error:
            self._problems[host] = f"Couldn't read {path}: {error.strerror}."
        except (ValueError, RecursionError):
            self._problems[host] = f"{path} is not valid JSON."
        return {}

    def _from_helper(self, config: dict[str, Any], host: str) -> Login | None:
        helpers = _entries(config.get("credHelpers"), host)
        name = helpers[0] if helpers else config.get("credsStore")
        if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name)):
            return None
        program = f"docker-credential-{name}"
        if not (path := shutil.which(program, path=self._environ.get("PATH"))):
            self._problems[host] = f"Docker's config names {program}, which is not on the PATH."
            return None
        server = _HUB_KEY if host == _HUB else host
        try:
            done = subprocess.run(
                [path, "get"],
                input=server.encode(),
                capture_output=True,
                timeout=self._timeout,
                env=dict(self._environ),
            )
            answer = _as_dict(json.loads(done.stdout)) if done.returncode == 0 else {}
        except (OSError, subprocess.SubprocessError, ValueError, RecursionError):
            answer = {}
        username, secret = _as_text(answer.get("Username")), _as_text(answer.get("Secret"))
        if not secret:
            self._problems[host] = f"{program} gave no login for {host}."
            return None
        return Login(username, secret, is_refresh_token=username == "<token>")


def _from_file(config: dict[str, Any], host: str) -> Login | None:
    for entry in map(_as_dict, _entries(config.get("auths"), host)):
        username, password = _as_text(entry.get("username")), _as_text(entry.get("password"))
        with suppress(ValueError):
            if encoded := _as_text(entry.get("auth")):
                username, _, password = base64.b64decode(encoded + "==").decode().partition(":")
        if token := _as_text(entry.get("identitytoken")):
            return Login(username, token, is_refresh_token=True)
        if password:
            return Login(username, password.strip("\0\n"))
    return None


def _entries(table: Any, host: str) -> list[Any]:
    """Return the table's entries for this host. A key may be a URL, and Docker Hub has several names."""
    hosts = _HUB_HOSTS if host == _HUB else (host,)
    keys = [key for key in _as_dict(table) if re.sub(r"\Ahttps?://", "", key.lower()).partition("/")[0] in hosts]
    # Docker Desktop keeps its own tokens under longer paths of Docker Hub's key.
    keys = [key for key in keys if not key.startswith(_HUB_KEY) or key == _HUB_KEY]
    return [table[key] for key in sorted(keys, key=lambda key: key not in (host, _HUB_KEY))]


def _as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""
