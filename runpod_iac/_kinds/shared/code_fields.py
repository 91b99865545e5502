"""The keys with which a resource gets code and weights that are in no image."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types.code import DEFAULT_PYTHON, CodeType, Literal
from runpod_iac._kinds.field_types.scalars import BadValueError, Finding, as_text, describe
from runpod_iac._kinds.field_types.values import DisplayNames, Integer, Link, ValueType
from runpod_iac._kinds.schema.fields import Field

SECRET_IN_SETUP = "Give the secret to the container in `env`, and read it in the script as $NAME."
SECRET_IN_WEIGHTS = (
    "`weights` is built from a secret, and it is kept in the lock file and the history",
    "Use ${var.x} with --var, not ${env.X} or a file.",
)


class Requirements(Literal):
    """A list of requirements, or the path of a file that has them."""

    label = "list or path"

    def __init__(self) -> None:
        super().__init__(r"[^\0\r\n]+", "httpx>=0.28")

    def parse(self, raw: Any) -> Any:
        if not all(isinstance(each, str) for each in (raw if isinstance(raw, list) else [raw])):
            remedy = 'Write a list such as ["httpx>=0.28"], or a path such as "requirements.txt".'
            raise BadValueError(f"expected requirements, not {describe(raw)}", remedy)
        parse_one = super().parse
        return (list(filter(None, map(parse_one, raw))) or None) if isinstance(raw, list) else parse_one(raw)

    def schema(self) -> Json:
        return {"type": ["string", "array"], "items": {"type": "string"}}


class AptPackages(ValueType):
    """The names of Debian packages. They are sorted, so a new order is no release."""

    label = "list"
    takes_references = False
    # apt-get reads a leading `-` as an option, and a trailing one as an order to remove the package.
    _NAME = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9-]*[a-z0-9])?(=[A-Za-z0-9.+:~-]*[A-Za-z0-9.+~])?")
    _REMEDY = 'List one package in each item, such as ["ffmpeg", "libgl1"]. Commands belong in `setup`.'

    def parse(self, raw: Any) -> list[str] | None:
        names = raw if isinstance(raw, list) else [raw]
        for name in names:
            if not isinstance(name, str) or (name.strip() and not self._NAME.fullmatch(name.strip())):
                raise BadValueError(f"{describe(name)} is not the name of a Debian package", self._REMEDY)
        return sorted({name.strip() for name in names} - {""}) or None

    def schema(self) -> Json:
        return {"type": ["string", "array"], "items": {"type": "string"}}


class SetupScript(ValueType):
    """Shell code that travels in the bundle."""

    takes_references = False

    def parse(self, raw: Any) -> str | None:
        if not isinstance(raw, str):
            remedy = "Write one string. For several lines, put ''' before and after them."
            raise BadValueError(f"expected a script, not {describe(raw)}", remedy)
        if "\0" in raw:
            raise BadValueError("a script cannot hold a NUL character", "Remove it.")
        return as_text(raw).strip() or None


class Concurrency(Integer):
    """A number of jobs, which the plan must know."""

    takes_references = False


class WeightsType(ValueType):
    """Hugging Face repositories. A value stands for the variables that it puts in a container's env."""

    label = "list"
    takes_references = False

    def parse(self, raw: Any) -> Any:
        from runpod_iac._kinds.field_types.weights import Weights

        return Weights.parse(raw)

    def schema(self) -> Json:
        text, patterns = {"type": "string"}, {"type": ["string", "array"], "items": {"type": "string"}}
        properties = {
            "repo": {"description": "The model, as `owner/name`.", **text},
            "revision": {"description": "A branch, a tag or a commit. Default `main`.", **text},
            "include": {"description": "Fetch only the files that match these patterns.", **patterns},
            "exclude": {"description": "Leave out the files that match these patterns.", **patterns},
            "commit": {"description": "The commit to deploy, in place of the lock file's. `import` writes it.", **text},
        }
        table = {"type": "object", "properties": properties, "required": ["repo"], "additionalProperties": False}
        return {"anyOf": [{"type": "array", "items": {"anyOf": [text, table]}}, text, table]}

    def remarks(self, path: str, value: Any, is_secret: bool) -> Iterator[Finding]:
        if is_secret:
            yield Finding(path, *SECRET_IN_WEIGHTS)

    def show(self, value: Any, names: DisplayNames) -> Any:
        return value.as_written()

    def live_form(self, value: Any) -> Any:
        return sorted(value.env.items())


CODE = Field(
    "code",
    CodeType(),
    "A folder or one file to run with no image build, relative to the file that says it. `image` is then optional.",
    disturbs=True,
    supplies=("image",),
)
REQUIREMENTS = Field(
    "requirements",
    Requirements(),
    "The packages that `code` needs: a list, or the path of a requirements.txt or a pyproject.toml.",
    local=True,
)
APT = Field("apt", AptPackages(), "Debian packages that `code` needs, installed before the requirements.", local=True)
SETUP = Field(
    "setup",
    SetupScript(),
    "A script that runs once in each container, in the folder of `code`, after the installs.",
    local=True,
)
PYTHON = Field(
    "python",
    Literal(r"3\.\d{1,2}", DEFAULT_PYTHON),
    "The Python for `code`. It picks the default image, and what the requirements are resolved for.",
    default=DEFAULT_PYTHON,
    local=True,
)
CODE_VOLUME = Field(
    "code_volume", Link(), "One of `volumes`, to hold `code` that is too large for env.", link="volume", local=True
)
FUNCTION = Field(
    "function",
    Literal(r"[\w./-]+:[\w.]+", "main:predict"),
    '`"main:predict"` or `"main:Model.predict"` in `code`. A queue calls it with the input as keyword arguments.',
    local=True,
)
HANDLER = Field(
    "handler",
    Literal(r"[\w./-]+(:[\w.]+)?", "handler.py"),
    '`"handler.py"` in `code`, which starts Runpod\'s SDK, or `"main:handler"`, which a queue calls with each job.',
    local=True,
)
APP = Field(
    "app",
    Literal(r"[\w./-]+:[\w.]+(\(\))?", "main:app"),
    '`"main:app"` in `code`: an ASGI or WSGI application, or a factory of one, for a load balancer to serve.',
    local=True,
)
CONCURRENCY = Field(
    "concurrency",
    Concurrency(1, 10_000),
    "How many jobs a worker runs at once, with `function` or `handler`.",
    default=1,
    local=True,
)

WEIGHTS = Field(
    "weights",
    WeightsType(),
    "Hugging Face models to pin and to put in place before a release, as `owner/name` or `owner/name@revision`.",
    disturbs=True,
    decides_release=True,
)

ENTRIES = (FUNCTION, HANDLER, APP)
POD_CODE = (CODE, REQUIREMENTS, APT, SETUP, PYTHON, CODE_VOLUME, WEIGHTS)
ENDPOINT_CODE = (CODE, *ENTRIES, CONCURRENCY, REQUIREMENTS, APT, SETUP, PYTHON, CODE_VOLUME, WEIGHTS)
