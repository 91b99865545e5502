"""Builds the commands that rpctl advises. They repeat the current options, so that they reach the same stage."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from contextvars import ContextVar

from runpod_iac._redaction import MASK, looks_like_credential, masker
from runpod_iac._redaction.matching import DISTINCTIVE_LENGTH

Option = tuple[str, ...]
"""A flag, and its value if it takes one."""

# The commands that take only some of the shared options, and the options that each one takes.
_TAKES_ONLY = {"schema": (), "sandbox serve": (), "sandbox reset": ("-f",)}
_OF_ANY_STACK = ("--state", "--profile", "--env-file", "--sandbox")

_current_options: ContextVar[Sequence[Option]] = ContextVar("options_in_force", default=())


def set_options(options: Sequence[Option]) -> None:
    """Set the options to repeat, for this thread and for any thread that runs in a copy of its context."""
    _current_options.set(tuple(options))


def command(name: str, *arguments: str) -> str:
    """Return the command line for `name`, such as "state rm". A flag in `arguments` replaces the current one."""
    words = [*name.split(), *arguments]
    # What follows `--` belongs to another program.
    end = words.index("--") if "--" in words else len(words)
    words[end:end] = [word for option in _current_options.get() if _is_repeated(option, words[:end]) for word in option]
    pairs = zip(["", *words], words, strict=False)
    return " ".join(["rpctl", *(_variable(word) if flag == "--var" else shlex.quote(word) for flag, word in pairs)])


def quoted(name: str, *arguments: str) -> str:
    """Return the command line in backticks, for use inside a sentence."""
    return f"`{command(name, *arguments)}`"


def for_another_stack(name: str, *arguments: str) -> str:
    """Return a command line without the options that belong to this stack's file, such as its variables."""
    shared = (word for option in _current_options.get() if option[0] in _OF_ANY_STACK for word in option)
    return shlex.join(["rpctl", *name.split(), *arguments, *shared])


def _is_repeated(option: Option, words: list[str]) -> bool:
    flag = option[0]
    if flag not in _TAKES_ONLY.get(" ".join(words[:2]), _TAKES_ONLY.get(words[0], (flag,))):
        return False
    given = [value for each, value in zip(words, [*words[1:], ""], strict=True) if each == flag]
    is_saved_plan = words[0] == "apply" and len(words) > 1 and not words[1].startswith("-")
    if flag == "--vars-from":
        return words[0] in ("plan", "apply", "run", "dev") and not (is_saved_plan or given)
    if flag == "--var":
        return not is_saved_plan and option[1].partition("=")[0] not in (pair.partition("=")[0] for pair in given)
    if flag == "--env-file":
        return option[1] not in given
    return not given and not (flag == "-f" and "--file" in words)


def _variable(pair: str) -> str:
    """Quote a --var argument, masking a secret value.

    The mask is not quoted, so that a shell refuses the pasted command instead of deploying the mask.
    """
    name, _, value = pair.partition("=")
    seems_secret = len(value) >= DISTINCTIVE_LENGTH and looks_like_credential(name, value, may_be_digest=True)
    if seems_secret or masker.current().text(value) != value:
        return f"{shlex.quote(name)}={MASK}"
    return shlex.quote(pair)
