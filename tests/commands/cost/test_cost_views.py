"""How a cost report looks."""

import locale
import re
from datetime import date, timedelta

import pytest

from runpod_iac._commands.cost.view_chart import chart
from runpod_iac._terminal.terminal import uncoloured
from tests.commands.cost.helpers import console_pod, report, wait
from tests.support.stacks import VOLUME
from tests.terminal.terminals import on_terminal, widest


def days(*cents):
    return {date(2026, 6, 1) + timedelta(at): amount for at, amount in enumerate(cents)}


def test_the_chart():
    assert [uncoloured(line) for line in chart(days(600, 0, 1, 350), 80, blocks=True)] == [
        "By day",
        "$6.00 │███",
        "      │███",
        "      │███         ▄▄▄",
        "$3.00 │███         ███",
        "      │███         ███",
        "      │███     ▁▁▁ ███",
        "   $0 └────────────────",
        "       Jun 1   Jun 3",
    ]
    assert chart(days(0, 0), 80, blocks=True) == []


@pytest.mark.parametrize("width", [40, 80, 120])
def test_any_period_fits(width):
    for count in (2, 15, 31, 70, 91, 366, 1831):
        text = "\n".join(map(uncoloured, chart(days(*range(123456, 123456 + count)), width, blocks=False)))
        assert widest(text) <= width
        assert text.isascii()


@pytest.mark.parametrize("columns", [50, 80, 120])
def test_all_but_the_commands_fits_a_terminal_and_the_rows_add_up(world, columns):
    world.deploy(VOLUME.replace("data]", "a-rather-long-name-for-the-volume-that-holds-the-models]"))
    for number in range(16):
        console_pod(world, f"日本語 \x1b[2J {number} " + "long " * 30)
    wait(world, 2)
    on_terminal(world, columns)
    text = world.ok("cost").out
    table = text.partition("RESOURCE")[2].partition("\n\n")[0]
    assert widest(text.partition("Looks wasted")[0]) <= columns
    assert "\x1b" not in text
    rows = [float(re.search(r"\$([\d.]+)", line)[1]) for line in table.splitlines()[1:] if line.startswith("  ")]
    assert (len(rows), sum(rows)) == (14, pytest.approx(report(world)["total"]))


@pytest.mark.parametrize(("encoding", "is_ascii"), [("UTF-8", False), ("ANSI_X3.4-1968", True), ("ISO-8859-1", True)])
def test_blocks_are_drawn_only_in_a_utf_8_locale(world, encoding, is_ascii):
    console_pod(world)
    wait(world, 2)
    world.env(TERM="xterm")
    world.patch.setattr(locale, "getencoding", lambda: encoding)
    assert world.ok("cost").out.isascii() == is_ascii


def test_names_stay_text_in_markdown(world):
    console_pod(world, "a | b \\| ``` @team <img src=x> [link](x)\n# title")
    wait(world, 2)
    text = world.ok("cost", "--markdown").out
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in text.splitlines() if line.startswith("|")} == {6}
    prose = re.sub(r"(?s)```.*?\n```|`` .*? ``|`[^`]*`", "", text)
    assert not re.search(r"team|img|link|title|(?<!\\)\$", prose)
    assert "--json and --markdown" in world.refused("cost", "--json", "--markdown")
