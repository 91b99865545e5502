"""What a plan says about variables: which value came from where."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks
from runpod_iac._stack.overlay import is_required
from runpod_iac._state.given import Given

_LONGEST = 200


def origins(context: Context) -> Iterator[str]:
    """A note for each remembered variable whose value is not simply what was typed or what the file says."""
    stack, last = context.stack, context.state.last_apply
    recalled = stack.snapshot.recalled or {}
    source = next((each.stage for each in recalled.values() if each.stage != stack.stage), None)
    for name in stack.remember:
        said, found = f"{name} = {_text(stack.vars[name])}", recalled.get(name)
        if found and found.stage != stack.stage:
            was = last.vars.get(name, found.value) if last else found.value
            before = "" if _text(was) == _text(found.value) else f" This stage last applied {_text(was)}."
            yield f"{said}, from the stage {found.stage} (its revision {found.revision}).{before}"
        elif found:
            default = stack.defaults[name]
            differs = not is_required(default) and _text(default) != _text(found.value) and "${" not in _text(default)
            instead = f" The file's default, {_text(default)}, is not used unless you pass it with --var." * differs
            yield f"{said}, remembered from revision {found.revision} of this stage.{instead}"
        elif source and name in stack.snapshot.vars:
            yield f"{said}, as given, which wins over the stage {source}."
        elif source and not is_required(stack.vars[name]):
            yield f"{said}, the file's default, since the stage {source} applied no value for it."


def has_news(context: Context) -> bool:
    """Whether an apply that writes nothing still has a value to remember, such as one that only a task uses."""
    stack, last = context.stack, context.state.last_apply
    if context.options.destroy or context.options.is_partial:
        return False
    applied = last.vars if last else {}
    return any(
        _whole(applied[name]) != _whole(stack.vars[name]) if name in applied else name in stack.snapshot.outside
        for name in stack.remember
    )


def _whole(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _text(value: Any) -> str:
    text = _whole(value) or '""'
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "..."


def note_variables(context: Context, remarks: Remarks) -> None:
    stack = context.stack
    for last in context.state.history[-1:]:
        for name in last.given_vars:
            now = stack.vars.get(name)
            if name not in stack.snapshot.outside and now is not None and str(now) != str(last.vars[name]):
                remarks.notes.add(
                    f"The last apply set the variable {name} to {last.vars[name]}; it has fallen back to its "
                    f"default, {now}. To keep it, pass --var {name}={last.vars[name]}, or list it in "
                    "`remember` under [stack]."
                )


def given_after(context: Context) -> dict[str, Given]:
    """What the state remembers as given once this plan is applied."""
    return {name: Given(context.stack.vars[name]) for name in context.stack.snapshot.outside}
