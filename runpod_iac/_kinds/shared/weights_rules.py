"""How `weights` fits with the other fields of an endpoint, a pod or a task."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator, Mapping

from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.field_types.weights import CACHE_KEYS, OFFLINE, SETTINGS, Weights, read_weights
from runpod_iac._kinds.shared.code_fields import CODE, WEIGHTS
from runpod_iac._kinds.shared.container import ENV, env_of
from runpod_iac._structs import evolve

TOKEN_KEYS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
_TRUE = ("1", "ON", "YES", "TRUE")
"""The words that huggingface_hub takes for true."""


def placed(values: Values, mounts: Mapping[str, str]) -> Weights:
    """Add to the weights what follows from the other fields. Of several volumes, HF_HOME chooses one."""
    paths = sorted("/" + posixpath.normpath(path).lstrip("/") for path in mounts.values())
    home = str(values.get(ENV + "HF_HOME", ""))
    chosen = next((path for path in paths if f"{home}/".startswith(f"{path}/")), paths[0] if paths else None)
    offline = values.get(ENV + OFFLINE)
    weights: Weights = values[WEIGHTS.path]
    return evolve(weights, mount=chosen, offline=None if offline is None else offline.upper() in _TRUE)


def is_at(mount: str, weights: Weights) -> bool:
    return posixpath.normpath(mount).lstrip("/") == (weights.mount or "").lstrip("/")


def mistakes(values: Values) -> Iterator[Finding]:
    if "volumes" not in values and "global_volume" in values:
        message = "`weights` cannot go on a global volume, which has no links and no locks"
        remedy = "Mount a network volume with `volumes` instead."
        yield Finding(WEIGHTS.path, message, remedy, involves=("volumes", "global_volume"))
    elif "volumes" not in values and CODE.path not in values:
        message = "`weights` needs a volume, since rpctl cannot make an image fetch them"
        remedy = "Mount a network volume with `volumes`, or run `code`, which fetches them at each start."
        yield Finding(WEIGHTS.path, message, remedy, involves=("volumes", "global_volume", CODE.path))
    for path in (ENV + key for key in (SETTINGS, *CACHE_KEYS) if ENV + key in values):
        remedy = f'Remove it. To drop an inherited one: unset = ["{path}"].'
        yield Finding(path, f"`weights` sets {path[len(ENV) :]} itself", remedy, involves=(WEIGHTS.path,))


def warnings(values: Values) -> Iterator[Finding]:
    if values[WEIGHTS.path].offline is False:
        message = f"With {OFFLINE} off, `from_pretrained` loads the hub's newest commit, and not the pinned one"
        remedy = "Pass it `local_files_only=True`, or remove the variable."
        yield Finding(ENV + OFFLINE, message, remedy, is_warning=True, involves=(WEIGHTS.path,))


def overwritten(paths: Collection[str], desired: Values, live: Values) -> Iterator[Finding]:
    """Refuse to take over a variable that someone else has set, since no undo could bring it back."""
    weights = desired[WEIGHTS.path]
    for key in (*CACHE_KEYS, *([OFFLINE] if weights.offline is None else [])):
        if ENV + key in live and ENV + key not in paths:
            message = f"`weights` sets {key}, and on Runpod that has a value which the stack does not manage"
            yield Finding(WEIGHTS.path, message, "Remove it in the console, or set `prune_env = true`.")


def take_from_env(values: Values) -> None:
    """Replace the variables that carry weights with the one field."""
    weights = values[WEIGHTS.path] = read_weights(env_of(values))
    for key in weights.env:
        del values[ENV + key]
