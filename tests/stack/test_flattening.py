"""A stack that is flattened, stored and loaded again is the same stack, with no stack file and no stored secret."""

import json

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from runpod_iac._address import Address
from runpod_iac._errors import StackError
from runpod_iac._stack.loader import NAMES_ONLY, Inputs, load
from runpod_iac._stack.stored.flat import (
    FlatResource,
    flatten,
    flatten_outputs,
    load_flat,
    needs_of,
    renamed,
    renamed_outputs,
    same_meaning,
)
from runpod_iac._stack.var_values import plain
from runpod_iac._state.formats import structure, unstructure
from runpod_iac._structs import evolve
from tests.stack.samples import ENDPOINT, POD, SERVICE, TEMPLATE
from tests.stack.test_fuzz import VALID
from tests.stack.test_saved_forms import SPELLINGS

KEYS = {"HF_TOKEN": "MARKER-one", "GHCR_TOKEN": "MARKER-two", "SET": "MARKER-three", "MOUNT": "/MARKER"}
SAME = "values secret_paths defaulted needs existing protect ignore unset prune_env delete_first has_default_name"


def inputs_for(folder, text, **more):
    (folder / "stack.toml").write_text(text if "[stack]" in text else text + '\n[stack]\nname = "app"', "utf-8")
    return Inputs(folder / "stack.toml", **{"environ": KEYS} | more)


def flat_of(stack):
    return {address: flatten(stack, resource) for address, resource in stack.resources.items()}


def round_trip(inputs):
    stack = load(inputs)
    flats = flat_of(stack)
    text = json.dumps([unstructure(flats), flatten_outputs(stack)], allow_nan=False, sort_keys=True)
    assert "MARKER" not in text
    stored, outputs = json.loads(text)
    stored = {Address(address): structure(flat, FlatResource) for address, flat in stored.items()}
    assert stored == flats
    again = load_flat(inputs, load(evolve(inputs, needs=NAMES_ONLY)), stored, outputs, "revision 1")
    assert again.resources.keys() == stack.resources.keys()
    for position, (address, resource) in enumerate(again.resources.items()):
        original = stack.resources[address]
        for name in SAME.split():
            assert getattr(resource, name) == getattr(original, name), (address, name)
        # Where an unset variable gave way to a template's value, the revision has that value.
        gave_way = stack.resources[original.template].values.keys() if original.template else set()
        assert original.fallback_paths - gave_way <= resource.fallback_paths <= original.fallback_paths
        assert resource.options | {"template": None} == original.options | {"template": None}
        assert resource.links | {"template": None} == original.links | {"template": None}
        assert resource.needs <= {*list(again.resources)[:position]} & needs_of(flats[address])
    assert plain(again.outputs) == plain(stack.outputs)
    assert (flat_of(again), flatten_outputs(again)) == (flats, outputs)
    return flats, again


def test_the_stored_form(tmp_path):
    flats, _ = round_trip(inputs_for(tmp_path, SERVICE, stage="prod"))
    assert unstructure(flats["endpoint.api"]) == {
        "depends_on": ["template.vllm"],
        "fields": {
            "check": {"input": {"prompt": "ping"}},
            "disk": 40,
            "env.HF_TOKEN": "${secret.hf_token.ref}",
            "env.MAX_MODEL_LEN": "8192",
            "env.PROMPT": "Be brief.\nBe kind.",
            "env.UTILIZATION": "0.90",
            "gpu": ["ADA_24", "L40S"],
            "image": "ghcr.io/acme/vllm:v1.4.0",
            "job_timeout": "10m",
            "name": "chat-prod-api",
            "ports": ["8000/http"],
            "registry": "${registry.ghcr.id}",
            "type": "queue",
            "volumes": ["${volume.models.id}"],
            "workers.max": 5,
            "workers.min": 1,
        },
    }
    assert flats["registry.ghcr"].fields["password"] == "${env.GHCR_TOKEN}"


