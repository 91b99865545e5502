"""The JSON Schema of a stack file, for editors. It describes the usual spelling; the loader takes a few more."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import islice

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Json
from runpod_iac._errors import Problem
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.scalars import Decimal
from runpod_iac._kinds.field_types.values import REFERENCE_SCHEMA, DisplayNames
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._stack.keys import CALL, COMMON, POLICY, REMOTE, SETTINGS
from runpod_iac._stack.read.sources import Sources

_DRAFT = "http://json-schema.org/draft-07/schema#"
_MAX_WARNINGS = 20


def shown_default(spec: Field) -> object:
    return None if spec.default is None else spec.type.show(spec.default, DisplayNames(Catalog()))


def _table(fields: Iterable[Field], doc: str) -> Json:
    properties: Json = {}
    for spec in fields:
        schema = {"description": spec.doc, **spec.type.schema()}
        if spec.default is not None:
            schema["default"] = shown_default(spec)
        group, _, member = spec.path.partition(".")
        if member:
            table = properties.setdefault(group, _table([], ""))
            table["properties"][member] = schema
            table["description"] = f"{table['description']} `{member}`: {spec.doc}".strip()
        else:
            properties[group] = schema
    for schema in properties.values():
        if schema.get("type") == "object":
            schema |= {"type": ["object", "string"], "pattern": REFERENCE_SCHEMA["pattern"]}
    # Nothing is required here, since a template, `extends` or a stage may supply it.
    return {"description": doc, "type": "object", "properties": properties, "additionalProperties": False}


def _shared_sections() -> Json:
    """The tables that both a stack file and a module take."""
    calls = "Calls a module: a file of resources, with variables and outputs."
    sections: Json = {
        "vars": {
            "description": "Defaults for `${var.x}`. `x = { required = true }` has none.",
            "type": "object",
        },
        "output": {"description": "Values that `rpctl output` prints after an apply.", "type": "object"},
        "module": {"description": calls, "type": "object", "additionalProperties": _table(CALL.values(), calls)},
        "moved": {
            "description": 'Moves objects to new addresses, as in "endpoint.old" = "endpoint.new".',
            "type": "object",
            "additionalProperties": {"type": "string"},
        },
    }
    for kind in KINDS.values():
        resource = _table([*kind.fields, *COMMON.values()], kind.doc)
        sections[kind.name] = {"description": kind.doc, "type": "object", "additionalProperties": resource}
    return sections


def module_schema() -> Json:
    sections = _shared_sections()
    sections["output"] = sections["output"] | {"description": "Values for the caller, as `${module.KEY.NAME}`."}
    return {
        "$schema": _DRAFT,
        "title": "rpctl module",
        "type": "object",
        "properties": sections,
        "additionalProperties": False,
    }


def stack_schema() -> Json:
    remote = "Another stack, whose outputs are read as `${remote.KEY.OUTPUT}`."
    sections = {
        "stack": _table(SETTINGS.values(), "Settings of the whole stack."),
        "policy": _table(POLICY.values(), "Rules that every plan must keep."),
        "remote": {"description": remote, "type": "object", "additionalProperties": _table(REMOTE.values(), remote)},
        **_shared_sections(),
    }
    references = {
        name: {"description": section["description"], "$ref": f"#/definitions/{name}"}
        for name, section in sections.items()
    }
    stage = {"type": "object", "properties": references, "additionalProperties": False}
    # Only a stage can set fields inside a module.
    call, calls = sections["module"]["additionalProperties"], {"$ref": "#/definitions/staged_module"}
    inside = {name: references[name] for name in KINDS} | {"module": references["module"] | calls}
    sections["staged_module"] = sections["module"] | {
        "additionalProperties": call | {"properties": call["properties"] | inside}
    }
    return {
        "$schema": _DRAFT,
        "title": "rpctl stack",
        **stage,
        "properties": references
        | {
            "stage": {
                "description": 'Overlays for `--stage`, by name or by a glob such as "pr-*".',
                "type": "object",
                "additionalProperties": stage | {"properties": references | {"module": inside["module"]}},
            }
        },
        "definitions": sections,
    }


def unusual_spellings(sources: Sources, document: Json, *, of_module: bool = False) -> Iterator[Problem]:
    """Yield a warning for each spelling that the loader accepts but an editor with the schema would underline."""
    from jsonschema import Draft7Validator, validators

    checker = Draft7Validator.TYPE_CHECKER.redefine(
        "number", lambda _, value: isinstance(value, Decimal | int) and not isinstance(value, bool)
    )
    unbounded = {"minimum": lambda *_: (), "maximum": lambda *_: ()}
    validator = validators.extend(Draft7Validator, unbounded, type_checker=checker)  # type: ignore[no-untyped-call]
    schema = module_schema() if of_module else stack_schema()
    for error in islice(validator(schema).iter_errors(document), _MAX_WARNINGS):
        path = tuple(error.absolute_path)
        if error.validator == "additionalProperties":
            path = (*path, next(key for key in error.instance if key not in error.schema["properties"]))
        message = f"editors that use the schema will flag `{'.'.join(key for key in path if isinstance(key, str))}`"
        yield sources.problem(path, message, "docs/stack-reference.md has the usual spelling.")


SCHEMA_FILE = "stack.schema.json"


def schema_text(*, of_module: bool = False) -> str:
    return json.dumps(module_schema() if of_module else stack_schema(), indent=1, ensure_ascii=False) + "\n"
