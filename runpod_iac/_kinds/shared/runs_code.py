"""What endpoints, pods and tasks share in running `code`: its rules, and its place in their env and start words.

All of the code's env keys and start words go in one request, so a release is atomic and can be undone exactly.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TypeVar

from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types import commands
from runpod_iac._kinds.field_types.code import (
    DEFAULT_PYTHON,
    KEY_PREFIX,
    Carrier,
    Code,
    Release,
    carrier_of,
    is_carrier_key,
)
from runpod_iac._kinds.field_types.hardware import cuda_from
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._kinds.shared.code_fields import (
    APP,
    APT,
    CODE,
    CODE_VOLUME,
    CONCURRENCY,
    ENDPOINT_CODE,
    ENTRIES,
    PYTHON,
    REQUIREMENTS,
    SETUP,
    WEIGHTS,
)
from runpod_iac._kinds.shared.container import ENV, env_of
from runpod_iac._kinds.shared.workload import Workload
from runpod_iac._structs import evolve

if TYPE_CHECKING:
    from runpod_iac._code.cuda import Need
    from runpod_iac._code.spec import CodeSpec
    from runpod_iac._kinds.field_types.weights import Weights

_T = TypeVar("_T")
_CARRIER_PATHS = ENV + KEY_PREFIX
_WEIGHTS_PATH = ENV + "RPCTL_WEIGHTS"
_CACHE_PATH = ENV + "SENTENCE_TRANSFORMERS_HOME"
"""Of the variables that `weights` sets, the least likely to be set by hand. It shows if only the first was removed."""
_PORT_PATHS = (ENV + "PORT", ENV + "PORT_HEALTH")
_MAX_POD_BYTES = 102_400
_MAX_POD_VARIABLES = 50
_OTHER_POD_BYTES = 1_000
"""The bytes allowed for a pod's name, hardware, mounts and ports."""


