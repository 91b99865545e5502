"""The shell around a task's command. A pod reports no exit code, and Runpod starts an exited container again."""

from __future__ import annotations

import re
from typing import NamedTuple

from runpod_iac._kinds.container import ENV, Command
from runpod_iac._kinds.values import Values

CUT_SHORT = 125
"""The exit code of a command whose container was restarted under it."""

# The command arrives as arguments, so no quoting can break the script. The script never exits, and if it is started
# again all the same, the line that it left in a file makes it repeat its verdict instead of the command. A restart can
# wipe the container's disk, so the file goes on a volume if there is one.
_SCRIPT = f"""\
exec 2>&1
_token=$RPCTL_TASK_TOKEN _begun= _code= _nap=3600
for _dir in "$RPCTL_TASK_DIR" "${{TMPDIR:-/tmp}}" /var/tmp /dev/shm .; do
  _file=$_dir/.rpctl-tasks
  [ -d "$_dir" ] && (true >>"$_file") 2>/dev/null && break
done
unset RPCTL_TASK_TOKEN RPCTL_TASK_DIR
while read -r _run _verdict; do [ "$_run" = "$_token" ] && _begun=1 _code=$_verdict; done <"$_file"
if [ "$_begun" ]; then
  [ "$_code" ] || echo "The container was restarted while the command ran, so it is not run again."
else
  echo "$_token" >>"$_file"
  echo "RPCTL_TASK_START $_token"
  (export PYTHONUNBUFFERED="${{PYTHONUNBUFFERED-1}}"; "$@")
  _code=$?
  echo "$_token $_code" >>"$_file"
fi
printf '\\nRPCTL_TASK_EXIT %s %s\\n' "$_token" "${{_code:-{CUT_SHORT}}}"
while sleep "$_nap"; do :; done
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
    lasting = min(values.get("volumes", {}).values(), default=values.get("persistent_disk.path"))
    env = {ENV + "RPCTL_TASK_TOKEN": token} | ({ENV + "RPCTL_TASK_DIR": lasting} if lasting else {})
    return values | env | {"entrypoint": script, "command": words}


class Report(NamedTuple):
    """A line that the script printed."""

    before: str
    """Output of the command that shares the line."""
    exit_code: int | None
    """None for the line that says the command is starting."""


def report_in(text: str, token: str) -> Report | None:
    match = re.search(rf"RPCTL_TASK_(?:START {token}|EXIT {token} (\d{{1,9}}))\s*\Z", text)
    return Report(text[: match.start()], int(match[1]) if match[1] else None) if match else None
