from __future__ import annotations

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from runpod_iac import _advice as advice
from runpod_iac._cli import terminal
from runpod_iac._cli.options import Json, Raw
from runpod_iac._errors import RpctlError, did_you_mean

if TYPE_CHECKING:
    from runpod_iac._engine.session import Settings


def output(
    settings: Settings,
    name: Annotated[str | None, Argument(help="Print only this one, or a part such as models.chat.")] = None,
    json: Json = False,
    raw: Raw = False,
) -> None:
    """Print the outputs of the last apply.

    Example: curl "$(rpctl output url)/health"
    """
    from runpod_iac._cli.views.outcome import output_text
    from runpod_iac._cli.views.replies import Results
    from runpod_iac._engine.states import stored

    outputs = stored(settings).outputs
    if name is not None and json:
        Results(raw=raw).value({name: _output_named(name, outputs)})
    elif name is not None:
        Results(raw=raw).text(output_text(_output_named(name, outputs)))
    elif json and raw:
        Results(raw=raw).value(outputs)
    elif json:
        terminal.out_json(outputs)
    else:
        terminal.out(*(f"{key} = {output_text(value)}" for key, value in outputs.items()))


def _output_named(name: str, outputs: dict[str, Any]) -> Any:
    """An output or a part of one, in any form that `plan` or `apply` shows: `url`, `output.url` or `models.chat`."""
    # Names are listed, and not parsed, because a key may itself hold a dot. The outermost reading wins.
    values, level = dict(outputs), outputs
    while level := {f"{outer}.{key}": part for outer, value in level.items() for key, part in _parts(value)}:
        values = level | values
    dotted = re.sub(r"""\[["']?([^\[\]"']+)["']?\]""", r".\1", name)
    for meant in (name, dotted, dotted.removeprefix("output.")):
        if meant in values:
            return values[meant]
    remedy = did_you_mean(name, values, "Declare it under [output], and apply this stage.")
    raise RpctlError(f"There is no output `{name}`.", remedy)


def _parts(value: Any) -> Iterable[tuple[object, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()


def history(
    settings: Settings,
    revision: Annotated[int | None, Argument(help="Show what this revision changed.")] = None,
    diff: Annotated[
        tuple[int, int] | None, Option("--diff", metavar="A B", help="Show how revision B differs from revision A.")
    ] = None,
    all: Annotated[bool, Option("--all", help="Also list failed applies and restarts.")] = False,
    json: Json = False,
) -> None:
    """List the applies that changed something, or show what one changed.

    Example: rpctl history --stage prod --diff 3 5
    """
    from runpod_iac._cli.views.history import history_json, history_lines
    from runpod_iac._engine.states import stored

    if (revision is not None) + (diff is not None) + all > 1:
        raise RpctlError("A revision, --diff and --all cannot be combined.", "Choose one.")
    if revision is not None or diff:
        _compare(settings, revision or 0, diff, as_json=json)
        return
    state = stored(settings)
    entries = history_json(state, with_attempts=all)
    if json:
        terminal.out_json(entries)
    elif entries:
        terminal.out(*history_lines(entries))
    else:
        terminal.err("Nothing has been applied to this stage yet.")
    last = state.history[-1].number if state.history else 0
    if not (json or all) and any(each.failed for each in state.attempts if each.after == last):
        terminal.err(f"An apply has failed since the last revision. {advice.quoted('history', '--all')} lists it.")


def _compare(settings: Settings, revision: int, diff: tuple[int, int] | None, *, as_json: bool) -> None:
    from runpod_iac._cli.views import revision as views
    from runpod_iac._engine.comparing import History
    from runpod_iac._engine.session import Session

    kept = History(Session(settings))
    found = kept.between(*diff) if diff else kept.of(revision)
    if as_json:
        terminal.out_json(views.diff_json(found) if diff else views.one_json(found))
    else:
        terminal.out(*(views.diff_lines(found) if diff else views.one_lines(found)))


class Part(StrEnum):
    GPUS = "gpus"
    CPUS = "cpus"
    DATA_CENTERS = "data-centers"


def catalog(
    settings: Settings,
    part: Annotated[Part | None, Argument(help="Only this list.")] = None,
    json: Json = False,
) -> None:
    """List GPUs, CPUs and data centres, with prices and stock.

    Example: rpctl catalog gpus
    """
    from runpod_iac._cli.views.catalog import catalog_lines
    from runpod_iac._cli.views.progress import Progress
    from runpod_iac._engine.session import Session
    from runpod_iac._live.offers import read_offers

    with Session(settings, Progress()) as session:
        offers = read_offers(session.api(), [each.value.replace("-", "_") for each in ([part] if part else Part)])
    if json:
        terminal.out_json(offers)
    else:
        terminal.out(*catalog_lines(offers))