class RunsCode(Workload):
    """A workload that can run a folder of code in place of an image that holds it."""

    code_field: ClassVar[Field] = CODE
    path_fields: ClassVar[tuple[Field, ...]] = (CODE, REQUIREMENTS)
    """The fields that hold paths. Each path is relative to the file that declares it."""

    def wrapper_size(self, values: Values) -> tuple[int, int]:
        """How many variables and bytes rpctl adds to the env when it creates an object."""
        return 0, 0

    def mounts(self, values: Values) -> Mapping[str, str]:
        """Where each network volume is mounted, by its id."""
        raise NotImplementedError

    def code_volumes(self, links: Mapping[str, Sequence[_T]]) -> Sequence[_T]:
        """Return the linked volumes that must hold a bundle that is too large for env."""
        return links.get(CODE_VOLUME.path, ())

    def weights_volumes(self, values: Values, links: Mapping[str, Sequence[_T]]) -> Sequence[_T]:
        """Return the linked volumes that must hold the weights. `values` may have placeholders for their ids."""
        from runpod_iac._kinds.shared.weights_rules import is_at

        mounts = zip(links.get("volumes", ()), self.mounts(values).values(), strict=False)
        return [volume for volume, path in mounts if is_at(path, values[WEIGHTS.path])]

    def placed_weights(self, values: Values) -> Weights:
        """Return the value of `weights` with what follows from the other fields, such as where it is mounted."""
        from runpod_iac._kinds.shared.weights_rules import placed

        return placed(values, self.mounts(values))

    # From the stack's fields to the code's value. `values` has the local fields too.

    def code_spec(self, address: str, values: Values, folders: Mapping[str, Path]) -> CodeSpec:
        """Describe the bundle to build. `folders` has the base folder for each of `path_fields`."""
        from runpod_iac._code.spec import CodeSpec

        entry_field, entry = _entry_of(values)
        requirements = values.get(REQUIREMENTS.path, ())
        words = [*values.get("entrypoint", []), *commands.words_of(values.get("command"))]
        return CodeSpec(
            address=address,
            code=values[CODE.path].source,
            folder=folders[CODE.path],
            entry_field=entry_field,
            entry=entry or values.get("script") or " ".join(words),
            requirements=requirements if isinstance(requirements, str) else tuple(requirements),
            requirements_folder=folders[REQUIREMENTS.path],
            apt=tuple(values.get(APT.path, ())),
            setup=values.get(SETUP.path, ""),
            python=values.get(PYTHON.path, DEFAULT_PYTHON),
            image=values.get("image"),
            has_gpu="gpu" in values,
            takes_jobs=values.get("type") == "queue",
        )

    def released(self, values: Values, digest: str, key: str) -> Code:
        """Return the value of `code` for the bundle with this digest. `key` is the bundle's file name on a volume."""
        mounts = self.mounts(values)
        mount = mounts.get(values.get(CODE_VOLUME.path, ""))
        release = Release(
            digest,
            *_entry_of(values),
            values.get(CONCURRENCY.path, 1),
            values.get(PYTHON.path, DEFAULT_PYTHON),
            mount or min(mounts.values(), default=None),
            WEIGHTS.path in values,
        )
        return Code(values[CODE.path].source, release, mount=mount, key=key)

    def with_defaults(self, values: Values) -> Values:
        filled = super().with_defaults(values)
        if not (isinstance(code := filled.get(CODE.path), Code) and code.release):
            return filled
        if code.release.entry_field == APP.path and (ports := _ports_of_an_app(filled)):
            filled.setdefault("ports", ports)
        if code.default_image and "image" not in filled:
            filled["image"] = code.default_image
            if "gpu" in filled and code.default_image.startswith("python:"):
                # Images for GPUs set this themselves. The host reads it before the container starts.
                filled.setdefault(ENV + "NVIDIA_DRIVER_CAPABILITIES", "compute,utility")
        return filled

    def interpret(self, values: Values) -> Values:
        values = super().interpret(values)
        if not (isinstance(code := values.get(CODE.path), Code) and code.release and "gpu" in values):
            return values
        from runpod_iac._code.bundle import Pins
        from runpod_iac._code.cuda import least_cuda

        need = least_cuda(values.get("image", ""), code.bundle.pins if code.bundle else Pins())
        return values | {CODE.path: evolve(code, cuda=need)}

    # Rules

    def inherits(self, path: str, own: Values) -> bool:
        return super().inherits(path, own) and not (path in commands.PATHS and _entry_of(own)[0])

    def validate(self, values: Values) -> Iterable[Finding]:
        yield from super().validate(values)
        if WEIGHTS.path in values:
            from runpod_iac._kinds.shared import weights_rules

            yield from weights_rules.mistakes(values)
        if CODE.path in values:
            yield from self._code_mistakes(values)
        elif stray := next((spec.path for spec in ENDPOINT_CODE if spec.local and spec.path in values), None):
            remedy = 'Add the folder or the file to run, such as code = "src".'
            yield Finding(stray, f"`{stray}` needs `code`", remedy, involves=(CODE.path,))

    def _code_mistakes(self, values: Values) -> Iterable[Finding]:
        entries = [spec.path for spec in ENTRIES if spec.path in self.by_path]
        given = [path for path in (*entries, *commands.PATHS) if path in values]
        if not given:
            *others, last = (f"`{path}`" for path in (*entries, "command", "script"))
            example = 'function = "main:predict"' if entries else 'command = "python main.py"'
            message = f"`code` needs {', '.join(others)} or {last}, to say what to run"
            yield Finding(CODE.path, message, f"Add one, such as {example}.", involves=(*entries, *commands.PATHS))
        elif given[0] in entries and given[1:]:
            remedy = f'Keep one. To drop an inherited one: unset = ["{given[1]}"].'
            yield Finding(given[0], f"it has both `{given[0]}` and `{given[1]}`", remedy, involves=(given[1],))
        if CODE_VOLUME.path in values and values[CODE_VOLUME.path] not in self.mounts(values):
            message = "`code_volume` names a volume that is not mounted"
            yield Finding(CODE_VOLUME.path, message, "Add it to `volumes`.", involves=("volumes",))

    def refuse_writing(self, values: Values) -> Iterable[Finding]:
        yield from super().refuse_writing(values)
        env = env_of(values)
        for name in filter(is_carrier_key, env):
            yield Finding(ENV + name, f"rpctl keeps code in the variable {name}", "Choose another name.")
        exposed = values.get("ports") if APP.path in values else None
        if exposed and (hidden := [port for port in _ports_of_an_app(values) if port not in exposed]):
            message = f"`app` listens on {hidden[0]}, which `ports` does not expose"
            remedy = "Remove `ports`, or set the port in `env.PORT`."
            yield Finding("ports", message, remedy, is_warning=True, involves=(CODE.path, *_PORT_PATHS))
        if WEIGHTS.path in values:
            from runpod_iac._kinds.shared import weights_rules

            yield from weights_rules.warnings(values)
        elif _WEIGHTS_PATH in values:
            yield Finding(_WEIGHTS_PATH, "rpctl keeps `weights` in the variable RPCTL_WEIGHTS", "Choose another name.")
        if not self.is_serverless and (CODE.path in values or WEIGHTS.path in values):
            yield from self._over_pod_limits(values, env)
        if (need := cuda_need(values)) and not cuda_from(need.version, values.get("cuda")):
            message = f"`cuda` allows only {', '.join(values['cuda'])}, and {need.cause} needs {need.version} or later"
            remedy = "Remove `cuda`, or choose an image and requirements that are built for an older CUDA."
            # A pod keeps its host, so `cuda` matters only for a new one.
            yield Finding("cuda", message, remedy, involves=(CODE.path, "image") if self.is_serverless else ())

    def _over_pod_limits(self, values: Values, env: Mapping[str, str]) -> Iterable[Finding]:
        carried, (more_variables, more_bytes) = _carried_env(values), self.wrapper_size(values)
        path = CODE.path if CODE.path in values else WEIGHTS.path
        own = (WEIGHTS.path, *(ENV + name for name in env))
        if (added := len(carried) + more_variables) + len(env) > _MAX_POD_VARIABLES:
            message = f"it has {len(env)} variables, rpctl adds {added}, and a pod takes {_MAX_POD_VARIABLES}"
            place = "code" if path == CODE.path else "image"
            yield Finding(path, message, f"Move some of them to a file in the {place}.", involves=own)
        body = json.dumps([{**env, **carried}, commands.args_for(values)], ensure_ascii=False, separators=(",", ":"))
        if (size := len(body.encode(errors="replace")) + more_bytes + _OTHER_POD_BYTES) > _MAX_POD_BYTES:
            message = (
                f"its env and its {path} come to {size:,} bytes, and Runpod takes {_MAX_POD_BYTES:,} for a whole pod"
            )
            yield Finding(path, message, "Move large values to a [secret] or a volume.", involves=own)

    # Reading and writing

    def read(self, raw: Json) -> Values:
        values = super().read(raw)
        if _WEIGHTS_PATH in values or "/.rpctl/weights/sets/" in (values.get(_CACHE_PATH) or ""):
            from runpod_iac._kinds.shared.weights_rules import take_from_env

            take_from_env(values)
        paths = [path for path in values if path.startswith(_CARRIER_PATHS) and is_carrier_key(path[len(ENV) :])]
        entrypoint = values["entrypoint"] or []
        if not paths and KEY_PREFIX not in " ".join(entrypoint):
            return values
        from runpod_iac._code.carrier import START, user_command

        env = env_of({path: values.pop(path) for path in paths})
        if (own := user_command(entrypoint)) is not None:
            values |= commands.read_args({"entrypoint": own, "cmd": values["command"]})
        if env or own is not None:
            values[CODE.path] = Carrier.read(env, () if own is None else START)
        return values

    def body(self, values: Values, paths: Collection[str], live: Live | None) -> Json:
        body = super().body(values, paths, live)
        if CODE.path in paths or WEIGHTS.path in paths:
            body["env"] = env_of(values)
        if CODE.path in paths:
            body.setdefault("args", commands.args_for(values, paths))
        if "env" in body:
            body["env"] |= _carried_env(values)
        if CODE.path in values and "args" in body and (words := carrier_of(values[CODE.path]).words):
            body["args"] = _after_words(words, body["args"])
        return body


