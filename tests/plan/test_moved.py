"""`[moved]`, and that `for_each` and modules make the same account as the same stack written out."""

import json
import re

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.world import COLLECTIONS, World

TEMPLATE = '[template.t]\nimage = "acme/app:v1"\n'


def ids(world):
    return {address: record["id"] for address, record in world.state()["resources"].items()}


def call(key, more=""):
    return f'[module.{key}]\nsource = "m.toml"\n{more}\n'


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("before", "after", "lines", "expected"),
    [
        (TEMPLATE, TEMPLATE + 'for_each = ["a"]', {"template.t": "template.t[a]"}, "template.t[a]"),
        (TEMPLATE + 'for_each = ["a"]', TEMPLATE, {"template.t[a]": "template.t"}, "template.t"),
        (TEMPLATE, call("m"), {"template.t": "module.m.template.t"}, "module.m.template.t"),
        (call("m"), call("n"), {"module.m": "module.n"}, "module.n.template.t"),
        (call("m"), call("m", 'for_each = ["a"]'), {"module.m": "module.m[a]"}, "module.m[a].template.t"),
        (
            call("m", 'for_each = ["a"]'),
            call("n", 'for_each = ["a"]'),
            {"module.m": "module.n"},
            "module.n[a].template.t",
        ),
        (
            TEMPLATE,
            call("n"),
            {"template.t": "template.u", "template.u": "module.m.template.t", "module.m": "module.n"},
            "module.n.template.t",
        ),
    ],
)
def test_a_move_keeps_the_id_and_a_rollback_moves_it_back(world, before, after, lines, expected):
    world.write(TEMPLATE, "m.toml")
    world.deploy(before)
    earlier = ids(world)
    world.deploy(f"{after}\n{tomli_w.dumps({'moved': lines})}")
    assert ids(world) == {expected: next(iter(earlier.values()))}
    world.ok("rollback", "--yes")
    assert ids(world) == earlier


EACH = 'for_each = ["a", "b"]'


@pytest.mark.parametrize(
    ("before", "after", "old", "new"),
    [
        (TEMPLATE + EACH, call("m", EACH), "template.t", "module.m.template.t"),
        (TEMPLATE + EACH, call("m", EACH), "template.t[*]", "module.m[*].template.t"),
        (call("m", EACH), TEMPLATE + EACH, "module.m.template.t", "template.t"),
        (call("m", EACH), call("n", EACH), "module.m.template.t", "module.n.template.t"),
    ],
)
def test_one_line_moves_every_instance_into_or_out_of_a_module(world, before, after, old, new):
    world.write(TEMPLATE, "m.toml")
    world.deploy(before)
    earlier = ids(world)
    world.deploy(f'{after}\n[moved]\n"{old}" = "{new}"')
    assert ids(world).keys().isdisjoint(earlier)
    assert [value for _, value in sorted(ids(world).items())] == [value for _, value in sorted(earlier.items())]


def test_a_line_into_a_module_needs_its_resource_unless_the_module_has_no_instances(world):
    world.write(TEMPLATE, "m.toml")
    line = '[moved]\n"template.t" = "module.m.template.typo"'
    world.write(call("m", EACH) + line)
    assert "not declared" in world.run("validate").err
    world.write(call("m", "for_each = []") + line)
    world.ok("validate")


def test_a_module_can_move_its_own_resources(world):
    world.write(TEMPLATE, "m.toml")
    world.deploy(call("m", 'for_each = ["a", "b"]'))
    earlier = list(ids(world).values())
    world.write(TEMPLATE.replace(".t]", ".u]") + '[moved]\n"template.t" = "template.u"', "m.toml")
    world.apply()
    assert ids(world) == {"module.m[a].template.u": earlier[0], "module.m[b].template.u": earlier[1]}


def test_the_plan_suggests_the_line(world):
    world.deploy(TEMPLATE)
    world.write(TEMPLATE + 'for_each = ["a"]')
    assert 'add "template.t" = "template.t[a]" to [moved]' in world.ok("plan").text


def test_a_move_to_what_this_stage_switches_off_is_no_mistake(world):
    world.write(TEMPLATE + 'enabled = false\n[moved]\n"template.a" = "template.b"\n"template.b" = "template.t"')
    assert world.changes() == {}


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('"template.a" = "template.typo"', "template.typo, which is not declared"),
        ('"pod.a" = "template.t"', "cannot become"),
        ('"template.t" = "template.t"', "moves to itself"),
        ('"template.u" = "template.t"', "is still declared"),
        ('"template.a" = "template.t"\n"template.b" = "template.t"', "also moves to"),
        ('"template.a" = "template.b"\n"template.b" = "template.a"', "which is not declared"),
        ('"a" = "template.t"', '"a" is not an address'),
        ('"template.a" = 3', "3 is not an address"),
    ],
)
def test_a_wrong_line_is_located(world, lines, words):
    world.write(TEMPLATE + TEMPLATE.replace(".t]", ".u]") + "[moved]\n" + lines)
    assert re.search(rf"stack.toml:[67]: .*{re.escape(words)}", world.refused())


