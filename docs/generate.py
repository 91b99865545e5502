"""Writes the schema and the stack reference from the kinds. Run it after changing a field: python docs/generate.py"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import tomli_w

from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.values import Duration, Integer
from runpod_iac._kinds.schema.capabilities import Transient, attributes_of, disturbance_of
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._kinds.schema.kind import Effect, Kind
from runpod_iac._kinds.shared.check_fields import CHECK_KEYS
from runpod_iac._stack.keys import CALL, COMMON, POLICY, REMOTE, SETTINGS
from runpod_iac._stack.schema import SCHEMA_FILE, schema_text, shown_default
from runpod_iac._wording import show_duration

ROOT = Path(__file__).resolve().parent.parent
Row = tuple[str, ...]

_INTRODUCTION = """\
<!-- Written by docs/generate.py from the kinds. Edit them, not this file. -->

# Stack reference

This page lists every key of a stack file. [Writing a stack](stack-file.md) explains how they fit together.

- A *GB* size is `100` or `"100GB"`. A *duration* has a unit: `"90s"`, `"10m"`, `"1h30m"`.
- A field that is *Runpod's choice* is managed only while the stack declares it.
- A change is made in place and disturbs nothing, unless the kind's list says otherwise.
- A change to `requirements`, `apt`, `setup`, `python`, `function`, `handler`, `app` or `concurrency` is a change to
  `code`. A change to a template is a change to each field that it supplies.
"""
_DISTURBANCES = {Effect.ROLLS_WORKERS: "rolls its workers", Effect.RESTARTS_POD: "restarts it"}
_UNBOUNDED = Integer().maximum


def _type(spec: Field) -> str:
    of_links = {"key": f"key of a `{spec.link}`", "list of key": f"list of `{spec.link}` keys"}
    label = of_links.get(spec.type.label, spec.type.label)
    if isinstance(spec.type, Integer) and (spec.type.minimum or spec.type.maximum != _UNBOUNDED):
        maximum = "or more" if spec.type.maximum == _UNBOUNDED else f"to {spec.type.maximum:,}"
        return f"{label}, {spec.type.minimum} {maximum}"
    if isinstance(spec.type, Duration) and spec.type.maximum < _UNBOUNDED:
        return f"{label}, {show_duration(spec.type.minimum)} to {show_duration(spec.type.maximum)}"
    return f"{label}, from `${{env.X}}` or `${{file:PATH}}`" if spec.secret else label


def _default(spec: Field) -> str:
    if spec.default is not None:
        return f"`{tomli_w.dumps({'x': shown_default(spec)}).removeprefix('x = ').strip()}`"
    return "required" if spec.required else "Runpod's choice" if spec.chosen and "Default" not in spec.doc else ""


def _table(titles: Row, rows: Iterable[Row]) -> str:
    lines = [titles, ("---",) * len(titles), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def _row(spec: Field) -> Row:
    return (f"`{spec.path}`", _type(spec), _default(spec), spec.doc)


def _keys(rows: Iterable[Row]) -> str:
    return _table(("Key", "Type", "Default", "Meaning"), rows)


def _section(title: str, fields: Iterable[Field]) -> str:
    return f"## {title}\n\n{_keys(map(_row, fields))}"


def _shared_rows() -> list[Row]:
    """The rows that several kinds have in common. If a key has several such rows, the commonest one is shared."""
    counts = Counter(_row(spec) for kind in KINDS.values() for spec in kind.fields)
    by_key: dict[str, list[Row]] = defaultdict(list)
    for row, count in counts.items():
        if count > 1:
            by_key[row[0]].append(row)
    return [max(rows, key=counts.__getitem__) for rows in by_key.values()]


def _names(fields: Iterable[Field]) -> str:
    return ", ".join(f"`{spec.path}`" for spec in fields)


def _facts(kind: Kind) -> list[str]:
    """What a change to each field costs, and what other resources can refer to."""
    sent = [spec for spec in kind.fields if not spec.local]
    disturbing = [spec for spec in sent if spec.disturbs and not spec.replaces]
    groups = {"A change to these replaces it": [spec for spec in sent if spec.replaces]}
    if disturbance := disturbance_of(kind):
        groups[f"A change to these {_DISTURBANCES[disturbance]}"] = disturbing
    groups |= {
        "These can only grow": [spec for spec in sent if spec.grows_only],
        "Runpod does not report these": [spec for spec in sent if not spec.readable],
    }
    attributes = ", ".join(f"`{name}`" for name in ("id", "name", *attributes_of(kind)))
    facts = [f"{label}: {_names(fields)}." for label, fields in groups.items() if fields]
    return [*facts, f"`${{{kind.name}.KEY.x}}` can read {attributes}."]


def _kind(kind: Kind, shared_rows: list[Row]) -> str:
    shared = [spec for spec in kind.fields if _row(spec) in shared_rows]
    own = [_row(spec) for spec in kind.fields if _row(spec) not in shared_rows]
    facts = [f"It takes these [shared fields](#shared-fields): {_names(shared)}."] if shared else []
    facts += [] if isinstance(kind, Transient) else _facts(kind)
    table = f"{_keys(own)}\n" if own else ""
    return f"## `{kind.name}`\n\n{kind.doc}\n\n{table}" + "".join(f"- {fact}\n" for fact in facts)


def reference() -> str:
    shared_rows = _shared_rows()
    return "\n".join(
        [
            _INTRODUCTION,
            "Kinds: " + ", ".join(f"[`{name}`](#{name})" for name in KINDS) + ".\n",
            _section("`[stack]`", SETTINGS.values()),
            _section("Keys that every resource takes", COMMON.values()),
            _section("`[module.KEY]`", CALL.values()),
            _section("`[remote.KEY]`", REMOTE.values()),
            _section("`[policy]`", POLICY.values()),
            f"## Shared fields\n\nEach kind below says which of these it takes.\n\n{_keys(shared_rows)}",
            *(_kind(kind, shared_rows) for kind in KINDS.values()),
            _section("Keys of a `check`", CHECK_KEYS),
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