def _carried_env(values: Values) -> dict[str, str]:
    """The variables that hold the code and the weights."""
    code, weights = values.get(CODE.path), values.get(WEIGHTS.path)
    return {**(carrier_of(code).env if code else {}), **(weights.env if weights else {})}


def cuda_need(values: Values) -> Need | None:
    code = values.get(CODE.path)
    return code.cuda if isinstance(code, Code) else None


def with_needed_cuda(values: Values) -> Values:
    """Narrow `cuda` to the hosts that can run the code. A contradiction is left for `refuse_writing` to report."""
    need = cuda_need(values)
    allowed = need and cuda_from(need.version, values.get("cuda"))
    return values | {"cuda": allowed} if allowed else values


def _entry_of(values: Values) -> tuple[str, str]:
    return next(((spec.path, values[spec.path]) for spec in ENTRIES if values.get(spec.path)), ("", ""))


def _ports_of_an_app(values: Values) -> list[str]:
    """Return the ports that an `app` must expose. The load balancer and the bootstrap read the same two variables."""
    port, health = (str(values.get(path, "")).strip() for path in _PORT_PATHS)
    numbers = [port or "80", health]
    return sorted({f"{int(number)}/http" for number in numbers if re.fullmatch(r"[0-9]{1,5}", number)})


def _after_words(words: Sequence[str], args: str) -> str:
    """Put these words before the entrypoint in `args`, so that `read` can recover the three original fields."""
    own = commands.read_args({"args": args})
    entrypoint, command = own["entrypoint"] or [], own["command"]
    if own["script"]:
        entrypoint, command = commands.SCRIPT_RUNNER, [own["script"]]
    return commands.args_for({"entrypoint": [*words, *entrypoint], "command": commands.words_of(command)})


def started_by_command(values: Values) -> Values:
    """Move the bootstrap to the start of `command`, for an entrypoint that must run before the bootstrap."""
    if CODE.path not in values:
        return values
    carrier = carrier_of(values[CODE.path])
    moved = {CODE.path: evolve(carrier, words=()), "command": [*carrier.words, *values["command"]]}
    return with_needed_cuda(values) | moved
