"""The list that `restart` shows before it restarts a pod that the user did not name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from runpod_iac._commands.restart.restart import loses_data
from runpod_iac._terminal.terminal import paint
from runpod_iac._workloads.lookup import Deployed


def restart_lines(targets: Sequence[Deployed], *, hard: bool) -> Iterator[str]:
    yield paint("To be restarted:", bold=True)
    rolled = "serves nothing until a new worker has started" if hard else "keeps serving while its workers are replaced"
    for address, live in targets:
        if loses_data(address):
            yield paint(f"  {address} ({live.id}) stops its work, and loses the data on its container disk", "red")
        else:
            yield f"  {address} ({live.id}) {rolled}"
