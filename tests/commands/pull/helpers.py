"""Pulling, with what must hold after every pull checked for free."""

import difflib

from runpod_iac._address import Address
from runpod_iac._toml.scanning import comments_in
from tests.support.world import COLLECTIONS

API = '[endpoint.api]\nimage = "acme/api:1"\ngpu = "ADA_24"\n'


def text(world, file="stack.toml"):
    return (world.folder / file).read_bytes().decode()


def change(world, address, stage="default", **body):
    """`env` is laid over what is there, and None removes a key."""
    live = world.live(address, stage)
    if "env" in body:
        body["env"] = {
            key: value for key, value in ((live.get("env") or {}) | body["env"]).items() if value is not None
        }
    world.console("PATCH", f"/v2/{COLLECTIONS[Address(address).kind]}/{live['id']}", body)


def _states(world):
    return {path: path.read_bytes() for path in world.folder.glob(".rpctl/stack.*") if path.is_file()}


def pull(world, *arguments, left=()):
    """Returns the lines that were removed and added. `left` is what the next plan may still change, or leave alone."""
    before, states = text(world), _states(world)
    code, world.said, errors = world.run("pull", "--yes", *arguments)
    assert code == (4 if "Drift remains" in world.said else 0), errors
    assert left or not code
    assert (world.writes, _states(world)) == ([], states)
    options = arguments[next((at for at, word in enumerate(arguments) if word.startswith("-")), len(arguments)) :]
    plan = world.ok("plan", "--json", *options).json()
    assert {each["address"] for each in plan["changes"] + plan["left_alone"]} == set(left), world.said
    assert sorted(comments_in(text(world))) == sorted(comments_in(before))
    lines = list(difflib.unified_diff(before.splitlines(), text(world).splitlines(), n=0, lineterm=""))[2:]
    return [line for line in lines if line[0] != "@" and line[1:].strip()]
