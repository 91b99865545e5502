"""Turns a line of uv's answer into a pin that a worker can install, with nothing of this machine and no login in it.

name==1.2                                     a wheel or a source distribution from the worker's usual index
name==1.2 --index [NAME=]URL                  the same, from this index and no other
name @ URL                                    an archive, or a commit of a git repository
name @ file:///${RPCTL_BUNDLE}/code/PATH      an archive or a project in the bundle
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import quote

import tomli

from runpod_iac._code.indexes import location_of
from runpod_iac._code.requirements import ARCHIVES, Requirements, local_path, name_of, version_of
from runpod_iac._code.spec import CodeError
from runpod_iac._code.uv import Resolved
from runpod_iac._files import display_path
from runpod_iac._redaction import find_credential
from runpod_iac._text import decode

_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_WRITTEN_URL = re.compile(r"[a-z]+://[^\s\"]+")
_NAMED = re.compile(r"([\w.-]+)(?:\[[^\]]*\])?(==| @ )(.+)")


def pin_for(resolved: Resolved, requirements: Requirements) -> tuple[str, str]:
    """Return the package's name and its pin. The project that is the code itself has no pin."""
    match = _NAMED.fullmatch(resolved.line)
    name, kind, value = match.groups() if match else ("", " @ ", resolved.line.removeprefix("-e ").partition("[")[0])
    name = name_of(name)
    if kind == "==":
        return name, f"{name}=={version_of(f'{name}=={value}')}{_tie(resolved.index, requirements)}"
    if path := requirements.local_packages.get(value) or local_path(value, requirements.folder):
        name = name or _name_at(path)
        return name, _local_pin(name, path, requirements)
    pin = f"{name} @ {_as_written(value, requirements)}"
    if found := find_credential(pin):
        remedy = "Require it yourself, with ${NAME} in that place. Set NAME in your shell and in the resource's `env`."
        raise CodeError("requirements", f"the URL of `{name}` holds {found.what}", remedy)
    return name, pin


def address_of(url: str) -> str:
    """A URL without its login, revision, query and ending, to compare two spellings of it."""
    bare = re.sub(r"[@?#].*", "", _LOGIN.sub("", url.removeprefix("git+")))
    return re.sub(r":(80|443)(?=/|$)", "", bare).rstrip("/").removesuffix(".git").lower()


def _tie(source: str, requirements: Requirements) -> str:
    for index in requirements.indexes if source else ():
        location = location_of(index, requirements.folder)
        is_source = address_of(location) == address_of(location_of(index._replace(url=source), requirements.folder))
        # The default index is an option of the whole install. It needs a tie only for the name that finds its login.
        if is_source and (index.name or not index.is_default):
            url = index.url if "://" in index.url or "${" in index.url else location
            return f" --index {index.name}={url}" if index.name else f" --index {url}"
    return ""


def _as_written(url: str, requirements: Requirements) -> str:
    """uv fills in ${NAME}, and hides or drops a login. The worker needs the variables back."""
    lines = [*sorted(requirements.packages), *requirements.sources.values(), *sorted(requirements.constraints)]
    for written in _WRITTEN_URL.findall(" ".join(lines)):
        if "${" in written and address_of(os.path.expandvars(written)) == address_of(url):
            if not url.startswith("git+"):
                return str(written.rstrip(";"))
            repository = re.sub(r"(://[^/]*/[^@#]*)[@#].*", r"\1", written.rstrip(";"))
            return f"git+{repository}@{url.rpartition('@')[2]}"
    return url if url.startswith("git+ssh:") or "${" in url else _LOGIN.sub("", url)


def _local_pin(name: str, path: Path, requirements: Requirements) -> str:
    if requirements.code.is_relative_to(path):
        return ""
    if not path.is_relative_to(requirements.code):
        remedy = "Move it into that folder, set `code` to a folder that holds both, or publish it to an index."
        message = (
            f"`{name}` comes from {display_path(path)}, which is outside the code's folder and would not be deployed"
        )
        raise CodeError("requirements", message, remedy)
    return f"{name} @ file:///${{RPCTL_BUNDLE}}/code/{quote(path.relative_to(requirements.code).as_posix())}"


def _name_at(path: Path) -> str:
    """uv does not print the name of a package that was given by its path alone."""
    if path.name.endswith(ARCHIVES):
        return name_of(re.split(r"-\d|\.tar\.gz$|\.zip$", path.name)[0])
    file = path / "pyproject.toml"
    document = tomli.loads(decode(file.read_bytes())) if file.is_file() else {}
    if name := document.get("project", {}).get("name") or document.get("tool", {}).get("poetry", {}).get("name"):
        return name_of(name)
    # uv has just built it, and setuptools leaves the name behind.
    built = [*path.glob("*.egg-info"), *path.glob("*/*.egg-info")]
    return name_of(built[0].stem if built else path.name)
