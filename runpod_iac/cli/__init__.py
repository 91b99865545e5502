"""The command line. Only this folder prints."""

from __future__ import annotations

import sys


def main() -> None:
    from runpod_iac.cli.app import run

    # httpx loads its own command line, with rich and pygments, whenever it can.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    sys.exit(run(sys.argv[1:]))
