from itertools import islice

import pytest

from runpod_iac._commands.status import status
from tests.terminal.terminals import on_terminal, widest

ENDPOINT = '[endpoint.{}]\nimage = "acme/api:v1"\ngpu = "L4"\nworkers.max = 1\n'
NAMES = [f"customer-with-a-long-name-{number:02}" for number in range(50)]


@pytest.fixture
def fifty(world):
    world.settings.worker_quota = 100
    world.write("".join(map(ENDPOINT.format, NAMES)))
    world.ok("apply", "--yes")
    world.edit_live(f"endpoint.{NAMES[40]}", image="acme/api:by-hand")
    world.console("DELETE", f"/v2/serverless/{world.live(f'endpoint.{NAMES[45]}')['id']}")
    return world


def watch_once(world):
    watch = status.watch_status
    world.patch.setattr(status, "watch_status", lambda *given: islice(watch(*given), 1))
    return world.ok("status", "--watch").out.lstrip("\n")


@pytest.mark.slow
def test_status_fits_the_terminal_with_trouble_first(fifty):
    assert [row["address"] for row in fifty.ok("status", "--json").json()["resources"]] == [
        f"endpoint.{name}" for name in NAMES
    ]
    assert all(name in fifty.ok("status").out for name in NAMES[::25])
    for columns in (80, 120):
        on_terminal(fifty, columns)
        for text in (fifty.ok("status").out, watch_once(fifty)):
            rows = [line for line in text.splitlines() if line.startswith("endpoint.")]
            assert (NAMES[45] in rows[0], "missing" in rows[0], NAMES[40] in rows[1]) == (True, True, True)
            assert widest(text) <= columns
            assert len(text.splitlines()) == 23
            assert f"and {50 - len(rows)} more: {50 - len(rows)} idle." in text
    assert fifty.ok("status", "--all").out.count("http://") == 49


def test_only_watching_leaves_trouble_out_and_says_so(world):
    world.deploy('[pod.box]\ncount = 12\nimage = "a"\ngpu = "L4"\n')
    for pod in world.all("pod"):
        world.console("DELETE", f"/v2/pods/{pod['id']}")
    on_terminal(world, 80, 12)
    assert world.ok("status").out.count("missing") == 12
    text = watch_once(world)
    assert len(text.splitlines()) == 11
    assert f"and {12 - text.count('pod.box')} more" in text


def test_an_empty_stage_names_those_that_have_something(world):
    world.deploy(ENDPOINT.format("api") + "[stage.prod]\n[stage.gone]\n", "--stage", "prod")
    world.apply("--stage", "gone")
    world.ok("destroy", "--yes", "--stage", "gone")
    assert "These stages have something: prod.\nTo see one, run: rpctl status --stage prod\n" in world.ok("status").out
    assert world.ok("status", "--json").json()["other_stages"] == ["prod"]
    assert world.ok("status", "--json", "--stage", "prod").json()["other_stages"] == []


def test_commands_take_globs(world):
    world.deploy(ENDPOINT.format("chat") + ENDPOINT.format("chart") + ENDPOINT.format("embed"))
    both = ["endpoint.chart", "endpoint.chat"]
    assert sorted(row["address"] for row in world.ok("status", "*.cha*", "--json").json()["resources"]) == both
    assert [item["address"] for item in world.ok("state", "list", "*.cha*", "--json").json()] == both
    assert world.ok("state", "show", "*.em*", "--json").json()["address"] == "endpoint.embed"
    world.ok("invoke", "*.em*", "--input", '{"a": 1}')
    assert "matches nothing" in world.refused("status", "pod.*")
    for command in (["logs"], ["invoke"], ["state", "show"]):
        assert "stands for several: endpoint.chart, endpoint.chat" in world.refused(*command, "*.cha*")
