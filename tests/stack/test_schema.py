import json
import re
import runpy
from pathlib import Path

import pytest
import tomli
from jsonschema import Draft7Validator

from runpod_iac._kinds import KINDS
from runpod_iac._stack import limits
from tests.stack.samples import ENDPOINT, POD, SERVICE

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "schemas" / "stack.schema.json").read_text(encoding="utf-8"))
GUIDE = (ROOT / "docs" / "stack-file.md").read_text(encoding="utf-8")
GUIDE_STACK = re.search(r"```toml\n(.*?)```", GUIDE, re.DOTALL)[1]
EXAMPLES = [path for path in sorted((ROOT / "examples").rglob("*.toml")) if ".rpctl" not in path.parts]


def errors(text):
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(tomli.loads(text))]


def properties_in(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", {}).items()
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from properties_in(inner)


def test_the_schema_and_the_reference_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["files"]().items():
        is_current = path.read_text(encoding="utf-8") == text
        assert is_current, f"{path.name} is out of date: run python docs/generate.py"


def test_the_schema_is_valid_and_describes_every_field():
    Draft7Validator.check_schema(SCHEMA)
    assert [name for name, schema in properties_in(SCHEMA) if len(schema.get("description", "")) <= len(name)] == []
    for kind in KINDS.values():
        names = {name for name, _ in properties_in(SCHEMA["definitions"][kind.name])}
        assert {spec.path.rpartition(".")[2] for spec in kind.fields} <= names


@pytest.mark.parametrize(
    "text",
    [
        SERVICE,
        ENDPOINT + 'workers = "${var.w}"\ndisk = "10GB"\nflashboot = "priority"\nscaling = { queue_delay = 0.5 }',
        POD + 'count = "${var.n}"\ncuda = ">=12.4"\nvolumes = { v = "/data" }\ncheck = [{ path = "/", port = 80 }]',
        '[stage."pr-*"]\nvars.x = { required = true }\nvolume.v.existing = "shared"\nstack.max_hourly_cost = 2.5',
    ],
)
def test_it_accepts_usual_stacks(text):
    assert errors(text) == []


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.parent.name)
def test_it_accepts_the_examples(path):
    assert errors(path.read_text(encoding="utf-8")) == []


@pytest.mark.parametrize(
    "text",
    [
        "[endpoints.a]",
        "[stack]\nnmae = 'a'",
        "[stage.p]\nendpoint.a.wrokers.max = 1",
        *(ENDPOINT + line for line in ("workersMax = 1", "workers.mx = 1", "check.inptu = 1", "job_timeout = 60")),
    ],
)
def test_it_rejects_typos(text):
    assert errors(text)


def test_the_guides_stack_is_valid_and_its_limits_are_the_real_ones(world):
    world.write(GUIDE_STACK)
    assert world.ok("validate").err == ""
    for limit in (limits.RESOURCES, limits.STAGES, limits.NESTING, limits.NAME_LENGTH, limits.PROBLEMS):
        assert f"| {limit:,} " in GUIDE
