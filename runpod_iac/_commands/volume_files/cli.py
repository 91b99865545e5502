"""The arguments of `rpctl ls` and `rpctl cp`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runpod_iac._deploy.signals import INTERRUPTED
from runpod_iac._terminal.opening import exiting_on_interrupt, open_stack
from runpod_iac._terminal.options import Json

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def ls(
    settings: Settings,
    place: Annotated[str, Argument(help="volume.KEY, or volume.KEY:PATH")],
    recursive: Annotated[bool, Option("--recursive", "-R", "-r", help="Also list what the folders hold.")] = False,
    as_json: Json = False,
) -> None:
    """List the files on a network volume.

    It needs an S3 API key, in RUNPOD_S3_ACCESS_KEY_ID and RUNPOD_S3_SECRET_ACCESS_KEY.

    Example: rpctl ls volume.models:checkpoints
    """
    from runpod_iac._commands.volume_files import view
    from runpod_iac._commands.volume_files.arguments import on_volume
    from runpod_iac._commands.volume_files.volume import open_volume

    asked = on_volume(place)
    with exiting_on_interrupt(), open_stack(settings) as (session, stack, api):
        volume = open_volume(session, stack, api, asked.address)
        with volume.naming_errors():
            entries = volume.listing(asked, recursive=recursive)
    view.show_listing(volume.name_of(asked.key), entries, as_json=as_json)


def cp(
    settings: Settings,
    src: Annotated[str, Argument(help="A file or a folder, here or as volume.KEY:PATH.")],
    dst: Annotated[str, Argument(help="The copy's path. End it with a slash to put the copy inside it.")],
    as_json: Json = False,
    # Folders are always copied whole, but people type this from habit.
    recursive: Annotated[bool, Option("--recursive", "-R", "-r", hidden=True)] = False,
) -> None:
    """Copy a file or a folder to or from a network volume.

    Files that are already there are skipped, so running it again continues. Each upload is verified. It needs an S3 API
    key, in RUNPOD_S3_ACCESS_KEY_ID and RUNPOD_S3_SECRET_ACCESS_KEY.

    Example: rpctl cp ./data volume.models:datasets/cats
             rpctl cp volume.models:runs/7/model.safetensors .
    """
    import threading
    from functools import partial

    from runpod_iac._commands.volume_files import view
    from runpod_iac._commands.volume_files.arguments import sides
    from runpod_iac._commands.volume_files.copying import Copy
    from runpod_iac._commands.volume_files.download import download
    from runpod_iac._commands.volume_files.upload import upload
    from runpod_iac._commands.volume_files.volume import open_volume

    remote, local, is_upload = sides(src, dst)
    with exiting_on_interrupt(), open_stack(settings) as (session, stack, api):
        copy = Copy(threading.Event(), settings.parallelism)
        volume = open_volume(session, stack, api.stopped_by(copy.stop), remote.address)
        work = partial(upload if is_upload else download, copy, volume, remote, local)
        with volume.naming_errors():
            view.run_with_progress(work, copy, volume.address, session.listener)
    view.show_outcome(copy, as_json=as_json)
    if copy.stop.is_set() or copy.failures:
        raise typer.Exit(INTERRUPTED if copy.stop.is_set() else 1)