def test_every_kind_and_option_comes_back(tmp_path):
    options = {"protect": False, "ignore": ["name", "env"], "prune_env": True, "delete_first": True, "name": "n"}
    document = {kind: {"a": fields} for kind, fields in VALID.items()}
    document["template"]["b"] = {"image": "app:1", "cuda": ["12.4"], "ssh": True, "env": {"A": 1, "B": "${env.SET}"}}
    document["pod"]["b"] = options | {
        "template": "b",
        "gpu": "L40S",
        "count": 2,
        "unset": "env.A",
        "depends_on": "endpoint.a",
        "volumes": {"a": "${env.MOUNT}"},
        "env": {"RANK": "${count.index}", "KEY": "{{ RUNPOD_SECRET_app-a }}", "API_KEY": "${env.UNSET:-none}"},
    }
    document["endpoint"]["b"] = VALID["endpoint"] | {"scaling": {"queue_delay": 0.5}, "check": {"input": [1.5, 1e30]}}
    document["volume"]["b"] = {"existing": "${env.SET}"}
    flats, again = round_trip(inputs_for(tmp_path, tomli_w.dumps(document)))
    assert flats["pod.b[1]"].depends_on == ["endpoint.a", "secret.a", "ssh_key.a", "template.b"]
    assert (flats["volume.b"].existing, again.tasks) == ("${env.SET}", {})


def test_an_existing_template_is_left_for_the_plan(tmp_path):
    text = '[template.t]\nexisting = "theirs"\n[endpoint.a]\ntemplate = "t"\ngpu = "L40S"\nports = []'
    _, again = round_trip(inputs_for(tmp_path, text))
    resource = again.resources["endpoint.a"]
    assert (resource.template, resource.values["ports"]) == ("template.t", None)


AWKWARD = st.lists(st.sampled_from(["$", "{", "}", "${", "$${", " ", "a", ":-", "env.SET", "hex.24", "é"]), max_size=4)
PARTS = ["${var.a}", "${var.b}", "${env.SET}", "${env.UNSET:-}", "${global_volume.g.id}", "${file:${var.file}}"]
PARTS += ["$${x}", "${HOME}", "x", " ", "${stack.stage}"]
TEXTS = st.recursive(
    st.lists(st.sampled_from(PARTS), max_size=3).map("".join),
    lambda inner: st.tuples(inner, st.sampled_from(["SET", "UNSET"]), inner).map(
        lambda parts: "{}${{env.{}:-{}}}".format(*parts)
    ),
    max_leaves=4,
)


@pytest.mark.slow
@settings(max_examples=100)
@given(TEXTS, TEXTS, AWKWARD.map("".join), AWKWARD.map("".join), st.booleans())
def test_any_text_comes_back(tmp_path_factory, one, other, a, b, is_sandbox):
    folder = tmp_path_factory.getbasetemp()
    (folder / "a}$ b").write_text("MARKER-four\n")
    document = {
        "vars": {"a": "", "b": "", "file": "a}$ b"},
        "global_volume": {"g": {}},
        "template": {"t": {"serverless": True, "image": "app:1", "env": {"A": other, "B": other}}},
        "endpoint": {
            "a": {
                "template": "t",
                "gpu": "L40S",
                "env": {"A": one, "TOKEN": one + "."},
                "command": ["run", one, other],
                "check": {"input": {a: [one]}},
            }
        },
        "output": {"x": ["${var.a}${global_volume.g.id}${var.b}", 0.5]},
    }
    disguise = (lambda secret: f"stand-in-{len(secret)}") if is_sandbox else None
    round_trip(inputs_for(folder, tomli_w.dumps(document), vars={"a": a, "b": b}, disguise=disguise))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_another_spelling_is_equal(tmp_path, spelling):
    text = SERVICE
    for old, new in SPELLINGS[spelling].items():
        text = text.replace(old, new)
    usual, other = (flat_of(load(inputs_for(tmp_path, each))) for each in (SERVICE, text))
    assert all(same_meaning(address, usual[address], other[address]) for address in usual)
    # Only the catalog knows how a GPU is spelt, so its name is stored as it was typed.
    assert usual == other or "l40s" in text


