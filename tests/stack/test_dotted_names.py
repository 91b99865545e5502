"""A name with a dot, which TOML splits, in the table of a `for_each`."""

import pytest

TEMPLATE = '[template.t]\nfor_each = "${var.models}"\nimage = "acme/app:v1"\n'


@pytest.mark.parametrize(
    ("models", "name"),
    [
        ('[vars.models]\nllama-3.1 = "a"\nllama-3.2 = "b"', "llama-3.1"),
        ('[vars.models]\nsmall = "a"\nqwen2.5-7b = { gpu = "L4" }', "qwen2.5-7b"),
        ('[vars.models.flux.1-dev]\ngpu = "L4"', "flux.1-dev"),
        ('[vars]\nmodels = { phi-3.5 = "a" }', "phi-3.5"),
    ],
)
def test_the_dot_is_named(world, models, name):
    world.write(f"{models}\n{TEMPLATE}")
    assert f"the dot in `{name}`" in world.run("validate").err
    world.write(f"{models.replace(name, name.replace('.', '-')).replace('3.2', '3-2')}\n{TEMPLATE}")
    world.ok("validate")


def test_the_dot_is_named_in_a_table_that_is_passed_to_a_module(world):
    world.write(f"[vars]\nmodels = {{ required = true }}\n{TEMPLATE}", "m.toml")
    world.write('[module.m]\nsource = "m.toml"\nvars.models = { llama-3.1 = "a" }')
    assert "the dot in `llama-3.1`" in world.run("validate").err


@pytest.mark.parametrize(
    ("models", "more"),
    [
        ('[vars.models]\nllama-3.gpu = "L4"', ""),
        ('[vars.models]\nllama-3 = { 1 = "meta/llama-3.1" }', ""),
        ('[vars.models.llama-3]\n8b = "a"\n70b = "b"', ""),
        ('[vars.models]\nllama-3.8b = "a"', 'env.MODEL = "${each.value.8b}"'),
    ],
)
def test_a_real_nested_table_is_accepted(world, models, more):
    world.write(f"{models}\n{TEMPLATE}{more}")
    world.ok("validate")
