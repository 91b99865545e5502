"""`[stack] remember`: variables that keep the value of an earlier apply when they are not given."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._redaction import Redactor, credentials, find_credential
from runpod_iac._redaction.shapes import without_secrets
from runpod_iac._stack.expand.parsing import parse_setting
from runpod_iac._stack.expand.references import Scope
from runpod_iac._stack.expand.secrets import Secrets
from runpod_iac._stack.expand.syntax import holds_secrets, nodes_in
from runpod_iac._stack.keys import SETTINGS
from runpod_iac._stack.model import Stack
from runpod_iac._stack.read.overlay import Table
from runpod_iac._stack.report import Report
from runpod_iac._stack.var_values import plain

_REMEMBER_PATH = ("stack", "remember")


def early_settings(table: Table, scope: Scope, secrets: Secrets, report: Report) -> Table | None:
    """Return the settings that locate the remembered variables, or None if they are not known.

    They are needed before the state can be read. Their mistakes are reported later, when all settings are read.
    """
    settings: Table = {}
    has_failed = False
    for key in ("name", "state", "require_stage", "remember"):
        try:
            settings[key] = parse_setting(SETTINGS[key], scope.expand(table[key]), secrets) if key in table else None
        except BadValueError:
            has_failed = True
        scope.globals.stack_name = settings.get("name") or ""
    unused = scope.unused_vars
    for name in settings.get("remember") or ():
        if name in scope.vars and name not in unused:
            message = f"the variable `{name}` cannot be remembered, since [stack] needs it to find the state"
            report.add_at(_REMEMBER_PATH, message, "Take it out of `remember`.")
            has_failed = True
    return None if has_failed or not settings["name"] else settings


def check_names(names: Collection[str], known: Collection[str], scope: Scope, report: Report) -> None:
    for name in names:
        if name not in known:
            remedy = scope.suggester.suggest(name, known, "Declare it in [vars].")
            report.add_at(_REMEMBER_PATH, f"`remember` names `{name}`, which is no variable", remedy)


def resolved_defaults(stack: Stack, scope: Scope, report: Report) -> dict[str, Any]:
    """Return the expanded defaults of remembered variables, for later applies. Secrets are left out."""
    found = {}
    for name in stack.remember:
        if name in stack.snapshot.outside:
            continue
        with suppress(BadValueError):
            value = scope.variable(name)
            if holds_secrets(value):
                message = f"the variable `{name}` holds a secret, so it is not remembered"
                remedy = f"Take it out of `remember`. If it is no secret, set it with RPCTL_VAR_{name} or --var."
                report.warn(scope.sources.problem(_REMEMBER_PATH, message, remedy))
            elif not any(nodes_in(value)):
                found[name] = plain(value)
    return found


def refuse_secrets(stack: Stack, secrets: Secrets, environ: Mapping[str, str], report: Report) -> None:
    """Refuse to remember a secret. A remembered value is stored in clear, and every later plan prints it."""
    masked = Redactor([*secrets.values.values(), *credentials.in_environment(environ)]).in_data
    for name, text in stack.snapshot.vars.items():
        if name not in stack.remember or find_credential(text):
            continue
        if masked(text) != text:
            message = f"the variable `{name}` was given the value of a secret, and a secret is never remembered"
            remedy = f"If it is no secret, write ${{var.{name}}} where the stack reads it from the environment."
        elif without_secrets(name, text) != text:
            message = f"the variable `{name}` was given what looks like a secret, and a secret is never remembered"
            remedy = "If it is a secret, pass it with ${env.X}."
        else:
            continue
        report.add_at(_REMEMBER_PATH, message, f"{remedy} Otherwise take it out of `remember`.")
