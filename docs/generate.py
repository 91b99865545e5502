"""Writes the schema and the stack reference from the kinds. Run it after changing a field: python docs/generate.py"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import tomli_w

from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.values import Duration, Integer, show_duration
from runpod_iac._kinds.health.checks import CHECK_KEYS
from runpod_iac._kinds.schema.capabilities import Transient, attributes_of, disturbance_of
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._kinds.schema.kind import Effect, Kind
from runpod_iac._stack.keys import CALL, COMMON, POLICY, REMOTE, SETTINGS
from runpod_iac._stack.schema import SCHEMA_FILE, schema_text, shown_default

ROOT = Path(__file__).resolve().parent.parent

_INTRODUCTION = """\
<!-- Written by docs/generate.py from the kinds. Edit them, not this file. -->

# Stack reference

Every key of a stack file. [The stack file](stack-file.md) explains how they fit together.

- A *GB* size is `100` or `"100GB"`. A *duration* has a unit: `"90s"`, `"10m"`, `"1h30m"`.
- A field with a default is held to it, so a change in the console is drift even if the stack omits the field.
- A field that is *Runpod's choice* is managed only while the stack declares it.
- A change *in place* disturbs nothing. What Runpod *does not report* is compared with what was last applied.
"""
_DISTURBANCES = {Effect.ROLLS_WORKERS: "rolls workers", Effect.RESTARTS_POD: "restarts it", None: "in place"}
_UNBOUNDED = Integer().most


def _type(spec: Field) -> str:
    label = f"{spec.type.label} of a `{spec.link}`" if spec.link and spec.type.label == "key" else spec.type.label
    if isinstance(spec.type, Integer) and (spec.type.least or spec.type.most != _UNBOUNDED):
        most = "or more" if spec.type.most == _UNBOUNDED else f"to {spec.type.most:,}"
        return f"{label}, {spec.type.least} {most}"
    if isinstance(spec.type, Duration) and spec.type.most < _UNBOUNDED:
        return f"{label}, {show_duration(spec.type.least)} to {show_duration(spec.type.most)}"
    return f"{label}, from `${{env.X}}` or `${{file:PATH}}`" if spec.secret else label


def _default(spec: Field) -> str:
    if spec.default is not None:
        return f"`{tomli_w.dumps({'x': shown_default(spec)}).removeprefix('x = ').strip()}`"
    return "required" if spec.required else "Runpod's choice" if spec.chosen and "Default" not in spec.doc else ""


def _change(kind: Kind, spec: Field) -> str:
    if spec.local:
        return ""
    costs = ["replaces it" if spec.replaces else _DISTURBANCES[disturbance_of(kind) if spec.disturbs else None]]
    costs += ["only grows"] if spec.grows_only else []
    return "; ".join(costs if spec.readable else [*costs, "Runpod does not report it"])


def _table(titles: list[str], rows: Iterable[list[str]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def _keys(fields: Iterable[Field]) -> str:
    rows = ([f"`{spec.path}`", _type(spec), _default(spec), spec.doc] for spec in fields)
    return _table(["Key", "Type", "Default", "Meaning"], rows)


def _kind(kind: Kind) -> str:
    if isinstance(kind, Transient):
        return f"## `{kind.name}`\n\n{kind.doc}\n\n{_keys(kind.fields)}"
    rows = ([f"`{spec.path}`", _type(spec), _default(spec), _change(kind, spec), spec.doc] for spec in kind.fields)
    fields = _table(["Field", "Type", "Default", "A change", "Meaning"], rows)
    attributes = ", ".join(f"`{name}`" for name in ("id", "name", *attributes_of(kind)))
    return f"## `{kind.name}`\n\n{kind.doc}\n\n{fields}\nReadable as `${{{kind.name}.KEY.x}}`: {attributes}.\n"


def reference() -> str:
    return "\n".join(
        [
            _INTRODUCTION,
            "Kinds: " + ", ".join(f"[`{name}`](#{name})" for name in KINDS) + ".\n",
            f"## `[stack]`\n\n{_keys(SETTINGS.values())}",
            f"## Keys that every resource takes\n\n{_keys(COMMON.values())}",
            f"## `[module.KEY]`\n\n{_keys(CALL.values())}",
            f"## `[remote.KEY]`\n\n{_keys(REMOTE.values())}",
            f"## `[policy]`\n\n{_keys(POLICY.values())}",
            *map(_kind, KINDS.values()),
            f"## Keys of a `check`\n\n{_keys(CHECK_KEYS)}",
        ]
    )


def files() -> dict[Path, str]:
    return {
        ROOT / "schemas" / SCHEMA_FILE: schema_text(),
        ROOT / "schemas" / "module.schema.json": schema_text(of_module=True),
        ROOT / "docs" / "stack-reference.md": reference(),
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8", newline="\n")
