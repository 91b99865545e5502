"""Corners of `${...}`: line ends of files, spaces, indexes and fallbacks."""

import pytest

from runpod_iac._stack.loader import load
from tests.stack.samples import ENDPOINT, POD
from tests.stack.test_flattening import inputs_for, round_trip

SECRET = '[secret.a]\nvalue = "${file:token.txt}"\n'


@pytest.mark.parametrize(
    ("saved", "value"),
    [("token\n", "token"), ("token\r\n", "token"), ("token", "token"), ("a\nb\n", "a\nb\n"), ("a\n\n", "a\n\n")],
)
def test_only_a_file_of_one_line_loses_its_line_end(tmp_path, saved, value):
    (tmp_path / "token.txt").write_bytes(saved.encode())
    assert load(inputs_for(tmp_path, SECRET)).resources["secret.a"].values["value"] == value


def test_a_file_that_is_only_a_line_end_is_refused(world, problems):
    world.write("\n", "token.txt")
    assert [each.message for each in problems(SECRET + '[stack]\nname = "app"')] == ["`value`: its secret is empty"]


def test_a_whole_variable_with_spaces_merges(tmp_path):
    text = "[vars]\nw = { max = 2 }\n" + ENDPOINT + "workers.min = 1\n"
    text += '[stage.default]\nendpoint.a.workers = "${ var.w }"\n'
    values = round_trip(inputs_for(tmp_path, text))[1].resources["endpoint.a"].values
    assert (values["workers.min"], values["workers.max"]) == (1, 2)


@pytest.mark.parametrize(("typed", "name"), [("n${ count.index }", "n1"), ("n$${count.index}", "n${count.index}-1")])
def test_an_index_in_a_name(tmp_path, typed, name):
    stack = round_trip(inputs_for(tmp_path, POD + f'count = 2\nname = "{typed}"'))[1]
    assert stack.resources["pod.a[1]"].values["name"] == name


def test_each_instance_gets_its_own_file(tmp_path):
    for index in "01":
        (tmp_path / f"key{index}").write_text(f"secret {index}")
    stack = load(inputs_for(tmp_path, POD + 'count = 2\nenv.A = "${file:key${count.index}}"'))
    assert [each.values["env.A"] for each in stack.resources.values()] == ["secret 0", "secret 1"]


def test_a_shell_variable_with_spaces_is_refused(problems):
    [problem] = problems(POD + 'env.HF_TOKEN = "${ HF_TOKEN }"\n[stack]\nname = "app"')
    assert "${env.HF_TOKEN}" in problem.remedy


@pytest.mark.parametrize("fallback", ["${var.needed}", "${var.nope}", "${pod.nope.id}", "${nope.x}", "${env.UNSET}"])
def test_a_fallback_that_is_not_used_needs_no_value(tmp_path, fallback):
    text = "[vars]\nneeded.required = true\n" + POD + f'env.A = "${{env.SET:-{fallback}}}"'
    assert round_trip(inputs_for(tmp_path, text))[1].resources["pod.a"].values["env.A"] == "MARKER-three"


@pytest.mark.parametrize("empty", ["", "${env.OTHER:-}"])
@pytest.mark.parametrize(
    ("in_stack", "in_pod", "value"),
    [
        ("max_hourly_cost = REF", "", "5"),
        ("", "count = REF", "2"),
        ("", "existing = REF", "x"),
        ("", "protect = REF", "true"),
    ],
)
def test_an_unset_variable_does_not_bring_back_a_harmful_default(loaded, problems, in_stack, in_pod, value, empty):
    def stack_with(fallback):
        return f'{POD}{in_pod}\n[stack]\nname = "app"\n{in_stack}\n'.replace("REF", f'"${{env.X:-{fallback}}}"')

    [problem] = problems(stack_with(empty))
    assert "X is not set" in problem.message
    assert loaded(stack_with(empty), X=value).resources.keys() == loaded(stack_with(value)).resources.keys()


def test_a_count_whose_variable_is_unset_deletes_no_pod_and_does_not_stop_status(world):
    world.deploy(POD + 'count = 2\n[stack]\nname = "app"\n')
    world.edit("count = 2", 'count = "${env.PODS:-}"')
    assert "PODS is not set" in world.refused()
    world.ok("status")
    assert len(world.all("pod")) == 2
