"""`rpctl output`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._terminal import terminal
from runpod_iac._terminal.opening import stored_state
from runpod_iac._terminal.options import Json, Raw

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def output(
    settings: Settings,
    name: Annotated[str | None, Argument(help="Print only this one, or a part such as models.chat.")] = None,
    json: Json = False,
    raw: Raw = False,
) -> None:
    """Print the outputs of the last apply.

    Example: curl "$(rpctl output url)/health"
    """
    from runpod_iac._terminal.outcome import output_text
    from runpod_iac._terminal.results import Results

    outputs = stored_state(settings).outputs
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
    """Find an output or a part of one, by any name that `plan` or `apply` shows, such as `models.chat`."""
    # A key may contain a dot, so the name cannot be parsed. All names are listed instead, and the outermost one wins.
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
