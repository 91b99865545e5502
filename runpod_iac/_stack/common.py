"""The keys that every resource takes, and those of `[stack]`."""

from __future__ import annotations

from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._kinds.fields import Field
from runpod_iac._kinds.values import REFERENCE_SCHEMA, BadValueError, Flag, ListOf, Text, ValueType, as_number, describe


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


COMMON = _by_path(
    Field("existing", Text(), "The id or name of something to use and never change. The other fields are ignored."),
    Field("enabled", Flag(), "`false` is the same as not declared.", default=True),
    Field("extends", Text(), "The key of a resource of this kind, enabled or not, whose fields are the defaults."),
    Field("unset", ListOf(Text()), "Field paths to drop from what a template, `extends` or the base stage supplied."),
    Field("depends_on", ListOf(Text()), "Addresses to create before this and delete after it."),
    Field("protect", Flag(), "Refuse to delete or replace it. Default true for whatever holds data."),
    Field("ignore", ListOf(Text()), "Field paths that are set at creation and then left alone."),
    Field("prune_env", Flag(), "Also remove env keys that the stack never declared. Runpod's own stay.", default=False),
    Field("renamed_from", Text(), "Its former key: the same object moves to the new address."),
    Field("delete_first", Flag(), "Replace it by deleting first, which cannot be undone.", default=False),
)
EXISTING, IGNORE, UNSET = COMMON["existing"], COMMON["ignore"], COMMON["unset"]

SETTINGS = _by_path(
    Field("name", Text(r"\w[\w .-]{0,99}", "my-app"), "Starts the default name of every resource.", required=True),
    Field("include", ListOf(Text()), "Globs of more stack files, relative to this one."),
    Field("state", Text(r"s3://.+|local", "s3://bucket/prefix"), "Where to keep shared state. Default: `.rpctl/`."),
    Field("require_stage", Flag(), "Refuse to run without `--stage`.", default=False),
    Field("max_hourly_cost", Dollars(), "Refuse a plan above this many USD an hour, with endpoints at `workers.max`."),
)
