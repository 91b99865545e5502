"""What is now read differently keeps its old reading beside it, so that an upgrade need change nothing."""

import pytest
from attrs import evolve

from runpod_iac._stack.first_release import as_first_release
from runpod_iac._stack.loader import load
from runpod_iac._stack.read.environment import combined
from tests.stack.samples import ENDPOINT, POD, TEMPLATE
from tests.stack.test_flattening import flat_of, inputs_for, round_trip

SECRET = '[secret.a]\nvalue = "${file:token.txt}"\n'
SPACED = (
    "[vars]\nw = { max = 2 }\n" + ENDPOINT + 'workers.min = 1\n[stage.default]\nendpoint.a.workers = "${ var.w }"\n'
)


def with_keys(folder, text, keys):
    return inputs_for(folder, text, environ=combined([("keys.env", keys)], {}))


@pytest.mark.parametrize(
    ("saved", "now", "before"),
    [
        ("token\n", "token", {"value": "token\n"}),
        ("token\r\n", "token", {"value": "token\n"}),
        ("token", "token", {}),
        ("one\ntwo\n", "one\ntwo\n", {}),
        ("token\n\n", "token\n\n", {}),
    ],
)
def test_only_a_file_of_one_line_loses_its_line_end(tmp_path, saved, now, before):
    (tmp_path / "token.txt").write_bytes(saved.encode())
    stack = load(inputs_for(tmp_path, SECRET))
    resource = stack.resources["secret.a"]
    assert (resource.values["value"], resource.first_release_values) == (now, before)
    assert list(stack.first_release_secrets.values()) == list(before.values())


def test_the_old_reading_has_stand_ins_and_passes_through_templates_and_revisions(tmp_path):
    text = TEMPLATE + 'env = { A = "${env.A}", B = "${env.A}" }\n' + ENDPOINT + 'template = "t"\nenv.B = "own"'
    inputs = evolve(with_keys(tmp_path, text, "H=db\nA=${H}/x"), disguise=lambda secret: f"<{secret}>")
    for stack in (load(inputs), round_trip(inputs)[1]):
        resource = stack.resources["endpoint.a"]
        assert (resource.values["env.A"], resource.first_release_values) == ("<db/x>", {"env.A": "<${H}/x>"})
        assert (stack.secrets, stack.first_release_secrets) == ({"env.A": "db/x"}, {"env.A": "${H}/x"})
    old = as_first_release(stack)
    assert (old.resources["endpoint.a"].values["env.A"], old.secrets) == ("<${H}/x>", {"env.A": "${H}/x"})


def test_a_secret_that_is_now_empty_refuses_only_a_write(tmp_path):
    resource = load(with_keys(tmp_path, POD + 'env.A = "${env.A}"', "A=${NOPE:-}")).resources["pod.a"]
    assert resource.values["env.A"] == "${NOPE:-}"
    assert [(finding.path, finding.is_warning) for finding in resource.write_findings] == [("env.A", False)]


def test_a_key_that_is_now_left_out_was_there(tmp_path):
    stack = load(with_keys(tmp_path, POD + 'env.A = "${env.A:-}"', "A=${NOPE:-}"))
    assert "env.A" not in stack.resources["pod.a"].values
    old = as_first_release(stack).resources["pod.a"]
    assert (old.values["env.A"], old.secret_paths) == ("${NOPE:-}", {"env.A": {"env.A"}})


def test_a_variable_from_an_env_file(tmp_path):
    inputs = with_keys(tmp_path, '[vars]\nx = ""\n' + POD + 'env.A = "${var.x}"', "H=db\nRPCTL_VAR_x=$H")
    resource = round_trip(inputs)[1].resources["pod.a"]
    assert (resource.values["env.A"], resource.first_release_values) == ("db", {"env.A": "$H"})


def test_a_whole_variable_with_spaces_merges(tmp_path):
    for stack in (load(inputs_for(tmp_path, SPACED)), round_trip(inputs_for(tmp_path, SPACED))[1]):
        resource = stack.resources["endpoint.a"]
        assert (resource.values["workers.min"], resource.values["workers.max"]) == (1, 2)
        assert resource.first_release_values == {"workers.min": None}
    old = as_first_release(stack)
    assert old.resources["endpoint.a"].values["workers.min"] == 0
    assert flat_of(old) == flat_of(load(inputs_for(tmp_path, ENDPOINT + "workers.max = 2")))


def test_a_merge_that_is_now_invalid_refuses_only_a_write(world):
    world.write(text := SPACED.replace("min = 1", "min = 3"))
    assert "is above" in world.refused("plan")
    world.deploy(ENDPOINT + "workers.max = 2")
    world.write(text)
    assert world.changes() == {}


@pytest.mark.parametrize(
    ("name", "now", "before"),
    [("n${ count.index }", "n1", "n1-1"), ("n$${count.index}", "n${count.index}-1", "n${count.index}")],
)
def test_an_index_in_a_name(tmp_path, name, now, before):
    resource = round_trip(inputs_for(tmp_path, POD + f'count = 2\nname = "{name}"'))[1].resources["pod.a[1]"]
    assert (resource.values["name"], resource.first_release_values) == (now, {"name": before})


def test_each_instance_gets_its_own_file(tmp_path):
    for index in "01":
        (tmp_path / f"key{index}").write_text(f"secret {index}")
    stack = load(inputs_for(tmp_path, POD + 'count = 2\nenv.A = "${file:key${count.index}}"'))
    assert [each.values["env.A"] for each in stack.resources.values()] == ["secret 0", "secret 1"]
    old = as_first_release(stack)
    assert [each.values["env.A"] for each in old.resources.values()] == ["secret 0", "secret 0"]
    assert old.secrets == {"file:key${count.index}": "secret 0"}
    assert old.resources["pod.a[1]"].secret_paths == {"env.A": old.secrets.keys()}


def test_a_shell_variable_with_spaces_refuses_only_a_write(tmp_path):
    resource = load(inputs_for(tmp_path, POD + 'env.HF_TOKEN = "${ HF_TOKEN }"')).resources["pod.a"]
    assert any("${env.HF_TOKEN}" in each.remedy and not each.is_warning for each in resource.write_findings)


@pytest.mark.parametrize("fallback", ["${var.needed}", "${var.nope}", "${pod.nope.id}", "${nope.x}", "${env.UNSET}"])
def test_a_fallback_that_is_not_used_needs_no_value(tmp_path, fallback):
    text = "[vars]\nneeded.required = true\n" + POD + f'env.A = "${{env.SET:-{fallback}}}"'
    assert round_trip(inputs_for(tmp_path, text))[1].resources["pod.a"].values["env.A"] == "MARKER-three"


def test_a_file_that_is_only_a_line_end_refuses_only_a_write(tmp_path):
    (tmp_path / "token.txt").write_text("\n")
    resource = load(inputs_for(tmp_path, SECRET)).resources["secret.a"]
    assert (resource.values["value"], resource.write_findings[0].message) == ("\n", "`value`: its secret is empty")
