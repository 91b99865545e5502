"""The program: its list of commands, its help, and its start and end."""

from __future__ import annotations

import gc
import sys

# httpx and httpcore try to import these modules, and work without them. They provide a command line (with click, rich
# and pygments), async support, HTTP/2 and SOCKS. Blocking them makes every command start faster.
_UNUSED_MODULES = ("httpx._main", "anyio", "trio", "h2", "httpcore._sync.socks_proxy", "httpcore._async.socks_proxy")


def main() -> None:
    # Nearly all objects live until the command ends, so garbage collection would only waste time.
    gc.set_threshold(1_000_000, 20, 20)
    from runpod_iac._cli.process import run_as_process

    for name in _UNUSED_MODULES:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    run_as_process(sys.argv[1:])
