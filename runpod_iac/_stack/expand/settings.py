"""Reads the `[stack]` and `[policy]` tables."""

from __future__ import annotations

from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._stack.errors import UnsetError
from runpod_iac._stack.expand.parsing import parse_setting
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.expand.secrets import Secrets
from runpod_iac._stack.keys import POLICY, SETTINGS
from runpod_iac._stack.read.overlay import Table
from runpod_iac._stack.read.sections import Sections
from runpod_iac._stack.report import Report
from runpod_iac._stack.suggestions import unknown_field

_UNNAMED = "unnamed"


def read_settings(sections: Sections, scope: Scope, secrets: Secrets, report: Report, *, needs_state: bool) -> Table:
    """Return the values of `[stack]`, and give the scope the stack's name.

    An unset variable in the name is an error for every command. With `needs_state`, so is one in `state`.
    """
    table = sections.staged("stack")
    settings: Table = {}
    is_name_reported = "stack" in sections.misspelt
    # The name goes first, since the other settings may use it.
    for key in sorted(table, key=lambda key: key != "name"):
        scope.globals.stack_name = "" if key == "name" else settings.get("name") or _UNNAMED
        if key not in SETTINGS:
            message, remedy, meant = unknown_field(key, tuple(SETTINGS))
            report.add_at(("stack", key), message, remedy)
            is_name_reported |= meant == "name"
            continue
        try:
            settings[key] = parse_setting(SETTINGS[key], scope.expand(table[key]), secrets)
        except BadValueError as error:
            if isinstance(error, UnsetError) and (key == "name" or (key == "state" and needs_state)):
                error = BadValueError(error.message, error.remedy)
            report.refuse(error, scope.sources.problem(("stack", key), f"`stack.{key}`: ", ""))
            is_name_reported |= key == "name"
    if not settings.get("name") and not is_name_reported:
        report.add_at(("stack", "name"), "the stack has no name", 'Add [stack] with name = "my-app".')
    scope.globals.stack_name = settings.get("name") or _UNNAMED
    return settings


def read_policy(sections: Sections, scope: Scope, secrets: Secrets, report: Report) -> Table:
    """Return the rules of `[policy]` that are in force."""
    rules = {}
    for key, raw in sections.staged("policy").items():
        try:
            if key in POLICY:
                rules[key] = parse_setting(POLICY[key], scope.expand(raw), secrets, is_shown=True)
            else:
                remedy = scope.suggester.suggest(key, POLICY, f"The rules are {', '.join(POLICY)}.")
                report.add_at(("policy", key), f"unknown rule `{key}`", remedy)
        except BadValueError as error:
            report.refuse(error, scope.sources.problem(("policy", key), f"`policy.{key}`: ", ""))
    return {key: rule for key, rule in rules.items() if rule}
