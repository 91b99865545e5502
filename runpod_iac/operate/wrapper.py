"""The shell around a task's command. A pod reports no exit code, and Runpod starts an exited container again."""

from __future__ import annotations

import re
from typing import NamedTuple

from runpod_iac.kinds.base import ENV
from runpod_iac.kinds.container import Command
from runpod_iac.kinds.values import Values

CUT_SHORT = 125
"""The exit code of a command whose container was restarted under it."""

# The command arrives as arguments, so no quoting can break the script. The script never exits, and if it is started
# again all the same, the file that it left makes it repeat its verdict instead of the command.
_SCRIPT = f"""\
exec 2>&1
token=$RPCTL_TASK_TOKEN code= nap=3600
unset RPCTL_TASK_TOKEN
for dir in "${{TMPDIR:-/tmp}}" /var/tmp /dev/shm .; do [ -d "$dir" ] && [ -w "$dir" ] && break; done
file=$dir/.rpctl-task-$token
if [ -e "$file" ]; then
  read -r code <"$file" || echo "The container was restarted while the command ran, so it is not run again."
else
  true >"$file"
  echo "RPCTL_TASK_START $token"
  (export PYTHONUNBUFFERED="${{PYTHONUNBUFFERED-1}}"; "$@")
  code=$?
  echo "$code" >"$file"
fi
printf '\\nRPCTL_TASK_EXIT %s %s\\n' "$token" "${{code:-{CUT_SHORT}}}"
while sleep "$nap"; do :; done
"""
_BASH_IF_THERE_IS_ONE = 'command -v bash >/dev/null && exec bash -c -- "$1"; exec /bin/sh -c -- "$1"'


def wrapped(values: Values, token: str) -> Values:
    """The task's values, with the script in place of the image's ENTRYPOINT."""
    command, entrypoint = values["command"], values.get("entrypoint")
    if entrypoint:
        words = [*entrypoint, *Command().live_form(command)]
    else:
        words = command if isinstance(command, list) else ["/bin/sh", "-c", _BASH_IF_THERE_IS_ONE, "sh", command]
    script = ["/bin/sh", "-c", _SCRIPT, "rpctl-task"]
    return values | {"entrypoint": script, "command": words, ENV + "RPCTL_TASK_TOKEN": token}


class Report(NamedTuple):
    """A line that the script printed."""

    before: str
    """Output of the command that shares the line."""
    exit_code: int | None
    """None for the line that says the command is starting."""


def report_in(text: str, token: str) -> Report | None:
    match = re.search(rf"RPCTL_TASK_(?:START {token}|EXIT {token} (\d{{1,9}}))\s*\Z", text)
    return Report(text[: match.start()], int(match[1]) if match[1] else None) if match else None
