"""The arguments of `rpctl catalog`."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from runpod_iac._terminal import terminal
from runpod_iac._terminal.options import Json

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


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
    from runpod_iac._commands.catalog.offers import read_offers
    from runpod_iac._commands.catalog.view import catalog_lines
    from runpod_iac._deploy.session import Session
    from runpod_iac._terminal.progress import Progress

    with Session(settings, Progress()) as session:
        offers = read_offers(session.api(), [each.value.replace("-", "_") for each in ([part] if part else Part)])
    if json:
        terminal.out_json(offers)
    else:
        terminal.out(*catalog_lines(offers))
