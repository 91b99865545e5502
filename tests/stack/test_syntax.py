"""The parser of `${...}`, and what is said about fallbacks and about other tools' forms."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runpod_iac._address import Address
from runpod_iac._stack.expand.syntax import (
    Builtin,
    EnvRef,
    FileRef,
    Invalid,
    ShellVariable,
    Variable,
    escape,
    joined,
    parse,
)
from runpod_iac._stack.loader import NAMES_ONLY, load
from runpod_iac._stack.model import Ref
from tests.stack.samples import ENDPOINT, POD, TEMPLATE
from tests.stack.test_flattening import inputs_for


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("a${ var.x }${count.index}", ("a", Variable("x"), Builtin.INDEX)),
        ("${env.A:-${env.B:-${env.C:-}}}", (EnvRef("A", (EnvRef("B", (EnvRef("C", ()),)),)),)),
        ('${env.A:-{"a": 1}}', (EnvRef("A", ('{"a": 1}',)),)),
        ("${file: ${var.x}.txt}", (FileRef((Variable("x"), ".txt")),)),
        ("${pod.a[0].url.80}", (Ref(Address("pod.a[0]"), "url.80"),)),
        ("${HOME}$${var.x}", (ShellVariable("HOME", "${HOME}"), "${", "var.x}")),
        ("${PORT:-${var.x}}", ("${PORT:-", Variable("x"), "}")),
    ],
)
def test_trees(text, tree):
    assert parse(text) == tree


def test_the_stored_escape_is_not_part_of_a_stack_file():
    assert isinstance(parse("${hex.24}")[0], Invalid)


PIECES = st.sampled_from([*"${}. :-a[]0", "${", "${env.A", "${file:", "${var.", "${pod.a", "module.", "$${"])


@given(st.lists(PIECES, max_size=12).map("".join))
def test_any_text_parses_and_can_be_escaped(text):
    assert bool(parse(text)) == bool(text)
    assert joined(parse(escape(text))) == text


@pytest.mark.parametrize("run", ["${", "${ ", " ", "a", "$", "{", "${env.A:-", "${file:", "module.a.", "a.", "[0]"])
def test_a_long_run_of_anything_parses(run):
    assert len(parse("${pod." + run * 30_000 + "}" * 30_001)) <= 2


def test_fallbacks_nest_only_so_deep(problems):
    assert "limit of 32" in problems(POD + 'env.A = "' + "${env.A:-" * 2000 + "}" * 2000 + '"')[0].message


@pytest.mark.parametrize(
    ("field", "is_set", "warns", "falls_back"),
    [
        ('HF_TOKEN = "${env.K:-MARKER}"', False, True, True),
        ('HF_TOKEN = "${env.K:-MARKER}"', True, True, False),
        ('HF_TOKEN = "${env.K:-${env.L:-MARKER}}"', False, True, True),
        ('HF_TOKEN = "${env.K:-${env.OTHER}}"', False, False, False),
        ('HF_TOKEN = "${env.K:-}"', False, False, True),
        ('LOG_LEVEL = "${env.K:-info}"', False, False, False),
    ],
)
def test_a_literal_fallback_on_a_credential(loaded, field, is_set, warns, falls_back):
    text = f'{TEMPLATE}env.{field}\n{ENDPOINT}template = "t"'
    stack = loaded(text, OTHER="other", **({"K": "real"} if is_set else {}))
    assert (len(stack.warnings), len(stack.resources["endpoint.a"].fallback_paths)) == (warns, falls_back)
    assert "MARKER" not in str(stack.warnings)


def test_a_literal_fallback_on_a_secret_draws_a_warning_and_is_never_advised(loaded, problems):
    stack = loaded('[secret.a]\nvalue = "${env.K:-x}"')
    assert (stack.warnings[0].line, stack.resources["secret.a"].fallback_paths) == (2, {"value"})
    assert ":-" not in str(problems('[secret.a]\nvalue = "${env.K}"'))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (POD + 'env = ["A=b"]', "Compose's list"),
        (POD + 'volumes = ["models:/workspace"]', 'volumes = { models = "/workspace" }'),
        (ENDPOINT + 'volumes = "models:/workspace"', 'only the key, "models"'),
    ],
)
def test_the_form_of_another_tool_is_named(problems, text, words):
    (problem,) = problems(text)
    assert words in str(problem)


def test_a_secret_beside_a_missing_variable_is_still_known_for_masking(tmp_path):
    text = "[vars]\nneeded.required = true\n" + POD + 'env.A = "${var.needed}:${env.SET}"'
    assert load(inputs_for(tmp_path, text, needs=NAMES_ONLY)).secrets == {"env.SET": "MARKER-three"}


def test_only_the_image_draws_a_warning_for_being_secret(loaded):
    (warning,) = loaded('[pod.a]\ngpu = "L40S"\nimage = "app:${env.A}"\ncommand = "run ${env.A}"', A="v1").warnings
    assert warning.message == "the image is built from a secret"


def test_a_literal_fallback_never_overwrites_a_real_secret(world):
    world.env(K="MARKER-real")
    world.deploy('[secret.a]\nvalue = "${env.K:-x}"')
    world.env(K=None)
    assert "does not overwrite" in world.ok("apply", "--yes").text
    assert world.writes == []
