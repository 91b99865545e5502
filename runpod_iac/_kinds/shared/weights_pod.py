"""The pod that fills a volume with weights, and removes those that nothing needs."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from functools import cache
from importlib.resources import files

from runpod_iac._code.bundle import Bundle, BundleFile
from runpod_iac._kinds.field_types.code import Code, Release
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.field_types.weights import FOLDER, Weights
from runpod_iac._kinds.shared.code_fields import CODE
from runpod_iac._kinds.shared.container import ENV
from runpod_iac._kinds.shared.weights_rules import TOKEN_KEYS

_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY")
HUB_PATHS = tuple(
    ENV + key
    for key in (
        *(*TOKEN_KEYS, "HF_ENDPOINT", "HF_HUB_DISABLE_XET"),
        *(*_PROXIES, *map(str.lower, _PROXIES)),
        *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST"),
    )
)
"""The variables of a resource that say how to reach the hub, and the index that has the hub's client."""

_IMAGE = "python:3.12.12-slim-bookworm"
_MOUNT = "/volume"
_PACKAGE = "rpctl_weights"
_MODULES = ("__init__.py", "weights_store.py", "weights_volume.py")


def pod_values(
    owner: str,
    volume_id: str,
    *,
    fill: Sequence[Weights] = (),
    keep: Collection[str] | None = None,
    env: Values | None = None,
) -> Values:
    """The container of a task that claims and fetches `fill` for `owner`, with the hub settings of `env`.

    With `keep`, it first gives up the owner's other claims, and removes the files that no owner claims.
    """
    job = {
        "owner": owner,
        "fill": [each.settings for each in fill],
        "keep": None if keep is None else sorted(keep),
    }
    bundle = _bundle()
    return {
        "image": _IMAGE,
        CODE.path: Code(_PACKAGE, Release(bundle.digest), bundle),
        "command": ["python3", "-m", f"{_PACKAGE}.weights_volume", f"{_MOUNT}/{FOLDER}"],
        "volumes": {volume_id: _MOUNT},
        ENV + "RPCTL_WEIGHTS_JOB": json.dumps(job, separators=(",", ":")),
        **{path: value for path, value in (env or {}).items() if path in HUB_PATHS and fill},
    }


@cache
def _bundle() -> Bundle:
    folder = files("runpod_iac._code.bootstrap")
    return Bundle({f"{_PACKAGE}/{name}": BundleFile.of(folder.joinpath(name).read_bytes()) for name in _MODULES})