@pytest.mark.parametrize(
    "edit", [("L40S", "A40"), ("GHCR_TOKEN", "SET"), ("disk = 40", ""), ("cpu =", "protect = true\ncpu =")]
)
def test_an_edit_is_another_meaning(tmp_path, edit):
    usual, other = (flat_of(load(inputs_for(tmp_path, each))) for each in (SERVICE, SERVICE.replace(*edit)))
    assert not all(same_meaning(address, usual[address], other[address]) for address in usual)


def test_it_needs_no_secrets(tmp_path):
    text = SERVICE + '[pod.b]\nextends = "box"\nenv.A = "${env.SET}${endpoint.api.url}"\nenv.B = "${env.SET:-}"\n'
    inputs = inputs_for(tmp_path, text + '[volume.b]\nexisting = "${env.SET}"')
    assert flat_of(load(evolve(inputs, environ={}, needs=NAMES_ONLY))) == flat_of(load(inputs))


@pytest.mark.parametrize(
    "fault",
    [
        'disk = "big"',
        'disk = "${var.needed}"',
        'env.A = "${env.UNSET:-${var.needed}}"',
        'registry = "nope"',
        "nope = 1",
        'cpu = "cpu5c-4"',
        'protect = "${env.UNSET}"',
    ],
)
def test_what_has_problems_or_lacks_a_variable_is_not_flattened(tmp_path, fault):
    text = f'[vars]\nneeded.required = true\n{ENDPOINT}{POD}{fault}\n[pod.b]\nextends = "a"\ncount = 2'
    flats = flat_of(load(inputs_for(tmp_path, text, needs=NAMES_ONLY)))
    assert [address for address, flat in flats.items() if flat] == ["endpoint.a"]


def test_renaming_follows_links_references_and_dependencies(tmp_path):
    text = '[volume.OLD]\nsize = 10\ndata_center = "EU-RO-1"\nname = "v"\n[global_volume.OLD]\nname = "g"\n' + POD
    text += 'volumes = { OLD = "/x" }\ndepends_on = "global_volume.OLD"\nenv.A = "${env.UNSET:-${volume.OLD.id}}"\n'
    text += 'env.B = "$${volume.old.id}"\n[output]\nx = ["${volume.OLD.name}"]'
    old, new = (load(inputs_for(tmp_path, text.replace("OLD", key))) for key in ("old", "new"))
    moves = {Address.of(kind, "old"): Address.of(kind, "new") for kind in ("volume", "global_volume")}
    assert renamed(flat_of(old)["pod.a"], moves) == flat_of(new)["pod.a"]
    assert renamed_outputs(flatten_outputs(old), moves) == flatten_outputs(new)
    assert needs_of(flat_of(old)["pod.a"]) == moves.keys()


def test_an_ordering_or_an_output_of_something_missing_is_dropped(tmp_path):
    inputs = inputs_for(tmp_path, TEMPLATE + ENDPOINT + 'template = "t"\n[output]\na = 1\nb = "${template.t.id}"')
    stack = load(inputs)
    kept = {Address("endpoint.a"): flat_of(stack)["endpoint.a"]}
    again = load_flat(inputs, stack, kept, flatten_outputs(stack), "revision 1")
    assert (again.resources["endpoint.a"].needs, again.outputs) == (set(), {"a": 1})


@pytest.mark.parametrize(
    ("address", "fields", "words"),
    [
        ("pod.a", {"registry": "${registry.gone.id}"}, "registry.gone is not declared"),
        ("pod.a", {"env.A": "${env.UNSET}"}, "UNSET is not set"),
        ("pod.a", {"env.A": "${var.x}"}, "refers to a variable"),
        ("pod.a", {"colour": "red"}, "Upgrade rpctl"),
        ("pod.a", {"disk": [None, 1]}, "`disk`"),
        ("robot.a", {}, "Upgrade rpctl"),
    ],
)
def test_what_cannot_be_loaded_is_a_located_problem(tmp_path, address, fields, words):
    inputs = inputs_for(tmp_path, "")
    flat = FlatResource(VALID["pod"] | {"name": "a"} | fields)
    with pytest.raises(StackError) as raised:
        load_flat(inputs, load(inputs), {Address(address): flat}, {}, "revision 1")
    assert str(raised.value).startswith(f"revision 1: {address}: ")
    assert words in str(raised.value)
