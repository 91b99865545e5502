"""The keys with which a resource runs code that is in no image."""

from __future__ import annotations

from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types.code import DEFAULT_PYTHON, CodeType, Literal
from runpod_iac._kinds.field_types.scalars import BadValueError, describe
from runpod_iac._kinds.field_types.values import Integer, Link
from runpod_iac._kinds.schema.fields import Field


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


class Concurrency(Integer):
    """A number of jobs, which the plan must know."""

    takes_references = False


def _entry(path: str, name: str, doc: str) -> Field:
    return Field(path, Literal(r"[\w./-]+:[\w.]+", f"main:{name}"), f'`"main:{name}"` in `code`: {doc}', local=True)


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
FUNCTION = _entry("function", "predict", "a function that a queue calls with each job's input as keyword arguments.")
HANDLER = _entry("handler", "handler", "a function that a queue calls with each whole job, as Runpod's SDK does.")
APP = _entry("app", "app", "an ASGI application for a load balancer to serve.")
CONCURRENCY = Field(
    "concurrency",
    Concurrency(1, 10_000),
    "How many jobs a worker runs at once, with `function` or `handler`.",
    default=1,
    local=True,
)

ENTRIES = (FUNCTION, HANDLER, APP)
POD_CODE = (CODE, REQUIREMENTS, PYTHON, CODE_VOLUME)
ENDPOINT_CODE = (CODE, *ENTRIES, CONCURRENCY, REQUIREMENTS, PYTHON, CODE_VOLUME)
