"""The keys that every resource takes, and those of `[module.KEY]`, `[remote.KEY]`, `[policy]` and `[stack]`."""

from __future__ import annotations

from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types.scalars import BadValueError, as_number, describe
from runpod_iac._kinds.field_types.values import REFERENCE_SCHEMA, Flag, ListOf, Text, ValueType
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._stack.model import DEFAULT_STAGE

STAGE_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}"
_STACK_NAME = r"\w[\w .-]{0,99}"


class Dollars(ValueType):
    """An amount of money in USD."""

    label = "number"

    def parse(self, raw: Any) -> float:
        if (amount := as_number(raw)) is None or amount < 0:
            raise BadValueError(f"expected an amount in USD, not {describe(raw)}", "Write a number, such as 12.50.")
        return amount

    def schema(self) -> Json:
        return {"anyOf": [{"type": "number", "minimum": 0}, REFERENCE_SCHEMA]}


def _by_path(*fields: Field) -> dict[str, Field]:
    return {spec.path: spec for spec in fields}


class Collection(ValueType):
    """A table or a list. The code that reads the key parses the value, so this type only describes it in the schema."""

    def __init__(self, label: str, *types: str) -> None:
        self.label = label
        self._types = types

    def schema(self) -> Json:
        return {"anyOf": [*({"type": each} for each in self._types), REFERENCE_SCHEMA]}


COMMON = _by_path(
    Field("existing", Text(), "The id or name of something to use and never change. The other fields are ignored."),
    Field("enabled", Flag(), "`false` is the same as not declared.", default=True),
    Field(
        "for_each",
        Collection("table or list of names", "object", "array"),
        "Declares one for each name. Its fields can use `${each.key}` and `${each.value}`.",
    ),
    Field("extends", Text(), "The key of a resource of this kind, enabled or not, whose fields are the defaults."),
    Field("unset", ListOf(Text()), 'Inherited fields to remove, such as `"command"` or `"env.DEBUG"`.'),
    Field("depends_on", ListOf(Text()), "Addresses to create before this and delete after it, or tasks to run first."),
    Field("protect", Flag(), "Refuse to delete or replace it. Default true for whatever holds data."),
    Field("ignore", ListOf(Text()), "Field paths that are set at creation and then left alone."),
    Field("prune_env", Flag(), "Also remove env keys that the stack never declared. Runpod's own stay.", default=False),
    Field("renamed_from", Text(), "Its former key: the same object moves to the new address."),
    Field("delete_first", Flag(), "Replace it by deleting first, which cannot be undone.", default=False),
)
EXISTING, IGNORE, UNSET = COMMON["existing"], COMMON["ignore"], COMMON["unset"]
FOR_EACH = COMMON["for_each"]


def needs_a_value(spec: Field) -> bool:
    """Whether `${env.X:-}` is refused when X is unset, since the default would delete something or lift a safeguard."""
    return bool(spec.counts) or spec.path in ("existing", "protect", "max_hourly_cost")


CALL = _by_path(
    Field("source", Text(), "A file, or a folder with a module.toml, relative to this file.", required=True),
    Field("vars", Collection("table", "object"), "Values for the module's `[vars]`. `${KIND.KEY}` passes a link."),
    FOR_EACH,
    COMMON["enabled"],
    COMMON["depends_on"],
)

REMOTE = _by_path(
    Field(
        "state",
        Text(),
        "Where that stack keeps its state: `git`, `git:REMOTE`, `git:URL`, `s3://bucket/prefix`, or the folder of its "
        "stack file. Default: where this stack keeps its own.",
    ),
    Field("stack", Text(_STACK_NAME, "platform"), "That stack's name. Default: the key."),
    Field("stage", Text(STAGE_NAME, "prod"), "The stage whose outputs are read.", default=DEFAULT_STAGE),
)

POLICY = _by_path(
    Field("images", ListOf(Text()), "Globs of the only images that may be deployed."),
    Field("deny_tags", ListOf(Text()), "Globs of image tags that may not be deployed. No tag means `latest`."),
    Field("data_centers", ListOf(Text()), "Globs of the allowed data centres. What could run anywhere is refused."),
    Field("require_check", Flag(), "Every endpoint, and every pod with an HTTP port, needs a `check`.", default=False),
)

SETTINGS = _by_path(
    Field("name", Text(_STACK_NAME, "my-app"), "The first part of each resource's default name.", required=True),
    Field("include", ListOf(Text()), "Globs of more stack files, relative to this one."),
    Field(
        "state",
        Text(r"git(:[^\s:@/][^\s:]*)?|s3://.+|local", "git"),
        "Where to keep shared state: `git`, `git:REMOTE` or `s3://bucket/prefix`. Default: `.rpctl/`.",
    ),
    Field("remember", ListOf(Text()), "Variables that keep the value that the stage was last given."),
    Field("require_stage", Flag(), "Refuse to run without `--stage`.", default=False),
    Field("max_hourly_cost", Dollars(), "Refuse a plan above this many USD an hour, with endpoints at `workers.max`."),
)
