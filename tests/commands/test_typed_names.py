"""Commands take addresses and outputs in the forms that the docs and `apply` show."""

import pytest

from tests.commands.helpers import ENDPOINT, POD, task


@pytest.mark.parametrize(
    ("typed", "shown"),
    [("api", ["endpoint.api"]), ("box", ["pod.box[0]", "pod.box[1]"]), ("box[1]", ["pod.box[1]"]), ("train", [])],
)
def test_status_takes_a_key_alone(world, typed, shown):
    world.deploy(ENDPOINT + POD + "count = 2\n" + task())
    assert sorted(row["address"] for row in world.ok("status", typed, "--json").json()["resources"]) == shown


def test_the_drift_gate_judges_what_a_key_stands_for(world):
    world.deploy(ENDPOINT + POD)
    world.edit_live("endpoint.api", workers={"max": 1})
    assert [world.run("status", key, "--detailed-exitcode").code for key in ("api", "box")] == [2, 0]


def test_the_advice_to_keep_drift_pulls_only_what_status_showed(world):
    world.deploy(ENDPOINT + ENDPOINT.replace("endpoint.api", "endpoint.web"))
    for address in ("endpoint.api", "endpoint.web"):
        world.edit_live(address, workers={"max": 1})
    advice = world.ok("status", "api").out.partition("To keep it, run: rpctl ")[2].splitlines()[0]
    world.ok(*advice.split(), "--yes")
    assert [world.run("status", key, "--detailed-exitcode").code for key in ("api", "web")] == [0, 2]


def test_a_key_of_two_tables_is_refused(world):
    world.deploy(ENDPOINT + POD.replace("pod.box", "pod.api"))
    for command in ("status", "restart", "logs"):
        assert "endpoint.api, pod.api" in world.refused(command, "api").replace(" and", ",")


def test_output_prints_a_part_of_a_table_or_a_list(world):
    world.deploy(
        ENDPOINT
        + '[output]\nmodels = { chat = "${endpoint.api.id}", "llama-3.1" = { size = "8b" }, tags = ["a", "b"] }'
    )
    id = world.one("endpoint")["id"]
    expected = {"models.chat": id, "models[chat]": id, "output.models.chat": id}
    for name, text in (expected | {"models.llama-3.1.size": "8b", "models.tags[1]": "b"}).items():
        assert world.ok("output", name).out.strip() == text
    assert world.ok("output", "models.chat", "--json").json() == {"models.chat": id}
    assert "Did you mean `models.chat`" in world.refused("output", "models.chatt")
