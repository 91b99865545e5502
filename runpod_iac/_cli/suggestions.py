"""Suggests a command when the user types one that rpctl does not have, and explains usage errors."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from runpod_iac._errors import RpctlError

# For each command, the words that Terraform, Pulumi, Docker, Compose, kubectl and runpodctl use for it.
_SYNONYMS = {
    "init": "new, setup, scaffold, project create",
    "validate": "check, lint, verify, fmt, test",
    "plan": "preview, diff, dry-run, refresh, drift",
    "apply": "deploy, redeploy, up, update, create, start, sync, push, release, publish, provision, scale, upgrade",
    "destroy": "down, delete, remove, rm, teardown, terminate, undeploy, uninstall",
    "history": "revisions, releases, versions, stack history",
    "rollback": "undo, revert",
    "import": "adopt, state import",
    "status": "ps, list, get, show, describe, inspect, info, stats, top, health, watch, pod, pods, serverless",
    "invoke": "call, request, curl, predict, send",
    "logs": "log, tail, events",
    "ssh": "exec, shell, attach, connect, console",
    "ls": "dir, files",
    "cp": "copy, scp, rsync, upload, download, receive",
    "restart": "reboot, reload, taint",
    "run": "task, job, train",
    "output": "outputs, url, stack output",
    "catalog": "gpu, gpus, prices, datacenter, get cloud",
    "login": "auth, config, configure, signin",
    "doctor": "whoami, me, user, diagnose, about",
    "state list": "state ls, state pull, stack export",
    "state show": "state get, state describe, state inspect",
    "state rm": "forget, state remove, state delete, state forget",
    "state mv": "mv, move, rename, state move, state rename",
    "state stages": "workspace, workspaces, stack, stacks, stage, stages",
    "state migrate": "state push",
    "sandbox serve": "serve, sandbox start, sandbox up, sandbox run",
    "sandbox reset": "sandbox clear, sandbox clean, sandbox destroy",
    "--version": "version",
    "--help": "help",
}
_COMMAND_BY_SYNONYM = {word: command for command, words in _SYNONYMS.items() for word in words.split(", ")}
_EXPLANATIONS = {
    "stop": (
        "To stop a pod, set `running = false` in the stack and apply. For an endpoint, set `workers.max = 0`. "
        "For a task, run `rpctl run task.KEY --stop`."
    ),
    "build": "rpctl builds no images. Push yours to a registry, and name it in `image`.",
    "force-unlock": "There is no need: a lock ends by itself when the run that holds it has ended.",
}
_USAGE_RULES = {
    "run": "Put the task's own arguments after --.",
    "cp": "It copies one file or folder to one destination.",
}
_DESTRUCTIVE = ("destroy", "rollback", "restart", "state rm", "sandbox reset")
_SIMILAR_RATIO, _TYPO_RATIO = 0.7, 0.85


def refuse_unknown_command(arguments: Sequence[str], commands: Collection[str]) -> None:
    first, second = [*arguments, ""][:2]
    is_group = any(command.startswith(f"{first} ") for command in commands)
    typed = f"{first} {second}" if is_group else first
    if typed in commands or first.startswith("-") or (is_group and second[:1] in ("", "-")):
        return
    meant = _COMMAND_BY_SYNONYM.get(f"{first} {second}") or _closest(typed.casefold()[:100], commands)
    if meant and (meant in commands or meant.startswith("-")):
        remedy = f"Did you mean `rpctl {meant}`?"
    else:
        remedy = f"See `rpctl {first + ' ' if is_group else ''}--help`."
    raise RpctlError(f"No such command '{typed}'.", _EXPLANATIONS.get(typed, remedy))


def usage_remedy(command: str | None) -> str:
    """Return the advice for arguments that cannot be parsed."""
    rule = _USAGE_RULES.get(command or "", "Options follow the command.")
    return f"See `rpctl {command + ' ' if command else ''}--help`. {rule}"


def _closest(typed: str, commands: Collection[str]) -> str | None:
    import difflib

    known = _COMMAND_BY_SYNONYM | {command: command for command in commands}
    if typed in known:
        return known[typed]
    # Within a group only the second words are compared, since the first is the same for all.
    group, _, word = typed.rpartition(" ")
    choices = {name.rpartition(" ")[2]: meant for name, meant in known.items() if name.rpartition(" ")[0] == group}
    for close in difflib.get_close_matches(word, choices, n=5, cutoff=_SIMILAR_RATIO):
        meant = choices[close]
        # A destructive command is suggested only for a typo in its own name.
        is_typo = meant.endswith(close) and difflib.SequenceMatcher(None, word, close).ratio() >= _TYPO_RATIO
        if meant not in _DESTRUCTIVE or is_typo:
            return meant
    return None
