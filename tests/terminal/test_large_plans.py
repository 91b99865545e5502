"""What a plan and an apply print for many resources."""

import random

import pytest

from runpod_iac._events import Event
from runpod_iac._plan.changes import Action
from runpod_iac._terminal.plan.blocks import group_lines
from runpod_iac._terminal.plan.groups import Group, Item, grouped
from runpod_iac._terminal.plan.rows import Key, Part, Row
from runpod_iac._terminal.progress import Progress
from runpod_iac._terminal.terminal import uncoloured
from tests.terminal.terminals import on_terminal, widest

CUSTOMERS = [f"customer{number:02}" for number in range(18)]


def customers(names=CUSTOMERS):
    tables = (
        f'[endpoint.{name}]\nimage = "acme/api:${{var.tag}}"\ngpu = "L4"\nworkers.max = {1 + number % 2}\n'
        f'env = {{ CUSTOMER = "is-{name}", TIER = "gold" }}\n'
        for number, name in enumerate(names)
    )
    return '[vars]\ntag = "v1"\n' + "".join(tables)


@pytest.fixture(autouse=True)
def no_heartbeat(monkeypatch):
    """On a slow machine it would add lines of progress."""
    monkeypatch.setattr("runpod_iac._terminal.progress.HEARTBEAT_SECONDS", 10_000)


@pytest.fixture
def world(world):
    world.settings.worker_quota = 100
    return world


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_similar_creates_show_what_they_share_once_and_all_that_differs(world, columns):
    world.write(customers())
    on_terminal(world, columns)
    text = world.ok("plan").out
    assert "+ create 18 endpoints" in text
    assert text.count("acme/api:v1") == text.count('"gold"') == 1
    assert all(f"endpoint.{name}" in text and f'"is-{name}"' in text and f'"app-{name}"' in text for name in CUSTOMERS)
    assert widest(text) <= max(columns, 64)
    assert len(text.splitlines()) <= {60: 90, 80: 55, 120: 32}[columns]
    assert len(world.changes()) == 18


@pytest.mark.parametrize("flags", [(), ("--markdown",)])
def test_the_same_update_is_shown_once_and_one_with_drift_apart(world, flags):
    world.deploy(customers())
    world.edit_live("endpoint.customer03", timeout=5000)
    text = world.ok("plan", "--var", "tag=v2", *flags).out
    assert "~ update 17 endpoints  [rolls workers]" in text
    assert "~ update endpoint.customer03" in text
    assert text.count('"acme/api:v1" -> "acme/api:v2"') == 2
    assert text.count("(drift)") == 1
    assert all(text.count(f"endpoint.{name}") == 1 for name in CUSTOMERS)


def test_deletes_keep_their_ids_and_their_effects_apart(world):
    volumes = "".join(f'[volume.v{number}]\nsize = 10\ndata_center = "EU-RO-1"\n' for number in range(4))
    world.deploy(customers(CUSTOMERS[:4]) + volumes)
    ids = {address: record["id"] for address, record in world.state()["resources"].items()}
    world.write("")
    text = world.ok("plan", "--allow-delete", "*").out
    assert "- delete 4 volumes  [loses data]\n" in text
    assert "- delete 4 endpoints\n" in text
    assert all(f"{address} ({id})" in text for address, id in ids.items())
    kept = [line for line in world.ok("destroy", "--yes").out.splitlines() if line.startswith("Note:")]
    assert len(kept) == 1
    assert all(f"volume.v{number}" in kept[0] for number in range(4))


def test_a_large_apply_names_each_resource_once_unless_it_is_verbose(world):
    world.write(customers())
    progress = world.apply().err
    assert len(progress.splitlines()) < 10
    assert all(progress.count(f"endpoint.{name}") == 1 for name in CUSTOMERS)
    assert "endpoint.customer17: updated" in world.ok("apply", "--yes", "-v", "--var", "tag=v2").err


def random_items(chance, count):
    for number in range(count):
        paths = chance.sample("abcdefghij", chance.choice([2, 2, 9]))
        rows = {Key(Part.FIELD, path): Row(f"<{path}{chance.randrange(2)}>") for path in sorted(paths)}
        yield Item(f"pod.p{number}", None, chance.choice([Action.CREATE, Action.UPDATE]), (), rows)


@pytest.mark.parametrize("seed", range(10))
def test_no_value_is_lost_or_given_to_another_resource(seed):
    items = list(random_items(random.Random(seed), 150))
    groups = grouped(items)
    assert sorted(item.address for group in groups for item in group.items) == sorted(item.address for item in items)
    for group in groups:
        text = uncoloured("\n".join(group_lines(group, 80)))
        for item in group.items:
            assert group.common | {key: item.rows[key] for key in group.differing if key in item.rows} == item.rows
            assert all(part in text for part in [item.address, *(row.value for row in item.rows.values())])


def test_each_create_is_compared_with_a_bounded_number_of_others(monkeypatch):
    comparisons, compare = [], Group.new_differences
    monkeypatch.setattr(Group, "new_differences", lambda group, item: comparisons.append(1) or compare(group, item))
    rows = ({Key(Part.FIELD, path): Row(str(number)) for path in "abcdefgh"} for number in range(1000))
    items = [Item(f"pod.p{number}", None, Action.CREATE, (), each) for number, each in enumerate(rows)]
    assert len(grouped(items)) == 1000
    assert len(comparisons) <= 16 * 1000


def test_failures_after_the_first_share_their_lines(capsys):
    with Progress() as progress:
        progress.is_brief = True
        progress(Event("failed", "pod.a", "verify", "it crashed"))
        assert capsys.readouterr().err == "pod.a: failed: it crashed\n"
        for key in "bcd":
            progress(Event("failed", f"pod.{key}", "verify", "stopped"))
    assert capsys.readouterr().err == "pod.b, pod.c, pod.d: failed: stopped\n"


def test_a_terminal_gets_long_values_and_tables_of_outputs_on_several_lines(world):
    output = '[output]\nurls = { a = "${endpoint.a.url}", b = "${endpoint.b.url}" }\n'
    on_terminal(world, 70)
    assert "\nurls.b = http" in world.deploy(customers("ab") + output).out
    tag = "x" * 36
    text = world.ok("plan", "--var", f"tag={tag}").out
    assert f'    image   "acme/api:v1"\n         -> "acme/api:{tag}"  (edit)\n' in text
    assert widest(text) <= 70
