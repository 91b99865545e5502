"""Starting a stack, and checking one offline."""

from __future__ import annotations

import json
import re
from pathlib import Path

from attrs import evolve

from runpod_iac._errors import Problem, RpctlError, StackError
from runpod_iac.engine.session import Session
from runpod_iac.stack.loader import DEFAULT_FILE, Needs, load
from runpod_iac.stack.model import Stack
from runpod_iac.stack.schema import stack_schema, unusual_spellings
from runpod_iac.stack.sources import Sources

SCHEMA_FILE = "stack.schema.json"

_STARTER = """\
#:schema ./{schema}

[stack]
name = "{name}"

[vars]
tag = "latest"

[endpoint.api]
image = "ghcr.io/your-org/your-worker:${{var.tag}}"
gpu = ["RTX 4090", "L40S"]
workers = {{ min = 0, max = 2 }}

[endpoint.api.env]
LOG_LEVEL = "info"

[output]
url = "${{endpoint.api.url}}"
"""


def schema_text() -> str:
    return json.dumps(stack_schema(), indent=1, ensure_ascii=False) + "\n"


def stack_name_for(path: Path) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", path.resolve().parent.name.lower()).strip("-")[:40]
    return name if re.match("(?!runpod)[a-z]", name) else "app"


def init(place: Path | None) -> Path:
    path = place if place and place.suffix == ".toml" else (place or Path()) / DEFAULT_FILE
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(_STARTER.format(schema=SCHEMA_FILE, name=stack_name_for(path)))
        if not (schema := path.with_name(SCHEMA_FILE)).exists():
            schema.write_text(schema_text(), encoding="utf-8")
    except FileExistsError as error:
        raise RpctlError(f"{error.filename} already exists.", "Edit it, or name another file with -f.") from None
    except OSError as error:
        raise RpctlError(
            f"Couldn't write {error.filename}: {error.strerror}", "Choose another place with -f."
        ) from None
    return path


def validate(session: Session) -> tuple[Stack, list[Problem]]:
    """The stack and its warnings. With no stage named, every declared stage is checked too."""
    inputs = evolve(session.inputs(Needs(secrets=False, stage=False)), disguise=None)
    stack = load(evolve(inputs, needs=evolve(inputs.needs, vars=False, resources=False)))
    # A stage that was not named gets its variables when it is.
    runs = [] if stack.requires_stage and not inputs.stage else [inputs]
    for declared in [] if inputs.stage else stack.stages:
        sample = re.sub(r"\[!?(.)[^]]*]", r"\1", declared).replace("*", "1").replace("?", "1")
        runs.append(evolve(inputs, stage=sample, needs=evolve(inputs.needs, vars=False)))
    problems: dict[Problem, str | None] = {}
    for run in runs or [inputs]:
        try:
            load(run)
        except StackError as error:
            problems = dict.fromkeys(error.problems, run.stage) | problems
    if problems:
        raise StackError(
            problem._replace(message=f"{problem.message} (stage {stage})") if stage != inputs.stage else problem
            for problem, stage in problems.items()
        )
    sources = Sources(str(stack.path))
    return stack, [*stack.warnings, *unusual_spellings(sources, sources.read(stack.path))]
