"""Folders of wheels, so that resolving and installing need no index."""

import os
import sys
import zipfile
from pathlib import Path

import pytest

LOCAL_PYTHON = "{}.{}".format(*sys.version_info)
# Read at import, because each test starts with no RPCTL_ variable.
_SDK_WHEELS = os.environ.get("RPCTL_TEST_WHEELS")


def sdk_wheels():
    """The real runpod, fastapi and uvicorn with all that they need, for the local Python."""
    if not _SDK_WHEELS:
        pytest.skip("set RPCTL_TEST_WHEELS to a folder filled by `pip download -r tests/worker-requirements.txt`")
    return Path(_SDK_WHEELS)


def make_wheel(folder, name, version, requires=(), source="", tag="py3-none-any"):
    """A wheel with one module, which holds `source`."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    members = {
        f"{module}.py": f"__version__ = {version!r}\n{source}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*members, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{module}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in members.items():
            wheel.writestr(member, text)
    return path


def wheel_settings(*folders):
    """The variables that keep pip and uv to these folders."""
    return {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": " ".join(Path(folder).as_uri() for folder in folders),
        "UV_FIND_LINKS": ",".join(Path(folder).as_uri() for folder in folders),
        "UV_NO_CONFIG": "1",
        # uv is native code, which the guard on sockets cannot reach.
        "UV_OFFLINE": "1",
    }


def use_wheels(monkeypatch, *folders):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")):
            monkeypatch.delenv(name)
    for name, value in wheel_settings(*folders).items():
        if value:
            monkeypatch.setenv(name, value)
