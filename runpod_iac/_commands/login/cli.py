"""The arguments of `rpctl login`."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from runpod_iac import _advice as advice
from runpod_iac._errors import RpctlError
from runpod_iac._terminal import terminal
from runpod_iac._terminal.terminal import line, paint
from runpod_iac._text import decode

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


_MAX_INPUT_BYTES = 8192


def login(settings: Settings) -> None:
    """Check an API key, and save it in ~/.runpod/config.toml.

    On a terminal it opens the console's key page and asks for the key, which is not shown as you paste it. Otherwise
    it reads the key from standard input. Runpod's Python SDK and Flash use the saved key too.

    Example:
    rpctl login
    rpctl login --profile work < key.txt
    """
    from runpod_iac._commands.login.saving import KEY_PAGE, log_in, refuse_early
    from runpod_iac._deploy.session import Session
    from runpod_iac._terminal.progress import Progress

    with Session(settings, Progress()) as session:
        refuse_early(session)
        saved = log_in(session, _ask_for_key(KEY_PAGE) if terminal.is_terminal(sys.stdin) else _read_key())
    terminal.out(paint(saved.summary, "green"))
    terminal.err(*(line(paint("Warning: ", "yellow"), warning) for warning in saved.warnings))


def _ask_for_key(page: str) -> str:
    import getpass
    import webbrowser

    terminal.err(f"Make an API key with read and write access at {page}")
    # With no display, Python would start a text browser, which takes over the terminal.
    has_display = sys.platform in ("darwin", "win32") or any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    )
    if has_display and terminal.is_terminal(sys.stderr):
        webbrowser.open(page)
    # An empty prompt waits until the line above is shown. getpass asks the question, after it turns the echo off.
    terminal.prompt("")
    try:
        return getpass.getpass("Paste the key (it is not shown): ")
    except (EOFError, UnicodeError):
        terminal.err("")
        raise RpctlError("No key was given.", "Paste the key and press Enter.") from None


def _read_key() -> str:
    remedy = f"Send it the key alone, as in `{advice.command('login')} < key.txt`, or run it on a terminal."
    try:
        data = sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1) if sys.stdin else b""
        text = decode(data)
    except (OSError, ValueError):
        raise RpctlError("Standard input could not be read as text.", remedy) from None
    if not text.strip() or len(data) > _MAX_INPUT_BYTES:
        raise RpctlError(f"Standard input is {'too long for a key' if text.strip() else 'empty'}.", remedy)
    return text
