"""The options that commands share."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from runpod_iac._errors import RpctlError

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings

AFTER_DASHES = "words after --"
"""The key in a context's `meta` of how many arguments followed `--`."""

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Raw = Annotated[bool, Option("--raw", help="Print the result as it is, with no secret masked.")]
Yes = Annotated[bool, Option("--yes", "-y", "--auto-approve", help="Do not ask for confirmation.")]
File = Annotated[
    Path | None,
    Option("--file", "-f", metavar="FILE_OR_DIR", help="The stack file or its folder. Default: stack.toml."),
]


def _text(flag: str, metavar: str, help: str) -> tuple[Any, Any]:
    return Annotated[str | None, Option(flag, metavar=metavar, help=help)], None


def _duration(flag: str, default: str, help: str) -> tuple[Any, Any]:
    return Annotated[str, Option(flag, metavar="DURATION", help=help)], default


def repeatable(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{help} Repeatable.")


_SHARED: dict[str, tuple[Any, Any]] = {
    "file": (File, None),
    "stage": _text("--stage", "NAME", "The stage. Also RPCTL_STAGE."),
    "var": (Annotated[list[str] | None, repeatable("--var", "NAME=VALUE", "Set a variable.")], None),
    "vars_from": _text("--vars-from", "STAGE", "Take that stage's remembered variables and pinned images."),
    "env_file": (Annotated[list[str] | None, repeatable("--env-file", "FILE", "Read environment variables.")], None),
    "profile": _text("--profile", "NAME", "Take the API key from this table of ~/.runpod/config.toml."),
    "sandbox": (Annotated[bool, Option("--sandbox", help="Use the simulated Runpod: no key, no network.")], False),
    "state": _text("--state", "PLACE", "git, git:REMOTE, s3://bucket/prefix or local. Also RPCTL_STATE."),
    "parallelism": (Annotated[int, Option(min=1, max=256, metavar="N", help="Steps to run at once.")], 16),
    "request_timeout": _duration("--request-timeout", "60s", "How long one request may take."),
    "wait_timeout": _duration("--wait-timeout", "15m", "How long to wait for a pod, a volume or the rate limit."),
    "lock_timeout": _duration("--lock-timeout", "0s", "How long to wait for the state's lock."),
    "verbose": (Annotated[bool, Option("--verbose", "-v", help="Show each request.")], False),
}
SHARED_NAMES = frozenset(_SHARED)


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, as one `Settings` in its first parameter."""
    own = list(inspect.signature(command, eval_str=True, locals={"Settings": object}).parameters.values())[1:]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, (annotation, default) in _SHARED.items()
    ]

    def wrapper(**given: Any) -> None:
        command(_settings({name: given.pop(name) for name in _SHARED}), **given)

    wrapper.__doc__ = command.__doc__
    wrapper.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *shared]}
    return wrapper


def seconds(flag: str, text: str) -> float:
    from runpod_iac._kinds.field_types.scalars import BadValueError
    from runpod_iac._kinds.field_types.values import parse_duration

    try:
        return 0 if text == "0" else min(parse_duration(text), 365 * 86400)
    except BadValueError as error:
        raise RpctlError(f"{flag}: {error.message}", 'Write it like "90s", "10m" or "2h".') from None


def _settings(given: dict[str, Any]) -> Settings:
    from runpod_iac._deploy.session import Settings

    pairs = [pair.partition("=") for pair in given.pop("var") or []]
    if not all(name and equals for name, equals, _ in pairs):
        raise RpctlError("--var takes NAME=VALUE.", "Write it like --var tag=v2.")
    for name in ("request_timeout", "wait_timeout", "lock_timeout"):
        given[name] = seconds("--" + name.replace("_", "-"), given[name])
    if not given["request_timeout"]:
        raise RpctlError("--request-timeout must be above zero.", 'Write it like "60s".')
    env_files = tuple(map(Path, given.pop("env_file") or []))
    return Settings(vars={name.strip(): value for name, _, value in pairs}, env_files=env_files, **given)
