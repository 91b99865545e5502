"""Writes docs/rollback.svg from what rpctl really prints on a terminal: python docs/picture.py"""

import io
import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from rich._export_format import CONSOLE_SVG_FORMAT
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

DOCS = Path(__file__).parent
WIDTH = 118
SHOWN = ["apply", "--sandbox", "--yes", "--var", "tag=v2-broken", "--var", "workers=4"]


def on_a_terminal(arguments: list[str], folder: str) -> str:
    ours, theirs = pty.openpty()
    environ = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    environ |= {"TERM": "xterm-256color", "COLUMNS": str(WIDTH)}
    command = [sys.executable, "-m", "runpod_iac", *arguments]
    printed = b""
    with subprocess.Popen(command, cwd=folder, env=environ, stdout=theirs, stderr=theirs), suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            printed += chunk
    return printed.decode()


def left_on_screen(printed: str) -> str:
    """Without the live progress, which erases itself."""
    lines = [""]
    for piece in re.split(r"(\n|\x1b\[1A|\x1b\[2K)", re.sub(r"\r|\x1b\[\?25[lh]", "", printed)):
        if piece == "\n":
            lines.append("")
        elif piece == "\x1b[1A":
            lines.pop()
        else:
            lines[-1] = "" if piece == "\x1b[2K" else lines[-1] + piece
    return "\n".join(lines).rstrip()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(DOCS.parent / "examples/bad-image/stack.toml", folder)
        on_a_terminal(SHOWN[:3], folder)
        screen = left_on_screen(on_a_terminal(SHOWN, folder))
    console = Console(record=True, width=WIDTH, file=io.StringIO(), force_terminal=True)
    console.print(Text(f"$ rpctl {' '.join(SHOWN)}", "bold"), Text.from_ansi(screen), sep="\n")
    without_web_fonts = re.sub(r"@font-face \{\{.*?\}\}|<!--.*?-->", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)
    without_web_fonts = without_web_fonts.replace("<svg ", '<svg xml:space="preserve" ')
    console.save_svg(str(DOCS / "rollback.svg"), title="rpctl", theme=MONOKAI, code_format=without_web_fonts)


if __name__ == "__main__":
    main()
