"""The command line. Only this folder prints."""

from __future__ import annotations

import gc
import sys


def main() -> None:
    # Nearly all that a command allocates lives until it ends, so collections find nothing, also at exit.
    gc.set_threshold(1_000_000, 20, 20)
    from runpod_iac._cli.process import run_as_process

    # httpx loads its own command line, with rich and pygments, whenever it can.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    run_as_process(sys.argv[1:])
