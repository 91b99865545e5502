"""The arguments of `rpctl state`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from runpod_iac._errors import RpctlError
from runpod_iac._terminal import terminal
from runpod_iac._terminal.options import Json

if TYPE_CHECKING:
    from runpod_iac._address import Address
    from runpod_iac._deploy.session import Settings

_PLACES = "git, git:REMOTE, s3://bucket/prefix or local."


def list_(
    settings: Settings,
    addresses: Annotated[list[str] | None, Argument(help="Only these addresses or globs.")] = None,
    json: Json = False,
) -> None:
    """List what the state holds.

    Example: rpctl state list --stage prod
    """
    from runpod_iac._commands.state import records
    from runpod_iac._terminal.opening import stored_state

    items = records.described(state := stored_state(settings))
    if addresses:
        selected = set(records.matching(state, addresses, [item["address"] for item in items]))
        items = [item for item in items if item["address"] in selected]
    keys = ("address", "id", "name", "status")
    if json:
        terminal.out_json([{key: item[key] for key in keys} for item in items])
    elif items:
        terminal.out(*terminal.table([key.upper() for key in keys], ([item[key] for key in keys] for item in items)))
    else:
        terminal.err("The state of this stage is empty.")


def show(
    settings: Settings,
    address: Annotated[str, Argument(help="KIND.KEY, or a glob that matches one")],
    json: Json = False,
) -> None:
    """Show what the state remembers of one resource.

    Example: rpctl state show endpoint.api
    """
    from runpod_iac._commands.state import records
    from runpod_iac._terminal.opening import stored_state
    from runpod_iac._terminal.outcome import output_text

    item = records.described_at(stored_state(settings), address)[0]
    if json:
        terminal.out_json(item)
    else:
        terminal.out(*(f"{key:<12} = {output_text(value)}" for key, value in item.items()))


def rm(
    settings: Settings, addresses: Annotated[list[str], Argument(help="KIND.KEY, or a glob")], json: Json = False
) -> None:
    """Forget resources, without deleting them on Runpod.

    Example: rpctl state rm volume.models
    """
    from runpod_iac._commands.state import records
    from runpod_iac._deploy.session import Session
    from runpod_iac._terminal.progress import Progress

    forgotten = records.forget(Session(settings, Progress()), addresses)
    if json:
        terminal.out_json([{"address": item["address"], "id": item["id"]} for item in forgotten])
    else:
        terminal.out(*(f"Forgot {item['address']} ({item['id']}). It is still on Runpod." for item in forgotten))


def mv(
    settings: Settings,
    addresses: Annotated[list[str], Argument(help="OLD NEW, or the addresses or globs to hand over.")],
    to_stage: Annotated[str | None, Option("--to-stage", metavar="NAME", help="The stage to hand them to.")] = None,
    to_stack: Annotated[str | None, Option("--to-stack", metavar="NAME", help="The stack to hand them to.")] = None,
    json: Json = False,
) -> None:
    """Give a resource another address, or hand it to another stage or stack.

    Nothing changes on Runpod. Edit the stack file to match: until then, an apply moves a new address back.

    Example:
    rpctl state mv endpoint.api endpoint.chat
    rpctl state mv 'endpoint.*' --to-stage prod
    rpctl state mv volume.models --to-stack platform
    """
    from runpod_iac._commands.state import hand_over, move
    from runpod_iac._deploy.session import Session
    from runpod_iac._terminal.progress import Progress

    session = Session(settings, Progress())
    taker, where = None, {}
    if to_stage or to_stack:
        taker, handed = hand_over.hand_over(session, addresses, to_stack, to_stage)
        moved: list[tuple[Address, Address, str | None]] = [
            (address, address, record.id) for address, record in handed.items()
        ]
        where = {"stage": taker.stage, **({"stack": taker.stack} if taker.stack else {})}
    elif len(addresses) == 2:
        moved = move.rename(session, *addresses)
    else:
        raise RpctlError(
            "Give the old and the new address, or --to-stage or --to-stack.", "Write KIND.KEY for each address."
        )
    if json:
        terminal.out_json([{"from": old, "address": new, "id": id, **where} for old, new, id in moved])
    else:
        terminal.out(*(f"Moved {old}{f' ({id})' if id else ''} to {taker or new}." for old, new, id in moved))


def rename(
    settings: Settings, old: Annotated[str, Argument(help="The name that the stack had.")], json: Json = False
) -> None:
    """Move every stage from the stack's old name to the one in its file.

    Nothing changes on Runpod. If it is cut short, run it again.

    Example: rpctl state rename chat
    """
    from runpod_iac._commands.state.rename import rename_stack
    from runpod_iac._deploy.session import Session
    from runpod_iac._terminal.progress import Progress

    moved = rename_stack(Session(settings, Progress()), old)
    if json:
        terminal.out_json([{"from": old, "stack": name, "stage": stage} for stage, name in moved])
    elif moved:
        terminal.out(*(f'Moved the stage {stage} from "{old}" to "{name}".' for stage, name in moved))
    else:
        terminal.err(f'"{old}" has only destroyed stages, and each has a newer state under the new name.')


def stages(settings: Settings, json: Json = False) -> None:
    """List the stages that have resources, to find forgotten previews.

    Example: rpctl state stages
    """
    from runpod_iac._commands.state import records
    from runpod_iac._deploy.session import Session

    items = records.stages(Session(settings))
    if json:
        terminal.out_json(items)
    elif items:
        rows = ([item[key] for key in ("stage", "resources", "last_apply", "author")] for item in items)
        terminal.out(*terminal.table(("STAGE", "RESOURCES", "LAST APPLY", "BY"), rows))
    else:
        terminal.err("No stage has resources.")


def migrate(
    settings: Settings,
    source: Annotated[str | None, Option("--from", metavar="PLACE", help=_PLACES)] = None,
    destination: Annotated[str | None, Option("--to", metavar="PLACE", help=_PLACES)] = None,
) -> None:
    """Move a stage's state and history between local, git and S3.

    By default it moves the local state to where the stack says. Nothing is overwritten.

    Example: rpctl state migrate --to git
    """
    from runpod_iac._commands.state.migrate import migrate_state
    from runpod_iac._deploy.session import Session
    from runpod_iac._terminal.progress import Progress

    terminal.out(*migrate_state(Session(settings, Progress()), source, destination))
