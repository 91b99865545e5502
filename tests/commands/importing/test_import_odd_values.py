"""Live values that a stack could not hold still import to a file that loads and plans empty."""

import pytest

from tests.support.console import imported, tables, text
from tests.support.world import API_KEY


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("kind", "fields", "ignored"),
    [
        ("endpoint", {"workers": {"min": 4, "max": 2}}, ["workers.min"]),
        ("endpoint", {"workers": {"min": 0, "max": 2, "idleTimeout": 0}}, ["idle_timeout"]),
        ("endpoint", {"flashboot": "HYPERBOOT"}, ["flashboot"]),
        ("endpoint", {"type": "STREAM"}, ["type"]),
        ("endpoint", {"gpu": {"pools": ["PASCAL_8"], "count": 1}}, ["gpu"]),
        ("endpoint", {"gpu": {"pools": ["ADA_24"], "excludedTypes": ["NVIDIA Retired"]}}, ["gpu"]),
        ("endpoint", {"registry": "deleted"}, ["registry"]),
        ("endpoint", {"networkVolumes": ["deleted"]}, ["volumes"]),
        ("endpoint", {"timeout": 0, "dataCenterIds": ["XX-OLD-1"]}, None),
        ("endpoint", {"name": "old -fb"}, None),
        ("endpoint", {"args": "serve --api-key MARKER"}, ["command"]),
        ("endpoint", {"args": '{"entrypoint":["run","--token","MARKER"],"cmd":["x"]}'}, ["entrypoint"]),
        ("pod", {"name": ""}, ["name"]),
        ("pod", {"gpu": {"id": "Retired card", "count": 1}}, None),
        ("pod", {"cloud": "ORBITAL", "ports": ["80"]}, ["cloud", "ports"]),
        (
            "pod",
            {"mounts": {"persistent": {"size": 5, "path": "/data"}}},
            ["persistent_disk.size", "persistent_disk.path"],
        ),
        ("pod", {"status": "EXITED", "dataCenterId": None}, None),
        ("volume", {"type": "ARCHIVE"}, ["type"]),
        ("ecr_delegation", {"name": None}, ["name"]),
    ],
)
def test_what_a_stack_cannot_say_is_left_alone(world, console, kind, fields, ignored):
    console.make(kind, "thing")
    console.pretend(kind, **fields)
    result = imported(world)
    (table,) = tables(world)[kind].values()
    assert "existing" not in table
    assert table.get("ignore") == ignored
    assert ("is left as it is on Runpod" in text(world)) == bool(ignored)
    assert "MARKER" not in world.on_disk() + result.text


@pytest.mark.parametrize(
    ("kind", "fields"),
    [("volume", {"size": 9000}), ("template", {"image": "two words"}), ("endpoint", {"gpu": None, "cpu": None})],
)
def test_what_cannot_be_declared_at_all_is_existing(world, console, kind, fields):
    console.make(kind, "thing")
    console.pretend(kind, **fields)
    imported(world)
    assert list(tables(world)[kind]["thing"]) == ["existing"]


def test_odd_env(world, console):
    written = {"A.B": "${var.x} $${y} ${HOME}", "EMPTY": "", "HOME": "${HOME}", "LINES": "a\r\nb\n", "USE_AUTH": "true"}
    kept = {
        "two words": "x",
        "PASS=MARKER": "x",
        "line\nbreak": "x",
        "MISSING": "{{ RUNPOD_SECRET_missing }}",
        "PORT": "8000",
        "PASSWORD": "MARKER-plain",
        "ECHO": "it is MARKER-plain",
        "MINE": API_KEY,
    }
    console.make("pod", "box", env=written | kept)
    result = imported(world)
    assert tables(world)["pod"]["box"]["env"].keys() == written.keys()
    assert "MARKER" not in world.on_disk() + result.text
    assert all(key in text(world) for key in ("two words", "MISSING", "PORT", "PASSWORD", "ECHO", "MINE"))


def test_half_a_surrogate_pair_stays_on_runpod(world, console):
    console.make("pod", "box")
    console.pretend("pod", name="a\ud800", env={"HALF": "\ud800", "\ud800": "x"})
    imported(world)
    assert tables(world)["pod"]["a"]["ignore"] == ["name"]


def test_names_that_differ_only_in_a_suffix_are_all_managed(world, console):
    for name in ("api", "api--0a1b2c", "api -fb"):
        console.make("endpoint", name)
    imported(world)
    assert len(world.state()["resources"]) == 3
