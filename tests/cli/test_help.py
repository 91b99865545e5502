"""`rpctl --help` lists the commands by job, and a command's help puts its own options first."""

import re

import pytest

from runpod_iac._cli import help
from runpod_iac._cli.app import COMMANDS

NAMES = sorted({name.partition(" ")[0] for name in COMMANDS})


def sections(text):
    """The names under each heading that follows the options."""
    found = re.findall(r"^(\w[\w ]*):\n((?:  .*\n)+)", text, re.MULTILINE)
    return {title: re.findall(r"^  (\w+) ", rows, re.MULTILINE) for title, rows in found if title != "Options"}


def test_each_command_is_listed_once_under_a_job(world):
    listed = sections(world.ok("--help").out)
    assert list(listed) == list(help.JOBS)
    assert sorted(name for names in listed.values() for name in names) == NAMES
    assert listed["Deploy"][:2] == ["plan", "apply"]


def test_a_command_with_no_job_is_still_listed(world):
    world.patch.delitem(help.JOBS, "Try things out")
    assert sections(world.ok("--help").out)["Other commands"] == ["dev", "sandbox"]


@pytest.mark.parametrize("columns", ["80", "200"])
def test_it_fits_80_columns_with_one_line_for_each_command(world, columns):
    world.env(COLUMNS=columns)
    commands = world.ok("--help").out.partition("Get started:")[2].partition("Example:")[0]
    rows = [line for line in commands.splitlines() if line.startswith("  ") and line.strip()]
    assert len(rows) == len(NAMES)
    assert max(map(len, rows)) <= 80
    assert len({re.match(r"  \w+ +", row).end() for row in rows}) == 1


def test_a_commands_own_options_stand_apart_from_the_shared_ones(world):
    own, shared = world.ok("restart", "--help").out.partition("\nOptions:")[2].split("\nShared options:")
    assert re.findall(r"^  (--\w+)", own, re.MULTILINE) == ["--stale", "--hard"]
    assert ("--stage" in shared, "--help" in shared) == (True, True)
    assert "Shared options" not in world.ok("sandbox", "serve", "--help").out


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("ssh", "ADDR [COMMAND...]"),
        ("pull", "[ADDR...]"),
        ("history", "[REVISION]"),
        ("catalog", "[gpus|cpus|data-centers]"),
    ],
)
def test_arguments_are_spelt_as_in_the_docs(world, command, arguments):
    assert world.ok(command, "--help").out.splitlines()[0] == f"Usage: rpctl {command} [OPTIONS] {arguments}"
