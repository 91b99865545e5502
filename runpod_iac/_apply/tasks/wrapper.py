"""Putting `wrapper.sh` around a task's command, and reading what it reports.

A pod reports no exit code, has no time limit, and is started again when its command exits. So the script prints the
exit code to the log, enforces the timeout, and removes the pod with the key that Runpod gives to that pod alone.
"""

from __future__ import annotations

import json
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from enum import StrEnum
from importlib.resources import files
from typing import NamedTuple

from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types.arguments import with_arguments
from runpod_iac._kinds.field_types.commands import PATHS, task_words
from runpod_iac._kinds.field_types.env import PLACEHOLDER
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.shared.container import ENV, env_of
from runpod_iac._kinds.shared.runs_code import started_by_command
from runpod_iac._kinds.task import is_function
from runpod_iac._redaction import Redactor
from runpod_iac._redaction.matching import DISTINCTIVE_LENGTH
from runpod_iac._redaction.passwords import Password
from runpod_iac._redaction.spellings import url_passwords
from runpod_iac._redaction.unmistakable import credentials_in
from runpod_iac._version import __version__

TIMED_OUT = 124
GRACE = 10
"""Seconds between TERM and KILL for a command that has timed out."""
LINGER = 35
"""Seconds that the pod waits before it removes itself. This leaves time for retries within one minute."""
KEPT_FOLDER = ".rpctl/tasks"
"""Where on a task's first volume the script keeps POD_ID.log, .old (the log before that), .exit and .result."""

# The script travels in env, because Runpod limits a start command to about 4,000 characters.
_ENTRYPOINT = ("/bin/sh", "-c", 'eval "$RPCTL_TASK_SCRIPT"', "rpctl-task")
_ENV_PREFIX = ENV + "RPCTL_TASK_"
_SET_BY_RUNPOD = ("RUNPOD_API_KEY", "RUNPOD_POD_ID")
_SHELL_NAME = re.compile(r"[A-Za-z]\w*+", re.ASCII)


class Request(NamedTuple):
    """What one run adds to its task."""

    arguments: Sequence[str] = ()
    input: Json | None = None
    """The keyword arguments of a task that is a function."""
    is_detached: bool = False

    def credentials(self) -> list[str]:
        """The unmistakable ones among the words or in the input. They are kept as secret as the stack's own."""
        given = json.dumps(self.input, ensure_ascii=False).replace("\\n", "\n")
        text = given if self.input else " ".join(self.arguments)
        return [Password(text[each.start : each.end]) for each in credentials_in(text)]


_PLAIN = Request()
_NO_SECRETS = Redactor()


def wrapped(
    values: Values,
    token: str,
    origin: str,
    timeout: float | None,
    request: Request = _PLAIN,
    redact: Redactor = _NO_SECRETS,
) -> Values:
    """Return the task's values, with the script in place of the image's ENTRYPOINT."""
    sent = {path: value for path, value in values.items() if path not in PATHS}
    # The script needs Runpod's values of these variables, and passes the task's own values on to the command.
    for name in _SET_BY_RUNPOD:
        if ENV + name in sent:
            sent[_ENV_PREFIX + name] = sent.pop(ENV + name)
    if persistent_dir := min(values.get("volumes", {}).values(), default=values.get("persistent_disk.path")):
        sent[_ENV_PREFIX + "DIR"] = persistent_dir
    if is_function(values):
        sent[_ENV_PREFIX + "INPUT"] = _as_env_value(request.input or {})
    command, variables = with_arguments(task_words(values), request.arguments), list[str]()
    if keeps_log := bool(values.get("volumes")):
        variables, texts = _to_mask(env_of(sent), command, redact, request.credentials())
        sent |= {_ENV_PREFIX + "SECRETS": token.join(texts)} if texts else {}
    secrets = token.join(f"${{{name}}}" for name in [*variables, "RPCTL_TASK_SECRETS", "RUNPOD_API_KEY"])
    script = _script(origin, timeout, is_detached=request.is_detached, keeps_log=keeps_log)
    sent |= {_ENV_PREFIX + "TOKEN": token, _ENV_PREFIX + "SCRIPT": f'_secrets="{secrets}"\n{script}'}
    # The script comes before the bootstrap too, so that a failed install is reported like a failed command.
    return started_by_command(sent | {"entrypoint": list(_ENTRYPOINT), "command": command})


def _to_mask(
    env: Mapping[str, str], command: Sequence[str], redact: Redactor, given: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the variables whose values the script must mask, and the other texts. The pod has each of them anyway.

    Runpod fills in a placeholder, so the script also masks secrets that rpctl has never seen.
    """
    everything = "\n".join([*env.values(), *command])
    known = (each for each in redact.secrets if len(each) >= DISTINCTIVE_LENGTH or each in redact.short_passwords)
    held = {*given, *(each for each in known if each in everything)}
    held |= {password for each in held for password in url_passwords(each)}
    held |= {found[0] for value in env.values() for found in PLACEHOLDER.finditer(value)}
    # A variable's name is sent in place of its value, which may be a whole file.
    named = {name: value for name, value in env.items() if value in held and _SHELL_NAME.fullmatch(name)}
    return list(named), sorted(held - set(named.values()), key=lambda text: (-len(text), text))


def token_of(values: Values) -> str:
    """Return the token in the values of a live pod, or nothing if they have none."""
    return str(values.get(_ENV_PREFIX + "TOKEN") or "")


def _as_env_value(given: Json) -> str:
    """Runpod fills in secrets after `{{` in env. In compact JSON that can only be inside a string."""
    return re.sub(r"(?<=\{)\{", r"\\u007b", json.dumps(given, separators=(",", ":")))


def _script(origin: str, timeout: float | None, *, is_detached: bool, keeps_log: bool) -> str:
    settings = {
        "origin": origin,
        "agent": f"rpctl/{__version__}",
        "limit": math.ceil(timeout or 0),
        "grace": GRACE,
        "linger": LINGER,
        "alone": "1" * is_detached,
        "kept": KEPT_FOLDER * keeps_log,
    }
    source = files(__package__).joinpath("wrapper.sh").read_text(encoding="utf-8")
    code = [line for line in map(str.strip, source.splitlines()) if line and not line.startswith("#")]
    return "\n".join([*(f"_{name}={shlex.quote(str(value))}" for name, value in settings.items()), *code])


class ReportType(StrEnum):
    """What the script can report."""

    STAYS = "STAYS"
    """The pod will not be able to remove itself. The text before the report says why."""
    OFFLINE = "OFFLINE"
    """The pod got no answer from Runpod's API, so it may not be able to remove itself."""
    START = "START"
    TIMEOUT = "TIMEOUT"
    RESULT = "RESULT"
    """One piece of a function's result."""
    EXIT = "EXIT"


class Report(NamedTuple):
    """A line that the script printed."""

    type: ReportType
    before: str
    """The text that comes before the report on the same line."""
    exit_code: int | None
    piece: str = ""


def report_in(text: str, token: str) -> Report | None:
    before, is_result, piece = text.partition(f"RPCTL_TASK_RESULT {token} ")
    if is_result:
        return Report(ReportType.RESULT, before, None, piece)
    token = re.escape(token)
    match = re.search(rf"RPCTL_TASK_(?:(STAYS|OFFLINE|START|TIMEOUT) {token}|EXIT {token} ([0-9]{{1,9}}))\s*+\Z", text)
    if not match:
        return None
    return Report(ReportType(match[1] or ReportType.EXIT), text[: match.start()], int(match[2]) if match[2] else None)