SERVICES = st.dictionaries(
    st.sampled_from(["acme", "b-2", "C_3", "0", "17"]),
    st.fixed_dictionaries(
        {
            "max": st.integers(1, 2),
            "size": st.sampled_from([10, 25]),
            "env": st.dictionaries(st.sampled_from("ABC"), st.sampled_from(["x", "1.50", "a b", "$${no.ref}", ""])),
        }
    ),
    min_size=1,
    max_size=3,
)


def tables(link, reference, of):
    """A secret, a volume and an endpoint that uses both. `of` gives each setting."""
    return {
        "secret": {"value": "${env.TOKEN}"},
        "volume": {"size": of("size"), "data_center": "EU-RO-1"},
        "endpoint": {
            "image": "acme/app:v1",
            "gpu": "ADA_24",
            "volumes": [link],
            "workers": {"max": of("max")},
            "env": of("env"),
            "command": ["serve", f"${{secret.{reference}.name}}"],
        },
    }


def written_out(services, world):
    stack = {"secret": {}, "volume": {}, "endpoint": {}}
    for name, service in services.items():
        for kind, table in tables(f"s-{name}", f"s-{name}", service.get).items():
            stack[kind][f"s-{name}"] = table
    return stack, "{kind}.s-{name}"


def with_for_each(services, world):
    each = tables("s[${each.key}]", "s[each.key]", lambda key: f"${{each.value.{key}}}")
    stack = {kind: {"s": table | {"for_each": "${var.services}"}} for kind, table in each.items()}
    return stack | {"vars": {"services": services}}, "{kind}.s[{name}]"


def with_a_module(services, world):
    """Each name is given, since a default one would end in the key that the module uses."""
    own = tables("it", "it", lambda key: f"${{var.service.{key}}}")
    module = {kind: {"it": table | {"name": "app-s-${var.name}"}} for kind, table in own.items()}
    world.write(tomli_w.dumps(module | {"vars": {"service": {}, "name": ""}}), "m.toml")
    table = {"source": "m.toml", "for_each": services, "vars": {"service": "${each.value}", "name": "${each.key}"}}
    return {"module": {"s": table}}, "module.s[{name}].{kind}.it"


def account(world):
    """What Runpod holds, by name, with each id replaced by the name of its object."""
    objects = [(kind, each) for kind in COLLECTIONS for each in world.all(kind)]
    names = {each["id"]: each["name"].partition("--")[0] for _, each in objects}
    wanted = ("size", "dataCenter", "image", "args", "gpu", "workers", "networkVolumes", "dataCenterIds")
    found = {}
    for kind, each in objects:
        env = {key: value for key, value in (each.get("env") or {}).items() if not key.startswith("RUNPOD_")}
        text = json.dumps([env, *map(each.get, wanted)], sort_keys=True)
        found[kind, names[each["id"]]] = re.sub("|".join(names), lambda match: names[match[0]], text)
    return found


@pytest.mark.slow
@settings(max_examples=12, derandomize=True, deadline=None)
@given(SERVICES, st.permutations([written_out, with_for_each, with_a_module]))
def test_every_form_makes_the_same_account_and_moving_between_them_keeps_every_id(services, forms):
    with World() as world:
        world.env(TOKEN="a-secret-value")
        world.deploy(tomli_w.dumps(forms[-1](services, world)[0]))
        expected = account(world)
    with World() as world:
        world.env(TOKEN="a-secret-value")
        stack, former = forms[0](services, world)
        world.deploy(tomli_w.dumps(stack))
        assert account(world) == expected
        before = ids(world)
        for form in forms[1:]:
            stack, shape = form(services, world)
            parts = [{"kind": kind, "name": name} for kind in ("secret", "volume", "endpoint") for name in services]
            moves = {former.format(**part): shape.format(**part) for part in parts}
            world.deploy(tomli_w.dumps(stack | {"moved": moves}))
            before, former = {moves[address]: id for address, id in before.items()}, shape
            assert (world.writes, ids(world), account(world)) == ([], before, expected)
